"""Starting `betahat` as a process.

Tests start about two hundred servers and workers, and a new interpreter spends over a second on the same imports each
time. So under pytest they are forked from one that has done the imports, and run the command's `main` from there.
Where the start itself matters, a test asks for a new interpreter by giving a command. A benchmark always gets one.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
from contextlib import nullcontext

NEW_INTERPRETER = (sys.executable, "-m", "betahat")
_IMPORTED = ["betahat.app", "betahat.cli.admin", "betahat.server", "betahat.worker_main", "alembic.command", "psycopg"]


def start(arguments, variables, log=None, command=None, cwd=None):
    """A `Popen`, or something like one. Its output is appended to the file at the path `log`, if there is one."""
    if command is None and cwd is None and "PYTEST_CURRENT_TEST" in os.environ:
        return _Forked(arguments, variables, log)
    with nullcontext() if log is None else log.open("ab") as file:
        command = [*(command or NEW_INTERPRETER), *arguments]
        return subprocess.Popen(command, env=variables, cwd=cwd, stdout=file, stderr=file)


class _Forked:
    def __init__(self, arguments, variables, log):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_IMPORTED)
        self._process = context.Process(target=_run, args=(arguments, variables, log))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("betahat", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(arguments, variables, log):
    from betahat.cli import main

    gc.freeze()  # Or the first collection would copy every page of the imports.
    os.environ.clear()
    os.environ.update(variables)
    if log is not None:
        with log.open("ab") as file:
            os.dup2(file.fileno(), sys.stdout.fileno())
            os.dup2(file.fileno(), sys.stderr.fileno())
    sys.argv = ["betahat", *arguments]
    main()
