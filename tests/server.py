"""A real `betahat serve` on a free loopback port, for tests and benchmarks."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.processes import start

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    client: httpx.Client
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text()


def free_port():
    """A port that the system gives nobody else for a minute, since a closed connection lingers on it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def client_of(port):
    """An httpx client. It speaks no TLS, so it loads no certificates, which would take longer than most tests."""
    # By default both sides give up an idle connection after five seconds, so a request could meet the server's close.
    limits = httpx.Limits(keepalive_expiry=0.5)
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, limits=limits, trust_env=False, verify=False)


def environment(**settings):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("BETAHAT_")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Dozens of processes would each compile the same modules.
    return variables | {f"BETAHAT_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def running_worker(data_dir, log=None, command=None, **settings):
    """The process of a `betahat worker`, which may still be starting."""
    process = start(["worker"], environment(data_dir=data_dir, **settings), log, command)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def running_server(data_dir, *flags, command=None, cwd=None, **settings):
    """`settings` become BETAHAT_* variables. The server is stopped on the way out."""
    port = free_port()
    arguments = ["serve", "--port", str(port), "--data-dir", str(data_dir), *flags]
    with tempfile.NamedTemporaryFile() as log, client_of(port) as client:
        process = start(arguments, environment(**settings), Path(log.name), command, cwd)
        server = Server(process, port, client, Path(log.name))
        try:
            _wait_until_ready(server)
            yield server
        finally:
            stop(process)


def stop(process):
    process.terminate()
    try:
        process.wait(40)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _wait_until_ready(server):
    deadline = time.monotonic() + 120
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            server.client.get("/readyz")
        except httpx.TransportError:
            time.sleep(0.02)
        else:
            return
    raise RuntimeError(f"the server did not start:\n{server.log}")
