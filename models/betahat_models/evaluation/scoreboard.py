"""Every model's metrics on some paired rows, each in the form from which its differences are tested."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from betahat_models.calibration.ece import Bins, Events
from betahat_models.calibration.report import Origin, brief_headline, kind_of
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import as_seen, clustered, overdispersion
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import counted
from betahat_models.core.statistics import Weighting, effective_count
from betahat_models.evaluation.differences import (
    CalibrationError,
    Mean,
    MeanError,
    Metric,
    Ranking,
    RootMean,
    Totals,
    Units,
)
from betahat_models.evaluation.metrics import auc_influences, risk_order
from betahat_models.evaluation.paired import Lineup, Paired
from betahat_models.evaluation.ranking import concordance_influences, net_benefit
from betahat_models.families.glm import LogLinkGlm
from betahat_models.model.answers import decide
from betahat_models.options import BinningOptions

_FEWEST_ROWS = 20
_FEWEST_EVENTS = 10
_FEWEST_GROUPS = 5
"""With fewer than these, the variance of a difference is itself too unsure for a verdict to rest on."""
_LARGEST_ERROR = 1e50
"""An error counts as no larger, so that the square of its square is a number."""
_OF_DECISIONS = ("accuracy", "net_benefit")
_OWN_ERRORS = {"squared error": "mse", "absolute error": "mae"}


@dataclass(frozen=True)
class QuantityBoard:
    """Scores predictions of a quantity."""

    lineup: Lineup
    rows: Paired
    weighting: Weighting
    are_whole: bool
    """Whether all the true values are whole numbers, in the other parts of the source too."""

    @cached_property
    def means(self) -> dict[str, Floats]:
        """Give the values (n, models) of the metrics that are means over `cases`, the usual primary one first.

        Deviances of different families are in different units. So all the models get that of the family whose
        variance grows slowest, which is the one that assumes least of the large values.
        """
        y, scores = self.rows.y, self.rows.predictions[:, :, 0]
        families = [model.outcome.family for model in self.lineup.models]
        errors = np.column_stack([family.mean(column) for family, column in zip(families, scores.T, strict=True)]) - y
        errors = np.minimum(np.abs(errors), _LARGEST_ERROR)
        own = {}
        glms = [family for family in families if isinstance(family, LogLinkGlm)]
        if len(glms) == len(families):
            judge = min(glms, key=lambda family: family.deviation(np.array(_LARGEST_ERROR)).item())
            own["deviance"] = judge.errors(y, scores, None)
            if self.are_whole and self.weighting.kind != "precision" and all(family.counts for family in glms):
                log_losses = [
                    family.errors(y, column[:, None], None) / 2 - family.saturated_log_likelihood(y)
                    for family, column in zip(glms, scores.T, strict=True)
                ]
                likelihood = {"log_loss": np.hstack(log_losses)}
                # Only the likelihood can tell families apart that give the same means.
                own = own | likelihood if len({family.name for family in glms}) == 1 else likelihood | own
        elif len({family.error_name for family in families}) == 1:
            name = families[0].error_name
            own[_OWN_ERRORS.get(name, name.replace(" ", "_"))] = families[0].errors(y, scores, None)
        own = {name: np.minimum(values, _LARGEST_ERROR**2) for name, values in own.items()}
        return own | {"mse": errors**2, "mae": errors}

    @property
    def cases(self) -> Paired:
        return self.rows

    def metrics(self, totals: dict[str, Totals]) -> dict[str, Metric]:
        units = _units(self.rows)
        means = {name: MeanError.of(values, units, totals.get(name)) for name, values in self.means.items()}
        means["mse"] = replace(means["mse"], is_squared=True)
        return {**means, "rmse": RootMean.of(means["mse"])}

    @property
    def calibrations(self) -> list[dict[str, Any] | None]:
        return [None] * len(self.lineup.models)

    @property
    def shortfall(self) -> str | None:
        """Why these rows are too few for a verdict, if they are."""
        rows = self.rows
        events = _worth(rows, rows.y[:, 0] != 0)
        if events < _FEWEST_EVENTS and any(model.outcome.family.has_log_link for model in self.lineup.models):
            return _too_few(rows) or _lack(events, "row", " above 0", _FEWEST_EVENTS)
        return _too_few(rows)


@dataclass(frozen=True)
class ClassBoard:
    """Scores probabilities. Censored rows are made up for by one set of weights, which all the models share."""

    lineup: Lineup
    rows: Paired
    weighting: Weighting
    source: str

    def _sample(self, logs: Floats) -> Sample:
        outcome, rows = self.lineup.outcome, self.rows
        return Sample(outcome.classes, outcome.positive, np.exp(logs), logs, rows.y, rows.weights, rows.draws)

    @cached_property
    def _seen(self) -> Sample:
        """The cases that were seen, with the models' mean probabilities."""
        logs = self.rows.predictions
        mean = self._sample(np.logaddexp.reduce(logs, axis=1) - np.log(logs.shape[1]))
        return as_seen(self.lineup.outcome, self.weighting, replace(mean, origins=np.arange(len(logs))))

    @cached_property
    def cases(self) -> Paired:
        seen = self._seen
        assert seen.origins is not None
        return self.rows.take(seen.origins)._replace(y=seen.y, weights=seen.weights, draws=seen.draws)

    @cached_property
    def _samples(self) -> list[Sample]:
        samples = []
        for logs in self.rows.predictions.transpose(1, 0, 2):
            p, kept = np.exp(logs), self._seen.origins
            follow_up = self._seen.follow_up and replace(self._seen.follow_up, probabilities=p, log_probabilities=logs)
            samples.append(
                replace(self._seen, probabilities=p[kept], log_probabilities=logs[kept], follow_up=follow_up)
            )
        return samples

    @cached_property
    def means(self) -> dict[str, Floats]:
        """Give the values (n, models) of the metrics that are means over `cases`, the usual primary one first."""
        each = [self._values(sample) for sample in self._samples]
        return {name: np.column_stack([values[name] for values in each]) for name in each[0]}

    def _values(self, sample: Sample) -> dict[str, Floats]:
        threshold = self.lineup.threshold
        errors = sample.probabilities - sample.y
        decided = decide(sample.probabilities, sample.positive, threshold)
        labels = sample.labels
        values = {"log_loss": sample.log_losses()}
        values["brier"] = np.square(errors).sum(axis=1) / (2 if len(sample.classes) == 2 else 1)
        if sample.is_ordered:
            values["ranked_probability"] = np.square(np.cumsum(errors, axis=1)[:, :-1]).mean(axis=1)
        values["accuracy"] = 1.0 * (decided == labels)
        if sample.positive is not None and threshold is not None and threshold < 1:
            events = labels == sample.positive
            values["net_benefit"] = (decided == sample.positive) * net_benefit(events, ~events, np.array(threshold))
        return values

    @cached_property
    def _design_effects(self) -> list[float]:
        """How many times as variable each model's errors are, for rows in groups and trials in rows."""
        samples = map(self._sample, self.rows.predictions.transpose(1, 0, 2))
        return [
            clustered(self.lineup.outcome, self.weighting, each, self.rows.clusters).design_effect for each in samples
        ]

    @cached_property
    def calibrations(self) -> list[dict[str, Any] | None]:
        calibrated = self.lineup.adjust.calibrated
        return [
            brief_headline(
                sample.with_design_effect(effect), Origin(self.source, model.method if calibrated else "none")
            )
            for model, sample, effect in zip(self.lineup.models, self._samples, self._design_effects, strict=True)
        ]

    def metrics(self, totals: dict[str, Totals]) -> dict[str, Metric]:
        cases = self.cases
        effect = 1.0
        if self.weighting.of_trials and cases.clusters is None:
            effect = max(
                overdispersion(self.weighting, self._sample(logs)) for logs in self.rows.predictions.transpose(1, 0, 2)
            )
        totals = {name: replace(each, products=each.products * effect) for name, each in totals.items()}
        units = _units(cases._replace(draws=cases.draws / effect))
        step = 0.0 if totals else 1 / effective_count(cases.weights, units.draws)
        metrics: dict[str, Metric] = {
            name: Mean.of(values, units, totals.get(name), step * (name in _OF_DECISIONS))
            for name, values in self.means.items()
        }
        metrics["auc"] = self._auc(units)
        orders = [order for sample in self._samples if (order := risk_order(sample)) is not None]
        if orders:
            values, influences = zip(*(concordance_influences(*order) for order in orders), strict=True)
            metrics["concordance"] = Metric(np.array(values), np.column_stack(influences), _units(self.rows))
        return metrics | {"ece": self._ece(units)}

    def _auc(self, units: Units) -> Ranking:
        weights = self.cases.weights
        labels = self.cases.y.argmax(axis=1)
        in_classes = weights[:, None] * (labels[:, None] == np.unique(labels))
        values = np.full(len(self._samples), np.nan)
        influences = np.full((len(weights), len(values)), np.nan)
        if in_classes.shape[1] > 1:
            for index, sample in enumerate(self._samples):
                values[index], _, influences[:, index], _ = auc_influences(sample)
        is_plain = units.clusters is None and np.ptp(weights / units.draws) == 0
        units = units._replace(shares=in_classes / in_classes.sum(axis=0))
        return Ranking(values, influences * weights[:, None], units, bool(is_plain))

    def _ece(self, units: Units) -> CalibrationError:
        usual = BinningOptions()
        bins = []
        for sample, effect in zip(self._samples, self._design_effects, strict=True):
            cases = replace(sample, follow_up=None).with_design_effect(effect)
            bins.append(Bins.of(cases, Events.of(cases, *kind_of(cases, usual)), usual.bins, usual.binning))
        values = [headline["ece"] for headline in self.calibrations if headline is not None]
        return CalibrationError.of(np.array(values), bins, units)

    @property
    def shortfall(self) -> str | None:
        """Why these rows are too few for a verdict, if they are.

        Events that a model expected are evidence too, when they do not come.
        """
        if self._seen.follow_up is not None and self._seen.follow_up.shortfall:
            return self._seen.follow_up.shortfall
        cases = self.cases
        commonest = self._seen.base_rates.argmax()
        shares = [cases.y, *(sample.probabilities for sample in self._samples)]
        events = max(_worth(cases, 1 - each[:, commonest]) for each in shares)
        if events < _FEWEST_EVENTS:
            seen = _worth(cases, 1 - cases.y[:, commonest])
            return _too_few(cases) or _lack(seen, "row", " outside the commonest class", _FEWEST_EVENTS)
        return _too_few(cases)


def _numbered(clusters: Integers | None) -> Integers | None:
    return None if clusters is None else np.unique(clusters, return_inverse=True)[1]


def _units(rows: Paired) -> Units:
    return Units((rows.weights / rows.weights.sum())[:, None], rows.draws, _numbered(rows.clusters))


def _worth(rows: Paired, shares: Any) -> float:
    """Count how many rows of equal weight these shares of the rows are worth."""
    weights = rows.weights * shares
    return float(weights.sum() ** 2 / max(weights @ (rows.weights / rows.draws), 1e-300))


def _too_few(rows: Paired) -> str | None:
    if (count := _worth(rows, 1.0) + 1e-9) < _FEWEST_ROWS:
        return _lack(count, "row", "", _FEWEST_ROWS)
    if rows.clusters is not None and (count := len(np.unique(rows.clusters))) < _FEWEST_GROUPS:
        return _lack(count, "group", "", _FEWEST_GROUPS)
    return None


def _lack(count: float, noun: str, which: str, least: int) -> str:
    return f"the evidence amounts to {counted(int(count + 1e-9), noun)}{which}, and a verdict needs at least {least}"
