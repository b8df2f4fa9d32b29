"""A model as a joblib file. The service writes these, and never reads one."""

import io
from dataclasses import dataclass
from typing import Any

import joblib  # type: ignore[import-untyped]

import betahat_models


@dataclass(frozen=True)
class _Loading:
    """Pickles as a call of the public loader on an artifact, both of which later releases keep. No class is named."""

    artifact: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return betahat_models.load, (self.artifact,)


def joblib_file(artifact: bytes) -> bytes:
    file = io.BytesIO()
    joblib.dump(_Loading(artifact), file, protocol=4)
    return file.getvalue()
