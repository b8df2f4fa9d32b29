"""Predictions for a data set: a job, whose result is another data set with a row for each of its rows."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.datasets.description import Imported, Layout
from betahat.datasets.files import hash_of
from betahat.formats.storage_types import CELLS, NUMBERS, Field
from betahat.operations.data import Data
from betahat.operations.datasets import StoredRows
from betahat.operations.jobs import with_retries
from betahat.operations.recording import times_of
from betahat.operations.registry import Loaded
from betahat.operations.scoring import columns_of, is_recorded, numbers_a_row, predict_with
from betahat.operations.service import Service
from betahat_models.core.declared import conflict
from betahat_models.core.errors import Notice, quote
from betahat_models.model import answers
from betahat_models.options import PredictOptions
from betahat_models.rows.source import merged, renumbered, renumbering
from betahat_models.schema.columns import position_of
from betahat_models.tables import Table, column_of

KINDS = ("predict", "predict_proba")
"""Of the jobs."""
_NUMBERS_AT_ONCE = 2**22
_PREDICTED = 0.9


def plan(
    service: Service, reference: str | None, data: Data, options: PredictOptions, probabilities: bool
) -> tuple[str, dict[str, Any]]:
    """Return the model's name, and what the job is to use whenever it runs: this version, and these rows.

    What can be refused without reading a row is refused now.
    """
    assert data.dataset is not None
    model, header = service.model(reference), data.dataset.header()
    options = answers.with_id_column(model.state, header, options)
    given = [each for each in (data.probabilities, data.logits) if each is not None and not isinstance(each, str)]
    if not all(isinstance(names, list) and all(isinstance(name, str) for name in names) for names in given):
        raise conflict("beside dataset, probabilities and logits can only name its columns")
    if model.state.scorer is not None:
        model.state.scorer.design.schema.positions(header)
        unrecorded = replace(options, record=False, time_column=None)
        predict_with(service, model, data._replace(table=header), unrecorded, probabilities)
    is_recorded(service, options)
    for option, name in options.role_columns.items():
        position_of(header, name, option)
    version = model.version
    return version.model, {"model": f"{version.model}:{version.version}", "rows": data.dataset.summary["row_count"]}


def run(
    service: Service, planned: dict[str, Any], data: Data, options: PredictOptions, probabilities: bool
) -> dict[str, Any]:
    from betahat.datasets.segments import SegmentWriter
    from betahat.formats.columnar.stored import as_text, from_column
    from betahat.operations import uploads

    assert data.dataset is not None and service.job is not None
    model, rows = with_retries(service, lambda: service.model(planned["model"])), data.dataset.first(planned["rows"])
    options = answers.with_id_column(model.state, rows.header(), options)
    folder, limits = uploads.segment_folder(service), uploads.streamed_limits(service)
    classes, writer, notices, answer = list(model.state.outcome.classes), None, list[Notice](), dict[str, Any]()
    id_field = _id_field(rows, options)
    if options.time_column is not None:  # A wrong time is found before any row is recorded.
        for start, table in _batches(model, rows, options, _named(rows, [options.time_column])):
            with renumbering(start.__add__):
                times_of(service, table, options, [])
    for start, table in _batches(model, rows, options, _needed(service, model, rows, options)):
        service.progress(_PREDICTED * start / planned["rows"], "predicting")
        batch = data._replace(table=table)
        key = f"job {service.job.id}, row {start}"  # So a rerun records the same ids.
        with renumbering(start.__add__):
            scored = answers.score(model.state, *batch.inputs(), missing=options.missing, unseen=options.unseen)
            answer = predict_with(service, model, batch, options, probabilities, key, scored)
        notices = merged(notices + renumbered(scored.notices, start.__add__))
        classes = answer.get("classes", classes)
        columns = columns_of(answer, classes, options.reasons)
        writer = writer or SegmentWriter(folder, list(columns), limits)
        forms = {"id": as_text} if id_field and id_field.form in (CELLS, "uint64") else {}  # Or batches could differ.
        writer.add([forms.get(name, from_column)(column_of(name, _defined(columns[name]))) for name in columns])
    assert writer is not None
    writer.flush()
    remarks = (*rows.description.notices, *notices, *_on_ids(id_field))
    origin = {
        "name": f"predictions of {planned['model']}",
        "source": "predictions",
        "sha256": hash_of(segment.file for segment in writer.segments),
        "predicted_by": model.names
        | {"dataset": rows.id, "classes": classes or None, "calibration": answer.get("calibration")},
    }
    return uploads.store_new(service, Imported(Layout(tuple(writer.fields)), writer.segments, (), remarks), origin)


def rows_predicted(service: Service) -> Counter[str]:
    """Count each model's rows in the jobs that are kept. Workers have no metrics, so the database is asked."""
    counts = Counter[str]()
    for request in map(json.loads, service.jobs.succeeded(KINDS)):
        counts[request["model"]] += request["plan"]["rows"]
    return counts


def _batches(
    model: Loaded, rows: StoredRows, options: PredictOptions, columns: list[str] | None
) -> Iterator[tuple[int, Table]]:
    """Yield tables, each with its first row. An answer can be far larger than its rows, so a part may make several."""
    step, done = max(_NUMBERS_AT_ONCE // numbers_a_row(model.state, options.explain or options.reasons > 0), 1), 0
    for part in rows.stored_parts():
        loaded = replace(part, notices=()).load(columns)
        for start in range(0, part.row_count, step):
            yield done + start, loaded.table(start, start + step)
        done += part.row_count


def _needed(service: Service, model: Loaded, rows: StoredRows, options: PredictOptions) -> list[str] | None:
    """List the columns to read, or return None for all, any of which a shadow may need."""
    if model.state.scorer is None or (is_recorded(service, options) and service.shadows.of_name(model.version.model)):
        return None
    inputs = [feature.name for feature in model.state.inputs]
    return _named(rows, [*inputs, options.id_column or "id", *options.role_columns.values()])


def _named(rows: StoredRows, names: list[str]) -> list[str] | None:
    """Spell some columns as the data set does, or return None for all if it has no names."""
    header: Table = rows.header()
    indices = set(map(header.find, names)) if header.named else set()
    return [name for index, name in enumerate(header.names) if index in indices] or None


def _defined(values: Any) -> Any:
    """Replace what is not finite with NaN, since in an answer it stands for null."""
    is_floats = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    return np.where(np.isfinite(values), values, np.nan) if is_floats else values


def _id_field(rows: StoredRows, options: PredictOptions) -> Field | None:
    name = options.id_column
    return None if name is None else rows.layout.fields[position_of(rows.header(), name, "id_column")]


def _on_ids(field: Field | None) -> list[Notice]:
    if field is None or field.form != NUMBERS or field.typed:
        return []
    message = (
        f"column {quote(field.name)} was stored as numbers, so an id such as 1.10 is now 1.1; "
        f"an upload with text={field.name} keeps it as written"
    )
    return [Notice("type_guessed", message, field.name)]
