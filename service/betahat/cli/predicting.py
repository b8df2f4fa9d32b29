"""`betahat predict`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from betahat.cli.connecting import File, Json, Url, chosen_url, connected, data_of, print_json
from betahat.cli.exits import fail, show, tell
from betahat.cli.settings import DataDir

_MOST_ROWS = 40


def predict(
    context: typer.Context,
    file: File = None,
    proba: Annotated[bool, typer.Option("--proba", help="Give each class's probability, in place of a label.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write a .csv or .parquet file.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Predict for each row. A terminal gets a table, and a pipe gets CSV."""
    from betahat.cli.terminal import progress_bar

    if file is None and "dataset" not in context.obj:
        fail("name a file of rows, as in: betahat predict rows.csv --model churn")
    if output is not None:
        _check_output(output, file, as_json)
    is_stored = "dataset" in context.obj
    if is_stored and chosen_url(url, data_dir) is None:
        fail("predicting a data set is a job, which a server runs; give --url")
    with connected(url, data_dir, as_json) as client, progress_bar("predicting", known=is_stored) as progress:
        method: Any = client.predict_proba if proba else client.predict
        if is_stored:
            answer = method(data_of(file), progress=progress, **context.obj)
            if output is not None:
                client.download_dataset(answer["id"], output)
        elif as_json:
            answer = method(data_of(file), **context.obj)
        else:
            answer = client.predict_table(data_of(file), proba=proba, **context.obj)
    if as_json:
        print_json(answer)
    elif is_stored:
        _show_dataset(answer)
    else:
        _write_table(answer, output)


def _check_output(output: Path, file: str | None, as_json: bool) -> None:
    """Before the work, which may be long and may be recorded."""
    if as_json:
        fail("--json prints the answer, and --output writes a table; give one")
    if output.suffix.lower() not in (".csv", ".parquet"):
        fail("--output must end in .csv or .parquet")
    if not output.parent.is_dir():
        fail(f"there is no folder {output.parent}")
    if file is not None and output.exists() and Path(file).exists() and output.samefile(file):
        fail("--output would overwrite the rows themselves")


def _show_dataset(dataset: Any) -> None:
    from betahat.cli.terminal import warn

    warn(dataset["warnings"])
    tell(f"{dataset['row_count']:,} predictions are in the data set:")
    typer.echo(dataset["id"])


def _write_table(answer: Any, output: Path | None) -> None:
    from betahat.cli.reports import headline
    from betahat.cli.terminal import warn

    if output is not None and output.suffix.lower() == ".parquet":
        from pyarrow import parquet

        parquet.write_table(answer, output)
    elif output is not None or not sys.stdout.isatty():
        from betahat.formats import write_csv

        columns = zip(answer.column_names, answer.columns, strict=True)
        content = write_csv({name: c.to_numpy() if c.type == "double" else c.to_pylist() for name, c in columns})
        output.write_bytes(content) if output is not None else show(content)
    else:
        _show_corner(answer)
    about = {name.decode(): json.loads(text) for name, text in answer.schema.metadata.items()}
    measured = f"; {headline(about['calibration'])}" if about.get("calibration") else ""
    tell(f"Rows predicted by {about['model']}:{about['version']}: {answer.num_rows:,}{measured}")
    warn(about["warnings"])


def _show_corner(answer: Any) -> None:
    """The first rows, and as many columns as the screen has room for."""
    from betahat.cli.terminal import fitting_columns, table
    from betahat.client.cells import as_text

    heads, rows = ["row", *answer.column_names], []
    for place, row in enumerate(answer.slice(0, _MOST_ROWS).to_pylist()):
        # Ids and whole labels are not figures, to be rounded or grouped.
        names = {name for name, cell in row.items() if cell is not None and (name == "id" or isinstance(cell, int))}
        rows.append([place, *(as_text(cell) if name in names else cell for name, cell in row.items())])
    count = max(2, fitting_columns(heads, rows))
    table(heads[:count], [row[:count] for row in rows], 0)
    if (len(rows), count) != (answer.num_rows, len(heads)):
        tell(f"This is part of {answer.num_rows:,} × {answer.num_columns:,} cells; --output or a pipe gets them all")
