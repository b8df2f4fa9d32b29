"""A real Dask scheduler and its workers, as processes on loopback."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import distributed

from tests.server import ROOT, free_port

# Unless every address is given, Dask opens a dashboard to the world and asks an outside host for its own address.
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@dataclass
class DaskCluster:
    folder: Path
    port: int = field(default_factory=free_port)
    scheduler: subprocess.Popen | None = None
    workers: list = field(default_factory=list)

    @property
    def address(self):
        return f"tcp://127.0.0.1:{self.port}"

    def start_scheduler(self):
        self.scheduler = self._start("scheduler", "--port", str(self.port), "--idle-timeout", "900s")

    def have_workers(self, count):
        """Starts those that are lacking. They end by themselves when their scheduler does."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            options = "--nthreads", "1", "--no-nanny", "--death-timeout", "120", "--local-directory", str(self.folder)
            self.workers.append(self._start("worker", self.address, *options))
        with self.client() as client:
            client.wait_for_workers(count, timeout=120)

    def client(self):
        return distributed.Client(self.address, timeout=120, set_as_default=False)

    def when(self, condition):
        """The bytes that each worker holds, as soon as they meet the condition."""
        deadline = time.monotonic() + 120
        with self.client() as client:
            while not condition(held := client.run_on_scheduler(_held_bytes)):
                assert time.monotonic() < deadline
                time.sleep(0.02)
            return held

    def stop(self):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def _start(self, role, *options):
        threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        with (self.folder / "dask.log").open("ab") as log:
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options, *_LOOPBACK]
            return subprocess.Popen(command, cwd=ROOT, env=os.environ | threads, stdout=log, stderr=log)


def _held_bytes(dask_scheduler):
    """Of blocks alone. The results of a pass come and go."""
    return [sum(task.nbytes for task in own.has_what if "make" in task.key) for own in dask_scheduler.workers.values()]


@contextmanager
def running_cluster(folder, workers=2):
    cluster = DaskCluster(Path(folder))
    cluster.start_scheduler()
    try:
        cluster.have_workers(workers)
        yield cluster
    finally:
        cluster.stop()
