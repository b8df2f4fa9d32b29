"""Delimited text as people save it."""

import random

import pytest

from betahat.formats import ReadOptions, UnknownFormatError, UnreadableError
from betahat_models.core.errors import DataError, OptionError

pytestmark = pytest.mark.usefixtures("_either_parser")

HEADER = "city,age,income\n"
ROWS = "Zürich,31,1200.5\nOslo,45,900\nBern,28,50.25\n"
CLEAN = HEADER + ROWS
EXPECTED = {"city": ["Zürich", "Oslo", "Bern"], "age": [31, 45, 28], "income": [1200.5, 900, 50.25]}


def codes(table):
    return [notice.code for notice in table.notices]


def each_line(before="", after=""):
    return "".join(f"{before}{line}{after}\n" for line in CLEAN.splitlines())


SAME = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1200.5", '"$1,200.50"'),
    "all quoted": each_line('"', '"').replace(",", '","'),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty columns": each_line(",", ",,"),
    "comma after each row": HEADER + ROWS.replace("\n", ",\n"),
    "comma after the header": HEADER.replace("\n", ",\n") + ROWS,
    "empty rows around": "\n,,\n" + CLEAN + ",,\n\n \n",
    "a last row of spaces": CLEAN + " ,\t, \n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "commented header": "# " + CLEAN,
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
}
SAME_WITH_NOTICE = {
    "windows-1252": (CLEAN.encode("cp1252"), "encoding_guessed"),
    "title": ("Customers, by city\n\n" + CLEAN, "rows_skipped"),
    "padded title": ("Customers,,\n,,\n" + CLEAN, "rows_skipped"),
    "title with commas above semicolons": ("a, b\nc, d\n" + CLEAN.replace(",", ";"), "rows_skipped"),
    "export details": ("Exported,2024-01-31,\nRows,3,\n,,\n" + CLEAN, "rows_skipped"),
    "labelled details": ("Exported:,2024-01-31\n" + CLEAN, "rows_skipped"),
    "comments": ("# made by a script\n# rows: 3\n" + CLEAN, "rows_skipped"),
    "group names": ("Place,Person,Person\n" + CLEAN, "rows_skipped"),
    "units": (HEADER + ",years,EUR\n" + ROWS, "rows_skipped"),
    "markdown": (each_line("|", "|").replace(",", "|").replace("\n", "\n|---|---|---|\n", 1), "rows_skipped"),
    "empty row within": (CLEAN.replace("Oslo", ",,\nOslo"), "rows_skipped"),
    "totals": (CLEAN + "Total,104,2150.75\n", "rows_skipped"),
    "totals with no label": (CLEAN + ",104,2150.75\n", "rows_skipped"),
    "footnote": (CLEAN + "\nSource: our own survey\n", "rows_skipped"),
    "pandas index": (
        ",city,age,income\n0,Zürich,31,1200.5\n1,Oslo,45,900\n2,Bern,28,50.25\n",
        "index_dropped",
    ),
    "R row names": (HEADER + '"a",Zürich,31,1200.5\n"b",Oslo,45,900\n"c",Bern,28,50.25\n', "index_dropped"),
}


@pytest.mark.parametrize("data", SAME.values(), ids=SAME)
def test_an_ordinary_file_reads_like_a_clean_one(load, contents, data):
    table = load(data)
    assert (contents(table), codes(table)) == (EXPECTED, [])


@pytest.mark.parametrize(("data", "code"), SAME_WITH_NOTICE.values(), ids=SAME_WITH_NOTICE)
def test_whatever_is_guessed_or_skipped_is_a_warning(load, contents, data, code):
    table = load(data)
    assert (contents(table), codes(table)) == (EXPECTED, [code])


@pytest.mark.parametrize("first", ["1,2", "0,1", "1,", "NA,2", "2019,3"])
def test_a_file_of_numbers_keeps_its_first_row(load, first):
    table = load(f"{first}\n3,4\n5,6\n")
    assert (table.row_count, table.named, table.names, codes(table)) == (
        3,
        False,
        ("x0", "x1"),
        ["header_guessed"],
    )


@pytest.mark.parametrize("header", ["0,1,2", "land,2019,2020", "400,410,protein"])
def test_numbers_can_be_names_but_never_silently(load, header):
    table = load(f"{header}\n1.5,2.5,3.5\n4.5,5.5,6.5\n")
    assert (table.names, codes(table)) == (tuple(header.split(",")), ["header_guessed"])


@pytest.mark.parametrize("first", ["Oslo,NA,NA", "Oslo,,", "Oslo,?,?", "Oslo,4O,1", "Oslo,abc,def", ",?,?"])
def test_a_first_row_with_gaps_or_mistakes_is_still_data(load, first):
    table = load(f"{HEADER}{first}\n{ROWS}")
    assert (table.names, table.row_count, codes(table)) == (("city", "age", "income"), 4, [])


@pytest.mark.parametrize("last", ["New York,,", ",31,", "Oslo,104,2150.75"])
def test_a_last_row_with_gaps_is_still_data(load, last):
    assert load(f"{CLEAN}{last}\n").row_count == 4


def test_a_row_called_total_that_adds_nothing_up_is_kept_with_a_warning(load):
    table = load(CLEAN + "Total,50,70\n")
    assert (table.row_count, codes(table)) == (4, ["possible_totals"])


def test_the_header_option_overrides_the_search(load):
    assert load("1,2\n3,4\n", header=True).names == ("1", "2")
    assert load("a,b\n3,4\n", header=False).row_count == 2
    assert load('"x,y\na,b\n3,4\n', header=2).names == ("a", "b")
    with pytest.raises(OptionError, match="line 9"):
        load(CLEAN, header=9)


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("x\n1,5\n2,5\n", [1.5, 2.5]),
        ("x\n1\n\n3\n", [1, None, 3]),
        ('x\n1\n""\n', [1, None]),
        ("x\nNew York\nLos Angeles\n", ["New York", "Los Angeles"]),
        ("x\nJan 31, 2024\n", [19753]),
        ("x\n007\n12\n", ["007", "12"]),
    ],
)
def test_a_lone_column_keeps_its_commas_spaces_and_gaps(load, contents, text, cells):
    assert contents(load(text)) == {"x": cells}


def test_rows_know_their_lines(load):
    table = load('Title\n\na,b\n1,"two\nlines"\n\n2,x\n')
    assert [table.line(row) for row in (0, 1)] == [4, 7]


def test_an_unnamed_column_of_measurements_is_kept(load, contents):
    assert contents(load(",b\n1.5,1\n2.5,2\n")) == {"column_1": [1.5, 2.5], "b": [1, 2]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a;b\n1,234;1\n", 1.234),
        ("a;b\n1.234;1,5\n", 1234),
        ("a;b\n1,234;1.5\n", 1234),
        ('a,b\n"1,234",1.5\n', 1234),
        ("a\tb\n1,234\t1,5\n", 1.234),
    ],
)
def test_the_rest_of_the_file_settles_a_doubtful_number_with_a_warning(load, text, value):
    reading = load(text).column(0).numbers()
    assert (reading.values.tolist(), codes(reading)) == ([value], ["notation_guessed"])


@pytest.mark.parametrize("text", ['a,b\n"1,234",1\n', "a;b\n1.234;1\n", 'a,b\n1.234,"1,5"\n'])
def test_a_number_that_nothing_settles_names_its_line_and_the_option(load, text):
    with pytest.raises(DataError, match=r'column "a", line 2: .*decimal'):
        load(text).column(0).numbers()


def test_another_column_settles_doubtful_dates(load, contents):
    assert contents(load("a,b\n01/02/2024,31/01/2024\n")) == {"a": [19754], "b": [19753]}


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        (CLEAN.replace("\n", ""), UnreadableError, "--data-binary"),
        (" \n", UnreadableError, "empty"),
        ('a,b\n1,"x\n2,y\n3,z\n', UnreadableError, "line 2: a quote"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', UnreadableError, "line 2: a quote"),
        ('a,b\n1,x\n2,"y', UnreadableError, "line 3: a quote"),
        ("a,b\né,é\n".encode() + b"\xff,1\n", UnreadableError, "line 3: .*encoding"),
        (CLEAN + "Rome,4", DataError, "line 5: it has 2 fields, but the header has 3"),
        (CLEAN + "Rome\n", DataError, "line 5: it has 1 field"),
        ("id,b\n1,1,5\n2,2,5\n", DataError, "line 2: it has 3 fields"),
        ("a,a\n1,2\n", DataError, 'named "a"'),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(load, text, error, words):
    with pytest.raises(error, match=words):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("cell", ["12€", "½", "™", "Ærø", "m²", "São Paulo"])
def test_one_sign_beyond_ascii_is_read_right_in_any_encoding(load, encoding, cell):
    table = load(f"a,b\nx,1\n{cell},2\n".encode(encoding))
    assert table.column(0).verbatim() == ["x", cell]
    assert codes(table) == ["encoding_guessed"] * (encoding == "cp1252")


def test_small_files_of_valid_utf_8_are_never_garbled(load):
    choose = random.Random(0)
    words = ["12€", "Köln", "é", "東京", "£5", "°C", "½", "a—b", "“x”", "Пермь", "µg", "2×3", "😊", "plain"]
    for _ in range(300):
        cells = choose.choices(words, k=choose.randrange(1, 8))
        table = load("a,b\n" + "".join(f"{cell},1\n" for cell in cells), header=True)
        assert table.column(0).verbatim() == cells and "encoding_guessed" not in codes(table)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("city", ["Zurich", "Zürich", "東京"])
def test_utf_16_with_no_mark_is_refused_until_it_is_named(load, encoding, city):
    data = CLEAN.replace("Zürich", city).encode(encoding)
    with pytest.raises(UnknownFormatError, match=r"option encoding, such as .*utf-16-le"):
        load(data)
    assert load(data, encoding=encoding).column(0).cell(0) == city


@pytest.mark.parametrize(
    ("encoding", "cell"), [("utf-8", "東京😊"), ("utf-16", "😊😊"), ("utf-32", "😊"), ("cp1252", "Ærø")]
)
def test_signs_beyond_ascii_may_come_late_and_at_any_byte(load, encoding, cell):
    for shift in range(5):
        text = "a,b\n" + f"{'x' * 998},1\n" * 70 + "x" * shift + f"{cell * 200},2\n" * 120
        assert load(text.encode(encoding)).column(0).cell(-1) == cell * 200


def test_options_name_what_cannot_be_found(load, contents):
    assert contents(load("a§b\nПермь§1\n".encode("cp1251"), encoding="cp1251", delimiter="§"))["a"] == ["Пермь"]


@pytest.mark.parametrize(
    "option",
    [
        *({"delimiter": value} for value in ("", "ab", '"', "\n")),
        *({"encoding": value} for value in ("klingon", "zlib", "punycode", "a\0")),
        *({"header": value} for value in (0, -1, "2")),
        {"decimal": ";"},
        {"quoting": "single"},
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(OptionError, match=next(iter(option))) as caught:
        ReadOptions(**option)
    assert caught.value.code == "invalid_option"


def test_the_last_row_of_a_double_spaced_file_is_no_footnote(load):
    assert load((CLEAN + "New York,,\n").replace("\n", "\n\n")).row_count == 4


def test_white_space_below_a_header_is_no_row(load):
    assert load("a\n\t", delimiter=" ").row_count == 0


def test_the_fields_of_unnamed_last_columns_may_be_left_out(load, contents):
    assert contents(load("a,\n1,\n2,\n3\n")) == {"a": [1, 2, 3]}


def test_short_rows_are_not_padded_without_end(load):
    with pytest.raises(DataError, match="at least"):
        load("a" + "," * 5000 + "\n" + "1\n" * 5000, delimiter=",")


def test_an_inch_mark_does_not_hide_a_quote_that_is_left_open(load):
    assert load('a,b\n5 " nail,"two\nlines"\n').column(0).verbatim() == ['5 " nail']
    with pytest.raises(UnreadableError, match="a quote"):
        load("a,b\n" + "x,y\n" * 70 + '5 ","\nx\ny\n')


def test_a_space_at_the_end_of_a_line_is_no_field(load):
    with pytest.raises(DataError, match="line 2: it has 1 field"):
        load("a b\n1 \n2 3\n", delimiter=" ")


def test_letters_are_truth_values(load, contents):
    assert contents(load("a,b\nT,n\nF,y\n")) == {"a": [1, 0], "b": [0, 1]}
