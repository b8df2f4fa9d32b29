"""Finding a request's route."""

import re
from collections.abc import Awaitable

from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from betahat.api.dispatch import Dispatcher
from betahat.api.route import Route
from betahat.api.routes import EVERY_ROUTE


class Routing:
    """What no route takes goes to `otherwise`."""

    def __init__(self, otherwise: ASGIApp, dispatcher: Dispatcher) -> None:
        self._otherwise, self._dispatcher = otherwise, dispatcher
        self._fixed: dict[tuple[str, str], Route] = {}
        self._patterns: dict[str, list[tuple[re.Pattern[str], Route]]] = {}
        for route in EVERY_ROUTE:
            if "{" in route.path:
                self._patterns.setdefault(route.method, []).append((compile_path(route.path)[0], route))
            else:
                self._fixed[route.method, route.path] = route

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "http":
            if (route := self._fixed.get((scope["method"], scope["path"]))) is not None:
                return self._dispatcher(route, scope, receive, send)
            for pattern, route in self._patterns.get(scope["method"], ()):
                if match := pattern.match(scope["path"]):
                    scope["path_params"] = match.groupdict()
                    return self._dispatcher(route, scope, receive, send)
        return self._otherwise(scope, receive, send)
