"""A cheap stand-in for the inverse Hessian: a block for each score's strongest terms, and a diagonal for the rest."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import blas, lapack

from betahat_models.arrays import Floats, Integers, take_rows
from betahat_models.dataset import Dataset, gather
from betahat_models.objective.curvature import Curvature
from betahat_models.objective.terms import Terms
from betahat_models.threads import each

Curved: TypeAlias = Dataset[tuple[Terms, Curvature]]

_ROUNDING = 1e-5
"""This share of its diagonal keeps a block positive definite, though it was summed in float32."""
_MAX_BLOCK_WIDTH = 2_000
_STRONG = 0.3
"""A term whose curvature is less than this share of its penalty's is left to the diagonal."""
_SAMPLED_ROWS_A_TERM = 4
_STALE_PENALTY = 4


class Preconditioner:
    def __init__(self, curved: Curved, l2: Floats, with_blocks: bool) -> None:
        """`l2` is (k, d)."""

        def block_sums(block: tuple[Terms, Curvature]) -> tuple[Floats, Floats]:
            own = np.maximum(block[1].own(), 0)
            return own.sum(axis=0, dtype=np.float64), block[0].squares(own.astype(block[0].dense.dtype)).astype(
                np.float64
            )

        totals, self._diagonal = curved.reduce(block_sums)
        dense = curved.reduce(lambda block: block[0].dense_width, max)
        strong = [np.flatnonzero(row[:dense]) for row in self._diagonal > _STRONG * l2]
        self.width = max(map(len, strong))
        self._strong = strong if with_blocks and 0 < self.width <= _MAX_BLOCK_WIDTH else []
        self._blocks = each(
            lambda score: self._block(curved, score, totals[score]), range(len(self._strong)), curved.threads
        )
        self._roots: tuple[float, list[Floats]] | None = None

    def _block(self, curved: Curved, score: int, total: float) -> Floats:
        terms = self._strong[score]
        threshold = total / (_SAMPLED_ROWS_A_TERM * len(terms) + 500) + 1e-300
        rows = gather(curved, partial(_sample, score, terms, threshold))
        block = rows.T @ rows
        # A rare term may be missing from the sample, but not from the exact diagonal.
        np.fill_diagonal(block, np.maximum(np.diag(block), self._diagonal[score, terms]) * (1 + _ROUNDING))
        return np.asarray(block)

    def at(self, l2: Floats) -> Callable[[Floats], Floats]:
        """Takes and gives (k, d)."""
        if self._roots is None or not 1 / _STALE_PENALTY < l2.max() / self._roots[0] < _STALE_PENALTY:
            self._roots = (
                l2.max(),
                [_root(*pair) for pair in zip(self._blocks, map(np.take, l2, self._strong), strict=True)],
            )
        diagonal, roots = self._diagonal + l2 + 1e-14, self._roots[1]

        def inverse(residual: Floats) -> Floats:
            size = np.abs(residual).max() + 1e-300  # A tiny vector would underflow in float32.
            result: Floats = residual / diagonal
            for score, (terms, root) in enumerate(zip(self._strong, roots, strict=True)):
                if len(root):
                    solve = blas.strsv if root.dtype == np.float32 else blas.dtrsv
                    result[score, terms] = solve(
                        root, solve(root, residual[score, terms] / size, trans=1)
                    ) * np.float64(size)
            return result

        return inverse


def _sample(score: int, terms: Integers, threshold: float, block: tuple[Terms, Curvature]) -> Floats:
    """Systematic sampling in proportion to curvature: most rows have almost none for a given class."""
    own = np.maximum(block[1].entry(score, score), 0)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(np.minimum(own / threshold, 1)) + 0.5), prepend=0))
    dense = block[0].take(rows).explicit(block[0].dense.dtype).dense
    dense = take_rows(dense.T, terms).T
    dense *= np.sqrt(np.maximum(own[rows], threshold)).astype(dense.dtype)[:, None]
    return dense


def _root(block: Floats, l2: Floats) -> Floats:
    """The upper Cholesky factor; or an empty one, which leaves these terms to the diagonal."""
    if not len(block):
        return block
    matrix = block.T.copy(order="F")
    matrix[np.diag_indices_from(matrix)] += np.minimum(l2, 1e30) + 1e-14
    root, failed = (lapack.spotrf if matrix.dtype == np.float32 else lapack.dpotrf)(
        matrix, clean=False, overwrite_a=True
    )
    return block[:0] if failed else np.asarray(root)
