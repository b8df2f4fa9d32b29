"""Keeping the cycle collector and the allocator from slowing, or bloating, a process that answers requests."""

import ctypes
import functools
import gc
import platform

_YOUNG_OBJECTS = 50_000
"""More than the lists and records of any body that the event loop parses, all of which die with their request."""
_REUSED_BYTES = 2**24
_WORTH_COLLECTING = 1_000
"""New objects. A task leaves up to a few hundred in cycles, most of them SQLAlchemy's."""
_PARTIAL_COLLECTIONS = 10
"""Between two full ones, which take longer, but find what was still in use during an earlier one."""
_M_ARENA_MAX = -8


def relax_collector() -> None:
    """Call it before the imports, which make no garbage, and spend a tenth of their time looking for it."""
    gc.set_threshold(_YOUNG_OBJECTS)


def settle_collector() -> None:
    """Call it once the imports are done. What they made is never walked again, which took tens of milliseconds."""
    gc.freeze()
    # glibc keeps freed blocks up to the size of the largest that it has unmapped. Without this one, each batch would
    # get its buffers from the system anew, and pay more for their page faults than for its parsing.
    bytes(_REUSED_BYTES)
    relax_collector()


def collect_cycles() -> None:
    """Call it between tasks. A relaxed collector waits for so many objects that garbage would pile up for hours."""
    young, _, partial = gc.get_count()
    if young >= _WORTH_COLLECTING:
        gc.collect(2 if partial >= _PARTIAL_COLLECTIONS else 1)


def share_one_heap() -> None:
    """glibc would give each thread its own, and each would come to keep as much as the largest request took."""
    if (glibc := _glibc()) is not None:
        glibc.mallopt(_M_ARENA_MAX, 1)


def return_free_pages() -> None:
    """Or the heap would stay as large as at its busiest moment, and so creep up with every busier one."""
    if (glibc := _glibc()) is not None:
        glibc.malloc_trim(ctypes.c_size_t(0))


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
