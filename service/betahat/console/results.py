"""What a form led to, kept so that its page is reached by GET, on any replica. Back and a reload then send nothing.

The address holds only a random id, so no row reaches a log or a browser's history.
"""

import asyncio
import re
import secrets
from typing import Any
from urllib.parse import unquote

import orjson
from fastapi import Response

from betahat.console.visit import Visit, redirect
from betahat.errors import UnauthenticatedError

_TOKEN = re.compile(r"[0-9a-f]{32}")


async def keep(visit: Visit, address: str, file: bytes = b"", /, **result: Any) -> Response:
    """Keep a result, or a refusal with what was typed, and send the visitor to the page at `address` to see it."""
    path, _, query = address.partition("?")
    document = orjson.dumps({"path": unquote(path), "result": result})
    stored = await asyncio.to_thread(visit.service.results.put, owner(visit), document, file)
    return redirect(f"{path}?{query}{'&' * bool(query)}result={stored}")


async def kept(visit: Visit, page: str | None = None) -> dict[str, Any]:
    """Get the result that the address names, if it names one.

    One of another key is as good as `expired`, and so is one of another `page`, which by default is this one.
    """
    if "result" not in visit.request.query_params:
        return {}
    document = await asyncio.to_thread(visit.service.results.document, owner(visit), named(visit))
    stored = orjson.loads(document or b"{}")
    path = visit.request.scope["path"] if page is None else unquote(page)
    return dict(stored["result"]) if stored.get("path") == path else {"expired": True}


def named(visit: Visit, parameter: str = "result") -> str:
    """Get the id or the token that the address has, or else nothing."""
    token = visit.request.query_params.get(parameter, "")
    return token if _TOKEN.fullmatch(token) else ""


def owner(visit: Visit) -> str:
    """Name whose results these are: the key's, or everyone's where the service asks for none."""
    if visit.access.is_open:
        return ""
    if visit.key is None:
        raise UnauthenticatedError("unauthenticated", "this API key is not known, or has been revoked")
    return visit.key.id


def once(visit: Visit) -> dict[str, str]:
    """Make the header under which a form that is sent twice counts once, from the token in its address."""
    return {"Idempotency-Key": f"console {named(visit, 'once') or secrets.token_hex(16)}"}
