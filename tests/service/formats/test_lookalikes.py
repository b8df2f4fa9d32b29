"""Ordinary files that look a little like those with unusual layouts or quotes."""

import pytest

SIGNS = pytest.mark.parametrize("sign", ",\t;|")


def lines(rows, sign=","):
    return "".join(sign.join(row) + "\n" for row in rows)


def cells(table):
    columns = (table.column(index).verbatim() for index in range(len(table.names)))
    return [list(row) for row in zip(*columns, strict=True)]


@SIGNS
@pytest.mark.parametrize("other", ["plain", '"quoted"'])
def test_a_backslash_outside_quotes_escapes_nothing(load, sign, other):
    table = load(lines([["n", "text"], ["1", r"say \"hi\" twice"], ["2", other]], sign))
    assert cells(table) == [["1", r"say \"hi\" twice"], ["2", other.strip('"')]]


@pytest.mark.parametrize("name", ["customer full name", "full name"])
def test_a_lone_column_may_have_three_words_in_each_cell(load, name):
    rows = [["Mary Ann Lee"], ["John Paul Ray"], ["Cy van Young"]] * 10
    table = load(lines([[name], *rows]))
    assert (table.names, cells(table)) == ((name,), rows)


@SIGNS
def test_double_spaces_in_text_do_not_outweigh_a_delimiter(load, sign):
    rows = [[str(row), f"lot  12  {row}"] for row in range(30)]
    assert cells(load(lines(rows, sign))) == rows


@pytest.mark.parametrize("sign", "\t|")
def test_the_two_lines_of_a_quoted_cell_may_look_like_rows(load, sign):
    file = lines([["tag", "text"], *[["a", "plain"]] * 9, ["b", f'"one\ntwo{sign}three"'], ["c", "plain"]], sign)
    table = load(file)
    assert (cells(table)[9:], table.notices) == ([["b", f"one\ntwo{sign}three"], ["c", "plain"]], ())
    assert cells(load(file + lines([["d", '"open'], ["e", "last"]], sign)))[-2] == ["d", '"open']


@pytest.mark.parametrize(
    ("first", "is_header"), [("a,2050,1990", False), ("2050,1990,1850", False), ("land,2020,2019", True)]
)
def test_years_above_numbers_of_their_size_are_names_only_if_near_each_other(load, first, is_header):
    rows = [[str(1000 + 97 * row), str(700 + 131 * row), str(4900 - 113 * row)] for row in range(30)]
    rows = [["b" if first[0].isalpha() else row[0], *row[1:]] for row in rows]
    table = load(f"{first}\n{lines(rows)}")
    assert (table.named, table.row_count) == (is_header, 31 - is_header)
