"""What holds for any input."""

import csv
import io
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from betahat.formats import delimited
from betahat.formats.columnar.text import TextColumn
from betahat_models.core.errors import BetahatError
from betahat_models.tables import Notation, column_of
from betahat_models.tables.cells import Habits

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=120)

PICTURES = [
    *(
        "9",
        "09",
        "9.9",
        "-9.999",
        "9,999",
        "0,999",
        "9,9",
        "9.999,9",
        "9,999.9",
        "9 999",
        "9e9",
        "9,9E-9",
        "+9",
    ),
    *("$9.9", "(9.9)", "9,9 €", "9 kr.", "9 EUR", "9.9%", "9-", "−9.9", "１9", " 9 ", "inf", "nan(9)"),
    *(
        "2019-01-19",
        "2019-01-19T19:09:09Z",
        "2019-01-19 09:19",
        "09/09/2019",
        "19/09/2019 9:09",
        "9 Feb 2019",
    ),
    *(
        "9.9.2019",
        "Jan 9, 2019 9:09 PM",
        "9DEC2019",
        "9AUG2019",
        "",
        "NA",
        "?",
        "none",
        "yes",
        "FALSE",
        "x9",
        "é",
    ),
]


@st.composite
def columns(draw):
    """Cells in a few spellings, with any digit for each 9."""
    pictures = draw(st.lists(st.sampled_from(PICTURES), min_size=1, max_size=3))
    random = draw(st.randoms(use_true_random=True))
    chosen = random.choices(pictures, [10, 2, 1][: len(pictures)], k=random.choice([1, 5, 80]))
    return ["".join(random.choice("0123456789") if sign == "9" else sign for sign in text) for text in chosen]


def outcome(read):
    try:
        reading = read()
    except BetahatError as error:
        return error.code, [fault.row for fault in error.faults]
    return repr(reading.values.tolist()), reading.unread.tolist(), [notice.code for notice in reading.notices]


@settings(QUICK, max_examples=250)
@given(columns(), st.sampled_from([None, ".", ","]), st.booleans(), st.booleans())
def test_the_shortcuts_for_large_columns_change_no_answer(cells, decimal, semicolons, typed):
    slow = column_of("a", cells if typed else [cell.strip() for cell in cells])
    fast = TextColumn("a", pa.chunked_array([cells[:2], cells[2:]], pa.string()), typed)
    for column in (slow, fast):
        column.typed, column.notation, column.habits = typed, Notation(decimal), Habits(semicolons=semicolons)
    for method in ("numbers", "truths", "dates"):
        assert outcome(getattr(fast, method)) == outcome(getattr(slow, method))
    assert fast.looks_like_codes() == slow.looks_like_codes()
    assert fast.distinct.cells == slow.distinct.cells


WORDS = st.text('ab ,;|\t"\n', max_size=6).map(lambda text: f"x{text}y")


@QUICK
@given(
    rows=st.lists(st.tuples(st.floats(-1e300, 1e300), WORDS, st.integers(-99, 99)), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    large=st.sampled_from([0, delimited.LARGE]),
)
def test_whatever_the_csv_module_writes_reads_back(load, rows, delimiter, line_end, quoting, large):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator=line_end, quoting=quoting).writerows(["abc", *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "LARGE", large)
        table = load(file.getvalue(), decimal=".")
    assert table.names == ("a", "b", "c")
    cells = (table.column(0).numbers().values, table.column(1).verbatim(), table.column(2).numbers().values)
    assert list(zip(*cells, strict=True)) == rows


STARTS = [
    b"",
    b"a,b\n",
    b"[",
    b'{"',
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"PAR1\x15",
    b"\x93NUMPY",
    b"\xff" * 4,
    b"\xff\xfe",
]


@settings(QUICK, max_examples=300)
@given(st.sampled_from(STARTS), st.binary(max_size=40) | st.text('a1.,; \n"[]{}:-#', max_size=40).map(str.encode))
def test_any_bytes_give_a_table_or_one_of_our_errors(load, contents, start, rest):
    with suppress(BetahatError):
        table = load(start + rest)
        if not isinstance(table, dict):
            assert all(len(cells) == table.row_count for cells in contents(table).values())
