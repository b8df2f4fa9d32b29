"""Model references: `name`, `name:3` and `name@latest`."""

import functools
import re
from dataclasses import dataclass

from betahat.errors import NotFoundError
from betahat_models.errors import OptionError, quote

DEFAULT_NAME = "default"
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_REFERENCE = re.compile(rf"({NAME})(?::([0-9]{{1,9}})|@({NAME}))?")
_NAME_RULE = "a name has up to 64 letters, digits, dots, dashes and underscores, and starts with a letter or digit"


@dataclass(frozen=True)
class Reference:
    name: str
    version: int | None = None
    bare: bool = True
    """Whether it is just a name."""


@functools.lru_cache(maxsize=1024)
def parse_reference(text: str | None) -> Reference:
    match = _REFERENCE.fullmatch(DEFAULT_NAME if text is None else text)
    if match is None:
        detail = f"{quote(text)} is not a model's name, name:version or name@latest; {_NAME_RULE}"
        raise OptionError("invalid_option", detail)
    name, version, alias = match.groups()
    if alias not in (None, "latest"):
        raise NotFoundError("model_not_found", f"the model {quote(name)} has no alias {quote(alias)}")
    return Reference(name, None if version is None else int(version), version is None and alias is None)


def parse_name(text: str | None) -> str:
    if text is not None and not re.fullmatch(NAME, text):
        raise OptionError("invalid_option", f"{quote(text)} must be a model's name, with no version; {_NAME_RULE}")
    return text or DEFAULT_NAME
