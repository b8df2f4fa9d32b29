"""Starting uvicorn, with what its processes must find in their environment."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.config import LOGGING_CONFIG

from betahat.connection import Connection
from betahat.logs import log_config
from betahat.settings import Settings

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_IN_MEMORY = "/dev/shm"


def run(settings: Settings) -> None:
    with _shared_metrics(settings):
        uvicorn.run(
            "betahat.app:create_quick_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http="auto" if settings.access_log else Connection,  # The access log is written by uvicorn's own protocol.
            access_log=settings.access_log,
            log_config=log_config(settings, LOGGING_CONFIG),
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=settings.drain_seconds + 1,  # Fits are answered first, with 503.
        )


@contextmanager
def _shared_metrics(settings: Settings) -> Iterator[None]:
    """Several workers count in mapped files. Those stay off the disk where they can: a full one would kill a writer."""
    os.environ.pop(_METRICS_FOLDER, None)  # It would be another program's.
    if settings.workers == 1:
        yield
        return
    parent = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="betahat-metrics-", dir=parent) as folder:
        os.environ[_METRICS_FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[_METRICS_FOLDER]
