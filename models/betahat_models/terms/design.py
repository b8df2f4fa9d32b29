"""From features to terms: imputation, gap indicators, splines and level indicators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Integers, Mask, take_rows
from betahat_models.core.lazy import lazy
from betahat_models.schema.features import MISSING_LEVEL, Features, Schema
from betahat_models.terms.blocks import Terms

VALUE, GAP, FIRST_SPLINE = 0, 1, 2
"""The parts of a number feature. The parts of a text feature are its levels."""

_MAX_DENSE_LEVELS = 64


@dataclass(frozen=True)
class Design:
    """What one set of training rows taught about the features.

    Its d terms are the intercept, if there is one, and then a term for each row of `parts`.
    """

    schema: Schema
    intercept: bool
    parts: Integers
    """(feature, part) pairs. Features are counted as in `numbers + texts` of the schema, and so ordered."""
    fill: Floats
    """The median of each number feature."""
    knots: Mapping[int, Floats]
    """Of each number feature that has splines."""
    shares: tuple[Floats, ...]
    """Of each text feature, the share of the training rows in each level."""
    means: Floats
    """Of each term."""

    @property
    def width(self) -> int:
        return self.intercept + len(self.parts)

    @lazy
    def owners(self) -> list[str]:
        """The name of the feature behind each of `parts`."""
        features = self.schema.numbers + self.schema.texts
        return [features[feature].name for feature in self.parts[:, 0]]

    @lazy
    def names(self) -> list[str]:
        names, count = ["(intercept)"] * self.intercept, len(self.schema.numbers)
        for (feature, part), name in zip(self.parts.tolist(), self.owners, strict=True):
            if feature >= count:
                names.append(f"{name}={self.schema.texts[feature - count].level_names[part]}")
            elif part >= FIRST_SPLINE:
                names.append(f"spline({name}, {part - FIRST_SPLINE + 1})")
            else:
                names.append(name if part == VALUE else f"{name}={MISSING_LEVEL}")
        return names

    @lazy
    def is_level(self) -> Mask:
        """Which of `parts` are levels."""
        return np.asarray(self.parts[:, 0] >= len(self.schema.numbers))

    @lazy
    def has_sparse_levels(self) -> bool:
        return bool(self.is_level.sum() > _MAX_DENSE_LEVELS)

    @lazy
    def dense_width(self) -> int:
        return self.width - self.has_sparse_levels * int(self.is_level.sum())

    @lazy
    def is_plain(self) -> bool:
        """Whether the terms are just the number features, so that rows without gaps need no copy."""
        return self._only_values and not self.is_level.any()

    @lazy
    def _only_values(self) -> bool:
        """Whether each number feature is one term, as it is."""
        parts = self.parts[~self.is_level, 1]
        return len(parts) == len(self.schema.numbers) and not self.knots and not parts.any()

    def keeping(self, terms: Mask) -> "Design":
        return replace(self, parts=self.parts[terms[self.intercept :]], means=self.means[terms])

    def encode(self, features: Features, complete: bool = False) -> Terms:
        """An unseen level has no indicator. `complete` promises that there are no gaps."""
        numbers = self._encode_numbers(features.numbers, complete)
        if not self.is_level.any():
            return Terms(numbers, None, self.intercept)
        places = np.column_stack([lookup[codes] for lookup, codes in zip(self._places, features.codes.T, strict=True)])
        seen, (count, split) = places >= 0, numbers.shape
        if self.has_sparse_levels:
            starts = np.zeros(count + 1, np.int32 if places.size < 2**31 else int)
            np.cumsum(np.einsum("nt->n", seen, dtype=starts.dtype), out=starts[1:])
            ones = scipy.sparse.csr_array((np.ones(starts[-1]), places[seen], starts), (count, len(self.parts) - split))
            return Terms(numbers, ones, self.intercept)
        # An unseen level's indicator lands in a spare last column.
        dense = np.zeros((count, len(self.parts) + 1), order="F")
        dense[:, :split] = numbers
        terms = np.where(seen, places + split, len(self.parts)).astype(np.intp)
        dense.T.ravel()[terms * count + np.arange(count)[:, None]] = 1.0
        return Terms(dense[:, :-1], None, self.intercept)

    def times(self, features: Features, coefficients: Floats) -> Floats:
        """Scores (n, k), in which an unseen level has the average effect of its feature."""
        scores = self.encode(features).times(coefficients)
        for rows, terms in self._unseen(features):
            scores[rows] += coefficients[:, terms] @ self.means[terms]
        return scores

    def matrix(self, features: Features) -> Floats:
        """The (n, d) terms that `times` multiplies, written out."""
        matrix = self.encode(features).to_array()
        for rows, terms in self._unseen(features):
            matrix[np.ix_(rows, terms)] = self.means[terms]
        return matrix

    def _unseen(self, features: Features) -> list[tuple[Integers, Integers]]:
        found: list[tuple[Integers, Integers]] = []
        for text, (seen, codes) in enumerate(zip(self._seen, features.codes.T, strict=True)):
            if len(rows := np.flatnonzero(~seen[codes])):
                own = self.parts[:, 0] == len(self.schema.numbers) + text
                found.append((rows, np.flatnonzero(own) + self.intercept))
        return found

    @lazy
    def _seen(self) -> list[Mask]:
        return [np.append(shares > 0, False) for shares in self.shares]

    @lazy
    def _places(self) -> list[Integers]:
        """For each text feature, from a level's code to its place among the indicators, or −1."""
        levels = self.parts[self.is_level]
        places = [np.full(len(shares) + 1, -1, np.int32) for shares in self.shares]
        for text, lookup in enumerate(places):
            own = np.flatnonzero(levels[:, 0] == len(self.schema.numbers) + text)
            lookup[levels[own, 1]] = own
        return list(places)

    def _encode_numbers(self, numbers: Floats, complete: bool) -> Floats:
        gaps = None if complete else np.isnan(numbers)
        filled = np.where(gaps, self.fill, numbers) if gaps is not None and gaps.any() else numbers
        if self._only_values:
            return filled
        features, parts = self.parts[~self.is_level].T
        terms: Floats = take_rows(filled.T, features).T
        terms[:, parts == GAP] = 0.0 if gaps is None else gaps[:, features[parts == GAP]]
        for feature, knots in self.knots.items():
            values = filled[:, feature].clip(knots[0], knots[-1])
            terms[:, (features == feature) & (parts == VALUE)] = values[:, None]
            bent = (features == feature) & (parts >= FIRST_SPLINE)
            terms[:, bent] = spline_basis(values, knots)[:, parts[bent] - FIRST_SPLINE]
        return terms


def spline_basis(values: Floats, knots: Floats) -> Floats:
    """The len(knots) + 2 cubic B-splines at values within the knots."""
    from scipy.interpolate import BSpline  # Slow to import, and most models have no splines.

    padded = np.concatenate([[knots[0]] * 3, knots, [knots[-1]] * 3])
    return np.asarray(BSpline(padded, np.eye(len(knots) + 2), 3)(values))
