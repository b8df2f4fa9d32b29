"""One writer of predictions for each process. Requests that arrive during a commit share the next one."""

import threading
import time
from concurrent.futures import Future

from betahat.errors import StoreError
from betahat.store.predictions import Batch, PredictionStore
from betahat.store.record_pages import Owner

_Waiting = tuple[Batch, Future[list[int]]]


class Recorder:
    def __init__(self, store: PredictionStore) -> None:
        self.store = store
        self._arrived = threading.Condition()
        self._waiting: list[_Waiting] = []
        self._writing_since: float | None = None
        self._has_thread = False

    def add(self, batch: Batch, patience: float) -> list[int]:
        """As `PredictionStore.add`, once committed. It waits `patience` seconds, or none if the writer is stuck."""
        entry: _Waiting = batch, Future()
        with self._arrived:
            if self._writing_since is not None and time.monotonic() - self._writing_since > patience:
                raise _too_slow(patience)
            self._waiting.append(entry)
            self._arrived.notify()
            if not self._has_thread:
                threading.Thread(target=self._write, name="recorder", daemon=True).start()
                self._has_thread = True
        try:
            return entry[1].result(patience)
        except TimeoutError:
            with self._arrived:
                self._waiting = [other for other in self._waiting if other is not entry]
            raise _too_slow(patience) from None

    def _write(self) -> None:
        while group := self._next_group():
            try:
                for (_, future), reused in zip(group, self.store.add([batch for batch, _ in group]), strict=True):
                    future.set_result(reused)
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)

    def _next_group(self) -> list[_Waiting]:
        """All that waits for the version that has waited longest. With nothing to do for a while, the thread ends."""
        with self._arrived:
            self._writing_since = None
            self._has_thread = self._arrived.wait_for(lambda: bool(self._waiting), 10)
            if not self._has_thread:
                return []
            owner: Owner = self._waiting[0][0].owner
            group = [entry for entry in self._waiting if entry[0].owner == owner]
            self._waiting = [entry for entry in self._waiting if entry[0].owner != owner]
            self._writing_since = time.monotonic()
            return group


def _too_slow(patience: float) -> StoreError:
    return StoreError("store_unavailable", f"the database has taken no predictions for {patience:g} seconds")
