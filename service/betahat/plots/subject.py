"""A version as its plots and its report see it, and what they take for granted of an uploaded one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from betahat.plots.names import label, labels
from betahat.plots.wording import class_names
from betahat_models.core.container import listed_array, require
from betahat_models.core.declared import conflict
from betahat_models.core.documents import plain
from betahat_models.core.errors import Limits, OptionError, counted, quote, suggestion
from betahat_models.families.family import Family
from betahat_models.model.predictor import ModelState
from betahat_models.options import AdjustOptions, MonitorOptions
from betahat_models.plot_data.content import Scores, Summaries, read_summaries, write_summaries
from betahat_models.schema.features import Feature
from betahat_models.schema.outcome import class_index
from betahat_models.schema.roles import Offset
from betahat_models.tables import Cell, fold

REFIT = "This version was stored without summaries of its training rows; fit it again"
_SOURCES = {
    "cross_validation": "{} out of sample, by cross-validation",
    "holdout": "{} out of sample, held out",
    "training": "{} in sample: none was held out",
}


@dataclass(frozen=True)
class Subject:
    model: str
    version: int
    state: ModelState
    limits: Limits
    has_outcomes: Callable[[], bool]
    monitor: Callable[[MonitorOptions], dict[str, Any]]
    picked: int | None = None
    """The one class that was asked for, if one was."""

    def of_class(self, wanted: Cell | None) -> "Subject":
        if wanted is None:
            return self
        if not (classes := self.state.outcome.classes):
            raise conflict(f"this {self.family.name} model has no classes; leave out positive_class")
        return replace(self, picked=class_index(classes, wanted, "positive_class"))

    @property
    def focus(self) -> int | None:
        """The class whose probability is drawn, unless there are several or none."""
        return self.state.outcome.positive if self.picked is None else self.picked

    def title(self, what: str) -> str:
        return f"{what} of {label(self.model, 30)}:{self.version}"

    @property
    def report(self) -> dict[str, Any]:
        return self.state.report | {"reference_levels": self.state.reference_levels}

    @property
    def family(self) -> Family:
        return self.state.outcome.family

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return () if self.state.scorer is None else self.state.scorer.design.schema.offsets

    @cached_property
    def summaries(self) -> Summaries:
        return read_summaries(self.state)

    @property
    def way_to_summaries(self) -> str:
        return "This version has seen no features; validate it on labelled rows" if self.state.is_imported else REFIT

    @cached_property
    def scores(self) -> Scores:
        """A classifier's rankings. One of an earlier release has none stored, but has the scores to make them from."""
        from betahat_models.plot_data.building import scores_of

        return self.summaries.scores or scores_of(self.state)

    @property
    def is_recalibrated(self) -> bool:
        return self.state.report.get("recalibrated_from") is not None

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The metrics of what this version serves, on the rows that it was judged on."""
        from betahat_models.evaluation.metrics import classification_metrics

        state = self.state
        stored = self.state.report["metrics"]
        # The training metrics of a recalibrated version are those of the version that it came from.
        judged = stored["validation"] or (None if self.is_recalibrated and state.calibrator else stored["training"])
        return dict(judged or plain(classification_metrics(state.held_out_sample(AdjustOptions()), state.threshold)))

    def rows(self, count: int, source: str | None = None) -> str:
        """Say which rows a figure is of. Without a `source`, they are those that this version was judged on."""
        if source is None:
            return self.qualified_rows(count) or self.rows(count, self.state.held_out.source)
        if source != "training" and self.state.report["validation"].get("out_of_time"):
            return f"{counted(count, 'row')} out of sample and out of time"
        if source == "cross_validation" and self.is_recalibrated:  # Its report no longer says how the fit was split.
            return f"{counted(count, 'row')} out of sample"
        return _SOURCES.get(source, "{}, as they were sent").format(counted(count, "row"))

    def qualified_rows(self, count: int) -> str | None:
        """Say which rows this version was judged on, if their `source` alone would mislead.

        It is `cross_validation` for spans of time too, and where only a calibrator was cross-validated.
        """
        source = self.state.held_out.source
        refitted = self.is_recalibrated and self.state.calibration["method"] != "none"
        if source == "cross_validation" and (refitted or self.state.scorer is None):
            return f"{counted(count, 'row')}, the calibrator cross-validated"
        return self.rows(count, source) if self.state.report["validation"].get("out_of_time") else None

    @property
    def weighting(self) -> str:
        """A sentence for a note, or nothing."""
        corrected = self.state.calibrator is not None and self.state.calibrator.prevalence is not None
        censored = " Rows whose outcome by the horizon is known are weighted to stand for the censored ones."
        return " Rows are weighted to the stated prevalence." * corrected + censored * self.family.is_censored

    def class_name(self, index: int, longest: int = 30) -> str:
        return class_names(self.state.report, longest)[index]

    def feature_name(self, index: int, longest: int = 40) -> str:
        name = self.features[index].name
        return labels([name], longest, among=(each.name for each in self.features.values()))[name]

    @property
    def target(self) -> str:
        return label(self.state.outcome.name or "y", 30)

    @cached_property
    def features(self) -> dict[int, Feature]:
        """The features by their indices in `Schema.indexed`, the most influential first."""
        if (scorer := self.state.scorer) is None:
            return {}
        features = scorer.design.schema.indexed
        return {index: features[index] for index in scorer.by_influence(self.summaries.deviations)}

    @cached_property
    def varying_numbers(self) -> dict[int, Feature]:
        return {index: each for index, each in self.features.items() if each.type != "text" and each.low < each.high}

    def index_of(self, name: str, option: str) -> int:
        """Find a feature by its name. An exact match wins, as it does for a column."""
        indices = {feature.name: index for index, feature in self.features.items()}
        alike = [index for known, index in indices.items() if fold(known) == fold(name)]
        if name not in indices and len(alike) != 1:
            detail = f"{option} names {quote(name)}, which is not a feature of this model{suggestion(name, indices)}"
            raise OptionError("unknown_column", detail)
        return indices[name] if name in indices else alike[0]


def drawable(state: ModelState) -> ModelState:
    """Check what the plots take for granted of an uploaded model, and keep only the checked summaries."""
    report = state.report
    count = len(state.outcome.classes)
    if state.evidence is None:
        measured = (report["fit"], report["validation"], *report["metrics"].values())
        require(state.is_imported and not any(measured), "the report of a model with no held-out rows")
        return state
    sides = [side for name in ("training", "validation") if (side := report["metrics"][name]) is not None]
    require(sides and all(("confusion" in side) == bool(count) for side in sides), "the kind of the metrics")
    for side in sides if count else ():
        listed_array(side["confusion"], "the confusion matrix", (count, count), 0, 1e50)
    require((report["fit"] is None) == (state.scorer is None or state.is_imported), "the report of the fit")
    require(report["validation"] is not None, "the report of the validation")
    if count:
        _check_calibration(state.calibration)
    else:
        _check_points(state.calibration["coverage"], "nominal")
    return state if state.summaries is None else replace(state, summaries=write_summaries(read_summaries(state)))


def _check_calibration(report: dict[str, Any]) -> None:
    filled = [entry for entry in report["bins"] if entry["count"]]
    _check_points(filled, "predicted")
    _check_shares([report["ece"], *report["ece_interval"]])
    _check_shares([end for point in report["curve"] for end in point.values()])
    for counts in (report["histogram"], [entry["count"] for entry in filled]):
        total = listed_array(counts, "a count of the calibration", (len(counts),), 0, 1e50).sum()
        require(total > 0, "the calibration")
    require(report["kind"] != "classwise" or all("class" in entry for entry in filled), "the class of a bin")


def _check_points(entries: list[dict[str, Any]], along: str) -> None:
    points = [(entry[along], entry["observed"], *(entry["observed_interval"] or [None])) for entry in entries]
    _check_shares([share for point in points for share in point])


def _check_shares(values: list[Any]) -> None:
    listed_array(values, "a share of the calibration", (len(values),), -1e-6, 1 + 1e-6)
