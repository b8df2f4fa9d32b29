"""Turns at SQLite's write lock.

A writer that finds the lock taken sleeps and tries again, so one that writes without pause, as a server that records
its predictions does, would keep it for good. Here a writer holds the turnstile while it waits, and so is next.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from betahat.errors import StoreError
from betahat.store.engine import LOCK_SECONDS

_PAUSE = 0.002


@contextmanager
def turnstile(directory: Path) -> Iterator[None]:
    """It only orders the writers, so where the file system cannot lock a directory they do without."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.close, handle := os.open(directory, os.O_RDONLY))
            _pass(handle)
        yield


def _pass(handle: int) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(_PAUSE)
    raise StoreError("store_unavailable", "the database failed: database is locked")
