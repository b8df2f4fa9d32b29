"""Running a route's handler on a call, in whichever process this is."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from betahat.api.decoding import decode
from betahat.api.messages import Call, Reply
from betahat.api.problems import problem_of
from betahat.api.route import Place, Route
from betahat.api.routes import EVERY_ROUTE
from betahat.compute.cores import share_of_cores
from betahat.compute.link import PARENT
from betahat.logs import REQUEST, RequestTrace, log_like_server
from betahat.operations.borrowing import BorrowedModels
from betahat.operations.registry import Registry
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.leases import Claim

_BY_ADDRESS = {(route.method, route.path): route for route in EVERY_ROUTE}
_PROGRESS_SECONDS = 0.1


def handle(route: Route, service: Service, call: Call) -> Reply:
    limits = service.read_limits if route.place is Place.FIT_CHILD else service.predict_read_limits
    if callable(service.threads):
        limits = replace(limits, threads=service.threads())
    return route.handler(service, call, decode(call, route.request, limits))


@functools.cache
def _child_service(settings: Settings) -> Service:
    log_like_server(settings)
    service = Service.open(settings, migrate=False)
    return replace(service, registry=BorrowedModels(service.versions, settings.model_cache_bytes))


def handle_in_child(method: str, path: str, settings: Settings, call: Call) -> Reply:
    REQUEST.set(None if call.request_id is None else RequestTrace(call.request_id))
    try:
        service = _child_service(settings)
        with share_of_cores(settings.data_dir) as threads:
            return handle(_BY_ADDRESS[method, path], replace(service, threads=threads), call)
    except Exception as error:
        return problem_of(error)


def fit_in_child(method: str, path: str, settings: Settings, call: Call) -> Reply:
    REQUEST.set(None if call.request_id is None else RequestTrace(call.request_id))
    try:
        with fitting_service(settings) as service:
            return handle(_BY_ADDRESS[method, path], service, call)
    except Exception as error:
        return problem_of(error)


@contextmanager
def fitting_service(settings: Settings, job: Claim | None = None) -> Iterator[Service]:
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
        yield replace(service, registry=registry, threads=threads, progress=progress, job=job)
