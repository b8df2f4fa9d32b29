"""Keeping API keys and feature values out of the access log, even when a caller puts them in the URL by mistake."""

import functools
import logging

from betahat.api.routes import ROUTES
from betahat.logs import KEY, without_keys
from betahat_models.options import LISTABLE_ROLES


def hide_secrets(record: logging.LogRecord) -> bool:
    """A logging filter. A key's id stays, so that it can be revoked."""
    if isinstance(record.args, tuple):
        record.args = tuple(_hidden(part) if isinstance(part, str) else part for part in record.args)
    return True


def _hidden(target: str) -> str:
    path, mark, query = target.partition("?")
    return without_keys(path + mark + "&".join(map(_parameter, query.split("&"))))


def _parameter(parameter: str) -> str:
    name, _, value = parameter.partition("=")
    if not parameter or name in _options() or KEY.fullmatch(value):
        return parameter
    return f"{name}=..." if name.isidentifier() and value else "..."


@functools.cache
def _options() -> frozenset[str]:
    return frozenset(name for route in ROUTES for name in route.request.annotations) - LISTABLE_ROLES
