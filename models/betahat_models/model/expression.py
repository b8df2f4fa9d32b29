"""All that a model does to a row, as one expression for the exports."""

from betahat_models.core import expressions as ex
from betahat_models.model.predictor import Predictor
from betahat_models.schema.outcome import sum_tolerance

CALIBRATOR_INPUT = "input"


def served_expression(predictor: Predictor) -> ex.Expression:
    """The served probabilities (n, K), or the prediction (n, 1)."""
    if predictor.scorer is None:
        linked = _given_logits(predictor)
    else:
        linked = predictor.outcome.family.expression(predictor.scorer.expression(), predictor.outcome.positive)
    return linked if predictor.calibrator is None else predictor.calibrator.expression(linked)


def _given_logits(predictor: Predictor) -> ex.Expression:
    """A calibrator's input is another model's probabilities, in the order in which it was first given them."""
    classes = predictor.outcome.classes
    given = ex.Input(CALIBRATOR_INPUT, len(classes))
    is_outside = ex.apply("is_nan", given) | (given < 0.0) | (given > 1.0)
    is_unsummed = abs(ex.Reduce("sum", given) - 1.0) > sum_tolerance(len(classes))
    order = predictor.input_classes or list(classes)
    return ex.log(ex.Checked(given, is_outside | is_unsummed).columns(list(map(order.index, classes))))
