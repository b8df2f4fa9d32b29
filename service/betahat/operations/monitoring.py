"""Operations on a version's records: the monitor's report, and a repair fitted to its outcomes."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.operations.data import Data
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat.store import records
from betahat.store.records import Default, milliseconds
from betahat_models.core.declared import conflict
from betahat_models.model.events import asked_of
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.history import History
from betahat_models.monitoring.records import kept_default, outcome_mismatch, recoded, score_width
from betahat_models.options import MonitorOptions, RecalibrateOptions, SpanOptions

_DAY = 86_400_000


def monitor(service: Service, reference: str, options: MonitorOptions) -> dict[str, Any]:
    return monitor_of(service, service.model(reference), options)


def monitor_of(service: Service, model: Loaded, options: MonitorOptions) -> dict[str, Any]:
    from betahat_models.evaluation.measuring import stored_calibration
    from betahat_models.monitoring.report import monitor_report

    state = model.state
    state.cutoff(options)
    state.is_changed_by(options)  # It refuses the options that this kind of model lacks.
    trained = None if state.evidence is None else stored_calibration(state, options, service.limits)
    cells = 0 if state.baseline is None else int(state.baseline.starts[-1])
    default = _default(asked_of(state, options), options)
    recorded = records.read_records(service.database, model.owner, options.span, score_width(state), cells, default)
    _check_default(state, recorded.history, default)
    return model.names | monitor_report(state, recorded, options, trained)


def recalibrated_on_outcomes(
    service: Service, model: Loaded, data: Data, options: RecalibrateOptions
) -> tuple[ModelState, Data]:
    """Recalibrate a model on its recorded outcomes. Return it, and the records that it was given."""
    from betahat_models.fitting.recalibration import recalibrate_on_outcomes

    if not data.is_empty:
        raise conflict("source=outcomes fits on what is recorded; send no rows, or leave it out")
    state = model.state
    default = _default(state, options)
    history = records.read_history(service.database, model.owner, options.span, score_width(state), default)
    _check_default(state, history, default)
    used = history.labelled
    y = used.outcomes if used.sent_weights is None else np.column_stack([used.outcomes, used.sent_weights])
    return recalibrate_on_outcomes(state, history, options), Data(y=y, logits=used.scores)


def paired_histories(service: Service, models: list[Loaded], options: SpanOptions) -> list[History]:
    """Read each version's records of the ids that all of them have, row for row, with one outcome for each id.

    An outcome that only some of them hold serves all. One that any of them cannot have serves none.
    """
    first = models[0]
    for model in models[1:]:
        if model.version.model != first.version.model:
            raise conflict("recorded ids are a model's own, so source=outcomes takes versions of one name")
        if reason := outcome_mismatch(first.state.outcome, model.state.outcome):
            numbers = f"{first.version.version} and {model.version.version}"
            raise conflict(f"versions {numbers} cannot be judged by the same outcomes: {reason}")
    default = _default(first.state, options)
    owners, widths = [model.owner for model in models], [score_width(model.state) for model in models]
    histories = records.read_paired(service.database, owners, options.span, widths, default)
    joint = histories[0]
    for model, history in zip(models[1:], histories[1:], strict=True):
        outcomes = recoded(history.outcomes, model.state.outcome, first.state.outcome)
        joint = joint.filled_from(replace(history, outcomes=outcomes))
    _check_default(first.state, joint, default)
    joint = joint if default is None else joint.with_default(default.outcome)
    coded = np.array([recoded(joint.outcomes, first.state.outcome, model.state.outcome) for model in models])
    coded[:, np.isnan(coded).any(axis=0)] = np.nan
    return [replace(joint, scores=each.scores, outcomes=own) for each, own in zip(histories, coded, strict=True)]


def _default(state: ModelState, options: SpanOptions) -> Default | None:
    if options.default_outcome is None or options.outcome_days is None:
        return None
    return Default(kept_default(state, options.default_outcome), milliseconds() + 1 - int(options.outcome_days * _DAY))


def _check_default(state: ModelState, history: History, default: Default | None) -> None:
    if default is not None and history.has_trials(state):
        raise conflict("default_outcome is one case's, and these outcomes are of groups; send each group's trials")
