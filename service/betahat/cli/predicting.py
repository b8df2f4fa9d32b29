"""`betahat predict`."""

import json as json_text
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from betahat.cli.connecting import File, Json, Url, chosen_url, connected, data_of, print_json
from betahat.cli.exits import fail, tell
from betahat.cli.settings import DataDir

_MOST_ROWS = 40


def predict(
    context: typer.Context,
    file: File = None,
    proba: Annotated[bool, typer.Option("--proba", help="Give each class's probability, in place of a label.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write a .csv or .parquet file.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Predict for each row: as a table on a terminal, and otherwise as CSV."""
    from betahat.cli.terminal import progress_bar

    if file is None and "dataset" not in context.obj:
        fail("name a file of rows, as in: betahat predict rows.csv --model churn")
    if output is not None:
        _check_output(output, file, json)
    is_stored = "dataset" in context.obj
    if is_stored and chosen_url(url, data_dir) is None:
        fail("predicting a data set is a job, which a server runs; give --url")
    with connected(url, data_dir, json) as client, progress_bar("predicting", known=is_stored) as progress:
        method: Any = client.predict_proba if proba else client.predict
        if is_stored:
            answer = method(data_of(file), progress=progress, **context.obj)
            if output is not None:
                client.download_dataset(answer["id"], output)
        elif json:
            answer = method(data_of(file), **context.obj)
        else:
            answer = client.predict_table(data_of(file), proba=proba, **context.obj)
    if json:
        print_json(answer)
    elif is_stored:
        _show_dataset(answer)
    else:
        _show_table(answer, output)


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


def _show_table(answer: Any, output: Path | None) -> None:
    from betahat.cli.reports import headline
    from betahat.cli.terminal import table, warn
    from betahat.client.cells import as_text

    if output is not None and output.suffix.lower() == ".parquet":
        from pyarrow import parquet

        parquet.write_table(answer, output)
    elif output is not None or not sys.stdout.isatty():
        from betahat.formats import write_csv

        columns = zip(answer.column_names, answer.columns, strict=True)
        content = write_csv({name: c.to_numpy() if c.type == "double" else c.to_pylist() for name, c in columns})
        output.write_bytes(content) if output is not None else typer.echo(content, nl=False)
    else:
        rows = answer.slice(0, _MOST_ROWS).to_pylist()
        for row in rows:  # Ids and whole labels are not figures, to be rounded or grouped.
            row |= {name: as_text(cell) for name, cell in row.items() if cell is not None and _is_name(name, cell)}
        table(["row", *answer.column_names], [[place, *row.values()] for place, row in enumerate(rows)], 0)
        if answer.num_rows > _MOST_ROWS:
            tell(f"and {answer.num_rows - _MOST_ROWS:,} more, which --output or a pipe gets")
    about = {name.decode(): json_text.loads(text) for name, text in answer.schema.metadata.items()}
    measured = f"; {headline(about['calibration'])}" if about.get("calibration") else ""
    tell(f"Rows predicted by {about['model']}:{about['version']}: {answer.num_rows:,}{measured}")
    warn(about["warnings"])


def _is_name(column: str, cell: Any) -> bool:
    return column == "id" or isinstance(cell, int)
