"""The options of each operation. The service builds its request schemas from these."""

from betahat_models.options.base import Options
from betahat_models.options.fitting import FitOptions
from betahat_models.options.scoring import (
    CalibrationOptions,
    EvaluateOptions,
    PredictOptions,
    RepairOptions,
    StoredCalibrationOptions,
)

__all__ = [
    "CalibrationOptions",
    "EvaluateOptions",
    "FitOptions",
    "Options",
    "PredictOptions",
    "RepairOptions",
    "StoredCalibrationOptions",
]
