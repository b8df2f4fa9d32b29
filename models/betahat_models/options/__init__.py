"""The options of each operation. The service builds its request schemas from these."""

from typing import get_origin

from betahat_models.options.base import Options, alternatives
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

LISTABLE_ROLES = frozenset(
    role
    for options in (FitOptions, CalibrationOptions, RecalibrateOptions, OutcomeOptions)
    for role in options.roles()
    if any(get_origin(kind) is list for kind in alternatives(options.annotations()[role]))
)
"""The options of any operation that may hold a value for each row, and so are data."""

__all__ = [
    "LISTABLE_ROLES",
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
