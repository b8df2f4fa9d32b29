"""Recording predictions, matching outcomes to them and reading the monitor, on each kind of database."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from betahat.api.schemas.monitoring import MonitorReport, OutcomesReceipt
from tests.integration.checks import answer, fitted, refusal, warning_codes
from tests.server import running_server
from tests.service.kinds import KINDS, labelled_data
from tests.service.tampering import members_of, sealed

_names = (f"watched-{number}" for number in itertools.count())
COUNTS = ("stored", "repeated", "conflicting", "overwritten", "skipped", "unknown")


@pytest.fixture(scope="module")
def live(tmp_path_factory, new_store):
    with running_server(tmp_path_factory.mktemp("monitored"), **new_store()) as server:
        yield server.client


def customers(count, seed, shift=0.0, mean=0.0):
    random = np.random.default_rng(seed)
    a, b = random.standard_normal((2, count))
    a += mean
    left = random.random(count) < expit(1.2 * a - 0.6 * b - 1.1 + shift)
    return [
        {"id": f"{seed}-{row}", "a": a[row].item(), "b": b[row].item(), "left": "yes" if left[row] else "no"}
        for row in range(count)
    ]


@pytest.fixture
def model(live):
    name = next(_names)
    fitted(live, name, {"rows": customers(1500, 0)}, target="left", features=["a", "b"], penalty=0)
    return name


def record(client, model, rows, **options):
    body = {"model": model, "rows": rows, "record": True, "id_column": "id"} | options
    return answer(client.post("/predict_proba", json=body))


def send(client, model, ids, y, **options):
    receipt = answer(client.post("/outcomes", json={"model": model, "ids": ids, "y": y} | options))
    OutcomesReceipt.model_validate(receipt)
    assert sum(receipt[name] for name in COUNTS) == receipt["row_count"] == len(ids)
    return receipt


def counts(receipt):
    return {name: receipt[name] for name in COUNTS if receipt[name]}


def record_and_label(client, model, rows):
    record(client, model, rows)
    return send(client, model, [row["id"] for row in rows], [row["left"] for row in rows])


def monitor(client, model, **options):
    report = answer(client.get(f"/models/{model}/monitor", params=options))
    MonitorReport.model_validate(report)
    return report


def with_ids(*ids):
    return [{"id": each, "a": 0.1 * row, "b": 0} for row, each in enumerate(ids)]


def test_nothing_is_recorded_unless_asked(live, model):
    plain = answer(live.post("/predict", json={"model": model, "rows": with_ids(1), "id_column": "id"}))
    report = monitor(live, model)
    assert (plain["ids"], report["prediction_count"], report["calibration"]) == ([1], 0, None)
    assert warning_codes(report) == ["nothing_recorded"]


def test_outcomes_in_any_order_give_the_figures_of_their_predictions(live, model):
    rows = customers(900, 1)
    p = np.vstack([record(live, model, rows[at : at + 300])["probabilities"] for at in (0, 300, 600)])[:, 1]
    order = np.random.default_rng(0).permutation(900)[:700]
    for part in (order[:400], order[300:]):
        receipt = send(live, model, [rows[row]["id"] for row in part], [rows[row]["left"] for row in part])
    assert counts(receipt) == {"stored": 300, "repeated": 100}

    report, y = monitor(live, model), [rows[row]["left"] == "yes" for row in order]
    assert (report["prediction_count"], report["outcome_count"], report["status"]) == (900, 700, "steady")
    assert (report["metrics"]["auc"], report["metrics"]["log_loss"]) == approx(
        (roc_auc_score(y, p[order]), log_loss(y, p[order]))
    )
    gaps = np.bincount(np.ceil(p[order] * 10).astype(int), y - p[order])
    assert (report["calibration"]["ece"], report["calibration"]["source"]) == (
        approx(abs(gaps).sum() / 700),
        "outcomes",
    )
    assert report["training"]["metrics"] == answer(live.get(f"/models/{model}"))["metrics"]["validation"]
    assert sum(window["outcome_count"] for window in report["windows"]) == 700
    assert report["warnings"] == []


def test_ids_are_made_where_no_column_has_them(live, model):
    ids = [each for _ in range(2) for each in record(live, model, with_ids(1, 2), id_column=None)["ids"]]
    assert counts(send(live, model, ids, ["yes"] * 4)) == {"stored": 4}
    assert warning_codes(record(live, model, with_ids(1), id_column=None)) == ["ids_made"]


def test_a_retry_with_an_idempotency_key_is_recorded_once(live, model):
    body = {"model": model, "X": [[1, 2]], "record": True}
    first, retry = (answer(live.post("/predict", json=body, headers={"idempotency-key": "k"})) for _ in range(2))
    assert (first, monitor(live, model)["prediction_count"]) == (retry, 1)


def test_an_id_matches_however_its_number_is_written(live, model):
    long, large = "x" * 5000, 2**60 + 1
    record(live, model, with_ids(7, "8", 9.0, "010", "1.10", "a\0'; --", long, large))
    receipt = send(live, model, ["7", 8.0, "9.0", 10, 1.1, "a\0'; --", long, long + "y", large - 1], [1] * 9)
    assert receipt["unknown_ids"] == [10, 1.1, long + "y", large - 1]
    assert warning_codes(receipt) == ["unknown_id"] and receipt["warnings"][0]["rows"] == [3, 4, 7, 8]
    file = f"id,left\n7.0,YES\n010,no\n1.10,no\n{large},no\n"
    assert counts(answer(live.post("/outcomes", params={"model": model}, content=file))) == {"repeated": 1, "stored": 3}


def test_a_file_of_predictions_has_the_ids_for_a_file_of_outcomes(live, model):
    options = {"model": model, "record": True, "id_column": "customer"}
    table = live.post(
        "/predict", params=options, content="customer,a,b\n1,0,0\n2,1,1\n", headers={"accept": "text/csv"}
    )
    assert [line.split(",")[0] for line in table.text.splitlines()] == ["id", "1", "2"]
    assert "target" in refusal(
        live.post("/outcomes", params={"model": model}, content=table.text), 422, "missing_option"
    )
    receipt = live.post("/outcomes", data={"model": model}, files={"file": "customer,left\n2,no\n1,\n"})
    assert counts(answer(receipt)) == {"stored": 1, "skipped": 1}


def test_a_retry_counts_once_and_a_second_prediction_for_an_id_is_reported(live, model):
    rows = with_ids(1, 2, 3)
    first = record(live, model, rows)
    assert record(live, model, rows) == first
    again = record(live, model, [rows[0], rows[1] | {"a": 3}, *with_ids(4, 4)])
    assert [(entry["code"], entry["rows"]) for entry in again["warnings"]] == [("id_reused", [1, 3])]
    send(live, model, [2], ["yes"])
    report = monitor(live, model)
    assert (report["prediction_count"], report["drift"]["prediction_count"]) == (4, 4)
    assert report["metrics"]["log_loss"] == approx(-np.log(first["probabilities"][1][1]))


def test_another_label_for_an_id_is_reported_and_replaces_only_when_told_to(live, model):
    record(live, model, with_ids(1, 2))
    assert counts(send(live, model, [1, 1, 1], ["yes", "yes", "no"])) == {"stored": 1, "repeated": 1, "conflicting": 1}
    receipt = send(live, model, [1, 2], ["no", "no"])
    assert (counts(receipt), warning_codes(receipt)) == ({"conflicting": 1, "stored": 1}, ["outcome_conflict"])
    assert [entry["support"] for entry in monitor(live, model)["metrics"]["by_class"]] == [1, 1]
    assert counts(send(live, model, [1, 2], ["no", "no"], overwrite=True)) == {"overwritten": 1, "repeated": 1}
    assert [entry["support"] for entry in monitor(live, model)["metrics"]["by_class"]] == [2, 0]


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ({"ids": [9, 1, 2], "y": ["no", "yes", "maybe"]}, "unknown_label", "row 2"),
        ({"ids": [1, 2], "y": ["yes"]}, "shape_mismatch", "y has 1 value"),
        ({"ids": [1, None], "y": ["yes", "no"]}, "invalid_value", "needs an id"),
        ({"ids": [1, 1e17], "y": ["yes", "no"]}, "invalid_value", "as text"),
        ({"ids": [1, 2], "y": ["yes", "no"], "weights": [1, -1]}, "invalid_value", "weight"),
        ({"ids": [1, 2], "y": ["yes", "no"], "weights": [1]}, "shape_mismatch", "weights"),
        ({"ids": [1]}, "missing_option", "ids and y"),
        ({"ids": [[1]], "y": ["yes"]}, "invalid_option", "ids"),
        ({"rows": [{"a": 1, "b": 1, "left": "no"}]}, "missing_option", "id_column"),
    ],
)
def test_wrong_outcomes_are_refused_and_none_is_stored(live, model, body, code, words):
    record(live, model, with_ids(1, 2))
    assert words in refusal(live.post("/outcomes", json={"model": model} | body), 422, code)
    assert monitor(live, model)["outcome_count"] == 0


def test_a_row_with_no_id_is_refused_and_nothing_is_recorded(live, model):
    body = {"model": model, "rows": with_ids(1, None), "record": True, "id_column": "id"}
    assert "needs an id" in refusal(live.post("/predict", json=body), 422, "invalid_value")
    assert monitor(live, model)["prediction_count"] == 0


def test_an_outcome_finds_every_version_that_recorded_its_id_and_no_other_model(live, model):
    other = {"rows": [row | {"left": row["left"] + "!"} for row in customers(100, 2)]}
    record(live, model, with_ids(1, 2, 3))
    for name, body in ((model, {"rows": customers(100, 2)}), (model, other), (f"{model}-other", other)):
        fitted(live, name, body, target="left", features=["a", "b"], penalty=1)
    record(live, f"{model}:2", with_ids(2, 3))
    record(live, model, with_ids(4))
    record(live, f"{model}-other", with_ids(1))
    assert counts(send(live, f"{model}:2", [1, 3], ["no", "no"])) == {"stored": 1, "unknown": 1}
    receipt = send(live, model, [1, 2, 4], ["yes", "no", "yes!"])
    assert [(each["version"], each["stored"]) for each in receipt["versions"]] == [(1, 2), (2, 1), (3, 1)]
    assert monitor(live, f"{model}-other")["outcome_count"] == 0

    assert live.delete(f"/models/{model}:1").status_code == 204
    assert counts(send(live, model, [1, 2], ["yes", "no"])) == {"unknown": 1, "repeated": 1}


def test_outcomes_find_their_version_after_the_alias_has_moved(live, model):
    fitted(live, model, {"rows": customers(100, 2)}, target="left", features=["a", "b"], penalty=1)
    for version in (1, 2):
        assert live.put(f"/models/{model}/aliases/production", json={"version": version}).is_success
        assert record(live, model, with_ids(version))["version"] == version
    assert counts(send(live, f"{model}@production", [1, 2], ["yes", "no"])) == {"stored": 2}
    assert [monitor(live, f"{model}:{version}")["outcome_count"] for version in (1, 2)] == [1, 1]
    assert send(live, model, [1], ["yes"])["version"] == 1


def test_a_baseline_travels_in_the_artifact_and_one_without_it_is_monitored_for_all_but_drift(live, model):
    content = live.get(f"/models/{model}/artifact").content
    bare = sealed({name: member for name, member in members_of(content).items() if name != "baseline.json"})
    for file, code in ((content, "drift"), (bare, "no_baseline")):
        answer(live.post(f"/models/{model}/artifact", content=file), 201)
        record_and_label(live, model, customers(400, 1, shift=-1.5, mean=1))
        assert warning_codes(monitor(live, model)) == ["miscalibrated", code]


def test_a_calls_changes_reach_neither_the_monitor_nor_a_recalibration(live, model):
    rows = customers(600, 3)
    changed = record(live, model, rows, temperature=5, prevalence=0.9, threshold=0.1)
    assert "recorded_unchanged" in warning_codes(changed)
    send(live, model, [row["id"] for row in rows], [row["left"] for row in rows])
    for options in ({}, {"temperature": 5, "prevalence": 0.9, "threshold": 0.1}):
        expected = answer(live.post("/evaluate", json={"model": model, "rows": rows} | options))
        metrics = monitor(live, model, **options)["metrics"]
        assert (metrics["log_loss"], metrics["confusion"]) == (approx(expected["log_loss"]), expected["confusion"])
    recorded, sent = (
        answer(live.post(f"/models/{model}:1/recalibrate", json=body), 201)["repair"]
        for body in ({"source": "outcomes"}, {"rows": rows})
    )
    assert (recorded["slope"], recorded["intercept"]) == approx((sent["slope"], sent["intercept"]))


def test_a_shift_is_flagged_after_a_steady_past_and_recalibration_ends_it(live, model):
    record_and_label(live, model, customers(6000, 4))
    assert monitor(live, model)["warnings"] == []
    moment = datetime.now(UTC).isoformat()
    record_and_label(live, model, customers(500, 5, shift=1.2))
    report = monitor(live, model)
    assert (report["status"], warning_codes(report)) == ("miscalibrated", ["miscalibrated"])
    assert (report["findings"][0]["outcome_count"], report["findings"][0]["estimate"]) == (500, approx(1.2, abs=0.35))
    before, after = monitor(live, model, until=moment), monitor(live, model, since=moment)
    assert (before["outcome_count"], before["status"], after["drift"]["prediction_count"]) == (6000, "steady", 500)

    new = answer(live.post(f"/models/{model}/recalibrate", params={"source": "outcomes"}), 201)
    assert (new["version"], new["calibration"]["row_count"]) == (2, 500)
    assert "6,000 earlier" in next(entry["message"] for entry in new["warnings"] if entry["code"] == "outcomes_used")
    record_and_label(live, model, customers(1000, 6, shift=1.2))
    report = monitor(live, model)
    assert (report["version"], report["status"], len(report["drift"]["features"])) == (2, "steady", 2)
    whole = live.post(f"/models/{model}:1/recalibrate", json={"source": "outcomes", "since": "2000-01-01"})
    assert answer(whole, 201)["calibration"]["row_count"] == 6500
    assert len(new["provenance"]["data_sha256"]) == 64


def test_defaults_that_come_before_repayments_get_no_alarm_and_no_repair_until_they_are_weighted(live, model):
    rows, random = customers(4000, 10), np.random.default_rng(0)
    predicted = np.mean(record(live, model, rows)["probabilities"], axis=0)[1]
    known = [row for row in rows if row["left"] == "yes" or random.random() < 0.3]
    ids, y = [row["id"] for row in known], [row["left"] for row in known]
    send(live, model, ids, y)
    report = monitor(live, model)
    assert (report["status"], warning_codes(report)) == ("incomplete_outcomes", ["incomplete_outcomes"])
    detail = refusal(live.post(f"/models/{model}/recalibrate?source=outcomes"), 422, "incomplete_outcomes")
    assert all(option in detail for option in ("until", "default_outcome", "weights"))
    page = live.get(f"/console/models/{model}/monitor").text
    assert "Incomplete outcomes" in page and "Recalibrate on these" not in page
    assert "may not hold" in live.get(f"/models/{model}/plots/live_calibration.svg").text

    file = "case,left,w\n" + "".join(
        f"{row['id']},{row['left']},{3 if row['left'] == 'yes' else 10}\n" for row in known
    )
    dataset = answer(live.post("/datasets", content=file), 201)["id"]
    receipt = answer(live.post("/outcomes", json={"model": model, "dataset": dataset, "weights": "w"}))
    assert (counts(receipt), monitor(live, model)["status"]) == ({"stored": len(known)}, "steady")
    answer(live.post(f"/models/{model}/recalibrate?source=outcomes"), 201)
    assert np.mean(record(live, model, rows)["probabilities"], axis=0)[1] == approx(predicted, abs=0.03)


def test_where_only_positives_are_reported_a_default_outcome_gives_the_figures_of_all_the_rows(live, model):
    rows, options = customers(1500, 11, shift=1), {"default_outcome": "no", "outcome_days": 0}
    record(live, model, rows)
    positives = [row["id"] for row in rows if row["left"] == "yes"]
    send(live, model, positives, ["yes"] * len(positives))
    assert monitor(live, model)["status"] == "incomplete_outcomes"
    report, expected = (
        monitor(live, model, **options),
        answer(live.post("/evaluate", json={"model": model, "rows": rows})),
    )
    assert (report["status"], report["metrics"]["log_loss"]) == ("miscalibrated", approx(expected["log_loss"]))
    assert monitor(live, model, **options | {"outcome_days": 1})["status"] == "too_few_outcomes"
    page = live.get(f"/console/models/{model}/monitor", params=options).text
    assert "recalibrate?source=outcomes&amp;default_outcome=no&amp;outcome_days=0" in page
    assert "go together" in live.get(f"/console/models/{model}/monitor?outcome_days=3").text
    recorded, sent = (
        answer(live.post(f"/models/{model}:1/recalibrate", json=body), 201)["repair"]
        for body in ({"source": "outcomes"} | options, {"rows": rows})
    )
    assert (recorded["slope"], recorded["intercept"]) == approx((sent["slope"], sent["intercept"]))


@pytest.mark.parametrize(
    ("model", "options", "code", "words"),
    [
        ("wdbc", {"default_outcome": "B"}, "conflicting_option", "outcome_days"),
        ("wdbc", {"default_outcome": "X", "outcome_days": 1}, "invalid_option", "not one of the classes"),
        ("wdbc", {"default_outcome": "B", "outcome_days": -1}, "invalid_option", "outcome_days"),
        ("diabetes", {"default_outcome": "none at all", "outcome_days": 1}, "invalid_option", "number"),
    ],
)
def test_a_default_outcome_that_cannot_be_used_is_refused(client, model, options, code, words):
    assert words in refusal(client.get(f"/models/{model}/monitor", params=options), 422, code)


def test_a_stored_outcome_gains_a_weight_and_changes_it_only_when_told_to(live, model):
    def supports():
        return [entry["support"] for entry in monitor(live, model)["metrics"]["by_class"]]

    record(live, model, with_ids(1, 2))
    ids, y = [1, 2], ["no", "yes"]
    send(live, model, ids, y)
    assert counts(send(live, model, ids, y, weights=[30, 10])) == {"stored": 2}
    record(live, model, with_ids(3))
    assert (counts(send(live, model, ids, y)), supports()) == ({"repeated": 2}, approx([1.5, 0.5]))
    assert counts(send(live, model, ids, y, weights=[30, 90])) == {"repeated": 1, "conflicting": 1}
    receipt = send(live, model, [*ids, 3], [*y, "no"], weights=[30, 90, 0], overwrite=True)
    assert (counts(receipt), supports()) == ({"repeated": 1, "overwritten": 1, "skipped": 1}, approx([0.5, 1.5]))


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"source": "outcomes"}, "too_few_rows"),
        ({"source": "outcomes", "rows": customers(20, 1)}, "conflicting_option"),
        ({"source": "outcomes", "weights": "w"}, "conflicting_option"),
        ({"since": "2026-01-01", "rows": customers(20, 1)}, "conflicting_option"),
        ({"source": "outcomes", "since": "yesterday"}, "invalid_option"),
    ],
)
def test_a_recalibration_that_cannot_use_outcomes_is_refused(client, body, code):
    assert refusal(client.post("/models/wdbc/recalibrate", json=body), 422, code)


def test_drift_needs_no_outcomes_and_names_the_feature(live, model):
    record(live, model, sorted(customers(3000, 7), key=lambda row: row["a"]))
    assert warning_codes(monitor(live, model)) == ["too_few_outcomes"]
    record(live, model, customers(400, 8, mean=1))
    report = monitor(live, model)
    assert [(entry["name"], entry["drifted"]) for entry in report["drift"]["features"]] == [("a", True), ("b", False)]
    assert report["drift"]["score"]["stretch"]["prediction_count"] == 400
    assert (report["warnings"][-1]["code"], report["warnings"][-1]["column"]) == ("drift", "a")


def test_concurrent_calls_with_the_same_ids_count_once(live, model):
    rows = customers(120, 9)
    with ThreadPoolExecutor(12) as pool:
        receipts = list(pool.map(lambda row: record_and_label(live, model, [row]), [row for row in rows for _ in "12"]))
    report = monitor(live, model)
    assert (sum(each["stored"] for each in receipts), report["prediction_count"], report["outcome_count"]) == (120,) * 3
    expected = answer(live.post("/evaluate", json={"model": model, "rows": rows}))
    assert report["metrics"]["log_loss"] == approx(expected["log_loss"])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_is_monitored_as_it_is_evaluated(client, kind):
    (path, body), data, name = KINDS[kind], labelled_data(kind), f"watched-{kind}"
    answer(client.post(path, json=body | {"model": name}), 201)
    y = data.get("y") or [row[body["target"]] for row in data["rows"]]
    unlabelled = {key: value for key, value in data.items() if key != "y"}
    ids = answer(client.post("/predict", json=unlabelled | {"model": name, "record": True}))["ids"]
    paired = {key: [row[body[key]] for row in data["rows"][::-1]] for key in ("event", "trials") if key in body}
    assert counts(send(client, name, ids[::-1], y[::-1], **paired)) == {"stored": len(y)}

    report = monitor(client, name)
    metrics, calibration = (
        answer(client.post(route, json=data | {"model": name})) for route in ("/evaluate", "/calibration")
    )
    for figure in ("log_loss", "auc", "accuracy", "rmse", "r_squared"):
        assert report["metrics"].get(figure) == approx(metrics.get(figure))
    assert report["calibration"].get("ece") == approx(calibration.get("ece"))
    assert report["calibration"].get("coverage") == calibration.get("coverage")
    assert [entry["psi"] for entry in report["drift"]["features"]] == approx(
        [0] * 5 * ("rows" in data), abs=0.03 if kind != "isotonic" else 2
    )
    assert (
        not report["drift"]["drifted"] or kind == "isotonic"
    )  # Its prevalence says that live rows are not like these.
