"""The list of a version's plots."""

from pydantic import Field

from betahat.api.schemas.base import Answer
from betahat.api.schemas.models import Named


class PlotEntry(Answer):
    name: str
    title: str
    about: str
    url: str
    options: list[str]
    available: bool
    code: str | None = Field(description="Of the error that drawing it gives, where it is not available.")
    reason: str | None


class PlotList(Named):
    plots: list[PlotEntry]
    features: list[str] = Field(description="The choices for the plot `feature`, the most influential first.")
    number_features: list[str] = Field(description="Those of them that the plot `boundary` takes.")
