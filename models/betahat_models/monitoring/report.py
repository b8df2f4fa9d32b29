"""The monitor's answer: live calibration, metrics and drift, overall and by window of time, with its warnings."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.calibration.report import Origin, brief_report, calibration_report
from betahat_models.core.arrays import ratio
from betahat_models.core.documents import finished, plain
from betahat_models.core.errors import Notice, counted, listed
from betahat_models.evaluation.means import Predicted
from betahat_models.evaluation.metrics import (
    classification_metrics,
    coverage_report,
    error_metrics,
    error_sums,
)
from betahat_models.model.answers import faults
from betahat_models.model.events import asked_of, event_fields
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.completeness import AT_RISK, judge, ways_out
from betahat_models.monitoring.drift import FEWEST_PREDICTIONS, Drift
from betahat_models.monitoring.expected import assumption, expected_metrics
from betahat_models.monitoring.hazard_rule import evenly_followed
from betahat_models.monitoring.history import History, Recorded, Tallies, shown_time
from betahat_models.monitoring.rules import Judgement
from betahat_models.options import MonitorOptions

_MOST_NUMBERS = 200_000
"""The overall figures are of this many probabilities or values at most, and so are all the windows' together."""
_FEWEST_SAMPLED = 1_000
_MOST_FINDINGS = 20
_HOUR = 3_600_000
_WINDOW_METRICS = ("accuracy", "log_loss", "brier", "auc", "rmse", "mae", "r_squared", "deviance", "concordance")


def monitor_report(
    state: ModelState, recorded: Recorded, options: MonitorOptions, trained: dict[str, Any] | None
) -> dict[str, Any]:
    """Build the monitor's answer. `trained` is the model's stored calibration under the same options, if any."""
    drift = None if state.baseline is None else Drift(state, state.baseline)
    asked = asked_of(state, options)
    training = _training(asked, options, trained, asked is state)
    latest = (recorded.history if recorded.latest is None else recorded.latest).as_asked(state, asked)
    recorded = replace(recorded, history=recorded.history.as_asked(state, asked))
    state = asked
    followed = evenly_followed(state, recorded.history)
    history = followed.labelled
    judgement = judge(state, options, recorded.history)
    code, verdict = _verdict(state, recorded, judgement, options)
    notices = [] if code == "steady" else [Notice(code, verdict)]
    if code == "steady" and judgement.blind_classes:
        blind = listed(judgement.blind_classes)
        message = f"too few events of {blind} to tell: a shift of 1 {judgement.unit} could be missed"
        notices.append(Notice("too_few_outcomes", message))
    if followed is not recorded.history and code != "incomplete_outcomes":
        message = f"events count only as far as those still at risk have been reported on; to use them all, {AT_RISK}"
        notices.append(Notice("follow_up_cut", message))
    calibration, metrics = _measured(state, history, options, notices)
    if calibration is not None:
        # The report's verdict is for a single look at complete outcomes, so it goes, with the warnings that repeat it.
        warnings = [entry for entry in calibration["warnings"] if entry["message"] not in calibration["verdict"]]
        calibration |= {"verdict": verdict, "warnings": warnings}
    drifts = _drift(state, drift, recorded, notices)
    alarms = [judgement.status] * bool(judgement.findings) + ["drift"] * drifts["drifted"]
    if alarms == ["drift"] and judgement.doubted is None:
        verdict = _drift_verdict(notices, judgement)
    can_detect = judgement.detectable_shift < 100 and judgement.status != "incomplete_outcomes"
    report = {
        **event_fields(state.outcome),
        "prediction_count": recorded.prediction_count,
        "outcome_count": recorded.outcome_count,
        "status": judgement.status,
        "alarms": alarms,
        "verdict": verdict,
        "detectable_shift": judgement.detectable_shift if can_detect else None,
        "settled_until": None if judgement.until is None else shown_time(judgement.until),
        "findings": [finding.describe() for finding in judgement.findings[:_MOST_FINDINGS]],
        "calibration": calibration,
        "metrics": metrics,
        "expected": _expected(state, latest, options, trained, judgement),
        "training": training,
        "drift": drifts,
    }
    read = len(recorded.history.labelled)
    measured = (calibration or metrics or {"row_count": len(history)})["row_count"]
    if measured < len(history) or read < recorded.outcome_count:
        which = "" if read == recorded.outcome_count else f", from the newest {read:,}; see until"
        message = f"calibration and metrics are of {measured:,} of the {recorded.outcome_count:,} outcomes{which}"
        notices.append(Notice("sampled", message))
    windows = _windows(state, drift, recorded.tallies, history, latest, options)
    body = finished(report, notices)
    return body | {"windows": plain(windows), "warnings": body.pop("warnings")}


def _verdict(state: ModelState, recorded: Recorded, judgement: Judgement, options: MonitorOptions) -> tuple[str, str]:
    """Give `steady` or a warning's code, and a sentence that says what was found and what to do."""
    shift, unit, status = judgement.detectable_shift, judgement.unit, judgement.status
    outcomes = counted(recorded.outcome_count, "outcome")
    if judgement.findings:
        first = judgement.findings[0]
        span = first.span
        repair = "recalibrate with source=outcomes"
        if judgement.until is not None:
            span += f" and before {shown_time(judgement.until)}"
            repair += f" and until={shown_time(judgement.until)}"
        if options.default_outcome is not None:
            repair += " and the same default_outcome and outcome_days"
        repair = repair if state.outcome.family.kind == "classes" else "refit on recent rows"
        if first.changed:
            return status, f"Miscalibrated: in {span}, {first.words}, so {repair}."
        return status, f"Unchanged, but off: in {span}, {first.words}, much as when the model was made, so {repair}."
    if judgement.doubted is not None:
        cause = "one class's outcomes" if state.outcome.classes else "large or small outcomes"
        cause = "events or censored times" if state.outcome.family.is_censored else cause
        earlier = "" if judgement.until is None else f", and those before {shown_time(judgement.until)} are steady"
        return status, (
            f"Incomplete outcomes: {judgement.doubted.span} differ from their predictions, but so would a sound "
            f"model's if {cause} arrived sooner{earlier}; {ways_out(state, judgement)}."
        )
    if not recorded.prediction_count:
        sentence = "Nothing to watch: no predictions of this version are recorded here; predict with record=true."
        return "nothing_recorded", sentence
    if status == "steady":
        return status, f"Steady: {outcomes} show no change that matters, and a shift of {shift:.1f} {unit} would show."
    events = "rows" if state.outcome.family.has_scale else "events"
    way_out = "send more to POST /outcomes"
    if state.outcome.family.is_censored:
        way_out = "send more outcomes, or longer follow-up, to POST /outcomes"
    if options.outcome_days is not None:
        way_out = "wait until more predictions are older than outcome_days"
    if judgement.limited_by_training:
        way_out = f"the model's own rows had too few {events} to fix its level closer, so refit or recalibrate on more"
    missed = f"a shift of up to {shift:.1f} {unit}" if shift < 5 else "even a large shift"
    return status, f"Too few {events} to tell: with {outcomes}, {missed} could be missed; {way_out}."


def _drift_verdict(notices: list[Notice], judgement: Judgement) -> str:
    """Put drift first where the outcomes show no error, since they are slower to show one."""
    found = next(notice.message for notice in notices if notice.code == "drift")
    outcomes = "show no error so far" if judgement.status == "steady" else "cannot yet tell whether it matters"
    return f"Drifted: {found}. The outcomes {outcomes}."


def _most_rows(state: ModelState, windows: int = 1) -> int:
    return max(_MOST_NUMBERS // (max(windows, 1) * max(len(state.outcome.classes), 1)), _FEWEST_SAMPLED)


def _expected(
    state: ModelState, rows: History, options: MonitorOptions, trained: dict[str, Any] | None, judgement: Judgement
) -> dict[str, Any] | None:
    if (metrics := expected_metrics(state, rows, options, _most_rows(state))) is None:
        return None
    doubt = None
    if judgement.findings:
        doubt = "the outcomes show otherwise"
    elif judgement.status != "steady" and trained is None:
        doubt = "this version was imported, and that has not been checked"
    elif judgement.status != "steady" and trained is not None and faults(trained):
        doubt = "the rows that were held out from this version did not bear that out"
    return metrics | {"assumes": assumption(state, doubt)}


def _measured(
    state: ModelState, history: History, options: MonitorOptions, notices: list[Notice], windows: int = 0
) -> tuple[Any, Any]:
    """Give the calibration and the metrics of some outcomes: in full, or in brief for one of so many `windows`."""
    if not len(history):
        return None, None
    outcome = state.outcome
    most = _most_rows(state, windows)
    method = state.method if state.evidence is None else state.calibration["method"]
    method = method if options.calibrated or not outcome.classes else "none"
    origin = Origin("outcomes", method, history.weighting.reported_kind)
    if outcome.classes:
        sample = history.seen(state, options, most)
        if sample.follow_up is not None and (shortfall := sample.follow_up.shortfall) is not None:
            message = f"there is no calibration yet: {shortfall}; wait, or give a shorter horizon"
            notices.append(Notice("short_follow_up", message))
            return None, None
        metrics = classification_metrics(sample, state.cutoff(options))
        calibration = brief_report(sample, options) if windows else calibration_report(sample, options, origin)
    else:
        rows = history.thinned(most)
        scores = rows.scores[:, :1]
        offset = rows.scores[:, -1:] if state.has_exposure else None
        metrics = error_metrics(outcome, error_sums(outcome, rows.outcomes[:, None], scores, rows.weights, offset))
        calibration = None
        if state.evidence is not None:  # Or it has no intervals.
            means = outcome.family.mean(scores)[:, 0]
            predicted = Predicted(rows.levels(state), means, rows.outcomes, rows.weights, np.ones(len(rows)), offset)
            calibration = coverage_report(outcome.family, predicted, origin, options.coverage, [])
    if not windows:
        return calibration, metrics
    brief: Any = calibration if outcome.classes else {"coverage": (calibration or {}).get("coverage", [])}
    if outcome.family.has_log_link and not outcome.classes:
        means = outcome.family.mean(history.scores[:, 0])
        brief["observed_over_expected"] = ratio(history.weights @ history.outcomes, history.weights @ means)
    brief["row_count"] = metrics["row_count"]
    return brief, {name: metrics[name] for name in _WINDOW_METRICS if name in metrics}


def _training(
    state: ModelState, options: MonitorOptions, trained: dict[str, Any] | None, is_own: bool
) -> dict[str, Any]:
    if trained is None:
        return {"calibration": None, "metrics": None}
    metrics = state.report["metrics"]["validation"] or state.report["metrics"]["training"]
    if not is_own or state.is_changed_by(options) or state.cutoff(options) != state.threshold:
        metrics = classification_metrics(state.held_out_sample(options), state.cutoff(options))
    calibration = {name: value for name, value in trained.items() if name not in event_fields(state.outcome)}
    return {"calibration": calibration, "metrics": metrics}


def _drift(state: ModelState, drift: Drift | None, recorded: Recorded, notices: list[Notice]) -> dict[str, Any]:
    whole, drifted = (None, {}) if drift is None else drift.judge(recorded.tallies)
    if drift is None:
        way_out = "/recalibrate it on labelled rows" if state.evidence is None else "fit it again with /fit"
        message = f"this version keeps no summary of its training rows, so drift cannot be told; {way_out}"
        notices.append(Notice("no_baseline", message))
    elif recorded.prediction_count and (whole is None or whole.row_count < FEWEST_PREDICTIONS):
        notices.append(Notice("too_few_predictions", f"drift is not judged on fewer than {FEWEST_PREDICTIONS} rows"))
    if drift is None or whole is None:
        return {"prediction_count": 0, "drifted": False, "score": None, "predicted_class": None, "features": []}
    count = len(drift.features)
    names = [feature["name"] for feature in state.report["features"]]
    entries = [drift.describe(variable, whole, drifted.get(variable)) for variable in range(len(whole.psi))]
    features = {feature.name: entry for feature, entry in zip(drift.features, entries[1:], strict=False)}
    if count < len(names):
        message = f"drift is watched in the {count:,} of {len(names):,} features that can move the score furthest"
        notices.append(Notice("features_unwatched", message))
    if drifted:
        notices.append(_drift_notice(drift, drifted))
    return {
        "prediction_count": whole.row_count,
        "drifted": bool(drifted),
        "score": entries[0],
        "predicted_class": entries[-1] if drift.has_class else None,
        "features": [{"name": name, **features[name]} for name in names if name in features],
    }


def _drift_notice(drift: Drift, drifted: dict[int, dict[str, Any]]) -> Notice:
    order = sorted(drifted, key=lambda variable: -drifted[variable]["psi"])
    names = [drift.features[variable - 1].name for variable in order if 0 < variable <= len(drift.features)]
    parts = ([listed(names)] if names else []) + ["the score"] * (len(names) < len(order))
    worst = drifted[order[0]]
    message = (
        f"live rows differ from training's in {' and in '.join(parts)}, with a population stability index of up to "
        f"{worst['psi']:.2f} since {worst['since']}; check where the rows come from, and refit if the change is real"
    )
    return Notice("drift", message, names[0] if names else None)


def _windows(
    state: ModelState,
    drift: Drift | None,
    tallies: Tallies,
    labelled: History,
    latest: History,
    options: MonitorOptions,
) -> list[Any]:
    starts, ends = window_spans(tallies.times, options.window)
    firsts = np.unique(starts, return_index=True)[1].tolist()
    runs = [slice(*pair) for pair in zip(firsts, [*firsts[1:], len(starts)], strict=False)]
    runs = runs[max(len(runs) - options.windows, 0) :]
    histories = [labelled.between(starts[run.start], ends[run.start]) for run in runs]
    filled = max(sum(map(bool, histories)), 1)
    windows = []
    for run, history in zip(runs, histories, strict=True):
        calibration, metrics = _measured(state, history, options, [], filled)
        scored = latest.between(starts[run.start], ends[run.start])
        window = {
            "start": shown_time(starts[run.start]),
            "end": shown_time(ends[run.start]),
            "prediction_count": tallies.prediction_counts[run].sum(),
            "outcome_count": tallies.outcome_counts[run].sum(),
            "calibration": calibration,
            "metrics": metrics,
            "expected": expected_metrics(state, scored, options, _most_rows(state)),
            "drift": None,
        }
        counts = tallies.cells[run].sum(axis=0, dtype=np.int64)
        if drift is not None and counts.any():
            score, *psi = drift.compare(counts).psi.tolist()
            features = {feature.name: value for feature, value in zip(drift.features, psi, strict=False)}
            window["drift"] = {"score": score, "features": features}
        windows.append(window)
    return windows


def window_spans(times: Any, window: str) -> tuple[Any, Any]:
    """The start and the end of the window of each time, in UTC. A week starts on Monday."""
    if window == "month":
        months = times.astype("datetime64[ms]").astype("datetime64[M]")
        return months.astype("datetime64[ms]").astype(np.int64), (months + 1).astype("datetime64[ms]").astype(np.int64)
    length = {"hour": 1, "day": 24, "week": 168}[window] * _HOUR
    first_monday = 96 * _HOUR
    starts = times - (times - first_monday) % length
    return starts, starts + length
