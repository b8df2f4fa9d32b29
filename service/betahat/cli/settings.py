"""From flags to the service's settings."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from betahat.cli.exits import fail

if TYPE_CHECKING:
    from betahat.settings import Settings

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
