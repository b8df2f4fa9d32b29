"""The application. Nothing happens until `create_app` is called."""

import functools
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from betahat.api.access_log import hide_secrets
from betahat.api.dispatch import Dispatcher, Endpoint, FixedPaths
from betahat.api.fits import Fits
from betahat.api.guard import Guard
from betahat.api.job_requests import PERFORMER, PRELOAD
from betahat.api.metrics import RequestMetrics
from betahat.api.observer import Observer
from betahat.api.openapi import document
from betahat.api.problems import problem
from betahat.api.receiving import remove_abandoned_uploads
from betahat.api.routes import ROUTES
from betahat.api.sending import ReplyResponse
from betahat.compute.collector import settle_collector
from betahat.logs import log_like_server
from betahat.operations.access import Access
from betahat.operations.following import Follower
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.worker.crew import Crew
from betahat_models.errors import quote


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    log_like_server(settings)
    service = Service.open(settings)
    access = Access(service)
    crew, follower = Crew(service, PERFORMER, PRELOAD), Follower(service, access)
    metrics, fits = RequestMetrics(), Fits(service, crew)
    dispatcher = Dispatcher(service, access, fits, metrics)
    logging.getLogger("uvicorn.access").addFilter(hide_secrets)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        remove_abandoned_uploads(settings)
        _stop_with_supervisor()
        settle_collector()
        follower.start()
        async with crew.at_work(settings.run_jobs):
            yield
        follower.stop()
        fits.close()
        await dispatcher.close()
        service.database.close()

    # Swagger UI would otherwise send the document's address to an online validator.
    swagger = {"validatorUrl": None, "defaultModelsExpandDepth": 0}
    untraced = dict.fromkeys(("tracing", "metrics", "logs"), False)  # FastAPI would look for these on every request.
    app = FastAPIOffline(
        title="betahat", lifespan=lifespan, redoc_url=None, swagger_ui_parameters=swagger, telemetry=untraced
    )
    app.openapi = functools.cache(document)  # type: ignore[method-assign]
    for route in ROUTES:
        app.add_route(route.path, Endpoint(dispatcher, route), [route.method])  # type: ignore[arg-type]
    app.add_route("/", _home, ["GET"])
    app.add_exception_handler(HTTPException, _no_route)
    app.add_middleware(FixedPaths, dispatcher=dispatcher)
    app.add_middleware(Guard, access=access, settings=settings)
    app.add_middleware(Observer, metrics=metrics)
    return app


def _stop_with_supervisor() -> None:
    """Uvicorn's workers would outlive a supervisor that was killed, and keep its port."""
    if (supervisor := multiprocessing.parent_process()) is None:
        return

    def watch() -> None:
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


async def _home(_request: Request) -> Response:
    return RedirectResponse("docs")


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
