"""JSON and JSON Lines."""

import json

import pytest

from betahat.formats import ReadLimits, UnreadableError
from betahat_models.core.errors import DataError, LimitError, OptionError

PADDINGS = pytest.mark.parametrize("padding", ["", " " * 5000], ids=["short", "long"])


def test_an_object_comes_back_as_it_is(load):
    assert load('{"model": "m", "rows": [{"model": "T"}]}') == {"model": "m", "rows": [{"model": "T"}]}


@pytest.mark.parametrize(
    "data",
    [
        '[{"a": 1}, {"a": 2}]',
        '\ufeff [{"a": 1},\r\n {"a": 2}]',
        '[{"a": 1}, {"a": 2}]'.encode("utf-16"),
        '```json\n[{"a": 1}, {"a": 2}]\n```',
        '{"a": 1}\r\n\r\n{"a": 2}\r\n',
    ],
)
def test_a_list_or_lines_of_records_are_a_table(load, contents, data):
    assert contents(load(data)) == {"a": [1, 2]}


def test_a_wrong_cell_in_json_lines_names_its_line(load):
    with pytest.raises(DataError, match='column "a", line 3'):
        load('{"a": 1}\n\n{"a": []}\n').column(0).numbers()


def test_a_csv_file_may_start_with_a_bracket(load):
    assert load("[id],[name]\n1,x\n").names == ("[id]", "[name]")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ('{"X": [[NaN]]}', "send null"),
        ("[[-Infinity]]", "send null"),
        ("[[1e999]]", "too large"),
        ("{'a': 1}", "double quotes"),
        ("// note\n[[1]]", "no comments"),
        ('{"a": 1}{"a": 2}', "--data-binary"),
        ('{"a": 1}\n{"a": 2}\n{"a":\n', "line 3"),
        ('{"a": "é"}'.encode("cp1252"), "UTF-8"),
    ],
)
def test_invalid_json_is_refused_with_its_cause(load, data, words):
    with pytest.raises(UnreadableError, match=words):
        load(data)


@PADDINGS
def test_a_key_given_twice_is_refused_only_if_its_values_differ(load, padding):
    assert load('{"seed": 1, "seed": 1}' + padding) == {"seed": 1}
    with pytest.raises(OptionError, match='"seed" is given twice') as caught:
        load('{"seed": 1, "rows": [{"a": ":"}], "seed": 2}' + padding)
    assert caught.value.code == "conflicting_option"


@PADDINGS
def test_nesting_is_limited_but_brackets_in_text_do_not_count(load, padding):
    limits = ReadLimits(max_json_depth=3)
    body = {"rows": [{"a": '\\"[[[[', "b": "\\", "c": "{{{{"}]}
    assert load(json.dumps(body) + padding, limits) == body
    with pytest.raises(LimitError, match="max_json_depth"):
        load('{"a": "]]", "rows": [[[1]]]}' + padding, limits)
