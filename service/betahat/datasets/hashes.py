"""The hash of a data set, which each further file extends."""

import hashlib
from collections.abc import Iterable

from betahat.datasets.description import File
from betahat.datasets.files import check_unchanged, chunks_of, reading_stored


def hash_of(files: Iterable[File]) -> str:
    """That of a lone file is its own SHA-256."""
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
