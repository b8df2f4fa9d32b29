"""Time against rows."""

from functools import partial

import betahat_models
from benchmarks.fitting import data
from benchmarks.measuring import duration, table_row, take_turns

_ROWS = 100_000, 300_000, 1_000_000


def growth(family, rounds):
    """Default fits, with their reports. A ratio of 1 is linear growth, and one above it is slower growth."""
    X, y = getattr(data, family)(_ROWS[-1], 50)

    def fit(rows):
        model = betahat_models.fit(X[:rows], y[:rows])
        return model.report(), model.predict(X[:1])

    seconds = take_turns([partial(fit, rows) for rows in _ROWS], rounds)
    linear = seconds[0] * _ROWS[-1] / _ROWS[0]
    title = f"default {family} fit of {', '.join(f'{rows:,}' for rows in _ROWS)} × 50"
    return table_row(
        title, ", ".join(map(duration, seconds)), f"{duration(linear)}, if linear", linear / seconds[-1], None, "", ""
    )
