"""Several models of one outcome, and rows that all of them have scored, in one order of the classes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from betahat_models.calibration.seen import as_classes
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, add
from betahat_models.core.errors import BetahatError, DataError, Limits, Notice, OptionError, listed, quote
from betahat_models.core.statistics import Weighting
from betahat_models.evaluation.labelled import Labelled, Labeller, Subgroups, by_model, read_labelled
from betahat_models.families.losses import log_softmax
from betahat_models.model.baseline import training_row_warnings, training_rows
from betahat_models.model.events import asked_of
from betahat_models.model.predictor import ModelState, Predictor
from betahat_models.options import AdjustOptions, CompareOptions
from betahat_models.rows.source import RowSource
from betahat_models.schema.columns import group_keys
from betahat_models.schema.external_predictions import ExternalPredictions
from betahat_models.schema.outcome import Outcome, class_index, match_class
from betahat_models.tables import Cell, Table

_MOST_MODELS = 10


@dataclass(frozen=True)
class Lineup:
    """The models of a comparison. The first is the one that the others are set against."""

    names: tuple[str, ...]
    models: tuple[Predictor, ...]
    """Each is of the event that the comparison is about."""
    outcome: Outcome
    """Whose classes, in their order, are those of the comparison."""
    columns: tuple[list[int], ...]
    """Where each model has those classes. A quantity has one column."""
    threshold: float | None
    adjust: AdjustOptions

    @staticmethod
    def of(given: Sequence[tuple[str, Predictor]], options: CompareOptions) -> "Lineup":
        """Check that the models predict the same thing, and settle the classes, the event and the threshold."""
        check_model_count(len(given))
        first_name, first = given[0]
        for name, model in given:
            if (subject := _subject(model.outcome)) != _subject(first.outcome):
                raise incomparable(f"{first_name} predicts {_subject(first.outcome)}, and {name} {subject}")
        family = first.outcome.family
        horizon = options.horizon or (family.horizon if family.is_censored else None)
        adjust = AdjustOptions(calibrated=options.calibrated, horizon=horizon, above=options.above)
        asked = []
        for name, model in given:
            with naming(name):
                asked.append((name, asked_of(model, adjust)))
        names, models = zip(*asked, strict=True)
        leader = next((index for index, model in enumerate(models) if model.outcome.family.is_ordered), 0)
        outcome = models[leader].outcome
        columns = tuple(_columns(names[leader], outcome, name, model.outcome) for name, model in asked)
        positive, threshold = _decision(models[0], options)
        outcome = replace(outcome, positive=None if positive is None else columns[0].index(positive))
        return Lineup(names, models, outcome, columns, threshold, adjust)

    def predictions(self, scores: list[Floats]) -> Floats:
        """Turn each model's logits into the logarithms of its served probabilities. A quantity's scores stay."""
        if not self.outcome.classes:
            return np.stack(scores, axis=1)
        logs = [log_softmax(model.served(each, self.adjust)) for model, each in zip(self.models, scores, strict=True)]
        return np.stack([each[:, columns] for each, columns in zip(logs, self.columns, strict=True)], axis=1)


def check_model_count(count: int) -> None:
    if not 2 <= count <= _MOST_MODELS:
        detail = f"models must name from 2 to {_MOST_MODELS} versions, as in models=risk:1,risk:2, and it has {count}"
        raise OptionError("invalid_option" if count else "missing_option", detail)


def incomparable(reason: str) -> OptionError:
    return OptionError("incomparable_models", f"these models cannot be compared: {reason}")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say in any error which model it is about."""
    try:
        yield
    except BetahatError as error:
        raise type(error)(error.code, f"{name}: {error.detail}", error.faults) from None


def _subject(outcome: Outcome) -> str:
    return "a time to an event" if outcome.family.is_censored else "a class" if outcome.classes else "a quantity"


def _columns(leader: str, shared: Outcome, name: str, outcome: Outcome) -> list[int]:
    """Find where an outcome has each of the shared classes."""
    if not shared.classes:
        return [0]
    columns = [index for label in shared.classes if (index := match_class(outcome.classes, label)) is not None]
    is_alike = len(set(columns)) == len(shared.classes) == len(outcome.classes)
    if not is_alike or (outcome.family.is_ordered and columns not in (sorted(columns), sorted(columns)[::-1])):
        kind = "grades" if is_alike else "classes"
        raise incomparable(f"{leader} has the {kind} {listed(shared.classes)}, and {name} {listed(outcome.classes)}")
    return columns


def _decision(first: Predictor, options: CompareOptions) -> tuple[int | None, float | None]:
    """Settle the positive class, among the first model's, and the threshold. By default both are that model's."""
    outcome = first.outcome
    if options.positive_class is None or outcome.positive is None:
        outcome.confirm_positive(options.positive_class)
        return outcome.positive, first.cutoff(options)
    positive = class_index(outcome.classes, options.positive_class, "positive_class")
    if options.cutoff is not None or first.threshold is None:
        return positive, options.cutoff
    return positive, first.threshold if positive == outcome.positive else 1 - first.threshold


class Paired(NamedTuple):
    """Labelled rows, with every model's predictions."""

    numbers: Integers
    """Of the rows, in the whole source."""
    subgroups: Integers
    """The key of each row's value of `by`."""
    clusters: Integers | None
    y: Floats
    weights: Floats
    draws: Floats
    predictions: Floats
    """(n, models, K), as `Lineup.predictions` gives them."""

    def take(self, rows: Integers | Mask) -> "Paired":
        return Paired(*(None if array is None else array[rows] for array in self))  # type: ignore[arg-type]

    @staticmethod
    def joined(runs: list["Paired"]) -> "Paired":
        if len(runs) == 1:
            return runs[0]
        columns = zip(*runs, strict=True)
        return Paired(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in columns))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Overview:
    """What one look at all the rows of a comparison shows. It holds no rows, so a part's function may hold it."""

    count: int
    weighting: Weighting
    subgroups: dict[int, tuple[Cell | None, int]]
    """The label and the number of rows of each key, in the order of a report."""
    class_sizes: Integers
    are_whole: bool
    """Whether every true value is a whole number."""
    trained: list[bool | None]
    """Whether the rows trained each model. None is where that cannot be told."""
    notices: list[Notice]


@dataclass(frozen=True)
class _Scored(Labelled):
    """The first model's rows, which are those of `each` too."""

    each: tuple[Labelled, ...] = ()


def read_paired(
    lineup: Lineup,
    source: RowSource,
    outputs: ExternalPredictions | None,
    y: Any,
    options: CompareOptions,
    limits: Limits,
    fitted_on_these: Collection[str],
) -> tuple[Dataset[Paired], Overview]:
    """Score a source's labelled rows by every model. A row that one of them refuses is an error that names it."""
    options = _with_shared_columns(lineup, source.header, y, options)
    has_calibrator = any(model.scorer is None for model in lineup.models)
    labellers = [
        by_model(model, source, None if has_calibrator and model.scorer is not None else outputs, y, options)
        for model in lineup.models
    ]
    is_whole = source.is_whole

    def label(table: Table) -> Labelled:
        each = []
        for name, labeller in zip(lineup.names, labellers, strict=True):
            with naming(name):
                each.append(labeller.label(table))
        return _on_shared_rows(lineup, each)

    def true_values(rows: Labelled) -> Floats:
        return as_classes(rows.outcome, rows.y)[:, lineup.columns[0]]

    def first_look(rows: Any) -> tuple[Any, ...]:
        overlaps = [
            np.array([known.tally(own.keys, own.weights) for known in labeller.fingerprints], np.uint64)
            for labeller, own in zip(labellers, rows.each, strict=True)
        ]
        y = true_values(rows)
        sizes = np.bincount(y.argmax(axis=1), minlength=y.shape[1])
        return Subgroups.of(rows, options.by, is_whole, limits)[1], sizes, np.count_nonzero(y % 1), overlaps

    whole = read_labelled(source, Labeller(labellers[0].outcome, label), options, first_look)
    subgroups, class_sizes, fractions, overlaps = reduce(add, whole.measures)
    weighting = whole.weighting

    def paired(rows: Any) -> Paired:
        groups = options.groups
        return Paired(
            rows.start + np.flatnonzero(rows.used),
            Subgroups.of(rows, options.by, is_whole, limits)[0],
            None if groups is None else group_keys(rows.table, groups, "groups", is_whole)[rows.used],
            true_values(rows),
            rows.weights,
            weighting.draws(rows.weights),
            lineup.predictions([own.scores for own in rows.each]),
        )

    trained: list[bool | None] = []
    notices = list(whole.notices)
    for name, model, labeller, tallies in zip(lineup.names, lineup.models, labellers, overlaps, strict=True):
        warnings = training_row_warnings(labeller.fingerprints, tallies)
        warnings = [training_rows(1.0)] if name in fitted_on_these else warnings
        trained.append(bool(warnings) if warnings or _knows_its_rows(model) else None)
        notices += [about(name, notice) for notice in warnings]
    labels = {key: (label, subgroups.counts[key]) for key, label in subgroups.labels(limits).items()}
    return whole.parts.map(paired), Overview(
        whole.count, weighting, labels, class_sizes, not fractions, trained, notices
    )


def _knows_its_rows(model: Predictor) -> bool:
    """Tell whether a model would recognise any of the rows that made it.

    One from elsewhere knows only its calibrator's, and rows that are all alike cannot be told from new ones.
    """
    if not isinstance(model, ModelState) or not model.was_fitted_here or not model.fingerprints:
        return False
    return all(known.chance < 1 for known in model.fingerprints)


def _with_shared_columns(lineup: Lineup, header: Table, y: Any, options: CompareOptions) -> CompareOptions:
    """Name the columns of the true values, so that every model reads the same ones."""
    chosen = {}
    outcomes = dict(zip(lineup.names, (model.outcome for model in lineup.models), strict=True))
    if y is None and options.target is None:
        chosen["target"] = _shared_column("target", {name: each.name for name, each in outcomes.items()})
    if options.paired is None:
        role = "event" if lineup.outcome.family.is_censored else "trials"
        chosen[role] = _shared_column(role, {name: each.paired for name, each in outcomes.items()})
    present: dict[str, Any] = {
        role: column for role, column in chosen.items() if column is not None and header.find(column) is not None
    }
    return replace(options, **present)


def _shared_column(role: str, of_models: dict[str, str | None]) -> str | None:
    users = {column: name for name, column in reversed(of_models.items()) if column is not None}
    if len(users) > 1:
        uses = " and ".join(f"{quote(column)} in {name}" for column, name in reversed(users.items()))
        raise incomparable(f"the {role} was {uses}; if those are one outcome, name its column here with {role}")
    return next(iter(users), None)


def _on_shared_rows(lineup: Lineup, each: list[Labelled]) -> _Scored:
    """Keep the rows in which every model finds a true value. Their codes for a gap may differ."""
    used = np.logical_and.reduce([rows.used for rows in each])
    each = [rows if np.array_equal(rows.used, used) else rows.take(used[rows.used]) for rows in each]
    truths = [as_classes(rows.outcome, rows.y)[:, columns] for rows, columns in zip(each, lineup.columns, strict=True)]
    for name, truth in zip(lineup.names, truths, strict=True):
        if not np.array_equal(truth, truths[0]):
            detail = f"{lineup.names[0]} and {name} read the true values as different classes; send one label a row"
            raise DataError("incomparable_models", detail)
    shared = [notice for notice in each[0].notices if all(notice in rows.notices for rows in each)]
    own = [
        about(name, notice)
        for name, rows in zip(lineup.names, each, strict=True)
        for notice in rows.notices
        if notice not in shared
    ]
    first = each[0]
    return _Scored(
        first.table, first.outcome, used, first.y, first.weights, first.scores, shared + own,
        features=first.features, each=tuple(each),
    )  # fmt: skip


def about(name: str, notice: Notice) -> Notice:
    """Say in a warning which model it is about."""
    return replace(notice, message=f"{notice.message} (for {name})")
