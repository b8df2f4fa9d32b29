"""Keeping Python's cycle collector from pausing a process that answers requests."""

import gc

_YOUNG_OBJECTS = 50_000
"""More than the lists and records of any body that the event loop parses, all of which die with their request."""


def settle_collector() -> None:
    """Call it once the imports are done. What they made is never walked again, which took tens of milliseconds."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
