"""Starting uvicorn, with what its processes must find in their environment."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from uvicorn.config import LOGGING_CONFIG

from betahat.connections import Connection, ConnectionMiddleware
from betahat.logs import log_config
from betahat.settings import Settings
from betahat.workers.cores import locked

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_IN_MEMORY = "/dev/shm"
_PREFIX = "betahat-counts-"
_SECONDS_TO_LOCK = 60
_UPGRADE_WARNINGS = ("Unsupported upgrade request", "No supported WebSocket library")
"""What uvicorn logs when it declines an offer of HTTP/2, which Java's client makes with every request."""


def run(settings: Settings) -> None:
    with _shared_metrics(settings):
        uvicorn.run(
            "betahat.server:served_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http=Connection,
            lifespan="on",
            access_log=settings.access_log,
            log_config=log_config(settings, LOGGING_CONFIG),
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=settings.drain_seconds + 1,  # Fits are answered first, with 503.
        )


def served_app() -> ConnectionMiddleware:
    """Make the application of one server process."""
    from betahat.app import create_app  # A supervisor of several processes has no use for it.

    logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_UPGRADE_WARNINGS))
    settings = Settings()
    return ConnectionMiddleware(create_app(settings), settings)


@contextmanager
def _shared_metrics(settings: Settings) -> Iterator[None]:
    """Give several workers a folder to count in. It stays off the disk if it can: a full one would kill a writer."""
    os.environ.pop(_METRICS_FOLDER, None)  # It would be another program's.
    if settings.workers == 1:
        yield
        return
    parent = Path(_IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else tempfile.gettempdir())
    _remove_abandoned(parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder, locked(Path(folder)):
        os.environ[_METRICS_FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[_METRICS_FOLDER]


def _remove_abandoned(parent: Path) -> None:
    """Remove what killed servers left. A running one holds its folder's lock, from just after making it."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
                with locked(folder):
                    shutil.rmtree(folder)
