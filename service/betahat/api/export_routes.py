"""The route that exports a model."""

from dataclasses import dataclass

from betahat.api.decoding import Decoded
from betahat.api.encoding import BYTES, attachment, warning_header
from betahat.api.messages import Call, Reply
from betahat.api.route import FIT, Place, Route
from betahat.api.schemas.requests import RequestSchema
from betahat.operations import catalogue
from betahat.operations.service import Service
from betahat_models.options.base import Options, option


@dataclass(frozen=True)
class ExportOptions(Options):
    format: catalogue.Format = option("onnx", "`onnx` for any ONNX runtime, or `joblib` for `betahat_models`.")


def export_model(service: Service, call: Call, request: Decoded) -> Reply:
    file = catalogue.export(service, call.path["ref"], request.options(ExportOptions).format)
    headers = attachment(file.file_name) | warning_header(notice.code for notice in file.notices)
    return Reply(file.content, BYTES, headers=headers)


# fmt: off
ROUTES = (
    Route("GET", "/models/{ref}/export", export_model, "Export a model to ONNX or joblib",
          FIT, Place.CHILD, RequestSchema("ExportRequest", (ExportOptions,)), (BYTES,), parameters={"format": "onnx"}),
)
# fmt: on
