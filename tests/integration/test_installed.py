"""The package, installed outside the checkout. Its dependencies are those of the tests, so nothing is fetched."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.integration.checks import answer, fitted
from tests.server import ROOT, running_server


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def pip(action, *arguments):
    run(sys.executable, "-m", "pip", action, "--quiet", "--no-index", "--no-deps", "--no-build-isolation", *arguments)


def wheel(folder):
    pip("wheel", "--wheel-dir", folder, ROOT)
    return next(folder.glob("betahat-*.whl"))


def git_url(folder):
    """A repository of the working tree as it is, so that what is not yet committed is tested too."""
    for name in ("models", "service"):
        shutil.copytree(ROOT / name, folder / name)
    for name in (".gitignore", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = (
        "git",
        "-C",
        folder,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "All"]):
        run(*git, *arguments, env=environment)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_fits_and_predicts(source, tmp_path, monkeypatch):
    target = tmp_path / "installed"
    pip("install", "--target", target, source(tmp_path / "source"))
    monkeypatch.setenv("PYTHONPATH", str(target))
    places = run(sys.executable, "-c", "import betahat as a, betahat_models as b; print(a, b)", cwd=tmp_path)
    assert places.count(str(target)) == 2
    with running_server(
        tmp_path / "data", command=[sys.executable, target / "bin" / "betahat"], cwd=tmp_path
    ) as server:
        fitted(server.client, "default", penalty=0)
        assert answer(server.client.post("/predict", json={"X": [[4]]}))["predictions"] == pytest.approx([8])
        assert "betahat" in server.client.get("/").raise_for_status().text
