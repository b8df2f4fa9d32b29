"""From a file to a model, trusting nothing: every type, shape and range is checked on the way."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.artifact.container import damaged, unpack
from betahat_models.calibration.calibrator import Calibrator
from betahat_models.calibration.report import HEADLINE
from betahat_models.errors import ArtifactError, LimitError
from betahat_models.estimation.intervals import Spread
from betahat_models.features.design import FIRST_SPLINE, Design
from betahat_models.features.outcome import Outcome
from betahat_models.features.schema import Feature, FeatureType, Schema
from betahat_models.held_out import HeldOut
from betahat_models.monitoring.baseline import EDGES, MAX_FEATURES, MAX_LEVELS, Baseline
from betahat_models.objective.predictors import Activation
from betahat_models.options.fitting import REGRESSION_LOSSES, FamilyName, Loss
from betahat_models.options.scoring import Method
from betahat_models.reporting.headline import headline, identity
from betahat_models.scorer import Scorer
from betahat_models.state import ModelState
from betahat_models.tables import cell_text
from betahat_models.tables.notation import DATE_ORDERS

_SOURCES = ("cross_validation", "holdout", "request", "outcomes", "training")


def load(content: bytes, max_bytes: int = 2**31) -> ModelState:
    try:
        documents, members = unpack(content, max_bytes)
        arrays = _Arrays(members)
        state = _state(documents, arrays)
    except (ArtifactError, LimitError):
        raise
    except Exception as error:  # Zip, JSON and .npy parsers fail in a dozen ways, and each means the same.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise damaged(f"it cannot be read as a model: {cause}") from error
    _require(not members, f"its list of members, with {next(iter(members), '')!r},")
    return state


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise damaged(f"{what} is not valid")


def _number(value: Any, what: str, low: float, high: float) -> Any:
    _require(type(value) in (int, float) and low <= value <= high, what)
    return value


def _choice(value: Any, what: str, choices: tuple[Any, ...]) -> Any:
    _require(any(type(value) is type(choice) and value == choice for choice in choices), what)
    return value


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
        _require(fits and array.dtype.kind == kind, f"the shape of {name}")
        _require(np.all((array >= low) & (array <= high)), f"a value of {name}")
        return array

    def optional(self, name: str, *shape: int | None, low: float = -np.inf, high: float = np.inf) -> Floats | None:
        return self.take(name, *shape, low=low, high=high) if name in self._members else None


def _state(documents: dict[str, Any], arrays: _Arrays) -> ModelState:
    model, report, calibration = documents["model"], documents["report"], documents["calibration"]
    outcome = _outcome(model["outcome"])
    count = len(outcome.classes)
    scorer = None if model["scorer"] is None and count else _scorer(model["scorer"], outcome, arrays)
    calibrator = _calibrator(model["calibrator"], count, arrays) if count else None
    state = ModelState(
        outcome,
        scorer,
        _held_out(model["held_out"], count, calibrator is not None and calibrator.changes, arrays),
        report,
        calibration,
        calibrator,
        arrays.take("base_rates", count, low=1e-300, high=1.000001) if count else None,
        None if outcome.positive is None else _number(model["threshold"], "the threshold", 0, 1),
        None if model["spread"] is None else _spread(model["spread"], scorer, arrays),
        _baseline(documents["baseline"], scorer, count) if "baseline" in documents else None,
    )
    _require(all(name in calibration for name in (HEADLINE if count else ("kind", "method"))), "the calibration")
    _require(calibrator is None or calibration["method"] == calibrator.method, "the calibration's method")
    if (order := state.input_classes) is not None:
        _require(sorted(map(repr, order)) == sorted(map(repr, outcome.classes)), "the order of the input's classes")
    features = [] if scorer is None else [feature.describe() for feature in scorer.design.schema.features]
    described = identity(state) | {"features": features, "calibration": headline(state)}
    _require(
        all(report[name] == value for name, value in described.items()),
        "the report, which is of another model,",
    )
    return state


def _outcome(entry: dict[str, Any]) -> Outcome:
    family, loss = (
        _choice(entry["family"], "the family", get_args(FamilyName)),
        _choice(entry["loss"], "the loss", get_args(Loss)),
    )
    classes = tuple(entry["classes"])
    plain = all(type(label) in (bool, float, str) or (type(label) is int and abs(label) < 2**63) for label in classes)
    _require(plain and len(set(map(cell_text, classes))) == len(classes), "the list of classes")
    sized = {"linear": not classes, "logistic": len(classes) == 2}.get(family, len(classes) >= 2)
    _require(
        sized and (family == "linear") == (loss in REGRESSION_LOSSES),
        "the family, for these classes and this loss,",
    )
    _require(entry["name"] is None or type(entry["name"]) is str, "the target's name")
    positive = _choice(entry["positive"], "the positive class", (0, 1) if len(classes) == 2 else (None,))
    soft = _choice(entry["soft"], "soft", (False, True) if len(classes) == 2 else (False,))
    return Outcome(entry["name"], family, loss, classes, positive, soft)


def _feature(entry: dict[str, Any]) -> Feature:
    _require(all(type(text) is str for text in (entry["name"], *entry["levels"])), "a feature's name or level")
    low = _number(entry["low"], "a feature's range", -1e100, 1e100)
    return Feature(
        entry["name"],
        _choice(entry["type"], "a feature's type", get_args(FeatureType)),
        _choice(entry["has_gaps"], "has_gaps", (False, True)),
        float(low),
        float(_number(entry["high"], "a feature's range", low, 1e100)),
        tuple(entry["levels"]),
    )


def _design(entry: dict[str, Any], arrays: _Arrays, width: int) -> Design:
    features = tuple(map(_feature, entry["features"]))
    _require(len({feature.name for feature in features}) == len(features), "the list of features")
    schema = Schema(
        features,
        _choice(entry["missing"], "the rule for gaps", ("impute", "error", "drop")),
        _choice(entry["unseen"], "the rule for new levels", ("warn", "error")),
        int(_number(entry["unnamed_width"], "unnamed_width", 0, 1e9)),
        _choice(entry["decimal_comma"], "decimal_comma", (False, True)),
        _choice(entry["date_order"], "the order of dates", (None, *DATE_ORDERS)),
    )
    intercept, numbers = _choice(entry["intercept"], "intercept", (False, True)), len(schema.numbers)
    found = {place: arrays.optional(f"design/knots/{place}", None, low=-1e100, high=1e100) for place in range(numbers)}
    knots = {place: values for place, values in found.items() if values is not None}
    _require(
        all(2 <= len(values) <= 100 and np.all(np.diff(values) > 0) for values in knots.values()),
        "a list of knots",
    )
    counts = [FIRST_SPLINE + (len(knots[place]) + 2 if place in knots else 0) for place in range(numbers)]
    counts += [len(feature.level_names) for feature in schema.texts]
    parts = arrays.take("design/parts", width - intercept, 2, low=0, kind="i")
    pairs = [tuple(pair) for pair in parts.tolist()]
    _require(
        pairs == sorted(set(pairs)) and all(f < len(counts) and part < counts[f] for f, part in pairs),
        "a term",
    )
    shares = tuple(
        arrays.take(f"design/shares/{text}", count, low=0, high=1) for text, count in enumerate(counts[numbers:])
    )
    fill = arrays.take("design/fill", numbers, low=-1e100, high=1e100)
    return Design(
        schema,
        intercept,
        parts,
        fill,
        knots,
        shares,
        arrays.take("design/means", width, low=-1e101, high=1e101),
    )


def _scorer(entry: dict[str, Any], outcome: Outcome, arrays: _Arrays) -> Scorer:
    scores = 1 if outcome.family in ("linear", "logistic") else len(outcome.classes)
    output = arrays.optional("output", scores, None)
    coefficients = arrays.take("coefficients", scores if output is None else output.shape[1] - 1, None)
    _require(len(coefficients), "the hidden layer")
    tau = _number(entry["tau"], "tau", 1e-3, 100) if outcome.loss == "logit_norm" else None
    activation = _choice(entry["activation"], "the activation", get_args(Activation))
    return Scorer(_design(entry, arrays, coefficients.shape[1]), coefficients, output, activation, tau)


def _calibrator(entry: dict[str, Any], count: int, arrays: _Arrays) -> Calibrator:
    method = _choice(entry["method"], "the calibrator's method", ("none", *get_args(Method)))
    places = range((1 if count == 2 else count) if method == "isotonic" else 0)
    curves = tuple(arrays.take(f"calibrator/curves/{place}", 2, None, low=0, high=1) for place in places)
    _require(all(np.all(np.diff(x) > 0) and y.min() > 0 and y.max() < 1 for x, y in curves), "an isotonic curve")
    return Calibrator(
        method,
        arrays.take("calibrator/base_rates", count, low=1e-300, high=1.000001),
        float(_number(entry["slope"], "the calibrator's slope", -1e100, 1e100)),
        arrays.optional("calibrator/offsets", count, low=-1e150, high=1e150),
        curves,
        float(_number(entry["floor"], "the calibrator's floor", -1e150, 0)),
        arrays.optional("calibrator/prevalence", count, low=1e-300, high=1),
    )


def _held_out(entry: dict[str, Any], count: int, repaired: bool, arrays: _Arrays) -> HeldOut:
    weights = arrays.take("held_out/weights", None, low=1e-12, high=1e12)
    shape = (len(weights), count or 1)
    y = arrays.take("held_out/y", *shape, low=0, high=1 if count else np.inf)
    _require(not count or np.allclose(y.sum(axis=1), 1), "a held-out label")
    return HeldOut(
        _choice(entry["source"], "the source", _SOURCES),
        int(_number(entry["row_count"], "the held-out row count", len(weights), 1e15)),
        weights,
        y,
        arrays.take("held_out/scores", *shape, low=-1e250, high=1e250),
        arrays.take("held_out/repaired", *shape, low=-1e250, high=1e250) if repaired else None,
    )


def _spread(entry: dict[str, Any], scorer: Scorer | None, arrays: _Arrays) -> Spread:
    if scorer is None or scorer.output is not None or len(scorer.coefficients) > 1:
        raise damaged("only a model with one linear score has a covariance")
    df, deviation = (
        None if entry[name] is None else _number(entry[name], name, 0, 1e150) for name in ("df", "residual_sd")
    )
    _require(df != 0, "df")
    return Spread(arrays.take("spread/root", scorer.design.width, scorer.design.width), df, deviation)


def _baseline(entry: dict[str, Any], scorer: Scorer | None, count: int) -> Baseline:
    def places(values: list[int], size: int, most: int) -> Integers:
        _require(type(values) is list and len(values) <= most, "a list of the baseline")
        _require(all(type(value) is int and 0 <= value < size for value in values), "a place in the baseline")
        _require(values == sorted(set(values)), "the order of the baseline")
        return np.array(values, dtype=np.int64)

    def array(name: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
        flat = [value for row in entry[name] for value in row] if len(shape) > 1 else entry[name]
        # NumPy would make room for the longest text in every cell.
        _require(set(map(type, flat)) <= {int, float}, f"the baseline's {name}")
        values = np.array(entry[name], dtype=np.float64)
        _require(values.shape == shape and np.all((values >= low) & (values <= high)), f"the baseline's {name}")
        return values

    schema = Schema(()) if scorer is None else scorer.design.schema
    numbers = places(entry["numbers"], len(schema.numbers), MAX_FEATURES)
    texts = places(entry["texts"], len(schema.texts), MAX_FEATURES - len(numbers))
    sizes = [len(schema.texts[text].levels) for text in texts] + [count] * (count > 2)
    levels = tuple(places(codes, size, MAX_LEVELS) for codes, size in zip(entry["levels"], sizes, strict=True))
    edges = array("edges", (1 + len(numbers), EDGES), -1e250, 1e250)
    _require(np.all(np.diff(edges) >= 0), "the order of the baseline's edges")
    rows = float(_number(entry["row_count"], "the baseline's row count", 0.5, 1e30))
    baseline = Baseline(rows, numbers, edges, texts, levels, np.empty(0), array("residuals", (2,), -100, 100))
    shares = array("shares", (int(baseline.starts[-1]),), 0, 1.001)
    _require(np.allclose(np.add.reduceat(shares, baseline.starts[:-1]), 1, atol=1e-3), "a sum of the baseline's shares")
    return replace(baseline, shares=shares)
