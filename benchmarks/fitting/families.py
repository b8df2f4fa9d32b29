"""Counts, amounts, grades and times to an event, each beside its peers. R's are run if `Rscript` is installed."""

import functools
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor, NegativeBinomialDistribution, TweedieDistribution
from lifelines import CoxPHFitter
from statsmodels.miscmodels.ordinal_model import OrderedModel

import betahat_models
from benchmarks.fitting.data import varied
from benchmarks.fitting.peers import Peer
from benchmarks.fitting.race import EQUAL, loosest_entry, peak_bytes
from benchmarks.measuring import duration, megabytes, middle_of, table_row, take_turns, timed

_LEVELS = (10, 30, 100, 300, 1_000)
_PENALTY = 1e-4
_TARGETS = {"poisson": 2, "tweedie": 2}
_POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def policies(rows, family, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.standard_normal((rows, 6)), columns=list("abcdef"))
    scores = table.to_numpy() @ random.normal(0, 0.15, 6) - 1
    for count in _LEVELS:
        codes = random.integers(0, count, rows)
        table[f"of{count}"] = pd.Categorical.from_codes(codes, [f"v{code:03}" for code in range(count)])
        scores += random.normal(0, 0.2, count)[codes]
    years = random.uniform(0.1, 1, rows)
    means = years * np.exp(scores)
    y = {
        "poisson": lambda: random.poisson(means),
        "negative_binomial": lambda: random.poisson(random.gamma(2, means / 2)),
        "tweedie": lambda: random.gamma(random.poisson(2 * np.sqrt(means)), np.sqrt(means) / 2),
        "gamma": lambda: random.gamma(2, means / 2),
    }[family]()
    return table, years, y.astype(float)


def dense(rows, width, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, width)) + 0.3 * random.standard_normal((rows, 1))
    return pd.DataFrame(X).add_prefix("x"), X @ random.normal(0, 0.15, width), random


def usable(table, **options):
    """Fit until the model has given its report, and has predicted a row."""
    model = betahat_models.fit(table, target="y", standardize=False, folds=0, **options)
    model.predict(table[:1])
    return model.report()


def race(title, contestants, target, rounds):
    """`contestants` gives, for a round, our fit and each peer's function that fits and gives its seconds.

    The peer that is fastest in the first round takes turns with us in all.
    """
    results, first = [], {}
    for seed in range(rounds):
        ours, rivals = contestants(seed)
        first = first or {name: run() for name, run in rivals.items()}
        name = min(first, key=first.get)
        results.append((*_turns(ours, rivals[name], 1 if first[name] > 10 else 3), peak_bytes(ours)))
    ratios = [theirs / own for own, theirs, _ in results]
    own, theirs, peak = middle_of(results, ratios)
    others = "".join(f"; {other} {duration(seconds)}" for other, seconds in first.items() if other != name)
    return table_row(title, duration(own), f"{duration(theirs)}, {name}{others}", ratios, target, megabytes(peak), "")


def _turns(ours, rival, count):
    theirs = []
    own, _ = take_turns([ours, lambda: theirs.append(rival())], count)
    return own, float(np.median(theirs))


def with_exposure(family, seed):
    """Race glum, which is handed the θ that we must find."""
    X, years, y = varied(policies, 600_000, family=family)(seed)
    ours = functools.partial(usable, X.assign(years=years, y=y), family=family, exposure="years", penalty=_PENALTY)
    report = ours()
    theta = report["fit"].get("theta")
    law = NegativeBinomialDistribution(1 / theta) if theta else TweedieDistribution(_POWERS[family])

    def glum(tolerance):
        model = GeneralizedLinearRegressor(family=law, link="log", alpha=_PENALTY, l1_ratio=0, gradient_tol=tolerance)
        return model.fit(X, y, offset=np.log(years))

    def objective(model):
        deviance = law.deviance(y, model.predict(X, offset=np.log(years))) / len(y)
        return (deviance + _PENALTY * model.coef_ @ model.coef_) / 2

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        best = glum(1e-9)
        least = objective(best)
        estimates = np.array([entry["estimate"] for entry in report["coefficients"]])
        np.testing.assert_allclose(estimates, [best.intercept_, *best.coef_], atol=1e-4)
        judge = SimpleNamespace(excess=lambda model: objective(model) / least - 1)
        entry = loosest_entry(Peer("glum", glum), glum, judge, np.inf)
    return ours, {"glum": lambda: timed(entry.run)[0]}


def _checked(run, report):
    """Make a rival of a function that gives seconds and a log likelihood, which must be ours."""

    def rival():
        seconds, log_likelihood = run()
        np.testing.assert_allclose(log_likelihood, report["fit"]["log_likelihood"], rtol=EQUAL)
        return seconds

    return rival


def _in_r(table, library, call):
    """Time one call on the table `d`, without the start of R or the reading of the rows."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.bin")
        table.to_numpy(float).T.tofile(path)
        names = ", ".join(f'"{name}"' for name in table)
        script = (
            f'library({library}); d <- as.data.frame(matrix(readBin("{path}", "double", {table.size}), {len(table)}));'
            f'names(d) <- c({names}); t <- system.time(f <- {call}); cat(t[3], sprintf("%.17g", logLik(f)))'
        )
        printed = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True).stdout
    return map(float, printed.split())


def _unpenalised(table, options, runs):
    ours = functools.partial(usable, table, penalty=0, **options)
    report = ours()
    runs = {name: run for name, run in runs.items() if shutil.which("Rscript") or not name.startswith("R's")}
    return ours, {name: _checked(run, report) for name, run in runs.items()}


def survival(seed):
    X, scores, random = varied(dense, 200_000, 30)(seed)
    died, left = random.exponential(1000 * np.exp(-scores)), random.uniform(0, 3000, len(X))
    table = X.assign(y=np.ceil(np.minimum(died, left)), died=(died < left) * 1.0)
    runs = {
        "R's coxph": lambda: _in_r(table, "survival", "coxph(Surv(y, died) ~ ., d)"),
        "lifelines": lambda: timed(lambda: CoxPHFitter().fit(table, "y", "died").log_likelihood_),
    }
    return _unpenalised(table, {"event": "died", "horizon": 365}, runs)


def ordinal(seed):
    X, scores, random = varied(dense, 200_000, 30)(seed)
    table = X.assign(y=np.digitize(scores + random.logistic(size=len(X)), [-2, -0.5, 0.5, 2]))

    def statsmodels():
        return OrderedModel(table.y, X, distr="logit").fit(method="bfgs", maxiter=500, disp=0).llf

    runs = {
        "R's polr": lambda: _in_r(table, "MASS", "polr(factor(y) ~ ., d, Hess = TRUE)"),
        "statsmodels": lambda: timed(statsmodels),
    }
    return _unpenalised(table, {"family": "ordinal"}, runs)


def probit(seed):
    X, scores, random = varied(dense, 200_000, 30)(seed)
    table = X.assign(y=(scores + random.standard_normal(len(X)) > 0) * 1)
    runs = {"statsmodels": lambda: timed(lambda: sm.Probit(table.y, sm.add_constant(X)).fit(disp=0).llf)}
    return _unpenalised(table, {"link": "probit"}, runs)


RACES = {
    name: (f"{name.replace('_', ' ')} with exposure", functools.partial(with_exposure, name), _TARGETS.get(name))
    for name in (*_POWERS, "negative_binomial")
} | {
    "survival": ("Cox, with ties", survival, 2),
    "ordinal": ("ordinal, 5 classes", ordinal, 10),
    "probit": ("probit", probit, None),
}
"""The arguments of `race`."""
