"""What is refused at the door. tests/models/test_artifact.py has more ways to damage a file."""

import pickle

import numpy as np
import pytest

from tests.integration.checks import answer, refusal
from tests.service.tampering import changed, members_of, sealed


@pytest.fixture(scope="module")
def artifact(client):
    response = client.get("/models/wdbc:1/artifact")
    assert response.headers["content-disposition"] == 'attachment; filename="wdbc-1.betahat.zip"'
    return response.content


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["coefficients.npy"], np.zeros((2, 2))),
        (["coefficients.npy"], np.array([{}])),
        (["coefficients.npy", 0, 0], np.nan),
        (["report.json", "row_count"], 10**30),
        (["report.json", "model"], "forged\r\nname"),
        (["report.json", "fit", "iterations"], 10**400),
        (["report.json", "metrics"], None),
        (["calibration.json", "bins"], "none"),
    ],
)
def test_a_tampered_artifact_is_refused_and_not_stored(client, artifact, place, value):
    response = client.post("/models/tampered/artifact", content=changed(artifact, *place, to=value))
    refusal(response, 422, "artifact_damaged")
    refusal(client.get("/models/tampered"), 404, "model_not_found")


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps({})])
def test_another_kind_of_file_is_refused(client, content):
    refusal(client.post("/models/tampered/artifact", content=content), 422, "artifact_damaged")


def test_a_later_format_is_refused(client, artifact):
    content = changed(artifact, "manifest.json", "format_version", to=99)
    assert "upgrade" in refusal(client.post("/models/later/artifact", content=content), 422, "artifact_too_new")


def test_what_was_not_checked_is_not_kept(client, artifact):
    content = sealed(members_of(artifact) | {"stowaway.json": "<script>"})
    answer(client.post("/models/rewritten/artifact", content=content), 201)
    assert client.get("/models/rewritten/artifact").content == artifact
