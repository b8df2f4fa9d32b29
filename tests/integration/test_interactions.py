"""Interactions through the service: every way to ask for one, and what is done with the model afterwards."""

import json
import re

import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx

import betahat
from tests.console.test_pages import OWN, job_ending, text_of
from tests.integration.checks import answer, refusal
from tests.integration.checks import betahat as command
from tests.models.samples import by_term
from tests.models.test_interactions import TABLE, as_ours
from tests.service.test_onnx import Exported

FRAME = TABLE[["age", "dose", "arm", "y"]]
CSV = FRAME.to_csv(index=False).encode()
PAIRS = [["age", "dose"], ["age", "arm"]]
EXPECTED = approx(smf.ols("y ~ age * dose + age * arm", FRAME).fit().params.rename(as_ours).to_dict())


@pytest.fixture(scope="module")
def report(client):
    url = "/fit?model=crossed&target=y&penalty=0&interactions=age:dose,age:arm"
    return answer(client.post(url, content=CSV), 201)


def test_a_query_and_json_ask_for_the_same_model(client, report):
    body = {"model": "crossed-json", "rows": FRAME.to_dict("records"), "target": "y", "penalty": 0}
    assert by_term(report) == EXPECTED
    assert by_term(answer(client.post("/fit", json=body | {"interactions": [PAIRS[0], "age:arm"]}), 201)) == EXPECTED
    assert "age:smoke" in refusal(client.post("/fit", json=body | {"interactions": "age"}), 422, "invalid_option")


def test_the_client_and_the_command_take_pairs(client, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(CSV)
    with betahat.Client(str(client.base_url)) as remote:
        for data in (FRAME, path):
            assert (
                by_term(remote.fit(data, model="crossed-client", target="y", penalty=0, interactions=PAIRS)) == EXPECTED
            )
        odd = FRAME.rename(columns={"age": "t", "dose": "1:x", "arm": "x"}).assign(**{"t:1": TABLE.day})
        assert "t:1:x" in by_term(remote.fit(odd, model="crossed-client", target="y", interactions=[("t", "1:x")]))
    flags = ["--target", "y", "--penalty", "0", "--interactions", "age:dose,age:arm", "--json"]
    done = command("fit", path, "--url", client.base_url, "--model", "crossed-command", *flags)
    assert by_term(json.loads(done.stdout)) == EXPECTED


def test_the_console_fits_pairs_and_fills_its_form_with_them(client):
    dataset = answer(client.post("/datasets", content=CSV), 201)["id"]
    body = {"model": "crossed-console", "dataset": dataset, "target": "y", "penalty": 0, "interactions": PAIRS}
    answer(client.post("/fit", json=body), 201)
    form = client.get(f"/console/datasets/{dataset}?like=crossed-console:1").text
    fields = {"model": "crossed-console", "target": "3", "penalty": "0"}
    for side in ("first", "second"):
        fields[side] = re.findall(rf'name="{side}"(?:(?!</select).)*value="(\d)" selected', form, re.DOTALL)
    assert "age:arm=c" in text_of(
        job_ending(client, client.post(f"/console/datasets/{dataset}", data=fields, headers=OWN))
    )
    assert by_term(answer(client.get("/models/crossed-console:2"))) == EXPECTED


def test_the_model_is_exported_drawn_and_monitored(client, report):
    rows = FRAME.assign(id=FRAME.index).to_dict("records")
    served = answer(client.post("/predict", json={"model": "crossed", "rows": rows, "record": True, "id_column": "id"}))
    assert_allclose(Exported(client.get("/models/crossed/export").content).run(rows), served["predictions"])
    answer(client.post("/outcomes", json={"model": "crossed", "rows": rows}))
    monitor = answer(client.get("/models/crossed/monitor"))
    assert (monitor["outcome_count"], monitor["status"]) == (len(rows), "steady")
    assert "age:arm=c" in client.get("/models/crossed/plots/coefficients.svg").text
    assert "differs" in client.get("/models/crossed/plots/feature.svg?feature=dose").text
