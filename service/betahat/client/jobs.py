"""Starting a job, waiting for it, and cancelling it when its caller gives up."""

import threading
import time
import uuid
from concurrent.futures import Future, wait
from typing import Any

import httpx

from betahat.client.answers import Job
from betahat.client.bodies import Parts
from betahat.client.errors import ClientError, ServiceError
from betahat.client.session import RETRYING, Progress, Session, document_of

_FIRST_LOOK_SECONDS, _LOOK_SECONDS, _TELL_SECONDS = 0.02, 1.0, 0.1


class _GivenUp(BaseException):
    """Ends a request from within. It is no `Exception`, so nothing on the way takes it for a failure."""


def job_headers(key: str | None) -> dict[str, str]:
    """Under a key, a repeat of the request finds the first one's job."""
    return {"prefer": "respond-async", "idempotency-key": key or uuid.uuid4().hex}


def run(session: Session, path: str, parts: Parts, key: str | None, progress: Progress | None) -> Any:
    """The result of a request, as a job. Ctrl-C, or an error in `progress`, cancels it."""
    submission = _Submission(session, path, parts, job_headers(key))
    try:
        response = submission.answer(progress)
        answer = document_of(response)
        return result_of(session, answer, progress) if response.status_code == 202 else answer
    except ClientError:  # The job has ended, or only the way to it has failed and it is still wanted.
        raise
    except BaseException as error:
        if note := submission.withdraw():
            error.add_note(note)
        raise


def result_of(session: Session, job: Job, progress: Progress | None, timeout: float | None = None) -> Any:
    started, pause = time.monotonic(), _FIRST_LOOK_SECONDS
    while job["state"] in ("queued", "running"):
        if progress is not None:
            progress(job["progress"], job["stage"] or job["state"])
        if timeout is not None and time.monotonic() - started >= timeout:
            raise TimeoutError(f"the job {job['id']} is still {job['state']} after {timeout:g} seconds")
        time.sleep(pause)
        pause = min(1.2 * pause, _LOOK_SECONDS)
        try:
            job = document_of(session.send("GET", f"/jobs/{job['id']}", {}, safe=True))
        except ClientError as error:
            error.add_note(f"the job {job['id']} may still be running")
            raise
    if job["state"] == "cancelled":
        detail = f"the job {job['id']} was cancelled"
        raise ServiceError({"status": 409, "title": "Conflict", "code": "job_cancelled", "detail": detail})
    if job["error"] is not None:
        raise ServiceError(job["error"])
    if progress is not None:
        progress(1.0, "done")
    return job["result"]


class _Submission:
    """It is sent from a thread. So Ctrl-C cannot lose the answer that names the job, which would then run on."""

    def __init__(self, session: Session, path: str, parts: Parts, headers: dict[str, str]) -> None:
        self._session, self._sent, self._given_up = session, Future[httpx.Response](), False
        self._reached, self._was_repeated = (0.0, "uploading"), False
        threading.Thread(target=self._send, args=(path, parts, headers), daemon=True).start()

    def _send(self, path: str, parts: Parts, headers: dict[str, str]) -> None:
        try:
            self._sent.set_result(self._session.send("POST", path, parts, headers, safe=True, progress=self._note))
        except BaseException as error:
            self._sent.set_exception(error)

    def _note(self, share: float, stage: str) -> None:
        self._was_repeated |= stage == RETRYING
        if self._given_up:
            raise _GivenUp
        self._reached = share, stage

    def answer(self, progress: Progress | None) -> httpx.Response:
        while wait([self._sent], _TELL_SECONDS).not_done:
            if progress is not None:
                progress(*self._reached)
        return self._sent.result()

    def withdraw(self) -> str | None:
        """Stop the upload or cancel the job, and say what became of it."""
        self._given_up = True
        if (error := self._sent.exception()) is not None:
            if self._was_repeated:
                return "a try that got no proper answer may have left a job"
            return "it was stopped before it had stored anything" if isinstance(error, _GivenUp) else None
        response = self._sent.result()
        if response.status_code != 202:
            return f"it had already finished: see {response.headers.get('location')}"
        job = response.json()["id"]
        try:
            self._session.send("DELETE", f"/jobs/{job}", {}, safe=True)
        except ClientError as failure:
            return f"the job {job} could not be cancelled: {failure}"
        return f"the job {job} was cancelled"
