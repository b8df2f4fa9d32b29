"""Every `curl`, `awk` and `python -c` command in an `sh` block of the docs, in order, against the example models."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.server import ROOT, running_server


def commands_in(page):
    found = []
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL):
        command = ""
        for line in block.splitlines(keepends=True):
            command += line if command or line.startswith(("curl", "awk", "python -c")) else ""
            if command and _is_whole(command):
                found.append(command)
                command = ""
        assert not command, f"a quote is not closed in {command}"
    return found


def _is_whole(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return False
    return not command.endswith("\\\n")


@pytest.fixture(scope="module")
def server(tmp_path_factory, examples):
    with running_server(tmp_path_factory.mktemp("documented"), "--examples", str(examples)) as server:
        yield server


PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if commands_in(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_documented_commands_succeed(server, examples, tmp_path, page):
    (tmp_path / "examples").symlink_to(examples)  # Like the checkout, but files that they save do not land there.
    commands = commands_in(page)
    assert commands
    curl = "curl() { command curl --silent --show-error --noproxy '*' --write-out '%{stderr}%{http_code}' \"$@\"; }"
    answers = b""
    for command in commands:
        if not command.startswith("curl"):
            script = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}\n{command}'
            subprocess.run(["bash", "-c", script], cwd=tmp_path, check=True)
            continue
        assert "localhost:8000" in command
        script = f"{curl}\n{command.replace('localhost:8000', f'127.0.0.1:{server.port}')}"
        run = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, timeout=600)
        assert re.fullmatch(rb"(2\d\d)+", run.stderr), (command, run.stderr, run.stdout[:1000])
        answers += run.stdout.replace(rb"\"", b'"')
    for quoted in re.findall(r"^> (.+)", page.read_text(encoding="utf-8"), re.MULTILINE):
        assert quoted.encode() in answers
