"""Small inputs that other tools get wrong, over HTTP."""

import numpy as np
import pytest
from pytest import approx

from tests.models.samples import by_term, column, customers, warning

X = [[0]] * 4 + [[1]] * 4
Y = [1, 0, 0, 0, 1, 1, 1, 0]


@pytest.fixture
def post(client, request):
    """Posts JSON for a model that is the test's own."""

    def send(path, status=None, **body):
        response = client.post(path, json={"model": request.node.name[-60:].strip("_"), **body})
        assert response.status_code == (status or (201 if path == "/fit" else 200)), response.text
        return response.json()

    return send


@pytest.fixture
def homes(post):
    table, y, _ = customers()
    table = table[table["home"] != "share"].dropna()
    return post("/fit", rows=table.to_dict("records"), y=y[table.index].tolist(), penalty=0)


def test_penalty_zero_hides_no_penalty(post):
    report = post("/fit", X=X, y=Y, penalty=0)
    assert (column(report)[1], column(report, "std_error")[1]) == approx((np.log(9), np.sqrt(8 / 3)))


def test_softmax_of_two_classes_gives_the_logistic_probabilities(post):
    post("/fit", X=X, y=Y, penalty=0, family="softmax")
    assert post("/predict_proba", X=[[0], [1]])["probabilities"] == [approx([0.75, 0.25]), approx([0.25, 0.75])]


def test_giving_every_row_twice_changes_no_coefficient(post):
    assert column(post("/fit", X=X * 2, y=Y * 2, penalty=0.1)) == approx(column(post("/fit", X=X, y=Y, penalty=0.1)))


def test_quasi_separation_is_named_and_gets_firths_finite_estimates(post):
    report = post("/fit", X=[[0], [0], [0], [1], [1]], feature_names=["x"], y=[0, 1, 0, 1, 1], penalty=0)
    assert '"x"' in warning(report, "separation")
    # For a 2 × 2 table, Firth's method adds one half to each cell.
    assert column(report) == approx([np.log(1.5 / 2.5), np.log(2.5 / 0.5) - np.log(1.5 / 2.5)])


def test_tuning_finds_a_signal_that_never_changes_a_label(post):
    random = np.random.default_rng(0)
    x = random.uniform(-1.7, 1.7, (4000, 3))
    y = random.random(4000) < 1 / (1 + np.exp(3.2 - 0.8 * x[:, 0]))
    report = post("/fit", X=x.tolist(), y=y.tolist())
    assert report["metrics"]["training"]["confusion"][1][1] == 0
    assert column(report)[1] == approx(0.8, abs=0.2)


def test_the_order_of_a_rows_keys_changes_nothing(post):
    post("/fit", rows=[{"a": a, "b": a * a} for a in range(6)], y=[3 * a - a * a + 0.5 for a in range(6)], penalty=0)
    assert post("/predict", rows=[{"a": 2, "b": 1}, {"b": 1, "a": 2}])["predictions"] == approx([5.5, 5.5])


def test_a_gap_leaves_a_column_numeric_and_gets_the_median(post):
    report = post("/fit", rows=[{"age": 30}, {"age": None}, {"age": 41}], y=[1.5, 2.5, 4])
    assert report["features"][0]["type"] == "number"
    assert '"age"' in warning(report, "imputed")
    terms = by_term(report)
    expected = terms["(intercept)"] + 35.5 * terms["age"] + terms["age=(missing)"]
    assert post("/predict", rows=[{"age": None}])["predictions"] == approx([expected])


def test_auc_of_one_class_is_null_with_a_warning(post):
    post("/fit", X=X, y=Y)
    answer = post("/evaluate", X=[[0], [1]], y=[1, 1])
    assert answer["auc"] is None
    assert "auc" in warning(answer, "undefined")


def test_a_level_matches_in_any_case_and_a_new_one_scores_as_the_average(post, homes):
    rows = [{"age": 40, "member": True, "income": 20_000, "home": home} for home in ("own", "rent", " Rent", "lease")]
    answer = post("/predict_proba", rows=rows, logits=True)
    own, rent, spelt, lease = answer["logits"]
    share = (customers()[0].dropna().query("home != 'share'")["home"] == "rent").mean()
    assert (spelt, lease) == approx((rent, own + share * (rent - own)))
    assert [(entry["code"], entry["rows"]) for entry in answer["warnings"]] == [("unseen_level", [3])]


def test_a_value_in_the_wrong_units_is_out_of_range(post, homes):
    rows = [{"age": 40, "member": True, "home": "own", "income": income} for income in (20_000, 20_000_000)]
    (entry,) = post("/predict", rows=rows)["warnings"]
    assert (entry["code"], entry["column"], entry["rows"]) == ("out_of_range", "income", [1])


@pytest.mark.parametrize("rows", [3, 300])
def test_one_mistyped_number_is_refused_by_line_and_column(client, rows):
    lines = ["age,y", *(f"{20 + row},{row % 2}" for row in range(rows))]
    lines[2] = "4O,1"
    response = client.post("/fit?model=typo&target=y", content="\n".join(lines))
    assert response.status_code == 422
    assert response.json()["detail"].startswith('column "age", line 3: "4O" is not a number')
    assert [(error["row"], error["line"]) for error in response.json()["errors"]] == [(1, 3)]


def test_identifiers_and_a_copy_of_the_target_are_named(post):
    table, y, _ = customers(80)
    table = table.dropna().assign(id=lambda t: t.index + 1000, code=lambda t: [f"K{row}" for row in t.index])
    table = table.assign(bad=y[table.index], copy=y[table.index], word=np.where(y[table.index], "lost", "kept"))
    report = post("/fit", rows=table.to_dict("records"), target="bad")
    found = {(entry["code"], entry.get("column")) for entry in report["warnings"]}
    suspects = {("identifier", "id"), ("identifier", "code"), ("target_leak", "copy"), ("target_leak", "word")}
    assert {pair for pair in found if pair[0] in ("identifier", "target_leak")} == suspects
    assert "code" not in [feature["name"] for feature in report["features"]]


def test_a_file_that_lost_its_line_ends_suggests_data_binary(client, examples):
    stripped = (examples / "iris.csv").read_bytes().replace(b"\n", b"")
    response = client.post("/fit?model=stripped&target=species", content=stripped)
    assert response.status_code in (400, 422)
    assert "--data-binary" in response.json()["detail"]


def test_the_training_files_notation_settles_later_cells(client):
    table = "x;day;y\n1.234;13/01/2024;1,5\n2.500;01/02/2024;2,5\n3.100;20/01/2024;3,7\n"
    client.post("/fit?model=notation&target=y&decimal=,&penalty=0", content=table).raise_for_status()
    answer = client.post("/predict?model=notation", content="x;day\n2.500;01/02/2024\n").json()
    assert answer["predictions"] == approx([2.5])
