"""Linear models with honest probabilities, on NumPy and SciPy alone. Only these names are public."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from betahat_models.core.dataset import borrowed_threads
from betahat_models.core.declared import conflict
from betahat_models.core.errors import BetahatError, DataError, LimitError, Limits, OptionError
from betahat_models.model.answers import FittedModel
from betahat_models.options import CompareOptions, FitOptions
from betahat_models.tables import Notation, Table

__all__ = [
    "BetahatError",
    "DataError",
    "FittedModel",
    "LimitError",
    "OptionError",
    "compare",
    "fit",
    "from_equation",
    "load",
]


def fit(X: Any, y: Any = None, **options: Any) -> FittedModel:
    """Fit a model with the options of POST /fit.

    `X` is an array, a list of rows or of records, a mapping of columns, or a DataFrame. The true values
    are `y`, or the column that `target` names.
    """
    from betahat_models.fitting.fit import fit_table  # It brings in SciPy, which predictions do without.

    table = Table.of(X, options.pop("feature_names", None), Notation.taken_from(options))
    with borrowed_threads() as threads:
        return FittedModel(fit_table(table, y, FitOptions.of(options), threads=threads))


def from_equation(equation: Any, **options: Any) -> FittedModel:
    """Make a model of an equation, as POST /models/{name}/equation does.

    It is a mapping, whole or in the short form; or a table of coefficients, as a list of records or a DataFrame.
    """
    from betahat_models.fitting.imported import import_equation

    return FittedModel(
        import_equation(equation if isinstance(equation, Mapping) else Table.of(equation), options, Limits())
    )


def compare(
    models: Mapping[str, FittedModel] | Sequence[FittedModel], X: Any, y: Any = None, **options: Any
) -> dict[str, Any]:
    """Say which model is better on labelled rows, with the options and the answer of POST /compare.

    The others are set against the first. Models in a list are named "model 1", "model 2" and so on.
    """
    from betahat_models.evaluation import comparison

    if options.get("source") == "outcomes":
        raise conflict("source=outcomes reads the service's database, and these models have none")
    named = models if isinstance(models, Mapping) else {f"model {at}": each for at, each in enumerate(models, 1)}
    table = Table.of(X, options.pop("feature_names", None), Notation.taken_from(options))
    predictors = [(str(name), model._state) for name, model in named.items()]
    return comparison.compare(predictors, table, None, y, CompareOptions.of(options), Limits())


def load(source: bytes | str | PathLike[str]) -> FittedModel:
    """The model of an artifact, from its bytes or its path. Exported joblib files call this by name."""
    from betahat_models.model import artifact

    return FittedModel(artifact.load(source if isinstance(source, bytes) else Path(source).read_bytes()))
