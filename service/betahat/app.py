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

from betahat.api.access_log import hide_secrets
from betahat.api.dispatch import Dispatcher
from betahat.api.fits import Fits
from betahat.api.guard import Guard
from betahat.api.job_requests import PERFORMER, PRELOAD
from betahat.api.metrics import request_metrics
from betahat.api.observer import Observer
from betahat.api.pages import create_pages
from betahat.api.receiving import remove_abandoned_uploads
from betahat.compute.collector import settle_collector
from betahat.console.entrance import Entrance
from betahat.logs import log_like_server
from betahat.operations.access import Access
from betahat.operations.replica_sync import ReplicaSync
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.worker.crew import Crew

_SWITCH_SECONDS = 0.0005
"""How long a busy thread may keep the event loop waiting. A request waits several times, and the default is 5 ms."""


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    log_like_server(settings)
    service = Service.open(settings)
    access = Access(service)
    crew, replica_sync = Crew(service, PERFORMER, PRELOAD), ReplicaSync(service, access)
    metrics, fits = request_metrics(), Fits(service, crew)
    dispatcher = Dispatcher(service, access, fits, metrics)
    logging.getLogger("uvicorn.access").addFilter(hide_secrets)

    @asynccontextmanager
    async def lifespan(_app: object) -> AsyncIterator[None]:
        remove_abandoned_uploads(settings)
        _stop_with_supervisor()
        settle_collector()
        sys.setswitchinterval(_SWITCH_SECONDS)
        replica_sync.start()
        async with crew.at_work(settings.run_jobs):
            yield
        replica_sync.stop()
        fits.close()
        await dispatcher.close()
        service.database.close()

    app = create_pages(dispatcher, lifespan)
    app.add_middleware(Entrance, dispatcher=dispatcher, access=access, settings=settings)
    app.add_middleware(Guard, access, settings)
    app.add_middleware(Observer, metrics)
    return app


def _stop_with_supervisor() -> None:
    """Uvicorn's workers would outlive a supervisor that was killed, and keep its port."""
    if (supervisor := multiprocessing.parent_process()) is None:
        return

    def watch() -> None:
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
