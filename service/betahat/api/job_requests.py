"""A call as a job: what is checked before it is stored, and how a worker runs it."""

import json
from dataclasses import replace
from pathlib import Path

from betahat.api.decoding import decode
from betahat.api.messages import Call, Reply
from betahat.api.problems import problem_of
from betahat.api.route import Place, Route
from betahat.api.routes import ROUTES
from betahat.api.running import fitting_service, handle
from betahat.api.schemas.requests import PREDICT
from betahat.api.submitting import store_call
from betahat.logs import REQUEST, RequestTrace
from betahat.operations import dataset_predictions, jobs
from betahat.operations.datasets import checked_id
from betahat.operations.references import parse_name, parse_reference
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.jobs import Job
from betahat.store.leases import Claim, Ending
from betahat.worker.runner import Performer

PRELOAD = ("betahat.api.job_requests", "betahat_models.fitting.fit")
"""What a child that fits imports as it starts."""

# A stored job names its handler, so these names are kept from release to release.
_BY_KIND = {
    route.handler.__name__: route for route in ROUTES if route.place is Place.FIT_CHILD or route.request is PREDICT
}
_CHECKED_BYTES = 2**16
"""A JSON body up to this size is decoded before its job is accepted, which takes about a millisecond."""


def wants_job(call: Call) -> bool:
    preferences = call.headers.get("prefer", "").lower().split(",")
    return any(each.partition(";")[0].strip() == "respond-async" for each in preferences)


def submit(service: Service, route: Route, call: Call) -> Job:
    return store_call(service, route.handler.__name__, call, _checked_model(service, route, call))


def _checked_model(service: Service, route: Route, call: Call) -> str | None:
    """The name, if it shows. A slip that shows without reading a file is refused now, and makes no job."""
    is_small = isinstance(call.body, bytes) and len(call.body) <= _CHECKED_BYTES and call.body.startswith(b"{")
    if not is_small or "content-encoding" in call.headers:
        call = replace(call, body=b"", content_type="")
    request = decode(call, route.request, service.read_limits)
    if "dataset" in request.given and "idempotency-key" not in call.headers:  # A repeat may outlive the data set.
        service.datasets.get(checked_id(request.given["dataset"]))
    name = call.path.get("name", request.model)
    if "ref" in call.path:
        return parse_reference(call.path["ref"]).name
    return None if name is None else parse_name(name)


def _perform(settings: Settings, claim: Claim, folder: Path) -> Ending:
    try:
        request = json.loads(claim.request)
        REQUEST.set(request["request_id"] and RequestTrace(request["request_id"]))
        with fitting_service(settings, claim, folder) as service:
            body, query = jobs.body_of(service, claim, folder), request["query"].encode("latin-1")
            service.progress(0.02, "reading")
            call = Call(request["path"], query, request["content_type"], "", body, request["headers"])
            return _ending(handle(_BY_KIND[claim.kind], service, call))
    except Exception as error:
        return _failure(error)


def _ending(reply: Reply) -> Ending:
    return Ending(reply.status, reply.content, reply.headers.get("location"))


def _failure(error: Exception) -> Ending:
    return _ending(problem_of(error))


PERFORMER = Performer(tuple(_BY_KIND), _perform, _failure, dataset_predictions.KINDS)
