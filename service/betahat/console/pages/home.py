"""The first page, with the upload, the fits under way, the models and the uploaded files; and signing in and out.

The key is kept in a cookie that scripts cannot read. Only the console heeds it: the API's own routes never do.
"""

from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response

from betahat.api.problems import ProblemError
from betahat.console.rendering import ASSETS, address, console_address, query_of
from betahat.console.visit import COOKIE, ApiCall, Visit, VisitDep, document_of, redirect
from betahat.errors import NotFoundError
from betahat_models.core.errors import quote

router = APIRouter()

_PAGE, _RECENT = 50, 10


@router.get("/console")
@router.get("/console/datasets")
async def to_front() -> Response:
    return redirect(address())


@router.get("/")
async def front(visit: VisitDep) -> Response:
    return await _front_page(visit)


async def _front_page(visit: Visit, problem: dict[str, Any] | None = None) -> Response:
    query = visit.request.query_params
    call = ApiCall("GET /models", query={"limit": _PAGE, "offset": query.get("offset")})
    models, datasets = await visit.document(call), None
    jobs: dict[str, dict[str, Any]] = {}
    if visit.may("fit"):
        for state in ("queued", "running"):  # In this order, one that starts meanwhile is not missed.
            listing = await visit.document(ApiCall("GET /jobs", query={"state": state, "limit": _RECENT}))
            jobs |= {job["id"]: job for job in listing["jobs"]}
        datasets = await visit.document(
            ApiCall("GET /datasets", query={"limit": _RECENT, "offset": query.get("files")})
        )
    options = visit.upload.options if problem else {}
    alarms = await visit.get("/alarms")
    return await visit.page(
        "front.html",
        problem,
        models=models,
        alarms=alarms,
        jobs=jobs,
        datasets=datasets,
        options=options,
        curl=visit.curl(call),
    )


@router.post("/console/datasets")
async def upload(visit: VisitDep) -> Response:
    try:
        response = await visit.pass_upload(ApiCall("POST /datasets"))
    except ProblemError as refusal:
        return await _front_page(visit, refusal.report)
    return redirect(address("datasets", (await document_of(response))["id"], read=query_of(visit.upload.options)))


@router.get("/console/static/{name}")
async def static_file(visit: VisitDep, name: str) -> Response:
    if (asset := ASSETS.get(name)) is None:
        raise NotFoundError("route_not_found", f"the console has no file {quote(name)}")
    # During an upgrade, another replica's page may ask for another release's file.
    is_lasting = visit.request.query_params.get("v") == asset.digest
    headers = {"cache-control": "max-age=31536000, immutable"} if is_lasting else {}
    return Response(asset.content, headers=headers, media_type=asset.media_type)


def to_sign_in(request: Request) -> Response:
    """Send a visitor to sign in, and afterwards back to this page, or to the one whose form this was."""
    if request.method == "POST":
        try:
            _, _, path, query, _ = urlsplit(request.headers.get("referer", ""))
        except ValueError:
            path = query = ""
    else:
        path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    here = console_address(f"{path}?{query}" if query else path)
    return redirect(address("sign-in", next=None if here == "/" else here))


@router.get("/console/sign-in")
async def sign_in_form(visit: VisitDep) -> Response:
    after = console_address(visit.request.query_params.get("next"))
    if visit.access.is_open or visit.key is not None:
        return redirect(after)
    return await visit.page("sign_in.html", after=after, lapsed=visit.secret is not None)


@router.post("/console/sign-in")
async def sign_in(visit: VisitDep) -> Response:
    fields = await visit.fields()
    secret, after = fields.get("key", "").strip(), console_address(fields.get("next"))
    if visit.access.is_open:
        return redirect(after)
    visit.secret = secret
    try:
        await visit.call(ApiCall("GET /models", query={"limit": 1}))
    except ProblemError as refusal:
        visit.secret = visit.request.cookies.get(COOKIE)
        return await visit.page("sign_in.html", refusal.report, after=after, lapsed=False)
    response = redirect(after)
    response.set_cookie(COOKIE, secret, httponly=True, samesite="lax", secure=visit.is_secure)
    return response


@router.post("/console/sign-out")
async def sign_out(visit: VisitDep) -> Response:
    response = redirect(address("sign-in"))
    response.delete_cookie(COOKIE, httponly=True, secure=visit.is_secure)
    return response
