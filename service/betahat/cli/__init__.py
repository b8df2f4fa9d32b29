"""The `betahat` command. Each subcommand imports what it needs, so that `--help` and a server's start are quick."""

from typing import Annotated

import typer

from betahat import __version__
from betahat.cli import backups, calibration, catalogue, fitting, predicting, serving
from betahat.cli.exits import fail
from betahat.cli.keys import keys
from betahat.cli.route_flags import with_options_of

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
cli.command()(serving.serve)
cli.command()(serving.worker)
cli.command(cls=with_options_of("FIT"))(fitting.fit)
cli.command(cls=with_options_of("PREDICT"))(predicting.predict)
cli.command(cls=with_options_of("CALIBRATION"))(calibration.calibration)
cli.command()(catalogue.models)
cli.command()(catalogue.export)
cli.command()(backups.backup)
cli.command()(backups.restore)
cli.add_typer(keys, name="keys")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"betahat {__version__}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fit, serve and check linear models. A setting's flag is also a variable: --data-dir is BETAHAT_DATA_DIR."""


def main() -> None:
    try:
        cli(prog_name="betahat")
    except OSError as error:
        fail(str(error))
    except Exception as error:
        from betahat_models.errors import BetahatError

        if not isinstance(error, BetahatError):
            raise
        fail(error.detail)
