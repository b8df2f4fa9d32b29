"""Comparisons agree with R, SciPy and scikit-learn, keep the rows the same, and crown no model by chance."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn import metrics

from benchmarks import comparison_simulation as simulation
from betahat_models import DataError, OptionError, compare, fit, from_equation
from betahat_models.core.errors import Limits
from betahat_models.evaluation import comparison
from betahat_models.evaluation.measuring import evaluate
from betahat_models.fitting.fit import fit_table
from betahat_models.fitting.recalibration import recalibrate
from betahat_models.monitoring.comparing import compare_outcomes
from betahat_models.monitoring.history import History
from betahat_models.options import CompareOptions, EvaluateOptions, FitOptions, RepairOptions
from betahat_models.rows.source import on_disk
from betahat_models.tables import Table
from tests.models.samples import warning
from tests.models.streaming.tables import customers, differences, in_parts

OLD, NEW = customers(600, seed=1), customers(1500, seed=2)
FEW, ALL = ["age"], ["age", "income", "debt", "city"]


def quick(rows, target, features, **options):
    return fit(rows, target=target, features=features, **{"penalty": 0, "folds": 0} | options)


@pytest.fixture(scope="module")
def pair():
    return {"few": quick(OLD, "churn", FEW), "all": quick(OLD, "churn", ALL)}


def by_metric(answer, field="estimate"):
    return {entry["metric"]: entry[field] for entry in answer["differences"]}


def test_differences_are_those_of_scikit_learn_and_the_test_is_the_paired_t(pair):
    answer = compare(pair, NEW, threshold=0.3)
    y = (NEW.churn == "yes").to_numpy()
    few, every = (model.predict_proba(NEW)[:, 1] for model in pair.values())
    peers = {
        "log_loss": metrics.log_loss,
        "brier": metrics.brier_score_loss,
        "auc": metrics.roc_auc_score,
        "accuracy": lambda y, p: metrics.accuracy_score(y, p > 0.3),
        "net_benefit": lambda y, p: np.mean((p > 0.3) * np.where(y, 1, -3 / 7)),
    }
    for name, peer in peers.items():
        assert answer["models"][1]["metrics"][name] == approx(peer(y, every))
        assert by_metric(answer)[name] == approx(peer(y, every) - peer(y, few))
    lower, upper = by_metric(answer, "interval")["brier"]
    paired = stats.ttest_rel((every - y) ** 2, (few - y) ** 2).confidence_interval()
    assert lower == approx(paired.low) and paired.high < upper < paired.high + 0.02 * (upper - lower)  # For the skew.
    assert (answer["status"], answer["better"], answer["primary_metric"]) == ("better", "all", "log_loss")
    assert compare(dict(reversed(pair.items())), NEW)["better"] == "all"


def test_the_auc_is_tested_as_proc_does(reference):
    """R: roc.test(roc(event, nodes), roc(event, grade)), whose first curve is our later model. Both have ties."""
    rows = pd.read_csv(reference / "families" / "gbsg.csv")
    answer = compare([quick(rows, "event", [name]) for name in ("grade", "nodes")], rows)
    assert by_metric(answer, "p_value")["auc"] == approx(0.000646137606817, rel=1e-9)
    assert by_metric(answer, "interval")["auc"] == approx([0.0384762513015, 0.142385017527], rel=1e-9)


def test_the_concordance_has_the_variance_of_r(reference):
    """R: concordance(coxph(Surv(days, event) ~ grade), coxph(Surv(days, event) ~ nodes)), and its vcov."""
    rows = pd.read_csv(reference / "families" / "gbsg.csv")
    models = [quick(rows, "days", [name], family="survival", event="event") for name in ("grade", "nodes")]
    answer = compare(models, rows)
    estimate, (lower, upper) = by_metric(answer)["concordance"], by_metric(answer, "interval")["concordance"]
    assert estimate == approx(0.0680158109895, rel=1e-9)
    error = min(estimate - lower, upper - estimate) / stats.t.ppf(0.975, 685) * np.sqrt(685 / 686)
    assert error == approx(0.0205988239526, rel=1e-9)


def test_counts_and_trials_are_repeated_rows_and_sampling_weights_have_no_scale(pair):
    weighted = compare(pair, NEW, weights="count", weight_kind="counts")
    repeated = compare(pair, NEW.loc[NEW.index.repeat(NEW["count"])])
    assert differences(weighted["differences"], repeated["differences"], 1e-6) == []
    small, large = (compare(pair, NEW, weights=NEW.share * scale, weight_kind="sampling") for scale in (1e-3, 1e3))
    assert differences(small["differences"], large["differences"], 1e-6) == []

    cases = NEW.assign(
        age=NEW.age.round(-1), income=NEW.income.round(-5) + 2e4, debt=2.0, n=1, churn=NEW.churn == "yes"
    )
    grouped = cases.fillna("Oslo").groupby(ALL, as_index=False)[["churn", "n"]].sum()
    models = [quick(OLD.assign(churn=OLD.churn == "yes"), "churn", features) for features in (FEW, ALL)]
    expected = by_metric(compare(models, cases.fillna("Oslo")))
    assert by_metric(compare(models, grouped, trials="n")) == approx(expected)


def test_copies_in_one_group_add_no_evidence(pair):
    once = compare(pair, NEW)
    thrice = compare(pair, pd.concat([NEW] * 3), groups=[*range(len(NEW))] * 3)
    for name in ("log_loss", "brier"):
        assert by_metric(thrice, "interval")[name] == approx(by_metric(once, "interval")[name])
    assert by_metric(thrice, "interval")["auc"] == approx(by_metric(once, "interval")["auc"], rel=0.01)
    assert "3 groups" in compare(pair, NEW, groups=NEW.shop % 3)["verdict"]


def test_classes_are_matched_by_name_whichever_is_positive(pair):
    turned = quick(OLD, "churn", ALL, positive_class="no")
    assert differences(compare([pair["few"], turned], NEW), compare(list(pair.values()), NEW), 1e-6) == []
    grades = quick(OLD, "plan", ALL, family="ordinal", classes=["c", "a", "b"])
    unordered = quick(OLD, "plan", FEW)
    answer = compare([unordered, grades], NEW)
    truth = NEW.plan.to_numpy()[:, None] == np.array(["c", "a", "b"])
    expected = np.mean(np.cumsum(unordered.predict_proba(NEW)[:, [2, 0, 1]] - truth, axis=1)[:, :2] ** 2)
    assert answer["classes"] == ["c", "a", "b"]
    assert answer["models"][0]["metrics"]["ranked_probability"] == approx(expected)
    assert answer["models"][0]["metrics"]["log_loss"] == approx(
        metrics.log_loss(NEW.plan, unordered.predict_proba(NEW))
    )
    with pytest.raises(OptionError, match="model 1 has the grades"):
        compare([grades, quick(OLD, "plan", FEW, family="ordinal", classes=["a", "b", "c"])], NEW)


def test_families_of_counts_share_one_deviance_and_differ_in_their_likelihood():
    random = np.random.default_rng(0)
    x = random.standard_normal(3000)
    rows = pd.DataFrame({"x": x, "y": random.poisson(np.exp(1 + x / 2) * random.gamma(1, size=3000))})
    poisson, wider, line = (
        quick(rows[:1000], "y", ["x"], family=name) for name in ("poisson", "negative_binomial", "linear")
    )
    new = rows[1000:]
    answer = compare({"wider": wider, "poisson": poisson}, new)
    theta, mean = wider.report()["fit"]["theta"], wider.predict(new)
    of_wider, of_poisson = (each["metrics"] for each in answer["models"])
    assert of_wider["deviance"] == approx(metrics.mean_poisson_deviance(new.y, mean))
    assert of_wider["log_loss"] == approx(-stats.nbinom.logpmf(new.y, theta, theta / (theta + mean)).mean())
    assert of_poisson["log_loss"] == approx(-stats.poisson.logpmf(new.y, poisson.predict(new)).mean())
    assert (answer["primary_metric"], answer["better"]) == ("log_loss", "wider")
    assert compare([wider, poisson], new, metric="deviance")["status"] == "no_difference"
    assert compare([wider, poisson], new, above=0)["better"] == "model 1"
    mixed = compare([line, poisson], new)
    assert list(by_metric(mixed)) == ["mse", "mae", "rmse"]
    assert mixed["models"][0]["metrics"]["rmse"] == approx(metrics.root_mean_squared_error(new.y, line.predict(new)))
    with pytest.raises(OptionError, match="no deviance in common"):
        compare([line, poisson], new, metric="deviance")


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("spend", "predicts a class, and other a quantity"),
        ("plan", "has the classes"),
        ("left", 'the target was "churn"'),
    ],
)
def test_models_of_other_outcomes_are_refused(pair, target, words):
    with pytest.raises(OptionError, match=words) as refused:
        compare({"few": pair["few"], "other": quick(OLD.assign(left=OLD.churn), target, FEW)}, NEW)
    assert refused.value.code == "incomparable_models"


def test_all_the_models_have_the_same_rows(pair):
    strict = quick(OLD.dropna(), "churn", ALL, missing="error")
    with pytest.raises(DataError, match=r'^strict: .*"debt"'):
        compare({"few": pair["few"], "strict": strict}, NEW)
    coded = NEW.assign(spend=NEW.spend.where(NEW.index % 3 > 0, 77))
    plain, aware = quick(OLD, "spend", FEW), quick(OLD, "spend", FEW, missing_values=["spend=77"])
    answer = compare([plain, aware], coded)
    assert (answer["row_count"], answer["status"]) == (1000, "no_difference")
    assert set(by_metric(answer).values()) == {0} and "(for model 2)" in warning(answer, "rows_dropped")


def test_the_verdict_says_when_rows_are_too_few_and_allows_for_several_challengers(pair):
    assert "amounts to 15 rows" in compare(pair, NEW[:15])["verdict"]
    close = quick(OLD[:200], "churn", ALL)
    assert compare([pair["all"], close], NEW[:80])["status"] == "too_few_rows"
    answer = compare(pair | {"again": quick(OLD[:590], "churn", ALL)}, NEW)
    tested = sorted(
        (each for each in answer["differences"] if "adjusted_p_value" in each), key=lambda each: each["p_value"]
    )
    assert tested[0]["adjusted_p_value"] == approx(2 * tested[0]["p_value"], abs=0)
    assert answer["better"] in ("all", "again") and "cannot tell it from" in answer["verdict"]


@pytest.mark.parametrize("target", ["churn", "spend"])
def test_a_model_does_not_win_on_its_own_training_rows(target):
    answer = compare([quick(NEW, target, FEW), quick(OLD, target, ALL)], OLD[::-1])
    assert (answer["status"], answer["better"]) == ("training_rows", None)
    assert [each["trained_on_rows"] for each in answer["models"]] == [None, True]


def test_a_model_that_could_not_recognise_its_rows_does_not_deny_them():
    def served(features):
        options = FitOptions(target="churn", features=features, penalty=0, folds=0)
        return fit_table(Table.of(OLD), None, options, baseline=True)

    library = quick(OLD, "churn", FEW)
    local = Table.of(customers(300, seed=3))
    imported = recalibrate(from_equation(library.equation())._state, local, None, None, RepairOptions(target="churn"))
    models = {"service": served(ALL), "few kinds of row": served(["city"]), "library": library._state}
    models["imported"] = imported
    answer = comparison.compare(list(models.items()), Table.of(NEW), None, None, CompareOptions(), Limits())
    assert [each["trained_on_rows"] for each in answer["models"]] == [False, None, None, None]


def test_a_clear_difference_of_one_in_a_hundred_is_called_small():
    x, noise = np.random.default_rng(0).standard_normal((2, 30_000))
    answer = compare(simulation.models_of("linear", 2), {"x0": x + 0.1, "x1": x, "y": x + noise})
    assert answer["better"] == "model 2" and "The difference is small" in answer["verdict"]


def test_a_subgroup_can_favour_the_other_model():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 4000))
    rows = pd.DataFrame({"a": a, "b": b, "site": np.tile(["big"] * 3 + ["small"], 1000)})
    rows["y"] = random.random(4000) < expit(2 * np.where(rows.site == "big", b, a))
    models = {name: quick(rows[:1000], "y", [name]) for name in "ab"}
    answer = compare(models, rows[1000:], by="site")
    assert [(each["group"], each["better"]) for each in answer["subgroups"]] == [("big", "b"), ("small", "a")]
    assert answer["better"] == "b" and '"small"' in warning(answer, "subgroup_differs")
    assert by_metric(answer["subgroups"][1]) == approx(by_metric(compare(models, rows[1000:].query("site == 'small'"))))


@pytest.mark.parametrize("target", ["churn", "plan", "spend"])
def test_rows_that_stream_give_the_exact_means_and_intervals_of_about_the_same_width(target, tmp_path):
    models = [(str(len(features)), quick(OLD, target, features)._state) for features in (FEW, ALL)]
    options = CompareOptions(by="city", weights="share", weight_kind="sampling", groups="day")
    whole = comparison.compare(models, Table.of(NEW), None, None, options, Limits())
    with on_disk(tmp_path) as store:
        parts = in_parts(NEW, store)
        assert differences(comparison.compare(models, parts, None, None, options, Limits()), whole, 1e-9) == []
        drawn = comparison.compare(models, replace(parts, sample_rows=800), None, None, options, Limits())
    name = whole["primary_metric"]
    for found, expected in zip([drawn, *drawn["subgroups"]], [whole, *whole["subgroups"]], strict=True):
        assert found["row_count"] == expected["row_count"] and by_metric(found)[name] == approx(
            by_metric(expected)[name]
        )
        width = np.ptp(by_metric(expected, "interval")[name])
        assert np.ptp(by_metric(found, "interval")[name]) == approx(width, rel=0.3)
    assert "of the 1,500 rows" in warning(drawn, "sampled")


@pytest.mark.parametrize("target", ["churn", "spend"])
def test_each_subgroup_is_evaluated_as_its_rows_alone_would_be(target, tmp_path):
    state = quick(OLD, target, ALL)._state
    rows = NEW.assign(half=NEW.shop % 2)
    with on_disk(tmp_path) as store:
        answer = evaluate(state, in_parts(rows, store, sample_rows=800), None, None, EvaluateOptions(by="half"))
    name = "log_loss" if target == "churn" else "rmse"
    assert answer[name] == approx(evaluate(state, Table.of(rows), None, None, EvaluateOptions())[name])
    for half, part in enumerate(answer["subgroups"]):
        alone = evaluate(state, Table.of(rows[rows.half == half]), None, None, EvaluateOptions())
        assert (part["group"], part["row_count"], part[name]) == (half, alone["row_count"], approx(alone[name]))


def test_outcomes_that_arrive_a_little_unevenly_crown_neither_of_two_close_models():
    """One model is too high and the other as much too low. Losing a tenth of the non-events favours the first."""
    models = [(name, model._state) for name, model in zip("ab", simulation.models_of("logistic", 2), strict=True)]
    random = np.random.default_rng(0)

    def better(shifts):
        scores = random.standard_normal(5000) - 1
        y = 1.0 * (random.random(5000) < expit(scores))
        y[(y == 0) & (random.random(5000) < 0.1)] = np.nan
        histories = [History(np.arange(5000), (scores + shift)[:, None], y) for shift in shifts]
        return compare_outcomes(models, histories, CompareOptions(source="outcomes"))["better"]

    assert [better([0.1, -0.1]) for _ in range(5)] == [None] * 5


def test_equally_good_models_in_groups_are_seldom_told_apart():
    """The benchmark has many more settings."""
    setting = simulation.Setting("linear", 400, groups=10, models=3)
    crowned, held = simulation.simulate(setting, 200, [0.5] * 3, [0] * 3, {"mse": 0.0})
    assert np.mean([name is not None for name in crowned]) <= 0.06 and 0.93 <= held["mse"] < 1


def test_intervals_of_squared_errors_hold_on_skewed_amounts():
    """With μ = exp(x), reading exp(x + ε) adds E[μ²]·E[(exp(ε) − 1)²] to the squared error. Both are lognormal."""
    added = np.exp(2) * (np.exp(2 * 0.5**2) - 2 * np.exp(0.5**2 / 2) + 1)
    _, held = simulation.simulate(simulation.Setting("gamma", 300), 200, [0.5, 0], [0, 0], {"mse": -added})
    assert held["mse"] >= 0.93


def test_equally_good_models_of_a_heavy_tailed_target_are_seldom_told_apart():
    """One is as much too high as the other is too low, and most samples lack the large values that favour the first."""
    models = simulation.models_of("linear", 2)
    random = np.random.default_rng(0)

    def better():
        x = random.standard_normal(100)
        y = x + random.lognormal(-(1.5**2) / 2, 1.5, 100) - 1
        return compare(models, {"x0": x + 0.5, "x1": x - 0.5, "y": y})["better"]

    assert np.mean([better() is not None for _ in range(300)]) <= 0.05
