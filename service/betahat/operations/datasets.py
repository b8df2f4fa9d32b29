"""Operations on data sets as such: listing, describing, downloading and deleting them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from betahat.errors import StoreError
from betahat.operations.catalogue import page_of
from betahat.operations.service import Service
from betahat.operations.stored_rows import checked_id, descriptions, open_rows, storage_of


def get(service: Service, dataset: str) -> dict[str, Any]:
    record = service.datasets.get(checked_id(dataset))
    summary: dict[str, Any] = orjson.loads(record.summary)
    return summary | descriptions().validate_json(record.description).shown()


def listing(service: Service, limit: int, offset: int) -> dict[str, Any]:
    summaries, total = service.datasets.page(limit, offset)
    return page_of("datasets", list(map(orjson.loads, summaries)), total, offset)


def download(service: Service, dataset: str, as_csv: bool) -> Iterator[bytes]:
    from betahat.datasets import exporting

    rows = open_rows(service, dataset)
    return (exporting.as_csv if as_csv else exporting.as_parquet)(rows.layout, rows.stored_parts())


def delete(service: Service, dataset: str) -> None:
    service.datasets.delete(checked_id(dataset))
    discard(service)


def discard(service: Service, abandoned: str | None = None) -> None:
    """Remove what can be removed now. The upkeep takes the rest."""
    with suppress(StoreError):
        remove_leftovers(service, abandoned)


def remove_leftovers(service: Service, abandoned: str | None = None) -> None:
    """The files of deleted data sets, and of uploads that did not become one. Registered files are not among them."""
    for folder in service.datasets.condemned(abandoned):
        was_here = storage_of(service.settings).remove(folder)
        service.datasets.forget(folder, was_here)
