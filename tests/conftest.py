import gc
import os

# Before NumPy is imported: tests run side by side, and BLAS threads collapse when cores are contended.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from betahat.store.database import Database
from betahat.workers.memory import relax_collector
from tests.postgresql import programs, running_postgresql
from tests.processes import NEW_INTERPRETER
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
    folder = tmp_path_factory.mktemp("data")
    with running_server(folder, "--examples", str(examples), command=NEW_INTERPRETER) as server:
        yield server.client


@pytest.fixture(scope="session")
def postgresql():
    """A server that the tests share, each with a database of its own."""
    if programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with running_postgresql() as cluster:
        yield cluster


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_store(request):
    """Makes the settings that select an empty database, of each kind in turn."""
    if request.param == "sqlite":
        return dict
    cluster = request.getfixturevalue("postgresql")
    return lambda: {"database_url": cluster.new_database()}


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def database(store, tmp_path):
    opened = Database(tmp_path, store.get("database_url"))
    yield opened
    opened.close()


def pytest_configure(config):
    # scikit-learn is asked for every digit, and on some processors its line search says that it has reached rounding.
    config.addinivalue_line("filterwarnings", "ignore::scipy.optimize._linesearch.LineSearchWarning")
    relax_collector()


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk every library and every test.


def pytest_sessionfinish(session):
    """In CI everything that a test needs is there, so a skip is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter is not None and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
