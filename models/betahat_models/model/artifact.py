"""A model as one file, and back. Reading trusts nothing: every type, shape and range is checked."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from betahat_models.calibration.calibrator import Calibrator
from betahat_models.calibration.isotonic import CERTAIN
from betahat_models.calibration.report import HEADLINE
from betahat_models.core.arrays import Floats
from betahat_models.core.intervals import Covariance
from betahat_models.core.weights import Weighting, WeightKind
from betahat_models.families.family import Family
from betahat_models.families.registry import FAMILIES, LossName, matching
from betahat_models.model import version_1
from betahat_models.model.answers import headline, identity, offset_columns
from betahat_models.model.baseline import EDGES, MAX_FEATURES, MAX_LEVELS, Baseline
from betahat_models.model.container import (
    SOURCES,
    SUMMARIES,
    any_failure_as_damage,
    choice,
    damaged,
    distinct_indices,
    listed_array,
    number,
    pack,
    require,
    unpack,
)
from betahat_models.model.fingerprint import SLOTS, Fingerprint
from betahat_models.model.scorer import Scorer
from betahat_models.model.state import HeldOut, ModelState
from betahat_models.options.fitting import Activation
from betahat_models.options.scoring import Method
from betahat_models.schema.features import Feature, FeatureType, Schema
from betahat_models.schema.offsets import Offset, OffsetRole
from betahat_models.schema.outcome import Outcome
from betahat_models.tables import cell_text
from betahat_models.tables.marks import MOST_MARKS, GapMark
from betahat_models.tables.notation import DATE_ORDERS
from betahat_models.terms.design import Design
from betahat_models.terms.registry import KINDS
from betahat_models.terms.term import Term

_MOST_PADDING = 2**25
"""Scoring gives each dropped column a coefficient of 0 for each score. No file may ask for more of those."""


def dump(state: ModelState) -> bytes:
    family = state.outcome.family
    outcome = state.outcome
    held = state.held_out
    calibrator = state.calibrator
    spread = state.spread
    arrays: dict[str, Floats | None] = {
        "base_rates": state.base_rates,
        "held_out/weights": held.weights,
        "held_out/y": held.y,
        "held_out/scores": held.scores,
        "held_out/repaired": held.repaired,
    }
    model: dict[str, Any] = {
        "outcome": vars(outcome) | {"family": family.name, "loss": family.loss_name, "settings": vars(family)},
        "fingerprints": [
            vars(each) | {"total": f"{each.total:x}", "marks": each.marks.hex()} for each in state.fingerprints
        ],
        "threshold": state.threshold,
        "held_out": {"source": held.source, "row_count": held.row_count, **vars(held.weighting)},
        "scorer": None if state.scorer is None else _scorer_entry(state.scorer, arrays),
        "calibrator": None,
        "spread": None,
    }
    if calibrator is not None:
        model["calibrator"] = {
            "method": calibrator.method,
            "slope": calibrator.slope,
            "floor": calibrator.floor,
            "on_log_odds": calibrator.on_log_odds,
        }
        arrays |= {f"calibrator/{name}": getattr(calibrator, name) for name in ("base_rates", "offsets", "prevalence")}
        arrays |= {f"calibrator/curves/{index}": curve for index, curve in enumerate(calibrator.curves)}
    if spread is not None:
        model["spread"] = {"df": spread.df, "residual_sd": spread.residual_sd, "robust_df": spread.robust_df}
        arrays["spread/root"] = spread.root
    documents: dict[str, Any] = {"model": model, "report": state.report, "calibration": state.calibration}
    if (baseline := state.baseline) is not None:
        # A document, which a reader that does not know it passes over, where it would refuse an array.
        documents["baseline"] = {
            "row_count": baseline.row_count,
            "information": baseline.information,
            "levels": [codes.tolist() for codes in baseline.levels],
            **{name: getattr(baseline, name).tolist() for name in ("numbers", "edges", "texts", "shares", "residuals")},
        }
    if state.summaries is not None:
        documents[SUMMARIES] = state.summaries
    return pack(documents, {name: array for name, array in arrays.items() if array is not None})


def _scorer_entry(scorer: Scorer, arrays: dict[str, Floats | None]) -> dict[str, Any]:
    design = scorer.design
    schema = scorer.design.schema
    arrays |= {"coefficients": scorer.coefficients, "output": scorer.output}
    arrays |= {"design/kept": design.kept.astype(np.int64), "design/fill": design.fill, "design/means": design.means}
    for index, term in enumerate(design.terms):
        arrays |= {f"design/terms/{index}/{name}": array for name, array in term.arrays().items()}
    arrays |= {f"design/shares/{index}": shares for index, shares in enumerate(design.shares)}
    kept = ("name", "type", "has_gaps", "low", "high", "levels", "missing_values", "floor")
    return {
        "features": [{name: getattr(feature, name) for name in kept} for feature in schema.features],
        "offsets": list(map(vars, schema.offsets)),
        "missing": schema.missing,
        "unseen": schema.unseen,
        "unnamed_width": schema.unnamed_width,
        "decimal_comma": schema.decimal_comma,
        "date_order": schema.date_order,
        "intercept": design.intercept,
        "terms": [{"kind": term.kind, "inputs": list(term.inputs)} for term in design.terms],
        "activation": scorer.activation,
        "tau": scorer.tau,
    }


def load(content: bytes, max_bytes: int = 2**31) -> ModelState:
    with any_failure_as_damage("it cannot be read as a model"):
        version, documents, members = unpack(content, max_bytes)
        if version == 1:
            version_1.upgrade(documents, members)
        state = _state(documents, _Arrays(members))
    require(not members, f"its list of members, with {next(iter(members), '')!r},")
    return state


class _Arrays:
    """Hands each member out once. A None in a shape is any length but 0."""

    def __init__(self, members: dict[str, Floats]) -> None:
        self._members = members

    def take(
        self, name: str, *shape: int | None, low: float = -np.inf, high: float = np.inf, kind: str = "f"
    ) -> Floats:
        array = self._members.pop(name)
        fits = array.ndim == len(shape) and all(
            size > 0 if wanted is None else size == wanted for size, wanted in zip(array.shape, shape, strict=True)
        )
        require(fits and array.dtype.kind == kind, f"the shape of {name}")
        require(np.all((array >= low) & (array <= high)), f"a value of {name}")
        return array

    def optional(self, name: str, *shape: int | None, low: float = -np.inf, high: float = np.inf) -> Floats | None:
        return self.take(name, *shape, low=low, high=high) if name in self._members else None


def _state(documents: dict[str, Any], arrays: _Arrays) -> ModelState:
    model = documents["model"]
    report = documents["report"]
    calibration = documents["calibration"]
    outcome = _outcome(model["outcome"])
    count = len(outcome.classes)
    scorer = None if model["scorer"] is None and count else _scorer(model["scorer"], outcome, arrays)
    calibrator = _calibrator(model["calibrator"], count, arrays) if count else None
    repair = report.get("repair") or {}
    state = ModelState(
        outcome,
        scorer,
        calibrator,
        arrays.take("base_rates", count, low=1e-300, high=1.000001) if count else None,
        None if outcome.positive is None else number(model["threshold"], "the threshold", 0, 1),
        None if model["spread"] is None else _spread(model["spread"], scorer, arrays),
        repair.get("input_classes"),
        np.atleast_1d(repair["prevalence_shift"]) if repair.get("shift_in_intercept") else None,
        held_out=_held_out(model["held_out"], count, calibrator is not None and calibrator.changes, arrays),
        report=report,
        calibration=calibration,
        baseline=_baseline(documents["baseline"], scorer, count) if "baseline" in documents else None,
        summaries=documents.get(SUMMARIES),
        fingerprints=tuple(map(_fingerprint, model["fingerprints"][:2])),
    )
    if (shift := state.intercept_shift) is not None:
        fits = scorer is not None and shift.shape == (len(scorer.coefficients),) and np.abs(shift).max() < 1e4
        require(fits, "the shift of the intercept")
    require(all(name in calibration for name in (HEADLINE if count else ("kind", "method"))), "the calibration")
    require(calibrator is None or calibration["method"] == calibrator.method, "the calibration's method")
    if (order := state.input_classes) is not None:
        require(sorted(map(repr, order)) == sorted(map(repr, outcome.classes)), "the order of the input's classes")
    features = [] if scorer is None else [feature.describe() for feature in scorer.design.schema.features]
    described = identity(state) | offset_columns(state) | {"features": features, "calibration": headline(state)}
    roles = [] if scorer is None else [offset.role for offset in scorer.design.schema.offsets]
    require(len(set(roles)) == len(roles) and not (roles and outcome.family.score_per_class), "an offset")
    require(
        all(report.get(name) == value for name, value in described.items()),
        "the report, which is of another model,",
    )
    return state


def _family(entry: dict[str, Any], classes: tuple[Any, ...]) -> Family:
    name = choice(entry["family"], "the family", tuple(FAMILIES))
    families = matching(name, choice(entry["loss"], "the loss", get_args(LossName)))
    require(families and not families[0].class_refusal(classes), "the family, for these classes and this loss,")
    settings = dict(entry["settings"])
    return families[0].with_settings({key: number(settings[key], "a family's setting", 0, 100) for key in settings})


def _outcome(entry: dict[str, Any]) -> Outcome:
    classes = tuple(entry["classes"])
    plain = all(type(label) in (bool, float, str) or (type(label) is int and abs(label) < 2**63) for label in classes)
    require(plain and len(set(map(cell_text, classes))) == len(classes), "the list of classes")
    require(entry["name"] is None or type(entry["name"]) is str, "the target's name")
    positive = choice(entry["positive"], "the positive class", (0, 1) if len(classes) == 2 else (None,))
    soft = choice(entry["soft"], "soft", (False, True) if len(classes) == 2 else (False,))
    guessed = choice(entry["positive_guessed"], "positive_guessed", (False, True))
    return Outcome(entry["name"], _family(entry, classes), classes, positive, soft, _marks(entry), guessed)


def _marks(entry: dict[str, Any]) -> tuple[GapMark, ...]:
    marks = entry["missing_values"]
    require(type(marks) is list and len(marks) <= MOST_MARKS, "a list of missing values")
    return tuple(mark if type(mark) is str else float(number(mark, "a missing value", -1e300, 1e300)) for mark in marks)


def _fingerprint(entry: dict[str, Any]) -> Fingerprint:
    share, chance = (float(number(entry[name], "a fingerprint", 0, 1)) for name in ("share", "chance"))
    marks = bytes.fromhex(entry["marks"])
    require(8 * len(marks) == SLOTS and len(entry["total"]) <= 16, "a fingerprint")
    return Fingerprint(int(entry["total"], 16), share, marks, chance)


def _feature(entry: dict[str, Any]) -> Feature:
    require(all(type(text) is str for text in (entry["name"], *entry["levels"])), "a feature's name or level")
    low = number(entry["low"], "a feature's range", -1e100, 1e100)
    return Feature(
        entry["name"],
        choice(entry["type"], "a feature's type", get_args(FeatureType)),
        choice(entry["has_gaps"], "has_gaps", (False, True)),
        float(low),
        float(number(entry["high"], "a feature's range", low, 1e100)),
        tuple(entry["levels"]),
        _marks(entry),
        float(number(entry["floor"], "a feature's floor", -1e100, 1e100)),
    )


def _offset(entry: dict[str, Any]) -> Offset:
    require(type(entry["name"]) is str, "an offset's name")
    figures = (float(number(entry[name], f"an offset's {name}", -1e101, 1e101)) for name in ("low", "high", "mean"))
    return Offset(
        choice(entry["role"], "an offset's role", get_args(OffsetRole)), entry["name"], _marks(entry), *figures
    )


def _design(entry: dict[str, Any], arrays: _Arrays, coefficients: Floats) -> Design:
    features = tuple(map(_feature, entry["features"]))
    require(len({feature.name for feature in features}) == len(features), "the list of features")
    schema = Schema(
        features,
        choice(entry["missing"], "the rule for gaps", ("impute", "error", "drop")),
        choice(entry["unseen"], "the rule for new levels", ("warn", "error")),
        int(number(entry["unnamed_width"], "unnamed_width", 0, 1e9)),
        choice(entry["decimal_comma"], "decimal_comma", (False, True)),
        choice(entry["date_order"], "the order of dates", (None, *DATE_ORDERS)),
        tuple(map(_offset, entry["offsets"])),
    )
    intercept = choice(entry["intercept"], "intercept", (False, True))
    shares = tuple(
        arrays.take(f"design/shares/{text}", len(feature.level_names), low=0, high=1)
        for text, feature in enumerate(schema.texts)
    )
    terms = _terms(entry["terms"], schema, shares, arrays)
    kept = arrays.take("design/kept", sum(term.width for term in terms), low=0, high=1, kind="i").astype(bool)
    width = intercept + int(kept.sum())
    padding = len(coefficients) * np.count_nonzero(~kept)
    require(coefficients.shape[1] == width and padding <= _MOST_PADDING, "the shape of coefficients")
    fill = arrays.take("design/fill", len(schema.numbers), low=-1e100, high=1e100)
    means = arrays.take("design/means", width, low=-1e101, high=1e101)
    return Design(schema, intercept, terms, kept, fill, shares, means)


@dataclass
class _StoredTerm:
    schema: Schema
    shares: tuple[Floats, ...]
    inputs: tuple[int, ...]
    folder: str
    arrays: _Arrays

    def array(self, name: str, length: int | None) -> Floats:
        return self.arrays.take(f"{self.folder}/{name}", length, low=-1e100, high=1e100)

    def require(self, holds: Any, what: str) -> None:
        require(holds, what)


def _terms(entries: list[Any], schema: Schema, shares: tuple[Floats, ...], arrays: _Arrays) -> tuple[Term, ...]:
    kinds = {kind.kind: kind for kind in KINDS}
    count = len(schema.features)
    terms: list[Term] = []
    for index, entry in enumerate(entries):
        kind = kinds[choice(entry["kind"], "the kind of a term", tuple(kinds))]
        inputs = tuple(distinct_indices(entry["inputs"], "a term's features", count, count, rising=False).tolist())
        terms.append(kind.load(_StoredTerm(schema, shares, inputs, f"design/terms/{index}", arrays), terms))
    mains = [index for term in terms if term.is_main for index in term.inputs]
    require(mains == list(range(count)), "the list of terms")
    return tuple(terms)


def _scorer(entry: dict[str, Any], outcome: Outcome, arrays: _Arrays) -> Scorer:
    scores = outcome.score_count
    output = arrays.optional("output", scores, None)
    coefficients = arrays.take("coefficients", scores if output is None else output.shape[1] - 1, None)
    require(len(coefficients), "the hidden layer")
    tau = number(entry["tau"], "tau", 1e-3, 100) if outcome.family.normalises_scores else None
    activation = choice(entry["activation"], "the activation", get_args(Activation))
    return Scorer(_design(entry, arrays, coefficients), coefficients, output, activation, tau)


def _calibrator(entry: dict[str, Any], count: int, arrays: _Arrays) -> Calibrator:
    method = choice(entry["method"], "the calibrator's method", ("none", *get_args(Method)))
    curved = range((1 if count == 2 else count) if method == "isotonic" else 0)
    on_log_odds = choice(entry["on_log_odds"], "on_log_odds", (False, True))
    low, high = (-CERTAIN, CERTAIN) if on_log_odds else (0, 1)
    curves = tuple(arrays.take(f"calibrator/curves/{index}", 2, None, low=low, high=high) for index in curved)
    require(all(np.all(np.diff(x) > 0) and y.min() > 0 and y.max() < 1 for x, y in curves), "an isotonic curve")
    return Calibrator(
        method,
        arrays.take("calibrator/base_rates", count, low=1e-300, high=1.000001),
        float(number(entry["slope"], "the calibrator's slope", -1e100, 1e100)),
        arrays.optional("calibrator/offsets", count, low=-1e150, high=1e150),
        curves,
        float(number(entry["floor"], "the calibrator's floor", -1e150, 0)),
        arrays.optional("calibrator/prevalence", count, low=1e-300, high=1),
        on_log_odds,
    )


def _held_out(entry: dict[str, Any], count: int, repaired: bool, arrays: _Arrays) -> HeldOut:
    weights = arrays.take("held_out/weights", None, low=1e-12, high=1e12)
    shape = (len(weights), count or 1)
    y = arrays.take("held_out/y", *shape, low=0, high=1 if count else np.inf)
    require(not count or np.allclose(y.sum(axis=1), 1), "a held-out label")
    return HeldOut(
        choice(entry["source"], "the source", SOURCES),
        int(number(entry["row_count"], "the held-out row count", len(weights), 1e15)),
        weights,
        Weighting(
            choice(entry["kind"], "the kind of the weights", (None, *get_args(WeightKind))),
            float(number(entry["design_effect"], "the design effect", 1, 1e30)),
        ),
        y,
        arrays.take("held_out/scores", *shape, low=-1e250, high=1e250),
        arrays.take("held_out/repaired", *shape, low=-1e250, high=1e250) if repaired else None,
    )


def _spread(entry: dict[str, Any], scorer: Scorer | None, arrays: _Arrays) -> Covariance:
    if scorer is None or scorer.output is not None or len(scorer.coefficients) > 1:
        raise damaged("only a model with one linear score has a covariance")
    df, deviation, robust_df = (
        None if entry[name] is None else number(entry[name], name, 0, 1e150)
        for name in ("df", "residual_sd", "robust_df")
    )
    require(df != 0, "df")
    return Covariance(arrays.take("spread/root", scorer.design.width, scorer.design.width), df, deviation, robust_df)


def _baseline(entry: dict[str, Any], scorer: Scorer | None, count: int) -> Baseline:
    def array(name: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
        return listed_array(entry[name], f"the baseline's {name}", shape, low, high)

    what = "a list of indices in the baseline"
    schema = Schema(()) if scorer is None else scorer.design.schema
    numbers = distinct_indices(entry["numbers"], what, len(schema.numbers), MAX_FEATURES)
    texts = distinct_indices(entry["texts"], what, len(schema.texts), MAX_FEATURES - len(numbers))
    sizes = [len(schema.texts[text].levels) for text in texts] + [count] * (count > 2)
    levels = tuple(
        distinct_indices(codes, what, size, MAX_LEVELS) for codes, size in zip(entry["levels"], sizes, strict=True)
    )
    edges = array("edges", (1 + len(numbers), EDGES), -1e250, 1e250)
    require(np.all(np.diff(edges) >= 0), "the order of the baseline's edges")
    rows = float(number(entry["row_count"], "the baseline's row count", 0.5, 1e30))
    baseline = Baseline(rows, numbers, edges, texts, levels, np.empty(0), array("residuals", (2,), -100, 100))
    shares = array("shares", (int(baseline.starts[-1]),), 0, 1.001)
    require(np.allclose(np.add.reduceat(shares, baseline.starts[:-1]), 1, atol=1e-3), "a sum of the baseline's shares")
    information = float(number(entry["information"], "the baseline's information", 0, 1e100))
    return replace(baseline, shares=shares, information=information)
