"""Aliases, which say what version is live, and the history of their moves."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.concurrency import run_in_threadpool

from betahat.api.bodies import RequestBody
from betahat.api.decoding import decode_options
from betahat.api.dependencies import READ, ModelName, ServiceDep, needs, takes
from betahat.api.responses import JSONAnswer
from betahat.api.schemas.queries import PageQuery
from betahat.api.schemas.requests import AliasRequest, RollbackRequest
from betahat.api.schemas.resources import Alias, AliasHistory, AliasList
from betahat.operations import catalogue
from betahat.operations.access import Scope
from betahat_models.core.errors import OptionError

router = APIRouter(prefix="/models/{name}/aliases", tags=["Releases"])

AliasBody = Annotated[RequestBody, takes(AliasRequest, Scope.ADMIN)]
RollbackBody = Annotated[RequestBody, takes(RollbackRequest, Scope.ADMIN)]
AliasName = Annotated[
    str, Path(description="Such as `production`, for which a bare name then stands.", examples=["staging"])
]


@router.get("", summary="List a model's aliases", response_model=AliasList, dependencies=READ)
def list_aliases(name: ModelName, service: ServiceDep) -> Response:
    return JSONAnswer(catalogue.aliases(service, name))


@router.put("/{alias}", summary="Point an alias at a version", response_model=Alias)
async def set_alias(name: ModelName, alias: AliasName, body: AliasBody, service: ServiceDep) -> Response:
    options = await _options(body)
    if "version" not in options:
        raise OptionError("missing_option", 'say which version the alias is to point at, as in {"version": 3}')
    version, expected = options["version"], options.get("expected_version")
    return JSONAnswer(await run_in_threadpool(catalogue.set_alias, service, name, alias, version, expected))


@router.get(
    "/{alias}", summary="Get an alias, with the history of its moves", response_model=AliasHistory, dependencies=READ
)
def get_alias(name: ModelName, alias: AliasName, page: Annotated[PageQuery, Query()], service: ServiceDep) -> Response:
    return JSONAnswer(catalogue.history(service, name, alias, page.limit, page.offset))


@router.delete(
    "/{alias}", summary="Delete an alias", status_code=204, response_class=Response, dependencies=needs(Scope.ADMIN)
)
def delete_alias(name: ModelName, alias: AliasName, service: ServiceDep) -> None:
    catalogue.delete_alias(service, name, alias)


@router.post("/{alias}/rollback", summary="Undo an alias's last move", response_model=Alias)
async def roll_back_alias(name: ModelName, alias: AliasName, body: RollbackBody, service: ServiceDep) -> Response:
    expected = (await _options(body)).get("expected_version")
    return JSONAnswer(await run_in_threadpool(catalogue.roll_back, service, name, alias, expected))


async def _options(body: RequestBody) -> dict[str, Any]:
    async with body:
        return await asyncio.to_thread(decode_options, await body.receive(), body.schema)
