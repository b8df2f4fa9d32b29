"""Requests and answers about aliases."""

from typing import Literal

from pydantic import Field

from betahat.api.schemas.base import Answer, RequestModel
from betahat.api.schemas.models import Page


class RollbackRequest(RequestModel):
    expected_version: int | None = Field(
        None, ge=1, lt=10**9, description="Refuse unless the alias points at this version."
    )


class AliasRequest(RollbackRequest):
    version: int | None = Field(None, ge=1, lt=10**9, description="The version to point at. It must be given.")


class AliasMove(Answer):
    action: Literal["set", "rollback", "delete"]
    version: int | None = Field(description="Null where the alias was deleted.")
    previous_version: int | None
    moved_at: str


class Alias(AliasMove):
    """An alias, as its last move left it."""

    model: str
    alias: str


class AliasHistory(Page, Alias):
    history: list[AliasMove] = Field(description="Newest first.")


class AliasEntry(Answer):
    alias: str
    version: int
    moved_at: str


class AliasList(Answer):
    model: str
    aliases: list[AliasEntry]
