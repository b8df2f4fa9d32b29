"""A model of free text in the service: its answers, plots, exports, console and monitor."""

import pytest
from numpy.random import default_rng

from tests.console.test_pages import OWN
from tests.models.test_free_text import messages

FEATURES = ["age", "note", "city"]


def fitted(client, name, table, **options):
    query = {"model": name, "target": "spam", "features": ",".join(FEATURES), "free_text": "note", "folds": 2}
    csv = table.to_csv(index=False)
    response = client.post("/fit", params=query | options, content=csv, headers={"Content-Type": "text/csv"})
    assert response.is_success, response.text


@pytest.fixture(scope="module")
def model(client):
    fitted(client, "worded", messages(600))
    return "worded"


def test_explain_names_the_words_in_json_and_in_csv(client, model):
    body = {"model": model, "rows": [{"age": 0, "note": "W0 W3 novel", "city": "Oslo"}], "explain": True}
    first, *others = client.post("/predict_proba", json=body).json()["words"][0]["note"]
    assert (first, set(others)) == ("w3", {"w0", "w0 w3"})
    header, row = client.post("/predict_proba", json=body, headers={"Accept": "text/csv"}).text.splitlines()
    assert header.endswith(",words_note") and "“w3” +" in row


def test_the_plot_of_a_text_draws_its_words_and_the_other_plots_still_draw(client, model):
    plot = client.get(f"/models/{model}/plots/feature.svg", params={"feature": "note"})
    assert plot.text.index(">w3<") < plot.text.index(">w4<")
    assert "average effect" in client.get(f"/models/{model}/plots/feature.svg", params={"feature": "age"}).text
    assert "words and pairs of words" in client.get(f"/models/{model}/report").text


def test_the_console_shows_the_words_of_a_row_that_is_tried(client, model):
    page = client.post(
        f"/console/models/{model}/try", data={"0": "1", "1": "w3 w0", "2": "Oslo"}, headers=OWN, follow_redirects=True
    )
    assert "<bdi>w3</bdi>" in page.text.partition("that add most")[2]


def test_a_text_is_any_string_to_a_caller_and_onnx_refuses_it(client, model):
    assert client.get(f"/models/{model}/schema").json()["properties"]["note"] == {"type": ["string", "null"]}
    assert [each["datatype"] for each in client.get(f"/v2/models/{model}").json()["inputs"]][1] == "BYTES"
    refusal = client.get(f"/models/{model}/export", params={"format": "onnx"}).json()
    assert refusal["code"] == "not_exportable" and '"note" is free text' in refusal["detail"]
    assert 'free text "note" has no bins' in client.get(f"/models/{model}/scorecard").json()["detail"]


@pytest.mark.parametrize("has_new_words", [False, True])
def test_the_monitor_flags_new_words_but_not_the_rare_ones_that_any_rows_bring(client, has_new_words):
    def spread(seed):  # So many words that about a quarter of those in new rows are unknown.
        table = messages(1_000, seed)
        return table.assign(
            note=[" ".join(f"v{n}" for n in row) for row in default_rng(seed).integers(0, 2_000, (1_000, 8))]
        )

    name = f"worded-{has_new_words}".lower()
    fitted(client, name, spread(1), penalty=0.01)
    live = spread(2)[FEATURES]
    if has_new_words:
        live["note"] += " una otra lengua del todo"
    assert client.post("/predict", json={"model": name, "rows": live.to_dict("records"), "record": True}).is_success
    features = client.get(f"/models/{name}/monitor").json()["drift"]["features"]
    assert [each["name"] for each in features if each["drifted"]] == ["note"] * has_new_words
