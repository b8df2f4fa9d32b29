"""Answers about jobs."""

from typing import Literal

from pydantic import Field

from betahat.api.schemas.base import Answer
from betahat.api.schemas.datasets import Dataset
from betahat.api.schemas.models import ModelReport, Page, Problem

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Job(Answer):
    id: str
    kind: str = Field(description="The id of the operation that it runs, such as `fit`.")
    model: str | None = Field(description="Where the path, the query or a JSON body of up to 64 KiB names it.")
    state: JobState
    progress: float = Field(ge=0, le=1, description="The share of this attempt's work that is done.")
    stage: str | None = Field(description="What it is doing, while it runs.")
    attempts: int = Field(description="How many times it has been started.")
    created_at: str
    started_at: str | None
    finished_at: str | None
    location: str | None = Field(description="The path of what it made.")
    result: ModelReport | Dataset | None = Field(
        description="The version or the data set that it made. Null in a list."
    )
    error: Problem | None


class JobList(Page):
    jobs: list[Job] = Field(description="Newest first.")
