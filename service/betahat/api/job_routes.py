"""The routes that watch and cancel jobs. Any route that adds a version can make one."""

from betahat.api.decoding import Decoded
from betahat.api.messages import Call, Reply, as_json
from betahat.api.route import FIT, Place, Route
from betahat.api.schemas.jobs import JOB_LIST, Job, JobList, JobListOptions
from betahat.operations import jobs
from betahat.operations.service import Service


def list_jobs(service: Service, call: Call, request: Decoded) -> Reply:
    options = request.options(JobListOptions)
    return Reply(as_json(jobs.listing(service, options.state, options.model, options.limit, options.offset)))


def get_job(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(jobs.get(service, call.path["id"])))


def cancel_job(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(jobs.cancel(service, call.path["id"])))


# fmt: off
ROUTES = (
    Route("GET", "/jobs", list_jobs, "List the jobs", FIT, Place.THREAD, JOB_LIST, (JobList,), tag="Jobs"),
    Route("GET", "/jobs/{id}", get_job, "Get a job's state, progress and result",
          FIT, Place.THREAD, answers=(Job,), tag="Jobs"),
    Route("DELETE", "/jobs/{id}", cancel_job, "Cancel a job", FIT, Place.THREAD, answers=(Job,), tag="Jobs"),
)
# fmt: on
