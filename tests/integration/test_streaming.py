"""One data set in memory, on disk and on a real Dask cluster, through live servers that share a data directory."""

import signal

import pytest
import statsmodels.api as sm
from pytest import approx

from betahat.api.schemas.models import ModelReport
from betahat.errors import BusyError
from betahat.workers.cluster import on_cluster
from betahat_models.core.dataset import collect
from tests.cluster import running_cluster
from tests.integration.checks import answer, job_when, refusal, submitted
from tests.models.streaming.tables import customers, differences
from tests.server import running_server

FRAME = customers(40_000)
FEATURES = ["age", "income", "debt", "city"]
SLOW = {"target": "churn", "features": FEATURES, "folds": 2}
ENDLESS = {"target": "churn", "features": FEATURES, "folds": 500, "hidden_units": 4}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running


@pytest.fixture(scope="module")
def servers(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("streaming")
    with (
        running_server(folder, run_jobs=False) as memory,
        running_server(folder, run_jobs=False, dataset_memory_bytes=10_000) as disk,
        running_server(folder, dask_scheduler=cluster.address) as dask,
    ):
        yield {"memory": memory.client, "disk": disk.client, "dask": dask.client}


@pytest.fixture(scope="module")
def dataset(servers):
    first, second = (part.to_csv(index=False, sep=";", decimal=",") for part in (FRAME[:15_000], FRAME[15_000:]))
    made = answer(servers["memory"].post("/datasets", content=first), 201)["id"]
    answer(servers["memory"].post(f"/datasets/{made}/parts", content=second))
    return made


def fit(client, dataset, **options):
    return answer(client.post("/fit", json={"model": "streamed", "dataset": dataset} | options), 201)


def assert_same_fit(found, expected):
    for part in ("row_count", "features", "penalty", "coefficients", "validation", "fit", "calibration"):
        assert differences(found[part], expected[part], 1e-9) == []


@pytest.mark.parametrize(
    "options",
    [
        {"target": "spend", "penalty": 0, "weights": "share", "covariance": "hc3", "folds": 2},
        {"target": "spend", "groups": "shop", "folds": 2},
        {"target": "spend", "interactions": ["age:city", ["debt", "income"]], "splines": ["age"], "holdout": 0.2},
        {"target": "plan", "penalty": 0, "holdout": 0.2},
        {"target": "plan", "family": "one_vs_rest", "penalty": 0.01, "folds": 0},
        {"target": "count", "family": "poisson", "exposure": "share", "penalty": 0, "folds": 2},
    ],
    ids=str,
)
def test_memory_disk_and_dask_give_the_same_model(servers, dataset, options):
    reports = {place: fit(client, dataset, features=FEATURES, **options) for place, client in servers.items()}
    for place in ("disk", "dask"):
        assert ModelReport.model_validate(reports[place]).fit.streaming.place == place
        assert_same_fit(reports[place], reports["memory"])
    assert reports["memory"]["fit"].get("streaming") is None


def test_a_model_from_the_cluster_is_that_of_statsmodels_and_is_measured_alike_everywhere(servers, dataset):
    report = fit(servers["dask"], dataset, target="churn", features=["age", "income"], penalty=0, folds=0)
    peer = sm.Logit(FRAME.churn == "yes", sm.add_constant(FRAME[["age", "income"]])).fit(disp=0, tol=1e-12)
    assert [own["estimate"] for own in report["coefficients"]] == approx(peer.params.tolist(), rel=1e-9)
    assert [own["std_error"] for own in report["coefficients"]] == approx(peer.bse.tolist(), rel=1e-9)
    request = {"model": f"streamed:{report['version']}", "dataset": dataset}
    for route, options in (("/evaluate", {}), ("/calibration", {"by": "count"})):
        memory, disk, dask = (answer(client.post(route, json=request | options)) for client in servers.values())
        assert memory["log_loss"] == approx(-peer.llf / len(FRAME), rel=1e-9)
        assert differences([disk, dask], [memory, memory], 1e-9) == []
    later = fit(servers["memory"], dataset, target="churn", features=["age"], penalty=0, folds=0)["version"]
    request = {"models": [request["model"], f"streamed:{later}"], "dataset": dataset, "by": "count"}
    memory, disk, dask = (answer(client.post("/compare", json=request)) for client in servers.values())
    assert differences([disk, dask], [memory, memory], 1e-9) == []


def test_an_option_that_cannot_stream_is_refused_or_done_in_memory(servers, dataset):
    request = {"dataset": dataset, "target": "spend", "features": ["age"], "loss": "absolute", "penalty": 0, "folds": 0}
    assert "loss=absolute" in refusal(servers["disk"].post("/fit", json=request), 422, "conflicting_option")
    assert answer(servers["dask"].post("/fit", json=request), 201)["fit"].get("streaming") is None


def test_a_fault_that_a_worker_finds_names_its_line(servers, dataset):
    request = {"dataset": dataset, "target": "churn", "features": ["debt"], "missing": "error"}
    detail = refusal(servers["dask"].post("/fit", json=request), 422, "missing_value")
    assert f'column "debt", line {FRAME.debt.isna().argmax() + 2}:' in detail


def test_many_results_are_combined_on_the_workers_in_order(cluster, monkeypatch):
    monkeypatch.setattr("betahat.workers.cluster._FAN_IN", 2)
    with on_cluster(cluster.address) as place:
        assert collect(place.over(range(30)), lambda number: number**2) == [number**2 for number in range(30)]
        with pytest.raises(ZeroDivisionError):
            place.over(range(30)).reduce(lambda number: 1 / (number - 20))


def test_cancelling_a_job_lets_go_of_its_rows(servers, dataset, cluster):
    job = submitted(servers["dask"], "cancelled", ENDLESS | {"dataset": dataset})
    assert job_when(servers["dask"], job, "running", stage="validating")["progress"] > 0.1
    cluster.when(lambda held: min(held) > 500_000)
    assert answer(servers["dask"].delete(f"/jobs/{job}"))["state"] == "cancelled"
    cluster.when(lambda held: not any(held))


def stalled_fit(servers, dataset, cluster, model):
    """A job whose rows the workers hold. The first of them is frozen, so the job cannot end before the fault."""
    cluster.when(lambda held: not any(held))
    jobs = []

    def is_loaded(held):
        jobs[:] = jobs or [submitted(servers["dask"], model, SLOW | {"dataset": dataset})]
        if min(held) > 500_000:
            cluster.workers[0].send_signal(signal.SIGSTOP)
        return min(held) > 500_000

    cluster.when(is_loaded)
    assert answer(servers["dask"].get(f"/jobs/{jobs[0]}"))["state"] == "running"
    return jobs[0]


def test_a_worker_that_is_killed_changes_nothing_in_the_answer(servers, dataset, cluster):
    job = stalled_fit(servers, dataset, cluster, "survivor")
    cluster.workers[0].kill()
    done = job_when(servers["dask"], job, "succeeded")
    assert done["attempts"] == 1
    assert_same_fit(done["result"], fit(servers["memory"], dataset, **SLOW))


def test_a_job_is_tried_again_when_its_scheduler_is_lost(servers, dataset, cluster):
    cluster.have_workers(1)
    job = stalled_fit(servers, dataset, cluster, "orphan")
    cluster.stop()
    cluster.start_scheduler()
    cluster.have_workers(1)
    done = job_when(servers["dask"], job, "succeeded")
    assert done["attempts"] > 1 and done["result"]["version"] == 1
    assert_same_fit(done["result"], fit(servers["memory"], dataset, **SLOW))


@pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")
def test_a_worker_of_another_version_of_dask_is_named_at_once(cluster, tmp_path, monkeypatch):
    (tmp_path / "distributed-2025.1.0.dist-info").mkdir()
    (tmp_path / "distributed-2025.1.0.dist-info" / "METADATA").write_text("Name: distributed\nVersion: 2025.1.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    cluster.have_workers(len(cluster.workers) + 1)
    try:
        with pytest.raises(BusyError, match=r"its worker .* distributed 2025\.1\.0"), on_cluster(cluster.address):
            pass
    finally:
        cluster.workers[-1].kill()
