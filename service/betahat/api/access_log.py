"""Keeping API keys and feature values out of the access log, even when a caller puts them in the URL by mistake."""

import logging
from collections.abc import Iterable

from fastapi.routing import APIRoute

from betahat.api.dependencies import request_model
from betahat.logs import KEY, without_keys
from betahat_models.options import LISTABLE_ROLES


class HideSecrets(logging.Filter):
    """Leaves only the values of the routes' options in a query. A key's id stays, so that it can be revoked."""

    def __init__(self, routes: Iterable[APIRoute]) -> None:
        super().__init__()
        options = {name for route in routes for name in request_model(route.endpoint).option_types()}
        self._shown = options - LISTABLE_ROLES  # These may give a value for each row.

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            record.args = tuple(self._target(part) if isinstance(part, str) else part for part in record.args)
        return True

    def _target(self, target: str) -> str:
        path, mark, query = target.partition("?")
        return without_keys(path + mark + "&".join(map(self._parameter, query.split("&"))))

    def _parameter(self, parameter: str) -> str:
        name, _, value = parameter.partition("=")
        if not parameter or name in self._shown or KEY.fullmatch(value):
            return parameter
        return f"{name}=..." if name.isidentifier() and value else "..."
