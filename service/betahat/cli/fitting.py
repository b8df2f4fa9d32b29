"""`betahat fit`."""

import typer

from betahat.cli.connecting import File, Json, Url, connected, data_of, print_json
from betahat.cli.exits import fail
from betahat.cli.settings import DataDir


def fit(
    context: typer.Context, file: File = None, url: Url = None, data_dir: DataDir = None, as_json: Json = False
) -> None:
    """Fit a model, as the next version of its name. Ctrl-C cancels the fit."""
    from betahat.cli.reports import show_model
    from betahat.cli.terminal import progress_bar

    if file is None and "dataset" not in context.obj:
        fail("name a file of rows, as in: betahat fit rows.csv --target outcome")
    with connected(url, data_dir, as_json, creates=True) as client, progress_bar("uploading") as progress:
        report = client.fit(data_of(file), progress=progress, **context.obj)
    print_json(report) if as_json else show_model(report)
