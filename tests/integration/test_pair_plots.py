"""A pair that the search has found, from a CSV file to its picture."""

import re

import numpy as np

from tests.integration.checks import answer
from tests.integration.test_plots import picture, words
from tests.models.test_search import CUSTOMERS

_ORANGE, _BLUE, _GREEN = "#d55e00", "#0072b2", "#009e73"


def test_a_found_pair_is_drawn_with_a_curve_for_each_level(client):
    options = {"target": "y", "model": "paired", "interactions": "auto", "splines": "auto", "knots": 4, "folds": 2}
    report = answer(client.post("/fit", params=options, content=CUSTOMERS.to_csv(index=False)), 201)
    assert any(re.fullmatch(r"ramp\(calls, .*\):city=Oslo", entry["term"]) for entry in report["coefficients"])
    paths = [
        each for each in picture(client, "paired", "feature", feature="calls", across="city").iter() if each.get("d")
    ]

    def height(colour):
        drawn = [path.get("d") for path in paths if f"stroke: {colour}" in path.get("style", "")]
        return max(np.ptp(np.array(re.findall(r"-?[\d.]+", each), dtype=float)[1::2]) for each in drawn)

    # Only in Oslo, which the search singled out and so comes first, do the calls matter.
    assert height(_BLUE) > 4 * max(height(_ORANGE), height(_GREEN))
    assert "member = true" in words(client, "paired", "feature", feature="city", across="member")
    assert "joined = 202" in words(client, "paired", "feature", feature="member", across="joined")
    refused = client.get("/models/paired/plots/feature.svg", params={"feature": "age", "across": "age"})
    assert "two different features" in answer(refused, 422)["detail"]
