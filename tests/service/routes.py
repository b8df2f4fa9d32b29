"""The application's routes, for tests that go through all of them."""

from typing import Any, NamedTuple

from betahat import app
from betahat.api.dependencies import request_model


class Route(NamedTuple):
    method: str
    path: str
    request: Any
    answer: Any
    """The model of its JSON answer, if it has one."""


EVERY_ROUTE = [
    Route(*route.methods, route.path, request_model(route.endpoint), route.response_model) for route in app.ROUTES
]
INFERENCE_ROUTES = [route for route in EVERY_ROUTE if route.path.startswith("/v2")]
ROUTES = [route for route in EVERY_ROUTE if route not in INFERENCE_ROUTES]
