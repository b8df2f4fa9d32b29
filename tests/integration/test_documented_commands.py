"""The commands in the docs' `sh` blocks run, in order, against the example models, and print what the docs show."""

import json
import re
import shlex
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.server import ROOT, running_server

RUN = ("curl", "awk", "cat", "until", "python -c")
FUNCTIONS = f"""
curl() {{ command curl --silent --show-error --noproxy '*' --write-out '%{{stderr}}%{{http_code}}' "$@"; }}
python() {{ {shlex.quote(sys.executable)} "$@"; }}
"""


def blocks_in(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands_in(block):
    found = []
    command = ""
    for line in block.splitlines(keepends=True):
        command += line if command or line.startswith(RUN) else ""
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


def output_of(command, port, folder):
    script = FUNCTIONS + command.replace("localhost:8000", f"127.0.0.1:{port}")
    assert "curl" not in command or "localhost:8000" in command
    run = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, timeout=600)
    assert run.returncode == 0, (command, run.stderr)
    assert "curl" not in command or re.fullmatch(rb"(2\d\d)+", run.stderr), (command, run.stderr, run.stdout[:1000])
    return run.stdout.decode(errors="replace")


def is_excerpt(shown, answer):
    """Whether leaving out keys and items of the answer, and rounding its numbers, gives what is shown."""
    match shown, answer:
        case dict(), dict():
            return all(key in answer and is_excerpt(shown[key], answer[key]) for key in shown)
        case [_, *_], list():
            rest = iter(answer)
            return all(any(is_excerpt(item, other) for other in rest) for item in shown)
        case Decimal(), int() | float():
            return Decimal(answer).quantize(shown) == shown
    return shown == answer


@pytest.fixture(scope="module")
def server(tmp_path_factory, examples):
    with running_server(tmp_path_factory.mktemp("documented"), "--examples", str(examples)) as server:
        yield server


GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = [
    page
    for page in [ROOT / "README.md", *GUIDES, *sorted(ROOT.glob("docs/*.md"))]
    if any(language == "sh" and commands_in(block) for language, block in blocks_in(page))
]


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_no_line_of_a_guides_commands_is_passed_over(guide):
    blocks = [block for language, block in blocks_in(guide) if language == "sh"]
    assert blocks and ["".join(commands_in(block)) for block in blocks] == blocks


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_documented_commands_succeed(server, examples, tmp_path, page):
    """A quotation is part of some answer. In a guide, a `json` or `text` block is from the commands just above it."""
    (tmp_path / "examples").symlink_to(examples)  # Like the checkout, but files that they save do not land there.
    printed = ""
    for language, block in blocks_in(page):
        if language == "sh":
            outputs = [output_of(command, server.port, tmp_path) for command in commands_in(block)]
            printed += "".join(outputs).replace(r"\"", '"')
        elif page in GUIDES and language == "json":
            shown = json.loads(block, parse_float=Decimal, parse_int=Decimal)
            assert any(is_excerpt(shown, json.loads(output)) for output in outputs if output.startswith("{")), block
        elif page in GUIDES:
            assert set(block.splitlines()) <= set("\n".join(outputs).splitlines())
    for quoted in re.findall(r"^> (.+)", page.read_text(encoding="utf-8"), re.MULTILINE):
        assert quoted in printed
