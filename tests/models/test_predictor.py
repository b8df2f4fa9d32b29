"""A predictor that was never fitted here, and so has no evidence."""

from dataclasses import fields

import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from betahat_models import OptionError, fit
from betahat_models.evaluation.measuring import evaluate
from betahat_models.model.answers import answer
from betahat_models.model.predictor import Predictor
from betahat_models.options import EvaluateOptions, PredictOptions
from betahat_models.tables import Table

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((200, 2))
Y = (X[:, 0] + RANDOM.logistic(size=200) > 0).astype(int)
EXPECTED = LogisticRegression(C=np.inf, tol=1e-12).fit(X, Y).predict_proba(X)


@pytest.fixture(scope="module")
def predictor():
    state = fit(X, Y, penalty=0)._state
    return Predictor(*(getattr(state, field.name) for field in fields(Predictor)))


def test_it_answers_and_claims_no_calibration(predictor):
    answered = answer(predictor, Table.of(X), None, PredictOptions(explain=True, confidence=0.9), True)
    assert answered["probabilities"] == approx(EXPECTED, abs=1e-6)
    assert answered["calibration"] is None


def test_it_can_be_measured(predictor):
    assert evaluate(predictor, Table.of(X), None, Y, EvaluateOptions())["log_loss"] == approx(log_loss(Y, EXPECTED))


def test_it_refuses_what_rests_on_held_out_rows(predictor):
    with pytest.raises(OptionError, match="held-out rows"):
        answer(predictor, Table.of(X), None, PredictOptions(coverage=0.9), True)
