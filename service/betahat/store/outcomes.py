"""Putting outcomes beside their predictions."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from betahat.store.database import Database
from betahat.store.record_ids import places_of
from betahat.store.record_pages import AT_ONCE, REWRITE, Owner, packed
from betahat.store.record_tables import pages
from betahat_models.arrays import Floats, Integers

_PAGES_AT_ONCE = 500
_LABEL = REWRITE.values(changes=pages.c.changes + 1)


class Fate(IntEnum):
    """What became of an outcome. Where versions differ, the highest is reported."""

    UNKNOWN = 0
    REPEATED = 1
    CONFLICTING = 2
    STORED = 3
    OVERWRITTEN = 4


@dataclass(frozen=True)
class OutcomeStore:
    database: Database

    def find(self, model: str, keys: list[bytes]) -> dict[int, Integers]:
        """For each version that recorded any of these ids, (m, 3): the row among them, its page and its place."""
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

    def put(self, owner: Owner, places: Integers, values: Floats, overwrite: bool) -> Integers:
        """The `Fate` of each of `places`, as `find` gave them. Of several for one prediction, the first counts."""
        fates, order = np.full(len(values), Fate.UNKNOWN), np.lexsort((places[:, 0], places[:, 1]))
        numbers, starts = np.unique(places[order, 1], return_index=True)
        by_page = list(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))
        for start in range(0, len(by_page), _PAGES_AT_ONCE):
            some = dict(by_page[start : start + _PAGES_AT_ONCE])
            with self.database.writing() as connection:
                owner.hold(connection)
                changed = []
                for page, stored in owner.read(connection, list(some), "outcomes").items():
                    own, outcomes = some[page], stored[:, 0].copy()
                    fates[own] = _fill(outcomes, places[own, 2], values[own], overwrite)
                    if fates[own].max() >= Fate.STORED:
                        count = int(np.count_nonzero(~np.isnan(outcomes)))
                        changed.append(
                            owner.bound | {"which": page, "outcomes": packed(outcomes), "outcome_count": count}
                        )
                if changed:
                    connection.execute(_LABEL, changed)
        return fates


def _fill(outcomes: Floats, places: Integers, values: Floats, overwrite: bool) -> Integers:
    first = np.unique(places, return_index=True)[1]
    old = outcomes[places[first]]
    new, replaced = first[np.isnan(old)], first[~np.isnan(old) & (old != values[first]) & overwrite]
    for rows in (new, replaced):
        outcomes[places[rows]] = values[rows]
    fates = np.where(outcomes[places] == values, Fate.REPEATED, Fate.CONFLICTING)
    fates[new], fates[replaced] = Fate.STORED, Fate.OVERWRITTEN
    return fates
