"""What all answers are built from."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Interval = Annotated[list[float], Field(min_length=2, max_length=2)]
Source = Literal["cross_validation", "holdout", "request", "outcomes", "training"]


class Answer(BaseModel):
    """Later releases add fields, so the published schemas allow others; our own checks do not."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        json_schema_extra={"additionalProperties": True},
    )


class WarningEntry(Answer):
    code: str = Field(description="Stable, and listed in docs/errors.md.")
    message: str
    column: str | None = None
    rows: list[int] = Field([], description="The first rows that it concerns, counted from 0.")
