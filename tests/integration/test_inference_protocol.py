"""The Open Inference Protocol, as NVIDIA's client speaks it. The expected answers are those of the native routes."""

import gzip
import json
import struct
import zlib
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from betahat.api.schemas.inference import InferenceResponse, ModelMetadata
from tests.integration.checks import LINE, answer, betahat, fitted
from tests.server import running_server
from tests.service.routes import INFERENCE_ROUTES as ROUTES

IRIS = np.array([[5.1, 3.5, 1.4, 0.2], [6.0, 2.7, 5.1, 1.6], [7.7, 3.0, 6.1, 2.3]])
PEOPLE = [
    {"age": 20 + row, "city": ["Oslo", "Århus", "Bern"][row % 3], "owner": row % 2 == 0, "paid": row % 5 < 2}
    for row in range(40)
]


@pytest.fixture(scope="module")
def nvidia(client):
    with closing(triton.InferenceServerClient(f"127.0.0.1:{client.base_url.port}")) as connected:
        yield connected


@pytest.fixture(scope="module")
def people(client):
    return fitted(client, "v2-people", {"rows": PEOPLE}, target="paid")["model"]


def tensor(name, values, **how):
    made = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    made.set_data_from_numpy(values, **how)
    return made


def native(client, route, **request):
    return answer(client.post(route, json=request))["probabilities" if "proba" in route else "predictions"]


def matrix(**changes):
    return {"name": "input", "shape": [3, 4], "datatype": "FP64", "data": IRIS.ravel().tolist()} | changes


def error_of(response, status=400):
    [(field, message)] = answer(response, status).items()
    assert (field, response.headers["content-type"]) == ("error", "application/json")
    return message


def test_health_and_metadata(nvidia, people):
    assert nvidia.is_server_live() and nvidia.is_server_ready()
    assert nvidia.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert nvidia.is_model_ready("iris") and nvidia.is_model_ready("iris", "1") and nvidia.is_model_ready("iris@latest")
    assert not any(nvidia.is_model_ready(*name) for name in [("absent",), ("iris", "999"), ("iris", "v1")])
    iris = ModelMetadata.model_validate(nvidia.get_model_metadata("iris", "1"))
    assert [(each.name, each.datatype, each.shape) for each in iris.inputs + iris.outputs] == [
        ("input", "FP64", [-1, 4]),
        ("predict", "BYTES", [-1]),
        ("predict_proba", "FP64", [-1, 3]),
    ]
    mixed = nvidia.get_model_metadata(people)
    assert mixed["versions"] == ["1"]
    assert [each["datatype"] for each in mixed["inputs"] + mixed["outputs"]] == [
        "FP64",
        "BYTES",
        "BOOL",
        "BOOL",
        "FP64",
    ]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_a_matrix_gets_the_native_answers(client, nvidia, binary, coding):
    outputs = None if binary else [triton.InferRequestedOutput(name, False) for name in ("predict", "predict_proba")]
    result = nvidia.infer(
        "iris",
        [tensor("input", IRIS, binary_data=binary)],
        outputs=outputs,
        request_id="42",
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    assert result.as_numpy("predict_proba").tolist() == native(client, "/predict_proba", model="iris", X=IRIS.tolist())
    labels = [label.decode() if binary else label for label in result.as_numpy("predict")]
    assert labels == native(client, "/predict", model="iris", X=IRIS.tolist())
    head = InferenceResponse.model_validate(result.get_response())
    assert (head.id, head.model_name, head.model_version) == ("42", "iris", "1")
    assert head.parameters["ece"] == answer(client.get("/models/iris"))["calibration"]["ece"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "u2", "i4", "u8"])
def test_every_kind_of_number_is_read(client, nvidia, dtype):
    rows = IRIS.astype(dtype)
    expected = native(client, "/predict_proba", model="iris", X=rows.tolist())
    assert nvidia.infer("iris", [tensor("input-0", rows)]).as_numpy("predict_proba").tolist() == expected


@pytest.mark.parametrize("binary", [True, False])
def test_a_tensor_for_each_feature_in_any_order(client, nvidia, people, binary):
    rows = [{"city": "Århus", "owner": True, "age": 31}, {"city": "Paris", "owner": False, "age": 45}]
    columns = {name: np.array([row[name] for row in rows], object if name == "city" else None) for name in rows[0]}
    columns["age"] = columns["age"][:, None]
    inputs = [tensor(name, values, binary_data=binary) for name, values in columns.items()]
    result = nvidia.infer(people, inputs, parameters={"threshold": 0.01})
    assert result.as_numpy("predict_proba").tolist() == native(client, "/predict_proba", model=people, rows=rows)
    assert result.as_numpy("predict").tolist() == [True, True]
    [warning] = json.loads(result.get_response()["parameters"]["warnings"])
    assert (warning["code"], warning["rows"]) == ("unseen_level", [1])


def test_a_linear_model_has_values_and_no_probabilities(client, nvidia):
    fitted(client, "v2-line", LINE, penalty=0)
    inputs = [tensor("input", np.array([[10.0], [np.nan]]))]
    assert nvidia.infer("v2-line", inputs).as_numpy("predict") == pytest.approx([20, 4])
    with pytest.raises(InferenceServerException, match='no output "predict_proba"'):
        nvidia.infer("v2-line", inputs, outputs=[triton.InferRequestedOutput("predict_proba")])


def test_a_calibrator_takes_probabilities(client, nvidia):
    sample = {"probabilities": [row / 41 for row in range(1, 41)], "y": [int(row["paid"]) for row in PEOPLE]}
    answer(client.post("/calibrators", json={"model": "v2-repair", **sample}), 201)
    expected = native(client, "/predict_proba", model="v2-repair", probabilities=[0.25])
    for values in ([0.25], [[0.75, 0.25]]):
        result = nvidia.infer("v2-repair", [tensor("input", np.array(values))])
        assert result.as_numpy("predict_proba") == pytest.approx(np.array(expected))
        assert result.as_numpy("predict").dtype == np.int64


def test_recorded_predictions_have_ids_that_outcomes_match(client, nvidia):
    fitted(client, "v2-recorded", LINE)
    ids = nvidia.infer("v2-recorded", [tensor("input", np.ones((2, 1)))], parameters={"record": True}).as_numpy("ids")
    answer(client.post("/outcomes", json={"model": "v2-recorded", "ids": [each.decode() for each in ids], "y": [2, 2]}))
    assert answer(client.get("/models/v2-recorded/monitor"))["outcome_count"] == 2


def test_ids_may_stand_beside_a_matrix(client, nvidia):
    ids, options = tensor("ticket", np.array([7, 2**62, 9])), {"id_column": "ticket"}
    result = nvidia.infer("iris", [ids, tensor("input", IRIS)], parameters=options)
    assert result.as_numpy("ids").tolist() == [7, 2**62, 9]
    assert result.as_numpy("predict_proba").tolist() == native(client, "/predict_proba", model="iris", X=IRIS.tolist())
    with pytest.raises(InferenceServerException, match="beside 3 ids"):
        nvidia.infer("iris", [ids, tensor("input", IRIS[:2])], parameters=options)


@pytest.mark.parametrize("count", [0, 50_000])
def test_no_rows_and_very_many(client, nvidia, count):
    result = nvidia.infer("iris", [tensor("input", np.tile(IRIS[:1], (count, 1)))])
    expected = native(client, "/predict_proba", model="iris", X=IRIS[:1].tolist())
    np.testing.assert_allclose(result.as_numpy("predict_proba"), np.tile(expected, (count, 1)), rtol=1e-12)


def test_nested_data_is_the_same_as_flat_and_an_answer_is_packed_only_on_request(client):
    flat = client.post("/v2/models/iris/infer", json={"inputs": [matrix()]})
    request = {"inputs": [matrix(data=IRIS.tolist())]}
    nested = client.post("/v2/models/iris/infer", json=request, headers={"accept-encoding": "gzip"})
    assert answer(flat) == answer(nested)
    assert [each.headers.get("content-encoding") for each in (flat, nested)] == [None, "gzip"]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({}, "inputs: Field required"),
        ({"inputs": [matrix(datatype="FP8")]}, "inputs.0.datatype"),
        ({"inputs": [matrix(shape=[-1, 4])]}, "inputs.0.shape"),
        ({"inputs": [matrix(shape=[2, 4])]}, "12 values for the shape [2, 4]"),
        ({"inputs": [matrix(shape=[4, 3])]}, "the model takes 4"),
        ({"inputs": [matrix(shape=[4, 3], data=IRIS.tolist())]}, "not of its shape"),
        ({"inputs": [matrix(shape=[12])]}, "[rows, features]"),
        ({"inputs": [matrix(data=[1.5] * 11 + [True])]}, "in row 2"),
        ({"inputs": [matrix(datatype="INT32")]}, "is INT32, but holds 5.1"),
        ({"inputs": [matrix(datatype="BYTES", data=["abc"] + ["1"] * 11)]}, 'column "sepal_length", row 0'),
        ({"inputs": [matrix(data=None)]}, "needs a list"),
        ({"inputs": [matrix(), matrix(name="other")]}, "is one column"),
        ({"inputs": [matrix(name="age", shape=[12])]}, "the rows lack"),
        ({"inputs": [matrix()], "parameters": {"temperatur": 2}}, '"temperature"'),
        ({"inputs": [matrix()], "parameters": {"explain": True}}, "use /predict"),
        ({"inputs": [matrix()], "outputs": [{"name": "ids"}]}, "record or id_column"),
        (
            {"inputs": [matrix()], "outputs": [{"name": "predict", "parameters": {"classification": 2}}]},
            "classification extension",
        ),
    ],
)
def test_a_wrong_request_is_named_in_the_protocols_own_form(client, request_, words):
    assert words in error_of(client.post("/v2/models/iris/infer", json=request_))


def binary_request(blob, datatype="FP64", size=None):
    described = matrix(datatype=datatype, data=None, parameters={"binary_data_size": size or len(blob)})
    head = json.dumps({"inputs": [described]}).encode()
    return {"content": head + blob, "headers": {"inference-header-content-length": str(len(head))}}


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (binary_request(bytes(95)), "95 bytes"),
        (binary_request(bytes(97), size=96), "but the body has"),
        (binary_request(bytes(90), size=96), "90 bytes"),
        (binary_request(b"\2" * 12, "BOOL"), "neither 0 nor 1"),
        (binary_request(struct.pack("<I", 2**31) + b"1", "BYTES"), "does not hold 12 texts"),
        (binary_request(b"\1\0\0\0\xff" * 12, "BYTES"), "not UTF-8"),
        (binary_request(np.full(12, np.inf).tobytes()), "too large"),
        (binary_request(bytes(96)) | {"headers": {}}, "not valid"),
        (binary_request(bytes(96)) | {"headers": {"inference-header-content-length": "9999"}}, "9999"),
        ({"content": zlib.compress(b"{}")[:-1], "headers": {"content-encoding": "deflate"}}, "cut short"),
    ],
)
def test_wrong_bytes_are_refused(client, request_, words):
    assert words in error_of(client.post("/v2/models/iris/infer", **request_))


CELLS = st.none() | st.booleans() | st.integers(-(2**63), 2**64) | st.floats(-1e308, 1e308) | st.text(max_size=3)


@given(
    name=st.sampled_from(["input", "age", "logits"]),
    shape=st.lists(st.sampled_from([0, 1, 3, 2**62]), min_size=1, max_size=2),
    datatype=st.sampled_from(["BOOL", "INT64", "FP32", "BYTES"]),
    data=st.lists(CELLS | st.lists(CELLS, max_size=3), max_size=3),
)
def test_no_tensor_causes_a_500(client, people, **described):
    assert client.post(f"/v2/models/{people}/infer", json={"inputs": [described]}).status_code in (200, 400, 413)


def test_wrong_addresses_get_the_protocols_form_too(client):
    assert "absent" in error_of(client.post("/v2/models/absent/infer", json={"inputs": [matrix()]}), 404)
    assert "POST" in error_of(client.get("/v2/models/iris/infer"), 405)
    assert "nothing" in error_of(client.get("/v2/repository/index"), 404)


def test_keys_and_limits_hold(tmp_path):
    keys = {
        scope: {
            "authorization": "Bearer "
            + betahat("keys", "create", "--scope", scope, "--data-dir", tmp_path).stdout.strip()
        }
        for scope in ("fit", "predict")
    }
    with running_server(tmp_path, max_predict_bytes=5000, max_predict_decompressed_bytes=10_000) as server:
        client, infer = server.client, "/v2/models/default/infer"
        for route in ROUTES:
            response = client.request(route.method, route.path.format(ref="default", version=1))
            assert response.is_success if "health" in route.path else "API key" in error_of(response, 401)
        answer(client.post("/fit", json=LINE, headers=keys["fit"]), 201)
        request = {"inputs": [matrix(shape=[12, 1])]}
        assert "scope predict" in error_of(client.post(infer, json=request, headers=keys["fit"]), 403)
        answer(client.post(infer, json=request, headers=keys["predict"]))
        assert "max_predict_bytes" in error_of(client.post(infer, content=bytes(5001), headers=keys["predict"]), 413)
        for coding, pack in (("gzip", gzip.compress), ("deflate", zlib.compress)):
            headers = keys["predict"] | {"content-encoding": coding}
            response = client.post(infer, content=pack(bytes(10**6)), headers=headers)
            assert "max_predict_decompressed_bytes" in error_of(response, 413)
