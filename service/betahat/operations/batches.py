"""Scored rows as the batches in which they are recorded."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from betahat.operations.registry import Loaded
from betahat.store.predictions import Batch
from betahat_models.core.arrays import Integers
from betahat_models.model.answers import Scored
from betahat_models.monitoring.records import cells_of, kept_scores, with_gaps_marked
from betahat_models.tables import Table


def batches_of(
    model: Loaded, table: Table, scored: Scored, keys: list[bytes], times: int | Integers, size: int
) -> Iterator[tuple[Integers, Batch]]:
    """Yield the rows that have a key, oldest first, `size` at a time. `times` is the call's, or each row's own."""
    state, baseline, features = model.state, model.state.baseline, scored.features
    scores = kept_scores(state, scored.scores, features)
    if baseline is not None and state.scorer is not None and features is not None:
        features = with_gaps_marked(state.scorer.design.schema, features, table)
    order = np.flatnonzero([bool(key) for key in keys])
    if not isinstance(times, int):
        order = order[np.argsort(times[order], kind="stable")]
    cell_count = 0 if baseline is None else int(baseline.starts[-1])
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        cells: Any = np.empty((len(rows), 0), dtype=int)
        if baseline is not None:
            cells = cells_of(state, baseline, scores[rows], None if features is None else features.take(rows))
        at = times if isinstance(times, int) else times[rows]
        taken = [keys[row] for row in rows.tolist()]
        yield rows, Batch(model.owner, at, taken, scores[rows], cells, cell_count, continues=start > 0)
