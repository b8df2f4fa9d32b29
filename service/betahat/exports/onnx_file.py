"""A model as an ONNX file: its inputs, its output, its metadata, and where it differs from the service."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.message import EncodeError  # type: ignore[import-untyped]
from onnx import TensorProto, ValueInfoProto, helper

from betahat import __version__
from betahat.exports.onnx_graph import Graph
from betahat_models.core.errors import Notice, OptionError, listed, quote
from betahat_models.model.expression import CALIBRATOR_INPUT, served_expression
from betahat_models.model.state import ModelState
from betahat_models.schema.features import Feature

_OPERATORS = {"": 20, "ai.onnx.ml": 2}
"""20 is the first set with regular expressions. onnxruntime has run it since 1.17."""
_IR_VERSION = 9
_LARGEST_FILE = 2**31 - 1
_TOLERANCE = 1e-6
_ABOUT = {
    "number": "A number. NaN is a gap.",
    "boolean": "1 for true and 0 for false. NaN is a gap.",
    "date": "Days since 1970-01-01 in UTC, with the time of day as a fraction. NaN is a gap.",
    "text": "A level. Empty text is a gap.",
}


def onnx_file(state: ModelState, model: str, version: int) -> tuple[bytes, list[Notice]]:
    classes = state.outcome.classes
    output = "probabilities" if classes else "predictions"
    names = _input_names(state.inputs, output)
    graph = Graph({CALIBRATOR_INPUT: CALIBRATOR_INPUT} if state.scorer is None else names)
    graph.add_output(output, served_expression(state), is_flat=not classes)
    inputs = [_input(names[feature.name], feature) for feature in state.inputs]
    if state.scorer is None:
        about = "Another model's probabilities, in the order of `input_classes`."
        inputs = [helper.make_tensor_value_info(CALIBRATOR_INPUT, TensorProto.DOUBLE, ["rows", len(classes)], about)]
    shape: list[str | int] = ["rows", len(classes)] if classes else ["rows"]
    outputs = [helper.make_tensor_value_info(output, TensorProto.DOUBLE, shape)]
    notices = [*_renamed(names), *_differences(state)]
    try:
        file = helper.make_model(
            helper.make_graph(graph.nodes, f"{model}:{version}", inputs, outputs, graph.constants),
            opset_imports=[helper.make_opsetid(*operators) for operators in _OPERATORS.items()],
            ir_version=_IR_VERSION,
            producer_name="betahat",
            producer_version=__version__,
            model_version=version,
        )
        helper.set_model_props(file, {"model": model, "version": str(version)} | _metadata(state, names, notices))
        if len(content := file.SerializeToString()) <= _LARGEST_FILE:
            return content, notices
    except EncodeError:
        pass
    raise OptionError("not_exportable", "this model needs more than the 2 GiB that ONNX holds; use format=joblib")


def _input_names(features: Sequence[Feature], output: str) -> dict[str, str]:
    """Name each feature's input as the feature is named, unless ONNX cannot have that."""
    names = {feature.name: feature.name for feature in features}
    for name in names:
        if name in ("", output) or "\0" in name:
            tries = (name.replace("\0", "") + "_input" * count for count in itertools.count(1))
            names[name] = next(each for each in tries if each not in names.values())
    return names


def _input(name: str, feature: Feature) -> ValueInfoProto:
    kind = TensorProto.STRING if feature.type == "text" else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, kind, ["rows", 1], _ABOUT[feature.type])


def _metadata(state: ModelState, names: dict[str, str], notices: list[Notice]) -> dict[str, str]:
    report = state.report
    documents: dict[str, Any] = {name: report[name] for name in ("classes", "positive_class", "threshold")}
    documents["calibration"] = report["calibration"]
    documents["features"] = [{"name": each.name, "type": each.type, "input": names[each.name]} for each in state.inputs]
    documents |= {role: report[role] for role in ("offset", "exposure") if report.get(role) is not None}
    if state.scorer is None:
        documents["input_classes"] = state.input_classes or report["classes"]
    documents["warnings"] = list(map(Notice.as_dict, notices))
    return {"family": report["family"]} | {name: json.dumps(document) for name, document in documents.items()}


def _renamed(names: dict[str, str]) -> Iterator[Notice]:
    for name, renamed in names.items():
        if renamed != name:
            message = (
                f"no input of this ONNX file can be named {quote(name)}, so that feature's input is {quote(renamed)}"
            )
            yield Notice("input_renamed", message, name)


def _differences(state: ModelState) -> Iterator[Notice]:
    if state.scorer is not None:
        schema = state.scorer.design.schema
        if dates := [feature.name for feature in schema.numbers if feature.type == "date"]:
            yield Notice("export_differs", f"ONNX cannot read dates, so send {listed(dates)} as days since 1970-01-01")
        if texts := [feature.name for feature in schema.texts]:
            message = (
                f"in {listed(texts)}, levels match in any case and with spaces around them, but ONNX cannot normalise "
                "Unicode or read an exponent: an unknown cell that only this could turn into a level gives NaN"
            )
            yield Notice("export_differs", message)
        for rule, cause in (("missing", "a gap"), ("unseen", "a new level")):
            if getattr(schema, rule) == "error":
                yield Notice("export_differs", f"the service refuses {cause}, under {rule}=error; ONNX gives NaN")
    if state.threshold not in (None, 0.5):
        message = f"the output is probabilities; to predict as the service does, apply the threshold {state.threshold}"
        yield Notice("export_differs", message)
    if state.calibrator is not None and (step := state.calibrator.steep_step(_TOLERANCE)) is not None:
        message = (
            f"the isotonic calibrator has a step at the probability {step:.6g}, where rounding alone "
            "can move a row by more than 1e-6; calibrate=platt has no steps"
        )
        yield Notice("export_differs", message)
