"""A version's files, how to load each, and the row that it takes."""

from typing import Any

from fastapi import APIRouter, Response

from betahat.api.responses import attachment
from betahat.console import snippets
from betahat.console.pages.models import Heading
from betahat.console.visit import ApiCall, Relay, Visit, VisitDep

router = APIRouter(prefix="/console/models/{ref}")

_SUFFIXES = {
    "sql": "sql",
    "onnx": "onnx",
    "joblib": "joblib",
    "json": "json",
    "artifact": "betahat.zip",
    "schema": "schema.json",
    "summary": "summary.txt",
}
_OWN_ROUTES = ("artifact", "schema", "summary")


@router.get("/export")
async def exports(visit: VisitDep, shown: Heading) -> Response:
    files = {kind: _file_name(shown["ref"], kind) for kind in _SUFFIXES}
    commands = {kind: visit.curl(_download_of(visit, shown["ref"], kind), output=file) for kind, file in files.items()}
    sql = _sql_options(visit)
    programs = {
        "sql": snippets.sql_snippet(files["sql"], sql["dialect"]),
        "onnx": snippets.onnx_snippet(files["onnx"], shown["report"]),
        **{
            kind: snippets.library_snippet(kind, files[kind], shown["report"])
            for kind in ("joblib", "json", "artifact")
        },
    }
    page = {"commands": commands, "programs": programs, "sql": sql, "databases": snippets.DATABASES}
    return await visit.page("export.html", **shown, **page)


@router.get("/export/{kind}")
async def download(visit: VisitDep, ref: str, kind: str) -> Response:
    named = attachment(_file_name(ref, kind)) if kind in _OWN_ROUTES else None
    return Relay(visit, _download_of(visit, ref, kind), named)


def _file_name(ref: str, kind: str) -> str:
    return f"{ref.replace(':', '-')}.{_SUFFIXES[kind]}"


def _sql_options(visit: Visit) -> dict[str, Any]:
    query = visit.request.query_params
    dialect = query.get("dialect")
    return {"dialect": dialect if dialect in snippets.DATABASES else "postgres", "table": query.get("table") or "rows"}


def _download_of(visit: Visit, ref: str, kind: str) -> ApiCall:
    if kind in _OWN_ROUTES:
        return ApiCall(f"GET /models/{{ref}}/{kind}", {"ref": ref})
    return ApiCall(
        "GET /models/{ref}/export", {"ref": ref}, {"format": kind} | (_sql_options(visit) if kind == "sql" else {})
    )
