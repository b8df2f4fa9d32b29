"""The console's answers, with no browser: every kind of model, wrong input, limits and replicas."""

import html
import re
import subprocess
import sys
from contextlib import closing

import httpx
import numpy as np
import pytest

from betahat.store.database import Database
from betahat.store.keys import KeyStore, Scope
from tests.integration.checks import answer, eventually, fitted
from tests.server import ROOT, environment, running_server
from tests.service.kinds import KINDS, OUTCOME_ROWS

OWN = {"sec-fetch-site": "same-origin"}
CSV = b"x,y\n" + b"".join(b"%d,%d\n" % (row, 2 * row + row % 3) for row in range(40))


def text_of(response, status=200):
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
    assert response.status_code == status and response.headers["content-type"].startswith("text/html"), text
    return text


def job_ending(client, response):
    """The page to which a job's page leads in the end."""
    assert response.status_code == 303, response.text
    place = eventually(lambda: client.get(response.headers["location"]).headers.get("location"))
    return client.get(place)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_has_its_pages_and_scores_a_row_as_the_api_does(client, kind):
    route, body = KINDS[kind]
    report = answer(client.post(route, json=body | {"model": f"console-{kind}"}), 201)
    base = f"/console/models/console-{kind}"
    verdict = answer(client.get("/calibration", params={"model": report["model"]}))["verdict"]
    assert verdict.partition(":")[0] in text_of(client.get(base))
    for tab in ("compare?with=1", "plots", "try", "score", "check", "versions", "monitor", "recalibrate", "export"):
        assert f"{report['model']} version 1" in text_of(client.get(f"{base}/{tab}"))

    if route == "/fit":
        row = {"a": 0.5, "b": None, "city": "Oslo", "member": True, "day": "2024-03-01"}
        typed, sent = ["0.5", "", "Oslo", "true", "2024-03-01"], {"rows": [row]}
    else:
        shares = [0.7] if len(report["classes"]) == 2 else [0.2, 0.3, 0.5]
        typed, sent = map(str, shares), {"probabilities": shares if len(shares) == 1 else [shares]}
    tried = client.post(
        f"{base}/try", data={str(place): text for place, text in enumerate(typed)}, headers=OWN, follow_redirects=True
    )
    assert ("Why it scored so" in text_of(tried)) == (route == "/fit")
    shown = html.unescape(re.search(r'class="big">([^<]+)', tried.text)[1])
    served = answer(
        client.post("/predict_proba" if report["classes"] else "/predict", json={"model": report["model"], **sent})
    )
    if report["classes"]:
        shares = served["probabilities"][0]
        share = shares[1] if len(shares) == 2 else max(shares)
        assert float(shown.strip("<>%")) == pytest.approx(100 * share, abs=0.1 if ">" in shown else 0.05)
    else:
        assert float(shown.replace("−", "-")) == pytest.approx(served["predictions"][0], rel=1e-3)


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/console/nothing", 404, "start from the list of models"),
        ("/console/static/..%2Fsite.py", 404, "has no page"),
        ("/console/static/site.py", 404, "has no file"),
        ("/console/sign-out", 405, "takes POST"),
        ("/console/models/absent", 404, "It may have been deleted"),
        ("/console/models/%00%FF", 422, "is not a model's name"),
        ("/console/models/iris/compare?with=x", 422, "is not a model's name"),
        ("/console/models/iris/versions?alias=a/rollback", 422, "cannot be an alias"),
        ("/console/models/iris/monitor?window=year", 422, "must be one of"),
        ("/console/models/iris/export/pickle", 422, "must be one of"),
        ("/console/models/iris/plots/pie.svg", 404, "plot_not_found"),
        ("/console/datasets/0", 404, "Choose the file again"),
        ("/console/jobs/0", 404, "job_not_found"),
        ("/?offset=-1", 422, "at least 0"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_why(client, address, status, words):
    response = client.get(address)
    assert words in text_of(response, status)
    assert "default-src 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("address", "content", "status", "words"),
    [
        ("models/iris/try", b"0=4O", 200, '"4O" is not a number'),
        ("models/iris/try", b"0=1e999&1=nan", 200, "sepal_length"),
        ("models/iris/try", b"0=%FF", 400, "not UTF-8"),
        pytest.param("models/iris/try", b"0" * 300_000, 413, "262,144 bytes", id="long"),
        ("models/iris/score", b"a,b\n1,2\n", 200, "sepal_length"),
        ("models/iris/monitor", b"", 200, "The outcomes were not stored"),
        ("datasets", b"", 200, "The file was not read"),
    ],
)
def test_a_wrong_form_gets_the_refusal_of_the_api(client, address, content, status, words):
    assert words in text_of(
        client.post(f"/console/{address}", content=content, headers=OWN, follow_redirects=True), status
    )


@pytest.mark.parametrize("headers", [{}, {"sec-fetch-site": "same-site"}, {"sec-fetch-site": "cross-site"}])
def test_a_form_that_does_not_show_itself_the_consoles_own_changes_nothing(client, headers):
    sent = client.post("/console/models/iris/versions", data={"alias": "forged", "version": 1}, headers=headers)
    assert "foreign_origin" in text_of(sent, 403)
    assert client.get("/models/iris/aliases/forged").status_code == 404


@pytest.mark.parametrize("place", ["//example.invalid", "https://example.invalid/console/", "/console/\\\r\nx: y"])
def test_signing_in_leads_to_the_console_alone(client, place):
    assert client.get("/console/sign-in", params={"next": place}).headers["location"] == "/"


def test_the_form_gives_its_options_to_the_fit_and_is_filled_in_from_them_again(client):
    lines = [f"{row % 7},{row % 3},{row},{1 + row % 2},{'ab'[row % 5 < 2]}\n" for row in range(80)]
    file = ("Größen.csv", 'x,"code, short",skip,w,y\n' + "".join(lines))
    form = client.post("/console/datasets", files={"file": file}, headers=OWN).headers["location"]
    fields = {
        "model": "console-form",
        "target": 4,
        "positive-4": 0,
        "exclude": 2,
        "read-1": "categorical",
        "weights": 3,
    }
    misnamed = client.post(form, data=fields | {"model": "a b"}, headers=OWN, follow_redirects=True)
    assert "must be a model's name" in text_of(misnamed) and 'href="#option-model"' in misnamed.text
    failed = job_ending(client, client.post(form, data=fields | {"penalty": "-1"}, headers=OWN))
    assert "“Penalty” must be at least 0" in text_of(failed) and 'name="penalty" value="-1"' in failed.text
    page = job_ending(client, client.post(form, data=fields | {"penalty": "0.5"}, headers=OWN))
    report = answer(client.get("/models/console-form"))
    assert [(each["name"], each["type"]) for each in report["features"]] == [("x", "number"), ("code, short", "text")]
    assert (report["positive_class"], report["penalty"], report["provenance"]["options"]["weights"]) == ("a", 0.5, "w")
    again = client.get(html.unescape(re.search(r'href="([^"]+)">Fit another version', page.text)[1])).text
    checked = re.findall(r'name="([\w-]+)" value="(\d)"[^>]* checked', again)
    assert checked == [("exclude", "2"), ("positive-3", "1"), ("target", "4"), ("positive-4", "0")]
    assert 'name="penalty" value="0.5"' in again and 'value="categorical" selected' in again
    assert client.post(f"{form}/delete", headers=OWN).status_code == 303
    assert client.get(form).status_code == 404


def test_the_plots_page_draws_the_features_that_were_chosen(client):
    chosen = {"feature": "sepal_width", "features": ["sepal_length", "sepal_width"]}
    page = client.get("/console/models/iris/plots", params=chosen).text
    for plot in ("feature", "boundary"):
        source = html.unescape(re.search(rf'src="([^"]+/{plot}\.svg[^"]*)"', page)[1])
        drawn = client.get(f"/models/iris/plots/{plot}.svg?{source.partition('?')[2]}")
        assert "sepal_width" in source and client.get(source).content == drawn.content


def test_a_version_from_an_earlier_release_has_its_pages(client):
    artifact = (ROOT / "tests/releases/revision-0001/isotonic.betahat.zip").read_bytes()
    answer(client.post("/models/console-old/artifact", content=artifact), 201)
    for tab in ("", "compare?with=1", "plots", "try", "monitor"):
        assert "console-old version 1" in text_of(client.get(f"/console/models/console-old/{tab}"))


def test_a_target_in_the_middle_of_a_wide_file_is_typed_and_its_leak_leads_the_warnings(client):
    cells = np.random.default_rng(0).integers(100, size=(60, 600))
    cells[:, 0] = cells[:, 300]
    file = "\n".join(",".join(map(str, row)) for row in [[f"c{place}" for place in range(600)], *cells])
    form = client.post("/console/datasets", files={"file": ("wide.csv", file)}, headers=OWN).headers["location"]
    assert "Only 300 columns are listed" in text_of(client.get(form))
    fields = {"model": "console-wide", "target_name": "c300", "penalty": 1}
    page = job_ending(client, client.post(form, data=fields, headers=OWN))
    assert "including target leak" in text_of(page) and "verdict good" not in page.text
    assert "too long to type" in text_of(client.get("/console/models/console-wide/try"))


def test_a_large_file_is_scored_whole_and_its_options_are_in_the_command(client):
    fitted(client, "console-large", penalty=0)
    file = "key,x0\n" + "".join(f"{'k' * 20}{row},{row}\n" for row in range(60_000))
    parts = [("explain", (None, "true")), ("file", ("rows.csv", file)), ("id_column", (None, "key"))]
    page = client.post("/console/models/console-large/score", files=parts, headers=OWN, follow_redirects=True)
    target = "/predict?model=console-large:1&explain=true&id_column=key"
    assert target in text_of(page)
    scores = client.get(re.search(r'href="([^"]+/scores.csv[^"]+)', page.text)[1]).content
    assert scores == client.post(target, content=file, headers={"accept": "text/csv"}).content


def test_replicas_take_turns_at_one_visit_under_the_limits_of_the_api(tmp_path):
    with closing(Database(tmp_path, None)) as database:
        secret = KeyStore(database).create("analyst", [Scope.ADMIN])[1]
        scorer = {"cookie": f"betahat_key={KeyStore(database).create('scorer', [Scope.PREDICT])[1]}"}
    with (
        running_server(tmp_path, run_jobs=False, max_fit_bytes=2000) as first,
        running_server(tmp_path, rate_limit=5) as second,
    ):
        behind_proxy = {"host": "models.example", "origin": "https://models.example"}
        entered = first.client.post("/console/sign-in", data={"key": secret}, headers=behind_proxy)
        cookie, *attributes = entered.headers["set-cookie"].split("; ")
        assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(attributes)
        for server in (first, second):
            server.client.cookies = httpx.Cookies()
            server.client.headers.update(behind_proxy | {"cookie": cookie})
        for origin in ("https://models.example.invalid", "null"):
            assert first.client.post("/console/sign-out", headers={"origin": origin}).status_code == 403
        too_large = first.client.post("/console/datasets", files={"file": CSV * 20})
        assert "max_fit_bytes" in text_of(first.client.get(too_large.headers["location"]))
        form = first.client.post("/console/datasets", files={"file": ("a.csv", CSV)}).headers["location"]
        page = job_ending(first.client, second.client.post(form, data={"model": "shared", "target": 1}))
        assert "curl --fail-with-body https://models.example/fit" in text_of(page) and secret not in page.text
        # A result is on every replica, for the key that asked for it and no other.
        scored = first.client.post("/console/models/shared/score", files={"file": ("mine.csv", CSV)}, headers=scorer)
        assert "40 rows of mine.csv" in text_of(second.client.get(scored.headers["location"], headers=scorer))
        place = scored.headers["location"]
        assert "That result is not here" in text_of(first.client.get(place))
        assert first.client.get(place.replace("?", "/scores.csv?")).headers["location"].endswith("?result=gone")
        refused = eventually(lambda: (got := second.client.get("/")).status_code == 429 and got)
        assert "Wait a minute" in text_of(refused, 429) and refused.headers["retry-after"]


def test_a_server_loads_the_console_at_its_first_visit(tmp_path):
    script = """
import sys
from betahat.app import create_app
app = create_app()
assert not {"jinja2", "betahat.console.app"} & set(sys.modules)
from starlette.testclient import TestClient
assert "No models yet" in TestClient(app, "http://localhost").get("/").text
"""
    subprocess.run([sys.executable, "-c", script], env=environment(data_dir=tmp_path), check=True)


def test_the_form_fits_a_time_to_an_event_and_is_filled_in_again(client):
    rows = [{name: row[name] for name in ("a", "days", "left")} for row in OUTCOME_ROWS]
    form = f"/console/datasets/{answer(client.post('/datasets', json={'rows': rows}), 201)['id']}"
    fields = {"model": "console-times", "target": "1", "event": "2", "family": "survival", "horizon": "45"}
    text = text_of(job_ending(client, client.post(form, data=fields, headers=OWN)))
    assert "Cox regression" in text and "days is 45 , from 1 feature" in text
    again = client.get(form, params={"like": "console-times:1"}).text
    assert 'name="horizon" value="45"' in again and '<option value="2" selected>left<' in again
