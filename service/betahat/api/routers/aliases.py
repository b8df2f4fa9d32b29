"""Aliases, which say what version is live, with the history of their moves; and a model's shadow."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.concurrency import run_in_threadpool

from betahat.api.bodies import RequestBody
from betahat.api.decoding import decode_options
from betahat.api.dependencies import READ, ModelName, ServiceDep, needs, takes
from betahat.api.responses import JSONAnswer
from betahat.api.schemas.queries import AliasDeletion, PageQuery, ShadowDeletion
from betahat.api.schemas.requests import AliasRequest, RollbackRequest, ShadowRequest
from betahat.api.schemas.resources import Alias, AliasHistory, AliasList, Shadow
from betahat.operations import catalogue, shadows
from betahat.operations.access import Scope
from betahat_models.core.errors import OptionError

router = APIRouter(prefix="/models/{name}", tags=["Releases"])

AliasBody = Annotated[RequestBody, takes(AliasRequest, Scope.ADMIN)]
RollbackBody = Annotated[RequestBody, takes(RollbackRequest, Scope.ADMIN)]
ShadowBody = Annotated[RequestBody, takes(ShadowRequest, Scope.ADMIN)]
AliasName = Annotated[
    str, Path(description="Such as `production`, for which a bare name then stands.", examples=["staging"])
]


@router.get("/aliases", summary="List a model's aliases and its shadow", response_model=AliasList, dependencies=READ)
def list_aliases(name: ModelName, service: ServiceDep) -> Response:
    return JSONAnswer(catalogue.aliases(service, name) | {"shadow": shadows.describe(service, name)})


@router.put("/aliases/{alias}", summary="Point an alias at a version", response_model=Alias)
async def set_alias(name: ModelName, alias: AliasName, body: AliasBody, service: ServiceDep) -> Response:
    options = await _options(body)
    if "version" not in options:
        raise OptionError("missing_option", 'say which version the alias is to point at, as in {"version": 3}')
    version, expected = options["version"], options.get("expected_version")
    return JSONAnswer(await run_in_threadpool(catalogue.set_alias, service, name, alias, version, expected))


@router.get(
    "/aliases/{alias}",
    summary="Get an alias, with the history of its moves",
    response_model=AliasHistory,
    dependencies=READ,
)
def get_alias(name: ModelName, alias: AliasName, page: Annotated[PageQuery, Query()], service: ServiceDep) -> Response:
    return JSONAnswer(catalogue.history(service, name, alias, page.limit, page.offset))


@router.delete(
    "/aliases/{alias}",
    summary="Delete an alias",
    status_code=204,
    response_class=Response,
    dependencies=needs(Scope.ADMIN),
)
def delete_alias(
    name: ModelName, alias: AliasName, query: Annotated[AliasDeletion, Query()], service: ServiceDep
) -> None:
    catalogue.delete_alias(service, name, alias, query.expected_version, query.expected_live)


@router.post("/aliases/{alias}/rollback", summary="Undo an alias's last move", response_model=Alias)
async def roll_back_alias(name: ModelName, alias: AliasName, body: RollbackBody, service: ServiceDep) -> Response:
    options = await _options(body)
    version, expected = options.get("version"), options.get("expected_version")
    return JSONAnswer(await run_in_threadpool(catalogue.roll_back, service, name, alias, version, expected))


@router.put("/shadow", summary="Have a second version score the recorded calls", response_model=Shadow)
async def set_shadow(name: ModelName, body: ShadowBody, service: ServiceDep) -> Response:
    options = await _options(body)
    if "version" not in options:
        raise OptionError("missing_option", 'say which version is to be the shadow, as in {"version": 3}')
    version, expected = options["version"], options.get("expected_version")
    return JSONAnswer(await run_in_threadpool(shadows.set_shadow, service, name, version, expected))


@router.get("/shadow", summary="Get a model's shadow, with its counts", response_model=Shadow, dependencies=READ)
def get_shadow(name: ModelName, service: ServiceDep) -> Response:
    return JSONAnswer(shadows.get_shadow(service, name))


@router.delete(
    "/shadow", summary="Remove a shadow", status_code=204, response_class=Response, dependencies=needs(Scope.ADMIN)
)
def delete_shadow(name: ModelName, query: Annotated[ShadowDeletion, Query()], service: ServiceDep) -> None:
    shadows.delete_shadow(service, name, query.expected_version)


async def _options(body: RequestBody) -> dict[str, Any]:
    async with body:
        return await asyncio.to_thread(decode_options, await body.receive(), body.schema)
