"""How the death of a child is told, and what a living one keeps."""

import asyncio
import gc
import io
import os
import pickle
import signal
import subprocess
import sys

import pytest

from betahat.compute import pool
from betahat.compute.link import LENGTH, PARENT
from betahat_models.errors import BetahatError


@pytest.mark.parametrize(("kills", "code"), [([0, 0], "worker_lost"), ([0, 1], "limit_exceeded")])
def test_a_killed_child_ran_out_of_memory_if_the_system_counted_such_a_kill(monkeypatch, kills, code):
    monkeypatch.setattr(pool, "kills_for_memory", iter(kills).__next__)
    with pytest.raises(BetahatError, match="memory") as raised:
        asyncio.run(pool.Pool(1).run(signal.raise_signal, signal.SIGKILL, answer=None))
    assert raised.value.code == code


def test_a_child_collects_the_cycles_that_its_tasks_leave():
    async def found_later():
        children = pool.Pool(1)
        await children.run(exec, "for _ in range(5000): cycle = []; cycle.append(cycle)", {}, answer=None)
        found = await children.run(gc.collect, answer=None)
        await children.close()
        return found

    assert asyncio.run(found_later()) < 100


def test_a_child_gives_way_to_its_server():
    async def niceness():
        children = pool.Pool(1)
        try:
            return await children.run(os.nice, 0, answer=None)
        finally:
            await children.close()

    assert asyncio.run(niceness()) == min(os.nice(0) + 2, 19)


def test_a_child_ends_quietly_if_its_parent_has_gone_when_it_answers():
    task, pipe = pickle.dumps((os.getpid, ())), subprocess.PIPE
    command = [sys.executable, "-m", "betahat.compute.child"]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as child:
        child.stdout.close()
        child.stdin.write(LENGTH.pack(len(task)) + task)
        assert (child.wait(60), child.stderr.read()) == (0, b"")


def test_half_a_message_from_a_parent_that_died_is_not_taken_for_a_task(monkeypatch):
    whole, cut = pickle.dumps("whole"), pickle.dumps("cut short")
    monkeypatch.setattr(os, "_exit", sys.exit)
    link = type(PARENT)()
    with pytest.raises(SystemExit):
        link._listen(io.BytesIO(LENGTH.pack(len(whole)) + whole + LENGTH.pack(len(cut)) + cut[:-3]))
    assert link.receive() == "whole"
    assert link._received.empty()
