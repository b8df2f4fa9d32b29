"""Operations that make a data set, or add to one. They run in a child process, which has a scratch folder."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa

from betahat.datasets.description import Description, File, Imported, Profile, Segment, joined
from betahat.datasets.files import Roots, chained, hash_of
from betahat.datasets.importing import UploadSchema, check_not_empty, import_rows, register_files
from betahat.datasets.profiling import merged, notations_clash, profiles_of
from betahat.errors import ConflictError, StoreError
from betahat.formats import LargeFile, ReadLimits
from betahat.formats.columnar.buffers import release_memory
from betahat.operations import datasets
from betahat.operations.datasets import descriptions, own_files, segment_lists, storage_of
from betahat.operations.jobs import finish_job, with_retries
from betahat.operations.service import Service
from betahat.operations.training import SAVING
from betahat.store.database import now
from betahat.store.datasets import Record
from betahat.workers.child import PARENT
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError, Notice, listed, quote
from betahat_models.tables import Notation, Table

_MOST_NOTICES = 200
_LEASES_A_FILE = 4
"""The time for storing one segment, in leases of a job."""


@dataclass(frozen=True)
class Upload:
    rows: LargeFile | Table
    file: Path
    """As it was sent."""
    text: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those for reading the file."""


def create(service: Service, upload: Upload, name: str | None) -> dict[str, Any]:
    schema = _upload_schema(service, upload, None)
    imported = import_rows(upload.rows, schema, _notation(upload.options), service.read_limits)
    return store_new(service, imported, {"name": name, "sha256": hash_of([File(str(upload.file))])}, upload.options)


def register(service: Service, path: str, name: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    endpoint = service.settings.s3_endpoint
    urls = Roots(service.settings.dataset_roots, endpoint).find(path)
    imported = register_files(urls, endpoint, _notation(options), streamed_limits(service), service.read_limits)
    check_not_empty(imported)
    files = list(dict.fromkeys(segment.file for segment in imported.segments))
    origin = {"name": name or path.rstrip("/").rpartition("/")[2], "source": "registered", "path": path}
    return store_new(service, imported, origin | {"sha256": hash_of(files)}, options)


def append(service: Service, dataset: str, upload: Upload, expected_row_count: int | None) -> dict[str, Any]:
    """Add a part to a data set.

    The rows are read against the data set as it is now, and checked again against what it is when they join it.
    """
    record, parts = service.datasets.with_parts(datasets.checked_id(dataset))
    summary, earlier = _opened(record, expected_row_count)
    if summary["source"] != "upload":
        raise ConflictError("dataset_fixed", "only a data set that was uploaded can have parts added")
    _check_in_storage(service, parts)
    notation = earlier.layout.notation
    if upload.options.get("date_format", notation.date_format) != notation.date_format:
        raise conflict("date_format is settled by a data set's first part, or by the request that uses it")
    schema = _upload_schema(service, upload, earlier)
    imported = import_rows(upload.rows, schema, notation, service.read_limits)
    layout, sha256 = joined(earlier.layout, imported.layout), hash_of([File(str(upload.file))])
    profiles = profiles_of(layout, imported.segments, partial(service.progress, 0.9, "profiling"))

    def extended(connection: sa.Connection) -> tuple[dict[str, Any], Description]:
        summary, earlier = _opened(service.datasets.locked(connection, dataset), expected_row_count)
        grown = _grown(summary | {"sha256": chained(summary["sha256"], sha256)}, imported.segments)
        schema.limits.check_bytes(grown["memory_bytes"])
        return grown, _extended(earlier, imported, profiles, summary)

    return _store(service, imported.segments, extended)


def store_new(
    service: Service, imported: Imported, origin: dict[str, Any], options: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    profiles = profiles_of(imported.layout, imported.segments, partial(service.progress, 0.9, "profiling"))
    description = Description(imported.layout, profiles, imported.notices, imported.remarks, dict(options or {}))
    summary = {"id": secrets.token_hex(12), "name": None, "source": "upload", "created_at": now()}
    summary = summary | {"path": None, "predicted_by": None} | origin
    counts = {"row_count": 0, "column_count": len(profiles), "part_count": 0, "memory_bytes": 0}
    return _store(service, imported.segments, lambda _: (_grown(summary | counts, imported.segments), description))


def segment_folder(service: Service) -> Path:
    assert service.scratch is not None
    return service.scratch / "segments"


def streamed_limits(service: Service) -> ReadLimits:
    threads = service.threads() if callable(service.threads) else service.threads
    most = service.settings.max_dataset_bytes
    return replace(service.read_limits, max_decompressed_bytes=most, size_limit="max_dataset_bytes", threads=threads)


def _check_in_storage(service: Service, parts: Sequence[tuple[str, bytes]]) -> None:
    """Refuse to add to a data set that is kept elsewhere, since no process would then have all of it."""
    storage = storage_of(service.settings)
    ends = [storage.file(folder, name) for folder, part in (parts[0], parts[-1]) for name in own_files(part)[:1]]
    if not all(map(storage.has, ends)):
        detail = "the data set's files are not in this server's storage, so nothing was added"
        raise ConflictError("dataset_changed", f"{detail}; give all replicas the same dataset_storage")


def _upload_schema(service: Service, upload: Upload, earlier: Description | None) -> UploadSchema:
    names = None if isinstance(upload.rows, Table) else upload.options.get("feature_names")  # A table has them already.
    return UploadSchema(segment_folder(service), streamed_limits(service), upload.text, earlier, names)


def _notation(options: Mapping[str, Any]) -> Notation:
    return Notation(options.get("decimal"), options.get("date_format"), options.get("bad_cells") or "error")


def _opened(record: Record, expected_row_count: int | None) -> tuple[dict[str, Any], Description]:
    return datasets.summary_of(record, expected_row_count), descriptions().validate_json(record.description)


def _grown(summary: Mapping[str, Any], segments: Sequence[Segment]) -> dict[str, Any]:
    return dict(summary) | {
        "row_count": summary["row_count"] + sum(segment.row_count for segment in segments),
        "part_count": summary["part_count"] + 1,
        "memory_bytes": summary["memory_bytes"] + sum(segment.size for segment in segments),
    }


def _extended(
    earlier: Description, imported: Imported, profiles: Sequence[Profile], summary: Mapping[str, Any]
) -> Description:
    def placed(notice: Notice) -> Notice:
        rows = tuple(summary["row_count"] + row for row in notice.rows)
        return replace(notice, message=f"part {summary['part_count'] + 1}: {notice.message}", rows=rows)

    names = earlier.layout.names
    for name, first, second in zip(names, earlier.profiles, profiles, strict=True):
        if notations_clash(first, second):
            detail = "has another decimal mark or order of dates in this part than in the data set"
            raise DataError("columns_differ", f"column {quote(name)} {detail}")
        if (whole := merged(first, second, name)).disputed_unit and not first.disputed_unit:
            detail = f"with this part, column {quote(name)} would be in different units: {listed(whole.units.values())}"
            raise DataError("columns_differ", detail)
    profiles = [replace(profile, fault=profile.fault and placed(profile.fault)) for profile in profiles]
    return replace(
        earlier,
        layout=joined(earlier.layout, imported.layout),
        profiles=tuple(map(merged, earlier.profiles, profiles, names)),
        notices=(*earlier.notices, *map(placed, imported.notices))[:_MOST_NOTICES],
        remarks=(*earlier.remarks, *map(placed, imported.remarks))[:_MOST_NOTICES],
    )


def _store(
    service: Service,
    segments: Sequence[Segment],
    describe: Callable[[sa.Connection], tuple[dict[str, Any], Description]],
) -> dict[str, Any]:
    """Move the files to the storage, and then make them a part of the data set, in one transaction."""
    assert service.scratch is not None
    release_memory()
    folder, storage, store = service.scratch.name, storage_of(service.settings), service.datasets
    seconds, renewed = _LEASES_A_FILE * service.settings.job_lease_seconds, time.monotonic()
    paths = [Path(segment.file.url) for segment in segments if segment.file.stamp is None]
    named = [each if each.file.stamp else replace(each, file=File(Path(each.file.url).name)) for each in segments]

    def keep_lease() -> None:
        nonlocal renewed
        if time.monotonic() > renewed + seconds / 8:
            with_retries(service, lambda: store.renew(folder, seconds))
            renewed = time.monotonic()

    def commit() -> dict[str, Any]:
        with service.database.writing() as connection:
            summary, description = describe(connection)
            record = Record(orjson.dumps(summary), descriptions().dump_json(description))
            number, content = summary["part_count"] - 1, segment_lists().dump_json(named)
            store.add_part(connection, summary["id"], record, number, folder, content)
            finish_job(service, connection, f"/datasets/{summary['id']}", answer := summary | description.shown())
        return answer

    service.progress(0.95, SAVING)
    PARENT.stop_clock()
    with_retries(service, lambda: store.lease(folder, seconds))
    try:
        storage.publish(folder, paths, keep_lease)
        return with_retries(service, commit)
    except Exception:
        with suppress(StoreError):
            store.lease(folder, seconds)  # Its row may have been swept away while files were still being written.
        datasets.discard(service, abandoned=folder)  # The database knows if a commit that was cut off has happened.
        raise
