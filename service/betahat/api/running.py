"""Running a route's handler on a call, in whichever process this is."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from betahat.api.decoding import decode
from betahat.api.messages import Call, Reply
from betahat.api.problems import problem_of
from betahat.api.route import FIT, Place, Route
from betahat.api.routes import EVERY_ROUTE
from betahat.compute.cores import share_of_cores
from betahat.compute.link import PARENT
from betahat.formats import LargeFile, LargeLimits, ReadLimits, ReadOptions, Source, open_large, read
from betahat.logs import REQUEST, RequestTrace, log_like_server
from betahat.operations.access import check_scopes
from betahat.operations.child_model_cache import ChildModelCache
from betahat.operations.datasets import StoredRows, open_rows
from betahat.operations.registry import NotLoadedError, Registry
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.leases import Claim
from betahat_models.tables import Table

_BY_ADDRESS = {(route.method, route.path): route for route in EVERY_ROUTE}
_PROGRESS_SECONDS = 0.1


def handle(route: Route, service: Service, call: Call) -> Reply:
    limits = service.read_limits if route.place in (Place.FIT_CHILD, Place.UPLOAD) else service.predict_read_limits
    if callable(service.threads):
        limits = replace(limits, threads=service.threads())
    reader = read if route.place is not Place.UPLOAD else functools.partial(_read_upload, service, call)
    return route.handler(
        service, call, decode(call, route.request, limits, lambda id: _open(service, call, id), reader)
    )


def _open(service: Service, call: Call, dataset: str) -> StoredRows:
    if call.scopes is not None:
        check_scopes(call.scopes, FIT, "using a data set")
    if not service.may_wait:
        raise NotLoadedError
    return open_rows(service, dataset)


def _read_upload(
    service: Service, call: Call, file: Source, options: ReadOptions, limits: ReadLimits
) -> LargeFile | Table | dict[str, Any]:
    from betahat.operations.uploads import streamed_limits

    assert isinstance(file, Path) and isinstance(call.body, Path)
    if file != call.body:
        call.body.unlink()  # The file has been copied out of its form.
    large_limits = LargeLimits(streamed_limits(service), limits, service.settings.max_fit_bytes)
    return open_large(file, options, large_limits, file.parent)


@functools.cache
def _child_service(settings: Settings) -> Service:
    log_like_server(settings)
    service = Service.open(settings, migrate=False)
    return replace(service, registry=ChildModelCache(service.versions, settings.model_cache_bytes))


def handle_in_child(method: str, path: str, settings: Settings, call: Call) -> Reply:
    REQUEST.set(None if call.request_id is None else RequestTrace(call.request_id))
    try:
        service = _child_service(settings)
        with share_of_cores(settings.data_dir) as threads:
            return handle(_BY_ADDRESS[method, path], replace(service, threads=threads), call)
    except Exception as error:
        return problem_of(error)


def transfer_in_child(method: str, path: str, settings: Settings, call: Call) -> Reply | None:
    """An answer in chunks is told to the parent: its head, and then each chunk. None is returned if all were sent."""
    REQUEST.set(None if call.request_id is None else RequestTrace(call.request_id))
    try:
        scratch = call.body.parent if isinstance(call.body, Path) else None
        with share_of_cores(settings.data_dir) as threads:
            service = replace(_child_service(settings), threads=threads, scratch=scratch)
            reply = handle(_BY_ADDRESS[method, path], service, call)
        if reply.chunks is None:
            return reply
        first = next(reply.chunks)  # Until the head is sent, a failure can still have its status.
        for message in chain([replace(reply, chunks=None), first], reply.chunks):
            PARENT.ask(message)
    except Exception as error:
        return problem_of(error)
    return None


def fit_in_child(method: str, path: str, settings: Settings, call: Call) -> Reply:
    REQUEST.set(None if call.request_id is None else RequestTrace(call.request_id))
    try:
        with fitting_service(settings) as service:
            return handle(_BY_ADDRESS[method, path], service, call)
    except Exception as error:
        return problem_of(error)


@contextmanager
def fitting_service(settings: Settings, job: Claim | None = None, scratch: Path | None = None) -> Iterator[Service]:
    """For one task in a child that fits. It caches no model, since a new version must build on what is current."""
    service, told = _child_service(settings), ("", 0.0)

    def progress(share: float, stage: str) -> None:
        nonlocal told
        if stage != told[0] or time.monotonic() > told[1] + _PROGRESS_SECONDS:
            told = stage, time.monotonic()
            PARENT.ask((share, stage))

    progress(0, "starting")
    registry = Registry(service.versions, settings.model_cache_bytes)
    with share_of_cores(settings.data_dir) as threads:
        yield replace(service, registry=registry, threads=threads, progress=progress, job=job, scratch=scratch)
