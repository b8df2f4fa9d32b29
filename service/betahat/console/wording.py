"""The console's words for what the API says in codes, and for its sizes and times."""

from collections.abc import Collection
from typing import Any, NamedTuple

from betahat.console.messages import options_named, reworded
from betahat.plots.wording import SOURCES
from betahat_models.core.errors import counted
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
    "idempotency_key_reused": "That form had been sent already. This one is fresh, so send it again.",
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
_TITLES = {"ids_made": "New ids", "imputed": "Gaps filled in", "recorded_unchanged": "Recorded without the changes"}
"""The titles of those warnings whose code does not read as one."""
ALARMS = {"miscalibrated": "miscalibrated", "never_calibrated": "miscalibrated", "drift": "drifted"}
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


def is_calibrator(report: dict[str, Any]) -> bool:
    """Tell whether a version takes another model's probabilities instead of features."""
    return family_of(report) is None


def title(report: dict[str, Any]) -> str:
    return "Calibrator" if (family := family_of(report)) is None else family.title


def rows_word(report: dict[str, Any], source: str) -> str:
    """Say what kind of rows a version was judged on. Their `source` is `cross_validation` for spans of time too."""
    return "out-of-time" if source != "training" and report["validation"].get("out_of_time") else SOURCES[source]


def verdict(report: dict[str, Any], codes: Collection[str] = ()) -> Verdict:
    """Split the verdict of a calibration, a monitor or a comparison. No good one stands beside a grave warning.

    `codes` are those of any other warnings on its page.
    """
    headline, _, reason = report["verdict"].partition(": ")
    codes = {*codes, *(warning["code"] for warning in report["warnings"])}
    if "better" in report:
        tone = {"better": "good", "no_difference": "plain"}.get(report["status"], "doubtful")
    elif any(warning["code"] in _FAILED for warning in report["warnings"]):
        tone = "bad"
    else:
        tone = next((tone for start, tone in _TONES.items() if headline.startswith(start)), "doubtful")
    if tone == "good" and codes & {*GRAVE, "too_few_outcomes"}:
        found = said(reason) if "status" in report else ""  # A calibration's reason is advice to rely on it.
        return Verdict(headline, f"{found} But a warning below puts that in doubt.".strip(), "doubtful")
    return Verdict(headline, said(reason), tone)


def receipt(counts: dict[str, Any]) -> Verdict:
    """Sum up what became of a file of outcomes. It is good only if every row is now on record as it was sent."""
    total, changed = counts["row_count"], counts["stored"] + counts["overwritten"]
    held = changed + counts["repeated"]
    if not total:
        return Verdict("No outcomes stored", "The file has a header and no rows.", "bad")
    if counts["repeated"] == total:
        return Verdict(f"{counted(total, 'outcome')} stored already", "Nothing was stored twice.", "plain")
    is_whole = held == total and not any(warning["code"] == "outcome_conflict" for warning in counts["warnings"])
    tone = "bad" if not held else "good" if is_whole else "doubtful"
    return Verdict(f"{changed:,} of {counted(total, 'outcome')} stored", "", tone)


def warning_title(code: str) -> str:
    return _TITLES.get(code, code.replace("_", " ").capitalize())


def warnings(*reports: dict[str, Any]) -> dict[str, list[str]]:
    """List each message once, reworded, under its code, the grave ones first. Leave out repeats of a verdict."""
    verdicts = [report.get("verdict", "") for report in reports]
    seen: set[str] = set()
    messages: dict[str, list[str]] = {}
    for warning in (warning for report in reports for warning in report["warnings"]):
        if warning["message"] not in seen and not any(warning["message"] in text for text in verdicts):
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
    return said(problem["detail"], *_blamed(problem), is_typed=is_typed)


def options_blamed(problem: dict[str, Any]) -> list[str]:
    """List the options that a refusal names, each of which may be a way out."""
    return options_named(problem["detail"], _blamed(problem))


def _blamed(problem: dict[str, Any]) -> list[str | None]:
    return [error["column"] for error in problem.get("errors", [])]


def job_name(job: dict[str, Any]) -> str:
    """Name a job: `The fit of churn`."""
    work = {"fit": "fit", "recalibrate": "recalibration"}.get(job["kind"], f"job {job['kind']}")
    return f"The {work} of {job['model'] or 'a model'}"


def sentence(text: str) -> str:
    """Write a message as a sentence. It may start with the name of an option, whose case must stay."""
    start = text.partition(" ")[0]
    text = text[:1].upper() + text[1:] if start.isalpha() else text
    return text if not text or text.endswith(".") else f"{text}."


def size(count: float) -> str:
    unit = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**unit:,.{int(unit > 0)}f}".removesuffix(".0") + " " + ("bytes", "KiB", "MiB", "GiB")[unit]
