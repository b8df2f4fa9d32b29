"""Linear models with honest probabilities, on NumPy and SciPy alone. Only these names are public."""

from os import PathLike
from pathlib import Path
from typing import Any

from betahat_models.core.dataset import borrowed_threads
from betahat_models.core.errors import BetahatError, DataError, LimitError, OptionError
from betahat_models.model.answers import FittedModel
from betahat_models.options import FitOptions
from betahat_models.tables import Table

__all__ = ["BetahatError", "DataError", "FittedModel", "LimitError", "OptionError", "fit", "load"]


def fit(X: Any, y: Any = None, **options: Any) -> FittedModel:
    """Fit a model with the options of POST /fit.

    `X` is an array, a list of rows or of records, a mapping of columns, or a DataFrame. The true values
    are `y`, or the column that `target` names.
    """
    from betahat_models.fitting.fit import fit_table  # It brings in SciPy, which predictions do without.

    table = Table.of(X, options.pop("feature_names", None))
    with borrowed_threads() as threads:
        return FittedModel(fit_table(table, y, FitOptions.of(options), threads=threads))


def load(source: bytes | str | PathLike[str]) -> FittedModel:
    """The model of an artifact, from its bytes or its path. Exported joblib files call this by name."""
    from betahat_models.model import artifact

    return FittedModel(artifact.load(source if isinstance(source, bytes) else Path(source).read_bytes()))
