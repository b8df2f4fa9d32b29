"""Names are shortened as a set, and series keep their colours apart."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_rgb

from betahat.plots.names import labels
from betahat.plots.style import SERIES

WORDS = st.text("abcdefgh", min_size=1, max_size=9)
PHRASES = st.lists(WORDS, max_size=12)
PIECES = st.sampled_from(
    ["How satisfied are you", " ", "\n", "\0", "?", "…", "=", ":", " #1", "a", "x" * 30, "満足度" * 5]
)


@settings(max_examples=100)
@given(st.lists(st.lists(PIECES | st.text(max_size=4), max_size=8).map("".join), max_size=20), st.integers(6, 60))
def test_distinct_names_get_distinct_printable_labels_that_fit(names, longest):
    short = labels(names, longest)
    assert len(set(short.values())) == len(set(names))
    assert all(len(text) <= longest and text.strip("\u200c\u200d").isprintable() for text in short.values())


@settings(max_examples=100)
@given(PHRASES, st.sets(WORDS, min_size=2, max_size=12), PHRASES, st.sampled_from(" _-"), st.integers(12, 60))
def test_a_label_shows_the_word_that_differs(before, words, after, gap, longest):
    names = {gap.join([*before, word, *after]): word for word in words}
    assert all(names[name] in text for name, text in labels(names, longest).items())


def test_terms_show_each_part_that_differs_even_from_names_that_are_not_shown():
    speed, price, quality = (
        f"How satisfied are you with the {it} of our service?" for it in ("speed", "price", "quality")
    )
    parts = {f"{speed}:{price}": ("speed", "price"), f"{quality}=yes": ("quality", "yes"), "age": ("age",)}
    short = labels(parts, 30, among=[speed, price, quality, f"{quality}=no"])
    assert all(word in short[name] for name, words in parts.items() for word in words)


@pytest.mark.parametrize(
    "sight",  # Machado, Oliveira and Fernandes (2009), at full severity.
    [
        np.eye(3),
        [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
        [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]],
        [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.303900]],
    ],
    ids=["usual", "protanopia", "deuteranopia", "tritanopia"],
)
def test_every_two_series_differ_clearly_in_colour(sight):
    rgb = np.array([to_rgb(colour) for colour, _ in SERIES])
    seen = (np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ np.transpose(sight)).clip(0, 1)
    xyz = seen @ np.transpose([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    x, y, z = np.cbrt(xyz / [0.9505, 1, 1.089]).T
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert min(np.linalg.norm(first - second) for first, second in combinations(lab, 2)) > 15


def test_names_that_part_at_a_little_word_keep_the_word_that_follows():
    topics = {"du délai": "délai", "du tarif": "tarif", "de l'accueil": "accueil"}
    names = [f"Dans quelle mesure êtes-vous satisfait {topic} de notre service en 2025 ?" for topic in topics]
    for longest in (26, 36):
        short = labels(names, longest)
        assert all(word in short[name] for name, word in zip(names, topics.values(), strict=True)), short
