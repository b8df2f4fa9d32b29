"""Running a route's handler on a call, in whichever process this is."""

import functools
from dataclasses import replace

from betahat.api.decoding import decode
from betahat.api.messages import Call, Reply
from betahat.api.problems import problem_of
from betahat.api.route import Place, Route
from betahat.api.routes import ROUTES
from betahat.compute.cores import share_of_cores
from betahat.logs import REQUEST, RequestTrace, log_like_server
from betahat.operations.service import Service
from betahat.settings import Settings

_BY_ADDRESS = {(route.method, route.path): route for route in ROUTES}


def handle(route: Route, service: Service, call: Call) -> Reply:
    limits = service.read_limits if route.place is Place.FIT_CHILD else service.predict_read_limits
    return route.handler(service, call, decode(call, route.request, limits))


@functools.cache
def _child_service(settings: Settings) -> Service:
    log_like_server(settings)
    return Service.open(settings)


def handle_in_child(method: str, path: str, settings: Settings, call: Call) -> Reply:
    REQUEST.set(None if call.request_id is None else RequestTrace(call.request_id))
    try:
        service = _child_service(settings)
        with share_of_cores(settings.data_dir) as threads:
            return handle(_BY_ADDRESS[method, path], replace(service, threads=threads()), call)
    except Exception as error:
        return problem_of(error)
