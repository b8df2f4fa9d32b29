"""What a model remembers of its training rows: the shares of a few cells for drift, and a fingerprint of the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, mixed, row_hashes, uniform
from betahat_models.core.errors import Notice
from betahat_models.schema.features import Features

MAX_FEATURES = 1_000
EDGES = 9
MAX_LEVELS = 30
NUMBER_CELLS, LEVEL_CELLS = EDGES + 3, MAX_LEVELS + 3
"""A number has ten bins, and a text its commonest levels and one for the rest. Then come these two:"""
GAP, STRANGE = -2, -1
"""`STRANGE` is a number far outside the training range, or a level that training did not have."""


@dataclass(frozen=True)
class Baseline:
    """The cells into which drift sorts rows, with the share of the training rows in each.

    Its variables are the score and the number features, then the text features and the predicted class. Only a model
    of three or more classes has the last. All their cells are numbered in that order.
    """

    row_count: float
    """How many independent rows the shares are worth."""
    numbers: Integers
    """Which of the schema's number features are watched."""
    edges: Floats
    """(1 + numbers, EDGES). A value on an edge is in the bin below it."""
    texts: Integers
    levels: tuple[Integers, ...]
    """For each of the texts, and the predicted class, the codes that have a cell of their own."""
    shares: Floats
    residuals: Floats
    """Of a regression, the level of its training rows' errors, and their trend along the scores."""
    information: float = 0.0
    """Under the log link, what the mean training row told of that level. For counts, it is the mean count."""
    case_shares: Floats | None = None
    """Where training's rows had trials, the shares of those. A live row may be such a group, or one case."""

    @cached_property
    def starts(self) -> Integers:
        """The first cell of each variable, and lastly the number of cells."""
        return np.cumsum([0, *[NUMBER_CELLS] * len(self.edges), *[LEVEL_CELLS] * len(self.levels)])

    @cached_property
    def _lookups(self) -> list[Integers]:
        lookups = []
        for codes in self.levels:
            lookup = np.full(codes.max(initial=0) + 2, MAX_LEVELS)
            lookup[codes] = np.arange(len(codes))
            lookups.append(lookup)
        return lookups

    def cells(self, numbers: Floats, far: Floats, codes: Integers) -> Integers:
        """Each row's cell (n, variables). `far` marks the strange numbers; a code may be `GAP` or `STRANGE`."""
        cells = np.empty((len(numbers), len(self.starts) - 1), dtype=np.int32)
        bins = bins_of(numbers, self.edges)
        bins[np.isnan(numbers)] = NUMBER_CELLS + GAP
        bins[far] = NUMBER_CELLS + STRANGE
        cells[:, : len(self.edges)] = bins
        for variable, (lookup, column) in enumerate(zip(self._lookups, codes.T, strict=True), len(self.edges)):
            cells[:, variable] = np.where(column < 0, LEVEL_CELLS + column, lookup.take(column, mode="clip"))
        cells += self.starts[:-1].astype(np.int32)
        return cells


def bins_of(numbers: Floats, edges: Floats) -> Integers:
    if len(numbers) < 100:
        return np.asarray((numbers[:, :, None] > edges).sum(axis=2))
    bins = np.zeros(numbers.shape, dtype=np.int8)
    for edge in np.ascontiguousarray(edges.T):
        bins += numbers > edge
    return bins


SLOTS = 2**16
_MOST_MARKED = SLOTS // 16
"""One new row in sixteen then looks like a training row, so a hit does not prove that anyone's row was one."""
_MOST_COLUMNS = 32
_MATTERS = 0.2
_BY_CHANCE = 1e-4


def case_keys(inputs: Features | Floats, y: Floats) -> Integers:
    """A hash of each labelled row, from its features or, for a calibrator, from the scores that it was sent."""
    if not isinstance(inputs, Features):
        return row_hashes(inputs, y)
    numbers, *others = inputs.arrays
    return row_hashes(numbers[:, :: numbers.shape[1] // _MOST_COLUMNS + 1], *others, y)


def _total(keys: Integers, weights: Floats) -> Integers:
    """The same for the same rows in any order. Sums of these wrap round."""
    return np.asarray(mixed(keys + row_hashes(weights[:, None])).sum(keepdims=True))


@dataclass(frozen=True)
class Fingerprint:
    total: int
    share: float
    """Of all possible rows, those that are looked for in `marks`."""
    marks: bytes
    """A bit for each of `SLOTS`, set where a training row's key falls."""
    chance: float
    """How often a new row would find its bit set, or more."""

    @staticmethod
    def of(rows: Dataset[tuple[Integers, Floats]], row_count: int, are_cells: bool) -> "Fingerprint":
        """Take a fingerprint of rows' keys and weights. The cells of a table of counts recur in any other."""
        share = min(_MOST_MARKED / row_count, 1.0)

        def of_block(block: tuple[Integers, Floats]) -> tuple[Integers, Integers]:
            drawn = block[0][uniform(block[0], 0) < share]
            return _total(*block), np.bincount((drawn % SLOTS).astype(int), minlength=SLOTS)

        total, counts = rows.reduce(of_block)
        # Good and Turing: a new row is like an old one about as often as an old one is like another.
        chance = 1.0 if are_cells else min((counts[counts > 1].sum() + 3) / (counts.sum() + 1) + np.mean(counts > 0), 1)
        return Fingerprint(int(total[0]), share, np.packbits((counts > 0) & (chance < 1)).tobytes(), float(chance))

    def tally(self, keys: Integers, weights: Floats) -> Integers:
        """The total of some rows, how many of them were looked for, and how many found. Those of parts add up."""
        drawn = np.unique(keys[uniform(keys, 0) < self.share])
        hits = np.unpackbits(np.frombuffer(self.marks, np.uint8))[drawn % SLOTS].sum()
        return np.array([_total(keys, weights)[0], len(drawn), hits], np.uint64)

    def overlap(self, tally: Integers) -> float:
        """About what share of the tallied rows are among these; 0 unless that is clear, and enough to matter."""
        total, sought, hits = tally.tolist()
        if total == self.total:
            return 1.0
        if not hits or self.chance == 1 or scipy.special.bdtrc(hits - 1, sought, self.chance) > _BY_CHANCE:
            return 0.0
        share = float((hits / sought - self.chance) / (1 - self.chance))
        return share if share >= _MATTERS else 0.0


def training_row_warnings(fingerprints: tuple[Fingerprint, ...], tallies: Integers) -> list[Notice]:
    """Warn if many of some rows trained the model. `tallies` has a row for each fingerprint."""
    share = max((known.overlap(tally) for known, tally in zip(fingerprints, tallies, strict=True)), default=0.0)
    return [training_rows(share)] if share else []


def training_rows(share: float) -> Notice:
    which = "these rows" if share == 1 else f"about {share:.0%} of these rows"
    message = f"{which} trained this model or its calibrator, so the figures flatter it; send rows that it has not seen"
    return Notice("training_rows", message)
