"""Signing in and out, and the pages' static files.

The key is kept in a cookie that scripts cannot read. Only the console heeds it: the API's own routes never do.
"""

from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response

from betahat.api.problems import ProblemError
from betahat.console.rendering import ASSETS, address, console_address
from betahat.console.visit import COOKIE, ApiCall, VisitDep, redirect
from betahat.errors import NotFoundError
from betahat_models.core.errors import quote

router = APIRouter()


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
