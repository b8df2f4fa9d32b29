"""Adding a version from an equation."""

import hashlib
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Path, Response

from betahat.api.bodies import Call, RequestBody, read_form
from betahat.api.decoding import decode, read_limits, validated
from betahat.api.dependencies import takes
from betahat.api.jobs import ADDS_VERSION, AsJob
from betahat.api.options import merged_options, query_pairs, typed_options
from betahat.api.responses import version_created
from betahat.api.schemas.requests import EquationRequest
from betahat.api.workers import WorkersDep
from betahat.formats import ReadLimits, ReadOptions, Source, UnreadableError, read
from betahat.formats.sources import bytes_of, unwrap
from betahat.operations import training
from betahat.operations.access import Scope
from betahat.operations.service import Service
from betahat_models.core.errors import DataError
from betahat_models.model import equation
from betahat_models.model.short_form import EquationOptions
from betahat_models.tables import Table
from betahat_models.terms.spelling import bad_equation

router = APIRouter(prefix="/models", tags=["Models"])

EquationBody = Annotated[RequestBody, takes(EquationRequest, Scope.FIT)]
NewName = Annotated[str, Path(description="A model's name, which may be new.", examples=["risk"])]
_OF_AN_EQUATION = ("coefficients", "points", "format", "family")


@router.post("/{name}/equation", summary="Add a version from an equation", **ADDS_VERSION)
async def import_equation(name: NewName, body: EquationBody, as_job: AsJob, workers: WorkersDep) -> Response:
    """Send the short form, the whole equation of `export?format=json`, or a table of coefficients as a file."""
    return await workers.add_version(run_import_equation, body, as_job)


def run_import_equation(service: Service, call: Call) -> Response:
    source, fields, _ = read_form(call.body, call.content_type)
    given = validated(EquationRequest, typed_options(query_pairs(call.query) + fields, EquationRequest))
    digest = hashlib.sha256(bytes_of(source)).hexdigest()
    sent: dict[str, Any] | Table | None = _document(bytes_of(unwrap(source, read_limits(service, EquationRequest))))
    if sent is None:
        request = decode(service, call, EquationRequest, _read_table)
        sent, given = request.data.table, request.given
    if sent is None:
        raise bad_equation("send an equation as JSON, or a table of coefficients with the columns term and estimate")
    # A form's empty `missing_values` is the empty list, which says nothing here.
    options = {name: value for name, value in given.items() if name in EquationOptions.annotations() and value != []}
    if isinstance(sent, dict):
        merged_options(options, sent)  # It refuses an option on which the two differ.
    return version_created(training.import_equation(service, call.path["name"], sent, options, digest))


def _read_table(source: Source, options: ReadOptions, limits: ReadLimits) -> Table | dict[str, Any]:
    return read(source, replace(options, keeps_row_labels=True), limits)


def _document(content: bytes) -> dict[str, Any] | None:
    """Parse an equation in JSON. Anything else, JSON too, may be a table."""
    if not content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        return None
    try:
        document: dict[str, Any] = equation.parse(content)
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        if b'"coefficients"' in content:
            raise UnreadableError("unreadable", f"the equation is not valid JSON: {str(error)[:200]}") from error
        return None
    is_table = "rows" in document or "X" in document or document.keys().isdisjoint(_OF_AN_EQUATION)
    return None if is_table else document
