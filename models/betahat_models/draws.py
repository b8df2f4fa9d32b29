"""Random numbers that belong to a row, so that they are the same however the rows are cut into blocks."""

import numpy as np

from betahat_models.arrays import Floats, Integers

_FEWEST_OF_A_CLASS = 1_000


def uniform(keys: Integers, seed: int) -> Floats:
    """A number in [0, 1) for each key, by the mixing function of SplitMix64."""
    state = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.random.SeedSequence(seed).generate_state(
        1, "u8"
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((state ^ (state >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)


def boosts(sizes: Integers, share: float) -> Floats:
    """How many times as often each class is drawn, so that a rare one is not missed. Its rows weigh that much less."""
    if share > 0.9:  # Every row might be drawn, and must then have its own weight.
        return np.ones(len(sizes))
    wanted = min(_FEWEST_OF_A_CLASS, share * sizes.sum() / (4 * len(sizes)))
    return np.asarray(np.maximum(np.minimum(wanted / np.maximum(sizes, 1), 1) / share, 1))
