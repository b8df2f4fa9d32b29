"""A child process gets its models from its server. So both give one version, even while the database is down."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass

from betahat.operations.references import Reference
from betahat.operations.registry import Loaded, NotLoadedError, Registry
from betahat.store.versions import Version, VersionStore
from betahat.workers.child import PARENT


@dataclass(frozen=True)
class _Wanted:
    reference: Reference
    held: Version | None


class ChildModelCache(Registry):
    def __init__(self, store: VersionStore, cache_bytes: int) -> None:
        super().__init__(store, cache_bytes)
        self._borrowed: OrderedDict[Reference, Loaded] = OrderedDict()

    def get(self, reference: Reference, wait: bool = True) -> Loaded:
        model = self._borrowed.pop(reference, None)
        if (lent := PARENT.ask(_Wanted(reference, None if model is None else model.version))) is not None:
            model = Loaded.of(*lent)
            room = self._capacity - model.size - sum(each.size for each in self._borrowed.values())
            while room < 0 and self._borrowed:
                room += self._borrowed.popitem(last=False)[1].size
        assert model is not None
        self._borrowed[reference] = model
        return model


async def lend(registry: Registry, wanted: _Wanted) -> tuple[Version, bytes] | None:
    """Answer a child with the version and its file, or None where it has the right version already."""
    try:
        version, content = registry.lend(wanted.reference, wait=False)
    except NotLoadedError:
        version, content = await asyncio.to_thread(registry.lend, wanted.reference)
    return None if version == wanted.held else (version, content)
