"""Exported ONNX files, run by onnxruntime, against the models that they came from."""

import functools
import json
import unicodedata
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import betahat_models
from betahat.exports.onnx_file import onnx_file
from betahat_models.core.errors import OptionError
from tests.service.kinds import FAMILY_KINDS, FEATURES, KINDS, ROWS


class Exported:
    def __init__(self, content):
        onnx.checker.check_model(content, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.warnings = json.loads(self.metadata["warnings"])

    @classmethod
    def of(cls, model):
        return cls(onnx_file(model._state, "test", 1)[0])

    def run(self, rows):
        features = json.loads(self.metadata["features"])
        [output] = self.session.run(None, {each["input"]: _tensor(each, rows) for each in features})
        return output


def _tensor(feature, rows):
    cells = [row[feature["name"]] for row in rows]
    if feature["type"] == "text":
        return np.array([cell or "" for cell in cells], dtype=object).reshape(-1, 1)
    if feature["type"] == "date":
        return ((np.array(cells, dtype="datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D"))[:, None]
    return np.array(cells, dtype=float).reshape(-1, 1)


def served(model, rows):
    return model.predict_proba(rows) if model.classes else model.predict(rows)


def agree(model, rows):
    exported = Exported.of(model)
    np.testing.assert_allclose(exported.run(rows), served(model, rows), rtol=1e-9, atol=1e-9, strict=True)
    return exported


STRANGERS = [
    ROWS[0] | {"city": "Bergen"},
    ROWS[1] | {"city": " oSLO\t", "a": 40.0},
    ROWS[2] | {"city": "n/a", "a": -40.0, "day": "2031-05-06T18:00:00"},
    dict.fromkeys(FEATURES),
]
OPTIONS = {name: body for name, (path, body) in (KINDS | FAMILY_KINDS).items() if path == "/fit"}
OPTIONS |= {
    "relu": OPTIONS["network"] | {"activation": "relu", "hidden_units": 3, "splines": "all"},
    "identity": OPTIONS["linear_network"] | {"activation": "identity", "loss": "squared_log"},
    "first_class_positive": OPTIONS["isotonic"] | {"positive_class": "no", "prevalence": None},
    "isotonic_of_three": OPTIONS["softmax"] | {"calibrate": "isotonic", "prevalence": [0.7, 0.2, 0.1]},
    "prevalence_alone": OPTIONS["logistic"] | {"prevalence": 0.02},
    "two_class_softmax": OPTIONS["focal"] | {"family": "softmax", "loss": None},
    "no_intercept": OPTIONS["least_squares"] | {"intercept": False, "splines": ["a", "b"]},
    "text_alone": OPTIONS["logistic"] | {"features": ["city"]},
    "all_zero": OPTIONS["lasso"] | {"penalty": 100.0},
}


@functools.cache
def model_of(kind):
    options = dict(OPTIONS[kind])
    return betahat_models.fit(options.pop("rows"), **options)


@pytest.mark.parametrize("kind", OPTIONS)
def test_every_kind_of_model_answers_alike(kind):
    model = model_of(kind)
    exported = agree(model, ROWS + STRANGERS)
    assert [each.name for each in exported.session.get_inputs()] == OPTIONS[kind]["features"]
    assert exported.session.get_outputs()[0].name == ("probabilities" if model.classes else "predictions")
    assert json.loads(exported.metadata["classes"]) == model.classes
    assert exported.run(ROWS[:1]).shape[0] == 1 and exported.run([]).shape[0] == 0


@pytest.mark.parametrize("options", [{"penalty": 0}, {"splines": "all"}, {"hidden_units": 2}, {"calibrate": "platt"}])
def test_the_units_of_a_column_make_no_difference(options):
    random = np.random.default_rng(1)
    plain = random.standard_normal((300, 5))
    X = plain * [1e-60, 1e-9, 1e12, 1e60, 1] + [0, 0, 0, 0, 1e5]
    X[::13, 1] = np.nan
    rows = [{f"x{place}": cell for place, cell in enumerate(row)} | {"constant": 1.0} for row in X.tolist()]
    y = np.sin(plain).sum(axis=1) + random.standard_normal(300) > 0
    agree(betahat_models.fit(rows, y, **{"penalty": 0.01, "folds": 2} | options), rows)


def test_odd_names_are_kept_and_only_those_that_onnx_cannot_have_are_changed():
    names = ["probabilities", "probabilities_input", "predictions", "_0", "_3", "âge (années)", "a/b:0", "", "x\0y"]
    random = np.random.default_rng(2)
    rows = [dict(zip(names, row, strict=True)) for row in random.standard_normal((60, len(names))).tolist()]
    exported = agree(betahat_models.fit(rows, random.random(60) < 0.5, penalty=0.01, folds=0), rows)
    assert [each.name for each in exported.session.get_inputs()][1:7] == names[1:7]
    renamed = [warning["column"] for warning in exported.warnings if warning["code"] == "input_renamed"]
    assert renamed == ["probabilities", "", "x\0y"]


def of_levels(levels, **options):
    rows = [{"level": level} for level in levels * 2]
    y = np.random.default_rng(3).standard_normal(len(rows))
    return betahat_models.fit(rows, y, categorical=["level"], penalty=1e-4, folds=0, **options)


def test_thousands_of_levels_match_in_any_case():
    levels = [f"Shop {number:x}" for number in range(3000)]
    cells = [*levels, *(f" {level.upper()} " for level in levels), "Shop", None]
    agree(of_levels(levels), [{"level": cell} for cell in cells])


LEVELS = ["Aa", "aa", "Zürich", "Straße", "New York", "ΟΔΟΣ", "1", "0", "-2.5", "0.5", "007", "true", "a.b", "(x|y)*"]
LEVELS += ["fi", "한글", "back\\slash", "two\nlines", "None", "GIESSEN", "x" * 5000]


@pytest.fixture(scope="module")
def spelt():
    model = of_levels([*LEVELS, None])
    return model, Exported.of(model)


def test_the_usual_spellings_of_a_level_match(spelt):
    cells = [change(level) for level in LEVELS for change in (str, str.upper, str.lower, "\u00a0 {}\n".format)]
    cells += ["1.0", "+1.", "-0", ".50", "-2.500", "7.0", "7", "aXb", "x", "Zu\u0308rich", "NaN", " #N/A", "  ", "Köln"]
    cells += ["Gießen"]
    rows = [{"level": cell} for cell in cells]
    np.testing.assert_allclose(spelt[1].run(rows), spelt[0].predict(rows), rtol=1e-12, equal_nan=False)


def test_a_spelling_that_onnx_cannot_match_gives_nan_and_the_file_says_so(spelt):
    cells = ["ﬁ", "Ｚürich", "New\u00a0York", "1e0", "0.50000000000000000001"]
    assert np.isnan(spelt[1].run([{"level": cell} for cell in cells])).all()
    assert "gives NaN" in spelt[1].warnings[0]["message"]


@settings(max_examples=40)
@given(st.lists(st.text("aAsSßſẞkKKİıiI\u0307é\u0301eEσςΣ１10.+- \u00a0ﬁf", min_size=1, max_size=3), min_size=4))
def test_no_spelling_gives_another_number_than_the_service(cells):
    model = of_levels([*cells[::2], "one", "two"])
    changes = (str, str.swapcase, str.casefold, "{}0".format, lambda cell: unicodedata.normalize("NFKD", cell))
    rows = [{"level": change(cell)} for cell in cells for change in changes]
    output, expected = Exported.of(model).run(rows), model.predict(rows)
    assert np.all(np.isnan(output) | np.isclose(output, expected, rtol=1e-12))
    assert not np.isnan(output[:: 2 * len(changes)]).any()


def test_a_level_too_long_to_match_is_refused():
    with pytest.raises(OptionError, match="format=joblib") as refused:
        Exported.of(of_levels(["a", "b" * 5001]))
    assert refused.value.code == "not_exportable"


@pytest.mark.parametrize("wrong", [{"a": None}, {"city": None}, {"city": "Bergen"}, {"a": 1e101}, {"member": 2}])
def test_a_row_that_the_service_refuses_gives_nan_and_spoils_no_other(wrong):
    options = {"features": ["a", "city", "member"], "missing": "error", "unseen": "error", "calibrate": "isotonic"}
    model = betahat_models.fit(ROWS, target="bought", penalty=0.01, **options)
    with pytest.raises(betahat_models.DataError):
        model.predict([ROWS[0] | wrong])
    exported = Exported.of(model)
    refused, sound = exported.run([ROWS[0] | wrong, ROWS[1]])
    assert np.isnan(refused).all() and sound == pytest.approx(model.predict_proba(ROWS[1:2])[0])
    assert sum("=error" in warning["message"] for warning in exported.warnings) == 2


def test_a_model_of_plain_numbers_has_no_warning_until_it_has_a_threshold_or_a_step():
    state = betahat_models.fit(ROWS, target="bought", features=["a", "b"], calibrate="isotonic")._state
    assert onnx_file(state, "test", 1)[1] == []
    step = replace(state.calibrator, curves=(np.array([[-2, np.log(9), np.log(9) + 1e-12], [0.2, 0.3, 0.8]]),))
    threshold, steep = onnx_file(replace(state, calibrator=step, threshold=0.2), "test", 1)[1]
    assert "threshold 0.2" in threshold.message and "step at the probability 0.9" in steep.message


@pytest.mark.parametrize("target", ["bought", "tier"])
def test_an_isotonic_curve_answers_alike_where_probabilities_round_to_0_or_1(target):
    model = betahat_models.fit(ROWS, target=target, features=["a"], calibrate="isotonic", penalty=0.01)
    curves = [np.array([[-900, -735, -725, 40, 80, 900], np.linspace(0.1, 0.9, 6)])] * len(
        model._state.calibrator.curves
    )
    model = betahat_models.FittedModel(
        replace(model._state, calibrator=replace(model._state.calibrator, curves=curves))
    )
    rows = [{"a": a} for a in [*np.linspace(-900, 900, 2001), -1e90, 1e90]]
    agree(model, rows)
    assert len(np.unique(model.predict_proba(rows)[:, -1].round(3))) > 5
