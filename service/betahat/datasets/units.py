"""The percent and currency signs of a column of numbers, which must agree however its rows are cut into parts."""

import numpy as np
import pyarrow.compute as pc

from betahat.formats.columnar.buffers import integers_of
from betahat.formats.columnar.text_column import TextColumn
from betahat_models.core.arrays import Floats, Integers
from betahat_models.tables.numbers import parse_numeral

_NO_UNIT = "0123456789.,+-() '’−\u00a0\u202f"


def rows_by_unit(column: TextColumn, values: Floats) -> dict[str, Integers]:
    """`values` are the column's numbers. Zero is the same in any unit, and a plain number has the unit ""."""
    rows = np.flatnonzero(np.isfinite(values) & (values != 0))
    rests = pc.dictionary_encode(pc.utf8_trim(column.sent, _NO_UNIT)).combine_chunks()
    _, firsts, places = np.unique(integers_of(rests.indices, -1)[rows], return_index=True, return_inverse=True)
    numerals = (parse_numeral(str(column.cell(row))) for row in rows[firsts])
    units = np.array([numeral.unit if numeral else "" for numeral in numerals], dtype=str)
    return {unit: rows[(units == unit)[places]] for unit in dict.fromkeys(units.tolist())}
