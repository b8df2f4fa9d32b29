"""Where a version came from: its options, a hash of its data, and the software that made it."""

import hashlib
import io
import platform
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from betahat import __version__
from betahat.datasets.files import chained
from betahat.formats import Source
from betahat.operations.data import Data
from betahat_models.core.declared import Options
from betahat_models.core.errors import BetahatError
from betahat_models.tables import Table, cell_text


@dataclass(frozen=True)
class Sent:
    """A request as it came."""

    file_hash: Callable[[], str | None] = lambda: None
    """Gives `hash_of` its file, which may be under way already."""
    options: Mapping[str, Any] = field(default_factory=dict)


def provenance(operation: str, options: Options, data: Data, sent: Sent) -> dict[str, Any]:
    import scipy

    read_with = {} if data.dataset is None else data.dataset.description.options
    given = {**vars(options), **read_with, **sent.options}
    chosen = {name: value for name, value in given.items() if value is not None and name != "model"}
    lists = options.role_lists  # These are data, which a report does not repeat.
    software = {"betahat": __version__, "numpy": np.__version__, "scipy": scipy.__version__}
    return {
        "operation": operation,
        "options": {
            name: {"length": len(value)} if name in lists else _writable(value) for name, value in chosen.items()
        },
        "data_sha256": None if data.is_empty else _data_hash(data, sent, lists),
        "software": software | {"python": platform.python_version()},
    } | ({} if data.dataset is None else {"dataset": data.dataset.id})


def fitted_on(reports: Mapping[str, Mapping[str, Any]], options: Options, data: Data, sent: Sent) -> list[str]:
    """Name the reports of those versions that were fitted on just this data.

    One file may hold fresh rows too: on another sheet, or marked by another column of weights or of true values.
    """
    now = provenance("compare", options, data, sent)
    chosen = now["options"]

    def is_same(made: Mapping[str, Any]) -> bool:
        if (made["operation"], made["data_sha256"]) != ("fit", now["data_sha256"]):
            return False
        used = made["options"]
        shared = [name for name in ("weights", "target") if name in chosen and name in used]
        return all(used.get(name) == chosen.get(name) for name in ["sheet", *shared])

    return [name for name, report in reports.items() if report.get("provenance") and is_same(report["provenance"])]


def _data_hash(data: Data, sent: Sent, lists: dict[str, Any]) -> str:
    if data.dataset is None:
        return sent.file_hash() or _cells_hash(data, lists)
    stored: str = data.dataset.summary["sha256"]
    if data.y is None and not lists:
        return stored
    return chained(stored, _cells_hash(Data(y=data.y), lists))


def _writable(value: Any) -> Any:
    """Make an option fit for JSON. A query can spell a whole number that is too long for an answer."""
    if isinstance(value, dict):  # As a query spells it, so that it can be sent again in any form.
        return [f"{name}={cell_text(_writable(item))}" for name, items in value.items() for item in items]
    if isinstance(value, list | tuple):
        return [_writable(item) for item in value]
    return float(max(-1e300, min(value, 1e300))) if isinstance(value, int) and abs(value) >= 2**63 else value


def hash_of(file: Source) -> str | None:
    """Hash the file, or return None for a JSON object, in which options and spacing stand among the data."""
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream:
        if stream.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b""):
            return None
        stream.seek(0)
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _cells_hash(data: Data, lists: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    beside = {"y": data.y, "probabilities": data.probabilities, "logits": data.logits, **lists}
    for group in (() if data.table is None else _columns(data.table), beside.items()):
        for name, cells in group:
            if cells is not None:
                content = _canonical(cells)
                digest.update(orjson.dumps([name, len(content)]))
                digest.update(content)
        digest.update(b"\n")
    return digest.hexdigest()


def _columns(table: Table) -> Iterator[tuple[str, Any]]:
    for index, name in sorted(enumerate(table.names), key=lambda pair: pair[1]):
        try:
            yield name, table.column(index).verbatim() if table.matrix is None else table.matrix[:, index]
        except BetahatError:
            continue  # It cannot be read, so the model owes it nothing.


def _canonical(cells: Any) -> bytes:
    """Encode cells for hashing. Numbers become doubles, however they were written and whichever reader took them."""
    cells = cells if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu" else np.array(cells, dtype=object)
    if cells.dtype.kind != "O" or set(map(type, cells.flat)) <= {int, float, type(None)}:
        numbers = cells.astype("<f8")
        return b"d" + np.where(np.isnan(numbers), np.nan, numbers).tobytes()
    return b"j" + orjson.dumps(cells.tolist(), default=str)
