"""The routes that move aliases and tell their history."""

from typing import TypeVar

import orjson

from betahat.api.decoding import Decoded
from betahat.api.messages import Call, Reply, as_json
from betahat.api.route import ADMIN, READ, Place, Route
from betahat.api.schemas.aliases import (
    ROLLBACK,
    SET_ALIAS,
    Alias,
    AliasHistory,
    AliasList,
    AliasOptions,
    RollbackOptions,
)
from betahat.api.schemas.requests import PAGE, PageOptions
from betahat.api.text_options import given_twice
from betahat.formats import UnreadableError
from betahat.operations import catalogue
from betahat.operations.service import Service
from betahat_models.core.errors import OptionError
from betahat_models.options import Options

T = TypeVar("T", bound=Options)


def list_aliases(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(as_json(catalogue.aliases(service, call.path["name"])))


def get_alias(service: Service, call: Call, request: Decoded) -> Reply:
    page = request.options(PageOptions)
    return Reply(as_json(catalogue.history(service, call.path["name"], call.path["alias"], page.limit, page.offset)))


def set_alias(service: Service, call: Call, request: Decoded) -> Reply:
    options, name, alias = _options(request, AliasOptions), call.path["name"], call.path["alias"]
    if options.version is None:
        raise OptionError("missing_option", 'say which version the alias is to point at, as in {"version": 3}')
    return Reply(as_json(catalogue.set_alias(service, name, alias, options.version, options.expected_version)))


def roll_back_alias(service: Service, call: Call, request: Decoded) -> Reply:
    expected = _options(request, RollbackOptions).expected_version
    return Reply(as_json(catalogue.roll_back(service, call.path["name"], call.path["alias"], expected)))


def delete_alias(service: Service, call: Call, request: Decoded) -> Reply:
    catalogue.delete_alias(service, call.path["name"], call.path["alias"])
    return Reply(media_type=None, status=204)


def _options(request: Decoded, kind: type[T]) -> T:
    """From the query or a form, and from a JSON body. Decoding leaves that unread where a route takes no data."""
    try:
        sent = orjson.loads(request.file or b"{}") if isinstance(request.file, bytes) else None
    except orjson.JSONDecodeError:
        sent = None
    if not isinstance(sent, dict):
        raise UnreadableError("unreadable", "the body must be a small JSON object of options")
    sent = {name: value for name, value in sent.items() if value is not None}
    for name in sent.keys() & request.given.keys():
        if sent[name] != request.given[name]:
            raise given_twice(name, request.given[name], sent[name])
    return kind.of(request.given | sent)


_PATH, _SHOWN = "/models/{name}/aliases/{alias}", {"alias": "staging"}

# fmt: off
ROUTES = (
    Route("GET", "/models/{name}/aliases", list_aliases, "List a model's aliases",
          READ, Place.THREAD, answers=(AliasList,), tag="Releases"),
    Route("PUT", _PATH, set_alias, "Point an alias at a version",
          ADMIN, Place.THREAD, SET_ALIAS, (Alias,), tag="Releases", parameters=_SHOWN,
          body=SET_ALIAS.model, examples={"The first version": {"version": 1}}),
    Route("GET", _PATH, get_alias, "Get an alias, with the history of its moves",
          READ, Place.THREAD, PAGE, (AliasHistory,), tag="Releases", parameters=_SHOWN),
    Route("DELETE", _PATH, delete_alias, "Delete an alias",
          ADMIN, Place.THREAD, status=204, tag="Releases", parameters=_SHOWN),
    Route("POST", f"{_PATH}/rollback", roll_back_alias, "Undo an alias's last move",
          ADMIN, Place.THREAD, ROLLBACK, (Alias,), tag="Releases", parameters=_SHOWN,
          body=ROLLBACK.model, examples={"Whatever it points at": {}}),
)
# fmt: on
