"""The upload and the form of a fit: every refusal has its way out, and every family and term its control."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from betahat.console.fit_form.options import CONTROLS, IN_THE_LIST
from betahat_models.families.registry import FAMILIES, VARIANTS
from betahat_models.options import FitOptions
from betahat_models.terms.registry import KINDS
from tests.console.browsing import NARROW, expect_no_overflow, opened, press
from tests.console.test_pages import OWN, job_ending
from tests.integration.checks import ASYNC, answer, eventually

ROWS = range(60)
_RANDOM = np.random.default_rng(0)
X = _RANDOM.normal(size=len(ROWS)).round(2)
NOISY = (X + _RANDOM.normal(size=len(ROWS))).round(2)
TABLE = {
    "x": X,
    "size": _RANDOM.uniform(1, 9, len(ROWS)).round(2),
    "region, main": [("east", "north", "west, far")[row % 3] for row in ROWS],
    "note": [("late again", "paid in full", "paid late")[row % 4 % 3] for row in ROWS],
    "years": [1 + row % 4 for row in ROWS],
    "claims": _RANDOM.poisson(1.5, len(ROWS)).clip(max=4),
    "left": np.where(NOISY > 0, "ja", "nein"),
    "died": np.where(NOISY > -0.5, "yes", "no"),
    "grade": np.array(["low", "mid, or so", "high"])[np.digitize(NOISY, [-0.5, 0.5])],
    "tries": [4 + row % 2 for row in ROWS],
}


def csv(columns, sign=";"):
    return "\n".join(sign.join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


def open_form(page, client, name, columns):
    dataset = answer(client.post("/datasets", params={"name": name}, content=csv(columns)), 201)["id"]
    page.goto(f"/console/datasets/{dataset}")
    return dataset


def row_of(page, name):
    return page.locator(".column").filter(has=page.locator(".target bdi").get_by_text(name, exact=True))


def predict(page, name):
    row_of(page, name).locator(".target input").check()


def fit(page, client):
    """Fit the form, and give the report of the version to which that leads."""
    press(page, "Fit the model")
    expect(page.locator(".tabs, .problem")).to_contain_text("Overview")
    return answer(client.get(page.url.partition("/console")[2]))


def refused(page, words):
    press(page, "Fit the model")
    expect(page.get_by_role("alert")).to_contain_text(words)


def field(page, label):
    return page.locator(".field").filter(has=page.get_by_text(label, exact=True)).locator("input, select")


def unfold(page, *summaries):
    for summary in summaries:
        page.locator("summary").get_by_text(summary, exact=True).click()


@pytest.fixture
def plain_page(browser, client):
    """On a phone, with no scripts."""
    with opened(browser, client, java_script_enabled=False, viewport=NARROW) as page:
        yield page


def test_a_typo_doubtful_dates_and_numbers_and_gaps_in_time_are_marked_and_mended_before_the_fit(page, client):
    columns = {
        "price": ["4O" if row == 7 else 100 + 7 * row % 53 for row in ROWS],
        "signed": [f"01/{1 + row % 9:02}/2024" for row in ROWS],
        "ended": [f"02/{1 + row % 7:02}/2024" for row in ROWS],
        "volume": [f"{3 + row % 4}.{987 - row}" for row in ROWS],
        "seen": ["" if row in (3, 4) else f"2024-03-{1 + row // 2:02}" for row in ROWS],
    }
    open_form(page, client, "form-mended", columns)
    expect(page.locator(".faulty .target bdi")).to_have_text(["price", "signed", "ended", "volume"])
    expect(row_of(page, "price")).to_contain_text('line 9: "4O" is not a number.')
    predict(page, "price")
    page.get_by_label("Read such cells as gaps").check()
    page.get_by_label("The month comes first: 01/02/2024 is 2024-01-02").check()
    page.get_by_label("The decimal sign is a comma: 3.987 is 3987").check()
    unfold(page, "Options of the fit")
    drop = page.get_by_label("Leave out the rows that have gaps")
    expect(drop).to_be_hidden()
    field(page, "Column of time").select_option(label="seen (2 gaps)")
    expect(drop).to_be_visible()

    row_of(page, "ended").get_by_label("The day comes first").check()
    refused(page, 'choose the same for "signed" and "ended"; “Leave out” leaves one out')
    row_of(page, "ended").get_by_label("Leave it out").check()
    refused(page, "every row needs a time")
    expect(page.locator(".faulty .target bdi")).to_have_text(["price", "signed", "ended", "volume", "seen"])
    row_of(page, "seen").get_by_label("Leave out the rows that have gaps").check()
    report = fit(page, client)
    assert report["row_count"] == 57 and report["validation"]["out_of_time"]["column"] == "seen"
    # Dates are days since 1970: 1 to 9 January 2024.
    ranges = {feature["name"]: feature["range"] for feature in report["features"]}
    assert ranges == {"signed": [19723, 19731], "volume": [3931, 6976]}


def test_an_id_a_date_and_a_single_class_are_questioned_before_any_fit_and_nothing_typed_is_lost(plain_page, client):
    page = plain_page
    columns = {"Customer no": [1000 + 7 * row for row in ROWS], "x": X, "won": ["ja"] * 30 + ["Ja"] * 30}
    open_form(page, client, "form-doubted", columns | {"day": [f"2024-03-{1 + row % 3:02}" for row in ROWS]})
    unfold(page, "Options of the fit", "Interactions")
    field(page, "Penalty").fill("0.25")
    doubts = {"Customer no": "looks like an id", "won": "nothing to predict", "day": "holds dates"}
    for name, words in doubts.items():
        expect(row_of(page, name).get_by_text(words)).to_be_hidden()
        predict(page, name)
        expect(row_of(page, name).get_by_text(words)).to_be_visible()
        refused(page, words)
    page.get_by_role("checkbox", name="Predict it all the same").check()
    unfold(page, "Interactions")
    page.get_by_label("Second of a pair").first.select_option(label="x")
    refused(page, '“Interactions” needs a second column to go with "x"')
    page.reload()
    expect(field(page, "Penalty")).to_have_value("0.25")
    expect(page.get_by_label("Second of a pair").first).to_have_value("1")
    expect(page.get_by_role("checkbox", name="Predict it all the same")).to_be_checked()
    expect_no_overflow(page)
    assert answer(client.get("/jobs?model=form-doubted"))["total"] == 0


def test_the_positive_class_is_shown_and_can_be_changed_without_scripts(plain_page, client):
    page = plain_page
    mixed = [("Yes", "yes", "yes")[row % 3] if NOISY[row] > 0 else "NO" for row in ROWS]
    open_form(page, client, "form-positive", {"x": X, "left": TABLE["left"], "mixed": mixed})
    chooser = page.get_by_role("radiogroup", name="The value whose probability is predicted")
    for name, classes, positive in (("left", ["ja", "nein"], "ja"), ("mixed", ["NO", "yes"], "yes")):
        predict(page, name)
        expect(chooser.locator("label")).to_have_text(classes)
        expect(chooser.get_by_label(positive)).to_be_checked()
    chooser.get_by_label("NO").check()
    press(page, "Fit the model")
    assert eventually(lambda: client.get("/models/form-positive").json().get("positive_class")) == "NO"


def test_a_fit_that_fails_unwatched_is_listed_until_it_is_tried_again_from_its_filled_in_form(page, client):
    dataset = open_form(page, client, "form-failed", TABLE)
    body = {"model": "form-unwatched", "dataset": dataset, "target": "claims", "family": "poisson", "seed": 3}
    body |= {"features": ["x", "size"], "exposure": "years", "logged": ["x", "size"], "weights": [1] * len(ROWS)}
    job = answer(client.post("/fit", json=body, headers=ASYNC), 202)
    assert job["dataset"] == dataset and "weights" not in job["options"]
    eventually(lambda: client.get(f"/jobs/{job['id']}").json()["error"])
    failure = page.get_by_role("region", name="Did not finish").get_by_role("listitem").filter(has_text=body["model"])
    for place in (page.url, "/"):
        page.goto(place)
        expect(failure).to_contain_text('“Logarithms” needs values above 0, and "x" goes down to')
    failure.get_by_role("link").click()
    page.get_by_role("alert").get_by_role("link", name="Logarithms").click()
    page.locator(":target").get_by_label("x", exact=True).uncheck()
    report = fit(page, client)
    options = report["provenance"]["options"]
    assert (report["family"], options["exposure"], options["seed"]) == ("poisson", "years", 3)
    assert [term["term"] for term in report["coefficients"]][1:] == ["x", "log(size)"]
    page.goto("/")
    expect(failure).to_have_count(0)


def test_a_refused_upload_opens_the_control_that_it_names_and_keeps_what_was_set(page):
    file = {"name": "wide.csv", "mimeType": "text/csv", "buffer": csv({"x": X, "y": NOISY}).encode("utf-16-le")}
    page.goto("/")
    unfold(page, "How the file is read")
    page.get_by_label("Columns to keep as text").fill("y")
    page.get_by_label("Drop a file here").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("“Encoding")
    expect(page.get_by_label("Columns to keep as text")).to_have_value("y")
    page.get_by_label("Encoding").fill("utf-16-le")
    page.get_by_label("Drop a file here").set_input_files(file)
    expect(page.locator(".target bdi")).to_have_text(["x", "y"])


def test_every_registered_family_term_and_option_has_a_control(page, client):
    open_form(page, client, "form-controls", TABLE)
    for name, declared in (("family", "name"), ("link", "link_name"), ("loss", "loss_name")):
        offered = page.locator(f"[name={name}] option").evaluate_all("options => options.map((each) => each.value)")
        assert {getattr(family, declared) for family in VARIANTS} - {None} <= set(offered)
    assert set(FitOptions.annotations()) - set(IN_THE_LIST) <= set(CONTROLS)
    shown = page.locator("form.fit [name], form.fit option").evaluate_all("all => all.map((it) => it.name ?? it.value)")
    for option in {kind.option for kind in KINDS} - {None}:
        assert option in shown or f"{option}-in" in shown, f"no control asks for {option}"
        assert option not in CONTROLS or CONTROLS[option].kind != "text" or FitOptions.annotations()[option] is int
    assert [name for name, control in CONTROLS.items() if control.label == name] == []

    unfold(page, "Options of the fit")
    own = {"event": {"survival"}, "tweedie_power": {"tweedie"}, "trials": {"logistic"}}
    for family in FAMILIES:
        field(page, "Kind of model").select_option(family)
        visible = {name for name in own if page.locator(f"[name={name}]").is_visible()}
        assert visible == {name for name, families in own.items() if family in families}


def test_long_names_that_differ_in_the_middle_stay_apart_in_the_forms_menus(plain_page, client):
    topics = ("speed", "price", "quality")
    names = [f"How satisfied are you with the {topic} of our service?" for topic in topics]
    open_form(plain_page, client, "form-long", dict.fromkeys(names, X) | {"said": names * 20})
    for menu in ("weights", "time", "first", "level-3"):
        shown = plain_page.locator(f"[name={menu}]").first.locator("option[title]").all_text_contents()
        assert sorted(topic for text in shown for topic in topics if topic in text[:30]) == sorted(topics)
    unfold(plain_page, "Options of the fit", "Interactions", "Reference levels")
    expect_no_overflow(plain_page)


def test_terms_are_chosen_by_their_controls_and_a_refit_finds_them_again(page, client):
    open_form(page, client, "form-terms", {name: TABLE[name] for name in list(TABLE)[:7]})
    predict(page, "left")
    page.get_by_label("Read note as").select_option("words")
    unfold(
        page, "Options of the fit", "Curves", "Steps", "May only raise the score", "Interactions", "Reference levels"
    )
    page.get_by_role("group", name="Curves").get_by_label("size").check()
    page.get_by_role("group", name="Steps").get_by_label("x", exact=True).check()
    page.get_by_role("group", name="May only raise the score").get_by_label("x", exact=True).check()
    page.get_by_label("First of a pair").last.select_option(label="claims")
    expect(page.get_by_label("First of a pair")).to_have_count(4)
    page.get_by_label("Second of a pair").nth(2).select_option(label="region, main")
    page.get_by_label("Reference level of region, main").select_option(label="west, far")
    field(page, "Column of weights").select_option(label="years")
    field(page, "Penalty").fill("0.1")
    field(page, "Folds of validation").fill("0")
    first = fit(page, client)["provenance"]["options"]
    chosen = {"free_text": ["note"], "splines": ["size"], "binned": ["x"], "increasing": ["x"], "weights": "years"}
    chosen |= {"interactions": [["claims", "region, main"]], "reference_levels": ["region, main=west, far"]}
    assert first.items() >= chosen.items()
    press(page, "Fit another version from the same file")
    expect(field(page, "Other options")).to_have_value("")
    assert fit(page, client)["provenance"]["options"] == first


def test_a_family_that_lacks_its_column_or_its_order_leads_to_that_control(page, client):
    open_form(page, client, "form-families", {name: TABLE[name] for name in ("x", "size", "died", "grade")})
    predict(page, "size")
    unfold(page, "Options of the fit")
    field(page, "Kind of model").select_option("survival")
    refused(page, re.compile("Kind of model: survival” needs “Column of events”"))
    page.get_by_role("alert").get_by_role("link", name="Column of events").click()
    expect(page.locator(":target select")).to_be_in_viewport()

    predict(page, "grade")
    order = page.get_by_role("group", name="Order of the grades")
    expect(order).to_be_hidden()
    field(page, "Kind of model").select_option("ordinal")
    refused(page, "needs “Order of the grades” to list each")
    for rank, grade in enumerate(["low", "mid, or so", "high"], 1):
        order.get_by_label(grade).fill(str(rank))
    assert fit(page, client)["classes"] == ["low", "mid, or so", "high"]


@pytest.fixture(scope="module")
def form(client):
    return f"/console/datasets/{answer(client.post('/datasets', content=csv(TABLE)), 201)['id']}"


@pytest.mark.parametrize("family", FAMILIES)
def test_every_registered_family_is_fitted_by_the_forms_own_fields(client, form, family):
    target, roles, typed = {
        "linear": ("size", {"offset": "years"}, {}),
        "logistic": ("claims", {"trials": "tries"}, {"link": "probit"}),
        "softmax": ("grade", {}, {}),
        "one_vs_rest": ("grade", {}, {}),
        "poisson": ("claims", {"exposure": "years"}, {}),
        "negative_binomial": ("claims", {"exposure": "years"}, {}),
        "gamma": ("size", {"weights": "years"}, {"weight_kind": "precision"}),
        "tweedie": ("claims", {}, {"tweedie_power": 1.3}),
        "ordinal": ("years", {}, {}),
        "survival": ("size", {"event": "died"}, {"horizon": 5}),
    }[family]
    typed |= {"family": family, "folds": 0, "penalty": 0.1}
    roles["target"] = target
    fields = {role: list(TABLE).index(name) for role, name in roles.items()} | typed
    fields |= {"model": f"form-{family}", "exclude": list(range(1, len(TABLE)))}
    page = job_ending(client, client.post(form, data=fields, headers=OWN))
    assert "/console/models/" in str(page.url), page.text
    assert answer(client.get(f"/models/form-{family}"))["provenance"]["options"].items() >= (roles | typed).items()


@pytest.mark.parametrize("kind", [kind.kind for kind in KINDS])
def test_every_registered_term_is_fitted_by_the_forms_own_fields(client, kind):
    random = np.random.default_rng(1)
    a, b = random.uniform(1, 3, (2, 600)).round(3)
    y = (a - 2) * (b - 2) + random.normal(0, 0.05, 600)
    table = {"a": a, "b": b, "note": ["rare", "odd", *["paid late", "paid in full"] * 299], "y": y.round(3)}
    fields = {
        "words": {"read-2": "free_text"},
        "spline": {"splines-in": 0},
        "steps": {"binned": "all"},
        "logarithm": {"logged-in": 1},
        "numbers": {},
        "pooled_levels": {"min_level_count": 5},
        "levels": {},
        "interaction": {"first": 0, "second": 1},
        "ramps": {"interactions": "auto", "folds": 2},
    }[kind]
    dataset = answer(client.post("/datasets", content=csv(table)), 201)["id"]
    fields = {"model": f"form-{kind}", "target": 3, "folds": 0, "penalty": 0.001} | fields
    page = job_ending(client, client.post(f"/console/datasets/{dataset}", data=fields, headers=OWN))
    assert "/console/models/" in str(page.url), page.text
    equation = answer(client.get(f"/models/form-{kind}/export?format=json"))
    assert kind in [term["kind"] for term in equation["scorer"]["terms"]]
