"""The messages of the Open Inference Protocol. Fields that other servers add to a request are passed over."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from betahat.api.schemas.base import RequestModel, with_options
from betahat_models.options import PredictOptions

Datatype: TypeAlias = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES"
]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**63)]


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True, protected_namespaces=())


class InputParameters(_Message):
    binary_data_size: Count | None = None


class InputTensor(_Message):
    name: str
    shape: list[Count] = Field(min_length=1, max_length=2)
    datatype: Datatype
    parameters: InputParameters | None = None
    data: list[Any] | None = Field(None, description="In row order, flat or nested, of the `datatype`.")


class OutputParameters(_Message):
    binary_data: bool | None = None
    classification: Literal[0] = Field(0, description="Triton's extension of this name is not offered.")


class WantedOutput(_Message):
    name: str
    parameters: OutputParameters | None = None


@with_options(PredictOptions)
class InferenceOptions(RequestModel):
    """Those among the `parameters` of a request."""


class InferenceRequest(_Message):
    id: str | None = None
    parameters: dict[str, Any] | None = Field(None, description="`binary_data_output`, and options of /predict.")
    inputs: list[InputTensor] = Field(min_length=1)
    outputs: list[WantedOutput] | None = Field(None, max_length=100)


class InferenceCall(RequestModel):
    """A request whose options are all in its message, and none in its query."""

    message = InferenceRequest


class TensorMetadata(_Message):
    name: str
    datatype: Datatype
    shape: list[int]


class OutputTensor(TensorMetadata):
    parameters: InputParameters | None = None
    data: list[bool | float | str | None] | None = None


class InferenceResponse(_Message):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, bool | float | str]
    outputs: list[OutputTensor]


class ModelMetadata(_Message):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    parameters: dict[str, str]


class ModelReady(_Message):
    name: str
    ready: bool


class ServerMetadata(_Message):
    name: str
    version: str
    extensions: list[str]


class ServerLive(_Message):
    live: bool


class ServerReady(ServerLive):
    ready: bool


class InferenceError(_Message):
    error: str
