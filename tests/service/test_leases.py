"""The rules that give a job exactly one result, on each database."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import sqlalchemy as sa

from betahat.errors import ConflictError, NotFoundError
from betahat.operations import training
from betahat.operations.cleanup import expire_jobs, job_folder, store_retention
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.jobs import Ending, Leases, Submission
from betahat.store.tables import job_bodies, jobs
from betahat_models import fit

KINDS = ["fit"]


@pytest.fixture
def service(store, tmp_path):
    opened = Service.open(Settings(data_dir=tmp_path, **store))
    yield opened
    opened.database.close()


def accept(service, kind="fit", key=None):
    return service.jobs.accept(Submission(kind, "{}", 4, io.BytesIO(b"body").read, key, "same"), 100).id


def store_as(service, claim):
    return training.store(replace(service, job=claim), "line", fit([[1], [2], [3]], [2, 4, 6])._state)


def test_workers_that_claim_at_once_get_a_job_each(service):
    accepted, leases = [accept(service) for _ in range(8)], Leases(service.database, 600)
    accept(service, kind="of a later release")
    with ThreadPoolExecutor(12) as threads:
        claims = list(threads.map(leases.claim, [KINDS] * 12))
    assert sorted(claim.id for claim in claims if claim) == sorted(accepted)
    assert service.jobs.counts() == {"queued": 1, "running": 8, "succeeded": 0, "failed": 0, "cancelled": 0}


def test_a_worker_that_has_lost_its_lease_can_store_nothing(service):
    job, leases = accept(service), Leases(service.database, 0)
    stale, current = leases.claim(KINDS), leases.claim(KINDS)
    assert (current.id, current.attempt, current.losses) == (job, 2, 1)
    assert not leases.renew(stale, 0.5, "fitting")
    leases.end(stale, Ending(422, b"{}")), leases.hand_back(stale, lost=True)
    with pytest.raises(ConflictError):
        store_as(service, stale)
    assert store_as(service, current)["version"] == 1
    with pytest.raises(ConflictError):  # As after a commit whose answer was lost.
        store_as(service, current)
    assert (service.jobs.get(job).location, service.versions.of_name("line", 9, 0)[1]) == ("/models/line:1", 1)


def test_a_cancelled_job_can_store_nothing(service):
    job = accept(service)
    claim = Leases(service.database, 600).claim(KINDS)
    service.jobs.cancel(job)
    with pytest.raises(ConflictError):
        store_as(service, claim)
    assert service.versions.newest(9, 0) == ([], 0)


def test_a_shutdown_does_not_count_against_a_job(service):
    accept(service)
    leases = Leases(service.database, 600)
    leases.hand_back(leases.claim(KINDS), lost=False)
    claim = leases.claim(KINDS)
    assert (claim.attempt, claim.losses) == (2, 0)


def test_a_key_is_free_again_after_a_failure_that_was_not_the_requests(service):
    job, leases = accept(service, key="k"), Leases(service.database, 600)
    assert accept(service, key="k") == job
    leases.end(leases.claim(KINDS), Ending(503, b"{}"))
    assert accept(service, key="k") != job


def test_old_jobs_and_what_killed_processes_left_are_removed(service):
    old, recent, running, waiting = (accept(service, key=key) for key in "abcd")
    leases = Leases(service.database, 600)
    leases.end(leases.claim(KINDS), Ending(201, b"{}")), leases.end(leases.claim(KINDS), Ending(201, b"{}"))
    leases.claim(KINDS)
    folders = [job_folder(service.settings, job, 1) for job in (recent, running)]
    for folder in folders:
        folder.mkdir(parents=True)
    service.jobs.bodies.write("abandoned", [b"part"])
    with service.database.writing() as connection:
        connection.execute(jobs.update().where(jobs.c.id == old).values(finished_at="2020-01-01T00:00:00Z"))
        connection.execute(job_bodies.update().values(written=0))
    service.jobs.bodies.write("arriving", [b"part"])

    store_retention(service, is_server=True)
    expire_jobs(service)
    with pytest.raises(NotFoundError):
        service.jobs.get(old)
    assert accept(service, key="b") == recent
    with service.database.reading() as connection:
        assert set(connection.scalars(sa.select(job_bodies.c.job))) == {running, waiting, "arriving"}
    assert [folder.exists() for folder in folders] == [False, True]
