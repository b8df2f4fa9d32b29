"""What the form says of each column before the fit: its fault and the ways out, its classes, and any doubt of it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from betahat.console.messages import options_named
from betahat.console.wording import said
from betahat_models.schema.columns import merge_spellings
from betahat_models.schema.identifiers import has_id_name
from betahat_models.schema.target import positive_index
from betahat_models.tables import as_labels, cell_text, fold
from betahat_models.tables.cells import is_placeholder
from betahat_models.tables.dates import day_text, parse_moment
from betahat_models.tables.numbers import parse_numeral

_ORDERS = {"dmy": "The day comes first", "mdy": "The month comes first", "ymd": "The year comes first"}
_MARKS = {".": "The decimal sign is a point", ",": "The decimal sign is a comma"}
_ADVICE = re.compile(r"; (?!.*; )[^()]*?(?=( \(and [^()]*\))?$)", re.DOTALL)
"""A message's last clause, short of its count of further rows."""
_LONGEST_LEVEL = 200
"""A data set's profile cuts a level off here."""
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Column:
    index: str
    profile: Mapping[str, Any]
    row_count: int
    fault: str | None = None
    """Why a fit refused it, or would."""

    @property
    def name(self) -> str:
        return str(self.profile["name"])

    @cached_property
    def remedies(self) -> dict[str, str]:
        """The settings, such as `bad_cells=gap`, that its fault calls for, each with its words."""
        return dict(self._remedies(options_named(self.fault, [self.name]))) if self.fault else {}

    def _remedies(self, options: list[str]) -> Iterator[tuple[str, str]]:
        examples = self.profile["examples"]
        if "date_format" in options:
            moments = {text: moment for text in examples if (moment := parse_moment(text))}
            example = next((text for text, moment in moments.items() if moment.dmy != moment.mdy), None)
            for order, words in _ORDERS.items():
                day = moments[example].under(order) if example else None
                if order != "ymd" or order in str(self.fault):
                    yield f"date_format={order}", words if day is None else f"{words}: {example} is {day_text(day)}"
        if "decimal" in options:
            numerals = {text: numeral for text in examples if (numeral := parse_numeral(text))}
            example = next((text for text, numeral in numerals.items() if numeral.point != numeral.comma), None)
            values = numerals[example][:2] if example else (None, None)
            for (mark, words), value in zip(_MARKS.items(), values, strict=True):
                yield f"decimal={mark}", words if value is None else f"{words}: {example} is {_in_words(value)}"
        if "bad_cells" in options:
            yield "bad_cells=gap", "Read such cells as gaps"
        if "missing" in options and "missing=drop" in str(self.fault):
            yield "missing=drop", "Leave out the rows that have gaps, in any column"

    @property
    def complaint(self) -> str:
        """Its fault as a sentence, without the advice that its remedies stand for."""
        return said(_ADVICE.sub("", self.fault or "") if self.remedies else self.fault or "", self.name)

    @cached_property
    def classes(self) -> list[str]:
        """Its values as a fit would merge and sort them, where the profile has them all."""
        levels = self.profile["levels"]
        if self.profile["distinct_count"] != len(levels):
            return []
        if self.profile["type"] == "number":
            levels = [level for level in levels if parse_numeral(level["value"])]
        labels = as_labels([level["value"] for level in levels])
        counts = zip(labels, (level["count"] for level in levels), strict=True)
        totals, _ = merge_spellings(counts, lambda label: fold(cell_text(label)))
        return [cell_text(label) for label in sorted(totals)]

    @cached_property
    def pair(self) -> list[str]:
        """Its two classes, if it has two, or would have if a `?` were a gap."""
        classes = self.classes if len(self.classes) == 2 else [c for c in self.classes if not is_placeholder(c)]
        return classes if len(classes) == 2 else []

    @property
    def positive(self) -> str:
        """The index in its `pair` of the class that a fit takes as the positive one."""
        return str(positive_index(self.pair, None, None, []))

    def positive_class(self, chosen: str) -> str | None:
        """Name the class at an index of its `pair`. A name that was cut off is better left to the fit."""
        name = dict(zip("01", self.pair, strict=False)).get(chosen)
        return None if name and len(name) >= _LONGEST_LEVEL and chosen == self.positive else name

    @property
    def has_levels(self) -> bool:
        """Whether it is text, or a few numbers that could be codes."""
        return self.profile["type"] in ("text", "number") and len(self.profile["levels"]) > 1 and not self.doubt

    @property
    def is_constant(self) -> bool:
        return len(self.classes) == 1 or self.profile["missing_count"] == self.row_count

    @cached_property
    def doubt(self) -> str | None:
        """Why it is unlikely to be what its user wants to predict, if it is."""
        if self.profile["type"] == "date":
            return "holds dates, and each date would be a class of its own"
        return "looks like an id, which names a row and measures nothing" if self._is_identifier() else None

    def _is_identifier(self) -> bool:
        filled = self.row_count - self.profile["missing_count"]
        distinct = self.profile["distinct_count"]
        if filled < 4 or (distinct is not None and distinct < _NEARLY_ALL * filled):
            return False
        if self.profile["type"] == "text":
            return distinct is not None or has_id_name(self.name) or self.profile["levels"][0]["count"] == 1
        with suppress(ValueError, TypeError):
            first = [int(text) for text in self.profile["examples"]]
            low, high = self.profile["range"]
            counts_rows = first == list(range(first[0], first[0] + len(first))) and high - low + 1 == filled
            return counts_rows or has_id_name(self.name)
        return False


def _in_words(value: float) -> str:
    """Say how large a number is, in words that no decimal sign can blur."""
    return f"{value:.0f}" if value.is_integer() else f"about {value:.0f}"


def faults_of(dataset: Mapping[str, Any], problem: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Say, by the column's name, why a fit would refuse each as it is, or why one just did."""
    unreadable = (column["name"] for column in dataset["columns"] if column["type"] == "unreadable")
    faults = dict.fromkeys(unreadable, "its cells are lists or objects")
    faults |= {each["column"]: each["message"] for each in dataset["warnings"] if each["code"] == "column_unusable"}
    if problem:
        faults |= {error["column"]: problem["detail"] for error in problem.get("errors", ()) if error["column"]}
    return faults


def columns_of(dataset: Mapping[str, Any], problem: Mapping[str, Any] | None = None) -> dict[str, Column]:
    """List a data set's columns by their indices."""
    faults = faults_of(dataset, problem)
    return {
        str(index): Column(str(index), profile, dataset["row_count"], faults.get(profile["name"]))
        for index, profile in enumerate(dataset["columns"])
    }
