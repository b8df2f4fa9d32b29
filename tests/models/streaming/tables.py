"""Tables in parts, and a comparison of whole reports."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from pytest import approx

from betahat_models.rows.source import RowSource
from betahat_models.tables import Table


@dataclass(frozen=True)
class FramePart:
    frame: pd.DataFrame

    @property
    def row_count(self):
        return len(self.frame)

    def read(self, names=None):
        return Table.of(self.frame if names is None else self.frame[list(names)])


def in_parts(frame, store, *cuts, **more):
    """Of uneven sizes, and one of them empty."""
    ends = [0, *(int(len(frame) * share) for share in cuts or (0.13, 0.13, 0.5, 0.52)), len(frame)]
    return replace(RowSource.in_parts(frame, [FramePart(frame.iloc[a:b]) for a, b in pairwise(ends)], store), **more)


def customers(count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(45, 12, count).round(1),
            "income": np.exp(random.normal(10, 0.6, count)),
            "debt": np.where(random.random(count) < 0.1, np.nan, random.exponential(3, count)),
            "city": random.choice(["Oslo", "oslo", "Bergen", "Bodø", None], count, p=[0.4, 0.05, 0.3, 0.2, 0.05]),
        }
    )
    score = (frame.age - 45) / 15 - frame.debt.fillna(2) / 4 + (frame.city == "Bergen") + np.log(frame.income) - 10
    return frame.assign(
        spend=3 * score + random.normal(size=count),
        churn=np.where(score + random.logistic(size=count) > 0, "yes", "no"),
        plan=np.array(["a", "b", "c"])[(np.outer(score, [0, 1, -0.5]) + random.gumbel(size=(count, 3))).argmax(axis=1)],
        count=random.integers(0, 4, count),
        share=random.uniform(0.2, 2, count),
        shop=random.integers(0, 40, count),
        day=random.integers(0, 300, count),
    )


def differences(found, expected, rel, path=""):
    """Where two documents differ, by more than `rel` in a number."""
    if isinstance(expected, dict) and isinstance(found, dict):
        keys = sorted((found.keys() | expected.keys()) - {"seconds", "streaming", "optimality"})
        return [own for key in keys for own in differences(found.get(key), expected.get(key), rel, f"{path}.{key}")]
    if isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        pairs = enumerate(zip(found, expected, strict=True))
        return [own for place, pair in pairs for own in differences(*pair, rel, f"{path}[{place}]")]
    same = found == (approx(expected, rel=rel, abs=rel / 100) if isinstance(expected, float) else expected)
    return [] if same else [f"{path}: {found!r} for {expected!r}"]
