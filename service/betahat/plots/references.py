"""What a report's coefficients are measured against: a class, and a level or a bin of each feature that has those."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from betahat.plots.names import labels
from betahat.plots.wording import class_names
from betahat_models.tables import cell_text

Document: TypeAlias = Mapping[str, Any]

_MOST_NAMED = 12
_LONGEST = 60


def reference_class(report: Document) -> str | None:
    """Name the class that the odds are against, if there is one."""
    texts = list(map(cell_text, report["classes"] or ()))
    if report["reference_class"] is not None:
        return class_names(report, _LONGEST)[texts.index(cell_text(report["reference_class"]))]
    if report["positive_class"] is not None and {entry["class"] for entry in report["coefficients"]} == {
        report["positive_class"]
    }:
        return class_names(report, _LONGEST)[1 - texts.index(cell_text(report["positive_class"]))]
    return None


def reference_terms(report: Document) -> dict[str, str]:
    """Name the term of each reference level, by the term before which, or in whose place, a table shows it."""
    references = report.get("reference_levels") or {}
    terms = [entry["term"] for entry in report["coefficients"]]
    listed = set(terms)
    named = {name: f"{name}={level}" for name, level in references.items()}
    return {
        named[name] if named[name] in listed else own[0]: named[name] for name, own in _by_feature(terms, named).items()
    }


def effect_origins(report: Document) -> str:
    """Name the level of each feature from which its marginal effects are measured, which is the one that has none."""
    effects = [entry["term"] for entry in report.get("effects") or ()]
    features = _by_feature(effects, _grouped(report))
    origins = {name: f"{name}={level}" for name, level in (report.get("reference_levels") or {}).items()}
    for name, terms in _by_feature([entry["term"] for entry in report["coefficients"]], features).items():
        if name not in origins or origins[name] in features[name]:
            origins[name] = next((term for term in terms if term not in features[name]), name)
    return _listed([origins[name] for name in features if name in origins])


def references_in_words(report: Document) -> str:
    """Say what the coefficients are measured against."""
    sentences = []
    if report["reference_class"] is not None:
        sentences.append(f"Each class is measured against the reference class, {reference_class(report)}.")
    elif (against := reference_class(report)) is not None:
        positive = next(name for name in class_names(report, _LONGEST) if name != against)
        sentences.append(f"A coefficient above 0 makes {positive} more likely, against {against}.")
    elif report.get("cutpoints"):
        lowest, *_, highest = class_names(report, _LONGEST)
        sentences.append(f"The grades rise from {lowest} to {highest}.")
    elif report["classes"]:
        has_ratios = any(name.endswith("_ratio") for entry in report["coefficients"][:1] for name in entry)
        sentences.append(
            "Each class is measured against all the others."
            if has_ratios
            else "No class is the reference, so only the differences between the classes' coefficients mean anything."
        )
    references = report.get("reference_levels") or {}
    if references:
        sentences.append("A level or a bin is measured against the one that is marked as its feature's reference.")
    if others := [name for name in _grouped(report) if name not in references]:
        sentences.append(
            f"There is no reference in {_listed(others)}: every level has its own coefficient, so compare two levels "
            "by the difference of their coefficients, or by the quotient of any ratios."
        )
    return " ".join(sentences)


def _grouped(report: Document) -> list[str]:
    """List the features that enter by their levels or bins."""
    binned = report.get("bin_edges") or {}
    return [each["name"] for each in report["features"] if each["type"] == "text" or each["name"] in binned]


def _by_feature(terms: list[str], features: Collection[str]) -> dict[str, list[str]]:
    """Gather the terms such as `race=black` under their features, whose names may have an equals sign too."""
    known = set(features)
    gathered: dict[str, list[str]] = {}
    for term in terms:
        name = term
        while name := name.rpartition("=")[0]:
            if name in known:
                gathered.setdefault(name, []).append(term)
                break
    return gathered


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    shown = ", ".join(f"“{name}”" for name in labels(names[:_MOST_NAMED], _LONGEST).values())
    return shown + f" and {more:,} more" * (more > 0)
