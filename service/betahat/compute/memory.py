"""What Linux tells of memory. Elsewhere the answers are 0, and a child that runs out is merely lost."""

import os
import re
from contextlib import suppress
from pathlib import Path


def volunteer() -> None:
    """When memory runs out, the system is to kill this process rather than the server."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def kills_for_memory() -> int:
    """How many processes the system has killed for want of memory, a container's limit included."""
    with suppress(OSError):
        if found := re.search(rb"\noom_kill (\d+)", Path("/proc/vmstat").read_bytes()):
            return int(found[1])
    return 0


def private_bytes(pid: int) -> int:
    """What a process has in memory, without the files that it maps."""
    with suppress(OSError):
        resident, shared = map(int, Path(f"/proc/{pid}/statm").read_bytes().split()[1:3])
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0
