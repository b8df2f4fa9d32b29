"""Random numbers and hashes that belong to a row, so that they are the same however the rows are cut into blocks."""

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import block_slices

_FEWEST_OF_A_CLASS = 1_000


def mixed(keys: Integers, offset: int | np.uint64 = 0) -> Integers:
    """64 bits for each key that look random, by the mixing function of SplitMix64."""
    state = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(offset)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(state ^ (state >> np.uint64(31)))


def uniform(keys: Integers, seed: int) -> Floats:
    """A number in [0, 1) for each key."""
    bits = mixed(keys, np.random.SeedSequence(seed).generate_state(1, "u8")[0])
    return np.asarray((bits >> np.uint64(11)) * 2.0**-53)


def row_hashes(*matrices: Floats) -> Integers:
    """64 bits for each row of some matrices side by side. Stored fingerprints depend on these staying the same."""
    hashes: Integers = np.zeros(len(matrices[0]), np.uint64)
    for matrix in matrices:
        factors = mixed(np.arange(1, matrix.shape[1] + 1)) | np.uint64(1)
        for rows in block_slices(*matrix.shape):
            values = np.add(matrix[rows], 0.0, dtype=np.float64)  # Which makes 0 of −0.
            values[np.isnan(values)] = np.inf
            bits = values.view(np.uint64)
            bits ^= bits >> np.uint64(32)  # Or round numbers, whose low bits are all 0, would often collide.
            hashes[rows] += np.einsum("nd,d->n", bits, factors)
        hashes = mixed(hashes)
    return hashes


def boosts(sizes: Integers, share: float) -> Floats:
    """How many times as often each class is drawn, so that a rare one is not missed. Its rows weigh that much less."""
    if share > 0.9:  # Every row might be drawn, and must then have its own weight.
        return np.ones(len(sizes))
    wanted = min(_FEWEST_OF_A_CLASS, share * sizes.sum() / (4 * len(sizes)))
    return np.asarray(np.maximum(np.minimum(wanted / np.maximum(sizes, 1), 1) / share, 1))
