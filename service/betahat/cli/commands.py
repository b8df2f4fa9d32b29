"""The subcommands that call the service."""

import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from betahat.cli.admin import DataDir, has_store, settings_of
from betahat.cli.exits import Exit, exit_for, fail, show, tell
from betahat.cli.terminal import (
    headline,
    progress_bar,
    show_calibration,
    show_comparison,
    show_model,
    show_predictions,
    show_scorecard,
    show_versions,
    warn,
)
from betahat.client import Client, ServiceError, UnreachableError

Reference = Annotated[str, typer.Argument(help="name, name:3, name@alias or name@latest.")]

_FAILURES = ("miscalibrated", "subgroup_miscalibrated")
_OF_ROWS = ("target", "event", "trials", "weights", "by", "probabilities", "logits")
_LARGEST_PAGE = 1000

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


def fit(
    context: typer.Context, file: File = None, url: Url = None, data_dir: DataDir = None, as_json: Json = False
) -> None:
    """Fit a model, as the next version of its name. Ctrl-C cancels the fit."""
    if file is None and "dataset" not in context.obj:
        fail("name a file of rows, as in: betahat fit rows.csv --target outcome")
    with _connected(url, data_dir, as_json, creates=True) as client, progress_bar("uploading") as progress:
        report = client.fit(_data_of(file), progress=progress, **context.obj)
    _print_json(report) if as_json else show_model(report)


def predict(
    context: typer.Context,
    file: File = None,
    proba: Annotated[bool, typer.Option("--proba", help="Give probabilities, in place of a label or a mean.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write a .csv, .xlsx or .parquet file.")] = None,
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
    if is_stored and _chosen_url(url, data_dir) is None:
        fail("predicting a data set is a job, which a server runs; give --url")
    with _connected(url, data_dir, as_json) as client, progress_bar("predicting", known=is_stored) as progress:
        method: Any = client.predict_proba if proba else client.predict
        if is_stored:
            answer = method(_data_of(file), progress=progress, **context.obj)
            if output is not None:
                client.download_dataset(answer["id"], output)
        elif as_json:
            answer = method(_data_of(file), **context.obj)
        else:
            answer = client.predict_table(_data_of(file), proba=proba, **context.obj)
    if as_json:
        _print_json(answer)
    elif is_stored:
        _show_dataset(answer)
    else:
        _write_table(answer, output)


def _check_output(output: Path, file: str | None, as_json: bool) -> None:
    """Refuse a wrong --output before the work, which may be long and may be recorded."""
    if as_json:
        fail("--json prints the answer, and --output writes a table; give one")
    if output.suffix.lower() not in (".csv", ".xlsx", ".parquet"):
        fail("--output must end in .csv, .xlsx or .parquet")
    if not output.parent.is_dir():
        fail(f"there is no folder {output.parent}")
    if file is not None and output.exists() and Path(file).exists() and output.samefile(file):
        fail("--output would overwrite the rows themselves")


def _show_dataset(dataset: Any) -> None:
    warn(dataset["warnings"])
    tell(f"{dataset['row_count']:,} predictions are in the data set:")
    typer.echo(dataset["id"])


def _write_table(answer: Any, output: Path | None) -> None:
    about = {name.decode(): json.loads(text) for name, text in answer.schema.metadata.items()}
    suffix = "" if output is None else output.suffix.lower()
    if suffix == ".parquet":
        from pyarrow import parquet

        parquet.write_table(answer, output)
    elif output is not None and suffix == ".xlsx":
        _write_workbook(answer, output)
    elif output is not None or not sys.stdout.isatty():
        from betahat.formats import apostrophe_notices, arrow_columns, write_csv

        columns = arrow_columns(answer)
        content = write_csv(columns)
        output.write_bytes(content) if output is not None else show(content)
        about["warnings"] += [notice.as_dict() for notice in apostrophe_notices(columns)] if b"'" in content else []
    else:
        show_predictions(answer)
    measured = f"; {headline(about['calibration'])}" if about.get("calibration") else ""
    measured = "".join(f"; {name} {about[name]:g}" for name in ("horizon", "above") if name in about) + measured
    tell(f"Rows predicted by {about['model']}:{about['version']}: {answer.num_rows:,}{measured}")
    if "positive_class" in about and "baseline" in answer.column_names:
        tell(f"The contributions are to the score of {about['positive_class']}")
    warn(about["warnings"])


def _write_workbook(answer: Any, output: Path) -> None:
    """Write a workbook. What no sheet can hold goes to a new file beside it, since it may have been recorded."""
    from pyarrow import parquet

    from betahat.formats import arrow_columns, write_xlsx
    from betahat_models.core.errors import LimitError

    try:
        output.write_bytes(write_xlsx([arrow_columns(answer)]))
    except LimitError as error:
        spare = output.with_name(f"{output.stem}-{secrets.token_hex(4)}.parquet")
        parquet.write_table(answer, spare)
        fail(f"{error.detail.rpartition(';')[0]}; the predictions are in {spare} instead", exit_for(413, error.code))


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
    with _connected(url, data_dir, as_json, creates=needs_no_model) as client, progress_bar("measuring", known=False):
        report = client.calibration(_data_of(file) if has_rows else None, **context.obj)
    _print_json(report) if as_json else show_calibration(report)
    if check and any(warning["code"] in _FAILURES for warning in report["warnings"]):
        raise SystemExit(Exit.FAILED_CHECK)


def equation(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The model that gets the version. It may be new.")],
    file: Annotated[str, typer.Argument(help="An equation in JSON, or a table of coefficients; - is standard input.")],
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Bring in a model that was fitted elsewhere, as the next version of a name."""
    with _connected(url, data_dir, as_json, creates=True) as client:
        report = client.import_equation(name, _data_of(file), **context.obj)
    _print_json(report) if as_json else show_model(report)


def recalibrate(
    context: typer.Context,
    model: Reference,
    file: File = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Repair a model's probabilities, as a new version, and show its figures before and after."""
    with _connected(url, data_dir, as_json) as client, progress_bar("uploading") as progress:
        report = client.recalibrate(model, _data_of(file), progress=progress, **context.obj)
    _print_json(report) if as_json else show_model(report)


def compare(
    context: typer.Context,
    file: File = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 unless a later version beats the first.")] = False,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Say which of some versions is better, on labelled rows or on their recorded outcomes."""
    if "models" not in context.obj or (file is None and context.obj.keys().isdisjoint(("dataset", "source"))):
        fail("name versions, and a file or --source outcomes, as in: betahat compare rows.csv --models risk:1,risk:2")
    with _connected(url, data_dir, as_json) as client, progress_bar("comparing", known=False):
        report = client.compare(context.obj.pop("models"), _data_of(file), **context.obj)
    _print_json(report) if as_json else show_comparison(report)
    first = report["models"][0]
    if check and report["better"] in (None, f"{first['model']}:{first['version']}"):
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
    with _connected(url, data_dir, as_json) as client:
        if model is None:
            listing = _every_page(client.models, "models")
            _print_json(listing) if as_json else show_versions(listing["models"], [])
        elif ":" in model or "@" in model:
            report = client.model(model)
            _print_json(report) if as_json else show_model(report)
        else:
            listing = _every_page(partial(client.versions, model), "versions")
            _print_json(listing) if as_json else show_versions(listing["versions"], _aliases_and_shadow(client, model))


def _aliases_and_shadow(client: Client, name: str) -> list[dict[str, Any]]:
    found = client.aliases(name)
    shadows = [] if found["shadow"] is None else [{"alias": "(shadow)", "version": found["shadow"]["version"]}]
    return [*found["aliases"], *shadows]


def _every_page(page: Callable[..., dict[str, Any]], field: str) -> dict[str, Any]:
    listing = page(limit=_LARGEST_PAGE)
    while listing["next_offset"] is not None:
        further = page(limit=_LARGEST_PAGE, offset=listing["next_offset"])
        listing = further | {field: listing[field] + further[field]}
    return listing


def schema(model: Reference, url: Url = None, data_dir: DataDir = None) -> None:
    """Print the JSON Schema of one row for a model."""
    with _connected(url, data_dir, as_json=False) as client:
        _print_json(client.schema(model))


def scorecard(
    context: typer.Context,
    model: Reference,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print it as CSV.")] = False,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Show a model as a table of points."""
    with _connected(url, data_dir, as_json) as client:
        if as_csv:
            show(client.scorecard_csv(model, **context.obj).encode())
        else:
            card = client.scorecard(model, **context.obj)
            _print_json(card) if as_json else show_scorecard(card)


def export(
    model: Reference,
    file: Annotated[Path, typer.Argument(help="The file to write, which ends in .onnx, .joblib, .sql or .json.")],
    dialect: Annotated[
        str | None, typer.Option(help="SQL: the database, such as sqlite. By default, postgres.")
    ] = None,
    table: Annotated[str | None, typer.Option(help="SQL: the table to score. By default, rows.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Write a model as a file that predicts with no server."""
    format: Any = file.suffix.lower().removeprefix(".")
    if format not in ("onnx", "joblib", "sql", "json"):
        fail("the file must end in .json, .sql, .onnx or .joblib")
    with _connected(url, data_dir, as_json=False) as client:
        content = client.export(model, format, dialect=dialect, table=table)
    file.write_bytes(content)
    tell(f"Wrote {file}: {len(content):,} bytes")
    if format == "sql":
        heading = content.decode().partition("\nFROM ")[0]
        warn(match.groupdict() for match in re.finditer(r"(?m)^  -- (?P<code>\w+): (?P<message>.*)$", heading))
    if format == "onnx":
        import onnx

        metadata = {entry.key: entry.value for entry in onnx.load_model_from_string(content).metadata_props}
        warn(json.loads(metadata["warnings"]))


def _chosen_url(url: str | None, data_dir: Path | None) -> str | None:
    """Choose the service to call, or None for the data directory. A flag wins over the variable."""
    if url is not None and data_dir is not None:
        fail("--url and --data-dir are two places for the models; give one")
    return os.environ.get("BETAHAT_URL") or None if url is None and data_dir is None else url


def _data_of(file: str | None) -> Any:
    """Choose what to send for a file's name. No file is an empty one, so that the options still go as text."""
    return b"" if file is None else sys.stdin.buffer if file == "-" else Path(file)


def _print_json(document: Any) -> None:
    """Print JSON, all in ASCII, so that no name can hold a terminal's control character."""
    show(json.dumps(document, indent=2 if sys.stdout.isatty() else None) + "\n")


@contextmanager
def _connected(url: str | None, data_dir: Path | None, as_json: bool, creates: bool = False) -> Iterator[Client]:
    """Give a client of the chosen service, whose failures end the command. `creates` allows a new data directory."""
    store = None
    try:
        client, store = _client(url, data_dir, creates)
        with client:
            yield client
        if store is not None:
            tell(f"Store: {store}")
    except ServiceError as error:
        if as_json:
            _print_json(error.problem)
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


def _client(url: str | None, data_dir: Path | None, creates: bool) -> tuple[Client, str | None]:
    """Return the client, and the name of the store if it uses one directly."""
    if (url := _chosen_url(url, data_dir)) is not None:
        return Client(url, os.environ.get("BETAHAT_API_KEY")), None
    settings = settings_of(data_dir=data_dir)
    from betahat.cli.local import LocalTransport

    if not (creates or has_store(settings)):
        fail(f"there is no store in {settings.data_dir}; give --data-dir or --url, or fit a model", Exit.NOT_FOUND)
    transport = LocalTransport(settings)
    return Client(transport=transport, retries=0), transport.store_name
