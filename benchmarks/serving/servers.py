"""Installing, preparing and starting the three servers. All listen on loopback, and log no requests."""

import http.client
import json
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import psutil
from sklearn.linear_model import LogisticRegression

from benchmarks.serving import workload
from tests.server import ROOT, environment, free_port, running_server, stop

OURS, PEER, FLOOR = "betahat", "MLServer", "floor"
_PEER_HOME = ROOT / ".venv-peers" / "mlserver"
_PINS = Path(__file__).with_name("mlserver.txt")
_AGREEMENT = 1e-6


def install_peer():
    """In an environment of its own, since it needs an older FastAPI."""
    installed = _PEER_HOME / _PINS.name
    if not installed.exists() or installed.read_text() != _PINS.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", _PEER_HOME], check=True)
        install = [_PEER_HOME / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-deps", "-r", _PINS]
        subprocess.run(install, check=True, stdout=sys.stderr)
        installed.write_text(_PINS.read_text())


@dataclass
class Server:
    name: str
    process: psutil.Process
    port: int
    start_seconds: float = 0.0
    """From the command to the first prediction."""

    def request(self, form, rows):
        return workload.peers(rows) if self.name == PEER else workload.ours(form, rows)

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600))

    def post(self, request):
        with self.connect() as connection:
            return post(connection, request)


def post(connection, request):
    connection.request("POST", request.path, request.body, {"content-type": request.content_type})
    response = connection.getresponse()
    content = response.read()
    if response.status >= 300:
        raise ConnectionError(f"{request.path} answered {response.status}: {content[:300]!r}")
    return content


class Servers:
    """We fit our model, and scikit-learn fits that of the other two."""

    def __init__(self, folder):
        self.folder = folder
        self._reference = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(workload.X, workload.LABELS)
        np.save(folder / "coefficients.npy", np.append(self._reference.intercept_, self._reference.coef_))
        (folder / "peer").mkdir()
        joblib.dump(self._reference, folder / "peer" / "model.joblib")
        model = {"name": "wdbc", "implementation": "mlserver_sklearn.SKLearnModel"}
        (folder / "peer" / "model-settings.json").write_text(
            json.dumps(model | {"parameters": {"uri": "model.joblib"}})
        )
        with running_server(folder / "data") as server:
            server.client.post("/fit", params=workload.FIT, content=workload.WDBC.read_bytes()).raise_for_status()

    def checked_request(self, server, form, count):
        """A request to which the server has just given scikit-learn's probabilities."""
        rows = workload.sample(count)
        request = server.request(form, rows)
        content = server.post(request)
        gap = np.abs(workload.probabilities(content) - self._reference.predict_proba(rows)).max()
        if not gap < _AGREEMENT:
            raise AssertionError(f"the probabilities of {server.name} are off by {gap:g}")
        if server.name == OURS and json.loads(content)["calibration"]["ece"] is None:
            raise AssertionError("the answer has no ECE")
        return request

    @contextmanager
    def running(self, name, cores, workers=1):
        port = free_port()
        command = ["taskset", "-c", ",".join(map(str, cores)), *map(str, self._command(name, port, workers))]
        variables = {key: value for key, value in environment().items() if not key.startswith("MLSERVER_")}
        with (self.folder / f"{name}.log").open("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(command, env=variables, cwd=self.folder, stdout=log, stderr=log)
            try:
                server = Server(name, psutil.Process(process.pid), port)
                if not _comes_up(server, process):
                    raise RuntimeError(f"{name} did not start:\n{Path(log.name).read_text()}")
                server.start_seconds = time.perf_counter() - started
                yield server
            finally:
                stop(process)

    def _command(self, name, port, workers):
        if name == OURS:
            flags = ["--port", port, "--data-dir", "data", "--workers", workers]
            return [sys.executable, "-m", "betahat", "serve", *flags]
        if name == FLOOR:
            flags = ["--port", port, "--no-access-log", "--no-server-header", "--no-proxy-headers", "--ws", "none"]
            return [sys.executable, "-m", "uvicorn", "--app-dir", Path(__file__).parent, "floor:app", *flags]
        ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        tuned = {"parallel_workers": 0, "debug": False, "gzip_enabled": False}
        (self.folder / "peer" / "settings.json").write_text(json.dumps({"host": "127.0.0.1"} | ports | tuned))
        return [_PEER_HOME / "bin" / "mlserver", "start", "peer"]


def _comes_up(server, process):
    request, deadline = server.request("X", workload.sample(1)), time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            server.post(request)
        except ConnectionError:
            time.sleep(0.005)
        else:
            return True
    return False
