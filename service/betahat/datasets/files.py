"""The files of data sets, in a directory or on S3: stored, hashed, and found under the operator's roots.

Credentials come from each process's own environment.
"""

import errno
import functools
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from betahat.datasets.description import File
from betahat.errors import ConflictError, ForbiddenError, NotFoundError, StoreError
from betahat.formats.errors import unknown_format
from betahat.store.database import sync
from betahat_models.core.errors import BetahatError, OptionError, quote

S3 = "s3://"
_CHUNK = 2**22
_STAMPED_BYTES = 2**16
"""A Parquet file ends in its footer, which has the sizes and the statistics of its columns."""
_SUFFIXES = (".parquet", ".parq", ".pq")
_TABLE_LOGS = {
    "a Delta Lake": ("_delta_log", ".json"),
    "an Iceberg": ("metadata", ".metadata.json"),
    "a Hudi": (".hoodie", "hoodie.properties"),
    "a Paimon": ("snapshot", "LATEST"),
}
"""The tables that keep dead files beside the live ones: the folder of each one's log, and how a name in it ends."""


@functools.cache
def s3_at(endpoint: str | None) -> Any:
    from pyarrow import fs

    # With none, AWS's library takes AWS_DEFAULT_REGION or the profile's. Its other tools put this variable first.
    region = os.environ.get("AWS_REGION") or None
    return fs.S3FileSystem(region=region, endpoint_override=endpoint, connect_timeout=5, request_timeout=60)


def open_file(file: File) -> tuple[Any, str]:
    """Open a file for Arrow. Return it and, if it is registered or is to be, its stamp."""
    import pyarrow as pa

    if file.url.startswith(S3):
        system, key = s3_at(file.endpoint), file.url.removeprefix(S3)
        if file.stamp is None:
            return system.open_input_file(key), ""
        source, changed = system.open_input_file(key), system.get_file_info(key).mtime_ns
    elif file.stamp is None:
        return pa.OSFile(file.url), ""
    else:
        descriptor = _open_without_links(Path(file.url))
        source, changed = pa.PythonFile(os.fdopen(descriptor, "rb"), "r"), os.fstat(descriptor).st_mtime_ns
    size = source.size()
    end = source.read_at(min(size, _STAMPED_BYTES), max(size - _STAMPED_BYTES, 0))
    return source, f"{size}-{changed}-{hashlib.sha256(end).hexdigest()[:16]}"


def _open_without_links(path: Path) -> int:
    """Open a path a folder at a time, so that no link can lead elsewhere, whenever it is made."""
    with ExitStack() as stack:
        folder = None
        for name in path.parts[:-1]:
            flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
            stack.callback(os.close, folder := os.open(name, flags, dir_fd=folder))
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file")
    return descriptor


def check_unchanged(file: File) -> None:
    source, stamp = open_file(file)
    source.close()
    if stamp != file.stamp:
        raise _changed(file, "has changed")


def chunks_of(file: File) -> Iterator[bytes]:
    with open_file(file)[0] as source:
        source.seek(0)
        while chunk := source.read(_CHUNK):
            yield chunk


@contextmanager
def reaching_storage(any_failure: bool = False) -> Iterator[None]:
    """Report S3's own errors, or else every `OSError`, as a failure of the storage."""
    try:
        yield
    except OSError as error:
        if not any_failure and "AWS Error" not in str(error):
            raise
        raise StoreError("store_unavailable", f"the storage of data sets failed: {_reason(error)}") from error


@contextmanager
def reading_stored(file: File) -> Iterator[None]:
    """Report a failure to read as a change to the file, which was sound when it was stored or registered."""
    try:
        with reaching_storage():
            yield
    except (ConflictError, StoreError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise _changed(file, "is gone") from error
    except (OSError, ValueError, LookupError, BetahatError) as error:
        is_link = getattr(error, "errno", None) in (errno.ELOOP, errno.ENOTDIR)
        raise _changed(file, "is behind a link now" if is_link else f"cannot be read ({_reason(error)})") from error


def _changed(file: File, what: str) -> ConflictError:
    if file.stamp is not None:
        detail = f"the registered file {quote(file.url.rpartition('/')[2])} {what}; register it again"
    else:
        detail = (
            f"a file of the data set {what}: the data set has just been deleted, or the file was damaged, "
            "or the store was restored from a backup that lacked it, "
            "or this process does not share the storage of the one that took the upload"
        )
    return ConflictError("dataset_changed", detail)


def _reason(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else str(error).partition("\n")[0][:300]


@dataclass(frozen=True)
class Storage:
    """The directory or S3 prefix that holds data sets. It has a folder for each upload, whose files never change."""

    url: str
    endpoint: str | None

    def file(self, folder: str, name: str) -> File:
        return File(f"{self.url}/{folder}/{name}", self.endpoint)

    def publish(self, folder: str, paths: list[Path], go_on: Callable[[], None]) -> None:
        """Move local files in. They are durable when it returns. `go_on` is called before each."""
        with reaching_storage(any_failure=True):
            for path in paths:
                go_on()
                (self._upload if self.url.startswith(S3) else self._move)(path, self.file(folder, path.name).url)
            if paths and not self.url.startswith(S3):
                for directory in (Path(self.url, folder), Path(self.url)):
                    sync(directory)

    def has(self, file: File) -> bool:
        with reaching_storage(any_failure=True), suppress(FileNotFoundError):
            open_file(file)[0].close()
            return True
        return False

    def remove(self, folder: str) -> bool:
        """Remove a folder, and tell whether it was there."""
        with reaching_storage(any_failure=True), suppress(FileNotFoundError):
            if self.url.startswith(S3):
                s3_at(self.endpoint).delete_dir(f"{self.url.removeprefix(S3)}/{folder}")
            else:
                shutil.rmtree(Path(self.url, folder))
            return True
        return False

    def _move(self, path: Path, target: str) -> None:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        sync(Path(shutil.move(path, target)))

    def _upload(self, path: Path, target: str) -> None:
        with s3_at(self.endpoint).open_output_stream(target.removeprefix(S3), compression=None) as stream:
            stream.write(path.read_bytes())
        path.unlink()


def hash_of(files: Iterable[File]) -> str:
    """Return one hash of these files in order. That of a lone file is its own SHA-256."""
    whole = ""
    for file in files:
        digest = hashlib.sha256()
        with reading_stored(file):
            for chunk in chunks_of(file):
                digest.update(chunk)
            if file.stamp is not None:
                check_unchanged(file)
        whole = chained(whole, digest.hexdigest()) if whole else digest.hexdigest()
    return whole


def chained(earlier: str, later: str) -> str:
    return hashlib.sha256((earlier + later).encode()).hexdigest()


@dataclass(frozen=True)
class Roots:
    roots: tuple[str, ...]
    endpoint: str | None

    def check(self, urls: Iterable[str], shown: str) -> None:
        """Refuse any URL that is under no root.

        The URLs must have no links in them. They are compared a whole name at a time.
        """
        if not self._hold(urls):
            why = "is not under any of" if self.roots else "cannot be used, since the operator has named no"
            raise ForbiddenError("outside_roots", f"{shown} {why} dataset_roots")

    def _hold(self, urls: Iterable[str]) -> bool:
        roots = [_steps(root if root.startswith(S3) else os.path.realpath(root)) for root in self.roots]
        return all(
            {".", ".."}.isdisjoint(steps) and any(steps[: len(root)] == root for root in roots)
            for steps in map(_steps, urls)
        )

    def find(self, path: str) -> dict[str, str]:
        """Return each file's URL, by its path below the folder that was named, in the order of those."""
        if "\0" in path or len(path) > 4096 or not path.startswith(("/", S3)):
            raise OptionError("invalid_option", f"path must start with / or {S3}, and {quote(path)} is no such path")
        url = path.rstrip("/") if path.startswith(S3) else os.path.realpath(path)
        self.check([url], f"the path {quote(path)}")
        with reaching_storage():
            urls = dict(self._on_s3(url) if url.startswith(S3) else _on_disk(Path(url)))
        urls = {name: urls[name] for name in sorted(urls) if name.lower().endswith(_SUFFIXES)} or urls
        if not urls:
            raise NotFoundError("path_not_found", f"there is no file at {quote(path)} that the service can read")
        for name, file in urls.items():
            if any("\ud800" <= sign <= "\udfff" for sign in name + file):
                raise OptionError("invalid_option", f"the name of a file at {quote(path)} is not UTF-8; rename it")
        self.check(urls.values(), f"a link in {quote(path)} leads to a file that")
        self._check_no_log(file for file in urls.values() if file != url)
        return dict(sorted(urls.items()))

    def _check_no_log(self, urls: Iterable[str]) -> None:
        """Refuse the files of a table whose log alone says which of them hold its rows."""
        folders = {"/".join(steps[:end]) for steps in map(_steps, urls) for end in range(2, len(steps))}
        for folder in sorted(folders):
            name = folder.rpartition("/")[2]
            if "=" in name or not self._hold([folder]):  # Partitions are many, and have no log.
                continue
            for kind, (log, ending) in _TABLE_LOGS.items():
                if any(entry.endswith(ending) for entry in self._entries(f"{folder}/{log}")):
                    what = f"{kind} table, {quote(name)}, whose files also hold rows that were deleted or replaced"
                    raise unknown_format(what, "write its current rows to plain Parquet, and register that")

    def _entries(self, folder: str) -> list[str]:
        """List a folder, which need not be there."""
        with suppress(OSError), reaching_storage():
            if not folder.startswith(S3):
                return [entry.name for entry in Path(folder).iterdir()]
            from pyarrow import fs

            selector = fs.FileSelector(folder.removeprefix(S3), allow_not_found=True)
            return [entry.base_name for entry in s3_at(self.endpoint).get_file_info(selector)]
        return []

    def _on_s3(self, url: str) -> Iterator[tuple[str, str]]:
        from pyarrow import fs

        system, key = s3_at(self.endpoint), url.removeprefix(S3)
        if "" in key.split("/"):
            return
        if system.get_file_info(key).is_file:
            yield PurePosixPath(key).name, url
            return
        for entry in system.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=True)):
            below = PurePosixPath(entry.path).relative_to(key)
            if entry.is_file and not any(map(_is_hidden, below.parts)):
                yield str(below), S3 + entry.path


def _is_hidden(name: str) -> bool:
    """Whether a name is a writer's own, as Spark's _SUCCESS and its .crc files are. `_day=1` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _steps(url: str) -> list[str]:
    return url.rstrip("/").split("/")


def _on_disk(path: Path) -> Iterator[tuple[str, str]]:
    """List the files at a local path.

    A folder that cannot be listed, or that is a link, is refused: to pass over it would lose rows unseen.
    """

    def refuse(error: OSError) -> None:
        if error.filename != str(path):
            raise _unlisted(error.filename, "cannot be listed")

    if os.path.isfile(path):  # noqa: PTH113  Unlike Path's own, it never raises.
        yield path.name, str(path)
        return
    for folder, folders, names in os.walk(path, onerror=refuse):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        if link := next((name for name in folders if Path(folder, name).is_symlink()), None):
            raise _unlisted(link, "is a link, and links to folders are not followed")
        for file in (Path(folder, name) for name in names if not _is_hidden(name)):
            yield str(file.relative_to(path)), os.path.realpath(file)


def _unlisted(folder: str, why: str) -> ForbiddenError:
    return ForbiddenError("outside_roots", f"the folder {quote(Path(folder).name)} {why}")
