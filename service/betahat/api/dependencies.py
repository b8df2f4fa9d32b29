"""What endpoints declare in their signatures: the key that they need, the service, and the parts of their paths."""

from typing import Annotated

from fastapi import Depends, Path, Request, Security, params
from fastapi.security import HTTPBearer, SecurityScopes

from betahat.api.bodies import request_model
from betahat.api.options import query_pairs, typed_options
from betahat.api.workers import Workers
from betahat.operations.access import Access, Scope
from betahat.operations.service import Service

ABOUT_REF = "`name`, `name:3`, `name@alias` or `name@latest`."


class ApiKey(HTTPBearer):
    """Lets a request in if its key has any one of the route's scopes, or if the service asks for no key."""

    async def __call__(self, request: Request, wanted: SecurityScopes) -> None:  # type: ignore[override]
        access: Access = request.app.state.access
        if not access.is_open:
            credentials = await super().__call__(request)
            secret = None if credentials is None else credentials.credentials.strip()
            key = access.authorise(secret, tuple(map(Scope, wanted.scopes)))
            request.scope["auth"] = None if key is None else key.scopes


api_key = ApiKey(scheme_name="key", description="From `betahat keys create`.", auto_error=False)


async def check_query(request: Request) -> None:
    """Refuse an option that is unknown or has two values. FastAPI would pass over the one, and take the last value."""
    if query := request.scope["query_string"]:
        typed_options(query_pairs(query), request_model(request.scope["route"].endpoint))


def needs(*scopes: Scope) -> list[params.Depends]:
    """A route's `dependencies`: a key with one of these scopes, and then a query that the route understands."""
    return [Security(api_key, scopes=[scope.value for scope in scopes]), Depends(check_query)]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _workers(request: Request) -> Workers:
    workers: Workers = request.app.state.workers
    return workers


ServiceDep = Annotated[Service, Depends(_service)]
WorkersDep = Annotated[Workers, Depends(_workers)]
ModelRef = Annotated[str, Path(description=ABOUT_REF, examples=["churn"])]
ModelName = Annotated[str, Path(description="A model's name.", examples=["churn"])]
