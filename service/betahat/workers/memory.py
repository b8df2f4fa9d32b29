"""Measuring memory, and keeping the cycle collector and the allocator from slowing or bloating a process.

Only Linux tells what a process takes. Elsewhere the answer is 0, and a child that runs out is merely lost.
"""

import ctypes
import functools
import gc
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

_YOUNG_OBJECTS = 50_000
"""More than the lists and records of any body that the event loop parses, all of which die with their request."""
_REUSED_BYTES = 2**24
_WORTH_COLLECTING = 1_000
"""New objects. A task leaves up to a few hundred in cycles, most of them SQLAlchemy's."""
_PARTIAL_COLLECTIONS = 10
"""Between two full ones, which take longer, but find what was still in use during an earlier one."""
_M_ARENA_MAX = -8
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By the controller's name, in version 2 and in version 1 of control groups."""


def relax_collector() -> None:
    """Collect cycles seldom. Call it before the imports, which spend a tenth of their time looking for garbage."""
    gc.set_threshold(_YOUNG_OBJECTS)


def settle_collector() -> None:
    """Stop the collector from walking what the imports made, which takes tens of milliseconds each time."""
    gc.freeze()
    # glibc keeps freed blocks up to the size of the largest that it has unmapped. Without this one, each batch would
    # get its buffers from the system anew, and pay more for their page faults than for its parsing.
    bytes(_REUSED_BYTES)
    relax_collector()


def collect_cycles() -> None:
    """Collect between tasks. A relaxed collector waits for so many objects that garbage would pile up for hours."""
    young, _, partial = gc.get_count()
    if young >= _WORTH_COLLECTING:
        gc.collect(2 if partial >= _PARTIAL_COLLECTIONS else 1)


def share_one_heap() -> None:
    """Give all threads one heap. Each of glibc's own would come to keep as much as the largest request took."""
    if (glibc := _glibc()) is not None:
        glibc.mallopt(_M_ARENA_MAX, 1)


def return_free_pages() -> None:
    """Shrink the heap, which would stay as large as at its busiest moment, and creep up with every busier one."""
    if (glibc := _glibc()) is not None:
        glibc.malloc_trim(ctypes.c_size_t(0))


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def total_bytes(root: Path = Path("/")) -> int:
    """Return the machine's memory, or the lowest limit of this process's control groups if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in _LIMIT_FILES:
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):  # A container may see its own group as the top one.
                    with suppress(OSError, ValueError):  # With no limit, the file is absent or says "max".
                        file = root / "sys/fs/cgroup" / controller / folder / _LIMIT_FILES[controller]
                        limits.append(int(file.read_text()))
    return min(limits)


def volunteer() -> None:
    """Ask the system to kill this process rather than the server when memory runs out."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def kills_for_memory() -> int:
    """Count the processes that the system has killed for want of memory, a container's limit included."""
    with suppress(OSError):
        if match := re.search(rb"\noom_kill (\d+)", Path("/proc/vmstat").read_bytes()):
            return int(match[1])
    return 0


def private_bytes(pid: int) -> int:
    """Measure what a process has in memory, without the files that it maps."""
    with suppress(OSError):
        resident, shared = map(int, Path(f"/proc/{pid}/statm").read_bytes().split()[1:3])
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0
