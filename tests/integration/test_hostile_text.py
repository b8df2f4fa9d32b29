"""Names, levels, labels and ids stay text wherever they are shown."""

import csv
import io
from xml.etree import ElementTree

import pytest

from tests.integration.checks import LINE, answer, fitted, refusal
from tests.server import running_server

TEXTS = [
    "=cmd|' /C calc'!A0",
    "</text><script>alert(1)</script>",
    "'); DROP TABLE model_versions; --",
    "a\r\nSet-Cookie: forged=1",
    "\x1b[2J$\\frac{$ {0} %s \u202e\uffff😀",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("hostile"), access_log=True) as server:
        yield server


@pytest.mark.parametrize("text", TEXTS)
def test_hostile_text_comes_back_as_sent_and_does_nothing(server, text):
    client, label = server.client, f"@{text}"
    rows = [{text: text if row % 3 else "plain", "id": text, label: label if row % 2 else "0k"} for row in range(30)]
    report = fitted(client, "hostile", {"rows": rows}, target=label, features=[text], positive_class=label)
    assert (report["features"][0]["name"], report["classes"]) == (text, ["0k", label])

    request = {"model": "hostile", "rows": [*rows, rows[0] | {text: label}], "id_column": "id", "explain": True}
    assert answer(client.post("/predict", json=request))["ids"][0] == text
    table = client.post("/predict_proba", json=request | {"threshold": 0}, headers={"accept": "text/csv"})
    assert "set-cookie" not in table.headers
    assert table.headers["betahat-warnings"] == "unseen_level, apostrophe_added"
    cells = list(csv.reader(io.StringIO(table.text, newline="")))
    assert len(cells) == 32 and cells[1][1].startswith("'@")
    assert not [cell for row in cells for cell in row if cell.startswith(("=", "@", "+"))]

    diagram = client.get("/models/hostile/plots/reliability.svg")
    assert not [element for element in ElementTree.fromstring(diagram.content).iter() if "script" in element.tag[-6:]]
    assert "default-src 'none'" in diagram.headers["content-security-policy"]

    summary = client.get("/models/hostile/summary")
    assert summary.headers["x-content-type-options"] == "nosniff"
    assert summary.text.replace("\n", "").isprintable() and "\nSet-Cookie" not in summary.text


@pytest.mark.parametrize("text", [*TEXTS, "../up", "a\n", "", "x" * 65])
def test_hostile_text_cannot_name_a_model_or_forge_a_line_of_the_log(server, text):
    refusal(server.client.post("/fit", json=LINE | {"model": text}), 422, "invalid_option")
    server.client.get("/models", params={"limit": text})
    server.client.get("/models/a%0d%0aSet-Cookie%1b")
    assert "Set-Cookie" in server.log
    assert all(line.startswith("INFO:") and line.isprintable() for line in server.log.splitlines())
