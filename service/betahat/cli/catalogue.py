"""`betahat models` and `betahat export`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from betahat.cli.connecting import Json, Url, connected, print_json
from betahat.cli.exits import fail, tell
from betahat.cli.settings import DataDir

_LARGEST_PAGE = 1000


def models(
    model: Annotated[
        str | None, typer.Argument(help="A name, for its versions; name:3, name@alias or name@latest, for a report.")
    ] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """List the models. Or list one's versions, or show a version's report."""
    from betahat.cli.reports import show_model

    with connected(url, data_dir, as_json) as client:
        if model is None:
            listing = _every_page(client.models, "models")
            print_json(listing) if as_json else _show_versions(listing["models"], [])
        elif ":" in model or "@" in model:
            report = client.model(model)
            print_json(report) if as_json else show_model(report)
        else:
            listing = _every_page(partial(client.versions, model), "versions")
            print_json(listing) if as_json else _show_versions(listing["versions"], client.aliases(model)["aliases"])


def _every_page(page: Callable[..., dict[str, Any]], field: str) -> dict[str, Any]:
    listing = page(limit=_LARGEST_PAGE)
    while listing["next_offset"] is not None:
        further = page(limit=_LARGEST_PAGE, offset=listing["next_offset"])
        listing = further | {field: listing[field] + further[field]}
    return listing


def _show_versions(versions: list[dict[str, Any]], aliases: list[dict[str, Any]]) -> None:
    from betahat.cli.terminal import table

    if not versions:
        tell("There are no models yet. Fit one: betahat fit rows.csv --target outcome")
        return
    rows = [
        [f"{each['model']}:{each['version']}", each["family"], each["created_at"]]
        + [", ".join(alias["alias"] for alias in aliases if alias["version"] == each["version"])] * bool(aliases)
        + [each["row_count"]]
        for each in versions
    ]
    names = ["model", "family", "created", *["aliases"] * bool(aliases)]
    table([*names, "rows"], rows, len(names))


def export(
    model: Annotated[str, typer.Argument(help="name, name:3, name@alias or name@latest.")],
    file: Annotated[Path, typer.Argument(help="The file to write, which ends in .onnx or .joblib.")],
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Write a model as a file that predicts with no server."""
    from betahat.cli.terminal import warn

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
