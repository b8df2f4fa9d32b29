"""Stored data sets: opening one as the rows of a request, and listing, downloading and deleting them.

Arrow is imported only once rows are read.
"""

import functools
import re
from bisect import bisect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
from pydantic import TypeAdapter

from betahat.datasets.description import Description, Layout, Segment
from betahat.datasets.files import S3, Roots, Storage
from betahat.errors import ConflictError, StoreError
from betahat.formats import check_sheet, words_read_as_data, write_csv, write_xlsx
from betahat.formats.sheets.layout import made_name
from betahat.formats.storage_types import CELLS, NUMBERS, TEXT
from betahat.operations.catalogue import page_of
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store.datasets import Record, no_dataset
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, LimitError, counted, quote
from betahat_models.tables import Table, column_of
from betahat_models.tables.cells import NOTATION_OPTIONS
from betahat_models.tables.table import unique_names

if TYPE_CHECKING:
    from betahat.datasets.segments import StoredPart

ID = re.compile(r"[0-9a-f]{24}")


@dataclass(frozen=True)
class StoredRows:
    """A data set as it was when it was opened. Parts that are added later are not among these rows."""

    summary: dict[str, Any]
    description: Description
    layout: Layout
    segments: tuple[Segment, ...]
    budget: int

    @property
    def id(self) -> str:
        return str(self.summary["id"])

    @property
    def memory_bytes(self) -> int:
        return sum(segment.size for segment in self.segments)

    @property
    def fits_in_memory(self) -> bool:
        return self.memory_bytes <= self.budget

    def header(self) -> Table:
        """Return a table with the columns' names, and no rows."""
        names = self.layout.names
        return Table(names, 0, lambda index: column_of(names[index], []), named=self.layout.named)

    def words_read_as_data(self) -> list[str]:
        """Give the cells of the first row, if it is all text and the upload guessed that it is no header."""
        if self.layout.named or all(field.form not in (TEXT, CELLS) for field in self.layout.fields):
            return []
        return words_read_as_data(replace(self, segments=self.segments[:1]).stored_parts()[0].read())

    def with_header(self, first_row: list[str]) -> "StoredRows":
        """Take the first row for the columns' names after all, as a body's is where the call names its cells."""
        if self.summary["part_count"] > 1:
            detail = "this data set's first row names its columns, but was stored as data"
            raise DataError("shape_mismatch", f"{detail}; upload its parts again with header=true")
        names = unique_names([name or made_name(position) for position, name in enumerate(first_row)])
        pairs = zip(self.layout.fields, names, strict=True)
        fields = tuple(replace(field, name=name, stored_as=field.name) for field, name in pairs)
        notices = tuple(notice for notice in self.description.notices if notice.code != "header_guessed")
        first, *later = self.segments
        return replace(
            self,
            summary=self.summary | {"row_count": self.summary["row_count"] - 1},
            description=replace(self.description, notices=notices),
            layout=replace(self.layout, fields=fields, named=True),
            segments=(replace(first, start=1, row_count=first.row_count - 1), *later),
        )

    def first(self, row_count: int) -> "StoredRows":
        """Return the data set as it was when it had this many rows."""
        count = bisect(list(accumulate(segment.row_count for segment in self.segments)), row_count)
        return replace(self, segments=self.segments[:count])

    def stored_parts(self) -> list["StoredPart"]:
        from betahat.datasets.segments import parts_of

        return list(parts_of(self.layout, self.segments, self.description.notices))

    def table(self) -> Table:
        from betahat.datasets.segments import StoredPart

        if not self.fits_in_memory:
            detail = (
                f"this request reads its rows whole, and the data set's {self.memory_bytes:,} bytes are more than "
                f"the limit dataset_memory_bytes, of {self.budget:,}; use a sample of them"
            )
            raise LimitError("limit_exceeded", detail)
        # With no matrix it takes the same steps as a file does, and so gives the same digits.
        return StoredPart(self.layout, self.segments, self.description.notices).load().table(as_matrix=False)

    def read_with(self, options: Mapping[str, Any]) -> "StoredRows":
        """Apply a request's read options. Only those still apply that say how text spells numbers and dates."""
        for name, value in options.items():
            if name not in NOTATION_OPTIONS and value != self.description.options.get(name):
                raise conflict(f"{name} applies when a file is uploaded, and this data set has been read already")
        notation = replace(
            self.layout.notation, **{name: options[name] for name in NOTATION_OPTIONS if name in options}
        )
        pointed = [field.name for field in self.layout.fields if field.form == NUMBERS and not field.typed]
        if pointed and notation.decimal == "," != self.layout.notation.decimal:
            raise conflict(f'column {quote(pointed[0])} was stored with a decimal point; upload it with decimal=","')
        return replace(self, layout=replace(self.layout, notation=notation))


def open_rows(service: Service, dataset: str) -> StoredRows:
    record, parts = service.datasets.with_parts(checked_id(dataset))
    settings, description, segments = service.settings, descriptions().validate_json(record.description), []
    storage = storage_of(settings)
    for folder, listed in parts:
        for segment in segment_lists().validate_json(listed):
            is_own = (file := segment.file).stamp is None
            file = storage.file(folder, file.url) if is_own else replace(file, endpoint=settings.s3_endpoint)
            segments.append(replace(segment, file=file))
    registered = {segment.file.url for segment in segments if segment.file.stamp is not None}
    Roots(settings.dataset_roots, settings.s3_endpoint).check(
        registered, "a file of this data set, which was registered,"
    )
    summary = orjson.loads(record.summary)
    return StoredRows(summary, description, description.settled_layout, tuple(segments), settings.dataset_memory_bytes)


def own_files(segments: bytes) -> list[str]:
    """List the names of a part's files in its folder. Registered files are elsewhere, and not among them."""
    return [segment.file.url for segment in segment_lists().validate_json(segments) if segment.file.stamp is None]


def checked_id(dataset: str) -> str:
    if not ID.fullmatch(dataset):
        raise no_dataset(dataset)
    return dataset


def storage_of(settings: Settings) -> Storage:
    url = settings.dataset_storage or str(settings.data_dir / "datasets")
    return Storage(url.rstrip("/") if url.startswith(S3) else str(Path(url).absolute()), settings.s3_endpoint)


@functools.cache
def descriptions() -> TypeAdapter[Description]:
    return TypeAdapter(Description)


@functools.cache
def segment_lists() -> TypeAdapter[list[Segment]]:
    return TypeAdapter(list[Segment])


def get(service: Service, dataset: str) -> dict[str, Any]:
    record = service.datasets.get(checked_id(dataset))
    summary: dict[str, Any] = orjson.loads(record.summary)
    return summary | descriptions().validate_json(record.description).shown()


def listing(service: Service, limit: int, offset: int) -> dict[str, Any]:
    summaries, total = service.datasets.page(limit, offset)
    return page_of("datasets", list(map(orjson.loads, summaries)), total, offset)


def download(service: Service, dataset: str, suffix: str) -> Iterator[bytes]:
    """Yield a data set as one Parquet, CSV or xlsx file, a piece at a time."""
    from betahat.datasets import segments

    rows = open_rows(service, dataset)
    if suffix == "parquet":
        yield from segments.as_parquet(rows.layout, rows.stored_parts())
        return
    batches = segments.as_cells(rows.layout, rows.stored_parts())
    if suffix == "csv":
        yield from (write_csv(columns, header=index == 0) for index, columns in enumerate(batches))
    else:
        check_sheet(rows.summary["row_count"], len(rows.layout.fields))
        yield write_xlsx(batches, service.settings.spool_dir)


def delete(service: Service, dataset: str, expected_row_count: int | None = None) -> None:
    service.datasets.delete(checked_id(dataset), lambda record: summary_of(record, expected_row_count))
    discard(service)


def summary_of(record: Record, expected_row_count: int | None) -> dict[str, Any]:
    """Read the summary of a data set that is to be changed, and refuse if it has other rows than are expected."""
    summary: dict[str, Any] = orjson.loads(record.summary)
    if expected_row_count not in (None, summary["row_count"]):
        detail = f"the data set has {counted(summary['row_count'], 'row')}, not {quote(expected_row_count)}"
        raise ConflictError("dataset_grown", f"{detail}, so nothing was changed")
    return summary


def discard(service: Service, abandoned: str | None = None) -> None:
    """Remove what can be removed now. The cleanup takes the rest."""
    with suppress(StoreError):
        remove_leftovers(service, abandoned)


def remove_leftovers(service: Service, abandoned: str | None = None) -> None:
    """Remove the files of deleted data sets, and of uploads that did not become one. Registered files stay."""
    for folder in service.datasets.condemned(abandoned):
        was_here = storage_of(service.settings).remove(folder)
        service.datasets.forget(folder, was_here)
