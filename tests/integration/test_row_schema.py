"""The JSON Schema of a version's row."""

import json

import pytest
from jsonschema import Draft202012Validator

import betahat
from betahat.api.schemas.models import RowSchema
from tests.integration.checks import answer, fitted, refusal
from tests.integration.checks import betahat as command

ROWS = [
    {"age": 20 + row, "city": ["Oslo", "Bern"][row % 2], "ward": row % 3, "owner": row % 4 == 0}
    | {"joined": f"2024-01-{row + 1:02}", "paid": row % 5 < 2}
    for row in range(30)
]
BODY = {"rows": ROWS, "target": "paid", "categorical": ["ward"], "penalty": 1, "folds": 0}


def schema_of(client, model):
    schema = answer(client.get(f"/models/{model}/schema"))
    RowSchema.model_validate(schema)
    Draft202012Validator.check_schema(schema)
    return schema


@pytest.mark.parametrize("rules", [{}, {"missing": "error", "unseen": "error"}])
def test_the_schema_and_the_model_take_and_refuse_the_same_rows(client, rules):
    version = fitted(client, "row-schema", BODY, **rules)["version"]
    schema = schema_of(client, "row-schema")
    assert schema["title"] == f"row-schema:{version}"
    assert list(schema["properties"]) == schema["required"] == ["age", "city", "ward", "owner", "joined"]
    good, lenient = ROWS[1], not rules
    for row, is_taken in [
        (good, True),
        (good | {"age": 500, "ward": "2", "note": ["anything"]}, True),
        (good | {"age": None}, lenient),
        (good | {"city": None}, lenient),
        (good | {"city": "Rome"}, lenient),
        (good | {"ward": 7}, lenient),
        (good | {"age": "old"}, False),
        (good | {"owner": "perhaps"}, False),
        (good | {"city": ["Oslo"]}, False),
        ({name: cell for name, cell in good.items() if name != "joined"}, False),
    ]:
        served = client.post("/predict", json={"model": "row-schema", "rows": [row]})
        assert (Draft202012Validator(schema).is_valid(row), served.is_success) == (is_taken, is_taken), row


def test_a_calibrators_row_is_the_other_models_probabilities(client):
    body = {"model": "row-schema-repair", "probabilities": [0.1, 0.3, 0.6, 0.8] * 5, "y": [0, 1, 0, 1, 1] * 4}
    answer(client.post("/calibrators", json=body | {"calibrate": "none"}), 201)
    row = {"probability_0": 0.3, "probability_1": 0.7}
    assert schema_of(client, "row-schema-repair")["required"] == list(row)
    served = answer(client.post("/predict_proba", json={"model": "row-schema-repair", "rows": [row]}))
    assert served["probabilities"][0] == pytest.approx([0.3, 0.7])


def test_the_client_and_the_command_give_the_schema(client):
    schema = schema_of(client, "iris")
    assert schema["required"] == ["sepal_length", "sepal_width", "petal_length", "petal_width"]
    with betahat.Client(str(client.base_url)) as own:
        assert own.schema("iris") == schema
    assert json.loads(command("schema", "iris", "--url", client.base_url).stdout) == schema
    refusal(client.get("/models/absent/schema"), 404, "model_not_found")
