"""A report's tables as rounded text, which the printable report, the console and the terminal all show."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeAlias

from betahat.plots.names import labels
from betahat.plots.references import effect_origins, reference_class, reference_terms
from betahat.plots.wording import METRICS, class_names
from betahat.rounding import decimals, ece_words, figure, interval, p_value, percent, rate, ratio, ratio_interval, span
from betahat_models.core.errors import counted
from betahat_models.evaluation.summary import fit_of
from betahat_models.tables import cell_text

Document: TypeAlias = Mapping[str, Any]

_SHORT_NAME, _LONGEST_NAME = 30, 200
_SHARES = ("ece", "accuracy")
_RATIOS = {"observed_over_expected": "Observed over expected", "slope": "Calibration slope"}
_ASSUMPTIONS = {
    "proportional_odds": "The model gives a feature one odds ratio at every cut.",
    "proportional_hazards": "The model gives a feature one hazard ratio at all times.",
}


@dataclass(frozen=True)
class Table:
    caption: str
    rows: Sequence[Mapping[str, str]]
    """Each has the same keys, which head the columns."""
    words: int = 1
    """How many of the first columns hold words. The rest hold numbers."""
    left_out: int = 0
    about: str = ""

    @property
    def has_long_names(self) -> bool:
        return any(len(next(iter(row.values()))) > _SHORT_NAME for row in self.rows)


def coefficient_tables(report: Document, most: int, deviations: Mapping[str, float] | None = None) -> Iterator[Table]:
    """Make a table for each score. `deviations` adds the coefficients of those terms for one standard deviation."""
    reference = report["reference_class"]
    entries = [entry for entry in report["coefficients"] if reference is None or entry["class"] != reference]
    is_tested = fit_of(report)["test"] is not None
    ratios = dict.fromkeys(name for entry in entries[:most] for name in entry if name.endswith("_ratio"))
    references = reference_terms(report)
    terms = labels([*(entry["term"] for entry in entries[:most]), *islice(references.values(), most)], _LONGEST_NAME)

    def row(entry: Document) -> dict[str, str]:
        term, estimate = entry["term"], entry["estimate"]
        cells = {
            "Term": terms[term],
            "Estimate": "dropped" if entry.get("dropped") else figure(estimate, 4),
        }
        if deviations:
            cells["For one standard deviation"] = figure(estimate * deviations[term]) if term in deviations else ""
        if is_tested:
            cells |= _errors(report, entry) | {"P-value": p_value(entry["p_value"])}
        for name in ratios:
            cells[_heading(name)] = ratio(entry.get(name))
            if is_tested:
                cells["Its interval"] = ratio_interval(entry.get(f"{name}_interval"))
        return cells

    def with_references(group: Iterable[Document]) -> Iterator[dict[str, str]]:
        for entry in group:
            cells = row(entry)
            if (term := references.get(entry["term"])) is not None:
                yield dict.fromkeys(cells, "") | {"Term": terms[term], "Estimate": "reference"}
            if term != entry["term"]:
                yield cells

    names = dict(zip(map(cell_text, report["classes"] or ()), class_names(report, 60), strict=True))
    for name, group in groupby(entries[:most], key=lambda entry: entry["class"]):
        rows = list(with_references(group))
        is_last = len(entries) > most and name == entries[most - 1]["class"]
        caption = "All coefficients" if name is None else f"Coefficients for {names.get(cell_text(name), name)}"
        if name is not None and (against := reference_class(report)) is not None:
            caption += f" against {against}"
        yield Table(caption, rows, left_out=(len(entries) - most) * is_last)


def further_tables(report: Document, most: int) -> list[Table]:
    """Make those that a modeller reads after the coefficients, as far as the report has them."""
    tables = [_cut_points(report, most), _feature_tests(report, most), _effects(report, most)]
    tables += [_assumption(report, name, most) for name in _ASSUMPTIONS]
    return [table for table in (*tables, _optimism(report)) if table.rows]


def _heading(field: str) -> str:
    return field.replace("_", " ").capitalize()


def _errors(report: Document, entry: Document) -> dict[str, str]:
    level = percent(report["fit"]["coverage"], 6)
    return {"Standard error": figure(entry["std_error"]), f"{level} interval": interval(entry["interval"])}


def _test(entry: Document) -> dict[str, str]:
    return {"χ²": figure(entry["statistic"], 4), "df": figure(entry["df"]), "P-value": p_value(entry["p_value"])}


def _table(
    caption: str,
    about: str,
    entries: Sequence[Document],
    key: str,
    cells: Callable[[Document], dict[str, str]],
    most: int,
) -> Table:
    """Make a row of each entry, which is named by its `key`, and by its class if they have several."""
    by_class = len({repr(entry.get("class")) for entry in entries}) > 1
    names = labels((entry[key] for entry in entries[:most]), _LONGEST_NAME)
    classes = labels((cell_text(entry.get("class", "")) for entry in entries[:most]), 60)
    rows = [
        {_heading(key): names[entry[key]]}
        | ({"Class": classes[cell_text(entry.get("class", ""))]} if by_class else {})
        | cells(entry)
        for entry in entries[:most]
    ]
    return Table(caption, rows, 1 + by_class, len(entries) - len(rows), about)


def _cut_points(report: Document, most: int) -> Table:
    cuts = report.get("cutpoints") or []
    errors = report.get("cutpoint_std_errors") or [None] * len(cuts)
    grades = list(map(cell_text, report["classes"] or ()))
    entries = [
        {"between": f"{lower} | {upper}", "estimate": cut, "std_error": error}
        for lower, upper, cut, error in zip(grades, grades[1:], cuts, errors, strict=False)
    ]

    def cells(entry: Document) -> dict[str, str]:
        error = {} if errors[0] is None else {"Standard error": figure(entry["std_error"])}
        return {"Estimate": figure(entry["estimate"], 4)} | error

    about = "The log odds of lying below a cut are its estimate less the score."
    return _table("Cut points", about, entries, "between", cells, most)


def _feature_tests(report: Document, most: int) -> Table:
    about = "Each is a Wald test of all the terms of one feature, given the others."
    return _table("Tests of features", about, report.get("feature_tests") or [], "feature", _test, most)


def _effects(report: Document, most: int) -> Table:
    entries = report.get("effects") or []
    has_errors = any(entry["std_error"] is not None for entry in entries)

    def cells(entry: Document) -> dict[str, str]:
        return {"Effect": figure(entry["estimate"], 4)} | (_errors(report, entry) if has_errors else {})

    what = "the prediction"
    if report["positive_class"] in (classes := report["classes"] or []):
        what = f"the probability of {class_names(report)[classes.index(report['positive_class'])]}"
    elif classes:
        what = "each class's probability"
    about = f"The mean change in {what}, for one unit of a number"
    about += f", or for a level against {origins}." if (origins := effect_origins(report)) else "."
    return _table("Average marginal effects", about, entries, "term", cells, most)


def _assumption(report: Document, name: str, most: int) -> Table:
    check = report.get(name)
    entries = [{"feature": "All together", **check}, *check["features"]] if check else []

    def cells(entry: Document) -> dict[str, str]:
        return _test(entry) | {"Finding": {True: "violated", False: "none", None: ""}[entry.get("violated")]}

    about = f"{_ASSUMPTIONS[name]} That is violated where the departure is beyond chance, and large enough to matter."
    return _table(f"Check of {name.replace('_', ' ')}", about, entries, "feature", cells, most)


def _optimism(report: Document) -> Table:
    corrected = report["metrics"].get("optimism_corrected") or {"resamples": 0, "optimism": {}}
    rows = []
    for name in (name for name in corrected if name not in ("resamples", "optimism")):
        title, shown, _ = METRICS.get(name) or (_heading(name), decimals, "")
        rows.append(
            {
                "Metric": title,
                "Optimism": figure(corrected["optimism"].get(name), 2),
                "Corrected": shown(corrected[name]),
            }
        )
    about = f"The training figures, less how much they flatter a fit in {counted(corrected['resamples'], 'resample')}."
    return Table("Corrected by the bootstrap", rows, about=about)


def repair_table(repair: Document) -> Table:
    """Set the figures from before a repair beside those from after it, which are of the same rows."""
    before, after = repair["before"], repair["after"]
    rows = [
        {"Metric": METRICS[name].title, "Before": _metric(name, before[name]), "After": _metric(name, after[name])}
        | {"Change": _change(name, None if None in (before[name], after[name]) else after[name] - before[name])}
        for name in ("ece", "log_loss", "brier")
    ]
    about = f"Both are of the same {counted(after['row_count'], 'row')}"
    about += ", each repaired by a calibrator that had not seen it" * (repair["method"] != "none")
    return Table("Before and after the repair", rows, about=f"{about}. Lower is better.")


def comparison_tables(comparison: Document) -> Iterator[Table]:
    """Make a table for each later version of a comparison, or of one of its subgroups, against the first."""
    first, *others = comparison["models"]
    count = len(first["metrics"])
    for index, other in enumerate(others):
        earlier, later = (f"{each['model']}:{each['version']}" for each in (first, other))
        later += " again" * (later == earlier)
        rows = []
        for entry in comparison["differences"][index * count : (index + 1) * count]:
            name = entry["metric"]
            title = METRICS[name].title if name in METRICS else _heading(name)
            lower, upper = entry["interval"] or (0, 0)
            favoured = later if (lower > 0) == entry["higher_is_better"] else earlier
            rows.append(
                {
                    "Metric": title + " (primary)" * (name == comparison["primary_metric"]),
                    "Favours": "" if lower <= 0 <= upper else favoured,
                    earlier: _metric(name, first["metrics"][name]),
                    later: _metric(name, other["metrics"][name]),
                    "Difference": _change(name, entry["estimate"]),
                    "95% interval": span(entry["interval"], partial(_change, name)).replace(" points to", " to"),
                    "P-value": p_value(entry["p_value"]),
                }
            )
        yield Table(f"{later} against {earlier}", rows, words=2)


def _metric(name: str, value: float | None) -> str:
    return rate(value) if name in _SHARES else figure(value, 4)


def _change(name: str, change: float | None) -> str:
    if change is None or name not in _SHARES:
        return figure(change, 2, signed=True)
    return f"{figure(100 * change, 2, signed=True)} points"


def measured_figures(measured: Document) -> list[tuple[str, str]]:
    """Name and round the figures of an answer of /calibration or /evaluate, or of one of its subgroups."""
    calibration = measured.get("calibration") or measured
    figures = [("Calibration error", ece_words(calibration)[0])] if "ece" in calibration else []
    figures += [
        (each.title, each.shown(measured[name])) for name, each in METRICS.items() if name in measured and name != "ece"
    ]
    figures += [(words, decimals(measured[name], 2)) for name, words in _RATIOS.items() if name in measured]
    held = measured.get("coverage", ())
    return figures + [(f"Inside the {percent(level['nominal'])} interval", rate(level["observed"])) for level in held]


def segment_tables(measured: Document, most: int) -> list[Table]:
    """Make a table of the subgroups of such an answer, if it has any."""
    groups = measured.get("subgroups") or []
    texts = ["(missing)" if group["group"] is None else cell_text(group["group"]) for group in groups[:most]]
    names = labels(texts, _LONGEST_NAME)
    headings = dict.fromkeys((name for name, _ in measured_figures(measured)), "")
    rows = []
    for text, group in zip(texts, groups, strict=False):
        verdict = {"Verdict": group["verdict"].partition(": ")[0]} if "verdict" in group else {}
        figures = {name: value for name, value in measured_figures(group) if name in headings}
        rows.append({"Segment": names[text], **verdict, "Rows": figure(group["row_count"])} | headings | figures)
    return [Table("By segment", rows, 1 + ("verdict" in measured), len(groups) - len(rows))] if rows else []


def calibration_tables(calibration: Document, most: int) -> list[Table]:
    """Make those that only some families have: of totals by tenths, and of each cut between grades."""
    tenths = [
        {"Predicted": interval([tenth["lower"], tenth["upper"]]), "Rows": figure(tenth["count"])}
        | {"Expected": figure(tenth["expected"], 4), "Observed": figure(tenth["observed"], 4)}
        | {"Observed over expected": decimals(tenth["observed_over_expected"])}
        | {"95% limits": interval(tenth["observed_over_expected_interval"])}
        for tenth in (calibration.get("tenths") or [])[:most]
    ]
    grades = labels((cell_text(cut["class"]) for cut in calibration.get("cuts") or []), 60)
    cuts = [
        {"At most": grades[cell_text(cut["class"])], "Predicted": rate(cut["predicted"])}
        | {"Observed": rate(cut["observed"]), "ECE": rate(cut["ece"]), "95% interval": span(cut["ece_interval"], rate)}
        | {"P-value": p_value(cut["p_value"])}
        for cut in (calibration.get("cuts") or [])[:most]
    ]
    tables = Table("Totals by tenths of the prediction", tenths), Table("Calibration at each cut", cuts)
    return [table for table in tables if table.rows]
