"""Answers as workbooks, read back by another library."""

import io

import numpy as np
import pytest
from python_calamine import CalamineWorkbook

from betahat.formats import write_xlsx
from betahat_models.core.errors import LimitError


def read_back(content):
    return CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(0).to_python()


def test_text_stays_as_it_is():
    texts = ["+47 123", "=1+1", "{=A1}", "007", " padded ", "a\nb", "<r><t>x</t></r>", "<&>", "http://a.example", "😀"]
    assert read_back(write_xlsx([{"=id": texts}])) == [["=id"], *([text] for text in texts)]


def test_batches_follow_one_header_and_a_long_whole_number_keeps_its_digits(tmp_path):
    first = {"id": [12345678901234567, 7], "p": np.array([0.25, np.nan])}
    content = write_xlsx([first, {"id": [True], "p": np.array([np.inf])}], tmp_path)
    assert read_back(content) == [["id", "p"], ["12345678901234567", 0.25], [7, ""], [True, ""]]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"p": np.zeros(1_048_576)}, "there are 1,048,576 rows"),
        ({str(name): [1] for name in range(16_385)}, "there are 16,385 columns"),
        ({"id": ["x" * 32_768]}, "32,767 characters"),
    ],
    ids=["rows", "columns", "characters"],
)
def test_what_no_sheet_holds_is_refused(columns, words):
    with pytest.raises(LimitError, match=words):
        write_xlsx([columns])
