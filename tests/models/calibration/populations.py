"""Seeded predictions whose faults are known."""

import numpy as np
from scipy.special import expit


def binary(rows, slope=1.0, shift=0.0, centre=0.0, seed=0):
    """Probabilities, and labels whose true log odds are slope·logit + shift."""
    random = np.random.default_rng(seed)
    logits = random.normal(centre, 1.5, rows)
    return expit(logits), (random.random(rows) < expit(slope * logits + shift)).astype(int)


def several(rows, classes, temperature=1.0, seed=0):
    """Logits, and labels for which this temperature is the right one."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.3, (rows, classes))
    return temperature * logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
