"""A table of coefficients, or a scorecard's table of points, as the short form of an equation."""

import math
import re
from collections.abc import Mapping
from typing import Any

from betahat_models.core.errors import listed, quote
from betahat_models.schema.features import MISSING_LEVEL
from betahat_models.tables import Column, Table, as_labels, cell_text
from betahat_models.terms.spelling import INTERCEPT, bad_equation

_TERMS = ("term", "variable", "parameter", "predictor", "feature", "name")
_ESTIMATES = ("estimate", "coefficient", "coef", "coef.", "beta", "value")
_CLASSES = ("class", "y.level")
_BIN = re.compile(r"[\[(]([^,]+),([^,]+)[\])]")


def short_form_of(table: Table, given: Mapping[str, Any]) -> dict[str, Any]:
    """Join a table to the rest of its equation. What is `given` wins over what the table implies."""
    is_scorecard = all(table.find(name) is not None for name in ("feature", "bin", "points"))
    implied = _of_scorecard(table) if is_scorecard else _of_coefficients(table)
    for name, value in given.items():
        if value is not None:
            implied[name] = implied.get(name, {}) | dict(value) if isinstance(value, Mapping) else value
    return implied


def _column(table: Table, names: tuple[str, ...]) -> Column | None:
    return next((table.column(position) for name in names if (position := table.find(name)) is not None), None)


def _texts(table: Table, column: Column) -> list[str]:
    cells = column.verbatim()
    if blank := [row for row, cell in enumerate(cells) if cell is None or cell == ""]:
        raise table.error("invalid_equation", column.name, blank, "every row needs a name")
    return [cell_text(cell).strip() for cell in cells if cell is not None]


def _numbers(column: Column) -> list[Any]:
    """Read numbers, and leave any other cell as it is, to be refused by the name of its term."""
    pairs = zip(column.numbers().values.tolist(), column.verbatim(), strict=True)
    return [number if math.isfinite(number) else cell or "" for number, cell in pairs]


def _put(entries: dict[Any, Any], key: Any, value: Any, term: str) -> None:
    if key in entries:
        raise bad_equation(f"the term {quote(term)} is given twice")
    entries[key] = value


def _of_coefficients(table: Table) -> dict[str, Any]:
    estimates = _column(table, _ESTIMATES)
    terms = _column(table, _TERMS)
    if terms is None and estimates is not None and estimates.name != table.names[0]:
        terms = table.column(0)  # R and pandas write the names of rows under an empty heading.
    if terms is None or estimates is None:
        detail = "a table needs the columns term and estimate, or a scorecard's feature, bin and points"
        raise bad_equation(f"{detail}; this has {listed(table.names)}")
    of_class = _column(table, _CLASSES)
    labels = [] if of_class is None else of_class.verbatim()
    has_classes = len(set(labels)) > 1
    coefficients: dict[str, Any] = {}
    for row, (term, number) in enumerate(zip(_texts(table, terms), _numbers(estimates), strict=True)):
        if has_classes:
            _put(coefficients.setdefault(term, {}), labels[row], number, term)
        else:
            _put(coefficients, term, number, term)
    form: dict[str, Any] = {"coefficients": coefficients}
    if labels and not has_classes and labels[0] not in (None, ""):
        form["positive_class"] = labels[0]
    # R names a cut point by the grades on its two sides.
    if cuts := [term for term in coefficients if term.count("|") == 1 and "=" not in term]:
        form["cutpoints"] = [coefficients.pop(term) for term in cuts]
        form["classes"] = as_labels([cuts[0].split("|")[0], *(term.split("|")[1] for term in cuts)])
    return form


def _of_scorecard(table: Table) -> dict[str, Any]:
    """Read a table of points. It lists every bin and level, so it says what each feature is."""
    columns = {name: _column(table, (name,)) for name in ("feature", "bin", "points", "base_points", "takes_gaps")}
    features, bins, numbers, base, takes_gaps = columns.values()
    assert features is not None and bins is not None and numbers is not None
    points: dict[str, Any] = {} if base is None or not table.row_count else {INTERCEPT: _numbers(base)[0]}
    levels: dict[str, list[str]] = {}
    for_gaps = [0] * table.row_count if takes_gaps is None else takes_gaps.truths().values
    rows = zip(_texts(table, features), _texts(table, bins), _numbers(numbers), for_gaps, strict=True)
    for feature, name, number, is_for_gaps in rows:
        _put(points, f"{feature}={name}", number, f"{feature}={name}")
        if name != MISSING_LEVEL and is_for_gaps == 1:
            _put(points, f"{feature}={MISSING_LEVEL}", number, f"{feature}={MISSING_LEVEL}")
        if name != MISSING_LEVEL:
            levels.setdefault(feature, []).append(name)
    texts = {feature: names for feature, names in levels.items() if not all(map(_BIN.fullmatch, names))}
    truths = [feature for feature, names in texts.items() if sorted(names) == ["false", "true"]]
    for feature in truths:  # As bins, they take any spelling of a truth.
        del texts[feature]
        points[f"{feature}=(-inf, 1)"] = points.pop(f"{feature}=false")
        points[f"{feature}=[1, inf)"] = points.pop(f"{feature}=true")
    return {"points": points, "features": list(levels), "levels": texts, "types": dict.fromkeys(truths, "boolean")}
