"""The API's refusals, warnings and verdicts, reworded for someone who has only the pages.

Options become the labels of their controls, routes become tabs, rows count from 1, and times are written out.
Users' own text is set aside first, and put back as it was.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from betahat.console.controls import BESIDE_A_COLUMN, CHOICES, LABELS
from betahat_models.options import FitOptions

_PHRASES = {
    "predict with record=true": "score a file with record=true",
    "send more to POST /outcomes": "send more on the Monitor tab",
    "to POST /outcomes": "on the Monitor tab",
    "POST /outcomes": "send their outcomes on the Monitor tab",
    "recalibrate with source=outcomes and": "recalibrate on the recorded outcomes, with",
    "recalibrate with source=outcomes": "recalibrate on the recorded outcomes",
    "/recalibrate it on labelled rows": "validate it on labelled rows, on the Recalibrate tab",
    "/recalibrate on labelled rows, with calibrate=none to leave it as it is,": "validating it on the Recalibrate tab",
    "/recalibrate on labelled rows": "validating it on the Recalibrate tab",
    " with /fit": "",
    "POST /fit makes one": "fit one from the first page",
    "; GET /datasets lists their ids": "",
    "; /predict gives its values": "",
    "; /calibration takes them too": "",
    "; POST /calibration measures such probabilities": "",
    "; missing=error refuses gaps": "",
    "; unseen=error refuses them": "",
}
"""Wordings that no rule mends. A longer one goes before any that it contains."""
_ROUTES = {
    r"PUT /models/\S+/shadow sets one": "set one on the Versions tab",
}

_KEPT = "\ue000[0-9]+\ue001"
"""Stands for a piece of a user's text. Its two marks are for private use, so no wording has them."""
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|\+00:00)"
_NAMES = "|".join(sorted({*LABELS, *BESIDE_A_COLUMN, *FitOptions.annotations()}, key=len, reverse=True))
_SETTING = rf"(?<![\w=])(?P<option>{_NAMES})=(?P<value>{_KEPT}|[^\s,;()]*[^\s,;().:])"
_MENTION = (
    rf"(?:the option |(?<=\bgive )(?=\w+(?:$|[,;]| to | again| and ))|^(?=\w+ (?:must|needs) )"
    rf"|(?<![\w.=])(?=[a-z0-9]+_))(?P<name>{_NAMES})(?![\w=])"
)
"""An option without a value. Many are everyday words, which name an option only in these places."""
_OPTION = re.compile(f"{_SETTING}|{_MENTION}")


def reworded(message: str, columns: Iterable[str | None] = (), is_typed: bool = False) -> str:
    """Reword a message, which may name `columns` without quotes. A row that `is_typed` needs no number."""
    kept: list[str] = []

    def set_aside(text: str) -> str:
        kept.append(text)
        return f"\ue000{len(kept) - 1}\ue001"

    def option(match: re.Match[str]) -> str:
        if name := match["name"]:
            label = LABELS.get(name) or BESIDE_A_COLUMN.get(name)
            return f"“{label}”" if label else f"{name} under “Other options”"
        name, value = match["option"], match["value"]
        if name in BESIDE_A_COLUMN:
            return f"“{BESIDE_A_COLUMN[name]}” for {value}"
        if name in LABELS:
            return f"“{LABELS[name]}: {CHOICES.get(match[0], value)}”"
        return f"“Other options: {match[0]}”"

    text, end = "", 0
    for start, stop in _own_text(message, set(filter(None, columns))):
        text += message[end:start] + set_aside(message[start:stop])
        end = stop
    text += message[end:]
    for phrase, words in _PHRASES.items():
        text = text.replace(phrase, words)
    for route, words in _ROUTES.items():
        text = re.sub(route, words, text)
    text = _OPTION.sub(option, text)
    text = re.sub(_TIME, lambda time: moment(time[0]), text)
    if is_typed:
        text = re.sub(r"^row 0: |, row 0(?=: )", "", text)
    text = re.sub(r"\brow (\d+)(?=: | is in )", lambda row: row_name(int(row[1])), text)
    return re.sub(_KEPT, lambda mark: kept[int(mark[0][1:-1])], text)


def row_name(row: int) -> str:
    """Name a row that the API counts from 0."""
    return f"row {row + 1:,} below the header"


def moment(text: str) -> str:
    when = datetime.fromisoformat(text)
    return f"{when.day} {when:%b %Y, %H:%M} UTC"


def _own_text(message: str, columns: set[str]) -> Iterator[tuple[int, int]]:
    """Find users' text, in order: whatever is quoted, and a column that is an option's value."""
    names = {*columns, *(message[start + 1 : stop - 1] for start, stop in _quoted(message))} - {""}
    spans = [mark.span() for mark in re.finditer("[\ue000\ue001]", message)]
    plain = message
    for name in sorted(names, key=len, reverse=True):
        for match in re.finditer(rf'(?<=\w=){re.escape(name)}(?![\w])|"{re.escape(name)}"', plain):
            if name in columns or match[0] == name:
                spans.append(match.span())
                plain = plain[: match.start()] + "_" * len(match[0]) + plain[match.end() :]
    end = 0
    for start, stop in sorted([*spans, *_quoted(plain)], key=lambda span: (span[0], -span[1])):
        if stop > end:
            yield max(start, end), stop
            end = stop


def _quoted(message: str) -> list[tuple[int, int]]:
    """Find what is between quotes. Those within it are not escaped, so where they do not pair, more is taken."""
    spans: list[tuple[int, int]] = []
    depth = start = 0
    for quote in re.finditer(r'(?<!quote \()"', message):
        before, after = message[: quote.start()][-1:], message[quote.end() :][:1]
        if before in " (=[" and (depth == 0 or after not in " ,;:.)"):
            start = start if depth else quote.start()
            depth += 1
        elif depth > 1:
            depth -= 1
        else:
            start = start if depth else spans.pop()[0] if spans else 0
            spans.append((start, quote.end()))
            depth = 0
    return [*spans, (start, len(message))] if depth else spans
