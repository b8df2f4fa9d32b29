"""`betahat fit`, `predict`, `calibration`, `models` and `export`, on a server and on a data directory."""

import io
import json
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from betahat.api.schemas import requests
from betahat.cli import main
from betahat.cli.exits import Exit
from betahat.client import session
from tests.integration.checks import ENDLESS_FIT, answer, eventually, fitted
from tests.server import ROOT, environment, free_port, running_server

IRIS, WDBC = (ROOT / "examples" / name for name in ("iris.csv", "wdbc.csv"))


@pytest.fixture
def betahat(monkeypatch, tmp_path, capsys):
    """Runs the command in a folder of its own, and gives its status, its output and its messages."""
    monkeypatch.setattr(os, "environ", environment())
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["betahat", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(params=["server", "directory"])
def where(request, betahat, client):
    if request.param == "server":
        os.environ["BETAHAT_URL"] = str(client.base_url)
    return request.param


def test_it_fits_predicts_and_reports_as_the_routes_do(betahat, where, client):
    options = {"target": "diagnosis", "features": "area_mean,texture_mean", "penalty": 0, "intercept": False}
    expected = answer(client.post("/fit", params=options | {"model": "by-route"}, content=WDBC.read_bytes()), 201)
    flags = ["--features", "area_mean", "--features", "texture_mean", "--penalty=0", "--no-intercept", "--l1_ratio", 0]
    status, output, messages = betahat("fit", WDBC, "--model", "by-command", "--target", "diagnosis", *flags)
    assert status == 0 and "positive_class_guessed" in messages and "Warning" not in output
    assert re.search(rf"^area_mean +{expected['coefficients'][0]['estimate']:.4g} ", output, re.MULTILINE)
    assert json.loads(betahat("models", "by-command:1", "--json")[1])["coefficients"] == expected["coefficients"]
    assert "by-command:1" in betahat("models")[1] and "logistic" in betahat("models", "by-command")[1]

    served = client.post(
        "/predict_proba?model=by-route&coverage=0.9", content=WDBC.read_bytes(), headers={"accept": "text/csv"}
    )
    predict = ("predict", WDBC, "--model", "by-command", "--proba", "--coverage", 0.9)
    assert betahat(*predict)[1] == served.text
    betahat(*predict, "-o", "scores.parquet")
    shares = json.loads(betahat(*predict, "--json")[1])["probabilities"]
    assert pd.read_parquet("scores.parquet").iloc[:, :2].to_numpy().tolist() == shares

    stored = answer(client.get("/calibration?model=by-route&bins=4"))
    assert (
        json.loads(betahat("calibration", "--model", "by-command", "--bins", 4, "--json")[1])["bins"] == stored["bins"]
    )
    assert "(request)" in betahat("calibration", WDBC, "--model", "by-command")[1]


@pytest.mark.parametrize(
    ("command", "schema"),
    [("fit", requests.FitRequest), ("predict", requests.PredictRequest), ("calibration", requests.CalibrationRequest)],
)
def test_every_option_is_a_flag(betahat, command, schema):
    flags = set(re.findall(r"--([\w-]+)", betahat(command, "--help")[1]))
    assert {name.replace("_", "-") for name in schema.option_types()} - flags == set()


def test_each_kind_of_report_is_shown(betahat, client, examples, monkeypatch):
    def shown(*arguments):
        return betahat(*arguments, "--model", "shown", "--url", client.base_url)[1]

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(IRIS.read_bytes())))
    assert "hidden layer of 2" in shown(
        "fit", "-", "--target", "species", "--hidden-units", 2, "--penalty", 0.1, "--folds", 2
    )
    assert re.search(r"^virginica +0\.9 to 1 ", shown("calibration", "--kind", "classwise"), re.MULTILINE)
    assert "rmse" in shown("fit", examples / "diabetes.csv", "--target", "progression", "--penalty", 0)
    output = shown("calibration", examples / "diabetes.csv", "--by", "sex")
    assert "nominal" in output and len(re.findall(r"^\w+: \d+ rows$", output, re.MULTILINE)) == 2


def test_a_release_is_made_undone_and_deleted_only_as_expected(betahat, client, monkeypatch):
    os.environ["BETAHAT_URL"] = str(client.base_url)
    for _ in range(3):
        fitted(client, "stepwise")
    for command, status, live in [
        ("alias stepwise production 1 --expected-version 0", 0, 1),
        ("alias stepwise production 2 --expected-version 0", 5, 1),
        ("alias stepwise production 2", 0, 2),
        *[("alias stepwise production 1 --rollback --expected-version 2", 0, 1)] * 2,
        ("shadow stepwise 2 --expected-version 3", 5, 1),
        ("shadow stepwise --remove --expected-version 2", 0, 1),
        ("delete stepwise --yes", 5, 1),
        ("alias stepwise production --remove --expected-live 2", 5, 1),
        ("alias stepwise production --remove --expected-version 1 --expected-live 3", 0, 3),
        ("delete stepwise --yes --expected-latest 2", 5, 3),
        ("delete stepwise:3 --yes --expected-live 2", 0, 2),
    ]:
        assert (betahat(*command.split())[0], answer(client.get("/models/stepwise"))["version"]) == (status, live)
    assert re.search(r"is not set.*rollback +2 +1", betahat("alias", "stepwise", "production")[1], re.DOTALL)
    for typed, status, found in [("n\n", 1, 200), ("y\n", 0, 404)]:
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        assert (betahat("delete", "stepwise")[0], client.get("/models/stepwise").status_code) == (status, found)


def test_check_fails_only_on_miscalibration(betahat):
    random = np.random.default_rng(0)
    shares = random.random(2000)
    pd.DataFrame({"true": shares, "timid": shares / 2, "y": random.random(2000) < shares}).to_csv("p.csv", index=False)
    assert betahat("calibration", "p.csv", "--probabilities", "true", "--check")[0] == 0
    assert betahat("calibration", "p.csv", "--probabilities", "timid", "--check")[0] == 1
    assert betahat("calibration", "p.csv", "--probabilities", "timid")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (f"fit {IRIS} --target specie", 2, 'the nearest is "species"'),
        (f"predict {IRIS} --coverage most", 2, "coverage must be a number"),
        ("fit absent.csv", 2, "betahat: absent.csv: No such file"),
        ("fit", 2, "name a file"),
        (f"predict {IRIS} --model absent", 3, "absent"),
        (f"predict {IRIS} -o {IRIS}", 2, "would overwrite"),
        ("predict --dataset absent --data-dir here", 2, "give --url"),
        ("calibration --by sex", 2, "needs a file"),
        ("calibration p.csv --bins 5000", 6, "max_bins"),
        ("models --url localhost:1 --data-dir here", 2, "give one"),
        ("export iris iris.pmml", 2, ".onnx or .joblib"),
    ],
)
def test_a_failure_gets_one_line_and_its_status(betahat, where, arguments, status, words):
    if where == "directory":
        betahat("keys", "list")  # It makes an empty store.
    Path("p.csv").write_text("p,y\n0.2,0\n0.7,1\n")
    ended, output, messages = betahat(*shlex.split(arguments))
    assert (ended, output, messages.count("\n")) == (status, "", 1) and words in messages


def test_json_gives_the_problem_report_and_no_store_is_made_by_looking(betahat, client, tmp_path, monkeypatch):
    status, output, _ = betahat("models", "absent:1", "--json", "--url", client.base_url)
    assert (status, json.loads(output)) == (3, client.get("/models/absent:1").json())
    assert betahat("models")[0] == 3 and not list(tmp_path.iterdir())
    monkeypatch.setattr(session, "_FIRST_PAUSE", 0)
    assert betahat("models", "--url", f"127.0.0.1:{free_port()}")[0] == 7
    assert betahat("models", "--url", f"{client.base_url}/elsewhere")[0] == 8


def test_it_works_beside_a_running_server_which_wants_its_key(betahat, tmp_path):
    key = betahat("keys", "create", "--scope", "predict")[1].strip()
    with running_server(tmp_path / "betahat-data") as server:
        url = ("--url", server.client.base_url)
        assert betahat("models", *url)[0] == 4
        os.environ["BETAHAT_API_KEY"] = key
        assert betahat("fit", IRIS, "--target", "species", *url)[0] == 4
        assert betahat("models", "default@latest", *url)[0] == 3
        np.save("large.npy", np.random.default_rng(0).standard_normal((50_000, 3)))  # It goes by way of the disk.
        assert betahat("fit", "large.npy", "--target", "x2", "--penalty", 1, "--folds", 0)[0] == 0
        assert json.loads(betahat("models", "default@latest", "--json", *url)[1])["row_count"] == 50_000
        assert not list((tmp_path / "betahat-data/uploads").iterdir())


def test_the_manuals_commands_run_and_its_exit_codes_are_all(betahat, client, examples, tmp_path):
    (tmp_path / "examples").symlink_to(examples)
    page = (ROOT / "docs/client.md").read_text(encoding="utf-8")
    commands = re.findall(r"^betahat (.*)", page.replace("localhost:8000", str(client.base_url)), re.MULTILINE)
    assert [betahat(*shlex.split(command))[0] for command in commands] == [0] * 5
    assert len(pd.read_csv("scores.csv")) == 569 and (tmp_path / "screen.onnx").stat().st_size
    assert set(map(int, re.findall(r"^\| (\d+) \|", page, re.MULTILINE))) == {0, *Exit}


def test_a_pipe_that_lacks_a_letter_gets_an_escape_and_a_closed_one_is_no_failed_check(client):
    fitted(client, "piped", feature_names=["濃度"], penalty=0)
    command = [sys.executable, "-m", "betahat", "models", "piped:1", "--url", str(client.base_url)]
    done = subprocess.run(command, capture_output=True, env=environment() | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and rb"\u6fc3\u5ea6" in done.stdout
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment())
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


@contextmanager
def on_a_terminal(*arguments):
    """The process, and a function that gives all that it has shown so far."""
    screen, terminal = pty.openpty()
    variables = environment() | {"TERM": "xterm", "COLUMNS": "200"}
    command = [sys.executable, "-m", "betahat", *map(str, arguments)]
    # A test run in the background ignores Ctrl-C, and its children would too.
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=variables, **heeding)
    os.close(terminal)
    seen = bytearray()

    def shown():
        with suppress(OSError):
            while select.select([screen], [], [], 0)[0] and (chunk := os.read(screen, 2**16)):
                seen.extend(chunk)
        return seen.decode(errors="replace")

    try:
        yield process, shown
    finally:
        process.kill()
        process.wait()
        os.close(screen)


def test_users_text_is_neither_markup_nor_an_escape_on_a_terminal(client, tmp_path):
    name, label = "[blink]x[/]:smile:\x1b]0;owned\x07", "[/nothing]\x9b2J\u202e"
    rows = [{name: row % 5, "y": [label, "plain"][row % 2]} for row in range(20)]
    fitted(client, "escapes", {"rows": rows}, target="y", penalty=0.1, positive_class=label)
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    for command in (["models", "escapes:1"], ["predict", tmp_path / "rows.json", "--model", "escapes", "--explain"]):
        with on_a_terminal(*command, "--url", client.base_url) as (process, shown):
            eventually(lambda: shown() and process.poll() is not None)
            assert process.returncode == 0 and "[blink]x[/]:smile:\\x1b]0;owned\\x07" in shown()
            assert "[/nothing]\\x9b2J\\u202e" in shown() and not re.search("\x1b]|[\x07\x9b\u202e]", shown())


@pytest.mark.parametrize("place", ["--url", "--data-dir"])
def test_a_bar_shows_progress_and_ctrl_c_cancels_the_fit(client, tmp_path, place):
    (tmp_path / "endless.json").write_text(json.dumps(ENDLESS_FIT))
    flags = (place, client.base_url if place == "--url" else tmp_path, "--model", "interrupted")
    with on_a_terminal("fit", tmp_path / "endless.json", *flags) as (process, shown):
        eventually(lambda: re.search(r"(validating|fitting).*\d%", shown()))
        process.send_signal(signal.SIGINT)
        eventually(lambda: shown() and process.poll() is not None)
        assert process.returncode == 130 and "Traceback" not in shown()
        if place == "--url":
            job = re.search(r"the job (\S+) was cancelled", shown())[1]
            assert answer(client.get(f"/jobs/{job}"))["state"] == "cancelled"
        else:
            assert "stopped before it had stored anything" in shown()


def test_corrected_outcomes_end_an_alarm_and_turn_a_comparison(betahat, client):
    random = np.random.default_rng(0)
    cases = pd.DataFrame({"id": range(3_600), "x": random.normal(size=3_600)})
    cases["y"] = (random.random(3_600) < 1 / (1 + np.exp(-2 * cases.x))).astype(int)
    rows, training = cases[:600], {"rows": cases[600:].drop(columns="id").to_dict("records")}
    url = ("--url", client.base_url)
    for version, penalty in ((1, 0), (2, 100)):
        fitted(client, "corrected", training, target="y", penalty=penalty)
        query = {"model": f"corrected:{version}", "record": True, "id_column": "id"}
        answer(client.post("/predict", params=query, content=rows.to_csv(index=False)))

    def judged(outcomes, *flags):
        outcomes.to_csv("outcomes.csv", index=False)
        assert betahat("outcomes", "outcomes.csv", "--model", "corrected", *flags, *url)[0] == 0
        listed = json.loads(betahat("alarms", "--json", *url)[1])["versions"]
        comparison = answer(client.post("/compare?models=corrected:1,corrected:2&source=outcomes"))
        return [
            (each["alarms"], each["in_use"]) for each in listed if (each["model"], each["version"]) == ("corrected", 1)
        ], comparison["better"]

    wrong = judged(rows.assign(y=1 - rows.y))
    assert wrong == ([(["miscalibrated"], False)], "corrected:2")
    assert "corrected:1\nMiscalibrated" in betahat("alarms", *url)[1]
    assert judged(rows) == wrong
    assert judged(rows, "--overwrite") == ([], "corrected:1")
