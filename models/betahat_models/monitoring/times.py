"""Reading when past predictions were made, from a call's `time_column`."""

import math

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import Notice
from betahat_models.monitoring.history import shown_time
from betahat_models.schema.columns import column_for, read_as
from betahat_models.tables import Column, Table

_DAY = 86_400_000
_CLOCK_SKEW = 300_000
"""A caller's clock may be five minutes ahead. Such a time counts as now."""
_EARLIEST = -25_566 * _DAY
"""2 January 1900. An earlier date is some system's way to write that there is none."""


def prediction_times(table: Table, name: str, now: int, retention_days: float) -> tuple[Integers, list[Notice]]:
    """Give each row's time in milliseconds since 1970, and any warnings. Refuse one that could not be kept."""
    if not table.row_count:
        return np.empty(0, dtype=np.int64), []
    column = column_for(table, name, "time_column")
    times, notices = _milliseconds(table, column)
    if len(rows := np.flatnonzero(np.isnan(times))):
        raise table.error("missing_value", column.name, rows, "every row needs the time of its prediction")
    if len(rows := np.flatnonzero(times > now + _CLOCK_SKEW)):
        remark = f"is in the future: it is now {shown_time(now // 1000 * 1000)}, and a time with no zone is in UTC"
        raise column.error("invalid_value", rows, remark)
    if len(rows := np.flatnonzero(times < _EARLIEST)):
        raise column.error("invalid_value", rows, "is too early to be the time of a prediction")
    if math.isfinite(retention_days) and len(rows := np.flatnonzero(times < now - retention_days * _DAY)):
        remark = f"is older than the retention of {retention_days:g} days, and would be deleted at once"
        raise column.error("invalid_value", rows, f"{remark}; leave such rows out, or raise BETAHAT_RETENTION_DAYS")
    return np.minimum(np.rint(times), now).astype(np.int64), notices


def _milliseconds(table: Table, column: Column) -> tuple[Floats, list[Notice]]:
    """Read dates, or Unix times of ten digits, which are seconds, or of thirteen, which are milliseconds."""
    numbers = column.numbers()
    values = numbers.values
    if not len(numbers.unread):
        for unit in (1000, 1):
            if np.all(np.isnan(values) | ((values * unit >= 1e12) & (values * unit < 1e13))):
                return values * unit, []
    reading = read_as("date", table, column, "; write it as 2026-03-01 or 2026-03-01T09:00:00Z")
    return reading.values * _DAY, list(reading.notices)
