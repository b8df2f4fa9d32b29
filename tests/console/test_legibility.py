"""Long names, references, the plots' controls, exports, and the pages that check or bring in a model."""

import ast
import csv
import json
import math
import re
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import duckdb
import numpy as np
import psycopg
import pytest
from playwright.sync_api import expect

from tests.console.browsing import NARROW, expect_no_overflow, opened, press, saved, see_diagram
from tests.integration.checks import answer, fitted
from tests.service.kinds import FAMILY_KINDS, OUTCOME_ROWS

SVG = "{http://www.w3.org/2000/svg}"
TOPICS = ["speed", "price", "quality"]
QUESTIONS = [f"How satisfied are you with the {topic} of our service?" for topic in TOPICS]
TOWNS = ["Aden", "Baku", "Cork", "Doha", "Eger", "Faro", "Graz", "Hull", "Ipoh", "Jena", "Kiel", "Lima"]
BRANCHES = [f"The customers of our branch in {town} during the last year" for town in TOWNS]
ODD = 'it\'s "odd"\n$(x)'


@pytest.fixture(scope="module")
def models(client):
    """A model of twelve long classes, and an equation whose answers can be worked out by hand."""
    random = np.random.default_rng(0)
    x = random.standard_normal((360, 3)).round(2)
    sectors = np.floor(np.arctan2(x[:, 0], x[:, 1]) / np.pi * 6 + random.standard_normal(360)).astype(int) % 12
    rows = [dict(zip(QUESTIONS, row, strict=True)) for row in x.tolist()]
    fitted(client, "branches", {"rows": rows, "y": [BRANCHES[at] for at in sectors]}, penalty=0, folds=2)
    coefficients = {"(intercept)": -1, "age": 0.5, "race=black": 1.25, ODD: 0.25}
    equation = {"family": "logistic", "classes": ["no", "yes"], "levels": {"race": ["black", "white"]}}
    answer(client.post("/models/by-hand/equation", json=equation | {"coefficients": coefficients}), 201)


@pytest.fixture
def page(browser, client, models):
    """It draws no plot of a version unasked, which would take seconds."""
    with opened(browser, client, viewport=NARROW, java_script_enabled=False) as page:
        page.route("**/plots/*.svg*", lambda route: route.abort())
        yield page


def drawn(page, plot):
    response = page.request.get(page.locator(f"#{plot} img").get_attribute("src"))
    assert response.ok, response.text()
    return ElementTree.fromstring(response.body())


def texts(page, plot):
    return [each.text or "" for each in drawn(page, plot).iter(f"{SVG}text")]


def draw(page, form):
    with page.expect_navigation():
        page.locator(form).get_by_role("button", name="Draw").click()


def choose(page, name, content):
    page.locator("input[type=file]").first.set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})


def test_names_that_differ_in_the_middle_differ_in_menus_and_plots(page):
    page.goto("/console/models/branches/plots")
    expect_no_overflow(page)
    for menu, words in (("feature", TOPICS), ("positive_class", TOWNS)):
        shown = page.locator(f"select[name={menu}] option").all_inner_texts()
        assert all(sum(word in text[:26] for text in shown) == 1 for word in words)
    for plot, words, times in (("coefficients", TOPICS + TOWNS[:-1], 1), ("confusion", TOWNS, 2)):
        shown = texts(page, plot)
        assert [sum(word in text for text in shown) for word in words] == [times] * len(words)


def test_long_names_leave_a_phone_room_for_their_estimates_and_ratios(page, client):
    equation = {"family": "logistic", "coefficients": dict.fromkeys(QUESTIONS, -0.4327)}
    answer(client.post("/models/questions/equation", json=equation), 201)
    page.goto("/console/models/questions")
    table = page.get_by_role("region", name="Coefficients")
    ratio, room = table.get_by_role("cell", name="0.6488").first.bounding_box(), table.bounding_box()
    assert ratio["x"] + ratio["width"] <= room["x"] + room["width"] + 1


def test_each_of_twelve_classes_is_named_in_a_colour_of_its_own(page):
    page.goto("/console/models/branches/plots")
    keys = [each for each in drawn(page, "roc").iter(f"{SVG}g") if each.get("id", "").startswith("legend")]
    strokes = {"".join(key.itertext()): next(key.iter(f"{SVG}path")).get("style") for key in keys}
    colours = {
        re.search(r"stroke: (#\w+)", style)[1] for town in TOWNS for name, style in strokes.items() if town in name
    }
    assert len(colours) == 12


def test_the_controls_of_all_plots_keep_their_values_and_any_class_can_be_picked(page):
    page.goto("/console/models/branches/plots")
    page.locator("select[name=feature]").select_option(QUESTIONS[2])
    draw(page, "#feature")
    page.get_by_label("Across").select_option(QUESTIONS[2])
    page.locator("select[name=features]").last.select_option(QUESTIONS[2])
    draw(page, "#boundary")
    expect(page.get_by_role("alert")).to_contain_text("two different features")
    page.locator("select[name=features]").last.select_option(QUESTIONS[1])
    draw(page, "#boundary")
    page.locator("select[name=positive_class]").select_option(BRANCHES[-1])  # The reference, which has no coefficients.
    draw(page, "form.card")
    values = [menu.input_value() for menu in page.get_by_role("combobox").all()]
    assert list(filter(None, values)) == [BRANCHES[-1], QUESTIONS[2], QUESTIONS[2], QUESTIONS[1]]
    for plot, words in (("reliability", []), ("roc", []), ("feature", ["quality"]), ("boundary", TOPICS[1:])):
        said = " ".join(texts(page, plot))
        assert [word for word in TOPICS + TOWNS if word in said] == [*words, "Lima"]
    assert "positive_class" not in page.locator("#coefficients img").get_attribute("src")


def test_tables_name_the_reference_class_and_each_reference_level(page, client):
    """The first level is rare, and so is pooled: the second is the reference. Every mean is that of its level."""
    means = {"Aden": 9, "Baku": 2, "Cork": 5, "Doha": 9}
    rows = [{"town": town, "y": mean + row % 2} for town, mean in means.items() for row in range(2 if mean == 9 else 6)]
    fitted(client, "pooled", {"rows": rows}, target="y", family="linear", penalty=0, folds=0, min_level_count=3)
    fitted(client, "pooled", {"rows": rows}, target="y", family="linear", penalty=1, folds=0)
    for address in ("pooled:1", "pooled:1/report"):
        page.goto(f"/console/models/{address}")
        expect(page.get_by_role("row", name="town=Baku")).to_contain_text("reference")
        expect(page.get_by_role("row", name="town=Cork").first).to_contain_text(re.compile(r"Cork\s*3"))
        expect(page.locator("main")).to_contain_text("against “town=Baku”")
    page.goto("/console/models/pooled:2")
    expect(page.locator("main")).to_contain_text("There is no reference in “town”")
    expect(page.locator("main")).to_contain_text("against “town=Aden”")
    page.goto("/console/models/by-hand")
    expect(page.get_by_role("row", name="race=white")).to_contain_text("reference")
    expect(page.locator("main")).to_contain_text("makes “yes” more likely, against “no”")
    page.goto("/console/models/branches")
    expect(page.get_by_role("heading", level=3).first).to_have_text(re.compile("for “.*Aden.*” against “.*Lima.*”"))


def loaded(page, name, capsys):
    """Run the program that the page shows for a file, and give what it printed."""
    exec(page.get_by_role("region", name=f"Load {name} in Python").locator("code").inner_text(), scope := {})
    if "cursor" in scope:
        getattr(scope["cursor"], "connection", scope["cursor"]).close()
    return ast.literal_eval(capsys.readouterr().out), scope.get("row")


def test_each_file_loads_as_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page.goto("/console/models/by-hand/export")
    expect_no_overflow(page)
    for name in ("ONNX", "joblib", "JSON", "the artifact"):
        file, content = saved(page, f"Download {name}")
        (tmp_path / file).write_bytes(content)
        [[_, chance]], row = loaded(page, name, capsys)
        score = -1 + 0.5 * row["age"] + 1.25 * (row["race"] == "black") + 0.25 * row[ODD]
        assert chance == pytest.approx(1 / (1 + math.exp(-score)))
    assert b'"required":["age","race",' in saved(page, "Download the schema")[1]
    assert b"race=black" in saved(page, "Download the summary")[1]


@pytest.mark.parametrize(
    ("kind", "options", "notes"),
    [
        ("ordinal", {"binned": ["a"], "interactions": ["b:city"]}, ["The grades rise", "In an interaction"]),
        ("survival", {"splines": ["a"]}, ["Hazard ratio", "see its feature's curve"]),
        ("negative_binomial", {"exposure": "days", "features": ["amount"], "logged": ["amount"]}, ["log(amount)"]),
        ("trials", {"free_text": ["city"]}, ["TF-IDF"]),
    ],
)
def test_other_families_and_terms_are_explained_loaded_and_checked(
    page, client, tmp_path, monkeypatch, capsys, kind, options, notes
):
    monkeypatch.chdir(tmp_path)
    name = f"legible-{kind}"
    report = fitted(client, name, FAMILY_KINDS[kind][1] | options | {"folds": 2})
    page.goto(f"/console/models/{name}")
    expect_no_overflow(page)
    assert all(note in page.locator("main").inner_text() for note in notes)
    press(page, "Export")
    route, field = ("/predict_proba", "probabilities") if report["classes"] else ("/predict", "predictions")
    for each in ["the artifact"] + ["ONNX"] * ("free_text" not in options):
        file, content = saved(page, f"Download {each}")
        (tmp_path / file).write_bytes(content)
        printed, row = loaded(page, each, capsys)
        if each != "ONNX":  # Its row is the same, but with dates and booleans as numbers.
            served = answer(client.post(route, json={"model": name, "rows": [row]}))[field]
        np.testing.assert_allclose(printed, served)
    press(page, "Check on a file")
    choose(page, "rows.json", json.dumps(OUTCOME_ROWS).encode())
    press(page, "Measure the errors")
    expect(page.get_by_role("heading", name="of rows.json")).to_be_visible()


@pytest.mark.parametrize("database", ["SQLite", "DuckDB", "PostgreSQL"])
def test_a_query_runs_in_the_database_that_was_chosen(page, tmp_path, monkeypatch, capsys, request, database):
    monkeypatch.chdir(tmp_path)
    if database == "PostgreSQL":
        given = psycopg.conninfo.conninfo_to_dict(request.getfixturevalue("postgresql").new_database())
        for name, value in given.items():
            monkeypatch.setenv("PG" + name.upper().replace("DBNAME", "DATABASE"), value)
    connect = {"SQLite": lambda: sqlite3.connect("data.db"), "DuckDB": lambda: duckdb.connect("data.duckdb")}
    with closing(connect.get(database, psycopg.connect)()) as connection:
        odd = ODD.replace('"', '""')
        connection.execute(f"CREATE TABLE people AS SELECT 2 AS age, CAST('white' AS TEXT) AS race, 0 AS \"{odd}\"")
        connection.commit()
    page.goto("/console/models/by-hand/export")
    page.get_by_label("Database").select_option(label=database)
    page.get_by_label("Table, or schema.table").fill("people")
    press(page, "Show how to load it")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download SQL").click()
    download.value.save_as(download.value.suggested_filename)
    assert loaded(page, f"SQL for {database}", capsys)[0] == [(2, "white", 0, 0.5, 0.5)]


def test_only_a_model_of_log_odds_offers_a_scorecard(page, client):
    for name, options, tabs in (("probit", {"link": "probit"}, 0), ("softmax", {"family": "softmax"}, 1)):
        rows = {"rows": [{"town": town} for town in "aaaabbbb"], "y": [0, 0, 0, 1, 0, 1, 1, 1]}
        fitted(client, f"card-{name}", rows, penalty=0, folds=0, **options)
        page.goto(f"/console/models/card-{name}")
        expect(page.get_by_role("link", name="Scorecard")).to_have_count(tabs)
    press(page, "Scorecard")
    points = f"{20 * math.log2(3):.1f}"  # The odds are 3 to 1 either way.
    expect(page.locator(".group b")).to_have_text([f"+{points}", f"-{points}"])
    page.goto("/console/models/by-hand/scorecard")
    expect(page.locator("main")).to_contain_text('There are no bins for "age"')


def test_a_version_is_checked_on_a_labelled_file(page):
    """Every row is given 50%, and three in four are a yes."""
    lines = [f"2,white,0,{'no' if row % 4 == 0 else 'yes'},{'north' if row < 40 else 'south'}" for row in range(80)]
    content = "\n".join(['age,race,"it\'s ""odd""\n$(x)",left,area', *lines]).encode()
    page.goto("/console/models/by-hand/check")
    page.get_by_label("Column of segments").fill("area")
    choose(page, "new.csv", content)
    press(page, "Check the calibration")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Column of true values").fill("left")
    choose(page, "new.csv", content)
    press(page, "Check the calibration")
    page.reload()
    see_diagram(page)
    expect_no_overflow(page)
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Calibration error\s*25(\.0)?%"))
    expect(page.get_by_role("row", name="south")).to_contain_text("40")
    choose(page, "new.csv", content)
    press(page, "Measure the errors")
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Log loss\s*0\.693"))


def test_another_models_probabilities_are_checked_and_repaired(page, client):
    content = b"score,left\n" + b"0.9,1\n0.9,1\n0.9,1\n0.9,0\n0.1,0\n0.1,0\n0.1,0\n0.1,1\n" * 50
    page.goto("/")
    press(page, "Check its probabilities")
    page.get_by_label("Columns of probabilities").first.fill("score")
    page.get_by_label("Column of true values").first.fill("left")
    choose(page, "theirs.csv", content)
    press(page, "Check the calibration")
    expect_no_overflow(page)
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Calibration error\s*15(\.0)?%"))
    page.get_by_label("Name of the model").fill("theirs")
    page.get_by_label("File of predictions").last.set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": content}
    )
    press(page, "Store the repair")
    expect(page.get_by_role("heading", level=1)).to_contain_text("theirs version 1")
    repaired = answer(client.post("/predict_proba", json={"model": "theirs", "probabilities": [0.9]}))
    assert repaired["probabilities"][0][1] == pytest.approx(0.75, abs=0.01)
    press(page, "Check on a file")
    page.get_by_label("Columns of probabilities").fill("theirs")
    page.get_by_label("Column of true values").fill("left")
    choose(page, "new.csv", b"theirs,left\n" + b"0.9,1\n0.9,0\n" * 20)
    press(page, "Check the calibration")
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Calibration error\s*2[45]\.\d%"))


def test_an_artifact_is_brought_in_under_another_name(page, client):
    page.goto("/")
    press(page, "its artifact")
    page.get_by_label("The model's name").fill("by-hand-copy")
    press(page, "Go on")
    choose(page, "rows.csv", b"a,b\n1,2\n")
    press(page, "Add the version")
    expect(page.get_by_role("alert")).to_contain_text(".betahat.zip")
    choose(page, "by-hand.betahat.zip", client.get("/models/by-hand/artifact").content)
    press(page, "Add the version")
    expect(page.get_by_role("heading", level=1)).to_contain_text("by-hand-copy version 1")
    expect(page.get_by_role("row", name="race=black")).to_contain_text("1.25")


def test_rows_are_added_to_an_upload_once_and_downloaded(page, client):
    dataset = answer(client.post("/datasets", content=b"x,y\n1,2\n3,4\n"), 201)["id"]
    page.goto(f"/console/datasets/{dataset}")
    press(page, "Add or download rows")
    choose(page, "more.csv", b"x,y\nfive,6\n")
    press(page, "Add the rows")
    expect(page.get_by_role("alert")).to_contain_text("five")
    stale = page.context.new_page()
    stale.goto(page.url)
    for each, heading in ((page, "1 row added"), (stale, "Rows had been added already")):
        choose(each, "more.csv", b"y,x\n6,5\n")
        press(each, "Add the rows")
        expect(each.get_by_role("heading", name=heading)).to_be_visible()
    expect_no_overflow(page)
    name, content = saved(page, "Download CSV")
    assert name.endswith(".csv")
    assert list(csv.reader(content.decode("utf-8-sig").splitlines())) == [
        ["x", "y"],
        ["1", "2"],
        ["3", "4"],
        ["5", "6"],
    ]
    assert page.goto(f"/console/datasets/{'0' * 24}/rows.csv").status == 404
    expect(page.locator("main")).to_contain_text("dataset_not_found")
