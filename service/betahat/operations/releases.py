"""Operations on aliases, which say what version is live."""

from dataclasses import asdict
from typing import Any

from betahat.operations.catalogue import page_of
from betahat.operations.references import Reference, parse_alias, parse_name
from betahat.operations.service import Service
from betahat.store.aliases import Move


def aliases(service: Service, name: str) -> dict[str, Any]:
    return {"model": name, "aliases": service.aliases.of_name(parse_name(name))}


def history(service: Service, name: str, alias: str, limit: int, offset: int) -> dict[str, Any]:
    last, moves, total = service.aliases.history(parse_name(name), parse_alias(alias), limit, offset)
    return _alias(name, alias, last) | page_of("history", [asdict(move) for move in moves], total, offset)


def set_alias(service: Service, name: str, alias: str, version: int, expected: int | None) -> dict[str, Any]:
    name, alias = parse_name(name), parse_alias(alias)
    service.registry.get(Reference(name, version))  # A version that cannot be loaded does not go live.
    return _alias(name, alias, service.aliases.set(name, alias, version, expected))


def roll_back(service: Service, name: str, alias: str, expected: int | None) -> dict[str, Any]:
    return _alias(name, alias, service.aliases.roll_back(parse_name(name), parse_alias(alias), expected))


def delete_alias(service: Service, name: str, alias: str) -> None:
    service.aliases.delete(parse_name(name), parse_alias(alias))


def _alias(name: str, alias: str, last: Move) -> dict[str, Any]:
    return {"model": name, "alias": alias, **asdict(last)}
