"""From references (`name`, `name:3`, `name@alias` and `name@latest`) to loaded models, with a bounded cache between."""

import asyncio
import functools
import itertools
import re
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from betahat.errors import NotFoundError, StoreError
from betahat.store.records import Owner
from betahat.store.versions import LATEST, Version, VersionStore
from betahat.workers.child import PARENT
from betahat_models.core.errors import ArtifactError, LimitError, OptionError, quote
from betahat_models.model import artifact
from betahat_models.model.predictor import ModelState

DEFAULT_NAME = "default"
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_REFERENCE = re.compile(rf"({NAME})(?::([0-9]{{1,9}})|@({NAME}))?")
_NAME_RULE = "a name has up to 64 letters, digits, dots, dashes and underscores, and starts with a letter or digit"
_MEMORY_A_BYTE = 4
"""A loaded model takes about this many times the size of its file."""


class Reference(NamedTuple):
    name: str
    version: int | None = None
    alias: str | None = None

    @property
    def bare(self) -> bool:
        """Whether it is just a name."""
        return self.version is None and self.alias is None


@functools.lru_cache(maxsize=1024)
def parse_reference(text: str | None) -> Reference:
    match = _REFERENCE.fullmatch(DEFAULT_NAME if text is None else text)
    if match is None:
        detail = f"{quote(text)} is not a model's name, name:version or name@alias; {_NAME_RULE}"
        raise OptionError("invalid_option", detail)
    name, version, alias = match.groups()
    return Reference(name, None if version is None else int(version), alias)


def parse_name(text: str | None) -> str:
    if text is not None and not re.fullmatch(NAME, text):
        raise OptionError("invalid_option", f"{quote(text)} must be a model's name, with no version; {_NAME_RULE}")
    return text or DEFAULT_NAME


def parse_alias(text: str) -> str:
    if not re.fullmatch(NAME, text):
        raise OptionError("invalid_option", f"{quote(text)} cannot be an alias; {_NAME_RULE}")
    if text == LATEST:
        raise OptionError("invalid_option", f"{quote(text)} always stands for the newest version; choose another alias")
    return text


class NotLoadedError(Exception):
    """The answer needs the database, and the caller has said that it cannot wait for that."""


@dataclass(frozen=True)
class Loaded:
    version: Version
    state: ModelState
    size: int

    @staticmethod
    def of(version: Version, content: bytes) -> "Loaded":
        try:
            return Loaded(version, artifact.load(content), _MEMORY_A_BYTE * len(content))
        except ArtifactError as error:
            raise _naming(version, error) from error

    @property
    def names(self) -> dict[str, Any]:
        """What every answer starts with."""
        return {"model": self.version.model, "version": self.version.version}

    @property
    def owner(self) -> Owner:
        return Owner(self.version.model, self.version.version)

    def report(self) -> dict[str, Any]:
        made = {"created_at": self.version.created_at, "provenance": None}
        of_terms = {"reference_levels": self.state.reference_levels, "term_notes": self.state.term_notes}
        return self.names | made | self.state.report | of_terms


@dataclass(eq=False)
class _Held:
    """A version's file, and its model once this process has needed that. A child process needs only the file."""

    version: Version
    content: bytes = b""
    loaded: Loaded | None = None
    used: int = 0
    filling: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Resolved:
    held: _Held
    epoch: bytes
    change: int
    """The last change to the database that this is known to take in."""


class Registry:
    """The cache of loaded models, by reference.

    A change made on this machine is seen by the next request. Those made elsewhere are left to `follow`.
    """

    def __init__(self, store: VersionStore, cache_bytes: int) -> None:
        self._store, self._capacity, self._epoch = store, cache_bytes, store.database.epoch
        self._lock, self._uses = threading.Lock(), itertools.count(1)
        self._resolved: dict[Reference, _Resolved] = {}
        # A version stays in memory only while a reference, or a request under way, leads to it.
        self._held: WeakValueDictionary[Version, _Held] = WeakValueDictionary()
        self._followed: int | None = None

    def get(self, reference: Reference, wait: bool = True) -> Loaded:
        held = self._current(reference)
        if held is None or held.loaded is None:
            if not wait:
                raise NotLoadedError
            held = held or self._resolve_or_recall(reference)
            self._fill(held, load=True)
        assert held.loaded is not None
        return held.loaded

    def lend(self, reference: Reference, wait: bool = True) -> tuple[Version, bytes]:
        """Return what a child process needs to load the model for itself."""
        if (held := self._current(reference)) is None and not wait:
            raise NotLoadedError
        held = held or self._resolve_or_recall(reference)
        return held.version, held.content

    def content(self, version: Version) -> bytes:
        try:
            return self._store.artifact(version)
        except ArtifactError as error:
            raise _naming(version, error) from error

    def loaded(self) -> list[Loaded]:
        with self._lock:
            return [held.loaded for held in self._held.values() if held.loaded is not None]

    def follow(self, change: int, afresh: bool = False) -> None:
        """Catch up with the database, whose last change is `change`. The old model serves until the new is loaded."""
        with self._lock:
            if change == self._followed and not afresh:
                return
            self._followed, known = change, dict(self._resolved)
        epoch = self._epoch()
        changed, last = self._store.changed_since(min((each.change for each in known.values()), default=change))
        moved = []
        for reference, resolved in sorted(known.items(), key=lambda pair: -pair[1].held.used):
            if afresh or not changed.get(reference.name, 0) <= resolved.change <= last:
                moved.append((reference, resolved))
            else:
                resolved.epoch, resolved.change = epoch, last
        # The small ones first, so that a large model's load holds up nothing else.
        for reference, resolved in sorted(moved, key=lambda pair: len(pair[1].held.content)):
            with suppress(NotFoundError, ArtifactError, LimitError):  # It is forgotten, and its callers will be told.
                self._resolve(reference, resolved.held)

    def _current(self, reference: Reference) -> _Held | None:
        resolved = self._resolved.get(reference)
        if resolved is None or resolved.epoch != self._epoch():
            return None
        resolved.held.used = next(self._uses)
        return resolved.held

    def _resolve_or_recall(self, reference: Reference) -> _Held:
        epoch = self._epoch()
        try:
            return self._resolve(reference)
        except StoreError:
            with self._lock:
                self._followed = None
                if (resolved := self._resolved.get(reference)) is not None:
                    resolved.epoch = epoch  # Later requests need not find out for themselves.
                    return resolved.held
                for held in (each.held for each in self._resolved.values()):
                    if (held.version.model, held.version.version) == (reference.name, reference.version):
                        return held
            raise

    def _resolve(self, reference: Reference, successor_to: _Held | None = None) -> _Held:
        epoch = self._epoch()
        try:
            held, change = self._fetch(reference, load=successor_to is not None and successor_to.loaded is not None)
        except (NotFoundError, ArtifactError, LimitError):
            with self._lock:
                self._resolved.pop(reference, None)
            raise
        held.used = next(self._uses) if successor_to is None else max(held.used, successor_to.used)
        with self._lock:
            # Of two threads that resolve at once, the one that looked first may finish last.
            if (rival := self._resolved.get(reference)) is None or rival.change <= change or rival.held is successor_to:
                self._resolved[reference] = _Resolved(held, epoch, change)
                self._followed = None
                if rival is None or rival.held is not held:
                    self._evict()
        return held

    def _fetch(self, reference: Reference, load: bool) -> tuple[_Held, int]:
        while True:
            version, change = self._store.resolve(*reference)
            with self._lock:
                held = self._held.setdefault(version, _Held(version))
            with suppress(NotFoundError):  # It was deleted just now, and the reference may lead to another.
                self._fill(held, load)
                return held, change

    def _fill(self, held: _Held, load: bool) -> None:
        with held.filling:
            held.content = held.content or self.content(held.version)
            if load and held.loaded is None:
                held.loaded = Loaded.of(held.version, held.content)

    def _evict(self) -> None:
        """Drop models until the cache fits. Those used longest ago go first. The last stays, whatever its size."""
        kept = {resolved.held for resolved in self._resolved.values()}
        excess = _MEMORY_A_BYTE * sum(len(held.content) for held in kept) - self._capacity
        if excess > 0:
            for held in sorted(kept, key=lambda held: held.used)[:-1]:
                if excess > 0:
                    kept.remove(held)
                    excess -= _MEMORY_A_BYTE * len(held.content)
            self._resolved = {reference: each for reference, each in self._resolved.items() if each.held in kept}


def _naming(version: Version, error: ArtifactError) -> ArtifactError:
    detail = f"the stored artifact of {version.model}:{version.version} cannot be used: {error.detail}"
    if error.code == "artifact_damaged":
        detail += ". Other versions are not affected; fit it again, or upload a copy"
    return ArtifactError(error.code, detail)


@dataclass(frozen=True)
class _Wanted:
    reference: Reference
    held: Version | None


class ChildModelCache(Registry):
    """A child process gets its models from its server. So both give one version, even while the database is down."""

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
