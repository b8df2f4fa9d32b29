"""Parquet files that stay where they are, cut into segments by one reading."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from betahat.datasets.description import EMPTY, TEXT, UNREADABLE, Field, File, Imported, Layout, Segment, joined, wider
from betahat.datasets.files import S3, open_file, reaching_storage
from betahat.datasets.storage_types import from_arrow
from betahat.datasets.writing import SEGMENT_BYTES, SEGMENT_ROWS
from betahat.errors import NotFoundError
from betahat.formats import ReadLimits
from betahat.formats.columnar.parquet import ParquetReader
from betahat.formats.columnar.tables import holds_cells
from betahat.formats.errors import decoding, unknown_format, unreadable
from betahat.formats.files import is_parquet
from betahat_models.core.errors import quote
from betahat_models.tables import Notation

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def register_files(
    urls: dict[str, str], endpoint: str | None, notation: Notation, limits: ReadLimits, page_limits: ReadLimits
) -> Imported:
    """Check Parquet files and cut them into segments. `urls` is as `Roots.find` gives it."""
    whole, segments, size = None, list[Segment](), 0
    for name, url in urls.items():
        own = _register(name, File(url, endpoint, stamp=""), limits, page_limits)
        if own.segments:
            whole = own if whole is None else replace(whole, layout=joined(whole.layout, own.layout, quote(name)))
            segments += own.segments
            limits.check_bytes(size := size + sum(segment.size for segment in own.segments))
    whole = whole or Imported(Layout(()), ())
    return replace(whole, layout=replace(whole.layout, notation=notation), segments=tuple(segments))


def _register(name: str, file: File, limits: ReadLimits, page_limits: ReadLimits) -> Imported:
    try:
        with reaching_storage():
            source, stamp = open_file(file)
    except OSError as error:
        raise NotFoundError("path_not_found", f"{quote(name)} cannot be opened: {error.strerror or error}") from error
    with source, decoding(f"Parquet file {quote(name)}"), reaching_storage():
        if not is_parquet(source.read_at(5, 0), source.read_at(4, max(source.size() - 4, 0))):
            raise unknown_format(f"not Parquet in {quote(name)}", "only that can be registered, so upload it")
        parquet = ParquetReader(source)
        found = parquet.checked_layout(limits)
        if not file.url.startswith(S3):  # There it would take a request for each page.
            parquet.check_pages(limits, page_limits)
        forms = {
            own: EMPTY if holds_cells(kind) else UNREADABLE for own, kind in zip(found.names, found.kinds, strict=True)
        }
        constants = tuple((key, value) for key, value in _constants(name).items() if key not in forms)
        first = Segment(replace(file, stamp=stamp), 0, 0, constants=constants)
        segments = tuple(_segments(parquet, first, forms))
        orders = parquet.orders(found)
    fields = [Field(own, form) for own, form in forms.items()] + [Field(key, TEXT, False) for key, _ in constants]
    layout = Layout(tuple(fields)).with_orders(orders.get(own.name, ()) for own in fields)
    return Imported(layout, segments, found.notices)


def _constants(name: str) -> dict[str, str | None]:
    """Read the columns that a file's folders name, as Spark, Hive and Arrow do for a partitioned table."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, sign, value in pairs if sign}


def _segments(parquet: ParquetReader, segment: Segment, forms: dict[str, str]) -> Iterator[Segment]:
    """Cut a file into segments, and widen `forms` to what it holds."""
    names = [name for name, form in forms.items() if form != UNREADABLE]
    beside = 8 * (len(forms) - len(names)) + sum(8 + len(value or "") for _, value in segment.constants)
    for batch in parquet.batches(names):
        size = beside * batch.num_rows
        for name, stored in zip(names, map(from_arrow, names, batch.columns), strict=True):
            if (form := wider(forms[name], stored.form)) is None:
                raise unreadable(f"column {quote(name)} has whole numbers of 2⁶³ or more in only some rows")
            forms[name], size = form, size + stored.size
        if segment.size >= SEGMENT_BYTES or 0 < segment.row_count > SEGMENT_ROWS - batch.num_rows:
            yield segment
            segment = replace(segment, start=segment.start + segment.row_count, row_count=0, size=0)
        segment = replace(segment, row_count=segment.row_count + batch.num_rows, size=segment.size + size)
    if segment.row_count:
        yield segment
