"""A stored model as a file that runs without the service. Its libraries are slow to import, so they load late."""

from typing import Literal, NamedTuple, TypeAlias

from betahat.operations.catalogue import download
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat_models.core.errors import Notice

Format: TypeAlias = Literal["onnx", "joblib"]


class Export(NamedTuple):
    file_name: str
    content: bytes
    notices: list[Notice]
    """Where the file differs from the service."""


def export(service: Service, reference: str, format: Format) -> Export:
    version, artifact = download(service, reference)
    state = Loaded.of(version, artifact).state  # For joblib too: no file is handed out that could not be opened.
    name = f"{version.model}-{version.version}.{format}"
    if format == "joblib":
        from betahat.exports.joblib_file import joblib_file

        return Export(name, joblib_file(artifact), [])
    from betahat.exports.onnx_file import onnx_file

    return Export(name, *onnx_file(state, version.model, version.version))
