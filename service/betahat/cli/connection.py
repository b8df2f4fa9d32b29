"""A client of the service that the flags choose, whose failures end the command."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from betahat.cli.exits import Exit, exit_for, fail, show, tell
from betahat.cli.settings import settings_of

if TYPE_CHECKING:
    from betahat.client import Client

File = Annotated[
    str | None, typer.Argument(help="The rows, in any format that the service reads; - is standard input.")
]
Url = Annotated[
    str | None,
    typer.Option(
        help="A running service, or BETAHAT_URL; its key is BETAHAT_API_KEY. Else the data directory is used."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the route's answer, or its problem report, as JSON.")]


def chosen_url(url: str | None, data_dir: Path | None) -> str | None:
    """The service to call, or None for the data directory. A flag wins over the variable."""
    if url is not None and data_dir is not None:
        fail("--url and --data-dir are two places for the models; give one")
    return os.environ.get("BETAHAT_URL") or None if url is None and data_dir is None else url


def data_of(file: str | None) -> Any:
    """What to send for a file's name. No file is an empty one, so that the options still go as text."""
    return b"" if file is None else sys.stdin.buffer if file == "-" else Path(file)


def print_json(document: Any) -> None:
    """Print JSON, all in ASCII, so that no name can hold a terminal's control character."""
    show(json.dumps(document, indent=2 if sys.stdout.isatty() else None) + "\n")


@contextmanager
def connected(url: str | None, data_dir: Path | None, as_json: bool, creates: bool = False) -> Iterator["Client"]:
    """A client of the chosen service. `creates` allows a data directory that has no store yet."""
    from betahat.client import ServiceError, UnreachableError

    store = None
    try:
        client, store = _client(url, data_dir, creates)
        with client:
            yield client
        if store is not None:
            tell(f"Store: {store}")
    except ServiceError as error:
        if as_json:
            print_json(error.problem)
        tell(f"betahat: {error.detail} ({error.code})" + ("" if store is None else f". Store: {store}"))
        for cell in error.errors if len(error.errors) > 1 else ():
            where = f"line {cell['line']}" if "line" in cell else "" if cell["row"] is None else f"row {cell['row']}"
            tell(f"  {', '.join(filter(None, [where, cell['column']]))}: {cell['message']}")
        for note in getattr(error, "__notes__", ()):
            tell(note)
        raise SystemExit(exit_for(error.status, error.code)) from None
    except UnreachableError as error:
        fail(_with_notes(str(error), error), Exit.UNAVAILABLE)
    except KeyboardInterrupt as error:
        fail(_with_notes("interrupted", error), Exit.INTERRUPTED)
    except ValueError as error:
        fail(str(error))


def _with_notes(message: str, error: BaseException) -> str:
    return "; ".join([message, *getattr(error, "__notes__", ())])


def _client(url: str | None, data_dir: Path | None, creates: bool) -> tuple["Client", str | None]:
    """Return the client, and the name of the store if it uses one directly."""
    from betahat.client import Client

    if (url := chosen_url(url, data_dir)) is not None:
        return Client(url, os.environ.get("BETAHAT_API_KEY")), None
    settings = settings_of(data_dir=data_dir)
    from betahat.cli.local import LocalTransport
    from betahat.store.database import FILE_NAME

    if not (creates or settings.database_url is not None or (settings.data_dir / FILE_NAME).is_file()):
        fail(f"there is no store in {settings.data_dir}; give --data-dir or --url, or fit a model", Exit.NOT_FOUND)
    transport = LocalTransport(settings)
    return Client(transport=transport, retries=0), transport.store_name
