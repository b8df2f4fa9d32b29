"""Numbers as people read them."""

import pytest

from betahat import rounding


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("figure", 0.012345, "0.0123"),
        ("figure", -1234.5678, "−1,235"),
        ("figure", 2e-7, "2e−7"),
        ("figure", -0.0, "0"),
        ("figure", None, "–"),
        ("ratio", 1.0000234, "1.000023"),
        ("ratio", 0.9999766, "0.999977"),
        ("ratio", 2.34567, "2.346"),
        ("ratio_interval", [1.0000112, 1.0000356], "1.000011 to 1.000036"),
        ("decimals", -0.0001, "0.000"),
        ("p_value", 0.0496, "0.0496"),
        ("percent", 0.25, "25%"),
        ("percent", 1, "100%"),
        ("percent", 0.99995, "99.995%"),
        ("rate", 0.25, "25.0%"),
        ("rate", 1, "100.0%"),
        ("rate", 0.99999, ">99.9%"),
        ("rate", 0.00042, "0.042%"),
        ("rate", 1e-9, "<0.0001%"),
        ("extent", [1995, 2023], "1995 to 2023"),
        ("extent", [52.52013, 52.52098], "52.52013 to 52.52098"),
        ("extent", [7, 7], "7 to 7"),
        ("interval", [1000.12, 1000.47], "1,000.12 to 1,000.47"),
        ("interval", [-1e308, 1e308], "−1e308 to 1e308"),
        ("interval", [0.12345, None], "0.123 to –"),
        ("ece_words", {"ece": 0.00042, "ece_interval": [0.00019, 0.00061]}, ["0.04%", "0.01%", "0.07%"]),
    ],
)
def test_rounding_keeps_what_matters_and_never_makes_a_certainty(name, value, text):
    assert getattr(rounding, name)(value) == text
