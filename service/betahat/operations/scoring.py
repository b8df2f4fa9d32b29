"""Operations that use a stored model, or judge another's probabilities.

What only measures a model is imported where it is used, which keeps most of SciPy out of a server's start.
"""

from typing import Any

import numpy as np

from betahat.errors import NotFoundError
from betahat.operations.data import Data, row_source
from betahat.operations.recording import predict_and_record
from betahat.operations.registry import Loaded
from betahat.operations.service import Service, TooHeavyError
from betahat_models.core.declared import conflict
from betahat_models.model import answers, events
from betahat_models.model import scorecard as scorecards
from betahat_models.model.predictor import ModelState
from betahat_models.options import (
    CalibrationOptions,
    EvaluateOptions,
    PredictOptions,
    ScorecardOptions,
    StoredCalibrationOptions,
)
from betahat_models.schema.external_predictions import has_output_columns
from betahat_models.tables import Table, cell_text

_LIGHT_NUMBERS = 500_000
"""Work on this many numbers takes up to about ten milliseconds."""
_WORDS_IN_A_CELL = 5
_LIGHT_HELD_OUT_ROWS = 20_000
"""So does sorting this many into bins."""


def predict(
    service: Service,
    reference: str | None,
    data: Data,
    options: PredictOptions,
    probabilities: bool,
    retry_key: str | None = None,
) -> tuple[dict[str, Any], list[Any]]:
    """Predict, and return the answer with the classes to which its columns belong."""
    model = service.model(reference)
    answer = predict_with(service, model, data, options, probabilities, retry_key)
    return answer, answer.get("classes", list(model.state.outcome.classes))


def predict_with(
    service: Service,
    model: Loaded,
    data: Data,
    options: PredictOptions,
    probabilities: bool,
    retry_key: str | None = None,
    scored: answers.Scored | None = None,
) -> dict[str, Any]:
    """Predict with a loaded model, and record that if it is wanted.

    `scored` is for a caller who has scored the rows, and its notices then become all those of the answer.
    """
    table, outputs = data.inputs()
    options = answers.with_id_column(model.state, table, options)
    _check_size(service, model.state, table, options.explain or options.reasons > 0)
    if not service.allow_heavy_work and (probabilities or options.horizon is not None):
        _check_event_is_light(model.state, options)
    if is_recorded(service, options):
        answer = predict_and_record(service, model, table, outputs, options, probabilities, retry_key, scored)
    else:
        answer = answers.answer(model.state, table, outputs, options, probabilities, scored)
    return model.names | answer


def is_recorded(service: Service, options: PredictOptions) -> bool:
    """Tell whether a call is to be recorded, and refuse a `time_column` where it is not."""
    recorded = service.settings.record if options.record is None else options.record
    if options.time_column is not None and not recorded:
        raise conflict("time_column says when recorded predictions were made; add record=true")
    return recorded


def evaluate(service: Service, reference: str | None, data: Data, options: EvaluateOptions) -> dict[str, Any]:
    from betahat_models.evaluation import measuring

    model = service.model(reference)
    with row_source(service, data, options) as (data, parts):
        table, outputs = data.inputs()
        _check_size(service, model.state, table)
        return model.names | measuring.evaluate(model.state, parts or table, outputs, data.y, options, service.limits)


def stored_calibration(service: Service, reference: str | None, options: StoredCalibrationOptions) -> dict[str, Any]:
    from betahat_models.evaluation import measuring

    model = service.model(reference)
    return model.names | measuring.stored_calibration(model.state, options, service.limits)


def scorecard(service: Service, reference: str, options: ScorecardOptions) -> dict[str, Any]:
    model = service.model(reference)
    return model.names | scorecards.scorecard(model.state, options)


def scorecard_columns(card: dict[str, Any]) -> dict[str, list[Any]]:
    """Lay a scorecard out as one table, in which each row repeats what holds for its feature and for all."""
    rows = card["rows"]
    columns = {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
    information = [card["information_value"][row["feature"]] for row in rows]
    return columns | {"information_value": information, "base_points": [card["base_points"]] * len(rows)}


def calibration(service: Service, reference: str | None, data: Data, options: CalibrationOptions) -> dict[str, Any]:
    from betahat_models.evaluation.measuring import measure_calibration

    with row_source(service, data, options) as (data, parts):
        if reference is None and _are_outputs(service, data):
            given = data.outputs()
            report = measure_calibration(None, parts or given.table, given, data.y, options, service.limits)
            return {"model": None, "version": None} | report
        model = service.model(reference)
        table, outputs = data.inputs()
        _check_size(service, model.state, table)
        return model.names | measure_calibration(model.state, parts or table, outputs, data.y, options, service.limits)


def _are_outputs(service: Service, data: Data) -> bool:
    """Tell whether the data is another model's outputs.

    With no model named, a table is for the default one, unless it has columns of probabilities instead.
    """
    if data.has_outputs or data.table is None or not has_output_columns(data.table):
        return data.has_outputs
    try:
        features = service.model(None).state.report["features"]
    except NotFoundError:
        return True
    return not features or any(data.table.find(feature["name"]) is None for feature in features)


def numbers_a_row(state: ModelState, explained: bool) -> int:
    """Estimate how many numbers a row's answer takes while it is worked out."""
    features = len(state.report["features"])
    return 10 * (len(state.outcome.classes) or 1) * (1 + explained * features) + features


def _check_size(service: Service, state: ModelState, table: Table, explained: bool = False) -> None:
    """Refuse an answer that is too large for this process. A few bytes of request can ask for a very large answer."""
    numbers = numbers_a_row(state, explained)
    service.limits.check_memory(table.row_count * numbers)
    if table.row_count * numbers > _LIGHT_NUMBERS and not service.allow_heavy_work:
        raise TooHeavyError


def _check_event_is_light(state: ModelState, options: PredictOptions) -> None:
    """Leave it to a child to measure many held-out rows for an event that has not been asked about before."""
    if events.rows_to_measure(state, events.with_default_event(state, options)) > _LIGHT_HELD_OUT_ROWS:
        raise TooHeavyError


def _leading_words(shares: dict[str, Any]) -> str:
    """Put the words that add most into one cell, each quoted, with what it adds where there is one score."""
    leading = list(shares.items())[:_WORDS_IN_A_CELL]
    return ", ".join(f"“{word}”" + ("" if isinstance(share, list) else f" {share:+.2g}") for word, share in leading)


def columns_of(answer: dict[str, Any], labels: list[Any], reasons: int) -> dict[str, Any]:
    """Lay an answer out as a table, with room for as many `reasons` as were asked for."""
    classes, columns = list(map(cell_text, labels)), dict[str, Any]()

    def add(name: str, values: Any, parts: list[str]) -> None:
        if getattr(values, "ndim", 1) == 1:
            columns[name] = values
        else:
            columns.update({f"{name}_{part}": column for part, column in zip(parts, values.T, strict=True)})

    singular = {"ids": "id", "predictions": "prediction", "probabilities": "probability", "logits": "logit"}
    for field, name in (singular | {"std_errors": "std_error", "points": "points"}).items():
        if field in answer:
            add(name, answer[field], classes)
    for field, name in (("intervals", "interval"), ("confidence_intervals", "confidence")):
        if field in answer:
            add(name, answer[field], ["lower", "upper"])
    if "sets" in answer:
        chosen = [set(map(cell_text, inside)) for inside in answer["sets"]]
        columns |= {f"in_set_{label}": [label in inside for inside in chosen] for label in classes}
    for rank in range(reasons):
        ranked: list[dict[str, Any]] = [of_row[rank] if rank < len(of_row) else {} for of_row in answer["reasons"]]
        values = (reason.get("value") for reason in ranked)
        columns[f"reason_{rank + 1}"] = [reason.get("feature") for reason in ranked]
        columns[f"reason_{rank + 1}_value"] = [None if value is None else cell_text(value) for value in values]
        columns[f"reason_{rank + 1}_contribution"] = np.array([reason.get("contribution", np.nan) for reason in ranked])
    if rows := answer.get("contributions"):
        add("baseline", np.array([answer["baseline"]] * len(rows)), classes)
        for feature in rows[0]:
            add(f"contribution_{feature}", np.array([row[feature] for row in rows]), classes)
    if rows := answer.get("words"):
        columns |= {f"words_{feature}": [_leading_words(row[feature]) for row in rows] for feature in rows[0]}
    return columns
