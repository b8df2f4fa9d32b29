"""Finding the Parquet files at a path, which must be under one of the roots that the operator has named."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from betahat.datasets.files import S3, reaching_storage, s3_at
from betahat.errors import ForbiddenError, NotFoundError
from betahat_models.core.errors import OptionError, quote

_SUFFIXES = (".parquet", ".parq", ".pq")
_HIDDEN = (".", "_")
"""As in Spark's _SUCCESS and its .crc files."""


@dataclass(frozen=True)
class Roots:
    roots: tuple[str, ...]
    endpoint: str | None

    def check(self, urls: Iterable[str], shown: str) -> None:
        """Refuse any URL that is under no root.

        The URLs must have no links in them. They are compared a whole name at a time.
        """
        roots = [_steps(root if root.startswith(S3) else os.path.realpath(root)) for root in self.roots]
        for steps in map(_steps, urls):
            if {".", ".."} & set(steps) or not any(steps[: len(root)] == root for root in roots):
                why = "is not under any of" if roots else "cannot be used, since the operator has named no"
                raise ForbiddenError("outside_roots", f"{shown} {why} dataset_roots")

    def find(self, path: str) -> dict[str, str]:
        """Return each file's URL, by its path below the folder that was named, in the order of those."""
        if "\0" in path or len(path) > 4096 or not path.startswith(("/", S3)):
            raise OptionError("invalid_option", f"path must start with / or {S3}, and {quote(path)} is no such path")
        url = path.rstrip("/") if path.startswith(S3) else os.path.realpath(path)
        self.check([url], f"the path {quote(path)}")
        with reaching_storage():
            found = dict(self._on_s3(url) if url.startswith(S3) else _on_disk(Path(url)))
        found = {name: found[name] for name in sorted(found) if name.lower().endswith(_SUFFIXES)} or found
        if not found:
            raise NotFoundError("path_not_found", f"there is no file at {quote(path)} that the service can read")
        for name, file in found.items():
            if any("\ud800" <= sign <= "\udfff" for sign in name + file):
                raise OptionError("invalid_option", f"the name of a file at {quote(path)} is not UTF-8; rename it")
        self.check(found.values(), f"a link in {quote(path)} leads to a file that")
        return dict(sorted(found.items()))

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
            if entry.is_file and not any(step.startswith(_HIDDEN) for step in below.parts):
                yield str(below), S3 + entry.path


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
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
        if link := next((name for name in folders if Path(folder, name).is_symlink()), None):
            raise _unlisted(link, "is a link, and links to folders are not followed")
        for file in (Path(folder, name) for name in names if not name.startswith(_HIDDEN)):
            yield str(file.relative_to(path)), os.path.realpath(file)


def _unlisted(folder: str, why: str) -> ForbiddenError:
    return ForbiddenError("outside_roots", f"the folder {quote(Path(folder).name)} {why}")
