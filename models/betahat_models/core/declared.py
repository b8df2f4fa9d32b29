"""How an option is declared, with its type, range and help, and how a value is checked against that."""

import functools
import numbers
import operator
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import starmap
from types import UnionType
from typing import Any, Literal, Self, TypeVar

import numpy as np

from betahat_models.core.errors import OptionError, listed, quote, suggestion

T = TypeVar("T")

_BOUNDS = {
    "ge": ("at least", operator.ge),
    "gt": ("above", operator.gt),
    "le": ("at most", operator.le),
    "lt": ("below", operator.lt),
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a list for each name"}


def option(default: T, about: str, **bounds: float) -> T:
    """Declare an option. `bounds` are any of ge, gt, le and lt."""
    return field(default=default, metadata={"about": about, "bounds": bounds})


def role(about: str) -> Any:
    """Declare an option that gives a column a role, so that it is no feature.

    Text names the column. A list, where the option's type allows one, has a value for each row.
    """
    return field(default=None, metadata={"about": about, "bounds": {}, "is_role": True})


def columns(about: str, *types: str, words: tuple[str, ...] = ()) -> Any:
    """Declare an option that lists columns of these `types`, or else is one of some `words`, such as `all`."""
    return field(default=None, metadata={"about": about, "bounds": {}, "types": types, "words": words})


def conflict(detail: str) -> OptionError:
    return OptionError("conflicting_option", detail)


def unknown_option(name: str, known: typing.Iterable[str]) -> OptionError:
    nearest = suggestion(name.lower(), known, least_likeness=0.7)  # Two slips in seven letters are as alike.
    return OptionError("unknown_option", f"there is no option {quote(name)}{nearest}")


@dataclass(frozen=True)
class Options:
    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Build and check options from their names and values. None stands for an option's default."""
        for name in given:
            if name not in cls.annotations():
                raise unknown_option(name, cls.annotations())
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
        for name, declared in cls.__dataclass_fields__.items():
            if plain.get(name) is not None:
                _check(name, plain[name], cls.annotations()[name], declared.metadata["bounds"])
        options = cls(**{name: value for name, value in plain.items() if value is not None})
        options.check()
        return options

    def check(self) -> None:
        """Refuse combinations that make no sense."""

    @property
    def role_columns(self) -> dict[str, str]:
        """The name of the column of each role that was given one."""
        return {name: given for name in self.roles() if isinstance(given := getattr(self, name), str)}

    @property
    def role_lists(self) -> dict[str, Any]:
        """The values of each role that was given one for every row."""
        return {name: given for name in self.roles() if not isinstance(given := getattr(self, name), str | None)}

    @classmethod
    @functools.cache
    def roles(cls) -> tuple[str, ...]:
        """The options that were declared with `role`."""
        return tuple(name for name, declared in cls.__dataclass_fields__.items() if declared.metadata.get("is_role"))

    @classmethod
    @functools.cache
    def annotations(cls) -> dict[str, Any]:
        return typing.get_type_hints(cls)


def _check(name: str, value: Any, annotation: Any, bounds: Mapping[str, float]) -> None:
    if not _accepts(annotation, value):
        raise OptionError("invalid_option", f"{name} must be {describe(annotation)}, not {quote(value)}")
    for kind, bound in bounds.items():
        words, holds = _BOUNDS[kind]
        if isinstance(value, numbers.Real) and not holds(value, bound):
            raise OptionError("invalid_option", f"{name} must be {words} {bound:g}, not {quote(value)}")


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, without None."""
    union = typing.get_origin(annotation) in (UnionType, typing.Union)
    return tuple(kind for kind in (typing.get_args(annotation) if union else (annotation,)) if kind is not type(None))


@functools.cache
def _kinds(annotation: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    return [(typing.get_origin(kind) or kind, typing.get_args(kind)) for kind in alternatives(annotation)]


def _accepts(annotation: Any, value: Any) -> bool:
    def fits(kind: Any, arguments: tuple[Any, ...]) -> bool:
        if kind is Literal:
            return isinstance(value, str) and value in arguments
        if kind is list:
            # A long list of cells is checked where it is read, which can name the row.
            is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
            return is_list and (arguments != (str,) or all(isinstance(item, str) for item in value))
        if isinstance(value, bool) or kind is bool:
            return isinstance(value, bool) and kind is bool
        if kind is float:
            return isinstance(value, int | float) and abs(value) < 1e300  # NaN fails this too.
        return isinstance(value, kind)

    return any(starmap(fits, _kinds(annotation)))


def describe(annotation: Any) -> str:
    """What a value of this type is, in words."""

    def words(kind: Any) -> str:
        if typing.get_origin(kind) is Literal:
            choices = typing.get_args(kind)
            return ("one of " if len(choices) > 1 else "") + listed(choices, 20)
        if typing.get_origin(kind) is list:
            return "a list of names" if typing.get_args(kind) == (str,) else "a list"
        return _KINDS[typing.get_origin(kind) or kind]

    return " or ".join(words(kind) for kind in alternatives(annotation))
