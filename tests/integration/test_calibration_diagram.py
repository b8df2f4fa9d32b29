"""The reliability diagram is well-formed SVG that says what the report says."""

from xml.etree import ElementTree

import pytest

from tests.integration.checks import answer
from tests.models.calibration.populations import several

SVG = {"accept": "image/svg+xml"}


def drawn(response):
    assert (response.status_code, response.headers["content-type"].split(";")[0]) == (200, "image/svg+xml")
    root = ElementTree.fromstring(response.content)
    texts = ["".join(text.itertext()).strip() for text in root.iter("{http://www.w3.org/2000/svg}text")]
    return root, " ".join(texts)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("wdbc", ["Smooth curve", "Bins, with 95% limits", "Predicted probability of “M”", "Rows"]),
        ("iris", ["likeliest class", "150 cross-validated rows"]),
        ("diabetes", ["Coverage asked for"]),
    ],
)
def test_a_models_diagram_has_its_parts_and_its_verdict(client, model, words):
    reply = client.get(f"/calibration?model={model}", headers=SVG)
    verdict = answer(client.get(f"/calibration?model={model}"))["verdict"].partition(": ")[0]
    assert all(part in drawn(reply)[1] for part in [*words, "Perfect calibration", verdict])
    assert client.get(f"/models/{model}/plots/reliability.svg").content == reply.content


@pytest.mark.parametrize("kind", ["positive_class", "classwise"])
@pytest.mark.parametrize("name", ["<script>a</script>", "$\\frac{$ & ]]>", "_hidden", "猫\x01"])
def test_hostile_class_names_stay_text(client, name, kind):
    body = {"probabilities": [0.9] * 60, "y": [name, "b"] * 30, "positive_class": name, "kind": kind}
    root, text = drawn(client.post("/calibration", json=body, headers=SVG))
    assert name.replace("\x01", "?") in text
    assert not [element for element in root.iter() if element.tag.endswith("script")]


@pytest.mark.parametrize(
    "body",
    [
        {"probabilities": [1], "y": [1]},
        {"probabilities": [0, 1e-300], "y": [0, 0], "binning": "mass"},
        {"probabilities": [0.2, 0.7], "y": [0, 1], "weights": [1e-12, 1e12]},
        {"logits": several(200, 40)[0].tolist(), "y": [0] * 200, "kind": "classwise", "bins": 200},
    ],
)
def test_odd_reports_are_drawn_too(client, body):
    assert "Perfect calibration" in drawn(client.post("/calibration", json=body, headers=SVG))[1]
