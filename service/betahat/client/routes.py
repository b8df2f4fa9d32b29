"""The client: a method for each route."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self, cast, overload
from urllib.parse import quote

import httpx

from betahat.client.answers import Document, Job, ModelReport, Predictions, Probabilities
from betahat.client.bodies import Data, as_json, equation_parts, query_of, request_parts, with_categories
from betahat.client.session import Progress, Session, document_of, job_headers, result_of, run_job

_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_ARROW = "application/vnd.apache.arrow.stream"


class Client:
    """A betahat service. Threads may share one.

    `data` is a DataFrame, an Arrow table, an array, records, rows, a mapping of columns, a path, bytes or an open
    file; `dataset=ID` stands for it. Other keywords are the route's options. Answers are the routes' own.

    `timeout` is the longest silence, in seconds. What is safe to repeat is tried `retries` more times.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        timeout: float | None = 600,
        retries: int = 3,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._session = Session(url, api_key, timeout, retries, transport)

    def close(self) -> None:
        self._session.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client {self._session.url}>"

    # Adding a version. Each runs as a job and waits for it, and also takes `idempotency_key`.

    def fit(self, data: Data = None, y: Any = None, *, progress: Progress | None = None, **options: Any) -> ModelReport:
        """Fit the next version of `model`. `progress` is called with a share and a stage. Ctrl-C cancels the fit."""
        return cast(ModelReport, self._run("/fit", data, with_categories(data, options) | {"y": y}, progress))

    def start_fit(self, data: Data = None, y: Any = None, **options: Any) -> Job:
        """As `fit`, but it returns once the job is stored. `wait` gives its report."""
        headers = job_headers(options.pop("idempotency_key", None))
        return cast(Job, self._post("/fit", data, with_categories(data, options) | {"y": y}, True, headers))

    def recalibrate(
        self, model: str, data: Data = None, y: Any = None, *, progress: Progress | None = None, **options: Any
    ) -> ModelReport:
        """A new version with the same coefficients, and a calibrator fitted on these rows."""
        return cast(ModelReport, self._run(_path("models", model, "recalibrate"), data, options | {"y": y}, progress))

    def fit_calibrator(
        self, data: Data = None, y: Any = None, *, progress: Progress | None = None, **options: Any
    ) -> ModelReport:
        """Store a repair for another model's `probabilities` or `logits`."""
        return cast(ModelReport, self._run("/calibrators", data, options | {"y": y}, progress))

    def upload_artifact(self, name: str, file: Data, *, idempotency_key: str | None = None) -> ModelReport:
        options = {"idempotency_key": idempotency_key}
        return cast(ModelReport, self._run(_path("models", name, "artifact"), file, options, None))

    def import_equation(self, name: str, equation: Data, **options: Any) -> ModelReport:
        """Add a version from an equation: a mapping, whole or in the short form; a table of coefficients; or a file."""
        path = _path("models", name, "equation")
        key = options.pop("idempotency_key", None)
        with equation_parts(equation, options) as parts:
            return cast(ModelReport, run_job(self._session, path, parts, key, None))

    def import_estimator(
        self, name: str, estimator: Any, rows: Data = None, *, features: Sequence[str] | None = None, **options: Any
    ) -> ModelReport:
        """Add a version from a fitted scikit-learn model or pipeline, which is converted here and never sent.

        Its equation must first answer as it does, on rows that are made up and on any `rows`. `features` names the
        columns of an array.
        """
        from betahat.sklearn.conversion import equation_of

        key = options.pop("idempotency_key", None)
        return self.import_equation(name, equation_of(estimator, rows, features, **options), idempotency_key=key)

    # Using a model.

    @overload
    def predict(self, *, dataset: str, progress: Progress | None = None, **options: Any) -> Document: ...
    @overload
    def predict(self, data: Data = None, **options: Any) -> Predictions: ...
    def predict(self, data: Data = None, **options: Any) -> Any:
        """A label or a number for each row. For a `dataset`, the new data set that holds them."""
        return self._predict("/predict", data, options)

    @overload
    def predict_proba(self, *, dataset: str, progress: Progress | None = None, **options: Any) -> Document: ...
    @overload
    def predict_proba(self, data: Data = None, **options: Any) -> Probabilities: ...
    def predict_proba(self, data: Data = None, **options: Any) -> Any:
        """Probabilities, with their calibration. For a `dataset`, the new data set that holds them."""
        return self._predict("/predict_proba", data, options)

    def predict_table(self, data: Data, *, proba: bool = False, **options: Any) -> Any:
        """Either answer as a `pyarrow.Table`, with the version and the warnings in its schema's metadata."""
        import pyarrow as pa

        response = self._predicted("/predict_proba" if proba else "/predict", data, options, {"accept": _ARROW})
        return pa.ipc.open_stream(response.content).read_all()

    def predict_xlsx(self, data: Data, *, proba: bool = False, **options: Any) -> bytes:
        """Either answer as an Excel workbook, in which text stays as it was sent."""
        return self._predicted("/predict_proba" if proba else "/predict", data, options, {"accept": _XLSX}).content

    def evaluate(self, data: Data = None, y: Any = None, **options: Any) -> Document:
        """All metrics of `model` on labelled rows."""
        return self._post("/evaluate", data, options | {"y": y}, safe=True)

    def compare(self, models: Sequence[str], data: Data = None, y: Any = None, **options: Any) -> Document:
        """Which of these versions is better, on labelled rows or with `source="outcomes"`."""
        names = models.split(",") if isinstance(models, str) else list(models)
        return self._post("/compare", data, options | {"models": names, "y": y}, safe=True)

    def calibration(self, data: Data = None, y: Any = None, **options: Any) -> Document:
        """The stored report of `model`. With rows, `probabilities` or `logits`, a new one."""
        sent = (data, y, *map(options.get, ("rows", "X", "dataset", "probabilities", "logits")))
        if all(each is None for each in sent):
            return self._get("/calibration", options)
        return self._post("/calibration", data, options | {"y": y}, safe=True)

    def outcomes(self, data: Data = None, y: Any = None, **options: Any) -> Document:
        """Send the true values of recorded predictions: `ids` and `y`, or rows. `overwrite=True` corrects them."""
        return self._post("/outcomes", data, options | {"y": y}, safe=False)

    def monitor(self, model: str, **options: Any) -> Document:
        """Live calibration, metrics and drift."""
        return self._get(_path("models", model, "monitor"), options)

    def alarms(self) -> Document:
        """The versions whose monitor has an alarm."""
        return self._get("/alarms", {})

    # Stored models.

    def models(self, **options: Any) -> Document:
        """A page of the models, by `limit` and `offset`."""
        return self._get("/models", options)

    def versions(self, name: str, **options: Any) -> Document:
        return self._get(_path("models", name, "versions"), options)

    def model(self, model: str) -> ModelReport:
        return cast(ModelReport, self._get(_path("models", model), {}))

    def summary(self, model: str) -> str:
        """The report as a text table."""
        return self._read(_path("models", model, "summary"), {}).text

    def schema(self, model: str) -> Document:
        """The JSON Schema of one row for this version."""
        return self._get(_path("models", model, "schema"), {})

    def scorecard(self, model: str, **options: Any) -> Document:
        """The table of points."""
        return self._get(_path("models", model, "scorecard"), options)

    def scorecard_csv(self, model: str, **options: Any) -> str:
        return self._read(_path("models", model, "scorecard"), options | {"format": "csv"}).text

    def report(self, model: str) -> str:
        """The report as one HTML page."""
        return self._read(_path("models", model, "report"), {}).text

    def plots(self, model: str) -> Document:
        """Which plots the version has."""
        return self._get(_path("models", model, "plots"), {})

    def plot(self, model: str, plot: str = "reliability", **options: Any) -> str:
        """A figure, as SVG."""
        return self._read(_path("models", model, "plots", f"{plot}.svg"), options).text

    def artifact(self, model: str) -> bytes:
        return self._read(_path("models", model, "artifact"), {}).content

    def export(self, model: str, format: Literal["onnx", "joblib", "sql", "json"] = "onnx", **options: Any) -> bytes:
        """A file that predicts with no server. SQL takes `dialect` and `table`."""
        return self._read(_path("models", model, "export"), options | {"format": format}).content

    def delete_model(self, model: str, *, expected_latest: int | None = None, expected_live: int | None = None) -> None:
        """Delete a version, or by a bare name every version."""
        self._delete(_path("models", model), expected_latest=expected_latest, expected_live=expected_live)

    # Aliases.

    def aliases(self, name: str) -> Document:
        return self._get(_path("models", name, "aliases"), {})

    def alias(self, name: str, alias: str, **options: Any) -> Document:
        """With the history of its moves."""
        return self._get(_path("models", name, "aliases", alias), options)

    def set_alias(self, name: str, alias: str, version: int, *, expected_version: int | None = None) -> Document:
        parts = {"content": as_json({"version": version, "expected_version": expected_version})}
        response = self._session.send("PUT", _path("models", name, "aliases", alias), parts, safe=False)
        return cast(Document, document_of(response))

    def roll_back_alias(
        self, name: str, alias: str, *, version: int | None = None, expected_version: int | None = None
    ) -> Document:
        """Undo the last move. With the `version` that it is to return to, a repeat changes nothing."""
        path = _path("models", name, "aliases", alias, "rollback")
        return self._post(path, None, {"version": version, "expected_version": expected_version}, safe=False)

    def delete_alias(
        self, name: str, alias: str, *, expected_version: int | None = None, expected_live: int | None = None
    ) -> None:
        path = _path("models", name, "aliases", alias)
        self._delete(path, expected_version=expected_version, expected_live=expected_live)

    def shadow(self, name: str) -> Document:
        """Get a model's shadow, with the counts of the rows that it recorded and missed."""
        return self._get(_path("models", name, "shadow"), {})

    def set_shadow(self, name: str, version: int, *, expected_version: int | None = None) -> Document:
        """Have this version also score and record every recorded call to the name."""
        parts = {"content": as_json({"version": version, "expected_version": expected_version})}
        return cast(Document, document_of(self._session.send("PUT", _path("models", name, "shadow"), parts, safe=True)))

    def delete_shadow(self, name: str, *, expected_version: int | None = None) -> None:
        self._delete(_path("models", name, "shadow"), expected_version=expected_version)

    # Data sets.

    def create_dataset(self, data: Data = None, y: Any = None, **options: Any) -> Document:
        """Upload rows once. The answer's `id` then stands for them, as `dataset=`."""
        return self._post("/datasets", data, options | {"y": y}, safe=False)

    def extend_dataset(self, dataset: str, data: Data, y: Any = None, **options: Any) -> Document:
        return self._post(_path("datasets", dataset, "parts"), data, options | {"y": y}, safe=False)

    def datasets(self, **options: Any) -> Document:
        return self._get("/datasets", options)

    def dataset(self, dataset: str) -> Document:
        return self._get(_path("datasets", dataset), {})

    def download_dataset(
        self, dataset: str, path: str | os.PathLike[str], format: Literal["parquet", "csv", "xlsx"] | None = None
    ) -> None:
        """Stream the rows to a file, which appears only when it is whole. Its name settles the default format."""
        path = Path(path)
        query = {"params": {"format": format or {".csv": "csv", ".xlsx": "xlsx"}.get(path.suffix.lower(), "parquet")}}
        unfinished = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.part")
        try:
            with unfinished.open("wb") as file:
                self._session.send("GET", _path("datasets", dataset, "rows"), query, safe=True, into=file)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def delete_dataset(self, dataset: str, *, expected_row_count: int | None = None) -> None:
        self._delete(_path("datasets", dataset), expected_row_count=expected_row_count)

    # Jobs.

    def jobs(self, **options: Any) -> Document:
        return self._get("/jobs", options)

    def job(self, job: str) -> Job:
        return cast(Job, self._get(_path("jobs", job), {}))

    def wait(self, job: str, *, progress: Progress | None = None, timeout: float | None = None) -> Any:
        """The job's result, or its error raised. After a TimeoutError or Ctrl-C, the job runs on."""
        return result_of(self._session, self.job(job), progress, timeout)

    def cancel_job(self, job: str) -> Job:
        return cast(Job, document_of(self._delete(_path("jobs", job))))

    # The service itself.

    def healthz(self) -> Document:
        return self._get("/healthz", {})

    def readyz(self) -> Document:
        return self._get("/readyz", {})

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return self._read("/metrics", {}).text

    def v2(self, path: str = "", message: Document | None = None) -> Document:
        """The Open Inference Protocol: a GET of a path below /v2, or a POST of the message."""
        path = _path("v2", *filter(None, path.split("/")))
        if message is None:
            return self._get(path, {})
        return cast(Document, document_of(self._session.send("POST", path, {"content": as_json(message)}, safe=False)))

    def _read(self, path: str, options: Document) -> httpx.Response:
        return self._session.send("GET", path, {"params": query_of(options)}, safe=True)

    def _get(self, path: str, options: Document) -> Document:
        return cast(Document, document_of(self._read(path, options)))

    def _delete(self, path: str, **options: Any) -> httpx.Response:
        return self._session.send("DELETE", path, {"params": query_of(options)}, safe=False)

    def _post(
        self, path: str, data: Data, options: Document, safe: bool, headers: dict[str, str] | None = None
    ) -> Document:
        with request_parts(data, options) as parts:
            return cast(Document, document_of(self._session.send("POST", path, parts, headers, safe=safe)))

    def _run(self, path: str, data: Data, options: Document, progress: Progress | None) -> Any:
        key = options.pop("idempotency_key", None)
        with request_parts(data, options) as parts:
            return run_job(self._session, path, parts, key, progress)

    def _predict(self, path: str, data: Data, options: Document) -> Any:
        if options.get("dataset") is not None:
            return self._run(path, data, options, options.pop("progress", None))
        return document_of(self._predicted(path, data, options, {}))

    def _predicted(self, path: str, data: Data, options: Document, headers: dict[str, str]) -> httpx.Response:
        """Predict under a key. A server may record by default, and a repeat then gets the same ids, and counts once."""
        key = options.pop("idempotency_key", None)
        headers["idempotency-key"] = key or uuid.uuid4().hex
        with request_parts(data, options) as parts:
            return self._session.send("POST", path, parts, headers, safe=bool(key) or not options.get("record"))


def _path(*segments: str) -> str:
    """Join a path. A name must not lead to another route, as the alias `..` would to its model."""
    for segment in segments:
        if not isinstance(segment, str):
            raise TypeError(f"a name or an id must be text, not a {type(segment).__name__}")
        if segment in ("", ".", "..") or "/" in segment:
            raise ValueError(f"{segment!r} cannot be a name or an id")
    return "/" + "/".join(quote(segment, safe=":@") for segment in segments)
