"""Work that is given up when something else happens first."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def unless_interrupted(work: Awaitable[T], interruption: Awaitable[object]) -> asyncio.Future[T]:
    """The work, done or cancelled. Either way its process has let go of its files, which can then be removed."""
    task, other = asyncio.ensure_future(work), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([task, other], return_when=asyncio.FIRST_COMPLETED)
    finally:
        other.cancel()
        if task.cancel():
            await asyncio.wait([task])
    return task
