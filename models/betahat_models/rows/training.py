"""The rows of a fit: checked features, true values and weights, in blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Integers, Mask, likeliest, take_rows
from betahat_models.core.dataset import Dataset, MemoryDataset, Threads, block_slices, boosts, collect, uniform
from betahat_models.core.errors import Notice
from betahat_models.core.quantiles import column_quantiles
from betahat_models.core.statistics import Weighting
from betahat_models.schema.features import Features
from betahat_models.schema.outcome import Outcome
from betahat_models.schema.schema import Schema

_CSR_PARTS = ("data", "indices", "indptr", "shape")


@dataclass(frozen=True)
class Rows:
    """Some rows, with true values `y` as `Outcome.read` gives them, and the fold that holds each out."""

    features: Features
    y: Floats
    weights: Floats
    folds: Integers
    row_numbers: Integers
    """The number of each in its table."""
    groups: Integers | None = None
    """A key for the group of each, where rows of one group are not independent."""
    times: Floats | None = None
    ignored: Mask | None = None
    """Rows that are scored when held out, but do not count in choosing between models."""

    def take(self, rows: Integers | Mask | slice) -> "Rows":
        optional: list[Any] = [
            None if array is None else array[rows] for array in (self.groups, self.times, self.ignored)
        ]
        features = self.features.take(rows)
        y = take_rows(self.y, rows)
        return Rows(features, y, self.weights[rows], self.folds[rows], self.row_numbers[rows], *optional)

    @property
    def arrays(self) -> dict[str, Any]:
        """All that these rows have, by name. The counts of each free text are in several parts."""
        words = enumerate(self.features.words)
        parts = {f"{part} {text}": np.asarray(getattr(counts, part)) for text, counts in words for part in _CSR_PARTS}
        return self._by_row | parts

    @property
    def _by_row(self) -> dict[str, Any]:
        fields = vars(self.features) | vars(self)
        return {name: array for name, array in fields.items() if isinstance(array, np.ndarray)}

    @staticmethod
    def of_arrays(numbers: Floats, codes: Integers, offsets: Floats, y: Floats, **rest: Any) -> "Rows":
        """Make rows of their `arrays`."""
        words: list[Any] = []
        while f"data {len(words)}" in rest:
            *parts, shape = (rest.pop(f"{part} {len(words)}") for part in _CSR_PARTS)
            words.append(scipy.sparse.csr_array(tuple(parts), tuple(shape)))
        return Rows(Features(numbers, codes, offsets, tuple(words)), np.ascontiguousarray(y), **rest)

    @staticmethod
    def joined(runs: Sequence["Rows"]) -> "Rows":
        """Copy runs of rows into one, with the numbers column by column."""
        arrays = [run._by_row for run in runs]
        numbers = np.empty((sum(len(run.y) for run in runs), runs[0].features.numbers.shape[1]), order="F")
        np.concatenate([run.pop("numbers") for run in arrays], out=numbers)
        rows = Rows.of_arrays(numbers, **{name: np.concatenate([run[name] for run in arrays]) for name in arrays[0]})
        words = tuple(scipy.sparse.vstack(texts) for texts in zip(*(run.features.words for run in runs), strict=True))
        return replace(rows, features=replace(rows.features, words=words))

    @property
    def width(self) -> int:
        return int(self.features.numbers.shape[1] + self.features.codes.shape[1] + self.y.shape[1])

    @property
    def labels(self) -> Integers:
        """The likeliest class of each row, or 0 for a quantity."""
        labels = likeliest(self.y) if self.y.shape[1] > 1 else np.zeros(len(self.y))
        return labels.astype(np.min_scalar_type(-self.y.shape[1]))  # Small integers sort fastest.

    def class_sizes(self) -> Integers:
        return np.bincount(self.labels, minlength=self.y.shape[1])

    def in_blocks(self, threads: Threads) -> MemoryDataset["Rows"]:
        return MemoryDataset([self.take(rows) for rows in block_slices(len(self.y), self.width)], threads)


@dataclass(frozen=True)
class Training:
    """What a fit has read."""

    schema: Schema
    outcome: Outcome
    blocks: Dataset[Rows]
    row_count: int
    notices: list[Notice]
    time_kind: str | None
    """Whether `time` holds dates or numbers."""
    weighting: Weighting = Weighting()
    rows: Rows | None = None
    """All the blocks as one, where they are in memory."""
    stored_bytes: int = 0


def draw_sample(rows: Dataset[Rows], most: int, seed: int) -> Rows:
    """Draw about `most` of the rows, or all if they are fewer. A rare class is drawn more often, and weighs less."""
    sizes = rows.reduce(Rows.class_sizes)
    share = most / sizes.sum()
    by_class = boosts(sizes, share)

    def block_sample(block: Rows) -> Rows:
        boost = by_class[block.labels]
        return replace(block, weights=block.weights / boost).take(uniform(block.row_numbers, seed) < share * boost)

    return Rows.joined(collect(rows, block_sample))


def medians(rows: Dataset[Rows], columns: Integers, *, complete: bool = False) -> Floats:
    """Find the weighted medians of some number features: NaN for one with no values. `complete` promises no gaps."""
    values = rows.map(lambda block: (block.features.numbers, block.weights))
    return column_quantiles(values, columns, (0.5,), complete=complete)[:, 0]
