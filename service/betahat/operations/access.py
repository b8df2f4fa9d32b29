"""Who may do what: keys, their scopes and their rate limit; and keeping keys and models up with other replicas."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from betahat.errors import ForbiddenError, RateLimitError, StoreError, UnauthenticatedError
from betahat.operations.service import Service
from betahat.store.keys import Key, KeyStore, Scope, fingerprint

__all__ = ["Access", "ReplicaSync", "Scope", "check_scopes"]
_POLL_SECONDS = 0.25
_log = logging.getLogger("uvicorn.error")


def check_scopes(held: Sequence[str], wanted: tuple[Scope, ...], what: str) -> None:
    if not any(scope in held for scope in (*wanted, Scope.ADMIN)):
        detail = f"{what} needs the scope {' or '.join(wanted)}, and the key has {', '.join(held)}"
        raise ForbiddenError("forbidden", detail)


class Access:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._buckets: dict[str, tuple[float, float]] = {}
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
        """Read the keys again if they may have changed. While the database is down, they stay as they were."""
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
        keys = KeyStore(self._service.database).by_fingerprint()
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
        tokens, counted_at = self._buckets.get(key.id, (limit, now))
        tokens = min(limit, tokens + (now - counted_at) * limit / 60)
        if tokens < 1:
            detail = f"this key is past the limit rate_limit, of {limit:,} requests a minute"
            raise RateLimitError(detail, (1 - tokens) * 60 / limit)
        self._buckets[key.id] = tokens - 1, now


class ReplicaSync:
    """Polls the database for what other replicas change, so that no request need ask.

    Keys and models each have a thread, so that a revoked key never waits for a large model to load.
    """

    def __init__(self, service: Service, access: Access) -> None:
        self._database, self._access = service.database, access
        self._keys_change: int | None = None
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=(what, follow), name=f"follow {what}", daemon=True)
            for what, follow in (("keys", self._follow_keys), ("models", service.registry.follow))
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(1)  # One that waits on a silent database is left behind.

    def _follow_keys(self, change: int, afresh: bool) -> None:
        if afresh or change != self._keys_change:
            self._access.reload()
            self._keys_change = change

    def _run(self, what: str, follow: Callable[[int, bool], None]) -> None:
        # After an outage everything is read afresh: the database may have come back as an older copy.
        failing = False
        while not self._stopped.wait(_POLL_SECONDS):
            try:
                with self._database.reading(brief=True) as connection:
                    change = self._database.last_change(connection)
                follow(change, failing)
            except Exception as error:
                if not failing and not self._stopped.is_set():
                    unexpected = None if isinstance(error, StoreError) else error
                    _log.warning("Serving the %s as they were last read: %s", what, error, exc_info=unexpected)
                failing = True
            else:
                if failing:
                    _log.info("The %s are up to date again", what)
                failing = False
