"""A call to the HTTP API from inside the process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from starlette.types import Message, Receive

from betahat.api.dispatch import Dispatcher
from betahat.api.messages import Reply, as_json
from betahat.api.route import Route
from betahat.api.routes import ROUTES
from betahat_models.tables import cell_text

_BY_ADDRESS = {f"{route.method} {route.path}": route for route in ROUTES}


@dataclass(frozen=True)
class Ask:
    address: str
    """The method and the pattern of a route, as in `GET /models/{ref}`."""
    path: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, Any] = field(default_factory=dict)
    json: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def route(self) -> Route:
        return _BY_ADDRESS[self.address]

    @property
    def query_string(self) -> str:
        return query_of(self.query)

    @property
    def target(self) -> str:
        path = self.route.path.format_map({name: quote(value, safe=":@") for name, value in self.path.items()})
        return f"{path}?{self.query_string}" if self.query_string else path


def query_of(options: Mapping[str, Any]) -> str:
    """A list is repeated. What is None or empty is left out."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    pairs = [(name, cell_text(item)) for name, items in lists.items() for item in items if item not in (None, "")]
    return urlencode(pairs, safe=":@/", quote_via=quote)


class RefusedError(Exception):
    """The API answered with a problem report."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.status)
        self.problem: dict[str, Any] = orjson.loads(reply.content)
        self.headers = {name: value for name, value in reply.headers.items() if name in ("allow", "retry-after")}


async def answer_to(
    ask: Ask, dispatcher: Dispatcher, key: str | None, receive: Receive, passing: bool = False
) -> Reply:
    """The body is the ask's JSON or, when `passing`, what `receive` gives. That also tells if the visitor hangs up."""
    headers = {**ask.headers, **({} if key is None else {"authorization": f"Bearer {key}"})}
    scope = {
        "type": "http",
        "method": ask.route.method,
        "path": ask.route.path,
        "path_params": dict(ask.path),
        "query_string": ask.query_string.encode(),
        "headers": [(name.lower().encode(), value.encode(errors="replace")) for name, value in headers.items()],
    }
    unsent = [] if passing else [{"type": "http.request", "body": b"" if ask.json is None else as_json(ask.json)}]
    sent: list[Message] = []

    async def give() -> Message:
        return unsent.pop() if unsent else await receive()

    async def take(message: Message) -> None:
        sent.append(message)

    await dispatcher(ask.route, scope, give, take)
    start, *parts = sent
    named = {name.decode(): value.decode("latin-1") for name, value in start["headers"]}
    reply = Reply(b"".join(part["body"] for part in parts), named.pop("content-type", None), start["status"], named)
    if reply.status >= 400:
        raise RefusedError(reply)
    return reply
