"""`betahat worker`: a process that runs jobs and answers no requests."""

import asyncio
import logging.config
import signal

from uvicorn.config import LOGGING_CONFIG

from betahat.api.job_kinds import PERFORMER
from betahat.logs import log_config, log_like_server
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.workers.jobs import BackgroundTasks

_log = logging.getLogger("uvicorn.error")


def run(settings: Settings) -> None:
    logging.config.dictConfig(log_config(settings, LOGGING_CONFIG))
    log_like_server(settings)
    service = Service.open(settings)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Or asyncio would answer Ctrl-C itself, with no draining.
    asyncio.run(_work(service))
    service.database.close()


async def _work(service: Service) -> None:
    background = BackgroundTasks(service, PERFORMER)
    async with background.at_work(run_jobs=True):
        _log.info("Waiting for jobs, to run %d at a time", service.settings.fit_workers)
        await background.told_to_stop.wait()
        _log.info("Draining: running jobs have %d seconds to finish", service.settings.drain_seconds)
