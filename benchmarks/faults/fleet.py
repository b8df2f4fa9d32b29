"""Two servers and two workers on one database, and the harm that can come to them."""

import os
import resource
import signal
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.disk import fill, small_disk
from tests.integration.checks import descendants, have_ended
from tests.postgresql import running_postgresql
from tests.processes import start
from tests.server import environment, free_port

LEASE_SECONDS = 2


class Fleet:
    def __init__(self, disk, log, cluster, is_own_disk):
        self.disk, self.log, self.cluster, self.is_own_disk = disk, log, cluster, is_own_disk
        self.ports = [free_port(), free_port()]
        self.commands = {f"server {port}": ["serve", "--no-run-jobs", "--port", str(port)] for port in self.ports}
        self.commands[f"server {self.ports[0]}"].remove("--no-run-jobs")
        self.commands |= {f"worker {number}": ["worker"] for number in (1, 2)}
        self.processes = {}

    def environment(self, name="tool"):
        """With PostgreSQL each process has a directory of its own, as on a machine of its own."""
        store = {"data_dir": self.disk / "data"}
        if self.cluster is not None:
            store = {"data_dir": self.disk / name, "database_url": self.cluster.url()}
        return environment(fit_workers=1, job_lease_seconds=LEASE_SECONDS, max_job_attempts=100, **store)

    def revive(self):
        """Starts whatever is not running, as a supervisor would. PostgreSQL may stop itself on a full disk."""
        if self.cluster is not None and self.cluster.process.poll() is not None:
            self.cluster.start()
        for name, command in self.commands.items():
            if name not in self.processes or self.processes[name].poll() is not None:
                self.processes[name] = start(command, self.environment(name), self.log)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def kill_children(self, name):
        for pid in descendants(self.processes[name].pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    @contextmanager
    def paused(self, name):
        """Its child fits on, while its lease runs out and another takes the job."""
        self.processes[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes[name].send_signal(signal.SIGCONT)

    @contextmanager
    def database_down(self):
        self.cluster.stop()
        yield
        self.cluster.start()

    @contextmanager
    def disk_full(self):
        """It gives a function that takes up whatever room has come free.

        Without a file system of our own, every process may write files of 0 bytes at most: EFBIG, not ENOSPC.
        """
        try:
            if self.is_own_disk:
                self._fill()
            else:
                for _ in range(2):  # A child inherits the limit, but one may be started just before it is set.
                    self._limit_files(0)
            yield self._fill if self.is_own_disk else lambda: None
        finally:
            (self.disk / "ballast").unlink(missing_ok=True)
            self._limit_files(resource.RLIM_INFINITY)

    def _fill(self):
        fill(self.disk)

    def _limit_files(self, size):
        for pid in _with_descendants(self.processes.values()):
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        if self.cluster is not None:
            for pid in _with_descendants([self.cluster.process]):
                # As the user that it runs as, since root in a container may not set another's limits.
                done = self.cluster.run_as_owner("prlimit", f"--pid={pid}", f"--fsize={size}:")
                assert done.returncode == 0 or have_ended([pid]), done.stderr

    def stop(self):
        for name in self.processes:
            self.kill(name)


def _with_descendants(processes):
    return [pid for each in processes if each.poll() is None for pid in (each.pid, *descendants(each.pid))]


@contextmanager
def running_fleet(database, mount):
    """With `mount`, all the data is on a small tmpfs, if this user may mount one."""
    with ExitStack() as stack:
        disk = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="betahat-faults-")))
        is_own_disk = mount and stack.enter_context(small_disk(disk, 512))
        disk.chmod(0o755)
        cluster = stack.enter_context(running_postgresql(disk)) if database == "postgresql" else None
        log = Path(stack.enter_context(tempfile.NamedTemporaryFile()).name)
        fleet = Fleet(disk, log, cluster, is_own_disk)
        stack.callback(fleet.stop)
        fleet.revive()
        yield fleet
