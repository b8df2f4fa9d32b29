"""The report is one page that holds all it shows, says what the JSON says, and prints."""

import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from playwright.sync_api import sync_playwright

from tests.integration.checks import answer, fitted
from tests.service.kinds import KINDS, ROWS

HOSTILE = '</td></svg><script>alert(1)</script><img src="//example.invalid/x"> {{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, client, model):
        super().__init__()
        response = client.get(f"/models/{model}/report")
        assert (response.status_code, response.headers["content-type"]) == (200, "text/html; charset=utf-8")
        self.source, self.tags, self.attributes, self.texts = response.text, [], [], []
        self.feed(self.source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts += [text.strip()] * bool(text.strip())


@pytest.fixture(scope="module")
def hostile(client):
    rows = [{HOSTILE: row["a"], "city": f"{HOSTILE} {row['city']}", "y": f"<b>{row['bought']}"} for row in ROWS]
    return fitted(client, "reported", {"rows": rows}, target="y", penalty=0), Page(client, "reported")


def test_it_has_the_figures_of_the_json(client, hostile):
    report, page = hostile
    verdict = answer(client.get("/calibration?model=reported"))["verdict"]
    said = [verdict, report["provenance"]["data_sha256"], f"AUC {report['metrics']['validation']['auc']:.3f}"]
    said += [warning["message"] for warning in report["warnings"]] + ["penalty 0", "split into 5 folds"]
    assert report["warnings"] and [each for each in said if each not in page.text] == []
    for entry in report["coefficients"]:
        assert f"{entry['term']} {entry['estimate']:.4g}" in page.text.replace("−", "-")


def test_it_runs_nothing_and_refers_to_nothing_outside_itself(hostile):
    page = hostile[1]
    assert HOSTILE in page.texts and page.tags.count("svg") >= 10
    assert not {"script", "img", "image", "link", "iframe", "object", "b"} & set(page.tags)
    ids = [value for name, value in page.attributes if name == "id"]
    targets = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    targets += re.findall(r"url\(([^)]*)\)", page.source)
    assert len(set(ids)) == len(ids) and set(targets) <= {f"#{each}" for each in ids}


@pytest.mark.skipif(shutil.which("chromium") is None, reason="Chromium is not installed")
def test_it_fits_a_narrow_screen_and_a_sheet_of_paper(hostile):
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.context.set_offline(True)
        tab.set_content(hostile[1].source)
        for media, width in (("screen", 360), ("print", 665)):  # A4, less the page's margins.
            tab.emulate_media(media=media)
            tab.set_viewport_size({"width": width, "height": 900})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert 5 <= len(re.findall(rb"/Type /Page\b", tab.pdf(format="A4"))) <= 15


def test_a_linear_model_that_was_not_validated_says_so_first(client):
    fitted(client, "reported_line", {"rows": ROWS}, target="amount", features=["a"], penalty=0, folds=0)
    text = Page(client, "reported_line").text
    assert text.index("was not validated") < text.index("What was found") < text.index("Residuals of reported_line")
    assert "out of sample" not in text


def test_a_calibrator_has_its_repair_and_no_coefficients(client):
    path, body = KINDS["calibrator_of_three"]
    answer(client.post(path, json=body | {"model": "reported_repair"}), 201)
    text = Page(client, "reported_repair").text
    assert "The calibrator: isotonic" in text and "cannot be checked here" in text and "Coefficients" not in text


def test_a_server_starts_without_what_only_plots_need():
    heavy = ("matplotlib", "betahat.plots.report", "betahat_models.plot_data")
    script = f"import sys, betahat.app; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
