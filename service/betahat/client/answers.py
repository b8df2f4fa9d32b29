"""What a call gives or raises. The OpenAPI document has every field of every answer; those most used are typed here.

Besides the ValueError or TypeError of data that cannot be sent, a call can raise:

ClientError
├── ServiceError       the service refused the request, or its job failed
└── UnreachableError   no whole answer came
"""

from contextlib import suppress
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import httpx

Document: TypeAlias = dict[str, Any]
Label: TypeAlias = bool | int | float | str


class WarningEntry(TypedDict):
    code: str
    message: str
    column: NotRequired[str]
    rows: NotRequired[list[int]]


class CalibrationHeadline(TypedDict):
    ece: float
    ece_interval: list[float]
    kind: str
    source: str
    row_count: int
    method: str


class ModelReport(TypedDict):
    model: str
    version: int
    created_at: str
    family: str
    target: str | None
    classes: list[Label] | None
    positive_class: Label | None
    reference_class: Label | None
    threshold: float | None
    row_count: int
    weight_kind: NotRequired[str | None]
    features: list[Document]
    offset: NotRequired[str | None]
    exposure: NotRequired[str | None]
    trials: NotRequired[str | None]
    event: NotRequired[str | None]
    horizon: NotRequired[float | None]
    link: NotRequired[str | None]
    tweedie_power: NotRequired[float | None]
    loss: str | None
    penalty: float | None
    l1_ratio: float | None
    firth: bool | None
    splines: list[str]
    bin_edges: NotRequired[dict[str, list[float]]]
    logged: NotRequired[list[str]]
    increasing: NotRequired[list[str]]
    decreasing: NotRequired[list[str]]
    reference_levels: NotRequired[dict[str, str] | None]
    term_notes: NotRequired[list[str] | None]
    coefficients: list[Document]
    cutpoints: NotRequired[list[float] | None]
    cutpoint_std_errors: NotRequired[list[float] | None]
    feature_tests: NotRequired[list[Document] | None]
    effects: NotRequired[list[Document] | None]
    effects_row_count: NotRequired[int | None]
    proportional_odds: NotRequired[Document | None]
    proportional_hazards: NotRequired[Document | None]
    network: Document | None
    fit: Document | None
    validation: Document | None
    imported: NotRequired[bool]
    metrics: Document
    calibration: CalibrationHeadline | None
    repair: Document | None
    recalibrated_from: NotRequired[int | None]
    provenance: Document | None
    warnings: list[WarningEntry]


class _Served(TypedDict):
    model: str
    version: int
    warnings: list[WarningEntry]
    positive_class: NotRequired[Label]
    horizon: NotRequired[float]
    above: NotRequired[int]
    logits: NotRequired[list[Any]]
    sets: NotRequired[list[list[Label]]]
    intervals: NotRequired[list[list[float | None]]]
    std_errors: NotRequired[list[float | None]]
    confidence_intervals: NotRequired[list[list[float | None]]]
    points: NotRequired[list[float | None]]
    reasons: NotRequired[list[list[Document]]]
    contributions: NotRequired[list[Document]]
    words: NotRequired[list[Document]]
    baseline: NotRequired[float | list[float]]
    id_column: NotRequired[str]
    ids: NotRequired[list[Label | None]]


class Predictions(_Served):
    predictions: list[Any]


class Probabilities(_Served):
    classes: list[Label]
    probabilities: list[list[float]]
    calibration: CalibrationHeadline | None
    predictions: NotRequired[list[Label]]


class CellError(TypedDict):
    row: int | None
    column: str | None
    message: str
    line: NotRequired[int]


class Problem(TypedDict):
    status: int
    title: str
    detail: str
    code: str
    errors: NotRequired[list[CellError]]


class Job(TypedDict):
    id: str
    kind: str
    model: str | None
    dataset: str | None
    options: dict[str, Any] | None
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    stage: str | None
    attempts: int
    created_at: str
    started_at: str | None
    finished_at: str | None
    location: str | None
    result: Any
    error: Problem | None


class ClientError(Exception):
    """Any failure of a call."""


class ServiceError(ClientError):
    """The service refused. `problem` is the whole report. Match on `code`, which is stable."""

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
    """Make an answer's error. One that is no problem report, as a proxy's is, gets the code `unexpected_answer`."""
    status, title, request_id = response.status_code, response.reason_phrase, response.headers.get("x-request-id")
    with suppress(ValueError):
        if isinstance(sent := response.json(), dict) and {"status", "code", "detail"} <= sent.keys():
            return ServiceError(response.json(), request_id)
    said = response.headers.get("location") or " ".join(response.text[:300].split())
    detail = f"{response.url.host} answered {status} {title}{said and ': '}{said}"
    return ServiceError({"status": status, "title": title, "code": "unexpected_answer", "detail": detail}, request_id)
