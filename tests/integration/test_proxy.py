"""deploy/nginx.conf in a real nginx, with TLS, and before replicas of which the first to be asked loses its answer."""

import re
import resource
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from betahat.store.database import Database
from betahat.store.keys import KeyStore, Scope
from tests.integration.checks import LINE, answer, eventually, fitted
from tests.server import ROOT, client_of, free_port, running_server, stop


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


@contextmanager
def running_nginx(folder, replicas, certificate=None):
    """Gives its port. With a certificate, whose file holds its key too, it speaks TLS."""
    if shutil.which("nginx") is None:
        pytest.skip("nginx is not installed")
    port = free_port()
    tls = f" ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate}" if certificate else ""
    config = (ROOT / "deploy" / "nginx.conf").read_text().replace("/tmp/", f"{folder}/")
    for pattern, local in {
        r"resolver .*": "",
        r"server replica:.*": replicas,
        r"listen .*": f"listen 127.0.0.1:{port}{tls};",
    }.items():
        config, count = re.subn(pattern, local, config)
        assert count == 1
    (folder / "nginx.conf").write_text(config)
    command = ["nginx", "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off; master_process off;"]
    process = subprocess.Popen(command)
    try:
        eventually(lambda: is_listening(port))
        yield port
    finally:
        stop(process)


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    """A client of nginx, and a function that sends a request whose first answer is lost."""
    folder, cuts = tmp_path_factory.mktemp("proxy"), []
    with (
        running_server(folder / "data", run_jobs=False, record=True) as server,
        replica(server.client, cuts) as first,
        replica(server.client, cuts) as second,
        running_nginx(folder, first + second) as port,
        client_of(port) as client,
    ):

        def cut_off(method, url, **request):
            cuts.append(None)
            return client.request(method, url, **request)

        yield client, cut_off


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


def test_behind_tls_the_consoles_cookie_is_secure_and_never_sent_in_the_clear(tmp_path):
    certificate = tmp_path / "localhost.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=betahat -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", certificate, "-out", certificate], check=True)
    with closing(Database(tmp_path / "data")) as database:
        secret = KeyStore(database).create("analyst", [Scope.ADMIN])[1]
    with (
        running_server(tmp_path / "data", run_jobs=False) as server,
        running_nginx(tmp_path, f"server 127.0.0.1:{server.port};", certificate) as port,
        httpx.Client(verify=ssl.create_default_context(cafile=certificate), timeout=60, trust_env=False) as browser,
    ):
        secure, plain = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{server.port}"

        def is_signed_in(origin):
            page = browser.get(f"{origin}/", headers={"accept": "text/html"}, follow_redirects=True)
            assert str(page.url).startswith(origin)
            return page.url.path != "/console/sign-in"

        entered = browser.post(f"{secure}/console/sign-in", data={"key": secret}, headers={"origin": secure})
        assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(entered.headers["set-cookie"].split("; "))
        assert is_signed_in(secure) and not is_signed_in(plain)
        browser.post(f"{secure}/console/sign-out", headers={"origin": secure})
        assert not is_signed_in(secure)
        browser.post(f"{plain}/console/sign-in", data={"key": secret}, headers={"origin": plain})
        assert is_signed_in(plain)  # A cookie that was always Secure would lock out whoever has no TLS.
