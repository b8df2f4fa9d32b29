"""Tasks in different processes divide the cores."""

import subprocess
import sys
from contextlib import ExitStack

from betahat.workers import cores

TASK = """
import pathlib, sys
from betahat.workers import cores
cores.cores = lambda: 3
with cores.share_of_cores(pathlib.Path(sys.argv[1])) as threads:
    while sys.stdin.readline():
        print(threads(), flush=True)
"""


def ask(task):
    print(file=task.stdin, flush=True)
    return int(task.stdout.readline())


def test_shares_follow_the_tasks_that_start_and_die(tmp_path):
    with ExitStack() as stack:
        tasks, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        for expected in ([3], [2, 1], [1, 1, 1], [1, 1, 1, 1]):
            tasks.append(stack.enter_context(subprocess.Popen([sys.executable, "-c", TASK, tmp_path], **pipes)))
            ask(tasks[-1])
            assert list(map(ask, tasks)) == expected
        for task in tasks[:3]:
            task.kill()
            task.wait()
        assert ask(tasks[3]) == 3


def test_a_containers_quota_bounds_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cores, "_QUOTA", quota := tmp_path / "cpu.max")
    for text, expected in (("150000 100000\n", 2), ("max 100000\n", 64)):
        quota.write_text(text)
        assert cores.cores() == expected


def test_a_folder_that_cannot_be_written_leaves_one_thread(tmp_path):
    with cores.share_of_cores(tmp_path / "absent") as threads:
        assert threads() == 1
