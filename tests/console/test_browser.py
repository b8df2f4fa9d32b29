"""The console's journeys in Chromium."""

import csv
import io
import math
import re
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect

from betahat.store.database import Database
from betahat.store.keys import KeyStore, Scope
from tests.console.browsing import NARROW, copied, expect_no_overflow, opened, press, run, saved, see_diagram
from tests.console.spreadsheet import COLUMNS, messy_workbook
from tests.integration.checks import ASYNC, ENDLESS_FIT, answer, fitted
from tests.server import running_server


def test_a_choice_with_a_line_break_comes_back_from_the_browser_as_itself(page, client):
    name, means = "Site\n(main)", {"Quay 1\nNorth": 10, "Mill": 20, "Yard\r\nEast": 60}
    rows = [{"x": x, name: site, "y": mean + 100 * x} for site, mean in means.items() for x in range(4)]
    fitted(client, "line-breaks", {"rows": rows}, target="y", penalty=0, folds=0)
    page.goto("/console/models/line-breaks/try")
    page.get_by_role("textbox").fill("1")
    for shown, value in (("Quay 1 North", "110"), ("Yard East", "160")):
        page.get_by_role("combobox").select_option(label=shown)
        press(page, "Score the row")
        expect(page.locator(".big")).to_have_text(value)
        expect(page.locator("option:checked")).to_have_text(shown)
    page.get_by_role("textbox").fill("1,000")
    press(page, "Score the row")
    expect(page.get_by_role("alert")).to_contain_text("Type it with a decimal point")
    # As a browser sends the choice of the plots' page.
    drawn = client.get("/console/models/line-breaks/plots", params={"feature": "Site\r\n(main)"}).text
    assert "feature.svg?feature=Site%0A%28main%29" in drawn


def test_two_clicks_take_a_messy_spreadsheet_to_a_served_model_which_can_then_be_used(page, client, tmp_path):
    book = messy_workbook(tmp_path / "Churn Q3.xlsx")
    page.goto("/")
    page.get_by_label("Drop a file here").set_input_files(book)
    expect(page.locator(".target")).to_have_text(COLUMNS)
    expect(page.get_by_role("region", name="Check how the file was read")).to_contain_text("Rows skipped")
    page.get_by_role("radio", name="Left?").click()
    page.get_by_role("button", name="Fit the model").click()
    see_diagram(page)

    report = answer(client.get("/models/churn-q3"))
    assert (report["target"], report["row_count"], len(report["features"])) == ("Left?", 900, 5)
    headline = answer(client.get("/calibration?model=churn-q3"))["verdict"].partition(":")[0]
    expect(page.get_by_role("region", name="Calibration")).to_contain_text(headline)
    shown = page.get_by_role("region", name="Warnings").locator("b[title]").all()
    assert {title.get_attribute("title") for title in shown} == {warning["code"] for warning in report["warnings"]}
    again = run(copied(page))
    assert (again["version"], again["coefficients"]) == (2, report["coefficients"])

    press(page, "Try a row")
    row = {"Months with us": 3, "Monthly fee": 80.5, "Support calls": 4, "Signed up": "2023-05-01"}
    for name, value in row.items():
        page.get_by_label(name).fill(str(value))
    page.get_by_label("Plan").select_option("Basic")
    press(page, "Score the row")
    served = answer(client.post("/predict_proba", json={"model": "churn-q3:1", "rows": [row | {"Plan": "Basic"}]}))
    chance = served["probabilities"][0][1]
    expect(page.locator(".big")).to_have_text(f"{chance:.1%}")
    *parts, whole = (float(text.replace("−", "-")) for text in page.locator(".why .number").all_inner_texts())
    assert len(parts) == 6
    assert [sum(parts), whole] == pytest.approx([math.log(chance / (1 - chance))] * 2, abs=0.03)
    assert run(copied(page))["probabilities"] == served["probabilities"]

    press(page, "Score a file")
    page.get_by_label("File of rows").set_input_files(book)
    page.get_by_label("Column of ids").fill("Customer ID")
    press(page, "Score the file")
    expect(page.get_by_role("region", name="Warnings")).to_contain_text('"Monthly fee": 15 gaps')
    name, content = saved(page, "Download CSV")
    assert (name, content.count(b"\nC-")) == ("Churn Q3-scores.csv", 900)
    run(copied(page), tmp_path)
    assert (tmp_path / name).read_bytes() == content

    press(page, "Export")
    assert saved(page, "Download ONNX")[1] == client.get("/models/churn-q3:1/export?format=onnx").content
    press(page, "Open the report")
    expect(page.locator("body")).to_contain_text(headline)


def test_the_keyboard_alone_mends_a_marked_column_and_a_refused_fit(page, client, tmp_path):
    def tab_to(control, key="Tab"):
        for _ in range(40):
            page.keyboard.press(key)
            if control.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"the Tab key does not reach {control}")

    # The first listener makes Playwright intercept the dialog, but it does not wait for that: a key can outrun it.
    page.on("filechooser", lambda _: None)
    page.goto("/")
    tab_to(page.get_by_label("Drop a file here"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    with page.expect_navigation():
        chooser.value.set_files(messy_workbook(tmp_path / "typo.xlsx", 200, slip="4O"))
    tab_to(page.get_by_role("radio", name="Customer ID"))
    for _ in range(6):
        page.keyboard.press("ArrowDown")
    expect(page.locator(".faulty")).to_contain_text('"4O" is not a number')
    tab_to(page.get_by_role("radio", name="Leave it out", checked=True), "Shift+Tab")
    page.keyboard.press("ArrowDown")
    tab_to(page.get_by_label("Name of the model"))
    page.keyboard.type("no name")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_focused()
    expect(page.get_by_role("radio", name="Left?")).to_be_checked()
    expect(page.get_by_role("radio", name="Read such cells as gaps")).to_be_checked()
    tab_to(page.get_by_role("link", name="Name of the model"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Name of the model"))
    page.keyboard.type("typo")
    page.keyboard.press("Enter")
    see_diagram(page)
    assert "Months with us" in [each["name"] for each in answer(client.get("/models/typo"))["features"]]


def test_a_dropped_file_that_is_no_table_says_what_to_do(page):
    page.goto("/")
    dropped = page.evaluate_handle("""() => {
        const transfer = new DataTransfer();
        transfer.items.add(new File(["%PDF-1.7\\n\\0\\1\\2"], "minutes.pdf"));
        return transfer;
    }""")
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    expect(page.get_by_role("alert")).to_contain_text("Choose a table")
    expect(page.get_by_label("Drop a file here")).to_be_visible()


def test_a_running_fit_is_listed_followed_and_cancelled(page, client):
    job = answer(client.post("/fit?model=console-endless", json=ENDLESS_FIT, headers=ASYNC), 202)["id"]
    try:
        page.goto("/")
        press(page, "fit console-endless")
        expect(page.locator("[data-stage]")).to_have_text("Validating…")
        assert page.get_by_role("progressbar").evaluate("bar => bar.value") > 0
        press(page, "Cancel")
        expect(page.get_by_role("heading", level=1)).to_have_text("Cancelled")
        assert answer(client.get(f"/jobs/{job}"))["state"] == "cancelled"
    finally:
        client.delete(f"/jobs/{job}")


def test_a_fit_that_ends_does_not_call_back_someone_who_is_leaving_its_page(page, client):
    job = answer(client.post("/fit?model=console-left", json=ENDLESS_FIT, headers=ASYNC), 202)["id"]
    held = []
    try:
        page.goto(f"/console/jobs/{job}")
        page.route("/", lambda route: held.append(route))
        with page.expect_request("/"):
            page.get_by_role("link", name="betahat").click(no_wait_after=True)
    finally:
        client.delete(f"/jobs/{job}")
    # The first answer may be from before the end, and the last request shows what the page made of the second.
    for _ in range(3):
        assert page.wait_for_event("request", lambda sent: job in sent.url).resource_type == "fetch"
    held[0].continue_()
    expect(page.get_by_label("Drop a file here")).to_be_visible()


def test_a_model_is_released_watched_repaired_and_compared_on_a_phone_without_scripts(browser, client, tmp_path):
    random = np.random.default_rng(0)
    x = random.standard_normal((2, 1500)).round(3)
    y = (random.random(x.shape) < 1 / (1 + np.exp(-1.5 * x - [[0], [1.5]]))).astype(int)
    for name, at in (("phone.csv", 0), ("live.csv", 1)):
        lines = (f"r{row},{x[at, row]},{y[at, row]}\n" for row in range(1500))
        (tmp_path / name).write_text("id,x,y\n" + "".join(lines))
    with opened(browser, client, viewport=NARROW, java_script_enabled=False) as page:

        def go(name):
            press(page, name)
            expect_no_overflow(page)

        page.goto("/")
        expect_no_overflow(page)
        page.get_by_label("Drop a file here").set_input_files(tmp_path / "phone.csv")
        go("Read the file")
        page.get_by_role("radio", name="y", exact=True).click()
        go("Fit the model")
        see_diagram(page)
        go("Versions")
        go("Point at version 1")
        go("Monitor")
        expect(page.get_by_role("region", name="In use")).to_contain_text("Nothing to watch")
        go("score a file")
        page.get_by_label("File of rows").set_input_files(tmp_path / "live.csv")
        page.get_by_label("Column of ids").fill("id")
        page.get_by_label("Record the scores").select_option("yes")
        go("Score the file")
        go("Monitor")
        page.get_by_label("File of outcomes").set_input_files(tmp_path / "live.csv")
        go("Send the outcomes")
        expect(page.get_by_role("heading", name="1,500 of 1,500 outcomes stored")).to_be_visible()
        expect(page.locator(".verdict.bad")).to_contain_text("Miscalibrated")
        go("Recalibrate on these outcomes")
        go("Recalibrate on outcomes")
        expect(page.get_by_role("heading", level=1)).to_contain_text("version 2")
        expect(page.locator(".lead")).to_contain_text("Version 1 is in production")
        go("Versions")
        go("Compare version 1 with version 2")
        errors = [answer(client.get("/models/phone:2"))["repair"][side]["ece"] for side in ("before", "after")]
        shown = page.get_by_role("row", name="Calibration error").locator("td").all_inner_texts()
        assert shown[:2] == [f"{error:.1%}" for error in errors]
        go("Versions")
        go("Point at version 2")
        assert answer(client.get("/models/phone"))["version"] == 2
        client.put("/models/phone/aliases/production", json={"version": 1})
        go("Versions")
        go("Roll back")
        go("Roll back to version 2")
        assert answer(client.get("/models/phone"))["version"] == 2
        go("Remove")
        go("Remove, and serve version 2")
        assert answer(client.get("/models/phone/aliases"))["aliases"] == []
        go("Put it back")
        expect(page.get_by_role("heading", name="phone@production points at version 2")).to_be_visible()


def test_names_labels_and_file_names_stay_text_in_pages_and_commands(page, client, tmp_path):
    feature, target = "<img src=x onerror=alert(1)>, 'a'\n$(touch run)", '"><script>alert(2)</script>'
    level, label = "`touch run`</option>{{7*7}}", "</p><b id=forged>" + "w" * 120
    file = tmp_path / '-it\'s "$(touch run)" <i id=forged>.csv'
    rows = [[level if row % 3 else "plain", row % 7, label if row % 2 else "no"] for row in range(60)]
    csv.writer(text := io.StringIO()).writerows([[feature, "n", target], *rows])
    file.write_text(text.getvalue())
    page.set_viewport_size(NARROW)

    def shows(*texts):
        for each in texts:
            expect(page.locator("main")).to_contain_text(each)
        assert page.locator("#forged, main script, [onerror]").count() == 0
        expect_no_overflow(page)

    page.goto("/")
    page.get_by_label("Drop a file here").set_input_files(file)
    shows(target, "<img src=x onerror=alert(1)>", "<i id=forged>.csv")
    assert run(copied(page), tmp_path)["row_count"] == 60
    page.get_by_role("radio", name=target).click()
    page.get_by_role("radio", name=label).click()
    page.get_by_label("Name of the model").fill("console-text")
    page.get_by_role("button", name="Fit the model").click()
    see_diagram(page)
    shows(target, label, level)
    assert run(copied(page), tmp_path)["positive_class"] == label
    press(page, "Try a row")
    page.get_by_role("combobox").select_option(level)
    page.get_by_role("textbox").fill("3")
    press(page, "Score the row")
    shows(label)
    assert run(copied(page), tmp_path)["warnings"] == []
    press(page, "Score a file")
    page.get_by_label("File of rows").set_input_files(file)
    press(page, "Score the file")
    shows(file.name, f"probability_{label}")
    run(copied(page), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{file.stem}-scores.csv", file.name]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    with closing(Database(folder, None)) as database:
        keys = KeyStore(database)
        admin = keys.create("root", [Scope.ADMIN])[1]
        with running_server(folder, access_log=True) as server:
            server.client.headers["authorization"] = f"Bearer {admin}"
            fitted(server.client, "line", penalty=0)
            yield server, keys


def sign_in(page, secret):
    page.get_by_label("API key").fill(secret)
    press(page, "Sign in")


def test_a_key_signs_in_keeps_to_its_scopes_and_shows_nowhere(browser, keyed):
    server, keys = keyed
    secret = keys.create("analyst", [Scope.PREDICT])[1]
    with opened(browser, server.client) as page:
        page.goto("/console/models/line/try")
        sign_in(page, secret[:-1])
        expect(page.get_by_role("alert")).to_contain_text("not known")
        sign_in(page, secret)
        page.get_by_label("x0").fill("4")
        press(page, "Score the row")
        expect(page.locator(".big")).to_have_text(re.compile(r"^8(\.000)?$"))
        command = page.locator(".curl code").inner_text()
        assert run(command, BETAHAT_API_KEY=secret)["predictions"] == pytest.approx([8])
        assert secret[12:-1] not in page.content() + page.url + page.evaluate("document.cookie") + server.log

        page.goto("/")
        expect(page.locator("main")).to_contain_text("Your key cannot fit models")
        own = {"origin": str(server.client.base_url)}
        moved = page.request.post("/console/models/line/versions", form={"alias": "a", "version": "1"}, headers=own)
        assert "needs the scope admin" in moved.text()
        assert page.request.get("/console/models/line/export/artifact").status == 403
        assert page.request.get("/models").status == 401

        press(page, "Sign out")
        assert page.context.cookies() == []
        sign_in(page, secret)
        keys.revoke("analyst")
        page.reload()
        expect(page.locator("main")).to_contain_text("no longer in force")


def test_another_page_cannot_make_a_signed_in_browser_change_anything(browser, keyed, tmp_path):
    """It is on another port of the same host, to which the browser does send the cookie."""
    server, keys = keyed
    action = f"{server.client.base_url}/console/models/line/versions"
    fields = "<input name=alias value=forged><input name=version value=1><button>Win</button>"
    (tmp_path / "index.html").write_text(f"<form method=post action={action}>{fields}</form>")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other,
        opened(browser, server.client) as page,
    ):
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        try:
            page.goto("/")
            sign_in(page, keys.create("owner", [Scope.ADMIN])[1])
            page.goto(f"http://127.0.0.1:{other.server_port}/")
            press(page, "Win")
        finally:
            other.shutdown()
        expect(page.get_by_role("alert")).to_contain_text("foreign_origin")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert answer(server.client.get("/models/line/aliases"))["aliases"] == []


def test_swagger_ui_shows_the_body_and_the_file_picker_near_the_top_of_fit(page, examples):
    page.goto("/docs")
    fit = page.locator(".opblock").first
    # Swagger UI takes seconds of processor time to draw this many options, and the click waits for it.
    fit.get_by_text("Fit a model, as the next version of its name").click(timeout=120_000)
    top = fit.bounding_box()["y"]
    expect(fit.locator("textarea")).to_have_value(re.compile('"target": "left"'))
    assert fit.locator("textarea").bounding_box()["y"] - top < 600
    fit.get_by_label("Request content type").select_option("multipart/form-data")
    fit.locator("input[type=file]").set_input_files(examples / "iris.csv")
    assert fit.locator("input[type=file]").bounding_box()["y"] - top < 600
    for name, text in (("model", "from-swagger"), ("target", "species")):
        fit.locator(f"[data-property-name={name}] input[type=text]").fill(text)
    with page.expect_response(re.compile("/fit")) as sent:
        fit.get_by_role("button", name="Execute").click()
    assert (sent.value.status, sent.value.json()["model"]) == (201, "from-swagger")
