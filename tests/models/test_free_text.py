"""Columns of prose: their words in any script, the fit, what is stored of them, and their explanations."""

import io
import zipfile
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from betahat_models import DataError, OptionError, fit, load
from betahat_models.fitting.fit import fit_table
from betahat_models.model.artifact import dump
from betahat_models.options import FitOptions
from betahat_models.schema.words import words_of
from betahat_models.tables import Table
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed


def messages(count, seed=0, size=300):
    """Texts of words such as `w17`, whose chances fall with their number. `w3` raises the score and `w4` lowers it."""
    random = np.random.default_rng(seed)
    chances = 1 / np.arange(1, size + 1)
    drawn = [random.choice(size, random.integers(2, 12), p=chances / chances.sum()) for _ in range(count)]
    table = pd.DataFrame({"age": random.normal(size=count), "note": [" ".join(f"w{n}" for n in row) for row in drawn]})
    table["city"] = random.choice(["Oslo", "Lima"], count)
    score = np.array([2.0 * (3 in row) - 2.0 * (4 in row) for row in drawn]) + table.age / 2
    noisy = score + random.logistic(size=count)
    visits = random.poisson(np.exp(score / 3))
    return table.assign(spam=noisy > 0, grade=np.digitize(noisy, [-1, 1]), spend=np.exp(noisy / 4), visits=visits)


TABLE = messages(400)
WITH_OTHERS = {"features": ["age", "note", "city"], "free_text": ["note"]}


def codes(answer):
    return {warning["code"]: warning for warning in answer["warnings"]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("WIN £500, now!", ["win", "£", "500", ",", "now", "!"]),
        ("Straße ＦＲＥＥ cafe\u0301", ["strasse", "free", "café"]),
        ("मुफ़्त इनाम जीतें।", ["मुफ़्त", "इनाम", "जीतें", "।"]),
        ("免费iPhone领取", ["免", "费", "iphone", "领", "取"]),
        ("無料です", ["無", "料", "で", "す"]),
        ("เงินฟรีมา", ["เงิ", "น", "ฟ", "รี", "มา"]),
        ("무료 쿠폰", ["무료", "쿠폰"]),
        ("fr\u00adee\u200bgift ❤\ufe0f\ud800\x00", ["free", "gift", "❤"]),
    ],
)
def test_a_text_is_split_into_words_in_any_script(text, words):
    assert words_of(text) == words


def test_ascii_is_split_as_it_is_in_any_other_text():
    text = "".join(f"A{chr(code)}b " for code in range(128))
    assert [*words_of(text), "é"] == words_of(f"{text} é")


@pytest.mark.parametrize(
    ("word", "others", "space"),
    [
        ("免费", ["今天", "我们", "电话", "明年", "消费", "避免"], ""),
        ("無料", ["今日", "電話", "料理", "無理", "です", "ます"], ""),
        ("ฟรี", ["วันนี้", "โทร", "ฟอง", "รีบ", "บ้าน", "กิน"], ""),
        ("काम", ["कम", "कमी", "किम", "आज", "घर", "पानी"], " "),
    ],
)
def test_explain_names_the_word_that_decides_in_any_script(word, others, space):
    random = np.random.default_rng(0)
    texts = [space.join(random.permutation([*random.choice(others, 4), *[word] * (row % 2)])) for row in range(120)]
    model = fit({"note": texts}, [row % 2 for row in range(120)], free_text=["note"], penalty=1e-3, folds=0)
    answer = model.answer([{"note": space.join([others[0], word, others[1]])}], explain=True)
    assert (answer["predictions"], next(iter(answer["words"][0]["note"]))) == ([1], word)


def test_the_fit_and_its_explanations_are_those_of_tf_idf_and_logistic_regression():
    def words_and_pairs(text):
        return [*text.split(), *map(" ".join, pairwise(text.split()))]

    vectorizer = TfidfVectorizer(analyzer=words_and_pairs, min_df=3, sublinear_tf=True, smooth_idf=False)
    new = messages(20, seed=1, size=600)
    trained, asked = vectorizer.fit_transform(TABLE.note).toarray(), vectorizer.transform(new.note).toarray()
    peer = LogisticRegression(C=1 / (400 * 0.002), tol=1e-10).fit(np.column_stack([trained, TABLE.age]), TABLE.spam)
    options = {"features": ["note", "age"], "free_text": ["note"], "standardize": False}
    model = fit(TABLE, target="spam", penalty=0.002, folds=0, **options)
    assert_allclose(model.predict_proba(new), peer.predict_proba(np.column_stack([asked, new.age])), atol=1e-6)
    names = vectorizer.get_feature_names_out()
    for row, explained in zip(asked * peer.coef_[0, :-1], model.answer(new, explain=True)["words"], strict=True):
        assert explained["note"] == pytest.approx({names[at]: row[at] for at in np.flatnonzero(row)}, abs=1e-5)
        assert list(explained["note"].values()) == sorted(explained["note"].values(), key=abs, reverse=True)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "spend"},
        {"target": "spend", "family": "gamma"},
        {"target": "spend", "family": "survival", "event": "spam", "features": ["note"]},
        {"target": "visits", "family": "negative_binomial"},
        {"target": "visits", "family": "poisson", "exposure": "spend"},
        {"target": "grade", "family": "ordinal"},
        {"target": "grade", "family": "softmax"},
        {"target": "spam", "l1_ratio": 1, "splines": ["age"], "min_level_count": 5, "interactions": ["age:city"]},
        {"target": "spam", "hidden_units": 2},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_any_kind_of_model_takes_words_and_keeps_them_in_its_artifact(options):
    model = fit(TABLE, **WITH_OTHERS | {"penalty": 0.002, "folds": 2} | options)
    rows = TABLE[:2].assign(note=["w0 w3", "w0 w4"])
    answer = load(dump(model._state)).answer(rows, explain=True)
    assert answer["words"] == model.answer(rows, explain=True)["words"]
    if "exposure" not in options:  # Which is itself made from the score.
        first, second = (
            np.ravel(row["note"][word])[-1] for row, word in zip(answer["words"], ("w3", "w4"), strict=True)
        )
        assert first * second < 0 and (first > 0 or "event" in options)


def test_nothing_stored_has_a_word_that_fewer_than_three_rows_hold():
    table = TABLE.assign(weight=np.where(np.arange(400) == 5, 0, 50))
    table.loc[0, "note"] = "zebediah zebediah zebediah owes"
    table.loc[[1, 2], "note"] = "w0 quillfeather"
    table.loc[[3, 4, 5], "note"] = "marrowgate"  # One of the three is not a training row.
    table.loc[[6, 7, 8], "note"] = ["thrice w1", "w2 thrice", "thrice"]
    options = FitOptions.of(WITH_OTHERS | {"target": "spam", "weights": "weight", "weight_kind": "counts", "folds": 2})
    with zipfile.ZipFile(io.BytesIO(dump(fit_table(Table.of(table), None, options, baseline=True)))) as artifact:
        stored = b"".join(map(artifact.read, artifact.namelist())).decode("latin-1")
    rare = ["zebediah", "owes", "quillfeather", "marrowgate", "thrice w1", "w2 thrice"]
    whole = [text for text in table.note if text.count(" ") > 1]
    assert [text for text in (*rare, *whole, "thrice") if text in stored] == ["thrice"]


def test_a_fold_knows_only_the_words_of_its_own_rows():
    half = np.arange(400) < 200
    options = WITH_OTHERS | {"target": "spend", "penalty": 0.001}
    report = fit(TABLE, groups=half.tolist(), folds=2, **options).report()
    errors = [fit(TABLE[~held], folds=0, **options).predict(TABLE[held]) - TABLE.spend[held] for held in (half, ~half)]
    assert report["metrics"]["validation"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-6)


@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_two_texts_with_gaps_stream_as_they_fit_in_memory(missing):
    table = TABLE.assign(title=messages(400, seed=2).note.where(np.arange(400) % 7 > 0, None))
    options = {"features": ["title", "age", "city", "note"], "free_text": ["note", "title"], "missing": missing}
    options |= {"target": "spam", "penalty": 0.01, "folds": 2}
    whole = in_memory(table, **options)
    assert whole["row_count"] == (400 if missing == "impute" else 342)
    assert differences(streamed(table, **options), whole, 1e-6) == []


def test_a_report_lists_only_the_words_that_matter_most():
    report = fit(messages(3_000, size=3_000), target="spam", penalty=1e-3, folds=0, **WITH_OTHERS).report()
    terms = [entry["term"] for entry in report["coefficients"]]
    assert report["features"][1]["word_count"] > 1_000 and len(terms) == 1_004
    assert [*terms[:2], *sorted(terms[2:4]), terms[-1]] == ["(intercept)", "age", "note=w3", "note=w4", "city=Oslo"]


def test_least_squares_on_many_words_agrees_with_the_direct_solver():
    table = messages(2_500, size=3_000)
    options = WITH_OTHERS | {"target": "spend", "penalty": 1e-3, "folds": 0}
    auto, direct = (fit(table, solver=solver, **options) for solver in ("auto", "cholesky"))
    assert auto.report()["fit"]["solver"] == "newton"
    assert_allclose(auto.predict(TABLE), direct.predict(TABLE), atol=1e-6)


def test_an_unpenalised_fit_keeps_the_commonest_words_and_says_so():
    report = fit(TABLE, target="spend", penalty=0, folds=0, **WITH_OTHERS).report()
    assert report["features"][1]["word_count"] == 100 and codes(report)["words_limited"]["column"] == "note"
    assert next(entry for entry in report["coefficients"] if entry["term"] == "note=w3")["p_value"] < 1e-3


def test_a_text_of_unknown_words_is_scored_as_a_gap_is_and_not_quoted():
    model = fit(TABLE, target="spend", features=["note"], free_text=["note"], penalty=0.01, folds=0)
    answer = model.answer([{"note": "w3"}, {"note": "wholly new"}, {"note": None}])
    assert answer["predictions"][1] == answer["predictions"][2] != answer["predictions"][0]
    assert {code: warning["rows"] for code, warning in codes(answer).items()} == {"unseen_words": [1], "imputed": [2]}
    assert "wholly" not in str(answer)
    assert model.answer(TABLE[:0], explain=True)["words"] == []


def test_the_warning_for_prose_names_the_option_and_that_for_an_id_does_not():
    table = TABLE[["age", "note", "spam"]].assign(
        key=[f"k-{row}" for row in range(400)], chinese=[f"今天我们去{chr(0x4E00 + row)}" for row in range(400)]
    )
    warnings = fit(table, target="spam", penalty=1, folds=0).report()["warnings"]
    left_out = {each["column"]: each["message"] for each in warnings if each["code"] == "identifier"}
    named = {name: f"free_text={name}" in message for name, message in left_out.items()}
    assert named == {"note": True, "key": False, "chinese": True}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"free_text": ["nose"]}, "note"),
        ({"free_text": ["spam"]}, "as a feature"),
        ({"exclude": ["note"]}, "as a feature"),
        ({"categorical": ["note"]}, "cannot be categorical"),
        ({"interactions": ["age:note"]}, "free text"),
        ({"reference_levels": ["note=w3"]}, "free text"),
        ({"splines": ["note"]}, "note"),
    ],
)
def test_an_option_that_words_cannot_honour_is_refused(options, cause):
    with pytest.raises(OptionError, match=cause):
        fit(TABLE, **WITH_OTHERS | {"target": "spam"} | options)


def test_a_column_with_no_word_to_keep_is_refused():
    with pytest.raises(DataError, match="no word that 3 rows hold"):
        fit({"note": ["a b", "a c", "d", None]}, [0, 1, 0, 1], free_text=["note"])
