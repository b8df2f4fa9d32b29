"""From an answer to the tensors and parameters of an inference response."""

import zlib
from typing import Any

import numpy as np

from betahat.api.bodies import Call
from betahat.api.inference.request import JSON_LENGTH, WINDOW_BITS
from betahat.api.inference.tensors import Values, as_values, datatype_of, to_bytes
from betahat.api.responses import BYTES, JSON, PredictionsResponse, as_json
from betahat.api.schemas.inference import InferenceRequest, TensorMetadata
from betahat_models.core.errors import OptionError, listed, quote
from betahat_models.model.answers import predicted_classes
from betahat_models.model.state import ModelState
from betahat_models.options import PredictOptions


def outputs_of(state: ModelState) -> list[TensorMetadata]:
    """A model's outputs: its prediction, and the probabilities of its classes if it has any."""
    if not (classes := state.outcome.classes):
        return [TensorMetadata(name="predict", datatype="FP64", shape=[-1])]
    return [
        TensorMetadata(name="predict", datatype=datatype_of(classes), shape=[-1]),
        TensorMetadata(name="predict_proba", datatype="FP64", shape=[-1, len(classes)]),
    ]


def wanted_outputs(request: InferenceRequest, state: ModelState) -> dict[str, bool]:
    """Each output that is to be sent, and whether as bytes."""
    as_bytes = (request.parameters or {}).get("binary_data_output", False)
    if not isinstance(as_bytes, bool):
        raise OptionError("invalid_option", f"binary_data_output must be true or false, not {quote(as_bytes)}")
    offered = ["predict", "predict_proba", "ids"] if state.outcome.classes else ["predict", "ids"]
    wanted = {} if request.outputs else dict.fromkeys(offered, as_bytes)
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
            blobs.append(to_bytes(values))
            tensor["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            tensor["data"] = values.ravel() if isinstance(values, np.ndarray) else values
        outputs.append(tensor)
    names = {"model_name": answer["model"], "model_version": str(answer["version"])}
    request_id = {} if request.id is None else {"id": request.id}
    text = as_json(names | request_id | {"parameters": _parameters(answer), "outputs": outputs})
    content, headers = _compressed(b"".join([text, *blobs]), call.headers.get("accept-encoding", ""))
    if blobs:
        headers[JSON_LENGTH] = str(len(text))
    return PredictionsResponse(answer, content, BYTES if blobs else JSON, headers)


def _compressed(body: bytes, accepted: str) -> tuple[bytes, dict[str, str]]:
    """Compress only for a caller who names one coding alone. Most list several unasked, and would be slowed."""
    if (coding := accepted.strip().lower()) not in WINDOW_BITS:
        return body, {}
    return zlib.compress(body, 1, WINDOW_BITS[coding]), {"content-encoding": coding}


def _output(name: str, answer: dict[str, Any], state: ModelState, options: PredictOptions) -> tuple[str, Values]:
    if name == "ids":
        return (datatype := datatype_of(answer["ids"])), as_values(answer["ids"], datatype)
    if name == "predict_proba" or not state.outcome.classes:
        return "FP64", answer["probabilities" if name == "predict_proba" else "predictions"]
    datatype = datatype_of(state.outcome.classes)
    labels = as_values(state.outcome.classes, datatype)
    indices = predicted_classes(state, answer["probabilities"], options)
    return datatype, labels[indices] if isinstance(labels, np.ndarray) else list(
        map(labels.__getitem__, indices.tolist())
    )


def _parameters(answer: dict[str, Any]) -> dict[str, Any]:
    """The parameters of a response. One cannot be a list or an object, so those are JSON text."""
    parameters = {
        name: as_json(answer[name]).decode() for name in ("classes", "calibration", "warnings") if answer.get(name)
    }
    ece = (answer.get("calibration") or {}).get("ece")
    return parameters if ece is None else parameters | {"ece": ece}
