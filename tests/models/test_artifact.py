"""A model's file: what is written is read back, and nothing else is."""

import io
import zipfile

import numpy as np
import pytest

from betahat_models import FittedModel, fit
from betahat_models.core.errors import ArtifactError, LimitError
from betahat_models.model import artifact
from tests.service.kinds import FEATURES, ROWS
from tests.service.tampering import changed, members_of, sealed


@pytest.fixture(scope="module")
def model():
    return fit(ROWS, None, target="bought", features=FEATURES, splines=["a"], calibrate="isotonic", penalty=0.01)


@pytest.fixture(scope="module")
def content(model):
    return artifact.dump(model._state)


def refused(content):
    with pytest.raises(ArtifactError) as caught:
        artifact.load(content)
    return caught.value


def test_a_loaded_model_predicts_bit_for_bit_and_is_written_the_same(model, content):
    loaded = artifact.load(content)
    assert FittedModel(loaded).predict_proba(ROWS).tobytes() == model.predict_proba(ROWS).tobytes()
    assert artifact.dump(loaded) == content


def test_a_file_that_another_tool_has_packed_again_loads(content):
    assert artifact.dump(artifact.load(sealed(members_of(content), zipfile.ZIP_DEFLATED))) == content


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (["coefficients.npy"], lambda array: array[:, 1:], "shape"),
        (["coefficients.npy"], lambda array: array.ravel(), "shape"),
        (["coefficients.npy"], lambda array: array.astype("f4"), "plain numbers"),
        (["coefficients.npy", 0, 1], np.nan, "not finite"),
        (["coefficients.npy", 0, 1], np.inf, "not finite"),
        (["design/kept.npy", -1], 99, "design/kept"),
        (["design/terms/0/knots.npy"], lambda array: array[::-1], "knots"),
        (["model.json", "scorer", "terms", 0, "kind"], "cubic", "kind of a term"),
        (["model.json", "scorer", "terms", 0, "inputs"], [1], "list of terms"),
        (["model.json", "scorer", "terms", 1, "inputs"], [1, 3], "run of numbers"),
        (["model.json", "scorer", "terms", 2, "inputs"], [99], "term's features"),
        (["held_out/weights.npy", 0], -1, "held_out/weights"),
        (["calibrator/curves/0.npy", 1, 0], 0, "isotonic"),
        (["model.json", "threshold"], float("nan"), "not finite"),
        (["model.json", "threshold"], "0.5", "threshold"),
        (["model.json", "threshold"], None, "threshold"),
        (["model.json", "calibrator"], None, "calibrator"),
        (["model.json", "scorer", "tau"], 0.5, "tau"),
        (["model.json", "scorer", "features", 0, "low"], 1e99, "range"),
        (["design/fill.npy"], lambda array: array[1:], "shape of design/fill"),
        (["held_out/scores.npy"], lambda array: array[1:], "shape of held_out/scores"),
        (["model.json", "outcome", "classes"], ["yes", "yes"], "classes"),
        (["model.json", "outcome", "family"], "linear", "family"),
        (["model.json", "scorer", "features", 0, "name"], "\ud800", "cannot be read"),
        (["report.json", "classes"], ["cat", "dog"], "another model"),
        (["report.json", "repair", "input_classes"], ["yes", "maybe"], "order"),
        (["report.json"], b"[" * 100_000, "cannot be read"),
        (["manifest.json", "format"], "other", "not a betahat model"),
        (["spare.npy"], np.zeros(1), "spare"),
        (["../run.py"], b"print()", "neither a document nor an array"),
    ],
)
def test_a_change_is_refused_though_the_checksums_hold(content, place, value, words):
    error = refused(changed(content, *place, to=value))
    assert error.code == "artifact_damaged" and words in error.detail


def test_no_member_can_be_left_out(content):
    members = members_of(content)
    for name in members:
        refused(sealed({other: member for other, member in members.items() if other != name}))


def test_a_pickled_array_is_never_run(content, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    refused(changed(content, "coefficients.npy", to=np.array([Trap()])))
    assert not (tmp_path / "ran").exists()


def test_an_array_that_claims_a_vast_shape_is_not_allocated(content):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    assert "cannot reshape" in refused(changed(content, "coefficients.npy", to=header.getvalue())).detail


def test_a_later_format_asks_for_an_upgrade(content):
    assert refused(changed(content, "manifest.json", "format_version", to=99)).code == "artifact_too_new"


def test_a_member_that_does_not_match_its_checksum_is_named(content):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name) + b" " * (name == "model.json"))
    assert '"model.json" does not match' in refused(buffer.getvalue()).detail


def test_a_file_cut_short_is_refused(content):
    for length in range(0, len(content), 997):
        refused(content[:length])


def test_a_file_that_unpacks_to_too_much_is_refused(content):
    with pytest.raises(LimitError):
        artifact.load(sealed(members_of(content), zipfile.ZIP_DEFLATED), max_bytes=len(content) // 2)
