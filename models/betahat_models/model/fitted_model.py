"""The fitted model, as Python programs use it."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.documents import plain
from betahat_models.model.answers import answer
from betahat_models.model.state import ModelState
from betahat_models.options import PredictOptions
from betahat_models.options.base import conflict
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Cell, Table


@dataclass(frozen=True, repr=False)
class FittedModel:
    """A finished model, which never changes.

    Rows are an array, a list of rows or of records, a mapping of columns, or a DataFrame.

    A calibrator takes another model's probabilities in their place.
    """

    _state: ModelState

    @property
    def classes(self) -> list[Cell] | None:
        """The order of the probabilities. None for a linear model."""
        return list(self._state.outcome.classes) or None

    def predict(self, X: Any, **options: Any) -> np.ndarray[Any, Any]:
        """A label or a number for each row."""
        return np.asarray(self._answer(X, options, probabilities=False)["predictions"])

    def predict_proba(self, X: Any, **options: Any) -> Floats:
        """The probabilities (n, classes)."""
        return np.asarray(self._answer(X, options, probabilities=True)["probabilities"])

    def answer(self, X: Any, **options: Any) -> dict[str, Any]:
        """All that POST /predict would answer: warnings, and whatever the options add."""
        document: dict[str, Any] = plain(self._answer(X, options, probabilities=False))
        return document

    def report(self) -> dict[str, Any]:
        """Give a copy of the model report."""
        report: dict[str, Any] = pickle.loads(pickle.dumps(self._state.report))  # Ten times as quick as `deepcopy`.
        return report

    def _answer(self, X: Any, options: dict[str, Any], probabilities: bool) -> dict[str, Any]:
        if options.get("record"):
            raise conflict("record keeps predictions in the service's database, and this model has none")
        if self._state.scorer is None and _are_numbers(X):
            outputs = read_outputs(None, X, None)
            return answer(self._state, outputs.table, outputs, PredictOptions.of(options), probabilities)
        return answer(self._state, Table.of(X), None, PredictOptions.of(options), probabilities)

    def __repr__(self) -> str:
        report = self._state.report
        return f"<FittedModel {report['family']}: {len(report['features'])} features, {report['row_count']} rows>"


def _are_numbers(X: Any) -> bool:
    """Whether these are bare probabilities, and not a table whose columns say what they hold."""
    return isinstance(X, np.ndarray) or (isinstance(X, list) and not (X and isinstance(X[0], Mapping)))
