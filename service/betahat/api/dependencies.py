"""What endpoints declare in their signatures: a key, a body, the service, and the parts of their paths."""

import functools
import typing
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Path, Request, Security, params
from fastapi.security import HTTPBearer

from betahat.api.bodies import RequestBody
from betahat.api.options import query_pairs, typed_options
from betahat.api.schemas.base import RequestModel
from betahat.operations.access import Access, Scope
from betahat.operations.service import Service

ABOUT_REF = "`name`, `name:3`, `name@alias` or `name@latest`."


class Admission(HTTPBearer):
    """Checks a request's key and its query, and gives its body, which is yet to be received.

    It is one dependency rather than three, since FastAPI takes a fifteenth of a prediction's time to solve each.
    """

    def __init__(self, scopes: tuple[Scope, ...], schema: type[RequestModel] | None = None) -> None:
        super().__init__(scheme_name="key", description="From `betahat keys create`.", auto_error=False)
        self._scopes = scopes
        self.schema = schema

    async def __call__(self, request: Request) -> RequestBody:  # type: ignore[override]
        scope = request.scope
        state = scope["app"].state  # Its items are read several times as fast as its attributes.
        access: Access = state["access"]
        if not access.is_open:
            credentials = await super().__call__(request)
            key = access.authorise(None if credentials is None else credentials.credentials.strip(), self._scopes)
            scope["auth"] = None if key is None else key.scopes
        schema = self.schema or request_model(scope["route"].endpoint)
        if scope["query_string"]:
            _check_options(scope["query_string"], schema)
        return RequestBody(request, schema, state["service"].settings)


def needs(*scopes: Scope) -> list[params.Depends]:
    """Declare, as a route's `dependencies`, that it has no body and needs a key with any one of these scopes."""
    return [Security(Admission(scopes), scopes=scopes)]


def takes(schema: type[RequestModel], *scopes: Scope) -> params.Security:
    """Declare an endpoint's body, and the scopes that may send it. `schema` says what it and the query may hold."""
    # With no `scope`, FastAPI would work one out for each request.
    return params.Security(Admission(scopes, schema), scopes=scopes, scope="function")


@functools.lru_cache(64)
def _check_options(query: bytes, schema: type[RequestModel]) -> None:
    """Refuse an option that is unknown or has two values. FastAPI would pass over the one, and take the last value."""
    typed_options(query_pairs(query), schema)


def body_model(endpoint: Callable[..., Any]) -> type[RequestModel] | None:
    """Find the model of the body that an endpoint's signature declares."""
    dependencies = (getattr(mark, "dependency", None) for _, mark in _annotated_parameters(endpoint))
    return next((each.schema for each in dependencies if isinstance(each, Admission)), None)


@functools.cache
def request_model(endpoint: Callable[..., Any]) -> type[RequestModel]:
    """Find the model of the options that an endpoint's signature declares, as its body or its query."""
    kinds = (kind for kind, _ in _annotated_parameters(endpoint) if isinstance(kind, type))
    return body_model(endpoint) or next((kind for kind in kinds if issubclass(kind, RequestModel)), RequestModel)


def _annotated_parameters(endpoint: Callable[..., Any]) -> list[tuple[Any, ...]]:
    hints = typing.get_type_hints(endpoint, include_extras=True).values()
    return [typing.get_args(hint)[:2] for hint in hints if typing.get_origin(hint) is typing.Annotated]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


READ = needs(Scope.PREDICT, Scope.FIT)
"""For the routes that only read, which any key may call."""
ServiceDep = Annotated[Service, Depends(_service)]
ModelRef = Annotated[str, Path(description=ABOUT_REF, examples=["churn"])]
ModelName = Annotated[str, Path(description="A model's name.", examples=["churn"])]
