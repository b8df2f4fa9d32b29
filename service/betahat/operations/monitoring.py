"""Operations on a version's records: the monitor's report, and a repair fitted to its outcomes."""

from typing import Any

from betahat.operations.data import Data
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat.store.record_pages import Owner
from betahat.store.records import RecordReader
from betahat_models.monitoring.records import score_width
from betahat_models.options import MonitorOptions, RecalibrateOptions
from betahat_models.options.base import conflict
from betahat_models.state import ModelState


def monitor(service: Service, reference: str, options: MonitorOptions) -> dict[str, Any]:
    return monitor_of(service, service.model(reference), options)


def monitor_of(service: Service, model: Loaded, options: MonitorOptions) -> dict[str, Any]:
    from betahat_models.checking import stored_calibration
    from betahat_models.monitoring.report import monitor_report

    state = model.state
    state.cutoff(options)
    trained = stored_calibration(state, options, service.limits)
    cells = 0 if state.baseline is None else int(state.baseline.starts[-1])
    recorded = RecordReader(service.database).read(_owner(model), options.span, score_width(state), cells)
    return model.names | monitor_report(state, recorded, options, trained)


def has_outcomes(service: Service, model: Loaded) -> bool:
    return RecordReader(service.database).has_outcomes(_owner(model))


def recalibrated_on_outcomes(
    service: Service, model: Loaded, data: Data, options: RecalibrateOptions
) -> tuple[ModelState, Data]:
    """The new model, and the records that it was given."""
    from betahat_models.recalibration import recalibrate_on_outcomes

    if not data.is_empty:
        raise conflict("source=outcomes fits on what is recorded; send no rows, or leave it out")
    history = RecordReader(service.database).history(_owner(model), options.span, score_width(model.state))
    return recalibrate_on_outcomes(model.state, history, options), Data(y=history.outcomes, logits=history.scores)


def _owner(model: Loaded) -> Owner:
    return Owner(model.version.model, model.version.version)
