"""A number as steps: an indicator of each of its bins, and one of its gaps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.container import Array, Fields, require
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import Notice, OptionError, quote
from betahat_models.options import FitOptions
from betahat_models.schema.columns import LARGEST, column_and_cell
from betahat_models.schema.features import FILLED, MISSING_LEVEL, Feature
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.binning import SLICES, bins_of, learn_bins, tally
from betahat_models.terms.levels import Indicators
from betahat_models.terms.numbers import named_numbers
from betahat_models.terms.spelling import days_of
from betahat_models.terms.term import Inputs, Request, Stored, Symbols, Term, TrainingRows, WeightedRows

MOST_EDGES = 1_000


class Steps(Indicators):
    """Each bin holds its lower edge. Where training had no gap, one is filled with the median, as for a line."""

    kind = "steps"
    fields: ClassVar[Fields] = {"edges": Array(low=-LARGEST, high=LARGEST), "shares": Array(low=0, high=1)}
    option = "binned"

    def __init__(self, schema: Schema, index: int, edges: Floats, shares: Floats, is_chosen: bool = False) -> None:
        self.edges = edges
        self.has_gaps = len(shares) > len(edges) + 1
        self.is_chosen = is_chosen
        super().__init__(schema, index, shares)

    @classmethod
    def is_asked_for(cls, options: FitOptions) -> bool:
        return options.binned is not None or options.bin_edges is not None

    @classmethod
    def requested(
        cls, table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions, earlier: Sequence[Request]
    ) -> list[Request]:
        given = _given_edges(table, schema, options.bin_edges or {})
        if options.binned == "all":
            indices = [index for index, feature in enumerate(schema.numbers) if feature.type != "boolean"]
        else:
            indices = named_numbers(table, schema, options.binned, "binned", ("number", "date"))
        learnt = [Request(cls, (index,), SLICES, 1) for index in indices if index not in given]
        return learnt + [Request(cls, (index,), len(edges) + 1, 1, given=edges) for index, edges in given.items()]

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        given = {request.inputs[0]: np.array(request.given) for request in requests if request.given}
        chosen = [request.inputs[0] for request in requests if not request.given]
        bins = learn_bins(training, chosen) if chosen else {}
        if given:
            bins |= {
                index: (given[index], sums[:, 0]) for index, sums in zip(given, tally(training, given), strict=True)
            }
        return [cls(training.schema, index, *_occupied(*bins[index]), index not in given) for index in bins]

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        edges = stored.fields["edges"]
        shares = stored.fields["shares"]
        require(len(edges) <= MOST_EDGES and np.all(np.diff(edges) > 0), "a list of edges")
        require(len(shares) - len(edges) in (1, 2), "the shares of some bins")
        require(len(stored.inputs) == 1 and stored.inputs[0] < len(stored.schema.numbers), "the feature of some steps")
        return cls(stored.schema, stored.inputs[0], edges, shares)

    def groups(self, inputs: Inputs) -> Integers:
        bins = bins_of(inputs.values[:, self.inputs[0]], self.edges)
        if self.has_gaps and inputs.gaps is not None:
            bins[inputs.gaps[:, self.inputs[0]]] = self.width - 1
        return bins

    def group_names(self) -> Sequence[str]:
        edges = [_shown(self.schema.numbers[self.inputs[0]], edge) for edge in self.edges.tolist()]
        names = [f"[{low}, {high})" for low, high in pairwise(["-inf", *edges, "inf"])]
        return ["(" + names[0][1:], *names[1:]] + [MISSING_LEVEL] * self.has_gaps

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        table = self.table(coefficients)
        scores = ex.constant(table[0])
        if len(self.edges):
            scores = ex.Lookup(table, ex.Bin(symbols.values.columns(self.inputs), self.edges))
        # With one bin and no gaps, it still needs a row for each of the caller's.
        return ex.where(symbols.gaps.columns(self.inputs), table[-2] if self.has_gaps else scores, scores)

    def rises(self, index: int) -> Floats:
        return np.diff(np.eye(len(self.edges) + 1, self.width), axis=0)


def with_gap_bins(notices: Sequence[Notice], terms: Sequence[Term]) -> list[Notice]:
    """Correct what the schema says of gaps, where those are not filled but have a bin of their own."""
    names = {term.label for term in terms if isinstance(term, Steps) and term.has_gaps} if notices else ()
    return [
        replace(notice, message=notice.message.replace(FILLED, "put in the bin for gaps"))
        if notice.code == "imputed" and notice.column in names
        else notice
        for notice in notices
    ]


def _occupied(edges: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Join each bin that has no rows to its neighbour, and give the edges and the shares that are left."""
    has_rows = np.flatnonzero(weights[:-1])
    kept = has_rows if len(has_rows) else np.zeros(1, dtype=int)
    shares = np.append(weights[kept], weights[-1:][weights[-1:] > 0])
    return edges[kept[1:] - 1], shares / shares.sum()


def _shown(feature: Feature, edge: float) -> str:
    """Write an edge with all its digits, so that a reader puts each value in the bin that the model does."""
    if feature.type == "date" and abs(edge) < 1e9:
        return str(np.datetime64(round(edge * 86_400), "s")).removesuffix("T00:00:00")
    return repr(edge).removesuffix(".0")


def _given_edges(
    table: Table, schema: Schema, given: Mapping[str, Any] | Sequence[str]
) -> dict[int, tuple[float, ...]]:
    """Read `bin_edges`, by the index of each feature."""
    edges = {}
    for name, cells in (given if isinstance(given, Mapping) else _by_column(table, given)).items():
        (index,) = named_numbers(table, schema, [name], "bin_edges", ("number", "date"))
        feature = schema.numbers[index]
        values = [_edge(feature, cell) for cell in cells] if isinstance(cells, list | tuple | np.ndarray) else []
        is_rising = all(low < high for low, high in pairwise(values))
        edges[index] = tuple(value for value in values if abs(value) <= LARGEST)  # The ends are open in any case.
        if not is_rising or not 0 < len(edges[index]) <= MOST_EDGES:
            detail = f"the bin_edges of {quote(name)} must be a list of 1 to {MOST_EDGES:,} values in rising order"
            raise OptionError("invalid_option", detail)
    return edges


def _by_column(table: Table, items: Sequence[str]) -> dict[str, list[str]]:
    """Gather a list such as `age=25,40,60,income=1000`, which a query cuts at every comma."""
    cells: dict[str, list[str]] = {}
    name = None
    for item in items:
        named, cell = column_and_cell(table, item, "bin_edges")
        if (name := named or name) is None:
            detail = f"bin_edges starts with a column, as in age=25,40,60, and not with {quote(item)}"
            raise OptionError("invalid_option", detail)
        cells.setdefault(name, []).extend(cell.split(","))
    return cells


def _edge(feature: Feature, cell: Any) -> float:
    try:
        return days_of(cell) if feature.type == "date" and isinstance(cell, str) else float(cell)
    except (TypeError, ValueError, OverflowError):
        wanted = "a date such as 2026-03-01" if feature.type == "date" else "a number"
        detail = f"the bin_edges of {quote(feature.name)} have {quote(cell)}, which is not {wanted}"
        raise OptionError("invalid_option", detail) from None
