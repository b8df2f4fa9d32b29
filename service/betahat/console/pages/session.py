"""Signing in and out.

The key is kept in a cookie that scripts cannot read. Only the console heeds it: the API's own routes never do.
"""

from dataclasses import replace
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response

from betahat.api.problems import ProblemError
from betahat.console.addresses import address, own_address
from betahat.console.api_calls import ApiCall
from betahat.console.visit import COOKIE, VisitDep, redirect

router = APIRouter(prefix="/console")


def to_sign_in(request: Request) -> Response:
    """Send a visitor to sign in, and afterwards back to this page, or to the one whose form this was."""
    if request.method == "POST":
        try:
            _, _, path, query, _ = urlsplit(request.headers.get("referer", ""))
        except ValueError:
            path = query = ""
    else:
        path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    here = own_address(f"{path}?{query}" if query else path)
    return redirect(address("sign-in", next=None if here == "/" else here))


@router.get("/sign-in")
async def sign_in_form(visit: VisitDep) -> Response:
    after = own_address(visit.request.query_params.get("next"))
    if visit.access.is_open or visit.key is not None:
        return redirect(after)
    return await visit.page("sign_in.html", after=after, lapsed=visit.secret is not None)


@router.post("/sign-in")
async def sign_in(visit: VisitDep) -> Response:
    fields = await visit.fields()
    secret, after = fields.get("key", "").strip(), own_address(fields.get("next"))
    if visit.access.is_open:
        return redirect(after)
    try:
        await replace(visit, secret=secret).call(ApiCall("GET /models", query={"limit": 1}))
    except ProblemError as refusal:
        return await visit.page("sign_in.html", refusal.report, after=after, lapsed=False)
    response = redirect(after)
    response.set_cookie(COOKIE, secret, httponly=True, samesite="lax", secure=visit.is_secure)
    return response


@router.post("/sign-out")
async def sign_out(visit: VisitDep) -> Response:
    response = redirect(address("sign-in"))
    response.delete_cookie(COOKIE, httponly=True, secure=visit.is_secure)
    return response
