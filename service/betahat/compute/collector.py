"""Keeping the cycle collector and the allocator from slowing a process that answers requests."""

import gc

_YOUNG_OBJECTS = 50_000
"""More than the lists and records of any body that the event loop parses, all of which die with their request."""
_REUSED_BYTES = 2**24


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
