"""The options of each operation. The service builds its request schemas from these."""

from betahat_models.options.base import Options
from betahat_models.options.fitting import FitOptions
from betahat_models.options.scoring import (
    CalibrationOptions,
    EvaluateOptions,
    MonitorOptions,
    OutcomeOptions,
    PredictOptions,
    RecalibrateOptions,
    RepairOptions,
    StoredCalibrationOptions,
)

__all__ = [
    "CalibrationOptions",
    "EvaluateOptions",
    "FitOptions",
    "MonitorOptions",
    "Options",
    "OutcomeOptions",
    "PredictOptions",
    "RecalibrateOptions",
    "RepairOptions",
    "StoredCalibrationOptions",
]
