"""Found interactions, scorecards and free text, each beside its peer.

The two sides fit different models, so equal accuracy means that our test log loss is at most 2% above the peer's.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss

from benchmarks import boosting, free_text, scorecards
from benchmarks.fitting.data import varied
from benchmarks.measuring import timed

_AS_ACCURATE = 1.02
_TESTED = 20_000


def _contest(splits, ours, peer, name):
    """Each side takes the training rows and targets of a split, and gives the function that predicts."""

    def fitted(side):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [side(train, y) for train, y, _, _ in splits]

    def loss(models):
        return gmean([log_loss(y, predict(test)) for predict, (_, _, test, y) in zip(models, splits, strict=True)])

    own = loss(fitted(ours))

    def rival():
        seconds, models = timed(partial(fitted, peer))
        print(f"  test log loss: ours {own:.4f}, {name} {(theirs := loss(models)):.4f}", file=sys.stderr)
        if own > _AS_ACCURATE * theirs:
            raise AssertionError(f"our log loss is more than {_AS_ACCURATE} times that of {name}")
        return seconds

    return partial(fitted, ours), {name: rival}


def _split(X, y):
    return [(X[_TESTED:], y[_TESTED:], X[:_TESTED], y[:_TESTED])]


def curves(rows, columns, seed=0):
    """Correlated columns, of which a third act as lines, a third as curves, and a third not at all."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, columns)) + 0.7 * random.standard_normal((rows, 1))
    effects = np.hstack([X[:, : columns // 3], np.cos(X[:, -columns // 3 :])])
    y = effects @ random.normal(0, 0.4, effects.shape[1]) + random.logistic(size=rows) > 1
    return pd.DataFrame(X).add_prefix("x"), y.astype(int)


def short_texts(count, size=50_000, seed=0):
    """Texts of 5 to 30 words, which follow Zipf's law. A tenth of the words have an effect."""
    random = np.random.default_rng(seed)
    chances = 1 / np.arange(1, size + 1)
    effects = random.normal(size=size) * (random.random(size) < 0.1) * 1.5
    ends = random.integers(5, 31, count).cumsum()
    drawn = np.split(random.choice(size, ends[-1], p=chances / chances.sum()), ends[:-1])
    scores = np.array([effects[words].sum() for words in drawn])
    texts = [" ".join(f"w{word}" for word in words.tolist()) for words in drawn]
    return texts, scores - np.median(scores) > random.logistic(size=count)


def interactions(seed):
    splits = [boosting.split(*table, seed=1 + seed) for table in boosting.TUNED_ON[:4]]
    return _contest(splits, partial(boosting.ours, interactions="auto"), boosting.ebm, "InterpretML's EBM")


def binned(seed):
    splits = _split(*varied(curves, 200_000 + _TESTED, 30)(seed))
    return _contest(splits, scorecards.ours, scorecards.peer, "optbinning")


def texts(seed):
    splits = _split(*varied(short_texts, 100_000 + _TESTED)(seed))
    return _contest(splits, free_text.ours, free_text.peer, "TfidfVectorizer and LogisticRegressionCV")


RACES = {
    "interactions": ("splines and interactions, four public tables", interactions, 5),
    "binned": ("scorecard, 200,000 × 30", binned, 3),
    "free-text": ("free text, 100,000 short texts", texts, 1.5),
}
"""The arguments of `families.race`."""
