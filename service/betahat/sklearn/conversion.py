"""A fitted scikit-learn model as the short form of an equation, checked against the model itself."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import discriminant_analysis, linear_model, model_selection, multiclass, pipeline, svm
from sklearn.utils.validation import check_is_fitted

import betahat_models
from betahat.sklearn.columns import Column, Source, level_name, transformed, unknown
from betahat.sklearn.estimators import Classifier, Regressor
from betahat_models.core.arrays import Floats
from betahat_models.schema.features import MISSING_LEVEL, OTHER_LEVEL
from betahat_models.tables import Table

_TOLERANCE = 1e-5
"""Of a probability, or of a share of the largest prediction. scikit-learn may work in single precision."""
_FEWEST_ROWS = 24
_SEARCHES = (model_selection.GridSearchCV, model_selection.RandomizedSearchCV)
_LOGISTIC = (
    linear_model.LogisticRegression, linear_model.LogisticRegressionCV, linear_model.SGDClassifier,
    discriminant_analysis.LinearDiscriminantAnalysis,
)  # fmt: skip
_LINEAR = (
    linear_model.LinearRegression, linear_model.Ridge, linear_model.RidgeCV, linear_model.Lasso, linear_model.LassoCV,
    linear_model.ElasticNet, linear_model.ElasticNetCV, linear_model.Lars, linear_model.LarsCV, linear_model.LassoLars,
    linear_model.LassoLarsCV, linear_model.LassoLarsIC, linear_model.OrthogonalMatchingPursuit,
    linear_model.OrthogonalMatchingPursuitCV, linear_model.BayesianRidge, linear_model.ARDRegression,
    linear_model.HuberRegressor, linear_model.QuantileRegressor, linear_model.TheilSenRegressor,
    linear_model.SGDRegressor, svm.LinearSVR,
)  # fmt: skip
_POWERS = {linear_model.PoissonRegressor: 1, linear_model.GammaRegressor: 2}


class _Scores(NamedTuple):
    outcome: dict[str, Any]
    """The part of the equation that says what the scores are."""
    slopes: Floats
    """(columns, k)"""
    intercepts: Floats


def equation_of(
    estimator: Any, rows: Any = None, features: Sequence[str] | None = None, **options: Any
) -> dict[str, Any]:
    """Convert a fitted model, and check the result on rows that are made up, and on any `rows` that are given.

    `features` names the columns of a model that was fitted on an array. `options` are more of the short form.
    """
    steps = _steps(estimator)
    if type(steps[-1]) in (Classifier, Regressor):
        if len(steps) > 1 or features is not None:
            raise unknown(steps[-1], "it goes in only by itself, with its own columns; fit it on the raw DataFrame")
        check_is_fitted(steps[0])
        whole = steps[0].model_.equation()
        whole["outcome"]["name"] = options.pop("target", None)
        return {**whole, **options}
    scores = _scores(steps[-1])
    if "positive_class" in scores.outcome and options.get("positive_class") == scores.outcome["classes"][0]:
        scores = _Scores(scores.outcome, -scores.slopes, -scores.intercepts)
    first = next(step for step in steps if step not in (None, "passthrough"))
    fitted_names = getattr(first, "feature_names_in_", None)
    if not hasattr(first, "n_features_in_"):
        raise unknown(first)
    if features is None and fitted_names is None and hasattr(rows, "columns"):
        features = list(map(str, rows.columns))
    names = _names(first.n_features_in_, fitted_names, features)
    sources = list(map(Source, names))
    columns = list(map(Column, sources))
    for step in steps[:-1]:
        columns = transformed(step, columns)
    equation = _equation(sources, columns, scores, by_position=fitted_names is None) | options
    model = betahat_models.from_equation(equation)
    made_up = _made_up(sources, equation)
    as_fitted = _as_fitted(sources, made_up, is_frame=fitted_names is not None)
    _check(estimator, model, as_fitted, made_up, "those that were made up to check it")
    if rows is not None:
        rows = _dense(rows) if fitted_names is None else rows
        table = Table.of(rows, names) if fitted_names is None else rows
        _check(estimator, model, rows, table, "those that were given")
    return equation


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _steps(estimator: Any) -> list[Any]:
    """List the transformers in turn, and last the model."""
    if type(estimator) in _SEARCHES:
        check_is_fitted(estimator)
        if not estimator.refit:
            raise unknown(estimator, "with refit=False it has no model")
        return _steps(estimator.best_estimator_)
    if type(estimator) is pipeline.Pipeline:
        return [step for _, step in estimator.steps[:-1]] + _steps(estimator.steps[-1][1])
    return [estimator]


def _names(count: int, fitted: Any, given: Sequence[str] | None) -> list[str]:
    if given is None:
        return [f"x{index}" for index in range(count)] if fitted is None else list(fitted)
    if len(given) != count or len(set(given)) != count:
        raise ValueError(f"features must have a name of its own for each of the model's {count} columns")
    if fitted is not None and list(given) != list(fitted):
        raise ValueError("features names the columns of an array, and this model's columns have their names")
    return list(given)


def _scores(model: Any) -> _Scores:
    if type(model) is multiclass.OneVsRestClassifier:
        check_is_fitted(model)
        if model.multilabel_:
            raise unknown(model, "it gives several labels to a row")
        if type(model.estimator) not in _LOGISTIC:
            raise unknown(model, f"it holds a {type(model.estimator).__name__}, which is no logistic model")
        parts = list(map(_scores, model.estimators_))
        slopes = np.hstack([part.slopes for part in parts])
        return _of_classes(model, "one_vs_rest", slopes, np.hstack([part.intercepts for part in parts]))
    if type(model) not in (*_LOGISTIC, *_LINEAR, *_POWERS, linear_model.TweedieRegressor):
        raise unknown(model, "it is not among the models that an equation can hold exactly")
    check_is_fitted(model)
    slopes = np.atleast_2d(_dense(model.coef_)).T.astype(float)
    intercepts = np.zeros(slopes.shape[1]) + model.intercept_
    if type(model) not in _LOGISTIC:
        if slopes.shape[1] > 1:
            raise unknown(model, f"it predicts {slopes.shape[1]} targets, and an equation one")
        return _Scores(_quantity(model), slopes, intercepts)
    if getattr(model, "loss", "log_loss") != "log_loss":
        raise unknown(model, f"only loss='log_loss' gives a logistic model, and its loss is {model.loss!r}")
    # Before scikit-learn 1.8, multi_class and liblinear also choose among these forms.
    form = getattr(model, "multi_class", None)
    if form == "multinomial" and slopes.shape[1] == 1:
        return _of_classes(model, "softmax", 2 * slopes, 2 * intercepts)
    is_one_vs_rest = hasattr(model, "loss") or form == "ovr" or model.solver == "liblinear"
    return _of_classes(model, "one_vs_rest" if is_one_vs_rest else "softmax", slopes, intercepts)


def _of_classes(model: Any, family: str, slopes: Floats, intercepts: Floats) -> _Scores:
    """`family` is that of more than two classes."""
    classes = model.classes_.tolist()
    if len(classes) == 2:
        return _Scores({"family": "logistic", "classes": classes, "positive_class": classes[1]}, slopes, intercepts)
    return _Scores({"family": family, "classes": classes}, slopes, intercepts)


def _quantity(model: Any) -> dict[str, Any]:
    power = _POWERS.get(type(model), getattr(model, "power", 0))
    link = getattr(model, "link", "auto")
    if link == "identity" or (link == "auto" and power <= 0):
        return {"family": "linear"}
    if power in (1, 2):
        return {"family": "poisson" if power == 1 else "gamma"}
    if not 1 < power < 2:
        raise unknown(model, f"under the log link the power must be from 1 to 2, and it is {power}")
    return {"family": "tweedie", "tweedie_power": float(power)}


def _equation(
    sources: Sequence[Source], columns: Sequence[Column], scores: _Scores, by_position: bool
) -> dict[str, Any]:
    """Sum the columns' effects by source. One that no column comes from is kept only to hold its position."""
    of_source = defaultdict(list)
    for column, slopes in zip(columns, scores.slopes, strict=True):
        of_source[column.source].append((column, slopes))
    zero = np.zeros(len(scores.intercepts))
    terms = {"(intercept)": scores.intercepts + np.array([column.constant for column in columns]) @ scores.slopes}
    used = [source for source in sources if by_position or source in of_source]
    levels = {source.name: list(map(level_name, source.levels)) for source in used if source.levels is not None}
    fills = {}
    marks = {}
    for source in used:
        effects = of_source[source]
        lines = [(column, slopes) for column, slopes in effects if column.slope]
        takes_gaps = all(column.takes_gaps for column, _ in effects)
        steps: dict[str, Floats] = defaultdict(zero.copy)
        for column, slopes in effects:
            for level, step in column.steps.items():
                steps[level] += step * slopes
        if source.levels is not None:
            if lines:
                raise ValueError(f"{source.name!r} cannot be imported: it is used both as a number and by its levels")
            listed = levels[source.name] + [MISSING_LEVEL] * takes_gaps + [OTHER_LEVEL] * source.takes_other
            own = {f"{source.name}={level}": steps[level] for level in listed}
        else:
            own = {source.name: sum((column.slope * slopes for column, slopes in lines), zero)}
            if takes_gaps:
                fill = fills[source.name] = float(lines[0][0].fill) if lines else 0.0
                jump = sum((each.slope * (each.fill - fill) * slopes for each, slopes in lines), steps[MISSING_LEVEL])
                own |= {f"{source.name}={MISSING_LEVEL}": jump} if jump.any() else {}
        if twice := own.keys() & terms.keys():
            raise ValueError(f"two terms would be named {min(twice)!r}; rename one of their columns")
        terms |= own
        if level_name(source.gap) != MISSING_LEVEL:
            marks[source.name] = [source.gap]
    return scores.outcome | {
        "features": [source.name for source in used],
        "levels": levels,
        "fills": fills,
        "missing_values": marks,
        "coefficients": {term: values.tolist() if len(zero) > 1 else values.item() for term, values in terms.items()},
    }


def _made_up(sources: Sequence[Source], equation: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Make columns that have every level, and a gap and a new level wherever the equation takes one.

    The numbers keep the scores near 0. Far from it, all probabilities are 0 or 1 and any two models agree.
    """
    random = np.random.default_rng(0)
    terms = equation["coefficients"]
    count = max(_FEWEST_ROWS, *(len(source.levels or ()) + 2 for source in sources))
    intercepts = np.atleast_1d(terms["(intercept)"])
    numbers = [source for source in sources if source.levels is None]
    slopes = np.array([np.atleast_1d(terms.get(source.name, 0 * intercepts)) for source in numbers])
    slopes = slopes.reshape(len(numbers), len(intercepts))
    sizes = np.abs(slopes).max(axis=1)
    units = 1 / np.where(sizes > 1e-30, sizes, 1.0)
    centres = np.linalg.lstsq(slopes.T * units, -intercepts)[0] if numbers else 0.0
    values = (centres + random.standard_normal((count, len(numbers))) / math.sqrt(len(numbers) or 1)) * units
    columns = {source.name: column for source, column in zip(numbers, values.T.tolist(), strict=True)}
    for index, source in enumerate(sources):
        if source.levels is None:
            if source.name in equation["fills"]:
                columns[source.name][index % (count // 2)] = source.gap
            continue
        cells = source.levels + [source.gap] * (f"{source.name}={MISSING_LEVEL}" in terms)
        if source.takes_other and source.levels and type(last := source.levels[-1]) in (str, int, float):
            cells.append("a level that is new" if isinstance(last, str) else max(source.levels) + 1)
        columns[source.name] = [cells[each % len(cells)] for each in random.permutation(count)]
    return {source.name: columns[source.name] for source in sources}


def _as_fitted(sources: Sequence[Source], columns: Mapping[str, list[Any]], is_frame: bool) -> Any:
    """Give columns the form of those that the model was fitted on."""
    arrays = {each.name: np.array(columns[each.name], dtype=object if each.holds_objects else None) for each in sources}
    if not is_frame:
        return np.column_stack(list(arrays.values()))
    import pandas as pd  # type: ignore[import-untyped]

    return pd.DataFrame({name: pd.Series(array, dtype=array.dtype) for name, array in arrays.items()})


def _check(estimator: Any, model: betahat_models.FittedModel, rows: Any, table: Any, where: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")
        expected = estimator.predict_proba(rows) if model.classes else np.ravel(estimator.predict(rows))
    found = model.predict_proba(table) if model.classes else model.predict(table)
    scale = 1.0 if model.classes else np.abs(expected).max()
    if len(wrong := np.argwhere(~(np.abs(found - expected) <= _TOLERANCE * scale))):
        row = wrong[0, 0]
        detail = f"the equation gives {found[row]} and the estimator {expected[row]}, in row {row} of {where}"
        raise ValueError(f"nothing was imported: {detail}")
