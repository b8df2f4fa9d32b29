"""The main routes from Java's HttpClient and from curl, in HTTP/1.1 and with an offer of HTTP/2 (Upgrade: h2c)."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

# One success in four where x is 0, and three in four where it is 1, so an unpenalised fit gives those shares.
ROWS = {"X": [[0]] * 40 + [[1]] * 40, "y": [0, 0, 0, 1] * 10 + [0, 1, 1, 1] * 10}


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def java(calls, offers_http2):
    if not shutil.which("javac"):
        pytest.skip("Java's development kit is not installed")
    version = "HTTP_2" if offers_http2 else "HTTP_1_1"
    return output_of("java", Path(__file__).with_name("Call.java"), version, *(part for call in calls for part in call))


def curl(calls, offers_http2):
    flags = [
        "--silent",
        "--noproxy",
        "*",
        "--write-out",
        r"\n%{http_code}\n",
        "--http2" if offers_http2 else "--http1.1",
    ]
    return "".join(output_of("curl", *flags, "--data-binary", f"@{file}", url) for url, file in calls)


@pytest.mark.parametrize("offers_http2", [False, True])
@pytest.mark.parametrize("program", [java, curl])
def test_the_main_routes_get_their_bodies(client, tmp_path, program, offers_http2):
    model = f"{program.__name__}-{offers_http2}".lower()
    bodies = {
        "fit": ROWS | {"penalty": 0, "folds": 0},
        "predict": {"X": [[0], [1]]},
        "predict_proba": {"X": [[0], [1]]},
        "calibration": ROWS,
    }
    for route, body in bodies.items():
        (tmp_path / route).write_text(json.dumps(body | {"model": model}))
    lines = program(
        [(str(client.base_url.join(route)), tmp_path / route) for route in bodies], offers_http2
    ).splitlines()
    assert lines[1::2] == ["201", "200", "200", "200"], lines
    report, labels, probabilities, calibration = map(json.loads, lines[::2])
    assert (report["model"], report["row_count"]) == (model, 80)
    assert labels["predictions"] == [0, 1]
    assert [row[1] for row in probabilities["probabilities"]] == pytest.approx([0.25, 0.75], abs=1e-6)
    assert calibration["model"] == model and calibration["ece"] == pytest.approx(0, abs=1e-6)
