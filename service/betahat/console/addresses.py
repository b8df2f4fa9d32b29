"""Where the pages are."""

import re
from typing import Any
from urllib.parse import quote

from betahat.console.asking import query_of

_OWN = re.compile(r"/console/[\w.~/:@%?=&+-]{0,2000}", re.ASCII)


def address(*parts: object, **query: Any) -> str:
    path = "/".join(["/console", *(quote(str(part), safe=":@") for part in parts)]) if parts else "/"
    return f"{path}?{text}" if (text := query_of(query)) else path


def reference(named: dict[str, Any]) -> str:
    """To the very version that an answer names, wherever aliases move meanwhile."""
    return f"{named['model']}:{named['version']}"


def own_address(text: str | None) -> str:
    """An address that came with a request, if it is the console's, and otherwise the first page."""
    return text if text is not None and _OWN.fullmatch(text) else "/"
