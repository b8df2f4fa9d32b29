"""Keeping a server's models and keys up with what other replicas change, so that no request need ask."""

import logging
import threading
from collections.abc import Callable

from betahat.errors import StoreError
from betahat.operations.access import Access
from betahat.operations.service import Service

_POLL_SECONDS = 0.25
_log = logging.getLogger("uvicorn.error")


class ReplicaSync:
    """Polls the database for changes.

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
