"""The API's refusals, warnings and verdicts, reworded for someone who has only the pages.

Options become the labels of their controls, routes become tabs, rows count from 1, and times are written out.
Users' own text is set aside first, and put back as it was.
"""

import re
from collections.abc import Iterable, Iterator

from betahat.console.controls import BESIDE_A_COLUMN, CHOICES, LABELS
from betahat.rounding import moment
from betahat_models.options import FitOptions

_KEPT = "\ue000[0-9]+\ue001"
"""Stands for a piece of a user's text. Its two marks are for private use, so no wording has them."""
_PHRASES = {
    # Routes
    r"predict with (?=record=true)": "score a file with ",
    r"to POST /outcomes": "on the Monitor tab",
    r"POST /outcomes": "send their outcomes on the Monitor tab",
    r"with source=outcomes and": "on the recorded outcomes, with",
    r"with source=outcomes": "on the recorded outcomes",
    r"/recalibrate it on labelled rows": "validate it on labelled rows, on the Recalibrate tab",
    r"/recalibrate on labelled rows(, with calibrate=none [^,]*,)?": "validating it on the Recalibrate tab",
    r"POST /fit makes one": "fit one from the first page",
    r"PUT /models/\S+/shadow sets one": "set one on the Versions tab",
    r"use format=(\w+)": r"download the \1 file instead",
    r"send an API key as .*": "sign in with an API key",
    # Ways out that no page has
    r"; (GET |POST )?/\w+ [^;]*| with /fit": "",
    r"; (missing=error|unseen=error|(add )?calibrated=false)\b[^;]*|, or add calibrated=false": "",
    r"; give features=\[\] in JSON .*| or features(?= keeps it)|, or keep_default_na=False in pandas": "",
    r"; the monitor takes the same options| \(positive_class, classes\)": "",
    r"there are no rows: send JSON .*": "the file is empty",
    r"send null, or an empty cell, to have a value imputed": "an empty cell counts as a gap, but its column is needed",
    r"send probabilities or logits; with a file, name their columns, as in probabilities=score": (
        "no column is named like a probability; name yours in the option probabilities"
    ),
    r"give (?:y, or )?(id_column|target) to name the column of (ids|true values)": r"fill in the option \1",
    # Fields of an answer
    r".* cannot be worked out here, so null stands there": "some figures cannot be worked out here",
    r"see fit\.dispersion": "see “Dispersion”",
    r"\blog_loss(?= is)": "the log loss",
    r"\br_squared(?= is)": "R²",
    r"(?<=; )explain(?= gives what each word)": "Try a row",
    r"see tenths": "see the plot by tenths",
    r"metrics\.optimism_corrected": "the figures that are corrected for optimism",
    r"metrics\.validation is": "the held-out figures are",
    r"\bexpected_version is": "this page showed version",
    # Options in places where the same word is often an everyday one
    r"(?<=give )until(?= to leave out)|(?<=, or )weights(?= with the outcomes)|(?<=give an id in )groups"
    r"|(?<=, or )offset$|(?<=the column as )exposure|(?<=the time as )exposure|(?<=target as )event"
    r"|(?<=refit it with )folds|(?<=, or with )folds|(?<=shares as )prevalence|(?<=, and )since(?= overrides)"
    r"|(?<=, or use )categorical|(?<=, or )target(?= to name)|(?<=perhaps with )splines"
    rf"|(?<={_KEPT[-1]} in )(levels|fills)$": r"the option \g<0>",
    r"(?:(?<=the columns in )|(?<=is not in ))features": "“Order of the columns”",
}
"""Patterns that the rules below would not mend, in the order in which they are replaced."""

_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|\+00:00)"
_NAME = rf"\b(?:{'|'.join(sorted({*LABELS, *BESIDE_A_COLUMN, *FitOptions.annotations()}))})\b"
_NAMES = rf"{_NAME}(?:(?:,| and| or) {_NAME})*(?!=)"
_VERBS = (
    "are|bind|cannot|changes|confirms|describes|gives|go|has|holds|is|leaves|must|names|needs?|rests|says|sets|settles"
    "|starts|takes?"
)
_LEADS = "give|leave out|see|use|widen|in both|needs|keeps to|them or"
_OPTIONS = re.compile(
    "|".join(
        [
            rf"(?:the option )?(?<!=)(?P<option>{_NAME})=(?P<value>{_KEPT}|[^\s,;()]*[^\s,;().:])",
            # Many names are everyday words, so one without a value counts only in these places.
            rf"the option {_NAMES}",
            rf"(?:^|(?<=; )){_NAMES}(?= (?:{_VERBS})\b)",
            rf"\b(?:{_LEADS}) {_NAMES}(?=$|[,;.]| (?:to|too|instead|again|and)\b)",
            rf"(?<![.=])(?=[a-z0-9]+_){_NAME}(?![-:@]\w)",  # That would be part of a model's name.
        ]
    )
)


def reworded(message: str, columns: Iterable[str | None] = (), is_typed: bool = False) -> str:
    """Reword a message, which may name `columns` without quotes. A row that `is_typed` needs no number."""
    kept: list[str] = []

    def set_aside(text: str) -> str:
        kept.append(text)
        return f"\ue000{len(kept) - 1}\ue001"

    text, end = "", 0
    for start, stop in _own_text(message, set(filter(None, columns))):
        text += message[end:start] + set_aside(message[start:stop])
        end = stop
    text += message[end:]
    for pattern, words in _PHRASES.items():
        text = re.sub(pattern, words, text)
    text = re.sub(rf"(?:(?<==)|(?<=\d or )){_TIME}", lambda time: set_aside(typeable_time(time[0])), text)
    text = re.sub(_TIME, lambda time: moment(time[0]), _OPTIONS.sub(_controls, text))
    if is_typed:
        text = re.sub(r"^row 0: |, row 0(?=: )", "", text)
    text = re.sub(r"\brow (\d+)(?=: | is in )", lambda row: row_name(int(row[1])), text)
    return re.sub(_KEPT, lambda mark: kept[int(mark[0][1:-1])], text)


def options_named(message: str, columns: Iterable[str | None] = ()) -> list[str]:
    """List the options whose controls a message names, outside its user's own text."""
    for start, stop in list(_own_text(message, set(filter(None, columns)))):
        message = message[:start] + "?" * (stop - start) + message[stop:]
    text = reworded(message)
    return [name for name, label in (LABELS | BESIDE_A_COLUMN).items() if re.search(f"“{label}[:”]", text)]


def _controls(match: re.Match[str]) -> str:
    """Name the control of an option that has a value, or those of some that have none."""
    name, value = match["option"], match["value"]
    if name is None:
        labels = LABELS | BESIDE_A_COLUMN
        return re.sub(_NAME, lambda name: f"“{labels.get(name[0], name[0])}”", match[0].removeprefix("the option "))
    if name in BESIDE_A_COLUMN:
        return f"“{BESIDE_A_COLUMN[name]}” for {value}"
    if name in LABELS:
        return f"“{LABELS[name]}: {CHOICES.get(f'{name}={value}', value)}”"
    return f"“Other options: {name}={value}”"


def row_name(row: int) -> str:
    """Name a row that the API counts from 0."""
    return f"row {row + 1:,} below the header"


def typeable_time(text: str) -> str:
    """Write a time in UTC as a field takes it, with no more digits than it needs."""
    return re.sub(r"( 00:00)?:00$", "", re.sub(r"Z$|\+00:00$", "", text).replace("T", " "))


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
