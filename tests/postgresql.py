"""A real PostgreSQL on a free loopback port, for tests and benchmarks."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.server import free_port

PASSWORD = "not-for-the-log"


def programs():
    """The folder of the server's programs, which Debian keeps off the path. None where it is not installed."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Cluster:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self._as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        command = [programs() / "initdb", "--no-sync", "-D", "data", "-U", "betahat", "-E", "UTF8", "--no-locale"]
        self.run_as_owner(*command, "-A", "scram-sha-256", "--pwfile", "password").check_returncode()

    def run_as_owner(self, *command):
        return subprocess.run(command, capture_output=True, **self._as_owner)

    def url(self, database="postgres"):
        return f"postgresql://betahat:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, encoding="UTF8"):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
        return self.url(name)

    def start(self, *settings):
        settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "shared_buffers=32MB", *settings)
        command = [programs() / "postgres", "-D", "data", "-p", str(self.port), *(f"--{each}" for each in settings)]
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_owner)
            while self.process.poll() is None:
                with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=5):
                    return
                time.sleep(0.05)
            log.seek(0)
            raise RuntimeError(f"PostgreSQL did not start:\n{log.read().decode()[-2000:]}")

    def stop(self):
        """With no checkpoint, as in a crash: the next start recovers from the log."""
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""
        self.process.send_signal(signal.SIGSTOP)
        listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True).stdout
        family = [int(pid) for pid, parent in map(str.split, listing.splitlines()) if int(parent) == self.process.pid]
        try:
            _signal(family, signal.SIGSTOP)
            yield
        finally:
            _signal([*family, self.process.pid], signal.SIGCONT)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def running_postgresql(parent=None):
    with tempfile.TemporaryDirectory(prefix="betahat-postgresql-", dir=parent) as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
