"""Sharing the cores between the tasks that run at one time, whichever server process started them."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """Those that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, _QUOTA.read_text().split())
        return min(count, math.ceil(quota / period))
    return count


@contextmanager
def share_of_cores(directory: Path) -> Iterator[Callable[[], int]]:
    """Count this process as busy, and give a function for how many threads it may use just now.

    A busy process locks one byte of an empty file, of which there is one for each core. The system drops the lock
    of a process that is killed, so the count is never stale.
    """
    try:
        seats = _Seats(os.open(directory / "cores", os.O_RDWR | os.O_CREAT, 0o600), cores())
    except OSError:  # A full or read-only disk need not stop a prediction.
        yield lambda: 1
        return
    try:
        seats.threads()
        yield seats.threads
    finally:
        os.close(seats.file)


class _Seats:
    def __init__(self, file: int, count: int) -> None:
        self.file, self._count = file, count
        self._own: int | None = None

    def threads(self) -> int:
        if self._own is None:
            self._own = next((seat for seat in range(self._count) if self._try(os.F_TLOCK, seat)), None)
        if self._own is None:
            return 1
        taken = [seat for seat in range(self._count) if seat == self._own or not self._try(os.F_TEST, seat)]
        each, spare = divmod(self._count, len(taken))
        return each + (taken.index(self._own) < spare)

    def _try(self, command: int, seat: int) -> bool:
        try:
            os.lseek(self.file, seat, os.SEEK_SET)
            os.lockf(self.file, command, 1)
        except OSError:
            return False
        return True
