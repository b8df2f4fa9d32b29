"""Reading a column of text as dates: one order of day, month and year holds for all its cells."""

import numpy as np

from betahat_models.errors import DataError, Notice, quote
from betahat_models.tables.cells import cell_text
from betahat_models.tables.datetimes import MAY_BE_DATE, Moment, day_text, parse_by_pattern, parse_moment
from betahat_models.tables.notation import DATE_ORDERS
from betahat_models.tables.reading import Distinct, Origin, Reading, cell_error, excuse_placeholders


def read_dates(column: Origin, distinct: Distinct) -> Reading:
    pattern = column.notation.date_pattern
    moments: dict[int, Moment] = {}
    for index, cell in enumerate(distinct.cells):
        text = cell if isinstance(cell, str) else cell_text(cell)
        moment = parse_by_pattern(text, pattern) if pattern else None
        if moment or (MAY_BE_DATE.match(text) and (moment := parse_moment(text))):
            moments[index] = moment

    order, notices = column.notation.date_order or "dmy", list[Notice]()
    if moments and distinct.are_most(list(moments)):
        order, notices = _settle_order(column, distinct, moments)
    values = np.full(len(distinct.cells), np.nan)
    values[list(moments)] = [moment.under(order) for moment in moments.values()]
    return excuse_placeholders(column.name, distinct, values, notices)


def _settle_order(column: Origin, distinct: Distinct, moments: dict[int, Moment]) -> tuple[str, list[Notice]]:
    def error(cells: list[int], remark: str) -> DataError:
        rows = distinct.rows(cells)
        return cell_error(
            "ambiguous_date",
            column.name,
            rows,
            lambda row: f"{quote(column.cell(row))} {remark}",
            column.line,
        )

    def notice(index: int, order: str) -> list[Notice]:
        message = (
            f"column {quote(column.name)}: {quote(distinct.cells[index])} was read as "
            f"{day_text(moments[index].under(order) or 0)}; the option date_format settles it"
        )
        return [Notice("notation_guessed", message, column.name)]

    open_cells = {index: moment for index, moment in moments.items() if len(set(moment[:3])) > 1}
    misfits = {
        order: [index for index, moment in open_cells.items() if moment.under(order) is None] for order in DATE_ORDERS
    }
    if given := column.notation.date_order:
        if misfits[given]:
            raise error(misfits[given], f"does not fit date_format={quote(column.notation.date_format)}")
        return given, []

    orders = [order for order in DATE_ORDERS if not misfits[order]]
    if not orders:
        fewest = min(misfits.values(), key=lambda cells: distinct.counts[cells].sum())
        raise error(fewest, "has its day and month in another order than the column's other dates; use one")
    if len(orders) > 1 and not any("-" in str(distinct.cells[index]) for index in open_cells):
        # A short year hardly ever comes first, except before a dash.
        orders = [order for order in orders if order != "ymd"]
    doubtful = [index for index, moment in open_cells.items() if len(set(map(moment.under, orders))) > 1]
    if not doubtful:
        short = next((index for index, moment in moments.items() if moment.short_year), None)
        return orders[0], [] if short is None else notice(short, orders[0])

    likely = column.habits.date_orders or ({"dmy"} if moments[doubtful[0]].dotted else set())
    if len(likely) == 1 and (order := min(likely)) in orders:
        return order, notice(doubtful[0], order)
    raise error(doubtful, f"can be read in more than one order; set date_format to {' or '.join(orders)}")
