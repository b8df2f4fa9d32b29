"""Removing what has expired, and what killed processes have left behind."""

import logging
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from betahat.compute.collector import collect_cycles, return_free_pages, share_one_heap
from betahat.errors import StoreError
from betahat.operations import datasets, recording
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.leases import Leases

_FIRST_SECONDS, _EVERY_SECONDS = 2, 60
_log = logging.getLogger("uvicorn.error")


def job_folder(settings: Settings, job: str, attempt: int) -> Path:
    return settings.data_dir.absolute() / "jobs" / f"{job}-{attempt}"


def expire_jobs(service: Service) -> None:
    leases = Leases(service.database, service.settings.job_lease_seconds)
    for folder in list((service.settings.data_dir / "jobs").glob("*")):
        if (named := re.fullmatch(r"([0-9a-f]+)-([0-9]{1,9})", folder.name)) and not leases.is_held(
            named[1], int(named[2])
        ):
            shutil.rmtree(folder, ignore_errors=True)
    service.jobs.expire(86400 * service.settings.job_retention_days)


def _free_memory(_service: Service) -> None:
    collect_cycles()
    return_free_pages()


_CHORES: tuple[Callable[[Service], object], ...] = (
    expire_jobs,
    recording.expire,
    datasets.remove_leftovers,
    _free_memory,
)


class Upkeep:
    """Every server and worker does it, so each chore must bear being run twice at once."""

    def __init__(self, service: Service) -> None:
        self._service, self._stopped = service, threading.Event()

    def start(self) -> None:
        share_one_heap()
        threading.Thread(target=self._run, name="upkeep", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        settings, wait = self._service.settings, float(_FIRST_SECONDS)
        shortest = 86400 * min(settings.retention_days, settings.job_retention_days)
        while not self._stopped.wait(wait):
            wait = min(_EVERY_SECONDS, max(0.5, shortest / 10))
            for chore in _CHORES:
                try:
                    chore(self._service)
                except Exception as error:
                    if not isinstance(error, StoreError) and not self._stopped.is_set():
                        _log.error("Removing what has expired failed unexpectedly", exc_info=error)
