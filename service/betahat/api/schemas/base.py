"""What all requests and answers are built from."""

import functools
import json
import operator
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from betahat_models.core.declared import Options, alternatives, unknown_option
from betahat_models.core.errors import OptionError, quote

R = TypeVar("R", bound="RequestModel")
T = TypeVar("T", bound=Options)

DATA_FIELDS = ("rows", "X", "y", "probabilities", "logits")
"""The fields of a request that hold a value for each row. All others are options."""
_LARGEST_NUMBER = 1e300
"""The models multiply an option by others, and that must not overflow."""

Interval = Annotated[list[float], Field(min_length=2, max_length=2)]
Source = Literal["cross_validation", "holdout", "request", "outcomes", "training"]


class RequestModel(BaseModel):
    """What a route takes. It is strict, since a lax float takes `true`, `"3"` and NaN."""

    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    option_groups: ClassVar[tuple[type[Options], ...]] = ()
    body_limit: ClassVar[str] = "max_predict_bytes"
    """The setting that bounds the size of the body."""
    message: ClassVar[type[BaseModel] | None] = None
    """The schema of the body, where that is another protocol's."""
    is_previewed: ClassVar[bool] = True
    """Whether a small JSON body is read as rows and options before its job is accepted."""
    body_only: ClassVar[tuple[str, ...]] = ()
    """The fields, beside rows, that no query can hold."""
    hints: ClassVar[Mapping[str, str]] = {}
    """Keys that callers expect to exist, each with what to send instead."""

    @classmethod
    @functools.cache
    def data_fields(cls) -> tuple[str, ...]:
        return tuple(name for name in DATA_FIELDS if name in cls.model_fields)

    @classmethod
    @functools.cache
    def option_types(cls) -> dict[str, Any]:
        hints = typing.get_type_hints(cls)
        types = {name: hints[name] for name in cls.model_fields if name not in DATA_FIELDS}
        return types | {name: kind for group in cls.option_groups for name, kind in group.annotations().items()}

    @classmethod
    def unknown(cls, name: str, known: Iterable[str]) -> OptionError:
        """Make the refusal of a key that the request does not have."""
        if name in cls.hints:
            return OptionError("unknown_option", f"there is no option {quote(name)}; {cls.hints[name]}")
        return unknown_option(name, known)


def with_options(*groups: type[Options]) -> Callable[[type[R]], type[R]]:
    """Give a request a field for each option of these dataclasses, with the type, range and help declared there."""

    def extend(model: type[R]) -> type[R]:
        declared: dict[str, Any] = {
            field.name: _option_field(
                group.annotations()[field.name], field.default, field.metadata["about"], field.metadata["bounds"]
            )
            for group in groups
            for field in fields(group)
            if field.name not in model.model_fields
        }
        extended = create_model(
            model.__name__, __base__=model, __module__=model.__module__, __doc__=model.__doc__, **declared
        )
        extended.option_groups = groups
        return extended

    return extend


def _option_field(annotation: Any, default: Any, about: str, bounds: dict[str, Any]) -> tuple[Any, Any]:
    """Make an option's field. Its default is only described, or Swagger UI would send it as if it had been chosen."""
    numbers = {
        int: Annotated[int, Field(**bounds)],
        float: Annotated[float, Field(**bounds), AfterValidator(_check_magnitude)],
    }
    kinds = [numbers.get(kind, kind) for kind in alternatives(annotation)]
    description = about if default is None else f"{about} By default, `{json.dumps(default)}`."
    return functools.reduce(operator.or_, kinds) | None, Field(None, description=description)


def _check_magnitude(number: float) -> float:
    if abs(number) >= _LARGEST_NUMBER:
        raise ValueError("too large")
    return number


def options_of(group: type[T], given: Mapping[str, Any]) -> T:
    """Pick one group from a validated request's options, and check their combination."""
    declared = group.annotations()
    if declared.keys().isdisjoint(given):
        return cast(T, _defaults(cast(Any, group)))
    options = group(**{name: value for name, value in given.items() if name in declared})
    options.check()
    return options


@functools.cache
def _defaults(group: type[Options]) -> Options:
    return group.of({})


class Answer(BaseModel):
    """What a route gives. Later releases add fields, so the published schemas allow others; our own checks do not."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        json_schema_extra={"additionalProperties": True},
    )


class AboutEvent(Answer):
    """Which event the probabilities are of, where a call can choose."""

    horizon: float | None = Field(None, description="Of a survival model: the event comes by this time.")
    above: int | None = Field(None, description="Of a model of counts: the count is above this.")


class WarningEntry(Answer):
    code: str = Field(description="Stable, and listed in docs/errors.md.")
    message: str
    column: str | None = None
    rows: list[int] = Field([], description="The first rows that it concerns, counted from 0.")
