"""The messages of the Open Inference Protocol over REST, to rows and from answers, with the binary tensor extension."""

import math
import struct
import zlib
from collections.abc import Sequence
from itertools import chain
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from betahat.api.bodies import Call
from betahat.api.decoding import validated
from betahat.api.responses import BYTES, JSON, PredictionsResponse, as_json
from betahat.api.schemas.base import options_of
from betahat.api.schemas.inference import Datatype, InferenceOptions, InferenceRequest, InputTensor, TensorMetadata
from betahat.formats import ReadLimits, ReadOptions, UnknownFormatError, UnreadableError, gunzip, inflate, read_json
from betahat.operations.data import Data
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, OptionError, counted, listed, quote
from betahat_models.model.answers import predicted_classes
from betahat_models.model.predictor import ModelState
from betahat_models.options import PredictOptions
from betahat_models.tables import Cell, Column, Table, cell_text
from betahat_models.tables.table import plain_floats, unique_names

_JSON_LENGTH = "inference-header-content-length"
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
"""Of the content codings, which Triton's clients use."""

_WITHOUT_OUTPUT = ("explain", "logits", "coverage", "confidence", "points", "reasons")
_OF_OTHER_SERVERS = ("binary_data_output", "content_type", "headers", "priority", "timeout")
"""Hints that clients of Triton and MLServer send, and that change no prediction."""
_DATATYPES: dict[str, Datatype] = {"number": "FP64", "boolean": "BOOL"}
"""Dates and texts are BYTES."""
_AS_JSON = ReadOptions()

Values: TypeAlias = NDArray[Any] | list[Any]

_DTYPES = {
    "BOOL": np.dtype("u1"),
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_CELLS: dict[str, set[type]] = {"BOOL": {bool}, "BYTES": {str}, "FP": {int, float}, "INT": {int}, "UINT": {int}}
_LENGTH = struct.Struct("<I")


def inputs_of(state: ModelState) -> list[TensorMetadata]:
    """List a model's inputs: one matrix if it takes only numbers, and otherwise a tensor for each feature."""
    features = [column.describe() for column in state.inputs]
    if all(feature["type"] == "number" and feature["name"] != "input" for feature in features):
        width = len(state.outcome.classes if state.scorer is None else features)
        return [TensorMetadata(name="input", datatype="FP64", shape=[-1, width])]
    return [
        TensorMetadata(name=each["name"], datatype=_DATATYPES.get(each["type"], "BYTES"), shape=[-1])
        for each in features
    ]


def read_request(call: Call, limits: ReadLimits) -> tuple[InferenceRequest, list[Values]]:
    """Read the request, and the flat values of each of its inputs."""
    body = call.body if isinstance(call.body, bytes) else call.body.read_bytes()
    body = _decompressed(body, call.headers.get("content-encoding", ""), limits)
    length = call.headers.get(_JSON_LENGTH, str(len(body)))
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
            values.append(_from_json(tensor))
        elif tensor.data is not None:
            raise conflict(f"the input {quote(tensor.name)} has both data and binary_data_size")
        else:
            values.append(_from_bytes(tensor, memoryview(body)[end : (end := end + size)], limits))
    if end != len(body):
        detail = f"the JSON and the binary inputs take {end:,} bytes, but the body has {len(body):,}"
        raise UnreadableError("unreadable", detail)
    return request, values


def _decompressed(body: bytes, coding: str, limits: ReadLimits) -> bytes:
    coding = coding.strip().lower()
    if coding in ("", "identity"):
        return body
    if coding not in _WINDOW_BITS:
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
            detail = "Triton's classification extension is not offered; ask for predict or predict_proba"
            raise conflict(detail) from None
        raise OptionError("invalid_option", f"{field}: {fault['msg'].partition(' or instance')[0]}") from None


def predict_options(request: InferenceRequest) -> PredictOptions:
    given = {name: value for name, value in (request.parameters or {}).items() if name not in _OF_OTHER_SERVERS}
    options = options_of(PredictOptions, validated(InferenceOptions, given))
    if asked := [name for name in _WITHOUT_OUTPUT if getattr(options, name)]:
        raise conflict(f"{asked[0]} adds what this protocol has no output for; use /predict")
    return options


def data_of(tensors: list[InputTensor], values: list[Values], state: ModelState, id_column: str | None) -> Data:
    """Make rows of the tensors. One that is not named for a feature holds whole rows, if alone or beside the ids."""
    features = tuple(column.name for column in state.inputs)
    others = [index for index, tensor in enumerate(tensors) if tensor.name != id_column or id_column in features]
    if len(others) != 1 or (tensor := tensors[others[0]]).name in features:
        return Data(_columns(tensors, values))
    index = others[0]
    ids = None
    if len(tensors) > 1:
        ids = _columns(tensors[:index] + tensors[index + 1 :], values[:index] + values[index + 1 :])
    rows = values[index] if len(tensor.shape) == 1 else _rows(values[index], tensor.shape)
    if state.scorer is None:
        return Data(ids, logits=rows) if tensor.name == "logits" else Data(ids, probabilities=rows)
    if len(tensor.shape) == 1:
        if tensor.name == "input":
            raise _fault("shape_mismatch", tensor, f"needs the shape [rows, features], not {tensor.shape}")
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
            message = f"is one column, of the shape [rows] or [rows, 1], not {tensor.shape}"
            raise _fault("shape_mismatch", tensor, message)
    names = unique_names([tensor.name for tensor in tensors])
    return Table.of(dict(zip(names, values, strict=True)))


def _rows(flat: Values, shape: list[int]) -> Any:
    if isinstance(flat, np.ndarray) or not flat:
        return np.reshape(flat, shape)
    return [flat[row * shape[1] : (row + 1) * shape[1]] for row in range(shape[0])]


def outputs_of(state: ModelState) -> list[TensorMetadata]:
    """List a model's outputs: its prediction, and any probabilities, of its classes or of a count above a value."""
    classes = state.outcome.classes
    outputs = [TensorMetadata(name="predict", datatype=_datatype_of(classes) if classes else "FP64", shape=[-1])]
    if classes or state.outcome.family.counts:
        outputs.append(TensorMetadata(name="predict_proba", datatype="FP64", shape=[-1, len(classes) or 2]))
    return outputs


def wanted_outputs(request: InferenceRequest, state: ModelState, options: PredictOptions) -> dict[str, bool]:
    """Name each output that is to be sent, and whether as bytes. A count's probabilities must be asked for."""
    as_bytes = (request.parameters or {}).get("binary_data_output", False)
    if not isinstance(as_bytes, bool):
        raise OptionError("invalid_option", f"binary_data_output must be true or false, not {quote(as_bytes)}")
    offered = ["predict", "predict_proba", "ids"]
    usual = offered if state.outcome.classes or options.above is not None else ["predict", "ids"]
    offered = offered if state.outcome.family.counts else usual
    wanted = {} if request.outputs else dict.fromkeys(usual, as_bytes)
    for output in request.outputs or ():
        if output.name not in offered:
            detail = f"this model has no output {quote(output.name)}; it has {listed(offered)}"
            raise OptionError("invalid_option", detail)
        chosen = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = as_bytes if chosen is None else chosen
    return wanted


def inference_response(
    call: Call,
    request: InferenceRequest,
    wanted: dict[str, bool],
    answer: dict[str, Any],
    state: ModelState,
    options: PredictOptions,
) -> PredictionsResponse:
    outputs, blobs = [], []
    for name, as_bytes in wanted.items():
        if name == "ids" and "ids" not in answer:
            if request.outputs:
                raise OptionError("conflicting_option", "the output ids needs the parameter record or id_column")
            continue
        datatype, values = _output(name, answer, state, options)
        tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": getattr(values, "shape", [len(values)])}
        if as_bytes:
            blobs.append(_to_bytes(values))
            tensor["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            tensor["data"] = values.ravel() if isinstance(values, np.ndarray) else values
        outputs.append(tensor)
    names = {"model_name": answer["model"], "model_version": str(answer["version"])}
    request_id = {} if request.id is None else {"id": request.id}
    text = as_json(names | request_id | {"parameters": _parameters(answer), "outputs": outputs})
    content, headers = _compressed(b"".join([text, *blobs]), call.headers.get("accept-encoding", ""))
    if blobs:
        headers[_JSON_LENGTH] = str(len(text))
    return PredictionsResponse(answer, content, BYTES if blobs else JSON, headers)


def _compressed(body: bytes, accepted: str) -> tuple[bytes, dict[str, str]]:
    """Compress only for a caller who names one coding alone. Most list several unasked, and would be slowed."""
    if (coding := accepted.strip().lower()) not in _WINDOW_BITS:
        return body, {}
    return zlib.compress(body, 1, _WINDOW_BITS[coding]), {"content-encoding": coding}


def _output(name: str, answer: dict[str, Any], state: ModelState, options: PredictOptions) -> tuple[str, Values]:
    if name == "ids":
        return (datatype := _datatype_of(answer["ids"])), _as_values(answer["ids"], datatype)
    if name == "predict_proba" or not state.outcome.classes:
        return "FP64", answer["probabilities" if name == "predict_proba" else "predictions"]
    datatype = _datatype_of(state.outcome.classes)
    labels = _as_values(state.outcome.classes, datatype)
    indices = predicted_classes(state, answer["probabilities"], options)
    if isinstance(labels, np.ndarray):
        return datatype, labels[indices]
    return datatype, [labels[index] for index in indices.tolist()]


def _parameters(answer: dict[str, Any]) -> dict[str, Any]:
    """Make the parameters of a response. One cannot be a list or an object, so those are JSON text."""
    parameters = {
        name: as_json(answer[name]).decode() for name in ("classes", "calibration", "warnings") if answer.get(name)
    }
    parameters |= {name: answer[name] for name in ("horizon", "above") if name in answer}
    ece = (answer.get("calibration") or {}).get("ece")
    return parameters if ece is None else parameters | {"ece": ece}


def _fault(code: str, tensor: InputTensor, message: str) -> DataError:
    return DataError(code, f"the input {quote(tensor.name)} {message}")


def _from_json(tensor: InputTensor) -> Values:
    """Read the flat values of a JSON list. A null is a gap."""
    cells, count = tensor.data, math.prod(tensor.shape)
    if not isinstance(cells, list):
        raise _fault("shape_mismatch", tensor, "needs a list as its data, or the parameter binary_data_size")
    if cells and isinstance(cells[0], list):
        if len(tensor.shape) != 2 or not all(isinstance(row, list) and len(row) == tensor.shape[1] for row in cells):
            raise _fault("shape_mismatch", tensor, f"has nested data that is not of its shape, {tensor.shape}")
        cells = list(chain.from_iterable(cells))
    if len(cells) != count:
        raise _fault("shape_mismatch", tensor, f"has {counted(len(cells), 'value')} for the shape {tensor.shape}")
    kind = tensor.datatype.rstrip("0123456789")
    if kind == "FP" and (floats := plain_floats(cells)) is not None:
        return floats
    allowed = _CELLS[kind] | {NoneType}
    if not allowed.issuperset(map(type, cells)):
        index = next(index for index, cell in enumerate(cells) if type(cell) not in allowed)
        message = f"is {tensor.datatype}, but holds {quote(cells[index])} in row {index // (count // tensor.shape[0])}"
        raise _fault("invalid_value", tensor, message)
    return cells


def _from_bytes(tensor: InputTensor, data: memoryview, limits: ReadLimits) -> Values:
    """Read the flat values of little-endian bytes. NaN is a gap."""
    count = math.prod(tensor.shape)
    if tensor.datatype == "BYTES":
        limits.check_pieces(count)
        return _texts(tensor, data, count)
    dtype = _DTYPES[tensor.datatype]
    if len(data) != (size := count * dtype.itemsize):
        message = f"has {counted(len(data), 'byte')}, but {tensor.shape} of {tensor.datatype} takes {size:,}"
        raise _fault("shape_mismatch", tensor, message)
    values = np.frombuffer(data, dtype)
    if tensor.datatype == "BOOL":
        if values.max(initial=0) > 1:
            raise _fault("invalid_value", tensor, "is BOOL, but holds a byte that is neither 0 nor 1")
        return values.view(bool)
    return values if values.flags.aligned else values.copy()


def _texts(tensor: InputTensor, data: memoryview, count: int) -> list[str]:
    texts: list[str] = []
    end = 0
    try:
        while len(texts) < count and end + _LENGTH.size <= len(data):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(data, end)[0]
            texts.append(str(data[start:end], "utf-8"))
    except UnicodeDecodeError:
        raise _fault("invalid_value", tensor, f"is not UTF-8 in its element {len(texts)}") from None
    if len(texts) != count or end != len(data):
        raise _fault("shape_mismatch", tensor, f"does not hold {counted(count, 'text')}, each after its length")
    return texts


def _datatype_of(cells: Sequence[Cell | None]) -> Datatype:
    """Choose the datatype that holds all of these labels or ids. Any mixture is text."""
    types = set(map(type, cells))
    if types == {bool}:
        return "BOOL"
    if types and types <= {int, float}:
        largest = max((abs(cell) for cell in cells if isinstance(cell, int)), default=0)
        if largest < (2**53 if float in types else 2**63):
            return "FP64" if float in types else "INT64"
    return "BYTES"


def _as_values(cells: Sequence[Cell | None], datatype: str) -> Values:
    if datatype == "BYTES":
        return ["" if cell is None else cell_text(cell) for cell in cells]
    return np.array(cells, dtype=bool if datatype == "BOOL" else _DTYPES[datatype])


def _to_bytes(values: Values) -> bytes:
    if isinstance(values, np.ndarray):
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    encoded = {text: _LENGTH.pack(len(raw := text.encode())) + raw for text in set(values)}
    return b"".join(map(encoded.__getitem__, values))
