"""The model report: the coefficient table, the figures under it, and the warnings about a finished fit."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat_models.core.dataset import Dataset
from betahat_models.core.documents import finished, plain
from betahat_models.core.errors import Notice, counted, listed, quote
from betahat_models.core.statistics import Inference, two_sided
from betahat_models.families.family import FitTotals
from betahat_models.families.registry import family_named
from betahat_models.fitting.assessment import ScoredFit, assess
from betahat_models.fitting.assumptions import assumption_checks
from betahat_models.fitting.effects import marginal_effects
from betahat_models.fitting.encoded import EncodedRows
from betahat_models.fitting.feature_tests import feature_tests
from betahat_models.fitting.identifiability import copied_columns
from betahat_models.fitting.screening import leakage_warnings
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.unpenalised import estimate_unpenalised
from betahat_models.model.answers import faults, headline, identity, offset_columns
from betahat_models.model.predictor import ModelState
from betahat_models.model.scorer import Scorer
from betahat_models.options import FitOptions
from betahat_models.rows.training import Rows
from betahat_models.schema.features import Features
from betahat_models.schema.outcome import Outcome
from betahat_models.terms.design import Design
from betahat_models.terms.logarithms import Logarithm
from betahat_models.terms.steps import Steps, with_gap_bins


def build_report(
    fit: ScoredFit,
    path: dict[float, float],
    cutoffs: tuple[float, ...],
    corrected: dict[str, Any] | None,
    notices: list[Notice],
    started: float,
) -> ModelState:
    """Finish a model with its metrics, its calibration and its report.

    Of the folds come the `path` of held-out losses by penalty, any times at which they start, and the `notices`.
    Of any bootstrap come the `corrected` metrics.
    """
    training, spec, estimate = fit.training, fit.spec, fit.estimate
    outcome, options = spec.outcome, spec.options
    solution, inference = estimate.solution, estimate.inference
    assessed = list[Notice]()
    doubted = list[Notice]()
    checking = fit.meanwhile(partial(assumption_checks, fit, doubted))
    effects = fit.meanwhile(partial(marginal_effects, fit))
    figures = fit.meanwhile(partial(_likelihood_figures, fit))
    state = assess(fit, assessed)
    warnings = [
        *with_gap_bins(training.notices, estimate.scorer.design.terms),
        *leakage_warnings(spec, fit.trained.among),
        *notices,
    ]
    warnings += [*_warnings(fit, **state.report["metrics"]), *assessed, *faults(state.calibration)]
    out_of_time = _out_of_time(fit, cutoffs) if cutoffs and fit.judged.fold_count else None
    report = {
        **identity(state),
        "row_count": training.row_count,
        "weight_kind": spec.weighting.reported_kind,
        "features": [feature.describe() for feature in spec.schema.features],
        **offset_columns(state),
        **outcome_fields(outcome),
        "loss": outcome.family.loss_name,
        "penalty": estimate.penalty,
        "l1_ratio": options.l1_ratio if options.sparse else 0.0,
        "firth": estimate.firth,
        "reference_class": None if estimate.reference is None else outcome.classes[estimate.reference],
        "splines": [term.label for term in estimate.scorer.design.terms if term.is_curve],
        **shape_fields(estimate.scorer.design),
        **_directions(spec),
        "coefficients": coefficient_table(outcome, estimate.scorer, estimate.reference, inference, estimate.dropped),
        **(_cutpoints(estimate) if outcome.family.is_ordered else {}),
        "feature_tests": feature_tests(spec, estimate),
        **effects(),
        **checking(),
        "network": None if estimate.scorer.output is None else network_layers(estimate.scorer),
        "fit": {
            "solver": solution.solver,
            "converged": solution.converged,
            "iterations": len(solution.history),
            "objective": solution.history[-1],
            "optimality": solution.optimality,
            "seconds": time.perf_counter() - started,
            "covariance": None if inference is None else inference.covariance,
            "test": None if inference is None else inference.test,
            "coverage": options.coverage,
            **figures(),
            "loss_by_iteration": solution.history,
        },
        "validation": validation_entry(fit.judged.source, fit.judged.fold_count, options.seed, out_of_time, path),
        "metrics": state.report["metrics"] | ({"optimism_corrected": corrected} if options.bootstrap else {}),
        "calibration": headline(state),
        "repair": state.report["repair"],
    }
    return with_served_intercepts(replace(state, report=finished(report, warnings + doubted)))


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    """Give the link, and those of the options that say what is predicted which this model has."""
    family = outcome.family
    fields = {name: getattr(family, name) for name in ("horizon", "tweedie_power") if name in family.stored}
    if outcome.paired is not None:
        fields["event" if family.is_censored else "trials"] = outcome.paired
    return {"link": family.link_name, **fields}


def _cutpoints(estimate: Estimate) -> dict[str, Any]:
    errors = None if estimate.inference is None else estimate.inference.columns["std_error"][:, 0]
    return {"cutpoints": -estimate.scorer.stated[:, 0], "cutpoint_std_errors": errors}


def shape_fields(design: Design) -> dict[str, Any]:
    """Say which numbers enter as steps, with their edges, and which by their logarithm."""
    return {
        "bin_edges": {term.label: term.edges for term in design.terms if isinstance(term, Steps)},
        "logged": [term.label for term in design.terms if isinstance(term, Logarithm)],
    }


def _directions(spec: Spec) -> dict[str, Any]:
    """Say which effects may go only one way."""
    names = {index: spec.schema.numbers[index].name for index in sorted(spec.directions)}
    return {
        "increasing": [name for index, name in names.items() if spec.directions[index] > 0],
        "decreasing": [name for index, name in names.items() if spec.directions[index] < 0],
    }


def validation_entry(
    source: str, folds: int, seed: int, out_of_time: dict[str, Any] | None, path: dict[float, float]
) -> dict[str, Any]:
    """Say how a model was validated."""
    losses = [{"penalty": penalty, "loss": path[penalty]} for penalty in sorted(path, reverse=True)]
    return {"source": source, "folds": folds, "seed": seed, "out_of_time": out_of_time, "penalty_path": losses}


def _out_of_time(fit: ScoredFit, cutoffs: tuple[float, ...]) -> dict[str, Any]:
    """Say by which column later rows validate earlier ones, and the time at which each held-out span starts."""
    column = fit.spec.options.time
    shown = map(_as_date if fit.training.time_kind == "date" else float, cutoffs)
    return {"column": column if isinstance(column, str) else None, "cutoffs": list(shown)}


def _as_date(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")


def _likelihood_figures(fit: ScoredFit) -> dict[str, Any]:
    """Work out what R prints under a coefficient table: the family's figures, AIC, BIC and the degrees of freedom.

    Those that count parameters are None for a penalised model, whose coefficients are not free. So are AIC and BIC
    under sampling weights, which leave no true likelihood. As in R, the observations of Cox's model are its events.
    """
    spec, estimate, rows = fit.spec, fit.estimate, fit.trained.among
    deviances, family_sums, targets = fit.likelihood
    is_sampling = spec.weighting.kind == "sampling"
    count = estimate.parameters
    observations = fit.observations
    totals = FitTotals(
        sums=family_sums,
        targets=targets,
        observations=observations,
        unit=deviances.weight / observations if is_sampling else 1.0,
        parameters=count,
        intercept=spec.options.intercept,
        coefficients=estimate.scorer.coefficients,
        covariance=estimate.spread,
        exact_deviance=estimate.deviance,
        rows=spec.scored(rows, fit.trained.scores),
        offset=rows.features.offset,
    )
    figures = spec.family.likelihood_figures(totals)
    if spec.schema.offsets and not spec.family.is_additive and not spec.family.is_censored:
        figures["null_deviance"] = _null_deviance(fit.training.blocks, spec) / totals.unit
    if estimate.log_prior is not None:
        figures["penalized_log_likelihood"] = figures["log_likelihood"] + estimate.log_prior
    if np.isnan(figures["log_likelihood"]) and np.isfinite(figures["deviance"]):  # The family has none in closed form.
        figures["log_likelihood"] = None
    has_criteria = not is_sampling and figures["log_likelihood"] is not None
    free = count + spec.family.extra_parameters if count is not None and has_criteria else None
    intercepts = spec.options.intercept * max(len(spec.outcome.classes) - 1, 1)
    if spec.family.is_censored:
        events = float(spec.weighting.repeats(rows.weights) @ (rows.y[:, 1] > 0))
        figures["event_count"] = observations = events
        intercepts = 0
    quantiles = deviances.low, *fit.residual_quartiles, deviances.high
    return figures | {
        "aic": None if free is None else 2 * free - 2 * figures["log_likelihood"],
        "bic": None if free is None else np.log(observations) * free - 2 * figures["log_likelihood"],
        "df_residual": None if count is None else observations - count,
        "df_null": observations - intercepts,
        "deviance_residual_quantiles": dict(zip(("min", "q1", "median", "q3", "max"), quantiles, strict=True)),
    }


def _null_deviance(rows: Dataset[Rows], spec: Spec) -> float:
    """Find the deviance of the intercept and the offset alone. As in R's `glm`, that takes a fit of its own."""

    def without_features(block: Rows) -> Rows:
        features = block.features
        return replace(block, features=Features(features.numbers[:, :0], features.codes[:, :0], features.offsets))

    rows = rows.map(without_features)
    intercept = np.zeros(1)
    if spec.options.intercept:
        is_likelihood = spec.family.likelihood == spec.family.loss
        outcome = spec.outcome if is_likelihood else replace(spec.outcome, family=family_named(spec.family.name))
        null = Spec(replace(spec.schema, features=()), outcome, FitOptions(penalty=0), spec.weighting, final=False)
        intercept = estimate_unpenalised(EncodedRows(rows, null), None, null).scorer.coefficients[:, 0]

    def block_deviance(block: Rows) -> float:
        scores = block.features.with_offset(np.full((len(block.y), spec.scores), intercept))
        return float(block.weights @ spec.family.likelihood_sums(spec.scored(block, scores))[0] ** 2)

    return rows.reduce(block_deviance)


def coefficient_table(
    outcome: Outcome,
    scorer: Scorer,
    reference: int | None,
    inference: Inference | None = None,
    dropped: Sequence[tuple[str, str]] = (),
) -> list[dict[str, Any]]:
    """List for each class any intercept, and then the features in order. A dropped term has the estimate 0."""
    if scorer.output is not None:
        return []
    design = scorer.design
    family = outcome.family
    order = {name: rank for rank, name in enumerate(design.groups)}
    owners = [-1] * design.intercept + [order[name] for name in design.owners]
    terms: list[tuple[int, str, int | None]] = list(zip(owners, design.names, range(design.width), strict=True))
    ranks = design.ranks(scorer.coefficients)
    terms = [terms[index] for index in np.argsort(ranks, kind="stable").tolist() if ranks[index] >= 0]
    terms += [(order[owner], name, None) for owner, name in dropped]
    terms.sort(key=lambda term: term[0])
    terms = terms if family.shows_intercept else terms[1:]
    positive = None if outcome.positive is None else outcome.classes[outcome.positive]
    # Where all the classes can move together, a coefficient is no ratio until one of them is the reference.
    ratio_name = None if family.loss.shift_invariant and reference is None else family.ratio_name
    blank = {"estimate": 0.0, "std_error": None, "statistic": None, "p_value": None}
    table = []
    for score, label in enumerate(outcome.classes if family.score_per_class else [positive]):
        columns = {"estimate": scorer.stated[score].tolist()}
        if inference is not None and score != reference:
            columns |= {name: values[score].tolist() for name, values in inference.columns.items()}
        for _, name, index in terms:
            entry: dict[str, Any] = {"term": name, "class": label, **blank}
            if index is None:
                table.append(entry | {"interval": None, "dropped": True})
                continue
            entry |= {key: values[index] for key, values in columns.items()}
            entry["interval"] = [entry.pop("lower"), entry.pop("upper")] if "lower" in entry else None
            table.append(entry if ratio_name is None else _with_ratio(entry, ratio_name))
    return table


def _with_ratio(entry: dict[str, Any], name: str) -> dict[str, Any]:
    values = (entry["estimate"], *(entry["interval"] or ()))
    ratio, *limits = (float(np.exp(value)) if value < 709 else None for value in values)
    return entry | {name: ratio, f"{name}_interval": limits or None}


def network_layers(scorer: Scorer) -> dict[str, Any]:
    return {
        "hidden_units": len(scorer.coefficients),
        "activation": scorer.activation,
        "terms": scorer.design.names,
        "hidden_weights": scorer.stated,
        "output_weights": scorer.output,
    }


def with_served_intercepts(state: ModelState) -> ModelState:
    """State any correction for prevalence in the report's `repair` and, if it can be, add it to the intercepts.

    It can be where it is the only repair, of scores that are the logits. It replaces any that the table has now.
    """
    calibrator, scorer, outcome = state.calibrator, state.scorer, state.outcome
    report, served = state.report, None
    moves = np.zeros(1) if state.intercept_shift is None else -state.intercept_shift
    if calibrator is not None and calibrator.prevalence is not None:
        shift = np.log(calibrator.prevalence / calibrator.base_rates)
        if outcome.score_count == 1:
            shift = shift[[outcome.positive or 0]] - shift[1 - (outcome.positive or 0)]
        else:
            reference = report["reference_class"]
            shift -= shift.mean() if reference is None else shift[outcome.classes.index(reference)]
        is_linear = scorer is not None and scorer.design.intercept and scorer.output is None and scorer.tau is None
        in_intercept = calibrator.method == "none" and is_linear and outcome.family.linear_logits
        stated = {
            "prevalence_shift": float(shift[0]) if len(shift) == 1 else shift.tolist(),
            "shift_in_intercept": bool(in_intercept),
        }
        report = report | {"repair": report["repair"] | stated}
        if in_intercept:
            moves, served = moves + shift, shift
    table = list(report["coefficients"])
    if moves.any():
        for index, move in zip(range(0, len(table), len(table) // len(moves)), moves.tolist(), strict=True):
            table[index] = plain(_moved(table[index], move, outcome.family.ratio_name))
    return replace(state, report=report | {"coefficients": table}, intercept_shift=served)


def _moved(entry: dict[str, Any], move: float, ratio_name: str | None) -> dict[str, Any]:
    """Move an intercept's entry. Its standard error stays, and its test is Wald's."""
    entry = entry | {"estimate": entry["estimate"] + move}
    if entry["interval"] is not None:
        entry["interval"] = [end + move for end in entry["interval"]]
    if entry["statistic"] is not None and entry["std_error"]:
        entry["statistic"] = entry["estimate"] / entry["std_error"]
        entry["p_value"] = float(two_sided(entry["statistic"], entry.get("df")))
    return _with_ratio(entry, ratio_name) if ratio_name is not None and ratio_name in entry else entry


_EVENTS_A_TERM = 10
"""The usual rule for maximum likelihood. A penalised model gets by on a fifth of that."""


def _warnings(fit: ScoredFit, training: dict[str, Any], validation: dict[str, Any] | None) -> Iterator[Notice]:
    spec, estimate = fit.spec, fit.estimate
    yield from estimate.notices
    solution = estimate.solution
    if not solution.converged:
        way_out = "try solver=auto" if spec.options.solver != "auto" else "try a larger penalty"
        message = (
            f"{solution.solver} stopped after {counted(len(solution.history), 'iteration')} with a scaled gradient "
            f"of {solution.optimality:.1e}, short of the optimum; {way_out}"
        )
        yield Notice("not_converged", message)
    if estimate.dropped:
        message = (
            f"{listed((term for _, term in estimate.dropped), 20)}: constant, or given exactly by earlier terms, "
            "and so dropped; exclude leaves such columns out"
        )
        yield Notice("collinear", message, estimate.dropped[0][0])
    if estimate.penalty and not fit.is_sampled:
        yield from copied_columns(fit.trained.among, estimate.scorer.design)
    if estimate.inference is None and not any(n.code in ("no_standard_errors", "collinear") for n in estimate.notices):
        yield Notice("no_standard_errors", f"there are no standard errors or p-values: {_why_no_inference(spec)}")
    if spec.outcome.classes:
        yield from _few_events(fit)
    if fit.is_sampled:
        yield _sampled(fit)
    if validation is not None:
        yield from _overfitting(training, validation)


def _sampled(fit: ScoredFit) -> Notice:
    options = fit.spec.options
    count = len(fit.spec.outcome.classes)
    figures = "quartiles of residuals, the medians of columns with no gaps"
    if not count:
        figures += ", the width and the coverage of intervals" + ", the tenths" * fit.spec.family.has_log_link
    elif count > 2:
        repaired = options.calibrate != "none" or options.prevalence is not None
        figures += ", the repair, its metrics and its calibration" if repaired else ", the AUC, the average precision"
    message = (
        f"the coefficients use all the rows, but these come from a sample of {counted(len(fit.trained.y), 'row')}: "
        f"{figures}, and plots"
    )
    return Notice("sampled", message)


def _why_no_inference(spec: Spec) -> str:
    if spec.options.hidden_units:
        return "the weights of a hidden layer are not unique"
    if spec.family.normalises_scores:
        return "normalised logits leave the size of the coefficients nearly free"
    is_chosen = any(request.kind.is_chosen for request in spec.requests)
    way_out = "" if spec.options.strength == 0 or is_chosen else "; penalty=0 gives them"
    return f"a penalty biases the estimates towards 0, so the usual ones would mislead{way_out}"


def _few_events(fit: ScoredFit) -> Iterator[Notice]:
    spec, estimate, totals = fit.spec, fit.estimate, fit.class_totals
    if spec.weighting.kind == "sampling":  # The effective number of each class.
        weights, y = fit.trained.weights, fit.trained.y
        totals = np.round((weights @ y) ** 2 / np.maximum(weights**2 @ y, 1e-300))
    terms = int(estimate.scorer.design.kept.sum())
    wanted = _EVENTS_A_TERM * terms if estimate.penalty == 0 else np.clip(_EVENTS_A_TERM / 5 * terms, 10, 100)
    count = totals.min()
    shortage = f"the class {quote(spec.outcome.classes[int(totals.argmin())])} has only {count:g} rows"
    if spec.family.is_censored:
        count = totals[1]
        shortage = f"there are only {count:g} events"
    elif spec.family.is_ordered:  # All the cuts share the slopes, so the most even one counts.
        below = np.cumsum(totals)
        count = np.minimum(below, below[-1] - below).max()
        shortage = f"every cut between the grades has at most {count:g} rows on one side"
    if count < wanted:
        message = (
            f"{shortage} for {counted(terms, 'term')}, so the estimates are unstable; use more rows or fewer features"
        )
        yield Notice("few_events", message + (", or penalty=auto" if estimate.penalty == 0 else ""))


def _overfitting(training: dict[str, Any], validation: dict[str, Any]) -> Iterator[Notice]:
    """Warn of a gap between training and held-out rows that is large both in itself and beside the loss."""
    if "log_loss" in training:
        name = "log_loss"
        gap = validation["log_loss"] - training["log_loss"]
        wide = gap > 0.1 and gap > 0.25 * training["log_loss"]
    else:
        name = "r_squared"
        gap = training["r_squared"] - validation["r_squared"]
        wide = gap > 0.1 and validation["rmse"] > 1.1 * training["rmse"]
    if wide:
        message = (
            f"{name} is {training[name]:.3g} on the training rows but {validation[name]:.3g} on held-out ones; "
            "trust the second, and consider more rows, fewer features or a larger penalty"
        )
        yield Notice("overfitting", message)
