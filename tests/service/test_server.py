"""The folder through which workers share their counts."""

import os
from pathlib import Path

import uvicorn

from betahat import server
from betahat.settings import Settings


def test_a_killed_servers_counts_are_removed_and_a_running_ones_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_IN_MEMORY", str(tmp_path))
    left, seen = tmp_path / "betahat-counts-left", []
    left.mkdir()
    os.utime(left, (0, 0))

    def serve(_app, **_options):
        seen.append(set(tmp_path.iterdir()))
        if len(seen) == 1:
            own = os.environ["PROMETHEUS_MULTIPROC_DIR"]
            assert seen[0] == {Path(own)}
            os.utime(own, (0, 0))
            server.run(Settings(workers=2))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = own

    monkeypatch.setattr(uvicorn, "run", serve)
    server.run(Settings(workers=2))
    assert seen[0] < seen[1] and not any(tmp_path.iterdir())
