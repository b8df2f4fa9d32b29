"""Removing what has expired, and what killed processes have left behind."""

import logging
import re
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from betahat.errors import StoreError
from betahat.operations import datasets
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.leases import Leases
from betahat.store.retention import FOREVER, Kind, Retention
from betahat.workers.memory import collect_cycles, return_free_pages, share_one_heap
from betahat_models.core.errors import counted

_FIRST_SECONDS = 2
_EVERY_SECONDS = 60
_JOB_DAYS = 7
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
    days = Retention(service.database).days("jobs")
    if count := service.jobs.expire(days):
        _log.info("Deleted %s that ended more than %g days ago", counted(count, "job"), days)


def expire_records(service: Service) -> None:
    retention = Retention(service.database)
    days = retention.days("records")
    for version, count in (+retention.expire_records(days)).items():
        _log.info("Deleted %s of %s, past the retention of %g days", counted(count, "record"), version, days)


def store_retention(service: Service, is_server: bool) -> None:
    """Put a server's variables in the store. A worker's are only compared with it, so they delete nothing."""
    retention, settings = Retention(service.database), service.settings
    wanted: dict[Kind, float | None] = {"records": settings.retention_days, "jobs": settings.job_retention_days}
    for kind, days in wanted.items():
        if days is None or days == (stored := retention.days(kind)):
            continue
        if is_server:
            retention.set(kind, days, replace=True)
            _log.warning("The store kept %s %s, and from now on keeps them %s", kind, _span(stored), _span(days))
        else:
            _log.warning("The store keeps %s %s, not %s: only a server changes that", kind, _span(stored), _span(days))
    if is_server and retention.days("jobs") == FOREVER:
        retention.set("jobs", _JOB_DAYS, replace=False)


def _span(days: float) -> str:
    return "for ever" if days == FOREVER else f"for {days:g} days"


def _free_memory(_service: Service) -> None:
    collect_cycles()
    return_free_pages()


_CHORES: tuple[Callable[[Service], object], ...] = (
    expire_jobs,
    expire_records,
    datasets.remove_leftovers,
    _free_memory,
)


class Cleanup:
    """Runs the chores in a thread. Every server and worker does it, so each chore must bear being run twice at once."""

    def __init__(self, service: Service) -> None:
        self._service, self._stopped = service, threading.Event()

    def start(self) -> None:
        records, jobs = map(_span, self._days())
        _log.info(
            "Store: %s. It keeps records %s, and jobs that have ended %s", self._service.database.name, records, jobs
        )
        share_one_heap()
        threading.Thread(target=self._run, name="upkeep", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _days(self) -> tuple[float, float]:
        retention = Retention(self._service.database)
        return retention.days("records"), retention.days("jobs")

    def _run(self) -> None:
        wait = float(_FIRST_SECONDS)
        while not self._stopped.wait(wait):
            with suppress(StoreError):
                wait = min(_EVERY_SECONDS, max(0.5, 86_400 * min(self._days()) / 10))
            for chore in _CHORES:
                try:
                    chore(self._service)
                except Exception as error:
                    if not isinstance(error, StoreError) and not self._stopped.is_set():
                        _log.error("Removing what has expired failed unexpectedly", exc_info=error)
