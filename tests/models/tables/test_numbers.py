"""Numbers, gaps and truth values as people write them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from betahat_models.core.errors import DataError
from betahat_models.tables import Notation, column_of

NAN = np.nan


def numbers(cells, **notation):
    return column_of("amount", cells, Notation(**notation)).numbers()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.234", 1.234),
        (" +.5 ", 0.5),
        ("1E-3", 0.001),
        ("1,5", 1.5),
        ("0,123", 0.123),
        ("1234,567", 1234.567),
        ("1,234E-2", 0.01234),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567),
        ("1.234.567", 1234567),
        ("12,34,567.5", 1234567.5),
        ("1\u202f234,5", 1234.5),
        ("1’234.50", 1234.5),
        ("−3", -3),
        ("3.5-", -3.5),
        ("(1,200.50)", -1200.5),
        ("($12)", -12),
        ("$(12)", -12),
        ("-$12", -12),
        ("12,50\xa0€", 12.5),
        ("CHF 12.50", 12.5),
        ("R$ 5,5", 5.5),
        ("1.1%", 0.011),
        ("１２．５", 12.5),
        ("-inf", -np.inf),
    ],
)
def test_a_number_is_read_in_any_usual_spelling(text, value):
    assert numbers([text]).values.tolist() == [value]


@pytest.mark.parametrize(
    "text",
    [
        "4O",
        "1_000",
        "0x1F",
        "1,2,3",
        "1.2.3",
        "12 34",
        "10²",
        "½",
        "1-2",
        "--1",
        "(1",
        "$5%",
        "<5",
        "5 kg",
        "1e",
        ".",
    ],
)
def test_text_that_only_resembles_a_number_is_unread(text):
    reading = numbers(["1", "2", text, "x", "y", "z"])
    assert reading.unread.tolist() == [2, 3, 4, 5]


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]),
    dress=st.sampled_from(["{}", "${}", "{} €"]),
)
def test_amounts_read_back_in_every_country_s_notation(cents, marks, dress):
    texts = [dress.format(f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks))) for cent in cents]
    assert numbers(texts).values.tolist() == [cent / 100 for cent in cents]


def test_one_clear_cell_settles_its_column():
    assert numbers(["1,234", "2,5"]).values.tolist() == [1.234, 2.5]
    assert numbers(["1,234", "2.5"]).values.tolist() == [1234, 2.5]
    assert numbers(["1.234", "2,5"]).values.tolist() == [1234, 2.5]


def test_an_ambiguous_column_names_the_value_and_the_option():
    with pytest.raises(DataError, match=r'column "amount", row 1: "1,234" .* option decimal') as caught:
        numbers(["987", "1,234"])
    assert caught.value.code == "ambiguous_number"


@pytest.mark.parametrize(("decimal", "value"), [(".", 1234), (",", 1.234)])
def test_the_option_settles_an_ambiguous_column(decimal, value):
    assert numbers(["1,234"], decimal=decimal).values.tolist() == [value]


@pytest.mark.parametrize(
    ("cells", "notation", "words"),
    [
        (["1.5", "2.5", "3,5"], {}, 'row 2: "3,5" and "1.5" have different decimal marks'),
        (["1.5"], {"decimal": ","}, "does not fit the option"),
        (["$1", "$2", "€3"], {}, "different units"),
        (["12%", "13%", "14"], {}, "different units"),
    ],
)
def test_a_column_that_contradicts_itself_is_refused(cells, notation, words):
    with pytest.raises(DataError, match=words):
        numbers(cells, **notation)


def test_a_column_of_mostly_text_is_never_ambiguous():
    assert len(numbers(["1,234", "a", "b"]).unread) >= 2


def test_a_number_sent_as_text_is_read_with_a_warning():
    reading = numbers([1, "2"])
    assert reading.values.tolist() == [1, 2]
    assert [(notice.code, notice.rows) for notice in reading.notices] == [("number_as_text", (1,))]


def test_a_boolean_is_not_a_number():
    assert numbers([1, True]).unread.tolist() == [1]


@pytest.mark.parametrize("gap", [None, NAN, "", " ", "NA", "n/a", "NULL", "NaN", "#N/A", "#DIV/0!"])
def test_a_gap_is_a_gap_in_any_column(gap):
    assert column_of("a", ["x", gap]).distinct.codes.tolist() == [0, -1]
    assert len(numbers([1, gap]).unread) == 0


def test_a_gap_is_kept_as_sent_for_ids():
    assert column_of("id", ["NA", " x", None]).verbatim() == ["NA", " x", None]


@pytest.mark.parametrize("placeholder", ["None", "-", "?"])
def test_a_placeholder_is_a_gap_among_numbers_but_a_level_among_words(placeholder):
    reading = numbers([placeholder, placeholder, 3])
    assert_array_equal(reading.values, [NAN, NAN, 3])
    assert (len(reading.unread), reading.notices[0].code) == (0, "read_as_missing")
    assert len(numbers([placeholder]).unread) == 0

    words = column_of("a", [placeholder, placeholder, "good"])
    assert words.distinct.cells == [placeholder, "good"]
    assert words.numbers().unread.tolist() == words.dates().unread.tolist() == [0, 1, 2]


def test_truth_values_are_read_in_any_case():
    reading = column_of("a", ["Yes", "FALSE", True, 0, None, "maybe", 2]).truths()
    assert_array_equal(reading.values, [1, 0, 1, 0, NAN, NAN, NAN])
    assert reading.unread.tolist() == [5, 6]


def test_only_leading_zeros_make_codes():
    assert column_of("a", ["12", "007"]).looks_like_codes()
    assert not column_of("a", ["0", "0.5", "10"]).looks_like_codes()
