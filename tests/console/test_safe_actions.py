"""What changes a release or deletes something: it asks first, is safe to repeat, and overrules no one."""

import re
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from tests.console.browsing import NARROW, expect_no_overflow, opened, press, run
from tests.integration.checks import answer, job_when
from tests.integration.test_documented_commands import blocks_in, commands_in
from tests.server import ROOT

OWN = {"sec-fetch-site": "same-origin", "content-type": "application/x-www-form-urlencoded"}
CSV = b"x,y\n" + b"".join(b"%d,%d\n" % (row, (row * 7 % 10 + row / 8) > 8) for row in range(60))


@pytest.fixture(scope="module")
def released(client):
    """Makes a model of three versions, of which these were production in turn, and gives the page of its versions."""
    artifact = client.get("/models/iris/artifact").content

    def release(name, *versions):
        for _ in range(3):
            answer(client.post(f"/models/{name}/artifact", content=artifact), 201)
        for version in versions:
            point(client, name, version)
        return f"/console/models/{name}:3/versions"

    return release


@pytest.fixture
def plain(browser, client):
    """A phone's page with no script to help it."""
    with opened(browser, client, java_script_enabled=False, viewport=NARROW) as page:
        yield page


def point(client, name, version, alias="production"):
    answer(client.put(f"/models/{name}/aliases/{alias}", json={"version": version}))


def live(client, name):
    return answer(client.get(f"/models/{name}"))["version"]


def press_twice(page, client, button):
    """A double click at its worst: the first form is carried out, and the browser shows the answer to the second."""

    def send_first(route):
        client.post(route.request.url, content=route.request.post_data or "", headers=OWN)
        route.continue_()

    page.route("**/console/**", send_first, times=1)
    press(page, button)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert page.reload().request.method == "GET"


def see(page, heading):
    expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()
    expect_no_overflow(page)


def test_a_double_click_on_an_alias_ends_where_one_click_would(plain, client, released):
    plain.goto(released("doubled", 1))
    press_twice(plain, client, "Point at version 3")
    press(plain, "Remove")
    press_twice(plain, client, "Remove, and serve version 3")
    see(plain, "doubled@production has been removed")
    press_twice(plain, client, "Put it back")
    see(plain, "doubled@production points at version 3")
    assert live(client, "doubled") == 3
    press(plain, "Roll back")
    press_twice(plain, client, "Roll back to version 1")
    assert run(plain.locator(".curl code").inner_text())["version"] == live(client, "doubled") == 1
    moves = answer(client.get("/models/doubled/aliases/production"))["history"]
    assert [move["version"] for move in reversed(moves)] == [1, 3, None, 3, 1]

    assert plain.go_back().request.method == "GET"
    see(plain, "It has changed since you saw it")
    press(plain, "Go back")
    press_twice(plain, client, "Make version 3 the shadow")
    see(plain, "Version 3 is the shadow")
    press_twice(plain, client, "End the shadow")
    see(plain, "doubled has no shadow now")


def test_the_second_click_of_a_double_click_presses_nothing_on_the_next_page(page, client, released):
    page.goto(released("landed", 1))
    button = page.get_by_role("button", name="Point at version 3")
    assert not button.evaluate("it => it.dispatchEvent(new MouseEvent('click', {detail: 2, cancelable: true}))")
    with page.expect_navigation():
        button.dblclick()
    assert live(client, "landed") == 3


def test_a_stale_page_overrules_no_colleague_and_says_what_changed(plain, client, released):
    def is_refused(button, words, version):
        press(plain, button)
        expect(plain.get_by_role("alert")).to_contain_text(re.compile(f"{words}.*while your page was open", re.S))
        assert live(client, "shared") == version and plain.reload().request.method == "GET"

    plain.goto(released("shared"))
    point(client, "shared", 1)
    is_refused("Point at version 3", "points at version 1 now, but no version was expected", 1)
    point(client, "shared", 2)
    plain.get_by_label("Any alias").fill("production")
    is_refused("Set the alias", "points at version 2 now, but version 1 was expected", 2)
    press(plain, "Roll back")
    point(client, "shared", 3), point(client, "shared", 2)
    is_refused("Roll back to version 1", "leads to version 3 now", 2)
    press(plain, "Remove")
    point(client, "shared", 1)
    is_refused("Remove, and serve version 3", "points at version 1 now", 1)
    press(plain, "Remove")
    released("shared")
    is_refused("Remove, and serve version 3", "would get version 6 now", 1)
    press(plain, "Remove")
    press(plain, "Remove, and serve version 6")
    point(client, "shared", 2)
    is_refused("Put it back", "points at version 2 now", 2)

    for version, button in [(4, "Make version 3 the shadow"), (5, "End the shadow")]:
        answer(client.put("/models/shared/shadow", json={"version": version}))
        is_refused(button, f"is version {version} now", 2)
        assert answer(client.get("/models/shared/shadow"))["version"] == version


def test_remove_and_roll_back_ask_first_and_name_the_version_that_goes_live(plain, client, released):
    plain.goto(released("asked", 1, 2))
    for button, heading in [("Remove", "Version 3 will go live"), ("Roll back", "Version 1 will go live")]:
        press(plain, button)
        see(plain, heading)
        press(plain, "Cancel")
    assert live(client, "asked") == 2
    client.delete("/models/asked:1")
    press(plain, "Roll back")
    see(plain, "There is nothing to roll back to")
    press(plain, "Go back")

    plain.get_by_label("Any alias").fill("Production")
    press(plain, "Set the alias")
    expect(plain.get_by_role("alert")).to_contain_text("write it in lower case")
    plain.get_by_label("Any alias").fill(plain.get_by_label("Any alias").input_value().lower())
    press(plain, "Set the alias")
    expect(plain.locator(".done")).to_contain_text("Callers of asked get version 3")


def test_a_version_and_then_its_model_are_deleted_once_nothing_holds_them(plain, client, released):
    plain.goto(released("doomed"))
    point(client, "doomed", 3, "staging"), client.put("/models/doomed/shadow?version=3")
    for button in ("Delete version 3", "Delete the model"):
        press(plain, button)
        expect(plain.get_by_role("listitem")).to_contain_text(["staging points at version 3", "3 is the shadow"])
        expect(plain.get_by_role("button")).to_have_count(0)
        press(plain, "Change the aliases and the shadow")
    for button in ("End the shadow", "Remove", "Remove staging", "Delete version 3"):
        press(plain, button)
    expect(plain.get_by_role("listitem")).to_contain_text(["recorded predictions", "Version 2 will go live"])
    press_twice(plain, client, "Delete version 3")
    see(plain, "Version 3 of doomed has been deleted")
    assert live(client, "doomed") == 2

    press(plain, "See the other versions")
    press(plain, "Delete the model")
    released("doomed")
    press(plain, "Delete the model")
    expect(plain.get_by_role("alert")).to_contain_text("is version 6 now")
    expect(plain.get_by_role("listitem").first).to_contain_text("Its 5 versions will go")
    press_twice(plain, client, "Delete the model")
    see(plain, "The model doomed has been deleted")
    assert client.get("/models/doomed").status_code == 404


def test_deleting_an_upload_or_a_version_leaves_no_dead_link(plain, client):
    def dead_links(*addresses):
        links = set()
        for address in addresses:
            assert plain.goto(address).ok
            links |= {link.get_attribute("href") for link in plain.locator("main a:not(.tabs a, .plot)").all()}
        ours = [link for link in links if re.search(f"orphan|{dataset}", link) and not link.endswith("/report")]
        return [link for link in ours if not client.get(link, follow_redirects=True).is_success]

    dataset = answer(client.post("/datasets?name=orphan.csv", content=CSV), 201)["id"]
    jobs = []
    for penalty, state in [("1", "succeeded"), ("-1", "failed")]:
        fields = {"model": "orphan", "target": "1", "penalty": penalty}
        jobs.append(client.post(f"/console/datasets/{dataset}", data=fields, headers=OWN).headers["location"])
        job_when(client, re.search(r"jobs/(\w+)", jobs[-1])[1], state)
    answer(client.post(f"/models/orphan/recalibrate?calibrate=intercept&dataset={dataset}"), 201)

    plain.goto(f"/console/datasets/{dataset}")
    press(plain, "Delete this upload")
    answer(client.post(f"/datasets/{dataset}/parts", content=CSV))
    press(plain, "Delete the rows")
    expect(plain.get_by_role("alert")).to_contain_text("has 120 rows, not 60")
    press_twice(plain, client, "Delete the rows")
    see(plain, "The upload has been deleted")
    assert dead_links("/", *jobs, "/console/models/orphan:1") == []
    expect(plain.locator(".curl")).not_to_contain_text(dataset)
    client.delete("/models/orphan:1")
    assert dead_links("/", *jobs, "/console/models/orphan:2/versions", "/console/models/orphan:2") == []
    expect(plain.locator("main")).to_contain_text("version 1, since deleted")


class CutShort(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")


def test_a_shown_command_that_fails_says_so_and_leaves_the_good_file(plain, client, released, tmp_path):
    def failure(command):
        with pytest.raises(subprocess.CalledProcessError) as failed:
            run(command, tmp_path)
        return failed.value

    plain.goto(released("fetched"))
    listing = plain.locator(".curl code").inner_text()
    press(plain, "Export")
    command = plain.locator(".curl code", has_text="/artifact").first.text_content()
    run(command, tmp_path)
    [file], good = tmp_path.iterdir(), client.get("/models/fetched:3/artifact").content
    with HTTPServer(("127.0.0.1", 0), CutShort) as broken:
        threading.Thread(target=broken.handle_request, daemon=True).start()
        assert failure(command.replace(f":{client.base_url.port}/", f":{broken.server_port}/")).returncode == 18
    client.delete("/models/fetched")
    assert failure(command).returncode == 22 and file.read_bytes() == good
    assert b"model_not_found" in failure(listing).stdout


def test_a_command_of_the_manual_that_fails_leaves_the_good_file(client, tmp_path, examples):
    (tmp_path / "examples").symlink_to(examples)
    blocks = [block for page in ROOT.glob("docs/**/*.md") for _, block in blocks_in(page) if "curl" in block]
    commands = [command for block in blocks for command in commands_in(re.sub(r"(?m)^\$ ", "", block))]
    saving = [command for command in commands if command.startswith("curl") and " -o " in command]
    assert len(saving) > 10
    for command in saving:
        words = shlex.split(command)
        file = tmp_path / words[words.index("-o") + 1].removesuffix(".part")
        for name in [file, *re.findall(r"@(\w+\.\w+)", command)]:
            (tmp_path / name).write_text("good")
        assert "localhost:8000" in command
        with pytest.raises(subprocess.CalledProcessError, match="status 22"):
            run(command.replace("localhost:8000", f"{client.base_url}/absent"), tmp_path)
        assert file.read_text() == "good", command
