"""A short form of `python -m benchmarks.faults`."""

import sys

import pytest

from benchmarks.faults.run import fault_run
from tests.postgresql import programs


@pytest.mark.skipif(sys.platform != "linux", reason="it sets other processes' limits, as only Linux can")
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_nothing_acknowledged_is_lost_or_doubled_by_faults(database):
    if database == "postgresql" and programs() is None:
        pytest.skip("PostgreSQL is not installed")
    result = fault_run(database, kills=4, others=1, seed=1, mount=False)
    assert (result.found, result.ledger.surprises) == ({}, [])
    assert result.missed == set()
