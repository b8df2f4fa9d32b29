"""`betahat calibration`."""

from typing import Annotated

import typer

from betahat.cli.connecting import File, Json, Url, connected, data_of, print_json
from betahat.cli.exits import Exit, fail
from betahat.cli.settings import DataDir

_FAILURES = ("miscalibrated", "subgroup_miscalibrated")
_OF_ROWS = ("target", "weights", "by", "probabilities", "logits")


def calibration(
    context: typer.Context,
    file: File = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if the report warns of miscalibration.")] = False,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Show how well a model is calibrated. With labelled rows, it is measured afresh."""
    from betahat.cli.reports import show_calibration
    from betahat.cli.terminal import progress_bar

    has_rows = file is not None or "dataset" in context.obj
    if not has_rows and (needy := [name for name in _OF_ROWS if name in context.obj]):
        fail(f"--{needy[0]} names a column, so it needs a file of labelled rows")
    needs_no_model = has_rows and "model" not in context.obj
    with connected(url, data_dir, as_json, creates=needs_no_model) as client, progress_bar("measuring", known=False):
        report = client.calibration(data_of(file) if has_rows else None, **context.obj)
    print_json(report) if as_json else show_calibration(report)
    if check and any(warning["code"] in _FAILURES for warning in report["warnings"]):
        raise SystemExit(Exit.FAILED_CHECK)
