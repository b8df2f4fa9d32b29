"""Which of several models is better on the same rows: their metrics, the paired differences, and a verdict.

The verdict rests on one metric. Means are of all the rows, however many. Where those stream, the AUC, the concordance
and the ECE are of a sample.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from betahat_models.core.dataset import Dataset, boosts, uniform
from betahat_models.core.documents import finished, plain
from betahat_models.core.errors import Limits, Notice, OptionError, listed
from betahat_models.evaluation.differences import Difference, Metric, Totals, holm
from betahat_models.evaluation.paired import Lineup, Overview, Paired, about, read_paired
from betahat_models.evaluation.scoreboard import ClassBoard, QuantityBoard
from betahat_models.model.baseline import training_rows
from betahat_models.model.events import event_fields
from betahat_models.model.predictor import ModelState, Predictor
from betahat_models.options import CompareOptions
from betahat_models.rows.source import RowSource
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.tables import Table

_HIGHER_IS_BETTER = ("accuracy", "net_benefit", "auc", "concordance")
_WORDS = {
    "auc": "AUC", "ece": "ECE", "rmse": "RMSE", "mse": "mean squared error", "mae": "mean absolute error",
    "brier": "Brier score", "ranked_probability": "ranked probability score",
}  # fmt: skip
_CLEAR = 0.04
"""The adjusted p-value below which a difference decides. The tests are approximate, and this keeps them within 5%."""
_MATTERS = 0.02
"""Models that are shown to be within this share of the first one's metric are as good as each other."""
_ECE_MATTERS = 0.01
"""The ECE of a good model is near 0, so for it that margin is a percentage point."""
_DETECTABLE = 2.8
"""A difference of so many standard errors is found four times in five."""
_ROUNDING = 1e-9
"""Predictions or figures that differ by no more than this share are the same."""
_MOST_DRAWN_CELLS = 4_000_000


def compare(
    models: Sequence[tuple[str, Predictor]],
    table: Table | RowSource,
    outputs: ExternalPredictions | None,
    y: Any,
    options: CompareOptions,
    limits: Limits,
    fitted_on_these: Collection[str] = (),
) -> dict[str, Any]:
    """Compare named models on labelled rows. The caller may know of some that were `fitted_on_these`."""
    lineup = Lineup.of(models, options)
    source = RowSource.of(table)
    parts, rows = read_paired(lineup, source, outputs, y, options, limits, fitted_on_these)
    cells = len(lineup.models) * len(lineup.columns[0])
    most = rows.count if source.is_whole else min(source.sample_rows, _MOST_DRAWN_CELLS // cells)
    return comparison(lineup, parts, rows, options, most)


def comparison(
    lineup: Lineup,
    parts: Dataset[Paired],
    source: Overview,
    options: CompareOptions,
    most: int,
    doubt: str | None = None,
) -> dict[str, Any]:
    """Build the answer, from all the rows or a sample of about `most`. A `doubt` of the outcomes stops any verdict."""

    def board(rows: Paired) -> ClassBoard | QuantityBoard:
        if lineup.outcome.classes:
            return ClassBoard(lineup, rows, source.weighting, options.source)
        return QuantityBoard(lineup, rows, source.weighting, source.are_whole)

    is_sampled = source.count > most
    is_summed = is_sampled and not lineup.outcome.family.is_censored  # Weights for censoring need the rows together.

    def of_part(rows: Paired) -> tuple[list[Paired], dict[int | None, dict[str, Totals]]]:
        totals = {}
        for key in [None, *source.subgroups] if is_summed else []:
            members = rows if key is None else rows.take(rows.subgroups == key)
            if len(members.y):
                scores = board(members)
                cases = scores.cases
                totals[key] = {name: Totals.of(each, cases.weights, cases.draws) for name, each in scores.means.items()}
        return [_drawn(rows, source, most) if is_sampled else rows], totals

    def judge(rows: Paired, key: int | None, looks: int) -> _Judge:
        scores = board(rows)
        metrics = scores.metrics(totals.get(key, {}))
        return _Judge(scores, metrics, _primary(metrics, options), looks)

    with np.errstate(invalid="ignore", over="ignore"):  # A probability of 0 for a true class has an infinite loss.
        runs, totals = parts.reduce(of_part, lambda a, b: (a[0] + b[0], _merged(a[1], b[1])))
        rows = Paired.joined(runs)
        overall = judge(rows, None, 1)
        source = _with_repeated_figures(lineup, source, overall.metrics)
        whole = {"row_count": source.count} | overall.section(source.trained, doubt)
        subgroups = [
            {"group": label, "row_count": count}
            | judge(rows.take(rows.subgroups == key), key, len(source.subgroups)).section(source.trained, doubt)
            for key, (label, count) in source.subgroups.items()
        ]
    notices = list(source.notices)
    if is_sampled and (lineup.outcome.classes or rows.clusters is not None):
        sampled = "what groups add to the intervals is" if is_summed else "this comparison is"
        sampled = "the AUC, any concordance and the ECE are" if is_summed and lineup.outcome.classes else sampled
        notices.append(Notice("sampled", f"{sampled} measured on {len(rows.y):,} of the {source.count:,} rows"))
    if doubt is not None:
        notices.append(Notice("incomplete_outcomes", str(whole["verdict"])))
    if others := [part["group"] for part in subgroups if part["better"] not in (None, whole["better"])]:
        message = f"in {listed(others)} a model is better that is not so overall; see the verdicts of subgroups"
        notices.append(Notice("subgroup_differs", message))
    outcome = lineup.outcome
    report = {
        "source": options.source,
        "classes": outcome.classes or None,
        "positive_class": None if outcome.positive is None else outcome.classes[outcome.positive],
        **event_fields(outcome),
        "threshold": lineup.threshold,
        "weight_kind": source.weighting.reported_kind,
        **whole,
    }
    return finished(report | ({"subgroups": plain(subgroups)} if subgroups else {}), notices)


def _drawn(rows: Paired, source: Overview, most: int) -> Paired:
    """Draw a part's share of a sample that has enough of each class and subgroup, weighted to stand for all."""
    share = most / source.count
    chances = np.full(len(rows.y), share)
    for key, (_, count) in source.subgroups.items():
        chances[rows.subgroups == key] = max(most / len(source.subgroups) / count, share)
    chances = np.minimum(chances * boosts(source.class_sizes, share)[rows.y.argmax(axis=1)], 1.0)
    return rows._replace(weights=rows.weights / chances).take(uniform(rows.numbers, 0) < chances)


def _merged(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    shared = {key: {name: left[key][name] + right[key][name] for name in left[key]} for key in left.keys() & right}
    return left | right | shared


def _with_repeated_figures(lineup: Lineup, source: Overview, metrics: dict[str, Metric]) -> Overview:
    """Know the training rows of a model that has no fingerprint of them, by their giving its training figures."""
    trained, notices = list(source.trained), list(source.notices)
    for index, model in enumerate(lineup.models):
        known = model.report["metrics"]["training"] if isinstance(model, ModelState) else None
        if trained[index] is not None or not known or known["row_count"] != source.count:
            continue
        names = [name for name in ("log_loss", "rmse", "concordance") if known.get(name) and name in metrics]
        if any(math.isclose(known[name], metrics[name].values[index], rel_tol=_ROUNDING) for name in names):
            trained[index] = True
            notices.append(about(lineup.names[index], training_rows(1.0)))
    return replace(source, trained=trained, notices=notices)


def _primary(metrics: dict[str, Metric], options: CompareOptions) -> str:
    """Choose the metric of the verdict: the one asked for, or else the first that every model has a value of."""
    if options.metric is None:
        return next(name for name, metric in metrics.items() if np.isfinite(metric.values).all())
    if options.metric not in metrics:
        detail = f"these models have no {options.metric} in common; metric can be one of {listed(metrics, 20)}"
        raise OptionError("invalid_option", detail)
    return options.metric


@dataclass(frozen=True)
class _Judge:
    """Judges one set of rows."""

    board: ClassBoard | QuantityBoard
    metrics: dict[str, Metric]
    primary: str
    looks: int
    """How many sets of rows share the one chance of a false finding."""

    @property
    def names(self) -> Sequence[str]:
        return self.board.lineup.names

    @cached_property
    def alike(self) -> list[bool]:
        """Which models predict just what the first does."""
        lineup, predictions = self.board.lineup, self.board.rows.predictions
        return [
            (bool(lineup.outcome.classes) or model.outcome.family == lineup.outcome.family)
            and np.allclose(predictions[:, index], predictions[:, 0], rtol=_ROUNDING, atol=0)
            for index, model in enumerate(lineup.models)
        ]

    def section(self, trained: list[bool | None], doubt: str | None) -> dict[str, Any]:
        shortfall = self.board.shortfall
        later = range(1, len(self.names))
        differences = {(index, name): self._difference(name, index) for index in later for name in self.metrics}
        main = {index: differences[index, self.primary] for index in later}
        differences = {key: self.metrics[key[1]].as_published(each) for key, each in differences.items()}
        p_values = np.array([difference.p_value for difference in main.values()])
        adjusted = dict(zip(later, holm(p_values * self.looks), strict=True))
        if shortfall is None and np.isnan(p_values).any():
            shortfall = f"the {self._words} cannot be tested on these rows"
        better = None
        if doubt is not None:
            status, verdict = "incomplete_outcomes", f"Incomplete outcomes: {doubt}."
        elif shortfall is not None:
            status, verdict = "too_few_rows", f"Too few rows to say: {shortfall}."
        else:
            status, better, verdict = self._verdict(main, adjusted, trained)
        return {
            "primary_metric": self.primary,
            "status": status,
            "better": None if better is None else self.names[better],
            "verdict": verdict,
            "models": [
                {
                    "model": name,
                    "trained_on_rows": trained[index],
                    "metrics": {key: metric.values[index] for key, metric in self.metrics.items()},
                    "calibration": self.board.calibrations[index],
                }
                for index, name in enumerate(self.names)
            ],
            "differences": [
                {
                    "model": self.names[index],
                    "metric": name,
                    "estimate": difference.estimate,
                    "interval": difference.interval,
                    "p_value": difference.p_value,
                    "higher_is_better": name in _HIGHER_IS_BETTER,
                }
                | ({"adjusted_p_value": adjusted[index]} if name == self.primary else {})
                for (index, name), difference in differences.items()
            ],
        }

    def _difference(self, name: str, index: int) -> Difference:
        metric = self.metrics[name]
        if self.alike[index] and math.isfinite(metric.values[0]):
            return Difference(0.0, 0.0)
        return metric.difference(index, 0)

    @property
    def _words(self) -> str:
        return _WORDS.get(self.primary, self.primary.replace("_", " "))

    def _gain(self, difference: Difference) -> float:
        return difference.estimate if self.primary in _HIGHER_IS_BETTER else -difference.estimate

    def _verdict(
        self, main: dict[int, Difference], adjusted: dict[int, float], is_trained: list[bool | None]
    ) -> tuple[str, int | None, str]:
        """Give the status, the index of any better model, and the sentence."""
        names = self.names
        clear = [index for index in main if adjusted[index] < _CLEAR]
        worse = [index for index in clear if self._gain(main[index]) < 0]
        winners = [index for index in clear if index not in worse and not is_trained[index]]
        trained = " and ".join(name for name, flag in zip(names, is_trained, strict=True) if flag)
        if winners or (len(worse) == len(main) and not is_trained[0]):
            rival = max(winners or worse, key=lambda index: self._gain(main[index]))
            best, beaten = (rival, names[:1]) if winners else (0, names[1:])
            sentences = [f"{names[best]} is better than {' and '.join(beaten)}: {self._finding(rival, main[rival])}."]
            if self._is_small(main[rival]):
                sentences.append("The difference is small, so other grounds may decide.")
            for index in winners:
                if index != best and self.metrics[self.primary].difference(index, best).p_value >= _CLEAR:
                    sentences.append(f"{names[index]} is better too, and these rows cannot tell it from {names[best]}.")
            if trained:
                sentences.append(f"These rows trained {trained}, whose figures are flattered.")
            return "better", best, " ".join(sentences)
        if trained:
            reason = f"these rows trained {trained}, which flatters any model"
            return "training_rows", None, f"Not a fair test: {reason}, so compare on fresh ones."
        status, sentence = self._undecided({index: main[index] for index in main if index not in worse})
        return status, None, sentence + "".join(f" {names[index]} is worse than {names[0]}." for index in worse)

    @property
    def _margin(self) -> float:
        return _ECE_MATTERS if self.primary == "ece" else _MATTERS * abs(self.metrics[self.primary].values[0])

    def _is_small(self, difference: Difference) -> bool:
        return bool(np.abs(difference.interval).max() <= self._margin)

    def _undecided(self, differences: dict[int, Difference]) -> tuple[str, str]:
        """Say whether models that show no clear difference are as good as each other, or the rows too few."""
        if all(self.alike[index] for index in differences):
            same = " and ".join(self.names[index] for index in differences)
            return "no_difference", f"No difference: {same} and {self.names[0]} predict the same for these rows."
        index, widest = max(differences.items(), key=lambda pair: np.abs(pair[1].interval).max())
        finding = self._finding(index, widest)
        if self._is_small(widest):
            return "no_difference", f"No difference that matters: {finding}, so choose on other grounds."
        times = (_DETECTABLE * widest.std_error / max(abs(widest.estimate), self._margin, 1e-100)) ** 2
        more = f"about {float(f'{min(max(times, 2), 1e6):.1g}'):,.0f} times as many"
        return "too_few_rows", f"Too few rows to say: {finding}, which could be chance, so compare again on {more}."

    def _finding(self, index: int, difference: Difference) -> str:
        values = self.metrics[self.primary].values
        lower, upper = self.metrics[self.primary].as_published(difference).interval
        return (
            f"the {self._words} of {self.names[index]} is {values[index]:.4g} against {values[0]:.4g} for "
            f"{self.names[0]}, a difference of {difference.estimate:+.2g} (between {lower:+.2g} and {upper:+.2g})"
        )
