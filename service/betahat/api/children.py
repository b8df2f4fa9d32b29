"""What a child process does with a task from `Workers`: it calls the function with a service of its own."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from betahat.api.problems import problem_of
from betahat.logs import REQUEST, RequestTrace, log_like_server
from betahat.operations.registry import ChildModelCache, Registry
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.jobs import Claim
from betahat.workers.child import PARENT
from betahat.workers.cores import share_of_cores

_PROGRESS_SECONDS = 0.1


class Task(NamedTuple):
    """A function that takes the service first, and its other arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    settings: Settings
    request_id: str | None
    is_fit: bool = False
    scratch: Path | None = None


def run_task(task: Task) -> Any:
    """Return the function's result, or the `ProblemError` for the server to raise."""
    REQUEST.set(None if task.request_id is None else RequestTrace(task.request_id))
    try:
        with (fitting_service if task.is_fit else _busy_service)(task.settings, task.scratch) as service:
            return task.function(service, *task.arguments)
    except Exception as error:
        return problem_of(error)


def send_chunks(service: Service, operation: Callable[..., Iterator[bytes]], *arguments: Any) -> None:
    """Hand each chunk of an operation's result to the server, which answers once it has passed the chunk on."""
    for chunk in operation(service, *arguments):
        PARENT.ask(chunk)


@contextmanager
def fitting_service(settings: Settings, scratch: Path | None, job: Claim | None = None) -> Iterator[Service]:
    """The service for one fit. It caches no model, since a new version must build on what is current."""
    told_stage, told_at = "", 0.0

    def progress(share: float, stage: str) -> None:
        nonlocal told_stage, told_at
        if stage != told_stage or time.monotonic() > told_at + _PROGRESS_SECONDS:
            told_stage, told_at = stage, time.monotonic()
            PARENT.ask((share, stage))

    progress(0, "starting")
    with _busy_service(settings, scratch) as service:
        registry = Registry(service.versions, settings.model_cache_bytes)
        yield replace(service, registry=registry, progress=progress, job=job)


@contextmanager
def _busy_service(settings: Settings, scratch: Path | None) -> Iterator[Service]:
    service = _child_service(settings)
    with share_of_cores(settings.data_dir) as threads:
        yield replace(service, threads=threads, scratch=scratch)


@functools.cache
def _child_service(settings: Settings) -> Service:
    log_like_server(settings)
    service = Service.open(settings, migrate=False)
    return replace(service, registry=ChildModelCache(service.versions, settings.model_cache_bytes))
