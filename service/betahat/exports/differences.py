"""The ways in which any export of a model's expression differs from the service."""

from collections.abc import Iterator

from betahat_models.core.errors import Notice
from betahat_models.model.predictor import Predictor

_TOLERANCE = 1e-6


def differences(predictor: Predictor, refusal: str) -> Iterator[Notice]:
    """Warn of each one. `refusal` says what the format does with a refused row, as in `ONNX gives NaN`."""
    if predictor.scorer is not None:
        for rule, cause in (("missing", "a gap"), ("unseen", "a new level")):
            if getattr(predictor.scorer.design.schema, rule) == "error":
                yield Notice("export_differs", f"the service refuses {cause}, under {rule}=error; {refusal}")
    if (threshold := predictor.threshold) not in (None, 0.5):
        message = f"the output is probabilities; to predict as the service does, apply the threshold {threshold}"
        yield Notice("export_differs", message)
    if predictor.calibrator is not None and (step := predictor.calibrator.steep_step(_TOLERANCE)) is not None:
        message = (
            f"the isotonic calibrator has a step at the probability {step:.6g}, where rounding alone "
            "can move a row by more than 1e-6; calibrate=platt has no steps"
        )
        yield Notice("export_differs", message)
