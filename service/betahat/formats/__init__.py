"""Bytes to tables and back. A file's content decides its format.

files        tells the formats apart: `read` gives a whole table, and `open_large` leaves CSV and Parquet to be batched
sources      a file's bytes: in memory or on disk, out of gzip and zip, and as UTF-8
delimited    CSV, which `records` splits in the way that `dialects` finds
json_rows    JSON and JSON Lines
sheets/      finding the table among the cells of a CSV file or a worksheet; workbooks
columnar/    Parquet, Arrow IPC, and columns over Arrow's arrays: imported only when needed
npy          NumPy's files
writers      CSV and Arrow for answers
xlsx         workbooks for answers
"""

from betahat.formats.errors import TooLargeError, UnknownFormatError, UnreadableError
from betahat.formats.files import LargeFile, open_large, prepare_reading_arrow, read
from betahat.formats.json_rows import find_frame, read_json
from betahat.formats.options import ReadLimits, ReadOptions, given_names
from betahat.formats.sheets.header import words_read_as_data
from betahat.formats.sources import Source, gunzip, inflate
from betahat.formats.writers import (
    apostrophe_notices,
    arrow_columns,
    prepare_writing_arrow,
    without_apostrophe,
    write_arrow,
    write_csv,
)
from betahat.formats.xlsx import check_sheet, fits_a_sheet, write_xlsx

__all__ = [
    "LargeFile",
    "ReadLimits",
    "ReadOptions",
    "Source",
    "TooLargeError",
    "UnknownFormatError",
    "UnreadableError",
    "apostrophe_notices",
    "arrow_columns",
    "check_sheet",
    "find_frame",
    "fits_a_sheet",
    "given_names",
    "gunzip",
    "inflate",
    "open_large",
    "prepare_reading_arrow",
    "prepare_writing_arrow",
    "read",
    "read_json",
    "without_apostrophe",
    "words_read_as_data",
    "write_arrow",
    "write_csv",
    "write_xlsx",
]
