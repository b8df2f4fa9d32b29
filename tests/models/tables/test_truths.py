import pytest

from betahat_models.tables import column_of


def test_a_letter_is_read_as_a_truth_value():
    assert column_of("a", list("TtYyFfNn")).truths().values.tolist() == [1] * 4 + [0] * 4


@pytest.mark.parametrize("cells", ["TF", "tf", "YN", ["yes", "no"], [True], "F", "Y", "FM", "TN", ["T", "0"]])
def test_letters_make_a_column_boolean_only_as_a_pair(cells):
    assert column_of("a", list(cells)).looks_like_truths() == (cells in ("TF", "tf", "YN", ["yes", "no"], [True]))
