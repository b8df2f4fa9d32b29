"""The application. Nothing happens until `create_app` is called."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.routing import APIRoute

from betahat import __version__
from betahat.api.bodies import remove_abandoned_uploads
from betahat.api.job_kinds import PERFORMER
from betahat.api.middleware import HideSecrets, MetricsMiddleware, OriginMiddleware
from betahat.api.openapi import DESCRIPTION, add_docs
from betahat.api.problems import PROBLEMS, add_exception_handlers
from betahat.api.routers import (
    aliases,
    calibration,
    comparison,
    datasets,
    equations,
    fitting,
    inference,
    jobs,
    models,
    monitoring,
    plots,
    predictions,
    probes,
)
from betahat.api.workers import Workers
from betahat.console import ConsoleMiddleware
from betahat.logs import log_like_server
from betahat.operations.access import Access, ReplicaSync
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.workers.jobs import BackgroundTasks
from betahat.workers.memory import settle_collector

ROUTERS = (
    fitting.router,
    calibration.router,
    comparison.router,
    models.router,
    equations.router,
    plots.router,
    aliases.router,
    monitoring.router,
    datasets.router,
    jobs.router,
    probes.router,
    inference.router,
)
ROUTES = [route for router in (predictions.router, *ROUTERS) for route in router.routes if isinstance(route, APIRoute)]

_SWITCH_SECONDS = 0.0005
"""How long a busy thread may keep the event loop waiting. A request waits several times, and the default is 5 ms."""


def create_app(settings: Settings | None = None) -> FastAPI:
    """Open the store and make the application. Its lifespan runs the jobs, and follows the other replicas."""
    settings = settings or Settings()
    log_like_server(settings)
    app = FastAPI(
        title="betahat",
        version=__version__,
        description=DESCRIPTION,
        license_info={"name": "MIT", "identifier": "MIT"},
        lifespan=_lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Each request would look for OpenTelemetry.
    )
    app.state.service = service = Service.open(settings)
    app.state.access = Access(service)
    app.state.background = BackgroundTasks(service, PERFORMER)
    app.state.workers = Workers(service, app.state.background)

    # Predictions are matched first. `include_router` would match them twice, which adds a tenth to their cost.
    app.routes[:0] = predictions.router.routes
    for router in ROUTERS:
        app.include_router(router, responses=None if router is inference.router else PROBLEMS)
    add_docs(app, ROUTES)
    add_exception_handlers(app)
    app.add_middleware(ConsoleMiddleware)
    app.add_middleware(OriginMiddleware, app.state.access, settings)
    app.add_middleware(MetricsMiddleware)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    logging.getLogger("uvicorn.access").addFilter(HideSecrets(ROUTES))
    remove_abandoned_uploads(service.settings)
    _stop_with_supervisor()
    settle_collector()
    sys.setswitchinterval(_SWITCH_SECONDS)
    replica_sync = ReplicaSync(service, app.state.access)
    replica_sync.start()
    async with app.state.background.at_work(service.settings.run_jobs):
        yield
    replica_sync.stop()
    await app.state.workers.close()
    service.close()


def _stop_with_supervisor() -> None:
    """Stop when the supervisor does. Uvicorn's workers would outlive one that was killed, and keep its port."""
    if (supervisor := multiprocessing.parent_process()) is None:
        return

    def watch() -> None:
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
