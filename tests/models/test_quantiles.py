"""Quantiles over blocks, against NumPy's of the whole column."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from betahat_models.core.dataset import DiskDataset, MemoryDataset
from betahat_models.core.quantiles import column_quantiles

LEVELS = [0.01, 0.25, 0.5, 0.99]


def expected(column, weights):
    known = ~np.isnan(column)
    below, above = (
        np.quantile(column[known], np.add(LEVELS, shift), weights=weights[known], method="inverted_cdf")
        for shift in (-1e-12, 1e-12)
    )
    return ((below + above) / 2).tolist()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from([3_000, 24_000]),
    st.sampled_from([2, 50, 10**9]),
    st.sampled_from([None, 1, 4, 10**6]),
    st.sampled_from("CF"),
    st.sampled_from([MemoryDataset, DiskDataset]),
)
def test_quantiles_are_exact(seed, count, distinct, heaviest, order, kind):
    random = np.random.default_rng(seed)
    values = np.array(random.integers(0, distinct, (count, 4)) ** 1.5, order=order)
    values[random.random(count) < 0.3, 1] = np.nan
    values[40:, 2] = values[:, 3] = np.nan
    weights = np.ones(count)
    if heaviest:
        weights = np.where(random.random(count) < 0.01, heaviest, random.integers(0, 2, count)).astype(float)
    blocks = kind(list(zip(np.array_split(values, 9), np.array_split(weights, 9), strict=True)))
    found = column_quantiles(blocks, np.arange(4), LEVELS)
    assert found[:3].tolist() == [expected(column, weights) for column in values.T[:3]]
    assert np.isnan(found[3]).all()


@pytest.mark.parametrize("light", [1.0, 0.5])
def test_a_sample_that_misleads_still_gives_the_exact_quantiles(light):
    """A block of a few rows is too light to be drawn from, and those blocks hold all the large values."""
    values, weights = np.arange(30_000.0)[:, None], np.where(np.arange(30_000) < 10_000, 1.0, light)
    cuts = range(10_000, 30_000, 8)
    blocks = MemoryDataset(list(zip(np.split(values, cuts), np.split(weights, cuts), strict=True)))
    assert column_quantiles(blocks, np.arange(1), LEVELS, complete=True)[0].tolist() == expected(values[:, 0], weights)
