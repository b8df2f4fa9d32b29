"""A real S3 server on a free loopback port. Neither it nor a client with these variables asks any other address."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx
from pyarrow import fs

from tests.server import ROOT, free_port

USER, PASSWORD, REGION = "betahat", "not-for-the-log", "us-east-1"
CLIENT_VARIABLES = {
    "AWS_ACCESS_KEY_ID": USER,
    "AWS_SECRET_ACCESS_KEY": PASSWORD,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass
class Minio:
    process: subprocess.Popen
    endpoint: str
    region: str

    def files(self, **options):
        keys = {"access_key": USER, "secret_key": PASSWORD}
        return fs.S3FileSystem(**keys, region=self.region, endpoint_override=self.endpoint, **options)


def program():
    return shutil.which("minio") or shutil.which("minio", path=ROOT / ".ci" / "tools" / "bin")


@contextmanager
def running_minio(region=REGION):
    """`CLIENT_VARIABLES` must be in the environment."""
    address = f"127.0.0.1:{free_port()}"
    variables = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_SITE_REGION": region}
    variables |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        command = [program(), "server", "--quiet", "--address", address, f"{folder}/data"]
        process = subprocess.Popen(command, env=os.environ | variables | {"HOME": folder}, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(address):
                log.seek(0)
                assert process.poll() is None and time.monotonic() < deadline, log.read().decode()
                time.sleep(0.05)
            yield Minio(process, f"http://{address}", region)
        finally:
            process.kill()
            process.wait()


def _is_ready(address):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{address}/minio/health/cluster", trust_env=False, verify=False).status_code == 200
    return False
