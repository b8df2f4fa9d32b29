"""Sharing the cores, and folders, between processes. The system drops the locks of one that is killed."""

import fcntl
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """Count the cores that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, _QUOTA.read_text().split())
        return min(count, math.ceil(quota / period))
    return count


@contextmanager
def share_of_cores(directory: Path) -> Iterator[Callable[[], int]]:
    """Count this process as busy, and give a function for how many threads it may use just now.

    A busy process locks one byte of an empty file, of which there is one for each core.
    """
    try:
        file = os.open(directory / "cores", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError:  # A full or read-only disk need not stop a prediction.
        yield lambda: 1
        return
    seats = range(cores())
    held = None

    def threads() -> int:
        nonlocal held
        if held is None:
            held = next((seat for seat in seats if _is_free(file, seat, os.F_TLOCK)), None)
        if held is None:
            return 1
        taken = [seat for seat in seats if seat == held or not _is_free(file, seat, os.F_TEST)]
        each, spare = divmod(len(seats), len(taken))
        return each + (taken.index(held) < spare)

    try:
        threads()
        yield threads
    finally:
        os.close(file)


def _is_free(file: int, seat: int, command: int) -> bool:
    try:
        os.lseek(file, seat, os.SEEK_SET)
        os.lockf(file, command, 1)
    except OSError:
        return False
    return True


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Hold a folder's lock. Unless it may `wait`, it raises an OSError if another process has it."""
    file = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(file)
