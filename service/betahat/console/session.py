"""Signing in and out, and keeping other sites' pages from using a browser that is signed in.

The key is kept in a cookie that scripts cannot read. Only the console heeds it: the API's own routes never do.
"""

from dataclasses import replace
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from betahat.console.addresses import address, own_address
from betahat.console.asking import Ask, RefusedError
from betahat.console.visit import COOKIE, Visit, redirect
from betahat.errors import ForbiddenError


def check_origin(request: Request) -> None:
    """A page cannot forge either header. Browsers send the first only over TLS and to loopback."""
    if (site := request.headers.get("sec-fetch-site")) is not None:
        is_own = site == "same-origin"
    else:
        host = request.headers.get("origin", "").lower().partition("://")[2]
        is_own = bool(host) and host == request.headers.get("host", "").lower()
    if not is_own:
        raise ForbiddenError("foreign_origin", "the console takes forms from its own pages only; nothing was changed")


def to_sign_in(request: Request) -> Response:
    """Afterwards the visitor comes back to this page, or to the one whose form this was."""
    if request.method == "POST":
        try:
            _, _, path, query, _ = urlsplit(request.headers.get("referer", ""))
        except ValueError:
            path = query = ""
    else:
        path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    here = own_address(f"{path}?{query}" if query else path)
    return redirect(address("sign-in", next=None if here == "/" else here))


async def sign_in_form(visit: Visit) -> Response:
    after = own_address(visit.request.query_params.get("next"))
    if visit.access.is_open or visit.key is not None:
        return redirect(after)
    return await visit.page("sign_in.html", after=after, lapsed=visit.secret is not None)


async def sign_in(visit: Visit) -> Response:
    fields = await visit.fields()
    secret, after = fields.get("key", "").strip(), own_address(fields.get("next"))
    if visit.access.is_open:
        return redirect(after)
    try:
        await replace(visit, secret=secret).call(Ask("GET /models", query={"limit": 1}))
    except RefusedError as refusal:
        return await visit.page("sign_in.html", refusal.problem, after=after, lapsed=False)
    response = redirect(after)
    response.set_cookie(COOKIE, secret, httponly=True, samesite="lax", secure=visit.is_secure)
    return response


async def sign_out(visit: Visit) -> Response:
    response = redirect(address("sign-in"))
    response.delete_cookie(COOKIE, httponly=True, secure=visit.is_secure)
    return response
