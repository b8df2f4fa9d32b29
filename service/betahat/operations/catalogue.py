"""Operations on stored models as such: listing, describing, deleting and exporting them, and moving their aliases."""

from dataclasses import asdict
from typing import Any, Literal, NamedTuple, TypeAlias

from betahat.operations.references import Reference, parse_alias, parse_name, parse_reference
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat.store.aliases import Move
from betahat.store.versions import Version
from betahat_models.core.errors import Notice
from betahat_models.evaluation.summary import summary_text

Format: TypeAlias = Literal["onnx", "joblib"]


def models(service: Service, limit: int, offset: int) -> dict[str, Any]:
    return _page("models", *service.versions.newest(limit, offset), offset)


def versions(service: Service, name: str, limit: int, offset: int) -> dict[str, Any]:
    return {"model": name} | _page("versions", *service.versions.of_name(parse_name(name), limit, offset), offset)


def _page(field: str, entries: list[Version], total: int, offset: int) -> dict[str, Any]:
    return page_of(field, [asdict(entry) for entry in entries], total, offset)


def page_of(field: str, entries: list[dict[str, Any]], total: int, offset: int) -> dict[str, Any]:
    end = offset + len(entries)
    return {field: entries, "total": total, "next_offset": end if end < total else None}


def summary(service: Service, reference: str) -> str:
    model = service.model(reference)
    title = f"{model.version.model}:{model.version.version}"
    return summary_text(title, model.state.report, model.state.calibration["verdict"])


def delete(service: Service, text: str) -> None:
    """Delete a version. A bare name deletes every version."""
    reference = parse_reference(text)
    version = None if reference.bare else service.versions.find(*reference).version
    service.versions.delete(reference.name, version)


def download(service: Service, text: str) -> tuple[Version, bytes]:
    version = service.versions.find(*parse_reference(text))
    return version, service.registry.content(version)


class Export(NamedTuple):
    file_name: str
    content: bytes
    notices: list[Notice]
    """Where the file differs from the service."""


def export(service: Service, reference: str, format: Format) -> Export:
    version, artifact = download(service, reference)
    state = Loaded.of(version, artifact).state  # For joblib too: no file is handed out that could not be opened.
    name = f"{version.model}-{version.version}.{format}"
    if format == "joblib":
        from betahat.exports.joblib_file import joblib_file

        return Export(name, joblib_file(artifact), [])
    from betahat.exports.onnx_file import onnx_file

    return Export(name, *onnx_file(state, version.model, version.version))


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
