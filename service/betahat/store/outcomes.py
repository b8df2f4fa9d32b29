"""Putting outcomes beside their predictions."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import sqlalchemy as sa

from betahat.store.database import Database
from betahat.store.record_pages import AT_ONCE, NUMBERS, OF_VERSION, REWRITE, Owner, packed, places_of, unpacked_weights
from betahat.store.tables import pages
from betahat_models.core.arrays import Floats, Integers

_PAGES_AT_ONCE = 500
_LABEL = REWRITE.values(changes=pages.c.changes + 1)
_STORED = sa.select(pages.c.page, pages.c.prediction_count, pages.c.outcomes, pages.c.weights).where(OF_VERSION)


class OutcomeStatus(IntEnum):
    """What became of an outcome. Where versions differ, the highest is reported."""

    UNKNOWN = 0
    REPEATED = 1
    CONFLICTING = 2
    STORED = 3
    OVERWRITTEN = 4


@dataclass(frozen=True)
class VersionOutcomes:
    places: Integers
    """As `OutcomeStore.find` gives them."""
    values: Floats
    weights: Floats


@dataclass(frozen=True)
class OutcomeStore:
    database: Database

    def find(self, model: str, keys: list[bytes]) -> dict[int, Integers]:
        """Find ids. For each version that recorded any, return (m, 3): the row among them, its page and its place."""
        found: dict[int, list[Integers]] = defaultdict(list)
        for start in range(0, len(keys), AT_ONCE):
            rows: dict[bytes, list[int]] = defaultdict(list)
            for row, key in enumerate(keys[start : start + AT_ONCE], start):
                rows[key].append(row)
            with self.database.reading() as connection:
                places = list(places_of(connection, model, list(rows)))
            entries = np.array([(version, row, *place) for key, version, *place in places for row in rows[key]])
            for version in {entry[1] for entry in places}:
                found[version].append(entries[entries[:, 0] == version, 1:])
        return {version: np.concatenate(found[version]) for version in sorted(found)}

    def put(self, model: str, sent: dict[int, VersionOutcomes], overwrite: bool) -> dict[int, Integers]:
        """Store the outcomes of each version, all in one transaction, and give the `OutcomeStatus` of each."""
        with self.database.writing() as connection:
            return {number: _put(connection, Owner(model, number), sent[number], overwrite) for number in sorted(sent)}


def _put(connection: sa.Connection, owner: Owner, sent: VersionOutcomes, overwrite: bool) -> Integers:
    """Store one version's outcomes. Of several outcomes for one prediction, the first counts."""
    fates, order = np.full(len(sent.values), OutcomeStatus.UNKNOWN), np.lexsort((sent.places[:, 0], sent.places[:, 1]))
    numbers, starts = np.unique(sent.places[order, 1], return_index=True)
    by_page = dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))
    owner.hold(connection)
    for start in range(0, len(numbers), _PAGES_AT_ONCE):
        query = _STORED.where(pages.c.page.in_(numbers[start : start + _PAGES_AT_ONCE].tolist()))
        found = connection.execute(query, owner.bound).all()
        if not found:
            continue
        sizes = [page.prediction_count for page in found]
        firsts = np.cumsum([0, *sizes])
        outcomes = np.frombuffer(b"".join(page.outcomes for page in found), NUMBERS).copy()
        weights = np.concatenate([unpacked_weights(page.weights, page.prediction_count) for page in found])
        rows = np.concatenate([by_page[page.page] for page in found])
        page_of = np.repeat(np.arange(len(found)), [len(by_page[page.page]) for page in found])
        places = firsts[page_of] + sent.places[rows, 2]
        fates[rows] = _fill(outcomes, weights, places, sent.values[rows], sent.weights[rows], overwrite)
        counts, weighted = (np.add.reduceat(~np.isnan(each), firsts[:-1]).tolist() for each in (outcomes, weights))
        changed = []
        for index in np.unique(page_of[fates[rows] >= OutcomeStatus.STORED]).tolist():
            own = slice(firsts[index], firsts[index + 1])
            values = {"outcomes": packed(outcomes[own]), "weights": packed(weights[own]) if weighted[index] else None}
            changed.append(owner.bound | values | {"which": found[index].page, "outcome_count": counts[index]})
        if changed:
            connection.execute(_LABEL, changed)
    return fates


def _fill(
    outcomes: Floats, weights: Floats, places: Integers, values: Floats, sent_weights: Floats, overwrite: bool
) -> Integers:
    """Write into `outcomes` and `weights`. A stored outcome may gain a weight, and keeps it when sent without one."""
    first = np.unique(places, return_index=True)[1]
    old, old_weights, has_weight = outcomes[places], weights[places], ~np.isnan(sent_weights)
    differs = (~np.isnan(old) & (old != values)) | (has_weight & ~np.isnan(old_weights) & (old_weights != sent_weights))
    adds = ~differs & (np.isnan(old) | (has_weight & np.isnan(old_weights)))
    new, replaced = first[adds[first]], first[differs[first] & overwrite]
    for rows in (new, replaced):
        outcomes[places[rows]] = values[rows]
        weights[places[rows]] = np.where(has_weight, sent_weights, old_weights)[rows]
    agrees = (outcomes[places] == values) & (~has_weight | (weights[places] == sent_weights))
    fates = np.where(agrees, OutcomeStatus.REPEATED, OutcomeStatus.CONFLICTING)
    fates[new], fates[replaced] = OutcomeStatus.STORED, OutcomeStatus.OVERWRITTEN
    return fates
