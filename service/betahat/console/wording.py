"""The console's words for what the API says in codes, and for its sizes and times."""

from collections.abc import Collection
from typing import Any, NamedTuple

from betahat.console.messages import reworded
from betahat.plots.wording import SOURCES
from betahat_models.families.family import Family
from betahat_models.families.registry import matching

_READING = "Set how the file is read, under the upload, and choose it again."
_STALE = "while your page was open. This page shows how things stand now."
_ADVICE = {
    "unreadable": "Check that the file opens in a spreadsheet, save it as CSV or xlsx, and choose it again.",
    "unknown_format": "Choose a table: CSV, xlsx, JSON, Parquet, Arrow or NumPy.",
    "ambiguous_number": _READING,
    "ambiguous_date": _READING,
    "invalid_value": "Correct the value, and try again.",
    "missing_value": "Fill in the value, and try again.",
    "missing_feature": "The rows need every column that the model was fitted on.",
    "unauthenticated": "Check that you copied the whole key, or ask for a new one.",
    "forbidden": "Sign out, and sign in with a key that has this scope.",
    "foreign_origin": "Open the console at its own address, and do it again from there.",
    "route_not_found": "Check the address, or start from the list of models.",
    "model_not_found": "It may have been deleted. The list of models shows what is here.",
    "dataset_not_found": "Choose the file again on the first page.",
    "job_not_found": "If it succeeded, its model is in the list of models.",
    "alias_moved": f"Someone moved it {_STALE}",
    "shadow_changed": f"Someone changed it {_STALE}",
    "versions_changed": f"Someone added, deleted or released a version {_STALE}",
    "dataset_grown": f"Someone added rows {_STALE}",
    "incomplete_outcomes": "Say below which outcomes count, or send them again with a column of weights.",
    "incomparable_models": "Choose two versions that predict the same outcome.",
    "limit_exceeded": "Send less, or ask whoever runs the service to raise the limit.",
    "rate_limited": "Wait a minute, and try again.",
    "internal_error": "Tell whoever runs the service.",
}
TYPING = {
    "ambiguous_number": "Type it with a decimal point and no grouping, as in 1234.5.",
    "ambiguous_date": "Type it as year, month and day, as in 2024-03-31.",
}
"""The advice where the value was typed, and there is no file."""
_TONES = {
    "Calibrated": "good",
    "Close to what they claim": "good",
    "Steady": "good",
    "Wider than needed": "good",
    "Nothing to watch": "plain",
}
GRAVE = (
    "target_leak",
    "not_converged",
    "separation",
    "overfitting",
    "not_validated",
    "training_rows",
    "column_unusable",
)
"""Warnings that put the whole result in doubt."""
_FAILED = ("miscalibrated", "biased_mean", "never_calibrated")


class Verdict(NamedTuple):
    headline: str
    reason: str
    tone: str
    """`good`, `doubtful`, `bad` or `plain`. Whatever is not known to be good is doubtful."""


def family_of(report: dict[str, Any]) -> Family | None:
    """Find the family of a report or of a listed version. A calibrator has none."""
    name, loss = report["family"], report.get("loss")
    return next(iter(matching(name, loss, report.get("link")) or matching(name, loss)), None)


def title(report: dict[str, Any]) -> str:
    return "Calibrator" if (family := family_of(report)) is None else family.title


def rows_word(report: dict[str, Any], source: str) -> str:
    """Say what kind of rows a version was judged on. Their `source` is `cross_validation` for spans of time too."""
    return "out-of-time" if source != "training" and report["validation"].get("out_of_time") else SOURCES[source]


def verdict(report: dict[str, Any], codes: Collection[str] = ()) -> Verdict:
    """Split the verdict of a calibration or monitor report. It is doubtful beside a grave warning among `codes`."""
    headline, _, reason = report["verdict"].partition(": ")
    if any(warning["code"] in _FAILED for warning in report["warnings"]):
        return Verdict(headline, said(reason), "bad")
    tone = next((tone for start, tone in _TONES.items() if headline.startswith(start)), "doubtful")
    return Verdict(headline, said(reason), "doubtful" if any(code in codes for code in GRAVE) else tone)


def comparison_verdict(comparison: dict[str, Any]) -> Verdict:
    """Split the verdict of a comparison, whose tone is that of its status."""
    headline, _, reason = comparison["verdict"].partition(": ")
    tone = {"better": "good", "no_difference": "plain"}.get(comparison["status"], "doubtful")
    return Verdict(headline, said(reason), tone)


def warnings(*reports: dict[str, Any]) -> dict[str, list[str]]:
    """List each message once, reworded, under its code, the grave ones first. Leave out repeats of a verdict."""
    seen = {report.get("verdict") for report in reports}
    messages: dict[str, list[str]] = {}
    for warning in (warning for report in reports for warning in report["warnings"]):
        if warning["message"] not in seen:
            seen.add(warning["message"])
            messages.setdefault(warning["code"], []).append(said(warning["message"], warning.get("column")))
    return dict(sorted(messages.items(), key=lambda entry: entry[0] not in GRAVE))


def advice(problem: dict[str, Any]) -> str:
    otherwise = "Try again in a moment." if problem["status"] in (408, 503) else "Change that, and try again."
    return _ADVICE.get(problem["code"], otherwise)


def said(message: str, *columns: str | None, is_typed: bool = False) -> str:
    """Write any message of the API as a sentence in the console's words. It may be about `columns`."""
    return sentence(reworded(message, columns, is_typed))


def refusal(problem: dict[str, Any], is_typed: bool = False) -> str:
    """Write the cause of a refusal as a sentence in the console's words."""
    return said(problem["detail"], *(error["column"] for error in problem.get("errors", [])), is_typed=is_typed)


def sentence(text: str) -> str:
    """Write a message as a sentence. It may start with the name of an option, whose case must stay."""
    start = text.partition(" ")[0]
    text = text[:1].upper() + text[1:] if start.isalpha() else text
    return text if not text or text.endswith(".") else f"{text}."


def size(count: float) -> str:
    unit = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**unit:,.{int(unit > 0)}f}".removesuffix(".0") + " " + ("bytes", "KiB", "MiB", "GiB")[unit]
