"""Small tables with odd values and mixed options, which get past validation where random bodies do not.

For a longer search, set ODD_TABLES to the number of tables; it is then not seeded.
"""

import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from betahat.api.schemas.resources import Problem
from tests.service.kinds import PREDICT_OPTIONS
from tests.service.routes import ROUTES

one_of = st.sampled_from
NUMBERS = one_of([0, 1, -1, 2, 0.5, 1e-300, 5e-324, 1e-9, 1e15, 1e99, -1e99, 1e308, 2**63])
CELLS = one_of(
    [
        st.integers(0, 1),
        st.integers(0, 2),
        st.floats(-5, 5),
        st.floats(0, 1),
        st.floats(0, 100),
        st.just(3),
        NUMBERS,
        st.floats(-5, 5) | NUMBERS | st.none(),
        st.booleans(),
        one_of(["a", "b", "c"]),
        one_of(["a", "A", "", "NA", "1", "01", "é", None]),
        one_of(["2024-01-01", "1999-12-31", "0001-01-01", None]),
    ]
)
FIT_OPTIONS = [
    *({"family": name} for name in ("linear", "logistic", "softmax", "one_vs_rest")),
    *({"loss": name} for name in ("absolute", "squared_log", "focal", "logit_norm")),
    *({"solver": name} for name in ("qr", "cholesky", "dual", "newton", "lbfgs", "coordinate_descent")),
    *({"calibrate": name} for name in ("temperature", "platt", "intercept", "isotonic")),
    *({"penalty": value} for value in (0, 0, 0, 1e-300, 0.1, 1e30)),
    *({name: "b"} for name in ("weights", "groups", "time")),
    *({name: False} for name in ("standardize", "intercept")),
    *({"splines": value} for value in ("all", "auto")),
    *({"folds": value} for value in (0, 2, 1000)),
    {"holdout": 0.5},
    {"l1_ratio": 1},
    {"firth": True},
    {"hidden_units": 2, "penalty": 0.1, "folds": 2},
    {"missing": "drop"},
    {"covariance": "hc3"},
    {"categorical": ["a"]},
    {"prevalence": 0.01},
]
CHECK_OPTIONS = [{}, {"by": "a"}, {"weights": "b"}, {"binning": "mass"}, {"kind": "classwise"}, {"temperature": 1e-6}]
ANSWERS = {(route.method, route.path): TypeAdapter(route.answer) for route in ROUTES if route.answer}


@st.composite
def tables(draw):
    """Rows to fit, and later rows of the same kinds."""
    row = st.fixed_dictionaries({name: draw(CELLS) for name in ("a", "b", "y")})
    count = draw(one_of([12, 6, 25, 3, 2, 1]))
    return draw(st.lists(row, min_size=count, max_size=count)), draw(st.lists(row, max_size=5))


def mixes(options):
    return st.lists(one_of(options), max_size=3).map(lambda parts: {k: v for part in parts for k, v in part.items()})


def holds(client, method, path, body=None):
    """Whether the call succeeded. Either way, its answer must fit its schema."""
    response = client.request(method, path.format(ref="odd"), json=body, params={} if "{" in path else {"model": "odd"})
    assert response.status_code in (200, 201, 413, 422), (path, response.text)
    (ANSWERS[method, path].validate_python if response.is_success else Problem.model_validate)(response.json())
    return response.is_success


LONG = int(os.environ.get("ODD_TABLES", 0))


@settings(max_examples=LONG or 80, derandomize=not LONG, suppress_health_check=list(HealthCheck))
@given(tables(), mixes(FIT_OPTIONS), mixes(PREDICT_OPTIONS[:-1]), mixes(CHECK_OPTIONS))
def test_no_table_gives_a_500_or_an_answer_off_its_schema(client, data, fit_options, predict_options, check_options):
    if not holds(client, "POST", "/fit", {"rows": data[0], "target": "y", **fit_options}):
        return
    holds(client, "GET", "/calibration")
    assert client.get("/models/odd/summary").is_success
    for rows in data:
        holds(client, "POST", "/predict", {"rows": rows, **predict_options})
        holds(client, "POST", "/predict_proba", {"rows": rows, **predict_options})
        holds(client, "POST", "/evaluate", {"rows": rows})
        holds(client, "POST", "/calibration", {"rows": rows, **check_options})
    holds(client, "POST", "/models/{ref}/recalibrate", {"rows": data[0]})
