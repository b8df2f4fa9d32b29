"""betahat's models as scikit-learn estimators. Only these names are public.

estimators  `Classifier` and `Regressor`
conversion  a fitted scikit-learn model as an equation, for `Client.import_estimator`
columns     what a pipeline's steps make of each column
"""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("this needs scikit-learn: pip install 'betahat[sklearn]'", name=error.name) from error

from betahat.sklearn.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
