"""What is not laid out by the console: its own assets, and the API's plots, report and downloads."""

from starlette.responses import Response

from betahat.console.asking import Ask
from betahat.console.assets import ASSETS
from betahat.console.visit import Visit
from betahat.errors import NotFoundError
from betahat_models.core.errors import quote

_RELAYED = ("content-disposition", "content-security-policy")


async def asset(visit: Visit, name: str) -> Response:
    if (found := ASSETS.get(name)) is None:
        raise NotFoundError("route_not_found", f"the console has no file {quote(name)}")
    # During an upgrade, another replica's page may ask for another release's file.
    is_lasting = visit.request.query_params.get("v") == found.digest
    headers = {"cache-control": "max-age=31536000, immutable"} if is_lasting else {}
    return Response(found.content, headers=headers, media_type=found.media_type)


async def plot(visit: Visit, ref: str, plot: str) -> Response:
    query = {name: visit.request.query_params.getlist(name) for name in visit.request.query_params}
    return await _relayed(visit, Ask("GET /models/{ref}/plots/{plot}.svg", {"ref": ref, "plot": plot}, query))


async def report(visit: Visit, ref: str) -> Response:
    return await _relayed(visit, Ask("GET /models/{ref}/report", {"ref": ref}))


async def download(visit: Visit, ref: str, kind: str) -> Response:
    return await _relayed(visit, download_of(ref, kind))


def download_of(ref: str, kind: str) -> Ask:
    if kind == "artifact":
        return Ask("GET /models/{ref}/artifact", {"ref": ref})
    return Ask("GET /models/{ref}/export", {"ref": ref}, {"format": kind})


async def _relayed(visit: Visit, ask: Ask) -> Response:
    reply = await visit.call(ask)
    headers = {name: value for name, value in reply.headers.items() if name in _RELAYED}
    return Response(reply.content, headers=headers, media_type=reply.media_type)
