"""What differs among databases: quoting, literals, the reading of a column, and the shape of the query.

sqlglot quotes all names and text, and translates the functions that mean the same everywhere. A `Dialect` states the
rest. In a template, `$0` and `$1` stand for arguments.
"""

import functools
import re
from dataclasses import dataclass
from typing import Literal

import sqlglot
from sqlglot import exp

from betahat_models.core.errors import OptionError, quote

INFINITY = 1e300
"""Stands for infinity, which not every database has. It absorbs any sum, and is past any input that is served."""

_SPACES = " || ".join(f"CHR({code})" for code in (32, 9, 10, 11, 12, 13, 160))
_PLAIN_NUMBER = "'^[+-]?((0|[1-9][0-9]{0,40})([.][0-9]{0,40})?|[.][0-9]{1,40})([eE][+-]?[0-9]{1,2})?$'"
"""Of a size that no cast to a double fails on. Digits with a leading zero are a code."""
_UNSAFE_IN_TEXT = re.compile(r"([\x00-\x1f\\]|\$(?=\{))")
"""A backslash's meaning depends on a server's settings, tools rewrite line ends, and Spark expands `${...}`."""
_QUALIFIED = re.compile(r"[\w$-]+(\.[\w$-]+){1,2}")
_NOT_NAN = "NULLIF($0, CAST('NaN' AS DOUBLE))"


@dataclass(frozen=True)
class Dialect:
    name: str
    days: str
    """The template of a date or a time as days since 1970."""
    shape: Literal["lateral", "joined", "json", "carried", "exploded"] = "carried"
    """How the steps meet the rows: by one lateral join or one each, through `json_each`, or by carrying them.

    `exploded` carries them, and ends in a generator, through which no filter is pushed down into the steps.
    """
    fence: str = ""
    """What keeps the planner from copying a step's expressions into each of their uses."""
    number: str = "{}"
    """Makes a double of a literal that has an exponent."""
    not_nan: str = "$0"
    """The template of a double with NULL for NaN."""
    is_numeral: str = ""
    """The template of whether a cell is a number, where a cast would make 0 of any other text."""
    own_text: str = ""
    """The template of a cell as trimmed text that compares exactly, where the usual one is not that."""
    own_plain_number: str = ""
    """The template of whether text is a plain number, where there are no regular expressions."""
    least: str = "LEAST"
    greatest: str = "GREATEST"
    has_booleans: bool = True
    fails_on_underflow: bool = False
    holds_nul: bool = True
    names_have_case: bool = False
    longest_name: int = 255
    """In bytes."""
    not_in_names: str = "\0"
    """A pattern for what no name can hold."""

    def template(self, duckdb: str) -> str:
        """Translate a template from DuckDB's dialect."""
        return _translated(duckdb, self.name)

    @property
    def text(self) -> str:
        return self.own_text or self.template(f"TRIM(CAST($0 AS TEXT), {_SPACES})")

    @property
    def is_plain_number(self) -> str:
        return self.own_plain_number or self.template(f"REGEXP_MATCHES($0, {_PLAIN_NUMBER})")

    def all_but(self, columns: list[str]) -> str:
        return self.template("SELECT * EXCLUDE ($0)").removeprefix("SELECT ").replace("$0", ", ".join(columns))

    def double(self, value: float) -> str:
        """Write a number with all its digits. With no exponent, a literal would be a decimal or an integer."""
        if value != value:
            return self.template("CAST(NULL AS DOUBLE)")
        digits = repr(max(-INFINITY, min(value, INFINITY)))
        return self.number.format(digits if "e" in digits else f"{digits}e0")

    def string(self, text: str) -> str:
        pieces = [
            self.template(f"CHR({ord(piece)})") if index % 2 else exp.Literal.string(piece).sql(self.name)
            for index, piece in enumerate(_UNSAFE_IN_TEXT.split(text))
            if piece or not text
        ]
        while len(pieces) > 1:  # Joined in pairs, a thousand pieces nest only ten deep.
            pairs = (pieces[start : start + 2] for start in range(0, len(pieces), 2))
            pieces = [self._joined(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return pieces[0]

    def _joined(self, left: str, right: str) -> str:
        return filled(self.template("($0 || $1)"), left, right)

    def identifier(self, name: str) -> str:
        if not name or re.search(self.not_in_names, name):
            raise OptionError("not_exportable", f"no table or column in {self.name} can be named {quote(name)}")
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def table(self, name: str) -> str:
        """Quote a table's name. Dots between plain words part it from its schema and its database."""
        return ".".join(map(self.identifier, name.split(".") if _QUALIFIED.fullmatch(name) else [name]))

    def cut(self, name: str, spare: int = 0) -> str:
        """Shorten a name to what the database keeps of it, less `spare` bytes."""
        return name.encode()[: self.longest_name - spare].decode(errors="ignore")

    def name_key(self, name: str) -> str:
        """The form in which two names are the same column."""
        return self.cut(name) if self.names_have_case else self.cut(name).lower()


def filled(template: str, *arguments: str) -> str:
    return re.sub(r"\$(\d)", lambda match: arguments[int(match[1])], template)


@functools.cache
def _translated(template: str, dialect: str) -> str:
    [translated] = sqlglot.transpile(re.sub(r"\$(\d)", r"argument_\1", template), read="duckdb", write=dialect)
    return translated.replace("argument_", "$")


_DIALECTS = (
    Dialect(
        "postgres",
        days="CAST(EXTRACT(EPOCH FROM $0) AS FLOAT8) / 86400",
        shape="lateral",
        fence="OFFSET 0",
        number="{}::float8",
        not_nan="NULLIF($0, 'NaN')",
        fails_on_underflow=True,
        holds_nul=False,
        names_have_case=True,
        longest_name=63,
    ),
    Dialect(
        "sqlite",
        # A Julian day is rounded to about 40 microseconds, and SQLite's times are whole milliseconds.
        days="CASE WHEN $0 GLOB '[0-9][0-9][0-9][0-9]-*' THEN ROUND((JULIANDAY($0) - 2440587.5) * 864e5) / 864e5 END",
        shape="json",
        fence="LIMIT -1 OFFSET 0",
        is_numeral="CAST($0 AS NUMERIC) = $0",
        own_plain_number="CAST($0 AS NUMERIC) = $0 AND LTRIM($0, '+-') NOT GLOB '0[0-9]*'",
        least="MIN",
        greatest="MAX",
        has_booleans=False,
        longest_name=2**20,
    ),
    Dialect("duckdb", days="EPOCH($0) / 864e2", fence="OFFSET 0", not_nan=_NOT_NAN, longest_name=2**20),
    Dialect(
        "mysql",
        days="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', $0) / 864e8",
        # It works out a WITH inside a lateral join only once, and would give every row the first one's answer.
        shape="joined",
        fence="LIMIT 1",
        is_numeral="REGEXP_LIKE($0, '^ *[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)? *$')",
        own_text="REGEXP_REPLACE(CONVERT($0 USING utf8mb4), '^[[:space:]]+|[[:space:]]+$', '') COLLATE utf8mb4_bin",
        has_booleans=False,
        longest_name=64,
    ),
    Dialect(
        "bigquery",
        days="UNIX_MICROS(TIMESTAMP($0)) / 864e8",
        not_nan="IF(IS_NAN($0), NULL, $0)",
        not_in_names=r"[\x00-\x1f\\`]",
    ),
    Dialect(
        "snowflake",
        days="DATE_PART(EPOCH_MICROSECOND, CAST($0 AS TIMESTAMP_TZ)) / 864e8::float8",
        number="{}::float8",
        not_nan=_NOT_NAN,
        names_have_case=True,
    ),
    Dialect(
        "spark",
        days="UNIX_MICROS(CAST($0 AS TIMESTAMP)) / 864e8",
        shape="exploded",
        not_nan=_NOT_NAN,
        not_in_names=r"\x00|\$\{",
    ),
)
DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}
