"""What endpoints declare in their signatures: a key, a body, the service, and the parts of their paths."""

import functools
import typing
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Path, Request, Security, params
from fastapi.security import HTTPBearer, SecurityScopes
from pydantic import BaseModel

from betahat.api.bodies import RequestBody
from betahat.api.options import query_pairs, typed_options
from betahat.api.schemas.base import RequestModel
from betahat.operations.access import Access, Scope
from betahat.operations.service import Service

ABOUT_REF = "`name`, `name:3`, `name@alias` or `name@latest`."


class ApiKey(HTTPBearer):
    """Lets a request in if its key has any one of the route's scopes, or if the service asks for no key."""

    def __init__(self) -> None:
        super().__init__(scheme_name="key", description="From `betahat keys create`.", auto_error=False)

    async def __call__(self, request: Request, wanted: SecurityScopes) -> Any:  # type: ignore[override]
        access: Access = request.app.state.access
        if not access.is_open:
            credentials = await super().__call__(request)
            secret = None if credentials is None else credentials.credentials.strip()
            key = access.authorise(secret, tuple(map(Scope, wanted.scopes)))
            request.scope["auth"] = None if key is None else key.scopes


class BodyOf(ApiKey):
    """Gives an endpoint its body, once the key and the query have passed. `schema` says what both may hold.

    It is one dependency rather than three, since each costs a twentieth of a prediction.
    """

    def __init__(self, schema: type[RequestModel], message: type[BaseModel] | None = None) -> None:
        """`message` is the schema of the body alone, where that is another protocol's."""
        super().__init__()
        self.schema = schema
        self.message = message

    async def __call__(self, request: Request, wanted: SecurityScopes) -> RequestBody:  # type: ignore[override]
        await super().__call__(request, wanted)
        _check_options(request.scope["query_string"], self.schema)
        return RequestBody(request, self.schema)


def needs(*scopes: Scope) -> list[params.Depends]:
    """The `dependencies` of a route with no body: a key with one of these scopes, and a query that it understands."""
    return [Security(ApiKey(), scopes=scopes), Depends(_check_query)]


async def _check_query(request: Request) -> None:
    _check_options(request.scope["query_string"], request_model(request.scope["route"].endpoint))


@functools.lru_cache(64)
def _check_options(query: bytes, schema: type[RequestModel]) -> None:
    """Refuse an option that is unknown or has two values. FastAPI would pass over the one, and take the last value."""
    typed_options(query_pairs(query), schema)


@functools.cache
def body_of(endpoint: Callable[..., Any]) -> BodyOf | None:
    """The body that an endpoint's signature declares."""
    dependencies = (getattr(mark, "dependency", None) for _, mark in _annotated_parameters(endpoint))
    return next((each for each in dependencies if isinstance(each, BodyOf)), None)


@functools.cache
def request_model(endpoint: Callable[..., Any]) -> type[RequestModel]:
    """The model of the options that an endpoint's signature declares, as its body or its query."""
    if (body := body_of(endpoint)) is not None:
        return body.schema
    kinds = (kind for kind, _ in _annotated_parameters(endpoint) if isinstance(kind, type))
    return next((kind for kind in kinds if issubclass(kind, RequestModel)), RequestModel)


def _annotated_parameters(endpoint: Callable[..., Any]) -> list[tuple[Any, ...]]:
    hints = typing.get_type_hints(endpoint, include_extras=True).values()
    return [typing.get_args(hint)[:2] for hint in hints if typing.get_origin(hint) is typing.Annotated]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_service)]
ModelRef = Annotated[str, Path(description=ABOUT_REF, examples=["churn"])]
ModelName = Annotated[str, Path(description="A model's name.", examples=["churn"])]
