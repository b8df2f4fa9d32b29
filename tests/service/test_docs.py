"""The docs name every route, option, setting and code."""

import ast
import re

import pytest

from betahat.settings import Settings
from tests.server import ROOT
from tests.service.routes import ROUTES


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def codes_in_source():
    """The first text given to an error, a warning or a problem report, where it looks like a code."""
    codes = set()
    for path in [*ROOT.glob("models/**/*.py"), *ROOT.glob("service/**/*.py")]:
        for call in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(call, ast.Call) and re.search(
                r"([eE]rror|[nN]otice|_note|problem|__init__)$", ast.unparse(call.func)
            ):
                first = [each.value for each in call.args[:2] if isinstance(getattr(each, "value", None), str)][:1]
                codes.update(text for text in first if re.fullmatch(r"[a-z_]+", text))
    return codes


def test_every_code_is_listed():
    codes = codes_in_source()
    assert codes > {"separation", "unseen_level", "rate_limited", "route_not_found"}
    assert codes - set(re.findall(r"^\| `(\w+)`", page("errors.md"), re.MULTILINE)) == set()


@pytest.mark.parametrize("name", Settings.model_fields)
def test_every_setting_is_listed(name):
    assert f"`BETAHAT_{name.upper()}`" in page("operations.md")


def test_every_route_and_option_is_listed():
    text = page("api.md")
    assert [route.path for route in ROUTES if f"{route.method} {route.path}`" not in text] == []
    names = {name for route in ROUTES for name in route.request.model_fields}
    assert {name for name in names if f"`{name}`" not in text} == set()


@pytest.mark.parametrize("name", ["Dockerfile", "docker-compose.yml"])
def test_the_containers_set_only_real_settings(name):
    used = set(re.findall(r"BETAHAT_(\w+)", (ROOT / name).read_text()))
    assert used and used <= {setting.upper() for setting in Settings.model_fields}


def anchors_in(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_links_every_page():
    pages = set(ROOT.glob("docs/**/*.md"))
    broken = []
    for path in [*pages, *ROOT.glob("*.md"), ROOT / "examples/README.md"]:
        links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", path.read_text(encoding="utf-8"))
        targets = [(path.parent / name if name else path, anchor) for name, anchor in links]
        broken += [
            (path.name, target.name, anchor)
            for target, anchor in targets
            if not target.exists() or (anchor and anchor not in anchors_in(target))
        ]
        if path == ROOT / "README.md":
            assert pages <= {target for target, _ in targets}
    assert broken == []


def test_no_command_saves_a_refusal_over_a_file():
    text = "\n".join(path.read_text(encoding="utf-8") for path in [*ROOT.glob("docs/**/*.md"), *ROOT.glob("*.md")])
    saving = re.findall(r"^(?:\$ )?curl .* (?:-o|--output|>) .*", text.replace("\\\n", ""), re.MULTILINE)
    assert saving and [command for command in saving if " --fail " not in command] == []
