"""How the death of a child is told, and what a living one keeps."""

import asyncio
import gc
import io
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from betahat.settings import Settings
from betahat.workers import memory, pool
from betahat.workers.child import COMMAND, LENGTH, PARENT
from betahat_models.core.errors import BetahatError

ALLOWANCE = pool.Allowance("fit", 2**30, 60, 2**30)


@pytest.mark.parametrize(("kills", "code"), [([0, 0], "worker_lost"), ([0, 1], "limit_exceeded")])
def test_a_killed_child_ran_out_of_memory_if_the_system_counted_such_a_kill(monkeypatch, kills, code):
    monkeypatch.setattr(pool, "kills_for_memory", iter(kills).__next__)
    with pytest.raises(BetahatError, match="memory") as raised:
        asyncio.run(pool.Pool(1, ALLOWANCE).run(signal.raise_signal, signal.SIGKILL, answer=None))
    assert raised.value.code == code


def test_a_child_collects_the_cycles_that_its_tasks_leave():
    async def found_later():
        children = pool.Pool(1, ALLOWANCE)
        await children.run(exec, "for _ in range(5000): cycle = []; cycle.append(cycle)", {}, answer=None)
        found = await children.run(gc.collect, answer=None)
        await children.close()
        return found

    assert asyncio.run(found_later()) < 100


def test_a_child_gives_way_to_its_server():
    async def niceness():
        children = pool.Pool(1, ALLOWANCE)
        try:
            return await children.run(os.nice, 0, answer=None)
        finally:
            await children.close()

    assert asyncio.run(niceness()) == min(os.nice(0) + 2, 19)


def test_a_child_ends_quietly_if_its_parent_has_gone_when_it_answers():
    task, pipe = pickle.dumps((os.getpid, ())), subprocess.PIPE
    with subprocess.Popen(COMMAND, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as child:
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


def run_code(allowance, *programs, answer=None):
    """What each program raised, or None, when they run at once."""

    async def run():
        children = pool.Pool(len(programs), allowance)
        start = "import pathlib, time; from betahat.workers.child import PARENT\n"
        try:
            tasks = [children.run(exec, start + program, {}, answer=answer) for program in programs]
            return await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            await children.close()

    return asyncio.run(run())


def test_the_time_limit_waits_for_a_write_in_several_steps(tmp_path):
    program = f"""
with PARENT.uninterrupted():
    time.sleep(1)
    pathlib.Path("{tmp_path}/last step").touch()
pathlib.Path("{tmp_path}/afterwards").touch()
"""
    [error] = run_code(replace(ALLOWANCE, seconds=0.5), program)
    assert "max_fit_seconds" in error.detail
    assert [path.name for path in tmp_path.iterdir()] == ["last step"]


def test_work_that_has_begun_its_commit_is_not_refused_as_too_slow():
    assert run_code(replace(ALLOWANCE, seconds=0.5), "PARENT.stop_clock(); time.sleep(1)") == [None]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux only")
def test_of_tasks_that_together_take_too_much_the_largest_is_stopped(tmp_path):
    large = f"""
pathlib.Path("{tmp_path}/large").symlink_to(pathlib.Path("/proc/self").resolve())
held = b"x" * 150 * 2**20
time.sleep(60)
"""
    small = f"""
held, large = b"x" * 80 * 2**20, pathlib.Path("{tmp_path}/large")
while not large.is_symlink() or large.exists():
    time.sleep(0.01)
"""
    lost, spared = run_code(replace(ALLOWANCE, shared_bytes=220 * 2**20), large, small)
    assert (lost.code, spared) == ("worker_lost", None)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 2**28}),
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": 2**28, "other/memory.max": 1}),
        ("5:cpu:/docker/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 2**28}),
    ],
)
def test_the_memory_of_a_container_is_its_limit(tmp_path, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.total_bytes(tmp_path) == 2**28


@pytest.mark.parametrize(("total", "for_fits", "for_requests"), [(16, 8, 4), (0.75, 0.5, 0.5)])
def test_by_default_a_task_may_take_a_share_of_the_memory(monkeypatch, total, for_fits, for_requests):
    monkeypatch.setattr(pool, "total_bytes", lambda: int(total * 2**30))
    assert pool.Allowance.for_fits(Settings()).memory_bytes == for_fits * 2**30
    assert pool.Allowance.for_requests(Settings()).memory_bytes == for_requests * 2**30
