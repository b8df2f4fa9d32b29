"""Scoring a file, trying a row, comparing and bringing in a model: pages that Back and a reload cannot repeat."""

import csv
import io
import math

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.console.browsing import press, saved
from tests.integration.checks import answer

# The log-odds are x, and 1 more in the south; a level that is not listed adds 2, and a gap counts as the north.
EQUATION = {
    "family": "logistic",
    "classes": ["no", "yes"],
    "target": "y",
    "threshold": 0.2,
    "coefficients": {"(intercept)": 0, "x": 1, "region=south": 1, "region=(other)": 2},
    "levels": {"region": ["north", "south"]},
    "fills": {"region": "north"},
}
IDS = ["+47 123", "=1+1", "007"]
ROWS = "Customer ID,x,region\n+47 123,-1,north\n=1+1,-2,north\n007,0,south\n"


def sigmoid(score):
    return 1 / (1 + math.exp(-score))


def stated(client, name, **changes):
    answer(client.post(f"/models/{name}/equation", json=EQUATION | changes), 201)


def choose(page, text, name="rows.csv"):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": text.encode()})


def posts_of(page):
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    return sent


def send_twice(page):
    """Send a form with its file as a double click does without scripts: again, whatever became of the first."""
    page.locator("form:has([type=file])").evaluate(
        "form => Promise.all([0, 1].map(() => fetch(form.action, {method: 'POST', body: new FormData(form)})))"
    )


@pytest.fixture(scope="module")
def model(client):
    stated(client, "results")
    return "/console/models/results:1"


def test_a_file_keeps_its_ids_and_gets_the_models_own_threshold(page, model):
    page.goto(f"{model}/score")
    choose(page, ROWS, "Kunder på øya.csv")
    press(page, "Score the file")
    scores = page.get_by_label("The scores", exact=True)
    for words in ("3 rows of", "those of the column Customer ID", "threshold of 20%", "apostrophe is put in 2 cells"):
        expect(scores).to_contain_text(words)
    assert page.locator("[href^='data:']").count() == 0

    name, content = saved(page, "Download .xlsx")
    header, *rows = openpyxl.load_workbook(io.BytesIO(content)).active.rows
    assert name == "Kunder på øya-scores.xlsx"
    assert [cell.value for cell in header] == ["id", "prediction", "probability_no", "probability_yes"]
    assert [(row[0].value, row[0].data_type) for row in rows] == [(each, "s") for each in IDS]
    assert [row[1].value for row in rows] == ["yes", "no", "yes"]  # The first has 27%.
    assert [row[3].value for row in rows] == pytest.approx([sigmoid(-1), sigmoid(-2), sigmoid(1)])

    name, content = saved(page, "Download CSV")
    assert name == "Kunder på øya-scores.csv"
    assert [row["id"] for row in csv.DictReader(io.StringIO(content.decode()))] == ["'+47 123", "'=1+1", "007"]


def test_a_reload_back_and_a_double_click_record_nothing_twice(page, client):
    stated(client, "results-once")

    def send():
        choose(page, "x,region\n1,north\n2,south\n")
        page.get_by_label("Record the scores").select_option("yes")
        send_twice(page)
        press(page, "Score the file")
        expect(page.get_by_text("The ids are new")).to_be_visible()

    page.goto("/console/models/results-once/score")
    send()
    posts = posts_of(page)
    page.reload()
    press(page, "Overview")
    page.go_back()
    expect(page.get_by_text("2 rows of")).to_be_visible()
    assert posts == []
    page.go_back()
    send()
    assert answer(client.get("/models/results-once/monitor"))["prediction_count"] == 2


def test_a_refused_file_keeps_its_options_and_names_the_control(page, model):
    page.goto(f"{model}/score")
    choose(page, ROWS)
    page.get_by_label("Column of ids").fill("account")
    press(page, "Score the file")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("“Column of ids” names the column")
    expect(page.get_by_label("Column of ids")).to_have_value("account")

    page.get_by_label("Column of ids").fill("")
    choose(page, "x,region\n1,north\n")
    press(page, "Score the file")
    expect(page.get_by_text("No column of ids was copied")).to_be_visible()


def test_a_typo_in_a_file_has_its_way_out_on_the_page(page, client):
    stated(client, "results-typo", fills={"x": 0})
    page.goto("/console/models/results-typo/score")
    choose(page, "x,region\n4O,north\n1,north\n")
    press(page, "Score the file")
    expect(page.get_by_role("alert")).to_contain_text("“Cells that cannot be read: gap”")
    choose(page, "x,region\n4O,north\n1,north\n")
    page.get_by_label("Cells that cannot be read").select_option("gap")
    press(page, "Score the file")
    expect(page.get_by_label("The first scores").get_by_role("row").nth(1)).to_contain_text("50.0%")


def test_a_result_that_is_gone_leads_back_to_the_form(page, model):
    page.goto(f"{model}/score/scores.csv?result={'0' * 32}")
    expect(page.get_by_text("That result is not here")).to_be_visible()
    expect(page.get_by_role("button", name="Score the file")).to_be_visible()


def test_a_row_takes_a_new_level_which_is_no_gap(page, model):
    page.goto(f"{model}/try")
    page.get_by_label("x", exact=True).fill("4O")
    press(page, "Score the row")
    expect(page.get_by_role("alert")).to_contain_text('"4O" is not a number')
    expect(page.get_by_role("alert")).not_to_contain_text("row 0")

    page.get_by_label("x", exact=True).fill("0")
    page.get_by_label("region").select_option(label="(a gap)")
    expect(page.get_by_label("The new level")).to_be_hidden()
    press(page, "Score the row")
    expect(page.locator(".big")).to_have_text("50.0%")

    page.get_by_label("region").select_option(label="(new level)")
    page.get_by_label("The new level").fill("Svalbard")
    press(page, "Score the row")
    expect(page.locator(".big")).to_have_text(f"{sigmoid(2):.1%}")
    expect(page.get_by_label("The new level")).to_have_value("Svalbard")
    assert "Svalbard" not in page.url

    posts = posts_of(page)
    page.go_back()
    expect(page.locator(".big")).to_have_text("50.0%")
    assert posts == []


@pytest.mark.parametrize(
    ("equation", "typed", "shown"),
    [
        ({"family": "poisson", "exposure": "years"}, {"years": "3"}, "3"),
        ({"family": "poisson", "offset": "known"}, {"known": "0", "More than": "0"}, "63.2%"),  # 1 − 1/e
        ({"family": "survival", "horizon": 5, "baseline_survival": 0.75}, {"Horizon": "5"}, "25.0%"),
        ({"family": "logistic", "trials": "offers"}, {}, "50.0%"),
    ],
    ids=["exposure", "offset", "horizon", "trials"],
)
def test_a_row_has_a_field_for_all_that_its_family_needs(page, client, equation, typed, shown):
    report = answer(client.post("/models/results-family/equation", json=equation | {"coefficients": {"x": 1}}), 201)
    page.goto(f"/console/models/results-family:{report['version']}/try")
    for label, text in (typed | {"x": "0"}).items():
        page.locator(".field", has=page.get_by_text(label, exact=True)).locator("input").fill(text)
    press(page, "Score the row")
    expect(page.locator(".big")).to_have_text(shown)


def test_a_comparison_keeps_what_was_typed_and_survives_back(page, client, model):
    stated(client, "results", coefficients=EQUATION["coefficients"] | {"x": -1})
    rows = "x,region,y\n" + "2,north,yes\n-2,north,no\n3,south,yes\n-3,south,no\n" * 30
    page.goto(f"{model}/compare?with=2")
    form = page.locator("form:has([type=file])")
    choose(page, rows)
    form.get_by_label("Metric of the verdict").select_option(label="Brier score")
    form.get_by_label("Column of segments").fill("regoin")
    press(page, "Compare on the file")
    expect(page.get_by_role("alert")).to_contain_text("“Column of segments”")
    expect(form.get_by_label("Column of segments")).to_have_value("regoin")

    choose(page, rows)
    form.get_by_label("Column of segments").fill("region")
    press(page, "Compare on the file")
    posts = posts_of(page)
    press(page, "Overview")
    page.go_back()
    expect(page.get_by_text("Brier score (primary)")).to_be_visible()
    expect(page.get_by_label("Subgroups").get_by_role("rowheader")).to_have_text(["north", "south"])
    assert posts == []

    page.get_by_label("Predictions since").fill("March")
    press(page, "Compare on outcomes")
    expect(page.get_by_role("alert")).to_contain_text("“Predictions since” must be")
    expect(page.get_by_label("Predictions since")).to_have_value("March")


def test_a_model_is_brought_in_once_and_its_errors_keep_what_was_typed(page, client):
    table = "term,estimate\n(intercept),0\nx,1\n"
    page.goto("/console/equation")
    page.get_by_label("The model's name").fill("my score")
    press(page, "Go on")
    expect(page.get_by_role("alert")).to_contain_text("That name cannot be used")
    expect(page.get_by_label("The model's name")).to_have_value("my score")
    page.get_by_label("The model's name").fill("results-brought")
    press(page, "Go on")

    choose(page, table)
    page.get_by_label("Kind of model").select_option("logistic")
    page.get_by_text("For particular families").click()
    page.get_by_label("Threshold").fill("30")
    press(page, "Add the version")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("“Threshold” must be at most 1")
    expect(page.get_by_label("Threshold")).to_have_value("30")

    choose(page, table)
    page.get_by_label("Threshold").fill("0.3")
    send_twice(page)
    press(page, "Add the version")
    report = answer(client.get("/models/results-brought"))
    assert (report["version"], report["family"], report["threshold"]) == (1, "logistic", 0.3)


def test_an_exported_equation_needs_nothing_but_its_file(page, client, model):
    page.goto("/console/equation?name=results-whole")
    choose(page, client.get("/models/results:1/export?format=json").text, "results.json")
    press(page, "Add the version")
    expect(page.get_by_role("heading", level=1)).to_have_text("results-whole version 1")
