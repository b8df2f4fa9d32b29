"""From the body of an inference request to rows and options."""

import math
import zlib
from typing import Any

import numpy as np
from pydantic import ValidationError

from betahat.api.bodies import Call
from betahat.api.decoding import validated
from betahat.api.inference.tensors import Values, from_bytes, from_json
from betahat.api.schemas.base import options_of
from betahat.api.schemas.inference import Datatype, InferenceOptions, InferenceRequest, InputTensor, TensorMetadata
from betahat.formats import ReadLimits, ReadOptions, UnknownFormatError, UnreadableError, gunzip, inflate, read_json
from betahat.operations.data import Data
from betahat_models.core.errors import DataError, OptionError, counted, quote
from betahat_models.model.state import ModelState
from betahat_models.options import PredictOptions
from betahat_models.options.base import conflict
from betahat_models.tables import Column, Table
from betahat_models.tables.shapes import unique_names

JSON_LENGTH = "inference-header-content-length"
WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
"""Of the content codings, which Triton's clients use."""

_WITHOUT_OUTPUT = ("explain", "logits", "coverage", "confidence")
_OF_OTHER_SERVERS = ("binary_data_output", "content_type", "headers", "priority", "timeout")
"""Hints that clients of Triton and MLServer send, and that change no prediction."""
_DATATYPES: dict[str, Datatype] = {"number": "FP64", "boolean": "BOOL", "date": "BYTES", "text": "BYTES"}
_AS_JSON = ReadOptions()


def inputs_of(state: ModelState) -> list[TensorMetadata]:
    """A model's inputs: one matrix where numbers are all that it takes, and otherwise a tensor for each feature."""
    features = [column.describe() for column in state.inputs]
    if all(feature["type"] == "number" and feature["name"] != "input" for feature in features):
        width = len(state.outcome.classes if state.scorer is None else features)
        return [TensorMetadata(name="input", datatype="FP64", shape=[-1, width])]
    return [TensorMetadata(name=each["name"], datatype=_DATATYPES[each["type"]], shape=[-1]) for each in features]


def read_request(call: Call, limits: ReadLimits) -> tuple[InferenceRequest, list[Values]]:
    """The request, and the flat values of each of its inputs."""
    body = call.body if isinstance(call.body, bytes) else call.body.read_bytes()
    body = _decompressed(body, call.headers.get("content-encoding", ""), limits)
    length = call.headers.get(JSON_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and (end := int(length)) <= len(body)):
        detail = f"Inference-Header-Content-Length is {quote(length)}, and the body has {counted(len(body), 'byte')}"
        raise UnreadableError("unreadable", detail)
    request = _checked_request(body[:end], limits)
    limits.check_columns(len(request.inputs))
    values, cells = [], 0
    for tensor in request.inputs:
        limits.check_shape(tensor.shape[0], math.prod(tensor.shape[1:]))
        limits.check_shape(cells := cells + math.prod(tensor.shape), 1)
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None:
            values.append(from_json(tensor))
        elif tensor.data is not None:
            raise conflict(f"the input {quote(tensor.name)} has both data and binary_data_size")
        else:
            values.append(from_bytes(tensor, memoryview(body)[end : (end := end + size)], limits))
    if end != len(body):
        detail = f"the JSON and the binary inputs take {end:,} bytes, but the body has {len(body):,}"
        raise UnreadableError("unreadable", detail)
    return request, values


def _decompressed(body: bytes, coding: str, limits: ReadLimits) -> bytes:
    coding = coding.strip().lower()
    if coding in ("", "identity"):
        return body
    if coding not in WINDOW_BITS:
        raise UnknownFormatError("unknown_format", f"Content-Encoding must be gzip or deflate, not {quote(coding)}")
    return gunzip(body, limits) if coding == "gzip" else inflate(body, limits)


def _checked_request(text: bytes, limits: ReadLimits) -> InferenceRequest:
    document = read_json(text, _AS_JSON, limits) if text[:4096].lstrip().startswith(b"{") else None
    if not isinstance(document, dict):
        raise UnreadableError("unreadable", "the body must be a JSON object with inputs")
    try:
        return InferenceRequest.model_validate(document)
    except ValidationError as error:
        fault = error.errors(include_input=False, include_url=False)[0]
        field = ".".join(map(str, fault["loc"]))
        if fault["loc"][-1] == "classification":
            raise conflict(
                "Triton's classification extension is not offered; ask for predict or predict_proba"
            ) from None
        raise OptionError("invalid_option", f"{field}: {fault['msg'].partition(' or instance')[0]}") from None


def predict_options(request: InferenceRequest) -> PredictOptions:
    given = {name: value for name, value in (request.parameters or {}).items() if name not in _OF_OTHER_SERVERS}
    options = options_of(PredictOptions, validated(InferenceOptions, given))
    if asked := [name for name in _WITHOUT_OUTPUT if getattr(options, name)]:
        raise conflict(f"{asked[0]} adds what this protocol has no output for; use /predict")
    return options


def data_of(tensors: list[InputTensor], values: list[Values], state: ModelState, id_column: str | None) -> Data:
    """A tensor that is not named for a feature holds whole rows, if it is alone or beside the ids."""
    features = tuple(column.name for column in state.inputs)
    others = [index for index, tensor in enumerate(tensors) if tensor.name != id_column or id_column in features]
    if len(others) != 1 or (tensor := tensors[others[0]]).name in features:
        return Data(_columns(tensors, values))
    index = others[0]
    ids = (
        _columns(tensors[:index] + tensors[index + 1 :], values[:index] + values[index + 1 :])
        if len(tensors) > 1
        else None
    )
    rows = values[index] if len(tensor.shape) == 1 else _rows(values[index], tensor.shape)
    if state.scorer is None:
        return Data(ids, logits=rows) if tensor.name == "logits" else Data(ids, probabilities=rows)
    if len(tensor.shape) == 1:
        if tensor.name == "input":
            raise DataError("shape_mismatch", f'the input "input" needs the shape [rows, features], not {tensor.shape}')
        return Data(_columns(tensors, values))
    table = Table.of(rows, features if tensor.shape[1] == len(features) else None)
    return Data(table if ids is None else _beside(table, ids, len(features)))


def _beside(rows: Table, ids: Table, width: int) -> Table:
    if (len(rows.names), rows.row_count) != (width, ids.row_count):
        shape = [rows.row_count, len(rows.names)]
        detail = f"beside {counted(ids.row_count, 'id')}, the rows need the shape {[ids.row_count, width]}, not {shape}"
        raise DataError("shape_mismatch", detail)

    def column(index: int) -> Column:
        return rows.column(index) if index < width else ids.column(0)

    return Table(rows.names + ids.names, rows.row_count, column, gather=rows.floats)


def _columns(tensors: list[InputTensor], values: list[Values]) -> Table:
    for tensor in tensors:
        if tensor.shape[1:] not in ([], [1]):
            detail = (
                f"the input {quote(tensor.name)} is one column, of the shape [rows] or [rows, 1], not {tensor.shape}"
            )
            raise DataError("shape_mismatch", detail)
    names = unique_names([tensor.name for tensor in tensors])
    return Table.of(dict(zip(names, values, strict=True)))


def _rows(flat: Values, shape: list[int]) -> Any:
    if isinstance(flat, np.ndarray) or not flat:
        return np.reshape(flat, shape)
    return [flat[row * shape[1] : (row + 1) * shape[1]] for row in range(shape[0])]
