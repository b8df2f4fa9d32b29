"""Who may do what: keys, their scopes and their rate limit."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from betahat.errors import ForbiddenError, RateLimitError, StoreError, UnauthenticatedError
from betahat.operations.service import Service
from betahat.store.keys import Key, Scope, fingerprint

__all__ = ["Access", "Scope", "check_scopes"]


@dataclass
class _Bucket:
    tokens: float
    at: float


def check_scopes(held: Sequence[str], wanted: tuple[Scope, ...], what: str) -> None:
    if not any(scope in held for scope in (*wanted, Scope.ADMIN)):
        detail = f"{what} needs the scope {' or '.join(wanted)}, and the key has {', '.join(held)}"
        raise ForbiddenError("forbidden", detail)


class Access:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._buckets: dict[str, _Bucket] = {}
        self._epoch, self._reading = b"", threading.Lock()
        self.in_force: dict[str, Key] = {}
        self._has_seen_keys = False
        self.is_open = False
        """Whether requests need no key. Revoking the last key does not open the service; --no-auth does."""
        self.reload()

    def is_stale(self) -> bool:
        """Tell whether a process on this machine may have changed the keys. `ReplicaSync` looks out for the others."""
        return self._service.database.epoch() != self._epoch

    def refresh(self) -> None:
        """Read the keys again if they may have changed.

        While the database is down, the keys stay as they were last read.
        """
        with self._reading:
            if (epoch := self._service.database.epoch()) != self._epoch:
                with suppress(StoreError):
                    self._read()
                self._epoch = epoch

    def reload(self) -> None:
        with self._reading:
            epoch = self._service.database.epoch()
            self._read()
            self._epoch = epoch

    def _read(self) -> None:
        keys = self._service.keys.by_fingerprint()
        in_force = {hashed: key for hashed, key in keys.items() if key.revoked_at is None}
        self._has_seen_keys |= bool(keys)  # The database may come back from an outage as an older copy.
        is_open = not in_force and (self._settings.no_auth or (self._settings.on_loopback and not self._has_seen_keys))
        self.in_force, self.is_open = in_force, is_open

    def authorise(self, secret: str | None, scopes: tuple[Scope, ...]) -> Key | None:
        """Return the caller's key, or refuse the call. Any one of `scopes` is enough, and so is `admin`."""
        if self.is_open:
            return None
        if secret is None:
            detail = "send an API key as `Authorization: Bearer KEY`; `betahat keys create` makes one"
            raise UnauthenticatedError("unauthenticated", detail)
        key = self.in_force.get(fingerprint(secret))
        if key is None:
            raise UnauthenticatedError("unauthenticated", "this API key is not known, or has been revoked")
        check_scopes(key.scopes, scopes, "this")
        if self._settings.rate_limit:
            self._spend(key)
        return key

    def _spend(self, key: Key) -> None:
        """Take a token from the key's bucket, which holds a minute's requests."""
        limit, now = self._settings.rate_limit, time.monotonic()
        bucket = self._buckets.setdefault(key.id, _Bucket(limit, now))
        bucket.tokens, bucket.at = min(limit, bucket.tokens + (now - bucket.at) * limit / 60), now
        if bucket.tokens < 1:
            detail = f"this key is past the limit rate_limit, of {limit:,} requests a minute"
            raise RateLimitError(detail, (1 - bucket.tokens) * 60 / limit)
        bucket.tokens -= 1
