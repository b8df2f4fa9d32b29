"""Linear models with honest probabilities, on NumPy and SciPy alone. Only these names are public."""

from functools import partial
from typing import Any

from betahat_models.errors import BetahatError, DataError, LimitError, OptionError
from betahat_models.limits import Limits
from betahat_models.model import FittedModel
from betahat_models.options import FitOptions
from betahat_models.tables import Table
from betahat_models.threads import borrowed_threads

__all__ = ["BetahatError", "DataError", "FittedModel", "LimitError", "OptionError", "fit"]


def fit(X: Any, y: Any = None, **options: Any) -> FittedModel:
    """Fit a model with the options of POST /fit.

    `X` is an array, a list of rows or of records, a mapping of columns, or a DataFrame. The true values
    are `y`, or the column that `target` names.
    """
    # These bring in SciPy, which predictions do without.
    from betahat_models.fitting import fit_rows
    from betahat_models.reporting.report import reported

    table, checked = Table.of(X, options.pop("feature_names", None)), FitOptions.of(options)
    with borrowed_threads() as threads:
        evidence = fit_rows(table, y, checked, Limits(), threads)[0]
        # A calibrator is part of the fit, and can fail as one.
        return FittedModel(partial(reported, evidence) if checked.calibrate == "none" else reported(evidence))
