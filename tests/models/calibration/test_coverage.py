"""What is said of a regression's intervals."""

import numpy as np
import pytest

from betahat_models.calibration.report import Origin
from betahat_models.evaluation.metrics import interval_report


@pytest.mark.parametrize(
    ("inside", "rows", "asked", "words"),
    [
        (950, 1000, None, "Close to what they claim"),
        (900, 1000, None, "Too narrow"),
        (930, 1000, None, "A little narrow"),
        (995, 1000, None, "Wider than needed"),
        (19, 20, None, "Too few rows"),
        (100, 100, 0.99, "Too few rows"),
    ],
)
def test_the_verdict_follows_how_often_the_intervals_held(inside, rows, asked, words):
    levels = (np.arange(rows) >= inside).astype(float)
    report = interval_report(levels, np.ones(rows), np.ones(rows), None, Origin("request", "t"), asked, [])
    assert report["verdict"].startswith(words)
    assert bool(report["warnings"]) == (words == "Too narrow")
