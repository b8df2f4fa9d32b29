"""Where the pages are, and the style sheet, the script and the icon."""

import hashlib
import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from betahat_models.tables import cell_text

_OWN = re.compile(r"/console/[\w.~/:@%?=&+-]{0,2000}", re.ASCII)
_MEDIA_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    digest: str


def _read(name: str) -> Asset:
    content = files("betahat.console").joinpath("static", name).read_bytes()
    return Asset(content, _MEDIA_TYPES[name], hashlib.sha256(content).hexdigest()[:12])


ASSETS = {name: _read(name) for name in _MEDIA_TYPES}


def query_of(options: Mapping[str, Any]) -> str:
    """Options as a query. A list is repeated. What is None or empty is left out."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    pairs = [(name, cell_text(item)) for name, items in lists.items() for item in items if item not in (None, "")]
    return urlencode(pairs, safe=":@/", quote_via=quote)


def address(*parts: object, **query: Any) -> str:
    path = "/".join(["/console", *(quote(str(part), safe=":@") for part in parts)]) if parts else "/"
    return f"{path}?{text}" if (text := query_of(query)) else path


def asset_address(name: str) -> str:
    """The address of an asset. It changes with the content, so a browser may keep what it finds there for good."""
    return address("static", name, v=ASSETS[name].digest)


def reference(named: dict[str, Any]) -> str:
    """A reference to the very version that an answer names, wherever aliases move meanwhile."""
    return f"{named['model']}:{named['version']}"


def own_address(text: str | None) -> str:
    """An address that came with a request, if it is the console's, and otherwise the first page."""
    return text if text is not None and _OWN.fullmatch(text) else "/"
