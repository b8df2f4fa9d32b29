"""Requests and answers about aliases."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from betahat.api.schemas.answer import Answer
from betahat.api.schemas.models import Page
from betahat.api.schemas.requests import RequestSchema
from betahat_models.options.base import Options, option


@dataclass(frozen=True)
class RollbackOptions(Options):
    expected_version: int | None = option(None, "Refuse unless the alias points at this version.", ge=1, lt=10**9)


@dataclass(frozen=True)
class AliasOptions(RollbackOptions):
    version: int | None = option(None, "The version to point at. It must be given.", ge=1, lt=10**9)


SET_ALIAS = RequestSchema("AliasRequest", (AliasOptions,))
ROLLBACK = RequestSchema("RollbackRequest", (RollbackOptions,))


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
