"""Exported queries, run by SQLite, DuckDB and PostgreSQL, against the models that they came from."""

from dataclasses import replace

import numpy as np
import pytest
import sqlglot
from numpy.testing import assert_allclose
from sqlglot import exp

import betahat_models
from betahat.exports.sql_dialects import DIALECTS
from betahat.exports.sql_file import sql_file
from betahat_models.core.errors import OptionError
from tests.databases import open_databases, query_of
from tests.models import test_contract as contract
from tests.models.test_search import CUSTOMERS, searched
from tests.service.kinds import ROWS
from tests.service.test_onnx import LEVELS, OPTIONS, STRANGERS, model_of, of_levels, served

BESIDE_TERMS = {"calibrate", "prevalence", "hidden_units", "intercept"}
ONLY_PARSED = ["mysql", "bigquery", "snowflake", "spark"]


@pytest.fixture(scope="module")
def databases(postgresql):
    opened = open_databases(postgresql)
    yield opened
    for database in opened:
        database.connection.close()


def agree(databases, model, rows, **types):
    expected = served(model, rows)
    for database in databases:
        found = database.scores(model, rows, **types)
        assert_allclose(found, expected, rtol=1e-9, atol=1e-9, strict=True, err_msg=database.dialect)


def with_curves(model, curve):
    calibrator = replace(model._state.calibrator, curves=[curve] * len(model._state.calibrator.curves))
    return betahat_models.FittedModel(replace(model._state, calibrator=calibrator))


@pytest.mark.parametrize(
    "kind", [*(kind for kind in OPTIONS if BESIDE_TERMS & OPTIONS[kind].keys()), "text_alone", "all_zero"]
)
def test_every_calibrator_and_hidden_layer_answers_alike(databases, kind):
    agree(databases, model_of(kind), ROWS[:20] + STRANGERS + [ROWS[0] | {"a": 5e-324, "b": float("nan")}])


@contract.each_family
def test_every_family_answers_alike(databases, family):
    rows = contract.table_for(family, 200)[:20].to_dict("records")
    agree(databases, contract.model_for(family), [*rows, rows[0] | {"city": "Lima"}, rows[0] | {"city": None}])


@contract.each_term
@contract.each_fit
def test_every_term_answers_alike(databases, kind, how):
    model = contract.with_term(kind, how)[0]
    if kind.option == "free_text":
        with pytest.raises(OptionError, match="free text"):
            query_of(model, "postgres")
    else:
        agree(databases, model, contract.STRANGERS)


def test_the_ramps_of_a_search_answer_alike(databases):
    rows = CUSTOMERS[1:13].to_dict("records")
    agree(databases, searched(), [*rows, rows[0] | {"city": "Rome", "age": 400.0}, dict.fromkeys(rows[0])])


def test_an_imported_equation_answers_alike_and_refuses_alike(databases):
    coefficients = {"(intercept)": 0.3, "age": -0.02, "race=black": 1.2, "ward=NA": 0.4, "ward=(other)": -1}
    levels = {"race": ["white", "black"], "ward": ["EU", "NA"]}
    model = betahat_models.from_equation({"family": "logistic", "coefficients": coefficients, "levels": levels})
    row = {"age": 30, "race": "black", "ward": "na"}
    agree(databases, model, [row, row | {"ward": "new"}])
    for database in databases:
        assert np.isnan(database.scores(model, [row | {"age": None}, row | {"race": "new"}, row | {"ward": ""}])).all()


@pytest.mark.parametrize("dialect", ONLY_PARSED)
@pytest.mark.parametrize("kind", ["probit", "isotonic", "logit_norm"])
def test_the_other_dialects_parse(kind, dialect):
    [query] = sqlglot.parse(query_of(model_of(kind), dialect, "shop.rows"), dialect)
    assert query.named_selects[1:] == [f"probability_{label}" for label in model_of(kind).classes]
    assert ("shop", "rows") in [(table.db, table.name) for table in query.find_all(exp.Table)]


@pytest.mark.parametrize("kind", ["logistic", "probit", "trials", "softmax", "ordinal", "survival", "logit_norm"])
def test_scores_far_in_the_tails_fail_no_query(databases, kind):
    sizes = [*np.geomspace(1e-3, 3e3, 40).tolist(), 1e-170, 1e-320, 1e30, 1e99]
    agree(databases, model_of(kind), [ROWS[0] | {"a": sign * size} for size in sizes for sign in (1, -1)])


def test_no_planner_multiplies_the_steps_out_for_a_filter_or_a_sum(databases):
    model = betahat_models.fit(
        ROWS, target="bought", features=["a"], splines=["a"], link="probit", calibrate="isotonic"
    )
    expected = model.predict_proba(ROWS)[:, 1]
    for database in databases:
        query = (
            f"SELECT SUM(probability_yes) FROM ({query_of(model, database.dialect)}) AS s WHERE probability_yes > 0.55"
        )
        assert database.run(query, {"a": "FLOAT8"}, ROWS)[1][0][0] == pytest.approx(expected[expected > 0.55].sum())


def test_probits_polynomial_keeps_nine_digits_of_the_smallest_probabilities(databases):
    rows = [ROWS[0] | {"a": a} for a in np.linspace(-12, 12, 99).tolist()]
    expected = model_of("probit").predict_proba(rows)
    assert expected.min() < 1e-12
    for database in databases:
        assert_allclose(database.scores(model_of("probit"), rows), expected, rtol=1e-9, atol=1e-100)


def test_an_isotonic_curve_may_have_a_thousand_knots_and_reach_far(databases):
    model = betahat_models.fit(ROWS, target="bought", features=["a"], calibrate="isotonic", penalty=0.01)
    knots = np.concatenate([[-900, -735, -725], np.linspace(-8, 8, 1100), [40, 80, 900]])
    curved = with_curves(model, np.array([knots, np.linspace(1e-6, 1 - 1e-12, len(knots)) ** 2]))
    agree(
        databases,
        curved,
        [{"a": a} for a in [*np.linspace(-900, 900, 99).tolist(), *np.linspace(-5, 5, 99).tolist(), 1e90]],
    )


@pytest.mark.parametrize(
    "wrong",
    [
        {"a": None},
        {"city": None},
        {"city": "Bergen"},
        {"a": 1.7e308},
        {"a": -np.inf},
        {"member": 2},
        {"size": 0.0},
        {"size": -1.0},
    ],
)
def test_a_row_that_the_service_refuses_gives_null_and_spoils_no_other(databases, strict, wrong):
    sound = ROWS[1] | {"size": 2.0, "member": 1}
    with pytest.raises(betahat_models.DataError):
        strict.predict([sound | wrong])
    for database in databases:
        refused, kept = database.scores(strict, [sound | wrong, sound], member="INTEGER")
        assert np.isnan(refused).all() and kept == pytest.approx(strict.predict_proba([sound])[0])


@pytest.fixture(scope="module")
def strict():
    rows = [row | {"size": 1.0 + index % 7} for index, row in enumerate(ROWS)]
    options = {"missing": "error", "unseen": "error", "calibrate": "isotonic", "logged": ["size"], "splines": ["a"]}
    return betahat_models.fit(rows, target="bought", features=["a", "city", "member", "size"], penalty=0.01, **options)


def test_offsets_and_codes_for_gaps_are_read_from_integer_columns(databases):
    rows = [{"n": -99 if index % 9 == 0 else index % 17, "years": 1 + index % 3, "y": index % 4} for index in range(60)]
    model = betahat_models.fit(
        rows, target="y", family="poisson", exposure="years", missing_values=[-99], splines=["n"], penalty=0.01, folds=0
    )
    agree(databases, model, rows[:20], n="INTEGER", years="INTEGER")
    for database in databases:
        assert np.isnan(database.scores(model, [{"n": 1, "years": years} for years in (0, None, -1)])).all()


def test_sqlite_reads_numbers_and_dates_from_text_and_never_makes_0_of_other_text(databases):
    model = model_of("logistic")
    as_text = {"a": "TEXT", "b": "TEXT", "member": "TEXT", "day": "TEXT"}
    agree(
        databases[:1],
        model,
        [ROWS[0] | {"a": " 1.5", "b": gap, "member": "Yes", "day": gap} for gap in ("", "NA")],
        **as_text,
    )
    wrong = [{"a": "4O"}, {"a": "1,5"}, {"day": "soon"}, {"day": "now"}, {"day": "2024-13-45"}, {"member": "maybe"}]
    assert np.isnan(databases[0].scores(model, [ROWS[0] | cell for cell in wrong], **as_text)).all()


ODD = [
    "O'Brien",
    'say "no"',
    "back\\",
    "\\'; DROP TABLE rows; --",
    "50% /* off",
    "a\r\nb",
    "`x`",
    "${HOME}",
    "$0 {0} ?",
]


def test_levels_stay_text_and_match_in_their_usual_spellings(databases):
    model = of_levels([*LEVELS, *ODD, "nul\0here", None])
    cells = [change(level) for level in LEVELS + ODD for change in (str, str.upper, str.lower, "\u00a0 {}\n".format)]
    cells += [
        "1.0",
        "+1.",
        "-0",
        ".50",
        "-2.500",
        "1e0",
        "1e999",
        "7.0",
        "01",
        "x",
        "NaN",
        " #N/A",
        "  ",
        "Köln",
        "nul",
    ]
    agree(databases, model, [{"level": cell} for cell in cells])
    agree(databases[:2], model, [{"level": "nul\0here"}, {"level": "nul\0there"}])
    for dialect in ONLY_PARSED:
        [query] = sqlglot.parse(query_of(model, dialect), dialect)
        assert {"o'brien", "'; drop table rows; --", "50% /* off"} <= {
            each.name for each in query.find_all(exp.Literal)
        }


@pytest.mark.parametrize(
    ("levels", "kind"),
    [
        ([1, 2, 30], "INTEGER"),
        ([1.0, 2.5, 1e-7], "DOUBLE PRECISION"),
        ([1, 2.5], "NUMERIC(6, 2)"),
        ([True, False], "BOOLEAN"),
        ([2**60, 2**60 + 1], "BIGINT"),
    ],
)
def test_levels_may_be_in_a_column_of_numbers_or_booleans(databases, levels, kind):
    agree(databases, of_levels(levels * 2), [{"level": cell} for cell in [*levels, None]], level=kind)


def test_a_text_may_have_more_levels_than_sqlite_has_depth(databases):
    levels = [f"Shop {number:x}" for number in range(1100)]
    agree(databases, of_levels(levels), [{"level": cell} for cell in [*levels[::41], levels[-1].upper(), "Shop", None]])


def of_names(names, classes=("no", "yes")):
    rows = [
        dict(zip(names, row, strict=True))
        for row in np.random.default_rng(2).standard_normal((40, len(names))).tolist()
    ]
    return betahat_models.fit(rows, (list(classes) * 20)[:40], penalty=0.1, folds=0), rows[:5]


def test_names_classes_and_the_tables_name_stay_text(databases):
    model, rows = of_names([*ODD, "select", "value", "âge (années)", "a.b"], ODD)
    table = "my \"rows\"; -- 'x'.y\\"
    types = dict.fromkeys(rows[0], "DOUBLE PRECISION")
    for database in databases:
        names, found = database.run(query_of(model, database.dialect, table), types, rows, table)
        assert names == ["place", *types, *(f"probability_{label}" for label in model.classes)]
        assert [row[1 : 1 + len(types)] for row in found] == [tuple(row.values()) for row in rows]
        assert_allclose([row[1 + len(types) :] for row in found], model.predict_proba(rows), atol=1e-9)


def test_an_output_that_would_be_taken_for_another_column_is_renamed(databases):
    long = "é" * 40
    model, rows = of_names(["probability_no", long], ["no", f"{long}1", f"{long}2"])
    agree(databases, model, rows)
    query, notices = sql_file(model._state, "test", 1, "postgres", "rows")
    names, _ = databases[2].run(query, dict.fromkeys(rows[0], "FLOAT8"), rows)
    assert names[3:] == ["probability_no_2", "probability_" + "é" * 25, "probability_" + "é" * 24 + "_2"]
    assert [notice.code for notice in notices] == ["output_renamed"] * 3


@pytest.mark.parametrize(
    ("names", "dialect"),
    [
        (["age", "Age"], "duckdb"),
        (["x" * 63 + "a", "x" * 63 + "b"], "postgres"),
        (["a\0b"], "sqlite"),
        (["a\\"], "bigquery"),
    ],
)
def test_names_that_a_database_cannot_have_are_refused(names, dialect):
    with pytest.raises(OptionError, match=dialect) as refused:
        query_of(of_names(names)[0], dialect)
    assert refused.value.code == "not_exportable"


def test_postgresql_tells_names_apart_by_their_case(databases):
    agree(databases[2:], *of_names(["age", "Age"]))


def test_a_column_that_the_table_lacks_is_an_error_and_never_a_text(databases):
    for database in databases:
        with pytest.raises(Exception, match="absent"):
            database.run(query_of(of_names(["absent"])[0], database.dialect), {"a": "INTEGER"}, [{"a": 1}])


def test_the_widest_model_runs_and_a_wider_one_is_refused(databases):
    agree(databases[2:], *of_names([f"x{index}" for index in range(998)]))
    wider = of_names([f"x{index}" for index in range(999)])[0]
    for dialect in DIALECTS:
        with pytest.raises(OptionError, match="more than 1,000 features and classes"):
            query_of(wider, dialect)
