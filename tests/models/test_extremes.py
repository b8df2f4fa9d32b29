"""No answer holds a null probability, however extreme the rows and the options."""

from itertools import product

import pytest
from numpy.testing import assert_allclose

from betahat_models import OptionError, fit
from tests.service.kinds import ROWS

SIZES = [0, 1e-300, 37, 735, 1e4, 1e16, 1e100]
EXTREME_ROWS = [{"a": sign * size, "b": other} for size, sign, other in product(SIZES, (1, -1), (0, -1e100, None))]
FAMILIES = [
    {"target": "bought", "positive_class": "yes"},
    {"target": "bought", "positive_class": "no", "loss": "focal", "splines": "a"},
    {"target": "tier"},
    {"target": "tier", "family": "one_vs_rest"},
    {"target": "tier", "loss": "logit_norm"},
    {"target": "tier", "hidden_units": 2},
]


@pytest.mark.parametrize("method", ["none", "temperature", "platt", "intercept", "isotonic"])
@pytest.mark.parametrize("family", FAMILIES)
def test_probabilities_are_numbers_that_sum_to_one(family, method):
    model = fit(ROWS, features=["a", "b"], penalty=0.01, folds=2, calibrate=method, **family)
    rare = [1e-100, 1 - 1e-16] if len(model.classes) == 2 else [[1e-100, 0.5, 0.5], [1.0, 1e-100, 1e-100]]
    for temperature, prevalence, calibrated in product((None, 1e-6, 1e6), (None, *rare), (True, False)):
        options = {"temperature": temperature, "prevalence": prevalence, "calibrated": calibrated}
        for rows in (EXTREME_ROWS, EXTREME_ROWS[-2:-1]):
            probabilities = model.predict_proba(rows, **options)
            assert (probabilities >= 0).all()
            assert_allclose(probabilities.sum(axis=1), 1)


def test_a_prevalence_too_small_to_weigh_rows_by_is_refused():
    with pytest.raises(OptionError, match="at least 1e-100"):
        fit(ROWS, features=["a"], target="bought", positive_class="yes", prevalence=5e-324)
