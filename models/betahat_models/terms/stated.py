"""The design of an equation that is stated term by term, with no rows to learn from.

Every column is kept, and one that the equation does not name has the coefficient 0, as a reference level does.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, product

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.errors import listed, quote
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import MISSING_LEVEL, OTHER_LEVEL, Feature, FeatureType
from betahat_models.schema.roles import Offset
from betahat_models.schema.schema import Schema
from betahat_models.tables import Cell, cell_text
from betahat_models.tables.marks import GapMark
from betahat_models.terms.design import Design
from betahat_models.terms.interactions import Factor, Interaction, check_size
from betahat_models.terms.levels import Levels
from betahat_models.terms.logarithms import Logarithm
from betahat_models.terms.numbers import Numbers
from betahat_models.terms.spelling import Part, Spelling, bad_equation, number_or_day
from betahat_models.terms.steps import MOST_EDGES, Steps
from betahat_models.terms.term import Term

NO_FILL = 1.0
"""Stands where a gap is refused or has its own bin, and so is never scored by its fill. It has a logarithm."""
_SHAPES = {"value": "a line", "truth": "a line", "logarithm": "its logarithm", "bin": "bins"}


@dataclass(frozen=True)
class Columns:
    """What an equation says of its columns, beside their coefficients."""

    names: Sequence[str] | None
    """All of them in order, if they are listed."""
    levels: Mapping[str, Sequence[str]]
    types: Mapping[str, FeatureType]
    fills: Mapping[str, Cell]
    missing_values: Mapping[str, Sequence[GapMark]]
    offsets: tuple[Offset, ...]


@dataclass(frozen=True)
class _Stated:
    """One feature, with the way in which it enters."""

    feature: Feature
    shape: str
    fill: float
    """A number's value in a gap."""
    edges: Floats
    groups: dict[object, list[int]]
    """For each `Part.which`, the columns of its factor that take the coefficient. Those of a fill include the gaps'."""

    def main_term(self, schema: Schema, index: int) -> Term:
        if self.shape == "levels":
            return Levels(schema, index, np.zeros(len(self.feature.level_names)))
        if self.shape == "bins":
            return Steps(schema, index, self.edges, np.zeros(len(self.edges) + 1 + self.feature.has_gaps))
        return Logarithm(schema, index, 1.0)


def stated_design(terms: Sequence[str], estimates: Floats, columns: Columns) -> tuple[Design, Floats]:
    """Make the design that has these terms, and lay their `estimates` (terms, k) out as its coefficients (k, d)."""
    parts = _read(terms, columns)
    by_feature: dict[str, list[Part]] = {name: [] for name in columns.names or ()}
    for part in (part for of_term in parts for part in of_term):
        by_feature.setdefault(part.feature, []).append(part)
    _check_declared(by_feature, columns)
    stated = {name: _stated(name, of_feature, columns) for name, of_feature in by_feature.items()}
    schema = Schema(tuple(each.feature for each in stated.values()), offsets=columns.offsets)
    indices = {feature.name: index for index, feature in enumerate(schema.indexed)}
    mains = _main_terms(schema, [stated[name] for name in indices])
    pairs = _interactions(parts, indices, mains)
    *starts, width = accumulate((term.width for term in [*mains, *pairs.values()]), initial=1)
    owners = np.concatenate([[-1], *(term.owners for term in mains)])
    firsts = dict(zip(*np.unique(owners, return_index=True), strict=True))
    pair_starts = dict(zip(pairs, starts[len(mains) :], strict=True))

    def columns_of(term: str, of_term: tuple[Part, ...]) -> list[int]:
        groups = {indices[part.feature]: stated[part.feature].groups[part.which] for part in of_term}
        if len(groups) < 2:
            return [firsts[index] + column for index, taken in groups.items() for column in taken] or [0]
        pair = pairs[frozenset(groups)]
        first, second = (groups[index] for index in pair.inputs)
        step = pair.first.term.width
        if max(first) >= step or max(second) >= pair.second.term.width:
            raise bad_equation(f"the term {quote(term)} multiplies a number's gaps; an interaction takes its fill")
        return [pair_starts[frozenset(groups)] + one + step * other for one, other in product(first, second)]

    coefficients = np.zeros((width, estimates.shape[1]))
    for term, of_term, estimate in zip(terms, parts, estimates, strict=True):
        coefficients[columns_of(term, of_term)] += estimate
    fill = np.array([stated[feature.name].fill for feature in schema.numbers], dtype=float)
    shares = tuple(np.zeros(len(text.level_names)) for text in schema.texts)
    kept = np.ones(width - 1, dtype=bool)
    design = Design(schema, True, (*mains, *pairs.values()), kept, fill, shares, np.eye(1, width)[0])
    return design, coefficients.T.copy()


def _read(terms: Sequence[str], columns: Columns) -> list[tuple[Part, ...]]:
    """Read each term's parts, and refuse one that another spelling has already given."""
    declared = {*columns.levels, *columns.types, *columns.fills, *columns.missing_values}
    spelling = Spelling(set(columns.names or declared), columns.levels, is_closed=columns.names is not None)
    parts = list(map(spelling.parts, terms))
    seen: dict[frozenset[object], str] = {}
    for term, of_term in zip(terms, parts, strict=True):
        key = frozenset((part.feature, part.which or _SHAPES.get(part.form)) for part in of_term)
        if key in seen:
            again = "" if seen[key] == term else f", also as {quote(seen[key])}"
            raise bad_equation(f"the term {quote(term)} is given twice{again}")
        seen[key] = term
    return parts


def _check_declared(by_feature: Mapping[str, Sequence[Part]], columns: Columns) -> None:
    """Refuse what is said of a column that is no feature, and a level that was taken for a column of its own."""
    known = {*by_feature, *(offset.name for offset in columns.offsets)}
    for option in ("levels", "types", "fills", "missing_values"):
        for name in getattr(columns, option):
            if name not in (known if option == "missing_values" else by_feature):
                lack = "no term uses" if columns.names is None else "is not in features"
                raise bad_equation(f"{option} names {quote(name)}, which {lack}")
    for text, levels in columns.levels.items() if columns.names is None else ():
        unnamed = set(levels) - {part.which for part in by_feature[text]}
        for name in by_feature if len(unnamed) > 1 else ():
            if name.startswith(text) and name not in columns.levels and name not in columns.types:
                raise bad_equation(
                    f"the term {quote(name)} looks like a level that is not listed: those of {quote(text)} are "
                    f"{listed(levels)}; if it is a column, list the columns in features"
                )


def _stated(name: str, parts: Sequence[Part], columns: Columns) -> _Stated:
    marks = tuple(columns.missing_values.get(name, ()))
    fill = columns.fills.get(name)
    has_gaps = any(part.form == "gap" for part in parts)
    takes_gaps = has_gaps or fill is not None
    if name in columns.levels:
        has_other = OTHER_LEVEL in (*columns.levels[name], *(part.which for part in parts))
        levels = tuple(level for level in columns.levels[name] if level != OTHER_LEVEL) + (OTHER_LEVEL,) * has_other
        feature = Feature(name, "text", takes_gaps, 0, 0, levels, marks, is_stated=True, takes_gaps=takes_gaps)
        groups: dict[object, list[int]] = {level: [at] for at, level in enumerate(levels)}
        if fill is not None:
            if (filled := cell_text(fill).strip()) not in groups:
                raise bad_equation(
                    f"the fill of {quote(name)}, {quote(fill)}, is not among its levels {listed(levels)}"
                )
            groups[filled].append(len(levels))
        return _Stated(feature, "levels", 0.0, np.empty(0), groups | {MISSING_LEVEL: [len(levels)]})

    shape, *others = sorted({_SHAPES[part.form] for part in parts if part.form != "gap"}) or ["a line"]
    if others:
        raise bad_equation(f"{quote(name)} enters both as {shape} and as {others[0]}; send one of them as a column")
    kind: FeatureType = "boolean" if any(part.form == "truth" for part in parts) else "number"
    kind = columns.types.get(name, "date" if any(part.is_date for part in parts) else kind)
    feature = Feature(name, kind, has_gaps, -LARGEST, LARGEST, (), marks, is_stated=True, takes_gaps=takes_gaps)
    value = _fill_value(name, fill, shape)
    if shape != "bins":
        if has_gaps and fill is None:
            detail = f"the term {quote(f'{name}={MISSING_LEVEL}')} is added to what a gap is filled with"
            raise bad_equation(f"{detail}; give that value of {quote(name)} in fills")
        return _Stated(feature, shape, value, np.empty(0), {None: [0], MISSING_LEVEL: [1]})
    edges, groups = _bins(name, {part.which for part in parts if part.form == "bin"})
    for ends, taken in groups.items() if has_gaps and fill is not None else ():
        taken += [len(edges) + 1] * (ends[0] <= value < ends[1])  # type: ignore[index]
    return _Stated(feature, shape, value, edges, groups | {MISSING_LEVEL: [len(edges) + 1]})


def _fill_value(name: str, fill: Cell | None, shape: str) -> float:
    if fill is None:
        return NO_FILL
    text = cell_text(fill)
    try:
        value = number_or_day({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        value = math.nan
    if not abs(value) <= LARGEST:
        raise bad_equation(f"the fill of {quote(name)} must be a finite number, not {quote(fill)}")
    if shape == _SHAPES["logarithm"] and value <= 0:
        raise bad_equation(f"the fill of {quote(name)} is {value:g}, which has no logarithm")
    return value


def _bins(name: str, bins: set[tuple[float, float]]) -> tuple[Floats, dict[object, list[int]]]:
    """Find the edges of some bins, and the index of each among all that those make."""
    ends = sorted({end for pair in bins for end in pair} | {-math.inf, math.inf})
    edges = np.array(ends[1:-1])
    if len(edges) > MOST_EDGES or np.any(np.abs(edges) > LARGEST):
        raise bad_equation(f"the bins of {quote(name)} may have {MOST_EDGES:,} edges, each of at most {LARGEST:g}")
    positions = {end: position for position, end in enumerate(ends)}
    for low, high in sorted(bins):
        if (inside := ends[positions[low] + 1]) != high:
            raise bad_equation(f"the bins of {quote(name)} overlap at {inside:g}")
    return edges, {pair: [positions[pair[0]]] for pair in bins}


def _main_terms(schema: Schema, stated: Sequence[_Stated]) -> list[Term]:
    """Make each feature's term, the dense ones first, as a fit has them."""
    terms: list[Term] = []
    for is_line, group in groupby(range(len(stated)), lambda index: stated[index].shape == _SHAPES["value"]):
        run = list(group)
        if is_line:
            terms.append(Numbers(schema, range(run[0], run[-1] + 1)))
        else:
            terms += [stated[index].main_term(schema, index) for index in run]
    return sorted(terms, key=lambda term: term.is_sparse)


def _interactions(
    parts: Sequence[tuple[Part, ...]], indices: Mapping[str, int], mains: Sequence[Term]
) -> dict[frozenset[int], Interaction]:
    main_of = {index: term for term in mains for index in term.inputs}
    pairs: dict[frozenset[int], list[Term]] = {}
    for inputs in ([indices[part.feature] for part in of_term] for of_term in parts if len(of_term) == 2):
        if frozenset(inputs) not in pairs:
            pairs[frozenset(inputs)] = [main_of[index].factor(index) for index in inputs]
    check_size([first.width * second.width for first, second in pairs.values()])
    return {
        key: Interaction(*(Factor(term, np.zeros(term.width), np.zeros(term.width)) for term in factors))
        for key, factors in pairs.items()
    }
