"""How the death of a child is told."""

import asyncio
import signal

import pytest

from betahat.compute import pool
from betahat_models.errors import BetahatError


@pytest.mark.parametrize(("kills", "code"), [([0, 0], "worker_lost"), ([0, 1], "limit_exceeded")])
def test_a_killed_child_ran_out_of_memory_if_the_system_counted_such_a_kill(monkeypatch, kills, code):
    monkeypatch.setattr(pool, "kills_for_memory", iter(kills).__next__)
    with pytest.raises(BetahatError, match="memory") as raised:
        asyncio.run(pool.Pool(1).run(signal.raise_signal, signal.SIGKILL, answer=None))
    assert raised.value.code == code
