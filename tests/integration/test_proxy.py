"""deploy/nginx.conf in a real nginx, before two replicas of which the first to be asked loses its answer."""

import re
import resource
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.integration.checks import LINE, answer, eventually, fitted
from tests.server import ROOT, free_port, running_server, stop


@contextmanager
def replica(client, cuts):
    """Passes requests to the real server. While `cuts` has any left, it hangs up once the work is done."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            response = client.request(self.command, self.path, content=body, headers=dict(self.headers))
            if cuts:
                return cuts.pop()
            self.send_response(response.status_code)
            self.end_headers()
            return self.wfile.write(response.content)

        do_GET = do_POST = do_PUT = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"server 127.0.0.1:{relay.server_port} max_fails=0;"
        relay.shutdown()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    """A client of nginx, and a function that sends a request whose first answer is lost."""
    if shutil.which("nginx") is None:
        pytest.skip("nginx is not installed")
    folder, port, cuts = tmp_path_factory.mktemp("proxy"), free_port(), []
    with (
        running_server(folder / "data", run_jobs=False, record=True) as server,
        replica(server.client, cuts) as first,
        replica(server.client, cuts) as second,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        config = (ROOT / "deploy" / "nginx.conf").read_text().replace("/tmp/", f"{folder}/")
        for pattern, local in {
            r"resolver .*": "",
            r"server replica:.*": first + second,
            r"listen .*": f"listen 127.0.0.1:{port};",
        }.items():
            config, count = re.subn(pattern, local, config)
            assert count == 1
        (folder / "nginx.conf").write_text(config)
        command = ["nginx", "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off; master_process off;"]
        process = subprocess.Popen(command)

        def cut_off(method, url, **request):
            cuts.append(None)
            return client.request(method, url, **request)

        try:
            eventually(lambda: is_listening(port))
            yield client, cut_off
        finally:
            stop(process)


def test_a_write_whose_answer_is_lost_is_not_repeated(proxy):
    client, cut_off = proxy
    for _ in range(3):
        fitted(client, "n")
    assert cut_off("DELETE", "/models/n@latest").status_code == 502
    assert cut_off("POST", "/fit?model=n", json=LINE).status_code == 502
    assert cut_off("PUT", "/models/n/aliases/live", json={"version": 1}).status_code == 502
    assert [each["version"] for each in answer(cut_off("GET", "/models/n/versions"))["versions"]] == [4, 2, 1]
    assert answer(client.put("/models/n/aliases/live", json={"version": 2}))["previous_version"] == 1
    assert client.delete("/models/n:4").status_code == 204


def test_a_prediction_whose_answer_is_lost_is_answered_and_stored_once(proxy):
    client, cut_off = proxy
    fitted(client, "p")
    tensor = {"name": "input", "datatype": "FP64", "shape": [1, 1], "data": [4]}
    for _ in range(2):
        answer(cut_off("POST", "/predict", json={"model": "p", "X": [[4]]}))
        answer(cut_off("POST", "/v2/models/p/infer", json={"inputs": [tensor]}))
    assert answer(client.get("/models/p/monitor"))["prediction_count"] == 4
    dataset = answer(client.post("/datasets", json={"X": [[1], [2]]}), 201)["id"]
    answer(cut_off("POST", f"/predict?model=p&dataset={dataset}"), 202)
    assert answer(client.get("/jobs"))["total"] == 1


def test_callers_that_stall_in_their_headers_lock_nobody_out(proxy):
    client, _ = proxy
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with ExitStack() as stack:
        for _ in range(1100):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20))
            stalled.sendall(b"GET /healthz HTTP/1.1\r\n")
        answer(client.get("/healthz", headers={"connection": "close"}))
