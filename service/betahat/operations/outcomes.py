"""Taking outcomes, for whichever versions of a model recorded their ids."""

from typing import Any

import numpy as np

from betahat.compute.link import PARENT
from betahat.errors import NotFoundError
from betahat.operations.data import Data
from betahat.operations.references import parse_reference
from betahat.operations.service import Service
from betahat.store.outcomes import Fate, OutcomeStore, VersionOutcomes
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import DataError, Notice, counted, first_rows, listed
from betahat_models.monitoring.arrivals import Arrivals, read_arrivals
from betahat_models.options import OutcomeOptions

_MOST_UNKNOWN_IDS = 1_000


def add_outcomes(service: Service, reference: str | None, data: Data, options: OutcomeOptions) -> dict[str, Any]:
    """Only `name:3` keeps to one version, since an alias may have moved since the predictions were made."""
    model, store = service.model(reference), OutcomeStore(service.database)
    name, pinned = model.version.model, parse_reference(reference).version
    arrivals = read_arrivals(data.loaded().table, data.y, options, model.state.outcome.name)
    found = {number: places for number, places in store.find(name, arrivals.keys).items() if pinned in (None, number)}
    fates, clashes, versions = np.full(len(arrivals.keys), Fate.UNKNOWN), np.zeros(len(arrivals.keys), bool), []
    blank, sent = np.zeros(len(fates), dtype=bool), {}
    for number, places in found.items():
        if (values := _values(service, name, number, arrivals, places[:, 0])) is None:
            continue
        weights = arrivals.weights[places[:, 0]]
        counts = ~np.isnan(values) & (weights != 0)
        blank[places[~counts, 0]] = True
        sent[number] = VersionOutcomes(places[counts], values[counts], weights[counts])
    PARENT.stop_clock()
    for number, results in store.put(name, sent, options.overwrite).items():
        rows = sent[number].places[:, 0]
        fates[rows] = np.maximum(fates[rows], results)
        clashes[rows[results == Fate.CONFLICTING]] = True
        versions.append({"version": number, "matched": len(rows), "stored": int((results >= Fate.STORED).sum())})
    unknown = np.flatnonzero((fates == Fate.UNKNOWN) & ~blank)
    skipped = np.flatnonzero((fates == Fate.UNKNOWN) & blank)
    notices = _notices(
        arrivals, unknown, np.flatnonzero(clashes), skipped, name if pinned is None else f"{name}:{pinned}"
    )
    matched = [entry["version"] for entry in versions]
    return model.names | {
        "version": max(matched) if matched and model.version.version not in matched else model.version.version,
        "row_count": len(fates),
        **{
            fate.name.lower(): int((fates == fate).sum())
            for fate in (Fate.STORED, Fate.REPEATED, Fate.CONFLICTING, Fate.OVERWRITTEN)
        },
        "skipped": len(skipped),
        "unknown": len(unknown),
        "unknown_ids": [arrivals.ids[row] for row in unknown[:_MOST_UNKNOWN_IDS]],
        "versions": versions,
        "warnings": [notice.as_dict() for notice in notices],
    }


def _values(service: Service, name: str, number: int, arrivals: Arrivals, rows: Integers) -> Floats | None:
    """None if the version has just been deleted."""
    try:
        return arrivals.values(service.model(f"{name}:{number}").state, rows)
    except NotFoundError:
        return None
    except DataError as error:
        raise DataError(
            error.code, f"{error.detail} (for {name}:{number}); nothing was stored", error.faults
        ) from error


def _notices(arrivals: Arrivals, unknown: Integers, clashes: Integers, skipped: Integers, owner: str) -> list[Notice]:
    remarks = [
        Notice("unknown_id", f"with no recorded prediction from {owner}, or one that has expired"),
        Notice("outcome_conflict", "with another outcome or weight already, which stands; overwrite=true replaces it"),
        Notice("rows_dropped", "with no true value, or a weight of 0, left out"),
    ]
    notices = list(arrivals.table.notices)
    for remark, rows in zip(remarks, (unknown, clashes, skipped), strict=True):
        if len(rows):
            examples = listed([arrivals.ids[row] for row in rows[:3]]) + ", ..." * (len(rows) > 3)
            message = f"{counted(len(rows), 'id')} ({examples}) {remark.message}"
            notices.append(Notice(remark.code, message, rows=first_rows(rows)))
    return notices
