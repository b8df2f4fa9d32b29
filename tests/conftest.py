import os

# Before NumPy is imported: tests run side by side, and BLAS threads collapse when cores are contended.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from tests.server import ROOT, running_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """Public data with answers from R and NIST, which is kept beside the project."""
    folder = ROOT.parent / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference data, ../shared/reference, is absent")
    return folder


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def client(tmp_path_factory, examples):
    """An httpx client of a live server that has the example models. Tests share it, so each names its own models."""
    with running_server(tmp_path_factory.mktemp("data"), "--examples", str(examples)) as server:
        yield server.client


def pytest_sessionfinish(session):
    """In CI everything that a test needs is there, so a skip is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter is not None and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
