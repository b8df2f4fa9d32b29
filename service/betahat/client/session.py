"""Sending a request, and again where that is safe; waiting for its job, and cancelling that if its caller gives up."""

import email.utils
import ipaddress
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import IO, Any, TypeAlias

import httpx

from betahat import __version__
from betahat.client.answers import ClientError, Job, ServiceError, UnreachableError, refusal
from betahat.client.bodies import Parts

Progress: TypeAlias = Callable[[float, str], None]
"""Takes the share that is done, of the upload and then of the work, and the name of the stage."""

PROGRESS = "betahat.progress"
"""The extension of a request through which a transport that does the work itself can tell how far it is."""

RETRYING = "retrying"

_PASSING = (429, 502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_CONNECT_SECONDS, _FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 0.25, 120.0

_FIRST_LOOK_SECONDS, _LOOK_SECONDS, _TELL_SECONDS = 0.02, 1.0, 0.1


class Session:
    def __init__(
        self, url: str, api_key: str | None, timeout: float | None, retries: int, transport: httpx.BaseTransport | None
    ) -> None:
        address = _address(url)
        headers = {"user-agent": f"betahat/{__version__}"}
        if api_key and (key := api_key.strip()):
            if not (key.isascii() and key.isprintable()):
                raise ValueError("the API key has a character that no key has")
            headers["authorization"] = f"Bearer {key}"
        self.url, self._retries = str(address.copy_with(userinfo=b"")), retries
        self.http = httpx.Client(
            base_url=address,
            headers=headers,
            timeout=httpx.Timeout(timeout, connect=min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)),
            transport=transport,
            # The environment's proxy would take "localhost" for itself.
            trust_env=address.scheme == "https" or not _is_loopback(address.host),
        )

    def send(
        self,
        method: str,
        path: str,
        parts: Parts,
        headers: dict[str, str] | None = None,
        *,
        safe: bool,
        progress: Progress | None = None,
        into: IO[bytes] | None = None,
    ) -> httpx.Response:
        """Send a request. One that is not `safe` is repeated only if it was never sent, or was turned away at the door.

        `progress` may raise to give up. With `into`, an empty file, the answer is streamed there.
        """
        attempt = 0
        while True:
            request = self._request(method, path, parts, headers or {}, progress)
            pause = min(_FIRST_PAUSE * 2**attempt, 10) * random.uniform(0.75, 1.25)
            try:
                response = self._answer(request, into)
            except httpx.RequestError as error:
                if attempt >= self._retries or not (safe or isinstance(error, _NEVER_SENT)):
                    cause = str(error) or type(error).__name__
                    raise UnreachableError(f"no answer came from {self.url}: {cause}") from error
            else:
                if response.is_success:
                    return response
                pause = max(pause, _asked_pause(response))
                passing = response.status_code in _PASSING and (safe or response.status_code == 429)
                if attempt >= self._retries or not passing or pause > _LONGEST_PAUSE:
                    raise refusal(response)
            _wait(pause, progress)
            attempt += 1

    def _request(
        self, method: str, path: str, parts: Parts, headers: dict[str, str], progress: Progress | None
    ) -> httpx.Request:
        if hasattr(parts.get("content"), "seek"):
            parts["content"].seek(0)
        request = self.http.build_request(method, path, **(parts | {"headers": parts.get("headers", {}) | headers}))
        if progress is not None:
            request.extensions[PROGRESS] = progress
            request.stream = _Watched(request.stream, int(request.headers.get("content-length", 0)), progress)
        return request

    def _answer(self, request: httpx.Request, into: IO[bytes] | None) -> httpx.Response:
        response = self.http.send(request, stream=True)
        try:
            if into is None or not response.is_success:
                response.read()
            else:
                into.seek(0)
                into.truncate()
                into.writelines(response.iter_bytes())
        finally:
            response.close()
        return response


class _Watched(httpx.SyncByteStream):
    _PIECE = 2**20

    def __init__(self, stream: Iterable[bytes] | Any, size: int, progress: Progress) -> None:
        self._stream, self._size, self._progress = stream, size, progress

    def __iter__(self) -> Iterator[bytes]:
        """Tell the progress before each piece, so that giving up always leaves the body unfinished."""
        sent = 0
        for chunk in self._stream:
            for start in range(0, len(chunk), self._PIECE):
                self._progress(sent / max(self._size, sent, 1), "uploading")
                yield (piece := chunk[start : start + self._PIECE])
                sent += len(piece)


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url if "://" in url else f"http://{url}")
        if address.scheme in ("http", "https") and address.host and not address.query:
            return address
    raise ValueError("the service's URL must be like http://localhost:8000")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _asked_pause(response: httpx.Response) -> float:
    """Read Retry-After, which is seconds or a date."""
    asked = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(asked) if asked.isdecimal() else email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
    return 0.0


def _wait(seconds: float, progress: Progress | None) -> None:
    steps = 1 if progress is None else int(seconds * 10) + 1
    for _ in range(steps):
        if progress is not None:
            progress(0.0, RETRYING)
        time.sleep(seconds / steps)


def document_of(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:  # Such as a proxy's page for logging in.
        raise refusal(response) from None


class _GivenUp(BaseException):
    """Ends a request from within. It is no `Exception`, so nothing on the way takes it for a failure."""


def job_headers(key: str | None) -> dict[str, str]:
    """Make the headers that ask for a job. Under their key, a repeat of the request finds the first one's job."""
    return {"prefer": "respond-async", "idempotency-key": key or uuid.uuid4().hex}


def run_job(session: Session, path: str, parts: Parts, key: str | None, progress: Progress | None) -> Any:
    """Run a request as a job, and return its result. Ctrl-C, or an error in `progress`, cancels it."""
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
    """A request sent from a thread, so that Ctrl-C cannot lose the answer that names its job, which would run on."""

    def __init__(self, session: Session, path: str, parts: Parts, headers: dict[str, str]) -> None:
        self._session = session
        self._sent = Future[httpx.Response]()
        self._reached = (0.0, "uploading")
        self._given_up = self._was_repeated = False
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
