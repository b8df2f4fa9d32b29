"""`Classifier` and `Regressor`: scikit-learn estimators whose parameters are the options of POST /fit."""

import warnings
from dataclasses import fields
from inspect import Parameter, Signature
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import betahat_models
from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.families.registry import matching
from betahat_models.options import FitOptions
from betahat_models.schema.features import MISSING_LEVEL
from betahat_models.tables import Cell, Notation, Table, cell_text, fold
from betahat_models.tables.cells import is_gap

_NOTATION = [field.name for field in fields(Notation)]
_DEFAULTS = {field.name: field.default for field in (*fields(FitOptions), *fields(Notation)) if field.name != "target"}
_MOST_DENSE_CELLS = 2**27
"""A gibibyte of doubles."""


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _kind: ClassVar[str]
    """That of the families which it fits."""

    def __init__(self, **options: Any) -> None:
        for name in options.keys() - _DEFAULTS:
            raise TypeError(f"{type(self).__name__} has no option {name!r}")
        for name, value in (_DEFAULTS | options).items():
            setattr(self, name, value)

    # scikit-learn finds the parameters in the signature.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name, default in _DEFAULTS.items()]
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.string = True
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _options(self, **for_each_row: Any) -> dict[str, Any]:
        """Join the parameters to the values that `fit` was given for each row."""
        options = {name: getattr(self, name) for name in _DEFAULTS if name not in _NOTATION}
        for name, values in for_each_row.items():
            if values is not None and options[name] is not None:
                raise conflict(f"{name} is both a parameter and an argument of fit; give one")
            if values is not None:
                options[name] = values if hasattr(values, "iloc") else np.asarray(values)
        if for_each_row["weights"] is not None and not np.any(options["weights"]):
            raise ValueError("every sample_weight is zero")
        return options

    def _target(self, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")

    def _fit(self, table: Table, y: Any, options: dict[str, Any], classes: list[Cell]) -> None:
        """Fit the first family of this estimator's kind that takes the options, where /fit would go by the target."""
        checked = vars(FitOptions.of(options))
        named = matching(checked["family"], checked["loss"], checked["link"])
        families = [family for family in named if family.kind == self._kind]
        if named and not families:
            other = "Regressor" if classes else "Classifier"
            raise conflict(f"this is a {named[0].name} model, which {other} fits, and not {type(self).__name__}")
        suitable = [each for each in families if not (each.class_refusal(classes) or each.refusal(checked))]
        family = next((each.name for each in suitable + families), checked["family"])
        self.model_ = betahat_models.fit(table, y, **options | {"family": family})
        if not self.model_.report()["fit"]["converged"]:
            warnings.warn("the fit did not converge; see model_.report()", ConvergenceWarning, stacklevel=3)

    def _table(self, X: Any, reset: bool) -> Table:
        """Check rows as scikit-learn does, and name their columns as in the fit."""
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            if isinstance(X, list | tuple):
                X = np.array(X, dtype=object)  # NumPy would make text of the numbers beside a text.
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=self)
        if reset and X.shape[0] == 1:
            raise ValueError("a fit needs at least 2 rows, and X has 1 sample")
        validate_data(self, X, reset=reset, skip_check_array=True)
        if scipy.sparse.issparse(X):
            if X.shape[0] * X.shape[1] > _MOST_DENSE_CELLS:
                raise ValueError("this sparse matrix is too large to make dense; pass its text columns, not encoded")
            X = X.toarray()
        if hasattr(X, "iloc"):
            X = X.set_axis(self._names, axis="columns")
        notation = Notation(**{name: getattr(self, name) for name in _NOTATION})
        return Table.of(X, self._names, notation)

    @property
    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", (f"x{index}" for index in range(self.n_features_in_))))

    def _coefficients(self) -> dict[str | None, Floats]:
        """For each class with a score of its own, or for None, the intercept and then the slope of each column of X."""
        check_is_fitted(self)
        report = self.model_.report()
        indices = {name: index for index, name in enumerate(["(intercept)", *self._names])}
        indicators = {f"{name}={MISSING_LEVEL}" for name in self._names}
        rows: dict[str | None, Floats] = {}
        for entry in report["coefficients"] or ():
            if entry["term"] not in indices and entry["term"] not in indicators:
                rows = {}
                break
            label = None if entry["class"] is None else cell_text(entry["class"])
            row = rows.setdefault(label, np.zeros(1 + self.n_features_in_))
            if entry["term"] in indices:
                row[indices[entry["term"]]] = entry["estimate"] or 0.0
        if not rows or self.hidden_units:
            raise AttributeError("the score is no weighted sum of the columns of X; see model_.report()")
        return rows


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A model of classes. Its parameters are the options of POST /fit, but for `target`.

    After `fit`, `model_` is the `betahat_models.FittedModel`, with its report and warnings.
    """

    _kind = "classes"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        event: Any = None,
        trials: Any = None,
    ) -> Self:
        """Fit to labels; or with `event` to times, and with `trials` to counts of events."""
        table = self._table(X, reset=True)
        grades = getattr(getattr(y, "dtype", None), "ordered", False) and list(y.dtype.categories)
        y = self._target(y)
        options = self._options(weights=sample_weight, groups=groups, time=time, event=event, trials=trials)
        if options["event"] is not None or options["trials"] is not None:
            self.classes_ = np.array([False, True])
            self._labels = self.classes_.tolist()
            self._fit(table, y, options, self._labels)
            return self
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = np.asarray(options["weights"])
        if len(present := np.unique(y[weights != 0] if weights.shape == y.shape else y)) == 1:
            raise ValueError(f"y has only one class, {present[0]}, so there is nothing to tell apart")
        self._labels = _labels_for(self.classes_.tolist())
        labels = dict(zip(self.classes_.tolist(), self._labels, strict=True))
        if grades and options["classes"] is None and any(each.is_ordered for each in matching(self.family, None)[:1]):
            options["classes"] = [grade for grade in grades if grade in labels]
        for name in ("positive_class", "reference_class"):
            options[name] = labels.get(options[name], options[name])
        if options["classes"] is not None:
            options["classes"] = [labels.get(label, label) for label in options["classes"]]
        self._fit(table, np.array(self._labels)[codes], options, self._labels)
        return self

    def _indices(self, labels: Any) -> list[int]:
        """Find the model's labels in `classes_`."""
        indices = {cell_text(label): index for index, label in enumerate(self._labels)}
        return [indices[cell_text(label)] for label in labels]

    def predict_proba(self, X: Any) -> Floats:
        """Give a column for each of `classes_`. A class whose rows all had the weight 0 has the probability 0."""
        table = self._table(X, reset=False)
        probabilities = np.zeros((table.row_count, len(self.classes_)))
        probabilities[:, self._indices(self.model_.classes)] = self.model_.predict_proba(table)
        return probabilities

    def predict(self, X: Any) -> Any:
        """Give the likeliest class, or the one that `threshold` or the costs choose."""
        table = self._table(X, reset=False)
        labels, codes = np.unique(self.model_.predict(table), return_inverse=True)
        return self.classes_[self._indices(labels.tolist())][codes]

    def _by_class(self) -> Floats:
        rows = self._coefficients()
        if None in rows:
            return rows[None][None]
        matrix = np.zeros((len(self.classes_), 1 + self.n_features_in_))
        matrix[self._indices(rows)] = list(rows.values())
        return np.diff(matrix, axis=0) if len(matrix) == 2 else matrix

    @property
    def coef_(self) -> Floats:
        """The slopes of the score of each class (classes, columns), or of the second of two (1, columns)."""
        return self._by_class()[:, 1:]

    @property
    def intercept_(self) -> Floats:
        return self._by_class()[:, 0]


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A model of a quantity. Its parameters are the options of POST /fit, but for `target`.

    After `fit`, `model_` is the `betahat_models.FittedModel`, with its report and warnings.
    """

    _kind = "quantity"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        table = self._table(X, reset=True)
        options = self._options(weights=sample_weight, groups=groups, time=time)
        self._fit(table, self._target(y).astype(float), options, [])
        return self

    def predict(self, X: Any) -> Floats:
        table = self._table(X, reset=False)
        return self.model_.predict(table)

    @property
    def coef_(self) -> Floats:
        """The slope of each column, on the scale of the link."""
        return self._coefficients()[None][1:]

    @property
    def intercept_(self) -> float:
        return float(self._coefficients()[None][0])


def _labels_for(classes: list[Any]) -> list[Cell]:
    """Keep the classes as they are, unless the library would read one as a gap or as another: then number them."""
    if all(isinstance(label, bool | int | float | str) for label in classes):
        texts = list(map(cell_text, classes))
        if len(set(map(fold, texts))) == len(texts) and not any(is_gap(text) or text != text.strip() for text in texts):
            return classes
    return list(range(len(classes)))
