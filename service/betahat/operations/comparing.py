"""Comparing stored versions, on labelled rows or on their recorded outcomes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from betahat.operations.data import Data, row_source
from betahat.operations.monitoring import paired_histories
from betahat.operations.provenance import Sent, fitted_on
from betahat.operations.registry import Loaded
from betahat.operations.scoring import numbers_a_row
from betahat.operations.service import Service
from betahat_models.core.declared import conflict
from betahat_models.core.errors import Notice, counted
from betahat_models.options import CompareOptions


def compare(
    service: Service, references: Sequence[str], data: Data, options: CompareOptions, sent: Sent
) -> dict[str, Any]:
    from betahat_models.evaluation.paired import check_model_count

    check_model_count(len(references))
    models = [service.model(reference) for reference in references]
    if options.source == "outcomes":
        report = _on_outcomes(service, models, data, options)
    else:
        report = _on_rows(service, models, data, options, sent)
    names = {_reference(model): model.names for model in models}
    for section in (report, *report.get("subgroups", ())):
        for field in ("models", "differences"):
            section[field] = [{**names[entry.pop("model")], **entry} for entry in section[field]]
    return report


def _reference(model: Loaded) -> str:
    return f"{model.version.model}:{model.version.version}"


def _on_rows(service: Service, models: list[Loaded], data: Data, options: CompareOptions, sent: Sent) -> dict[str, Any]:
    from betahat_models.evaluation import comparison

    states = [(_reference(model), model.state) for model in models]
    with row_source(service, data, options) as (loaded, parts):
        table, outputs = loaded.inputs()
        service.limits.check_memory(table.row_count * sum(numbers_a_row(state, False) for _, state in states))
        fitted = fitted_on({name: state.report for name, state in states}, options, data, sent)
        return comparison.compare(states, parts or table, outputs, data.y, options, service.limits, fitted)


def _on_outcomes(service: Service, models: list[Loaded], data: Data, options: CompareOptions) -> dict[str, Any]:
    from betahat_models.monitoring.comparing import compare_outcomes

    if not data.is_empty:
        raise conflict("source=outcomes compares what is recorded; send no rows, or leave it out")
    histories = paired_histories(service, models, options)
    notices = []
    for model, history in zip(models, histories, strict=True):
        made = datetime.fromisoformat(model.version.created_at).timestamp() * 1000
        earlier = int((history.labelled.times < made).sum())
        if earlier and model.state.fingerprints:
            message = (
                f"{counted(earlier, 'outcome')} of predictions dated before {_reference(model)} was made may have "
                "trained it, which records cannot show; since leaves them out"
            )
            notices.append(Notice("outcomes_predate_version", message))
    return compare_outcomes([(_reference(model), model.state) for model in models], histories, options, notices)
