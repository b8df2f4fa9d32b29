"""Learning a schema from training rows: each column's type, range and levels."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from betahat_models.arrays import Integers, Mask
from betahat_models.errors import DataError, Notice, counted, listed, quote
from betahat_models.features.columns import check_present, has_strays, level_names, position_of, read_as
from betahat_models.features.schema import Feature, FeatureType, Schema
from betahat_models.features.survey import Survey, survey_of
from betahat_models.limits import Limits
from betahat_models.options import FitOptions
from betahat_models.options.base import conflict
from betahat_models.tables import Column, Reading, Table, as_labels, cell_text, fold

_NARROWEST = 1e-100
"""The square of a smaller spread would underflow."""
_ROW_LABELS = re.compile(r"(?P<always>row[._]?names?)|rowid|index|level_0")


def infer_schema(
    table: Table,
    options: FitOptions,
    used: Mask,
    limits: Limits,
    survey: Survey | None = None,
    places: Integers | None = None,
) -> tuple[Schema, list[Notice]]:
    """`used` marks the rows that the fit will see, and `survey` is of those rows of the table's matrix.

    Where the table is a sample of a larger one, `places` has the number of each row in that.
    """
    as_text, as_numbers, asked_for = (
        {position_of(table, name, option) for name in getattr(options, option) or ()}
        for option in ("categorical", "numeric", "features")
    )
    if both := as_text & as_numbers:
        raise conflict(f"{quote(table.names[min(both)])} is in both categorical and numeric")
    features: list[Feature] = []
    notices: list[Notice] = []
    rows = None if used.all() else used
    if survey is None and table.matrix is not None:
        survey = survey_of(table.matrix, rows)
    ranges = None if survey is None else survey.ranges
    for position in feature_positions(table, options):
        name = table.names[position]
        if table.named and _numbers_rows(table, position, places) and position not in as_text | as_numbers | asked_for:
            message = f"column {quote(name)} only numbers the rows, and was left out; numeric={name} keeps it"
            notices.append(Notice("identifier", message, name))
            continue
        if ranges is not None and position not in as_text and not could_be_dates(*ranges[position][:2]):
            features.append(number_feature(name, "number", *ranges[position]))
            continue
        column = table.column(position)
        check_present(table, column, f", or leave the column out with exclude={name}")
        kind: FeatureType = "text" if position in as_text else "number"
        if position not in as_text and position not in as_numbers:
            kind = guess_type(table, column, notices)
        if kind != "text":
            way_out = f"; correct it, or use categorical={name} if the column is text"
            values = read_as(kind, table, column, way_out).values
            features.append(number_feature(name, kind, *survey_of(values[:, None], rows).ranges[0]))
            continue
        column.forget_readings()
        if _is_identifier(column, used) and position not in as_text | asked_for:
            message = (
                f"column {quote(name)} has a different text in nearly every row, like an identifier, and was "
                f"left out; categorical={name} keeps it"
            )
            notices.append(Notice("identifier", message, name))
        else:
            features.append(text_feature(name, *level_counts(column, used), position in as_text, limits, notices))
    if not features and not options.intercept:
        raise DataError("no_features", "with no features and intercept=false there is nothing to fit")
    if not features and options.features != []:
        detail = "no column is left to predict from; give features=[] in JSON for a model of the intercept alone"
        raise DataError("no_features", "; ".join([detail, *(notice.message for notice in notices)]))
    width = 0 if table.named else len(table.names)
    notation = _notation(table.column(0)) if table.names else (False, None)
    return Schema(tuple(features), options.missing, options.unseen, width, *notation), notices


def _notation(column: Column) -> tuple[bool, str | None]:
    """Whether a file has decimal commas, and the order of its dates. Every column knows those of the whole."""
    given, found = column.notation, column.habits
    comma = given.decimal == "," if given.decimal else found.marks == {","}
    return comma, given.date_order or (min(found.date_orders) if len(found.date_orders) == 1 else None)


def feature_positions(table: Table, options: FitOptions) -> list[int]:
    roles = {
        position_of(table, name, role): role
        for role in ("time", "groups", "weights", "target")
        if isinstance(name := getattr(options, role), str)
    }
    excluded = {position_of(table, name, "exclude") for name in options.exclude or ()}
    if options.features is None:
        return [index for index in range(len(table.names)) if index not in roles and index not in excluded]
    positions = list(dict.fromkeys(position_of(table, name, "features") for name in options.features))
    for position in positions:
        if roles.get(position) == "target":
            raise conflict(f"{quote(table.names[position])} is the target, so it cannot be among the features")
    return [position for position in positions if position not in excluded]


def number_feature(name: str, kind: FeatureType, low: float, high: float, gaps: float) -> Feature:
    if -_NARROWEST < low <= high < _NARROWEST and (low or high):
        raise DataError("invalid_value", f"column {quote(name)} holds only values below {_NARROWEST:g}; rescale it")
    return Feature(name, kind, bool(gaps), low, high)


def could_be_dates(low: float, high: float) -> bool:
    """Whether numbers are all of the size of 20240131."""
    return bool(low >= 19000101 and high <= 20991231)


def guess_type(table: Table, column: Column, notices: list[Notice]) -> FeatureType:
    """A few wrong cells do not make a column text: it keeps its type, and reading it then names them."""
    name = column.name
    if column.notation.date_pattern and not len((dates := column.dates()).unread) and np.isfinite(dates.values).any():
        return "date"  # A pattern such as %d%m%Y is the only sign that 31012024 is no quantity.
    numbers = column.numbers()
    compact = could_be_dates(np.fmin.reduce(numbers.values), np.fmax.reduce(numbers.values))
    if not len(numbers.unread) and not (compact and not len(column.dates().unread)):
        if not column.looks_like_codes():
            return "number"
        message = f"column {quote(name)} has leading zeros, and was read as text; numeric={name} reads numbers"
        notices.append(Notice("type_guessed", message, name))
        return "text"
    if column.looks_like_truths():
        return "boolean"
    dates = column.dates()
    if not len(dates.unread):
        message = f"column {quote(name)} was read as dates, in days since 1970; numeric or categorical changes that"
        notices.append(Notice("type_guessed", message, name))
        return "date"
    candidates: Sequence[tuple[FeatureType, Reading]] = (("number", numbers), ("date", dates))
    for kind, reading in candidates:
        read = int(np.isfinite(reading.values).sum())
        if read >= len(reading.unread):
            if has_strays(column, reading):
                return kind
            message = (
                f"column {quote(name)} mixes {kind}s with text such as {quote(column.cell(reading.unread[0]))}, "
                f"and was read as text; categorical={name} confirms that"
            )
            notices.append(Notice("type_guessed", message, name))
            break
    return "text"


def may_number_rows(name: str) -> re.Match[str] | None:
    return _ROW_LABELS.fullmatch(fold(name))


def _numbers_rows(table: Table, position: int, places: Integers | None) -> bool:
    """Whether this is the column that pandas or R adds, under one of the names that they give it."""
    if not (match := may_number_rows(table.names[position])) or table.row_count < 3:
        return False
    steps = np.diff(table.column(position).numbers().values) / (1 if places is None else np.diff(places))
    return bool(np.all(steps >= 1) if match["always"] else np.all(steps == 1))


def _is_identifier(column: Column, used: Mask) -> bool:
    codes = column.distinct.codes[used]
    codes = codes[codes >= 0]
    return bool(len(codes) >= max(4, used.sum() / 2) and np.count_nonzero(np.bincount(codes)) >= 0.95 * len(codes))


def level_counts(column: Column, used: Mask) -> tuple[dict[str, int], int]:
    """How many of the `used` rows hold each cell, and how many a gap."""
    cells = column.distinct.cells
    gaps, *counts = np.bincount(column.distinct.codes[used] + 1, minlength=len(cells) + 1).tolist()
    # As text, since to a dictionary true is 1.
    totals: dict[str, int] = defaultdict(int)
    for cell, count in zip(map(cell_text, cells), counts, strict=True):
        totals[cell] += count
    return totals, gaps


def check_levels(name: str, counts: Mapping[str, int], limits: Limits) -> None:
    what = "column " + quote(name).replace("{}", "{ }") + " has {} levels"
    limits.check("max_levels", sum(map(bool, counts.values())), what, "merge rare levels, or exclude the column")


def text_feature(
    name: str, counts: Mapping[str, int], gaps: int, exact: bool, limits: Limits, notices: list[Notice]
) -> Feature:
    check_levels(name, counts, limits)
    spellings: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for text, count in zip(level_names(list(counts)), counts.values(), strict=True):
        if count:
            spellings[text if exact else fold(text)][text] += count
    totals = {min(ways, key=lambda text: (-ways[text], text)): sum(ways.values()) for ways in spellings.values()}
    if merged := [sorted(ways) for ways in spellings.values() if len(ways) > 1]:
        message = (
            f"column {quote(name)}: spellings that differ only in case or form were merged, such as "
            f"{listed(merged[0])}; categorical={name} keeps them apart"
        )
        notices.append(Notice("levels_merged", message, name))
    if rare := sorted(level for level, total in totals.items() if total == 1):
        message = (
            f"column {quote(name)}: {counted(len(rare), 'level')} seen only once ({listed(rare, 3)}); "
            "look for typing mistakes, or merge rare levels"
        )
        notices.append(Notice("rare_level", message, name))
    ordered = sorted(zip(as_labels(list(totals)), totals, strict=True))
    return Feature(name, "text", gaps > 0, levels=tuple(level for _, level in ordered))
