"""Solving with the kernel Z·Zᵀ of very wide rows, without forming it: conjugate gradients under a low-rank sketch.

It pays where a few strong directions stand over a flat rest. The sketch takes those out, and what is left is
well conditioned. On other data the first steps show that, and the kernel is formed after all.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from betahat_models.arrays import Floats, product
from betahat_models.threads import Threads, in_shares

STRIP = 512
"""Columns, which stay in the processor's cache between two products."""
_RANK = 80
_SOLVED = 8e-6
"""The share of its residual that a solve may leave. Two of them then reach the limit of a fit."""
_ROWS_A_STEP = 80
"""With a step for this many rows, two solves still cost less than the kernel."""
_TRIAL_STEPS = 4


def is_worth_sketching(rows: int, columns: int) -> bool:
    """With fewer rows the kernel is cheap, and with fewer columns even noise is ill-conditioned."""
    return rows >= 1_200 and columns >= 4 * rows


class SketchedKernel:
    """Of Z in `strips` of columns, in float32. It raises LinAlgError wherever it proves of no use."""

    def __init__(self, strips: Sequence[Floats], strength: float, threads: Threads) -> None:
        self._strips, self._strength, self._threads = strips, strength, threads
        # Nyström's approximation. Z's own columns lean towards its strong directions, as random ones would not.
        places = np.linspace(0, sum(strip.shape[1] for strip in strips) - 1, _RANK).astype(int)
        basis = np.linalg.qr(np.column_stack([strips[place // STRIP][:, place % STRIP] for place in places]))[0]
        image = self._times(basis)
        root = cholesky(basis.T @ image + strength * np.eye(_RANK), check_finite=False)
        half = solve_triangular(root, image.T, trans="T", check_finite=False).T
        self._directions, roots, _ = np.linalg.svd(half, full_matrices=False)
        self._damping = (roots[-1] ** 2 + strength) / (roots**2 + strength) - 1

    def _times(self, values: Floats) -> Floats:
        single = values.astype(np.float32)

        def share(strips: Sequence[Floats]) -> Floats:
            return np.asarray(sum(product(strip, product(strip.T, single)) for strip in strips))

        return np.asarray(np.sum(in_shares(share, self._strips, self._threads), axis=0, dtype=np.float64))

    def solve(self, vector: Floats) -> Floats:
        """About (Z·Zᵀ + strength)⁻¹·vector, for one of unit length."""
        most = len(vector) // _ROWS_A_STEP
        found, direction, residual, size = np.zeros_like(vector), np.zeros_like(vector), vector.copy(), 1.0
        for steps in range(most + 1):
            if (left := np.linalg.norm(residual)) <= _SOLVED:
                return found
            if steps >= _TRIAL_STEPS and not left < _SOLVED ** (steps / most):
                break
            damped = residual + self._directions @ (self._damping * (residual @ self._directions))
            size, previous = float(residual @ damped), size
            direction = damped + size / previous * direction
            image = self._times(direction) + self._strength * direction
            length = size / (direction @ image)
            found += length * direction
            residual -= length * image
        raise np.linalg.LinAlgError("the steps gain too little")
