"""Model references: `name`, `name:3`, `name@alias` and `name@latest`."""

import functools
import re
from typing import NamedTuple

from betahat.store.versions import LATEST
from betahat_models.core.errors import OptionError, quote

DEFAULT_NAME = "default"
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_REFERENCE = re.compile(rf"({NAME})(?::([0-9]{{1,9}})|@({NAME}))?")
_NAME_RULE = "a name has up to 64 letters, digits, dots, dashes and underscores, and starts with a letter or digit"


class Reference(NamedTuple):
    name: str
    version: int | None = None
    alias: str | None = None

    @property
    def bare(self) -> bool:
        """Whether it is just a name."""
        return self.version is None and self.alias is None


@functools.lru_cache(maxsize=1024)
def parse_reference(text: str | None) -> Reference:
    match = _REFERENCE.fullmatch(DEFAULT_NAME if text is None else text)
    if match is None:
        detail = f"{quote(text)} is not a model's name, name:version or name@alias; {_NAME_RULE}"
        raise OptionError("invalid_option", detail)
    name, version, alias = match.groups()
    return Reference(name, None if version is None else int(version), alias)


def parse_name(text: str | None) -> str:
    if text is not None and not re.fullmatch(NAME, text):
        raise OptionError("invalid_option", f"{quote(text)} must be a model's name, with no version; {_NAME_RULE}")
    return text or DEFAULT_NAME


def parse_alias(text: str) -> str:
    if not re.fullmatch(NAME, text):
        raise OptionError("invalid_option", f"{quote(text)} cannot be an alias; {_NAME_RULE}")
    if text == LATEST:
        raise OptionError("invalid_option", f"{quote(text)} always stands for the newest version; choose another alias")
    return text
