"""Pydantic validates a small JSON body and a table checks a large one, and the two refuse alike."""

import io
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from betahat.api.bodies import Call
from betahat.api.decoding import SMALL_BYTES, decode
from betahat.api.routers.calibration import run_measure_calibration
from betahat.api.routers.fitting import run_fit
from betahat.api.routers.predictions import run_evaluate, run_predict
from betahat.api.schemas.requests import FitRequest, PredictRequest
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat_models.core.errors import BetahatError, DataError

PLANE = {"X": [[0, 1], [1, 0], [2, 4], [3, 2]], "y": [-2, 3, -7, 1], "penalty": 0, "folds": 0}
"""y = 1 + 2 x0 − 3 x1, exactly."""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    opened = Service.open(Settings(data_dir=tmp_path_factory.mktemp("validation")))
    run_fit(opened, call_of(PLANE))
    yield opened
    opened.database.close()


def call_of(body, padding=0):
    return Call({}, b"", "", "", body if isinstance(body, bytes) else json.dumps(body).encode() + b" " * padding)


def outcome(task, service, body, padding=0):
    try:
        return json.loads(task(service, call_of(body, padding)).body)
    except BetahatError as error:
        return error.code, [(fault.row, fault.column) for fault in error.faults], error.detail


@pytest.mark.parametrize(
    ("task", "body", "code", "cells"),
    [
        (run_predict, {"X": [[1, 2], [3, [4]]]}, "invalid_value", [(1, "x1")]),
        (run_predict, {"X": [[{}, 2], [{"a": 1}, 4]]}, "invalid_value", [(0, "x0"), (1, "x0")]),
        (run_predict, {"X": [[1, 2], [3, "4O"]]}, "invalid_value", [(1, "x1")]),
        (run_predict, {"X": [[1, 2], 3]}, "shape_mismatch", [(1, None)]),
        (run_predict, {"X": [[1, 2], [3, 4], [5]]}, "shape_mismatch", [(2, None)]),
        (run_predict, {"X": [1, 2]}, "shape_mismatch", []),
        (run_predict, {"X": "12"}, "shape_mismatch", []),
        (run_predict, {"rows": {"x0": 1, "x1": 2}}, "shape_mismatch", []),
        (run_predict, {"rows": [{"x0": 1, "x1": 2}, None]}, "shape_mismatch", [(1, None)]),
        (run_predict, {"rows": [{"x0": 1, "x1": [2]}]}, "invalid_value", [(0, "x1")]),
        (run_predict, {"rows": [{"x0": 1}]}, "missing_feature", [(0, "x1")]),
        (run_predict, {"X": [[1, 2]], "coverage": 1}, "invalid_option", []),
        (run_evaluate, {"X": [[1, 2], [3, 4]], "y": [1, {}]}, "invalid_value", [(1, "y")]),
        (run_evaluate, {"X": [[1, 2]], "y": 1}, "shape_mismatch", []),
        (run_fit, PLANE | {"X": [[0, 1], [1, 0], [2, [4]], [3, 2]]}, "invalid_value", [(2, "x1")]),
        (
            run_measure_calibration,
            {"probabilities": [0.1, [0.9]], "y": [0, 1]},
            "invalid_value",
            [(1, "probabilities")],
        ),
        (run_measure_calibration, {"probabilities": 0.1, "y": [0]}, "shape_mismatch", []),
    ],
)
def test_a_wrong_body_gets_the_same_refusal_at_any_size(service, task, body, code, cells):
    small, large = outcome(task, service, body), outcome(task, service, body, SMALL_BYTES)
    assert small[:2] == large[:2] == (code, cells)
    assert small == large or not cells


@pytest.mark.parametrize("column", [["1", "4O"], [1.0, 1e308]])
def test_a_binary_body_is_refused_as_the_same_rows_in_json_are(service, column):
    table, file = pa.table({"x0": [1.0, 2.0], "x1": column}), io.BytesIO()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    refusal = outcome(run_predict, service, file.getvalue())
    assert refusal == outcome(run_predict, service, {"rows": table.to_pylist()})
    assert refusal[:2] == ("invalid_value", [(1, "x1")])


CELLS = st.sampled_from([0, 1, 2.5, 2.5, "3", "a", True, None, [], [1], {}])
VECTORS = st.lists(CELLS, min_size=2, max_size=2)
RECORDS = st.fixed_dictionaries({"x0": CELLS, "x1": CELLS}, optional={"note": CELLS})


@settings(max_examples=200)
@given(st.sampled_from(["rows", "X"]), st.lists(VECTORS) | st.lists(RECORDS) | st.lists(VECTORS | RECORDS | CELLS))
def test_any_rows_are_answered_or_refused_alike_at_any_size(service, key, rows):
    small, large = (outcome(run_predict, service, {key: rows}, padding) for padding in (0, SMALL_BYTES))
    # With several wrong columns, either may be the first to be named.
    assert small == large or (isinstance(small, tuple) and small[0] == large[0])


@pytest.mark.parametrize("padding", [0, SMALL_BYTES])
def test_a_column_that_is_passed_over_may_hold_anything(service, padding):
    body = {"rows": [{"x0": 2, "x1": 1, "tags": ["a", {"b": 1}]}]}
    assert outcome(run_predict, service, body, padding)["predictions"] == pytest.approx([2])


def test_pydantic_refuses_a_small_bodys_vector_before_any_model_is_asked(service):
    body = {"X": [[1, [2]]]}
    with pytest.raises(DataError):
        decode(service, call_of(body), PredictRequest)
    assert decode(service, call_of(body, SMALL_BYTES), PredictRequest).data.table.row_count == 1


@pytest.mark.parametrize(
    "body", [{"X": [[1, [2]]]}, {"rows": [{"a": {}}]}, {"rows": [1]}, {"y": "a"}, {"penalty": -1}, {"folds": "3"}]
)
def test_the_schema_itself_refuses_wrong_rows_and_options(body):
    with pytest.raises(ValidationError):
        FitRequest.model_validate(body)
