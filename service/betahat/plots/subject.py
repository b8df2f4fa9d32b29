"""A version, as its plots and its report see it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from betahat.plots.wording import label, quoted
from betahat_models.core.documents import plain
from betahat_models.core.errors import OptionError, counted, quote, suggestion
from betahat_models.core.limits import Limits
from betahat_models.families.family import Family
from betahat_models.model.state import ModelState
from betahat_models.options.scoring import AdjustOptions, MonitorOptions
from betahat_models.plot_data.content import Scores, Summaries
from betahat_models.plot_data.storage import read_summaries
from betahat_models.schema.features import Feature
from betahat_models.schema.offsets import Offset
from betahat_models.tables import fold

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

    def title(self, what: str) -> str:
        return f"{what} of {label(self.model, 30)}:{self.version}"

    @property
    def family(self) -> Family:
        return self.state.outcome.family

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return () if self.state.scorer is None else self.state.scorer.design.schema.offsets

    @cached_property
    def summaries(self) -> Summaries:
        return read_summaries(self.state)

    @cached_property
    def scores(self) -> Scores:
        """A classifier of an earlier release has none stored, but has the held-out scores that they are made from."""
        from betahat_models.plot_data.held_out import scores_of

        return self.summaries.scores or scores_of(self.state)

    @property
    def is_recalibrated(self) -> bool:
        return self.state.report.get("recalibrated_from") is not None

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """Of what this version serves, on the rows that it was judged on."""
        from betahat_models.evaluation.metrics import classification_metrics

        state, stored = self.state, self.state.report["metrics"]
        # The training metrics of a recalibrated version are those of the version that it came from.
        found = stored["validation"] or (None if self.is_recalibrated and state.calibrator else stored["training"])
        return dict(found or plain(classification_metrics(state.held_out_sample(AdjustOptions()), state.threshold)))

    def rows(self, count: int, source: str | None = None) -> str:
        """Which rows a figure is of. Without a `source`, they are those that this version was judged on."""
        source, own = source or self.state.held_out.source, source is None
        refitted = self.is_recalibrated and self.state.calibration["method"] != "none"
        if own and source == "cross_validation" and (refitted or self.state.scorer is None):
            return f"{counted(count, 'row')}, the calibrator cross-validated"
        return _SOURCES.get(source, "{}, as they were sent").format(counted(count, "row"))

    @property
    def weighting(self) -> str:
        """A sentence for a note, or nothing."""
        corrected = self.state.calibrator is not None and self.state.calibrator.prevalence is not None
        return " Rows are weighted to the stated prevalence." * corrected

    def class_name(self, place: int, longest: int = 30) -> str:
        return quoted(self.state.outcome.classes[place], longest)

    @property
    def target(self) -> str:
        return label(self.state.outcome.name or "y", 30)

    @cached_property
    def features(self) -> dict[int, Feature]:
        """By their places among the schema's numbers and then its texts, the most influential first."""
        if (scorer := self.state.scorer) is None:
            return {}
        features = scorer.design.schema.indexed
        return {place: features[place] for place in scorer.by_influence(self.summaries.deviations)}

    @cached_property
    def varying_numbers(self) -> dict[int, Feature]:
        return {place: each for place, each in self.features.items() if each.type != "text" and each.low < each.high}

    def place_of(self, name: str, option: str) -> int:
        """An exact match wins, as it does for a column."""
        places = {feature.name: place for place, feature in self.features.items()}
        alike = [place for own, place in places.items() if fold(own) == fold(name)]
        if name not in places and len(alike) != 1:
            detail = f"{option} names {quote(name)}, which is not a feature of this model{suggestion(name, places)}"
            raise OptionError("unknown_column", detail)
        return places[name] if name in places else alike[0]
