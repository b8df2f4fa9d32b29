"""The baseline that a fit keeps, and what counts as drift from it."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from scipy.stats import chi2_contingency

from betahat_models.core.errors import ArtifactError
from betahat_models.model import artifact
from betahat_models.monitoring.drift import Drift
from tests.models.monitoring.simulation import Life, Population, fit
from tests.service.tampering import changed, members_of


def people(count, seed):
    random = np.random.default_rng(seed)
    return {
        "income": np.where(random.random(count) < 0.1, np.nan, random.lognormal(10, 1, count)),
        "children": random.poisson(0.6, count).astype(float),
        "flagged": random.random(count) < 0.97,
        "fixed": np.full(count, 3.0),
        "city": random.choice(["Oslo", "Lima", "Pune"], count, p=[0.6, 0.3, 0.1]).tolist(),
        "shop": [f"shop {number}" for number in random.zipf(1.3, count)],
    }


@pytest.fixture(scope="module")
def life():
    rows = people(2_000, 0)
    y = np.random.default_rng(1).random(2_000) < 0.2 + 0.1 * np.minimum(rows["children"], 3)
    return Life(artifact.load(artifact.dump(fit(rows, y, penalty=0.05))))


def drifted(life, rows):
    """The entry of each feature that has drifted."""
    drift = Drift(life.state, life.state.baseline)
    whole, found = drift.judge(life.tallies_of(rows))
    features = enumerate(drift.features, 1)
    return {each.name: drift.describe(place, whole, found[place]) for place, each in features if place in found}


def test_steady_rows_do_not_drift_though_many_have_levels_that_training_lacked(life):
    assert not life.drifts(life.tallies_of(people(10_000, 2)), range(1, 41))


@pytest.mark.parametrize(
    ("name", "value", "share", "cell"),
    [
        ("income", np.nan, 0.3, "(missing)"),
        ("income", 1e12, 0.1, "(out of range)"),
        ("children", np.nan, 0.1, "(missing)"),
        ("children", 1.0, 0.4, "0.5 to 1.5"),
        ("flagged", False, 0.2, "false"),
        ("fixed", 3.5, 0.1, "above 3"),
        ("city", "Pune", 0.3, "Pune"),
        ("city", "Kyiv", 0.1, "(unseen)"),
        ("city", None, 0.1, "(missing)"),
        ("shop", "a new chain", 0.4, "(unseen)"),
    ],
)
def test_a_change_shows_in_its_own_feature_and_bin(life, name, value, share, cell):
    rows, count = people(1_000, 3), int(1_000 * share)
    rows[name][:count] = [value] * count
    found = drifted(
        life,
        {key: [column[row] for row in np.random.default_rng(0).permutation(1_000)] for key, column in rows.items()},
    )
    assert list(found) == [name]
    assert max(found[name]["bins"], key=lambda each: each["live"] - each["training"])["bin"] == cell


def applications(count, seed, first_day, days, mean=0.0):
    """Rows whose date carries much of the score, and their outcomes."""
    random = np.random.default_rng(seed)
    day, amount = first_day + random.integers(days, size=count), mean + random.standard_normal(count)
    city = random.choice(np.array(["Oslo", "Lima", None]), count)
    y = random.random(count) < expit(amount + (day - 365) / 200 + 2 * (city == "Oslo") - 1)
    return {
        "applied": (np.datetime64("2022-01-01") + day).astype(str).tolist(),
        "amount": amount,
        "city": list(city),
    }, y


@pytest.fixture(scope="module")
def dated():
    return Life(fit(*applications(3_000, 0, 0, 730), penalty=0))


def drifted_variables(life, rows):
    drift = Drift(life.state, life.state.baseline)
    names = ["score", *(feature.name for feature in drift.features)]
    return {names[variable] for variable in drift.judge(life.tallies_of(rows))[1]}


@pytest.mark.parametrize(("first_day", "days"), [(730, 1), (730, 90), (3_000, 30), (100, 730)])
def test_a_date_that_moves_with_the_calendar_is_no_drift_nor_is_the_score_that_it_moves(dated, first_day, days):
    assert drifted_variables(dated, applications(2_000, 1, first_day, days)[0]) == set()


@pytest.mark.parametrize(("first", "step"), [(2022, 1), (1_640_000_000, 31_536_000), (1.64e12, 3.1536e10)])
def test_nor_is_a_year_or_a_unix_time(first, step):
    random = np.random.default_rng(0)
    years = random.integers(2 * int(step), size=3_000) / step
    amount = random.standard_normal(3_000)
    y = random.random(3_000) < expit(amount / 4 + 3 * years - 1.5)
    life = Life(fit({"opened": first + step * years, "amount": amount}, y, penalty=0, folds=0))
    assert drifted_variables(life, {"opened": np.full(3_000, first + 3 * step), "amount": amount}) == set()
    assert "opened" in drifted_variables(life, {"opened": np.full(3_000, first - 3 * step), "amount": amount})


def test_beside_such_a_date_other_changes_still_show(dated):
    assert drifted_variables(dated, applications(2_000, 1, 730, 90, mean=1.5)[0]) == {"amount", "score"}


@pytest.mark.parametrize("value", [None, "1970-01-01", "2022-01-05", "2199-12-31"])
def test_dates_that_go_missing_or_back_or_far_ahead_are_drift(dated, value):
    rows = applications(2_000, 1, 730, 90)[0]
    rows["applied"][::2] = [value] * 1_000
    assert "applied" in drifted_variables(dated, rows)


def test_the_index_and_the_p_value_are_the_usual_ones():
    old, new = np.array([500, 300, 200]), np.array([130, 100, 70])
    life = Life(fit({"city": np.repeat(["a", "b", "c"], old).tolist()}, np.arange(1_000) % 2, penalty=1))
    tallies = life.tallies_of({"city": np.repeat(["a", "b", "c"], new).tolist()})
    found = Drift(life.state, life.state.baseline).compare(tallies.cells.sum(axis=0))
    assert found.psi[1] == approx((new / 300 - old / 1_000) @ np.log(new / 300 / (old / 1_000)))
    assert found.p_values[1] == approx(chi2_contingency([old, new], lambda_="log-likelihood").pvalue, rel=0.01)


def test_a_significant_move_that_is_too_small_to_matter_is_no_drift():
    population = Population()
    life = Life.of(population, 10_000, 0, penalty=0)
    whole, found = Drift(life.state, life.state.baseline).judge(life.tallies((population.changed(moved=0.12), 50_000)))
    assert whole.p_values[1] < 1e-9 and not found
    assert life.notices_drift(population, population.changed(moved=0.6))


def test_many_features_of_an_overfitted_model_raise_no_false_alarm():
    population = Population(features=200)
    assert not any(Life.of(population, 400, seed, penalty=0.01).false_drift(population) for seed in range(3))


def test_rows_that_count_many_times_give_the_baseline_of_those_rows_repeated():
    X, y, weights = np.array([[0.0], [1], [2]] * 2), np.repeat([0, 1], 3), np.array([900, 60, 10, 10, 15, 5])
    life = Life(fit(X, y, weights=weights.tolist(), penalty=0))
    assert life.state.baseline.row_count == approx(1_000)
    order = np.random.default_rng(0).permutation(1_000)
    assert not life.drifts(life.tallies_of(np.repeat(X, weights, axis=0)[order]), [4])
    assert life.drifts(life.tallies_of(np.tile(X, (100, 1))), [4])


def test_a_wide_model_watches_the_features_that_matter_most():
    random = np.random.default_rng(0)
    X = random.standard_normal((60, 3_000))
    baseline = fit(X, X[:, -1] * 5, penalty=0.1, folds=0).baseline
    assert len(baseline.numbers) == 1_000 and 2_999 in baseline.numbers


def test_the_baseline_holds_no_value_of_a_training_row(life):
    kept = members_of(artifact.dump(life.state))["baseline.json"]
    assert not np.isin(kept["edges"][1], people(2_000, 0)["income"]).any()


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["numbers", -1], 99),
        (["numbers"], [0, 0, 1, 2]),
        (["texts", 0], -1),
        (["texts", 0], 0.0),
        (["levels", 0], [0, 1, 3]),
        (["levels"], [[0]]),
        (["edges", 1], lambda edges: edges[::-1]),
        (["edges", 1], lambda edges: edges[1:]),
        (["edges", 1, 0], "1"),
        (["edges", 1, 8], 10**400),
        (["shares"], lambda shares: shares[1:]),
        (["shares", 0], 0.9),
        (["shares", 11], -1e-9),
        (["row_count"], 0),
        (["residuals"], None),
        ([], []),
    ],
    ids=lambda value: str(value)[:20] if not callable(value) else "changed",
)
def test_a_baseline_that_does_not_fit_its_model_is_refused(life, place, value):
    with pytest.raises(ArtifactError, match=r"valid|cannot be read"):
        artifact.load(changed(artifact.dump(life.state), "baseline.json", *place, to=value))
