"""The subcommands that call the service: fit, predict, calibration, models, schema and export."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from betahat.cli.connection import File, Json, Url, chosen_url, connected, data_of, print_json
from betahat.cli.exits import Exit, fail, show, tell
from betahat.cli.reports import headline, show_calibration, show_model, show_predictions, show_versions
from betahat.cli.settings import DataDir
from betahat.cli.terminal import progress_bar, warn

Reference = Annotated[str, typer.Argument(help="name, name:3, name@alias or name@latest.")]

_FAILURES = ("miscalibrated", "subgroup_miscalibrated")
_OF_ROWS = ("target", "weights", "by", "probabilities", "logits")
_LARGEST_PAGE = 1000


def fit(
    context: typer.Context, file: File = None, url: Url = None, data_dir: DataDir = None, as_json: Json = False
) -> None:
    """Fit a model, as the next version of its name. Ctrl-C cancels the fit."""
    if file is None and "dataset" not in context.obj:
        fail("name a file of rows, as in: betahat fit rows.csv --target outcome")
    with connected(url, data_dir, as_json, creates=True) as client, progress_bar("uploading") as progress:
        report = client.fit(data_of(file), progress=progress, **context.obj)
    print_json(report) if as_json else show_model(report)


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
    """Refuse a wrong --output before the work, which may be long and may be recorded."""
    if as_json:
        fail("--json prints the answer, and --output writes a table; give one")
    if output.suffix.lower() not in (".csv", ".parquet"):
        fail("--output must end in .csv or .parquet")
    if not output.parent.is_dir():
        fail(f"there is no folder {output.parent}")
    if file is not None and output.exists() and Path(file).exists() and output.samefile(file):
        fail("--output would overwrite the rows themselves")


def _show_dataset(dataset: Any) -> None:
    warn(dataset["warnings"])
    tell(f"{dataset['row_count']:,} predictions are in the data set:")
    typer.echo(dataset["id"])


def _write_table(answer: Any, output: Path | None) -> None:
    if output is not None and output.suffix.lower() == ".parquet":
        from pyarrow import parquet

        parquet.write_table(answer, output)
    elif output is not None or not sys.stdout.isatty():
        from betahat.formats import write_csv

        columns = zip(answer.column_names, answer.columns, strict=True)
        content = write_csv({name: c.to_numpy() if c.type == "double" else c.to_pylist() for name, c in columns})
        output.write_bytes(content) if output is not None else show(content)
    else:
        show_predictions(answer)
    about = {name.decode(): json.loads(text) for name, text in answer.schema.metadata.items()}
    measured = f"; {headline(about['calibration'])}" if about.get("calibration") else ""
    tell(f"Rows predicted by {about['model']}:{about['version']}: {answer.num_rows:,}{measured}")
    if "positive_class" in about and "baseline" in answer.column_names:
        tell(f"The contributions are to the log odds of {about['positive_class']}")
    warn(about["warnings"])


def calibration(
    context: typer.Context,
    file: File = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if the report warns of miscalibration.")] = False,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Show how well a model is calibrated. With labelled rows, it is measured afresh."""
    has_rows = file is not None or "dataset" in context.obj
    if not has_rows and (needy := [name for name in _OF_ROWS if name in context.obj]):
        fail(f"--{needy[0]} names a column, so it needs a file of labelled rows")
    needs_no_model = has_rows and "model" not in context.obj
    with connected(url, data_dir, as_json, creates=needs_no_model) as client, progress_bar("measuring", known=False):
        report = client.calibration(data_of(file) if has_rows else None, **context.obj)
    print_json(report) if as_json else show_calibration(report)
    if check and any(warning["code"] in _FAILURES for warning in report["warnings"]):
        raise SystemExit(Exit.FAILED_CHECK)


def models(
    model: Annotated[
        str | None, typer.Argument(help="A name, for its versions; name:3, name@alias or name@latest, for a report.")
    ] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """List the models. Or list one's versions, or show a version's report."""
    with connected(url, data_dir, as_json) as client:
        if model is None:
            listing = _every_page(client.models, "models")
            print_json(listing) if as_json else show_versions(listing["models"], [])
        elif ":" in model or "@" in model:
            report = client.model(model)
            print_json(report) if as_json else show_model(report)
        else:
            listing = _every_page(partial(client.versions, model), "versions")
            print_json(listing) if as_json else show_versions(listing["versions"], client.aliases(model)["aliases"])


def _every_page(page: Callable[..., dict[str, Any]], field: str) -> dict[str, Any]:
    listing = page(limit=_LARGEST_PAGE)
    while listing["next_offset"] is not None:
        further = page(limit=_LARGEST_PAGE, offset=listing["next_offset"])
        listing = further | {field: listing[field] + further[field]}
    return listing


def schema(model: Reference, url: Url = None, data_dir: DataDir = None) -> None:
    """Print the JSON Schema of one row for a model."""
    with connected(url, data_dir, as_json=False) as client:
        print_json(client.schema(model))


def export(
    model: Reference,
    file: Annotated[Path, typer.Argument(help="The file to write, which ends in .onnx or .joblib.")],
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Write a model as a file that predicts with no server."""
    if (suffix := file.suffix.lower()) not in (".onnx", ".joblib"):
        fail("the file must end in .onnx or .joblib")
    with connected(url, data_dir, as_json=False) as client:
        content = client.export(model, "onnx" if suffix == ".onnx" else "joblib")
    file.write_bytes(content)
    tell(f"Wrote {file}: {len(content):,} bytes")
    if suffix == ".onnx":
        import onnx

        metadata = {entry.key: entry.value for entry in onnx.load_model_from_string(content).metadata_props}
        warn(json.loads(metadata["warnings"]))
