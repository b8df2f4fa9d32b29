"""From references to loaded models, with a bounded cache in between."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from betahat.operations.references import Reference
from betahat.store.versions import Version, VersionStore
from betahat_models import artifact
from betahat_models.errors import ArtifactError
from betahat_models.state import ModelState

_MEMORY_A_BYTE = 4
"""A loaded model takes about this many times the size of its file."""


class NotLoadedError(Exception):
    """The answer needs the database, and the caller has said that it cannot wait for that."""


@dataclass(frozen=True)
class Loaded:
    version: Version
    state: ModelState
    size: int

    @property
    def names(self) -> dict[str, Any]:
        """What every answer starts with."""
        return {"model": self.version.model, "version": self.version.version}

    def report(self) -> dict[str, Any]:
        return {**self.names, "created_at": self.version.created_at, **self.state.report}


class Registry:
    def __init__(self, store: VersionStore, cache_bytes: int) -> None:
        self._store, self._capacity = store, cache_bytes
        self._lock = threading.Lock()
        self._loaded: OrderedDict[Version, Loaded] = OrderedDict()
        self._resolved: tuple[object, dict[Reference, Version]] = (None, {})

    def get(self, reference: Reference, wait: bool = True) -> Loaded:
        epoch = self._store.database.epoch()
        with self._lock:
            if self._resolved[0] != epoch:
                self._resolved = (epoch, {})
            resolved = self._resolved[1]
            if (version := resolved.get(reference)) is not None and version in self._loaded:
                self._loaded.move_to_end(version)
                return self._loaded[version]
        if not wait:
            raise NotLoadedError
        version = resolved[reference] = self._store.find(reference.name, reference.version)
        return self._loaded.get(version) or self._load(version)

    def content(self, version: Version) -> bytes:
        try:
            return self._store.artifact(version)
        except ArtifactError as error:
            raise _naming(version, error) from error

    def _load(self, version: Version) -> Loaded:
        content = self.content(version)
        try:
            loaded = Loaded(version, artifact.load(content), _MEMORY_A_BYTE * len(content))
        except ArtifactError as error:
            raise _naming(version, error) from error
        with self._lock:
            self._loaded[version] = loaded
            while len(self._loaded) > 1 and sum(each.size for each in self._loaded.values()) > self._capacity:
                self._loaded.popitem(last=False)
        return loaded


def _naming(version: Version, error: ArtifactError) -> ArtifactError:
    detail = f"the stored artifact of {version.model}:{version.version} cannot be used: {error.detail}"
    if error.code == "artifact_damaged":
        detail += ". Other versions are not affected; fit it again, or upload a copy"
    return ArtifactError(error.code, detail)
