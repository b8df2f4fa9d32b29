"""From flags to the service's settings, and to its store."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from betahat.cli.exits import fail, tell

if TYPE_CHECKING:
    from betahat.settings import Settings
    from betahat.store.database import Database

DataDir = Annotated[Path | None, typer.Option(help="Where models and keys are kept. [default: betahat-data]")]


def settings_of(**flags: Any) -> "Settings":
    """Flags become variables, which is how they reach the server's other processes."""
    from pydantic import ValidationError

    from betahat.settings import Settings

    os.environ.update({f"BETAHAT_{name.upper()}": str(value) for name, value in flags.items() if value is not None})
    try:
        return Settings()
    except ValidationError as error:
        fail("; ".join(f"BETAHAT_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors()))


@contextmanager
def opened_store(settings: "Settings", migrate: bool = True) -> Iterator["Database"]:
    """Open the store for a command, and name it however the command ends."""
    from betahat.store.database import Database
    from betahat_models.core.errors import BetahatError

    with closing(Database(*settings.database, migrate)) as database:
        try:
            yield database
        except BetahatError as error:
            fail(f"{error.detail}. Store: {database.name}")
        tell(f"Store: {database.name}")
