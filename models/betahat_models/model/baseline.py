"""What a model remembers of its training rows for monitoring: the edges of a few cells, and each cell's share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat_models.core.arrays import Floats, Integers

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
