"""`betahat serve` and `betahat worker`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from betahat.cli.exits import fail
from betahat.cli.settings import DataDir, settings_of
from betahat.workers.memory import relax_collector

if TYPE_CHECKING:
    from betahat.settings import Settings


def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(help="[default: 8000]")] = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, typer.Option(help="Server processes. [default: 1]")] = None,
    examples: Annotated[Path | None, typer.Option(help="Fit the example models from this folder, if absent.")] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Serve anyone, on any address, while no key is in force.")
    ] = False,
    run_jobs: Annotated[
        bool | None, typer.Option(help="Run jobs here, or leave them to `betahat worker`. [default: run-jobs]")
    ] = None,
) -> None:
    """Run the server, which also runs the fits."""
    flags = {"host": host, "port": port, "data_dir": data_dir, "workers": workers, "examples": examples}
    settings = settings_of(**flags, no_auth=no_auth or None, run_jobs=run_jobs)
    # NumPy reads this as it is imported. A server's products are too small to gain from more threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    relax_collector()
    from betahat import server

    _prepare(settings, is_server=True)
    server.run(settings)


def worker(
    data_dir: DataDir = None,
    fit_workers: Annotated[int | None, typer.Option(help="Jobs that run at once. [default: 2]")] = None,
) -> None:
    """Run jobs from the database, apart from any server."""
    settings = settings_of(data_dir=data_dir, fit_workers=fit_workers)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from betahat import worker_main

    _prepare(settings, is_server=False)
    worker_main.run(settings)


def _prepare(settings: "Settings", is_server: bool) -> None:
    """Do what happens once, before any process of the server or the worker starts."""
    from betahat.logs import log_like_server
    from betahat.operations.access import Access
    from betahat.operations.cleanup import store_retention
    from betahat.operations.service import Service
    from betahat.operations.training import fit_examples

    log_like_server(settings)
    service = Service.open(settings)
    service.database.retire_sqlite_file()
    if is_server and not (settings.on_loopback or settings.no_auth or Access(service).in_force):
        fail(
            f"on {settings.host}, anyone who can reach the port could use the service. Make a key in "
            f"{service.database.name} with `betahat keys create`, or pass --no-auth if the network keeps strangers out"
        )
    store_retention(service, is_server)
    if is_server and settings.examples is not None and (fitted := fit_examples(service, settings.examples)):
        typer.echo(f"Fitted the example models {', '.join(fitted)}", err=True)
    service.database.close()
