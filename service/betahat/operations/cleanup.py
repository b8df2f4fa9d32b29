"""Removing what has expired, and what killed processes have left behind."""

import logging
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from betahat.errors import StoreError
from betahat.operations import datasets
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.jobs import Leases
from betahat.store.records import FOREVER, Kind, Retention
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
        named = re.fullmatch(r"([0-9a-f]+)-([0-9]{1,9})", folder.name)
        if named and not leases.is_held(named[1], int(named[2])):
            shutil.rmtree(folder, ignore_errors=True)
    days = Retention(service.database).days("jobs")
    if count := service.jobs.expire(days):
        _log.info("Deleted %s that ended more than %g days ago", counted(count, "job"), days)


def expire_records(service: Service) -> None:
    retention = Retention(service.database)
    days = retention.days("records")
    for version, count in (+retention.expire_records(days)).items():
        _log.info("Deleted %s of %s, past the retention of %g days", counted(count, "record"), version, days)


def expire_results(service: Service) -> None:
    service.results.expire()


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


@contextmanager
def cleaning_up(service: Service) -> Iterator[None]:
    """Run the chores in a thread. Every server and worker does it, so each chore must bear being run twice at once."""
    records, jobs = map(_span, _days(service))
    _log.info("Store: %s. It keeps records %s, and jobs that have ended %s", service.database.name, records, jobs)
    share_one_heap()
    stopped = threading.Event()
    threading.Thread(target=_run_chores, args=(service, stopped), name="cleanup", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _days(service: Service) -> tuple[float, float]:
    retention = Retention(service.database)
    return retention.days("records"), retention.days("jobs")


def _run_chores(service: Service, stopped: threading.Event) -> None:
    wait = float(_FIRST_SECONDS)
    while not stopped.wait(wait):
        with suppress(StoreError):
            wait = min(_EVERY_SECONDS, max(0.5, 86_400 * min(_days(service)) / 10))
        for chore in (expire_jobs, expire_records, expire_results, datasets.remove_leftovers):
            try:
                chore(service)
            except Exception as error:
                if not isinstance(error, StoreError) and not stopped.is_set():
                    _log.error("Removing what has expired failed unexpectedly", exc_info=error)
        collect_cycles()
        return_free_pages()
