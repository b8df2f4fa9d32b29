"""The `betahat` command. Each subcommand imports what it needs, so that `--help` and a server's start are quick."""

import importlib
import io
import sys
from typing import Annotated

import typer

from betahat import __version__
from betahat.cli.exits import fail
from betahat.cli.option_flags import with_options_of

_MODULES = {
    **dict.fromkeys(("serve", "worker"), "admin"),
    **dict.fromkeys(("fit", "predict", "calibration", "models", "schema", "scorecard", "export"), "commands"),
    **dict.fromkeys(("alias", "delete"), "releases"),
    **dict.fromkeys(("outcomes", "monitor", "alarms", "shadow"), "monitoring"),
    **dict.fromkeys(("equation", "recalibrate", "compare"), "commands"),
    **dict.fromkeys(("backup", "restore", "keys"), "admin"),
}
"""Where each subcommand is."""
_SCHEMAS = {
    "fit": "FitRequest",
    "predict": "PredictRequest",
    "calibration": "CalibrationRequest",
    "recalibrate": "RecalibrateRequest",
    "equation": "EquationRequest",
    "compare": "CompareRequest",
    "scorecard": "ScorecardQuery",
    "outcomes": "OutcomesRequest",
    "monitor": "MonitorQuery",
}
"""The request whose options are a subcommand's further flags."""


def _command_line(asked: str | None) -> typer.Typer:
    """Make the command line, with only the subcommand that is asked for, if it is one: each takes time to set up."""
    cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    cli.callback()(_root)
    for name in [asked] if asked in _MODULES else _MODULES:
        command = getattr(importlib.import_module(f"betahat.cli.{_MODULES[name]}"), name)
        if isinstance(command, typer.Typer):
            cli.add_typer(command, name=name)
        else:
            cli.command(cls=with_options_of(_SCHEMAS[name]) if name in _SCHEMAS else None)(command)
    return cli


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"betahat {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fit, serve and check linear models. A setting's flag is also a variable: --data-dir is BETAHAT_DATA_DIR."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows, or an old locale, lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _command_line(next(iter(sys.argv[1:]), None))(prog_name="betahat")
    except OSError as error:
        fail(str(error) if error.filename is None else f"{error.filename}: {error.strerror}")
    except Exception as error:
        from betahat_models.core.errors import BetahatError

        if not isinstance(error, BetahatError):
            raise
        fail(error.detail)
