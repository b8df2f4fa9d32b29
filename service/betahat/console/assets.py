"""The style sheet, the script and the icon."""

import hashlib
from importlib.resources import files
from typing import NamedTuple

from betahat.console.addresses import address

_MEDIA_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    digest: str


def _read(name: str) -> Asset:
    content = files("betahat.console").joinpath("static", name).read_bytes()
    return Asset(content, _MEDIA_TYPES[name], hashlib.sha256(content).hexdigest()[:12])


ASSETS = {name: _read(name) for name in _MEDIA_TYPES}


def asset_address(name: str) -> str:
    """It changes with the content, so a browser may keep what it finds there for good."""
    return address("static", name, v=ASSETS[name].digest)
