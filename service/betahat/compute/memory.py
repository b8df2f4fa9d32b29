"""What Linux tells of memory. Elsewhere the answers are 0, and a child that runs out is merely lost."""

import os
import re
from contextlib import suppress
from pathlib import Path

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By the controller's name, in version 2 and in version 1 of control groups."""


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
