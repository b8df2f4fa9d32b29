"""What a call can raise, besides the ValueError or TypeError of data that cannot be sent.

ClientError
├── ServiceError       the service refused the request, or its job failed
└── UnreachableError   no whole answer came
"""

from contextlib import suppress

import httpx

from betahat.client.answers import Problem


class ClientError(Exception):
    """Any failure of a call."""


class ServiceError(ClientError):
    """`problem` is the whole report. Match on `code`, which is stable."""

    def __init__(self, problem: Problem, request_id: str | None = None) -> None:
        super().__init__(problem, request_id)
        self.problem, self.request_id = problem, request_id
        self.status, self.code, self.detail = problem["status"], problem["code"], problem["detail"]
        self.errors = problem.get("errors", [])

    def __str__(self) -> str:
        return f"{self.detail} ({self.status} {self.code})"


class UnreachableError(ClientError):
    """The connection failed, broke or timed out. The request may still have been carried out."""


def refusal(response: httpx.Response) -> ServiceError:
    """An answer that is no problem report, as a proxy's is, gets one with the code `unexpected_answer`."""
    status, title, request_id = response.status_code, response.reason_phrase, response.headers.get("x-request-id")
    with suppress(ValueError):
        if isinstance(sent := response.json(), dict) and {"status", "code", "detail"} <= sent.keys():
            return ServiceError(response.json(), request_id)
    said = response.headers.get("location") or " ".join(response.text[:300].split())
    detail = f"{response.url.host} answered {status} {title}{said and ': '}{said}"
    return ServiceError({"status": status, "title": title, "code": "unexpected_answer", "detail": detail}, request_id)
