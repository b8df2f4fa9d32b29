"""Operations on stored models as such: listing, describing, deleting and downloading them."""

from dataclasses import asdict
from typing import Any

from betahat.operations.references import parse_name, parse_reference
from betahat.operations.service import Service
from betahat.store.versions import Version
from betahat_models.evaluation.summary import summary_text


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
    """A bare name deletes every version."""
    reference = parse_reference(text)
    version = None if reference.bare else service.versions.find(*reference).version
    service.versions.delete(reference.name, version)


def download(service: Service, text: str) -> tuple[Version, bytes]:
    version = service.versions.find(*parse_reference(text))
    return version, service.registry.content(version)
