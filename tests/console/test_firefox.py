"""The console's main journey in Firefox. Playwright drives only its own build of that, so Selenium does."""

import csv
import shutil

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.integration.checks import answer, eventually, present
from tests.server import free_port

OFFLINE = {
    "network.dns.disabled": True,  # The server is called by its address, and no name leads anywhere.
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
FEW_PROCESSES = {"dom.ipc.processPrelaunch.enabled": False, "fission.autostart": False, "browser.newtab.preload": False}


@pytest.fixture
def firefox(tmp_path, monkeypatch):
    """It saves downloads in `tmp_path`. Selenium is told where both programs are, so it fetches neither."""
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if program is None or driver is None:
        pytest.skip("Firefox and geckodriver are not both on PATH")
    for name, value in {"SE_OFFLINE": "true", "SE_AVOID_STATS": "true", "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    for name, value in (OFFLINE | FEW_PROCESSES | downloads).items():
        options.set_preference(name, value)
    monkeypatch.setenv("HOME", str(tmp_path))
    with webdriver.Firefox(options, webdriver.FirefoxService(driver, free_port())) as browser:
        yield browser


def when(firefox, condition):
    """The first true value of `condition`, on a page that may be giving way to the next."""
    return WebDriverWait(firefox, 120, 0.1, [StaleElementReferenceException]).until(lambda _: condition())


def named(firefox, selector, name):
    """The first such element whose name, as a screen reader says it, starts with these words."""

    def find():
        elements = firefox.find_elements(By.CSS_SELECTOR, selector)
        return next((element for element in elements if element.accessible_name.startswith(name)), None)

    return when(firefox, find)


def press(firefox, words):
    control = f"//*[self::a or self::button][starts-with(normalize-space(), '{words}')]"
    when(firefox, lambda: firefox.find_element(By.XPATH, control)).click()


def see(firefox, selector, words):
    when(firefox, lambda: words in firefox.find_element(By.CSS_SELECTOR, selector).text)


def test_a_file_becomes_a_model_that_scores_rows_and_goes_into_production(firefox, client, tmp_path):
    # Three in four leave in Oslo, and one in four in Köln. So many rows leave the penalty little to shrink.
    rows = "Oslo,yes\n" * 3 + "Oslo,no\n" + "Köln,yes\n" + "Köln,no\n" * 3
    (tmp_path / "foxes.csv").write_text("city,left\n" + rows * 50, encoding="utf-8")
    (tmp_path / "new.csv").write_text("city\nKöln\nOslo\n", encoding="utf-8")

    firefox.get(str(client.base_url))
    named(firefox, "input[type=file]", "Drop a file here").send_keys(str(tmp_path / "foxes.csv"))
    named(firefox, "input[type=radio]", "left").click()
    press(firefox, "Fit the model")
    diagram = named(firefox, "img", "Reliability diagram")
    firefox.execute_script("arguments[0].scrollIntoView()", diagram)
    when(firefox, lambda: diagram.get_property("complete"))
    assert diagram.get_property("naturalWidth") > 0

    press(firefox, "Try a row")
    see(firefox, "main", "Score the row")
    city = named(firefox, "select, input", "city")
    if city.tag_name == "select":
        Select(city).select_by_visible_text("Oslo")
    else:
        city.clear()
        city.send_keys("Oslo")
    press(firefox, "Score the row")
    shown = when(firefox, lambda: firefox.find_element(By.CLASS_NAME, "big").text)
    assert float(shown.removesuffix("%")) == pytest.approx(75, abs=2)

    press(firefox, "Score a file")
    named(firefox, "input[type=file]", "File of rows").send_keys(str(tmp_path / "new.csv"))
    press(firefox, "Score the file")
    press(firefox, "Download CSV")
    # Firefox makes the file empty, and moves the whole download over it.
    [saved] = eventually(lambda: present(tmp_path, "new-scores.csv", lambda file: file.stat().st_size))
    scores = csv.DictReader(saved.read_text("utf-8-sig").splitlines())
    assert [float(row["probability_yes"]) for row in scores] == pytest.approx([0.25, 0.75], abs=0.02)

    press(firefox, "Versions")
    press(firefox, "Point at version 1")
    see(firefox, "main", "foxes@production points at version 1")
    assert answer(client.get("/models/foxes/aliases/production"))["version"] == 1
