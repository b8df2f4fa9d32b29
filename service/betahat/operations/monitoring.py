"""Operations on a version's records: the monitor's report, and a repair fitted to its outcomes."""

from typing import Any

import numpy as np

from betahat.operations.data import Data
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat.store.predictions import milliseconds
from betahat.store.record_pages import Owner
from betahat.store.records import Default, RecordReader
from betahat_models.model.state import ModelState
from betahat_models.monitoring.records import kept_default, score_width
from betahat_models.options import MonitorOptions, RecalibrateOptions
from betahat_models.options.base import conflict
from betahat_models.options.scoring import SpanOptions

_DAY = 86_400_000


def monitor(service: Service, reference: str, options: MonitorOptions) -> dict[str, Any]:
    return monitor_of(service, service.model(reference), options)


def monitor_of(service: Service, model: Loaded, options: MonitorOptions) -> dict[str, Any]:
    from betahat_models.evaluation.measuring import stored_calibration
    from betahat_models.monitoring.report import monitor_report

    state = model.state
    state.cutoff(options)
    trained = stored_calibration(state, options, service.limits)
    cells = 0 if state.baseline is None else int(state.baseline.starts[-1])
    reader = RecordReader(service.database)
    recorded = reader.read(_owner(model), options.span, score_width(state), cells, _default(state, options))
    return model.names | monitor_report(state, recorded, options, trained)


def has_outcomes(service: Service, model: Loaded) -> bool:
    return RecordReader(service.database).has_outcomes(_owner(model))


def recalibrated_on_outcomes(
    service: Service, model: Loaded, data: Data, options: RecalibrateOptions
) -> tuple[ModelState, Data]:
    """The new model, and the records that it was given."""
    from betahat_models.fitting.recalibration import recalibrate_on_outcomes

    if not data.is_empty:
        raise conflict("source=outcomes fits on what is recorded; send no rows, or leave it out")
    state, reader = model.state, RecordReader(service.database)
    history = reader.history(_owner(model), options.span, score_width(state), _default(state, options))
    used = history.labelled
    y = used.outcomes if used.sent_weights is None else np.column_stack([used.outcomes, used.sent_weights])
    return recalibrate_on_outcomes(state, history, options), Data(y=y, logits=used.scores)


def _default(state: ModelState, options: SpanOptions) -> Default | None:
    if options.default_outcome is None or options.outcome_days is None:
        return None
    return Default(kept_default(state, options.default_outcome), milliseconds() + 1 - int(options.outcome_days * _DAY))


def _owner(model: Loaded) -> Owner:
    return Owner(model.version.model, model.version.version)
