"""The FastAPI application: the routes, their OpenAPI document, Swagger UI, and the answer to a wrong address."""

import functools
from dataclasses import dataclass

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Lifespan, Receive, Scope, Send

from betahat.api.dispatch import Dispatcher
from betahat.api.openapi import document
from betahat.api.problems import problem
from betahat.api.route import Route
from betahat.api.routes import EVERY_ROUTE
from betahat.api.sending import ReplyResponse
from betahat_models.core.errors import quote


def create_pages(dispatcher: Dispatcher, lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    # Swagger UI would otherwise send the document's address to an online validator.
    swagger = {"validatorUrl": None, "defaultModelsExpandDepth": 0}
    app = FastAPIOffline(title="betahat", lifespan=lifespan, redoc_url=None, swagger_ui_parameters=swagger)
    app.openapi = functools.cache(document)  # type: ignore[method-assign]
    for route in EVERY_ROUTE:
        app.add_route(route.path, _Endpoint(dispatcher, route), [route.method])  # type: ignore[arg-type]
    app.add_exception_handler(HTTPException, _no_route)
    return app


@dataclass(frozen=True)
class _Endpoint:
    """It takes the raw request, since a body's content decides its format."""

    dispatcher: Dispatcher
    route: Route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.dispatcher(self.route, scope, receive, send)


async def _no_route(request: Request, error: Exception) -> Response:
    path = quote(request.scope["path"])
    if not isinstance(error, HTTPException) or error.status_code != 405:
        return ReplyResponse(problem(404, "route_not_found", f"there is nothing at {path}; /docs lists the routes"))
    matching = [
        route
        for route in request.app.routes
        if getattr(route, "methods", None) and route.path_regex.match(request.scope["path"])
    ]
    allowed = ", ".join(sorted({method for route in matching for method in route.methods} or {"GET"}))
    return ReplyResponse(problem(405, "method_not_allowed", f"{path} takes {allowed}", allow=allowed))
