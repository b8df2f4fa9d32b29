"""Marks, flags, thousands, named labels and bad cells, as a body, as a data set, and streamed in many parts."""

import csv
import io
import json
import secrets

import numpy as np
import pytest
from pytest import approx

from betahat_models.core.errors import BetahatError

COUNT = 300
_RANDOM = np.random.default_rng(5)
X = _RANDOM.uniform(5, 60, COUNT).round(1)
PRICES = _RANDOM.integers(1000, 9000, COUNT)
Y = (2 * X + _RANDOM.normal(size=COUNT)).round(2)


def text(delimiter=",", **columns):
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter, lineterminator="\n")
    writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
    return file.getvalue()


def changed(cells, **by_row):
    """`by_row` has keys such as r7."""
    return [by_row.get(f"r{row}", cell) for row, cell in enumerate(map(str, cells))]


@pytest.fixture(params=["body", "data set", "streamed"])
def send(request, call):
    """Post rows to a route, in one of the three ways."""
    caller = call.with_settings(dataset_memory_bytes=1000) if request.param == "streamed" else call

    def post(route, rows, **options):
        if route == "/fit":
            options = {"model": secrets.token_hex(8), "target": "y", "penalty": 0, "folds": 0} | options
        if request.param == "body":
            return caller("POST", route, rows, **options)
        return caller("POST", route, dataset=caller.upload(rows)["id"], **options)

    return post


def estimates(report):
    return {entry["term"]: entry["estimate"] for entry in report["coefficients"]}


def warned(report, code):
    return {(each.get("column"), row) for each in report["warnings"] if each["code"] == code for row in each["rows"]}


def predicted(call, report, rows, **options):
    body = rows if isinstance(rows, str) else json.dumps(rows)
    return call("POST", "/predict", body, model=report["model"], **options)["predictions"]


def test_marks_and_flags_give_the_fit_of_the_clean_file(send):
    marks = {"r0": ": ", "r9": ": c", "r50": "..", "r120": "x", "r200": "[c]", "r290": "-"}
    flags = {"r3": f"{X[3]} p", "r150": f"{X[150]} bep", "r280": f"{X[280]}*"}
    rows = text("\t", x=changed(X, **marks, **flags), y=changed(Y, r7=f"{Y[7]} e", r8=":", r250="x"))
    report = send("/fit", rows)
    clean = send("/fit", text(x=changed(X, **dict.fromkeys(marks, "")), y=changed(Y, r8="", r250="")))
    assert estimates(report) == approx(estimates(clean))
    assert warned(report, "flags_ignored") == {("x", 3), ("x", 150), ("x", 280), ("y", 7)}
    assert warned(report, "read_as_missing") == {("x", int(row[1:])) for row in marks} | {("y", 8), ("y", 250)}


@pytest.mark.parametrize("cell", ["4O", "5 k", "3 m", "12 A", "2 bn", "41.6p", "4,5"])
def test_one_bad_cell_is_named_and_can_be_a_gap(send, cell):
    rows = text(x=changed(X, r270=cell), y=Y)
    with pytest.raises(BetahatError, match=f'column "x", line 272: "{cell}" .*bad_cells=gap'):
        send("/fit", rows)
    report = send("/fit", rows, bad_cells="gap")
    assert estimates(report) == approx(estimates(send("/fit", text(x=changed(X, r270=""), y=Y))))
    assert warned(report, "read_as_missing") == {("x", 270)}


@pytest.mark.parametrize("target", [Y, (Y + 30 * np.sin(PRICES) > 60).astype(int)], ids=["quantity", "classes"])
def test_a_bad_true_value_costs_only_its_row(send, target):
    rows = text(x=X, y=changed(target, r270="l"))
    with pytest.raises(BetahatError, match=r'column "y", line 272: "l" .*bad_cells=gap'):
        send("/fit", rows)
    report = send("/fit", rows, bad_cells="gap")
    assert (report["row_count"], warned(report, "read_as_missing")) == (COUNT - 1, {("y", 270)})
    with pytest.raises(BetahatError, match="bad_cells=gap"):
        send("/evaluate", rows, model=report["model"])
    assert warned(send("/evaluate", rows, model=report["model"], bad_cells="gap"), "read_as_missing") == {("y", 270)}


@pytest.mark.parametrize("role", ["weights", "offset"])
def test_a_column_that_can_have_no_gap_is_offered_none(send, role):
    with pytest.raises(BetahatError, match=r'"4O" is not a number$'):
        send("/fit", text(x=X, w=changed(PRICES, r270="4O"), y=Y), bad_cells="gap", **{role: "w"})


@pytest.mark.parametrize(
    "order", [PRICES % 3, np.arange(COUNT) // 100, 2 - np.arange(COUNT) // 100], ids=["mixed", "last", "first"]
)
def test_a_named_class_is_no_gap(send, order):
    regions = np.array(["AS", "EU", "NA"])[order]
    rows = text(x=X, y=changed(regions, r5="", r6="N/A"))
    report = send("/fit", rows, classes="AS,EU,NA")
    assert (report["classes"], report["row_count"]) == (["AS", "EU", "NA"], COUNT - 2)
    assert warned(send("/evaluate", rows, model=report["model"]), "rows_dropped") == {(None, 5), (None, 6)}


@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_a_named_level_is_no_gap(send, call, missing):
    codes = PRICES % 3
    rows = text(region=np.array(["AS", "EU", "NA"])[codes], y=np.array([1.5, 2.5, 7.5])[codes] + X / 1e9)
    report = send("/fit", rows, reference_levels="region=NA", missing=missing)
    assert estimates(report) == approx({"(intercept)": 7.5, "region=AS": -6, "region=EU": -5})
    assert predicted(call, report, [{"region": "NA"}, {"region": " na"}], missing="error") == approx([7.5, 7.5])


@pytest.mark.parametrize(
    ("delimiter", "spell"),
    [
        (",", "${:,}".format),
        (";", "£{:,}".format),
        (",", "{:,} EUR".format),
        (";", lambda price: f"{price:,} €".replace(",", ".")),
    ],
)
def test_whole_amounts_have_thousands_separators(send, call, delimiter, spell):
    report = send("/fit", text(delimiter, price=list(map(spell, PRICES)), y=3 * PRICES))
    assert estimates(report)["price"] == approx(3)
    assert predicted(call, report, [{"price": spell(2500)}, {"price": 2500}]) == approx([7500, 7500])


def test_thousands_beside_hundreds_are_whole(send):
    counts = np.where(np.arange(COUNT) < 20, PRICES // 10, PRICES)
    assert estimates(send("/fit", text(n=[f"{count:,}" for count in counts], y=3 * counts)))["n"] == approx(3)


def test_a_model_reads_later_rows_as_it_was_trained(send, call):
    report = send("/fit", text(price=[f"{price:,}" for price in PRICES], x=X, y=PRICES + 10 * X))
    for rows in ([{"price": "2,500", "x": 7}], 'price,x\n"2,500",7\n', "price;x\n2,500;7\n", "price\tx\n2500\t7\n"):
        assert predicted(call, report, rows) == approx([2570])
    # These plainly have decimal commas, so 2.500 is not two and a half.
    for rows in ("price;x\n2.500;7,5\n", "price;x\n2.500,0;7,5\n"):
        assert predicted(call, report, rows) == approx([2575])
    with pytest.raises(BetahatError, match="set the option decimal"):
        predicted(call, report, [{"price": "2.500", "x": "7,5"}])
    assert predicted(call, report, [{"price": "2.500", "x": "7,5"}], decimal=",") == approx([2575])


def test_a_model_remembers_decimal_commas_in_its_target_and_offset_too(send, call):
    def german(values):
        return [f"{value:,.2f}".translate(str.maketrans(",.", ".,")) for value in values]

    rows = text(";", price=german(PRICES), x=german(X), base=german(PRICES[::-1]), y=german(PRICES + X + PRICES[::-1]))
    report = send("/fit", rows, offset="base")
    assert predicted(call, report, [{"price": "2.500", "x": 7, "base": "1.000"}]) == approx([3507])
    assert predicted(call, report, "price,x,base\n2.500,7,1.000\n") == approx([3507])
    assert predicted(call, report, "price,x,base\n2500,7.125,1000\n") == approx([3507.125])
    later = [{"price": 2500 + more, "x": 7, "base": 1000, "y": f"3.{507 + more}"} for more in (0, 1)]
    assert call("POST", "/evaluate", json.dumps(later), model=report["model"])["rmse"] == approx(0, abs=1e-6)
    with pytest.raises(BetahatError, match="stored with a decimal point"):
        call("POST", "/evaluate", model=report["model"], dataset=call.upload("price,x,base,y\n2.000,7,1,9\n")["id"])


@pytest.mark.parametrize("column", ["price", "base", "y"])
def test_another_currency_is_refused(send, column):
    def euros(values):
        return [f"{value} EUR" for value in values]

    columns = {"price": PRICES, "base": PRICES[::-1], "y": 2 * PRICES + PRICES[::-1]}
    report = send("/fit", text(**{name: euros(values) for name, values in columns.items()}), offset="base")
    assert report["features"][0]["unit"] == "EUR"
    same = text(**columns | {column: [f"€{value}" for value in columns[column]]})
    assert send("/evaluate", same, model=report["model"])["rmse"] == approx(0, abs=1e-6)
    other = text(**columns | {column: [f"{value} JPY" for value in columns[column]]})
    with pytest.raises(BetahatError, match=f'column "{column}", line 2: .* is in JPY, .* trained on EUR'):
        send("/evaluate", other, model=report["model"], bad_cells="gap")


@pytest.mark.parametrize(
    ("pattern", "given"), [("%m/%d/%Y", {}), ("%d/%m/%Y", {}), ("%d%m%Y", {"date_format": "%d%m%Y"})]
)
def test_a_model_remembers_the_order_of_its_dates(send, call, pattern, given):
    days = np.datetime64("2024-01-01") + np.arange(COUNT)
    report = send("/fit", text(day=[day.strftime(pattern) for day in days.tolist()], y=np.arange(COUNT) + 0.5), **given)
    later = days[63].item().strftime(pattern)  # The fourth of March.
    assert predicted(call, report, [{"day": later}, {"day": "2024-03-04"}]) == approx([63.5, 63.5])


def test_a_unit_is_remembered_and_another_is_refused(send, call):
    weights = [f"{value} kg" for value in X]
    report = send("/fit", text(weight=changed(weights, r4=":"), y=2 * X), missing="drop")
    assert (report["features"][0]["unit"], estimates(report)["weight"]) == ("kg", approx(2))
    assert predicted(call, report, [{"weight": "7.5kg"}, {"weight": 8}]) == approx([15, 16])
    for cell in ("7.5 lb", "$7.5"):
        with pytest.raises(BetahatError, match=r"(in|on) kg"):
            predicted(call, report, [{"weight": cell}])
    rows = text(weight=changed(weights, r270="9 lb"), y=2 * X)
    with pytest.raises(BetahatError, match=r'line 272: "9 lb" .*bad_cells=gap'):
        send("/fit", rows)
    assert warned(send("/fit", rows, bad_cells="gap"), "read_as_missing") == {("weight", 270)}


def test_a_wrong_guess_at_the_header_names_the_option_that_mends_it(send, call):
    rows = text(default=np.array(["default", "paid"])[PRICES % 2], y=np.array(["y", "n"])[PRICES // 2 % 2])
    with pytest.raises(BetahatError, match="header=true"):
        send("/fit", rows, target="outcome")
    report = send("/fit", rows, target="x1")
    with pytest.raises(BetahatError, match="header=false"):
        predicted(call, report, "paid,y\n")
    assert len(predicted(call, report, "paid,y\n", header=False)) == 1


def test_a_header_that_looks_like_data_is_not_scored(call):
    rows = text(land=np.array(["a", "b"])[PRICES % 2], **{"2020": X, "2019": X + 1})
    report = call("POST", "/fit", rows, model=secrets.token_hex(8), target="2019", penalty=0, folds=0)
    with pytest.raises(BetahatError, match=r"line 1: .*option header"):
        predicted(call, report, "land,2020\na,1.5\n")
    assert predicted(call, report, "land,2020\na,1.5\n", header=True) == approx([2.5])


def test_a_named_level_that_was_stored_as_a_gap_is_refused(call):
    rows = text(grade=np.array(["1", "2", "NA"])[PRICES % 3], y=Y)
    options = {"model": secrets.token_hex(8), "target": "y", "reference_levels": "grade=NA", "folds": 0}
    with pytest.raises(BetahatError, match="text=grade"):
        call("POST", "/fit", dataset=call.upload(rows)["id"], **options)
    report = call("POST", "/fit", dataset=call.upload(rows, text="grade")["id"], **options)
    assert report["features"][0]["levels"] == ["NA", "1", "2"]
