"""The plots that there are, and why a version may lack one."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from betahat.errors import ConflictError, NotFoundError
from betahat.plots.options import BoundaryOptions, ClassOptions, CoefficientOptions, FeatureOptions
from betahat.plots.subject import Subject
from betahat_models.core.declared import Options, conflict
from betahat_models.core.errors import BetahatError, OptionError, listed, quote
from betahat_models.model.predictor import NOT_VALIDATED
from betahat_models.options import DecisionOptions, MonitorOptions, StoredCalibrationOptions

Need: TypeAlias = Callable[[Subject], BetahatError | None]


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    about: str
    module: str
    """It has a function of the plot's name, which takes a subject and the options."""
    options: type[Options] = Options
    needs: tuple[Need, ...] = ()
    needs_evidence: bool = True

    def obstacle(self, subject: Subject) -> BetahatError | None:
        if self.needs_evidence and subject.state.evidence is None:
            return OptionError("not_validated", NOT_VALIDATED)
        return next((error for need in self.needs if (error := need(subject)) is not None), None)

    def draw(self, subject: Subject, given: Mapping[str, Any]) -> bytes:
        from betahat.plots.style import styled

        if (error := self.obstacle(subject)) is not None:
            raise error
        known = self.options.annotations()
        if foreign := [name for name, value in given.items() if name not in known and value is not None]:
            takes = listed(known, 20) or "no options"
            raise conflict(f"the plot {self.name} has no {quote(foreign[0])}; it takes {takes}")
        options = self.options.of({name: value for name, value in given.items() if name in known})
        with styled():
            return bytes(getattr(importlib.import_module(f"betahat.plots.{self.module}"), self.name)(subject, options))


def _unless(holds: Any, reason: str) -> BetahatError | None:
    return None if holds else OptionError("plot_not_applicable", reason)


def _classes(subject: Subject) -> BetahatError | None:
    reason = f"this is a {subject.family.name} model, which has no classes or probabilities; see the plot residuals"
    return _unless(subject.state.outcome.classes, reason)


def _two_classes(subject: Subject) -> BetahatError | None:
    count = len(subject.state.outcome.classes)
    return _unless(count == 2, f"a threshold decides between two classes, and this model has {count}")


def _totals(subject: Subject) -> BetahatError | None:
    reason = f"totals by tenths are kept for counts and amounts, and this {subject.family.name} model has none"
    return _unless(subject.state.calibration.get("tenths"), reason)


def _times(subject: Subject) -> BetahatError | None:
    if not subject.family.is_censored:
        return _unless(False, f"this is a {subject.family.name} model, which has no times to an event")
    return _unless(subject.family.has_other_horizons, "this equation has a baseline for one horizon, and so no curve")


def _grades(subject: Subject) -> BetahatError | None:
    return _unless(subject.family.is_ordered, f"this is a {subject.family.name} model, which has no ordered grades")


def _scores(subject: Subject) -> BetahatError | None:
    reason = "this is a calibrator of another model's probabilities, so it has no features, coefficients or fit"
    return _unless(subject.state.scorer, reason)


def _fitted(subject: Subject) -> BetahatError | None:
    return _scores(subject) or _unless(not subject.state.is_imported, "this model was fitted elsewhere")


def _ranges(subject: Subject) -> BetahatError | None:
    reason = "this version has seen no features, so their ranges are unknown; /recalibrate on labelled rows gives them"
    return _unless(not subject.state.is_imported or subject.summaries.profiles is not None, reason)


def _coefficients(subject: Subject) -> BetahatError | None:
    scorer = subject.state.scorer
    assert scorer is not None
    reason = "the weights of a hidden layer are not unique, and mean nothing one by one; see the plot feature"
    return _unless(scorer.output is None, reason) or _unless(scorer.design.kept.any(), "it has only an intercept")


def _a_feature(subject: Subject) -> BetahatError | None:
    return _unless(subject.features, "this model has no features")


def _two_numbers(subject: Subject) -> BetahatError | None:
    count = len(subject.varying_numbers)
    reason = f"it takes two number features that vary, and this model has {count}; see the plot feature"
    return _unless(count >= 2, reason)


def _residuals(subject: Subject) -> BetahatError | None:
    if subject.state.outcome.classes:
        return _unless(False, "residuals are a regression's; for a classifier, see the plot reliability")
    if subject.summaries.profiles is None:
        detail = "this version was stored without summaries of its residuals; fit it again with /fit to get them"
        return ConflictError("no_summaries", detail)
    return _unless(subject.summaries.residuals, "it takes 20 held-out rows, since residuals are kept only in groups")


def _penalties(subject: Subject) -> BetahatError | None:
    path = subject.state.report["validation"]["penalty_path"]
    reason = "only one penalty was tried; a fit with penalty=auto tries a path of them"
    if subject.is_recalibrated:
        reason = "a recalibration tries no penalties; see the version that was fitted"
    tried = {step["penalty"] for step in path if step["penalty"] > 0 and step["loss"] is not None}
    return _unless(len(tried) > 1, reason)


def _iterations(subject: Subject) -> BetahatError | None:
    fit = subject.state.report["fit"]
    return _unless(len(fit["loss_by_iteration"]) > 1, f"the solver {fit['solver']} took a single step")


def _outcomes(subject: Subject) -> BetahatError | None:
    detail = "this version has no recorded outcomes yet; predict with record=true, then POST /outcomes"
    return None if subject.has_outcomes() else ConflictError("no_outcomes", detail)


# fmt: off
PLOTS = {plot.name: plot for plot in (
    Plot("reliability", "Reliability", "What happened against what was predicted, or how often intervals held.",
         "reliability", StoredCalibrationOptions),
    Plot("tenths", "Observed against expected", "The true total beside the predicted one, by tenths of the prediction.",
         "groups", Options, (_totals,)),
    Plot("survival", "Survival by risk group", "The predicted share with no event yet, beside Kaplan–Meier's.",
         "groups", Options, (_times,)),
    Plot("grades", "Probabilities of the grades", "Each grade's probability as the score rises, beside its true share.",
         "groups", Options, (_grades,)),
    Plot("roc", "ROC curve", "The share of a class that is found, against the share of the rest that is flagged.",
         "classification", ClassOptions, (_classes,)),
    Plot("precision_recall", "Precision and recall", "How many of the flagged rows are right, as more are found.",
         "classification", ClassOptions, (_classes,)),
    Plot("confusion", "Confusion matrix", "The rows of each true class, by the class that was predicted.",
         "classification", Options, (_classes,)),
    Plot("score_density", "Scores by class", "The probabilities that the rows of each class were given.",
         "classification", ClassOptions, (_classes,)),
    Plot("cost", "Cost by threshold", "The mean cost of errors at each threshold.",
         "classification", DecisionOptions, (_classes, _two_classes)),
    Plot("net_benefit", "Net benefit", "The gain from acting on the model, beside acting on every row or on none.",
         "classification", DecisionOptions, (_classes, _two_classes)),
    Plot("residuals", "Residuals", "The errors by prediction, and their distribution beside the normal one.",
         "fitting", Options, (_residuals,)),
    Plot("coefficients", "Coefficients", "The largest coefficients, with their intervals where the fit gives them.",
         "fitting", CoefficientOptions, (_scores, _coefficients), needs_evidence=False),
    Plot("feature", "Effect of a feature", "The model's answer along one feature, with where the rows lie.",
         "feature", FeatureOptions, (_scores, _a_feature, _ranges)),
    Plot("boundary", "Two features", "The model's answer over two features, with its decision boundary.",
         "boundary", BoundaryOptions, (_scores, _two_numbers, _ranges)),
    Plot("penalty_path", "Penalty path", "The held-out loss and the coefficients at each penalty that was tried.",
         "fitting", Options, (_fitted, _penalties)),
    Plot("loss", "Loss by iteration", "The objective after each of the solver's steps.",
         "fitting", Options, (_fitted, _iterations)),
    Plot("live_calibration", "Live calibration", "Calibration on recorded outcomes, by window of time.",
         "reliability", MonitorOptions, (_outcomes,), needs_evidence=False),
)}
# fmt: on


def plot_named(name: str) -> Plot:
    """Find a plot. A hyphen does for an underscore, as it often does in an address."""
    if (plot := PLOTS.get(name.replace("-", "_"))) is None:
        raise NotFoundError("plot_not_found", f"there is no plot {quote(name)}; the plots are {listed(PLOTS, 20)}")
    return plot
