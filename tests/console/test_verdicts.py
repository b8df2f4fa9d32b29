"""What is green is true, outcomes can be corrected, and the monitor's forms are safe to repeat. In a browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.browsing import opened, press, saved
from tests.integration.checks import answer
from tests.server import running_server

ADVICE = "se the probabilities as they are"
COUNT = 600


def table(**columns):
    lines = [",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True))]
    return "\n".join(lines).encode()


def cases(count, seed, mean=0.0):
    """Rows whose log odds are 2x."""
    random = np.random.default_rng(seed)
    x = random.normal(mean, size=count).round(3)
    return x, (random.random(count) < 1 / (1 + np.exp(-2 * x))).astype(int)


def send(page, content, button="Send the outcomes", label="File of outcomes"):
    page.get_by_label(label).set_input_files({"name": "rows.csv", "mimeType": "text/csv", "buffer": content})
    press(page, button)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A server of its own, since other tests' models would push these off the first page of the list."""
    with running_server(tmp_path_factory.mktemp("verdicts")) as server:
        yield server.client


@pytest.fixture(scope="module")
def live(client):
    """Make a copy of one calibrated model, which has scored 600 rows. Give their ids and their true outcomes."""
    x, y = cases(6_000, 0)
    answer(client.post("/fit?model=verdicts&target=y&positive_class=1", content=table(x=x, y=y)), 201)
    artifact = client.get("/models/verdicts/artifact").content

    def copy(name, mean=0.0):
        answer(client.post(f"/models/{name}/artifact", content=artifact), 201)
        x, y = cases(COUNT, 1, mean)
        answer(client.post(f"/predict?model={name}&record=true&id_column=id", content=table(id=range(COUNT), x=x)))
        return np.arange(COUNT), y

    return copy


def test_wrong_outcomes_raise_an_alarm_everywhere_until_they_are_corrected(page, client, live):
    ids, y = live("alarmed")
    page.goto("/console/models/alarmed")
    expect(page.locator(".verdict.good")).to_contain_text(ADVICE)
    press(page, "Monitor")
    send(page, table(id=ids, y=1 - y))
    expect(page.locator(".verdict.good[role=status]")).to_contain_text("600 of 600 outcomes stored")

    press(page, "Overview")
    expect(page.locator(".verdict").first).to_have_class("verdict bad")
    expect(page.locator(".verdict").first).to_contain_text(re.compile(r"Miscalibrated.*on the recorded outcomes", re.S))
    expect(page.locator(".verdict.good")).to_have_count(0)
    report = client.get("/console/models/alarmed/report").text
    assert "miscalibrated in service" in report and ADVICE not in page.content() + report
    press(page, "Try a row")
    press(page, "Score the row")
    expect(page.locator(".verdict.bad")).to_contain_text("Version 1 has an alarm")
    press(page, "Score a file")
    send(page, table(x=[1]), "Score the file", "File of rows")
    expect(page.locator(".verdict.bad")).to_contain_text("Version 1 has an alarm")
    press(page, "Versions")
    expect(page.locator(".verdict.bad")).to_contain_text("Version 1 has an alarm")
    expect(page.get_by_role("row", name="Version 1")).to_contain_text("miscalibrated")
    page.goto("/")
    with page.expect_navigation():
        page.get_by_role("row", name="alarmed").get_by_role("link", name="version 1: miscalibrated").click()

    send(page, table(id=ids, y=y))
    expect(page.locator(".verdict.bad[role=status]")).to_contain_text(
        "600 rows differed from an outcome that is stored"
    )
    expect(page.get_by_role("region", name="In use")).to_contain_text("Miscalibrated")
    page.get_by_label("Outcomes already stored").select_option("replace them")
    send(page, table(id=ids, y=y))
    expect(page.locator(".verdict.good[role=status]")).to_contain_text("600 stored outcomes replaced")
    expect(page.locator(".verdict.good[aria-label='In use']")).to_contain_text("Steady")
    expect(page.get_by_label("Outcomes already stored")).to_have_value("false")
    page.goto("/")
    expect(page.get_by_role("row", name="alarmed")).not_to_contain_text("miscalibrated")


def test_drift_is_not_topped_by_steady(page, client, live):
    ids, y = live("shifted", mean=0.8)
    answer(client.post("/outcomes?model=shifted", content=table(id=ids, y=y)))
    assert answer(client.get("/models/shifted/monitor"))["status"] == "steady"
    for tab in ("/monitor", ""):
        page.goto(f"/console/models/shifted{tab}")
        expect(page.locator(".verdict h2").first).to_have_text("Drifted")
        expect(page.locator(".verdict.good")).to_have_count(0)
    page.goto("/")
    expect(page.get_by_role("row", name="shifted")).to_contain_text("version 1: drifted")


def test_a_deletion_warns_that_the_version_to_go_live_has_an_alarm(page, live):
    live("uncovered", mean=0.8), live("uncovered")
    page.goto("/console/models/uncovered:2/delete")
    expect(page.locator(".verdict.bad")).to_contain_text(re.compile("Version 1 has an alarm.*Drifted", re.S))
    live("uncovered")
    page.reload()
    expect(page.get_by_text("go on getting version 3")).to_be_visible()
    expect(page.locator(".verdict")).to_have_count(0)


def test_the_printable_report_names_controls_and_keeps_a_users_text(page, client):
    x, y = cases(200, 2)
    name = "<b>penalty=0 & co"
    rows = table(x=x, y=y, **{name: ["4O", *range(199)]})
    answer(client.post("/fit", params={"model": "printed", "target": "y", "exclude": name}, content=rows), 201)
    page.goto("/console/models/printed/report")
    expect(page.locator("header")).to_contain_text(re.compile(r"Stored \d+ \w{3} \d{4}, \d\d:\d\d UTC\."))
    assert "penalty=0" in client.get("/models/printed/report").text.replace("penalty=0 &amp; co", "")
    text = page.locator("main").inner_text()
    assert "“Penalty: 0”" in text and name in text
    assert not re.search("penalty=0|POST /", text.replace(name, ""))


def test_a_rollback_warns_that_the_version_to_go_live_has_an_alarm(page, client, live):
    live("returning", mean=0.8), live("returning")
    for version in (1, 2):
        answer(client.put(f"/models/returning/aliases/production?version={version}"))
    page.goto("/console/models/returning/versions")
    press(page, "Roll back")
    expect(page.locator(".verdict.bad")).to_contain_text(re.compile("Version 1 has an alarm.*Drifted", re.S))
    press(page, "Cancel")
    press(page, "Remove")
    expect(page.locator(".verdict")).to_have_count(0)


def test_outcomes_added_to_the_downloaded_scores_match_their_ids(page, client, live):
    live("returned")
    page.goto("/console/models/returned/score")
    page.get_by_label("Record the scores").select_option("yes")
    send(page, table(id=["+47 123", "=1+1", "'-a", "a"], x=[0, 1, 2, 3]), "Score the file", "File of rows")
    ids = [line.partition(",")[0] for line in saved(page, "Download CSV")[1].decode().splitlines()[1:]]
    assert ids == ["'+47 123", "'=1+1", "'-a", "a"]
    press(page, "Monitor")
    send(page, table(id=[*ids, "'a"], y=[0, 1, 1, 1, 1]))
    expect(page.locator(".verdict[role=status]")).to_contain_text(re.compile("4 of 5.*1 row had an id", re.S))


def test_a_receipt_is_green_only_if_every_outcome_was_stored_and_a_reload_sends_nothing(page, client, live):
    ids, y = live("receipts")
    page.goto("/console/models/receipts/monitor?window=month")
    receipt, posts = page.locator(".verdict[role=status]"), []
    send(page, table(id=ids + 1_000, y=y))
    expect(receipt).to_have_class("verdict bad")
    expect(receipt).to_contain_text(
        re.compile(r"0 of 600 outcomes stored.*no recorded prediction.*Column of ids", re.S)
    )
    send(page, table(id=[0, 1, 2, 1_000], y=[0, 1, "", 1]))
    expect(receipt).to_have_class("verdict doubtful")
    expect(receipt).to_contain_text(re.compile(r"2 of 4 outcomes stored.*1 row had no true value", re.S))

    page.get_by_label("Column of ids").fill("case")
    send(page, table(case=[3, 4], y=[0, "maybe"]))
    expect(page.get_by_role("alert")).to_contain_text('"maybe"')
    expect(page.get_by_label("Column of ids")).to_have_value("case")
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
    page.reload()
    page.go_back()
    expect(receipt).to_contain_text("2 of 4 outcomes stored")
    expect(page.get_by_role("link", name="Month")).to_have_attribute("aria-current", "true")
    assert posts == [] and answer(client.get("/models/receipts/monitor"))["outcome_count"] == 2

    page.get_by_text("Which outcomes count").click()
    page.get_by_label("Predictions before").fill("last week")
    press(page, "Show the monitor")
    expect(page.get_by_role("alert")).to_contain_text("“Predictions before” must be a date or a time")
    expect(page.get_by_label("Predictions before")).to_have_value("last week")


def test_a_recalibration_keeps_what_was_typed_and_sent_twice_adds_one_version(browser, client, live):
    ids, y = live("repaired")
    answer(client.post("/outcomes?model=repaired", content=table(id=ids, y=y | (ids % 2))))
    with opened(browser, client) as page:
        page.goto("/console/models/repaired/recalibrate")
        page.get_by_label("Column of true values").fill("truth")
        page.get_by_label("Repair of the probabilities").last.select_option("isotonic")
        send(page, table(x=[1, 2], y=[0, 1]), "Recalibrate on the file", "File of labelled rows")
        expect(page.get_by_role("alert")).to_contain_text('"truth"')
        expect(page.get_by_label("Column of true values")).to_have_value("truth")
        expect(page.get_by_label("Repair of the probabilities").last).to_have_value("isotonic")

        # The first click of two: its request arrives, and its answer is never shown.
        page.locator("main form").first.evaluate(
            "form => fetch(form.action, {method: 'POST', body: new FormData(form), redirect: 'manual'})"
        )
        press(page, "Recalibrate on outcomes")
        expect(page.get_by_role("heading", level=1)).to_contain_text("version 2")
        repair = answer(client.get("/models/repaired:2"))["repair"]
        shown = page.get_by_role("row", name="Calibration error").locator("td").all_inner_texts()
        assert shown[:2] == [f"{repair[side]['ece']:.1%}" for side in ("before", "after")]
        page.reload()
    jobs = answer(client.get("/jobs?limit=1000"))["jobs"]
    assert sorted(job["state"] for job in jobs if job["model"] == "repaired") == ["failed", "succeeded"]


def test_a_column_that_the_form_left_out_for_a_typo_is_named_and_warnings_name_controls(page, client):
    x, y = cases(300, 2)
    rows = table(age=cases(300, 4)[0], income=["4O", *x[1:]], y=y)
    dataset = answer(client.post("/datasets?name=partial.csv", content=rows), 201)["id"]
    page.goto(f"/console/datasets/{dataset}")
    page.locator(".target input").last.check()
    press(page, "Fit the model")
    expect(page.locator(".verdict")).to_contain_text("Made without income")
    expect(page.get_by_role("region", name="Left out")).to_contain_text("makes no use of income.")
    expect(page.get_by_role("region", name="Warnings")).to_contain_text("“Penalty: 0” gives them")
    assert "Nothing was guessed" not in page.content() + client.get("/console/models/partial/report").text


@pytest.mark.parametrize(
    ("options", "field", "outcomes", "figure"),
    [
        ("target=time&family=survival&event=died", "Column of events", {"time": [2, 9], "flag": [1, 0]}, "AUC"),
        ("target=died&features=x", "Column of trials", {"died": [2, 0], "flag": [5, 4]}, "AUC"),
        ("target=time&family=poisson&features=x", None, {"time": [2, 9]}, "Mean"),
    ],
    ids=["events", "trials", "counts"],
)
def test_past_predictions_show_by_their_dates_and_take_each_kind_of_outcome(
    page, client, request, options, field, outcomes, figure
):
    name, (x, y) = f"past-{request.node.callspec.id}", cases(80, 3)
    answer(client.post(f"/fit?model={name}&{options}", content=table(x=x, died=y, time=1 + np.arange(80) % 9)), 201)
    rows = table(id=[1, 2], x=[0.5, -1], seen=["2025-01-15", "2025-03-02"])
    answer(client.post(f"/predict?model={name}&record=true&id_column=id&time_column=seen", content=rows))
    page.goto(f"/console/models/{name}/monitor?window=month&windows=1")
    expected = page.get_by_role("region", name="Live figures").get_by_role("row", name=figure).first.locator("td")
    expect(expected.nth(1)).to_have_text(re.compile(r"\d"))
    press(page, "Show up to 200")
    if field:
        page.get_by_label(field).fill("flag")
    send(page, table(id=[1, 2], **outcomes))
    expect(page.locator(".verdict.good[role=status]")).to_contain_text("2 of 2 outcomes stored")
    expect(page.get_by_role("region", name="Windows of time").locator("tbody th")).to_contain_text(
        ["Mar 2025", "Jan 2025"]
    )


def test_a_failed_fit_whose_upload_has_gone_leads_to_another_upload(page, client):
    dataset = answer(client.post("/datasets", content=table(x=range(30), y=["oui"] * 30)), 201)["id"]
    fit = {"dataset": dataset, "target": "y", "model": "stranded"}
    job = answer(client.post("/fit", json=fit, headers={"prefer": "respond-async"}), 202)["id"]
    page.goto(f"/console/jobs/{job}")
    expect(page.get_by_role("heading", name="The model was not fitted")).to_be_visible()
    assert client.delete(f"/datasets/{dataset}").is_success
    page.goto(f"/console/jobs/{job}")
    press(page, "Upload the file again")
    expect(page.get_by_text("Drop a file here")).to_be_visible()
