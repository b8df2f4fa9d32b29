"""The interaction of two features: every product of a column of the one and a column of the other."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.container import Array, Fields, require
from betahat_models.core.dataset import Dataset
from betahat_models.core.declared import conflict
from betahat_models.core.errors import LimitError, OptionError, quote
from betahat_models.options import FitOptions
from betahat_models.schema.columns import LARGEST, position_of
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.spelling import bad_equation
from betahat_models.terms.term import (
    Effect,
    Entries,
    Inputs,
    Request,
    Stored,
    Symbols,
    Term,
    TrainingRows,
    WeightedRows,
    main_term,
)

_MOST_PAIRS = 1_000
_MOST_COLUMNS = 20_000
"""Of all the interactions of a model together."""


class Factor(NamedTuple):
    """One feature's columns, as its main term has them. A gap in a number is filled, and has no column here."""

    term: Term
    means: Floats
    origins: Floats
    """What is taken from the columns before they are multiplied."""

    def effect(self, coefficients: Floats) -> Effect:
        effect = self.term.effect(coefficients)
        at_origin = self.origins @ coefficients
        return lambda inputs: effect(inputs) - at_origin

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        return self.term.expression(symbols, coefficients) - self.origins @ coefficients

    def entries(self, inputs: Inputs) -> Entries:
        encoded = self.term.encode(inputs)
        return encoded if isinstance(encoded, Entries) else Entries.of(encoded - self.origins)


class Interaction(Term):
    """The products of two factors, in which the first one's column changes fastest, as in R.

    Under a penalty, numbers are multiplied about their means. The product of raw values would carry a multiple of each
    feature, so that shrinking it would depend on where a column has its 0. `linear_parts` restates it for the report.
    """

    kind = "interaction"
    fields: ClassVar[Fields] = dict.fromkeys(("means", "origins"), Array(low=-1e100, high=1e100, many=True))
    option = "interactions"
    is_main = False
    note = "In an interaction, a feature's own coefficient is its effect where the other's terms are 0."

    def __init__(self, first: Factor, second: Factor) -> None:
        self.first = first
        self.second = second
        self.means = first.means, second.means
        self.origins = first.origins, second.origins
        inputs = (*first.term.inputs, *second.term.inputs)
        super().__init__(first.term.schema, inputs, first.term.width * second.term.width)
        self.is_indicator = _products(first.term.is_indicator, second.term.is_indicator)
        self.is_sparse = first.term.is_sparse or second.term.is_sparse

    @classmethod
    def requested(
        cls, table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions, earlier: Sequence[Request]
    ) -> list[Request]:
        if options.searches_pairs:
            return []
        items = [options.interactions] if isinstance(options.interactions, str) else options.interactions
        assert items is not None
        if len(items) > _MOST_PAIRS:
            detail = f"there are {len(items):,} interactions, and the limit is {_MOST_PAIRS:,}"
            raise LimitError("limit_exceeded", detail)
        indices = {feature.name: index for index, feature in enumerate(schema.indexed)}
        requests: dict[frozenset[str], Request] = {}
        for names in _pairs(table, items):
            _check_pair(names, schema, indices)
            inputs = tuple(indices[name] for name in names)
            width, entries = np.prod([_size(schema, index, earlier) for index in inputs], axis=0).tolist()
            requests.setdefault(frozenset(names), Request(cls, inputs, width, entries))
        if (total := sum(request.width for request in requests.values())) > _MOST_COLUMNS:
            widest = max(requests.values(), key=lambda request: request.width)
            label = ":".join(schema.indexed[index].name for index in widest.inputs)
            detail = (
                f"the interactions would have {total:,} terms, {widest.width:,} of them in {quote(label)}, and the "
                f"limit is {_MOST_COLUMNS:,}; merge rare levels, or use fewer pairs"
            )
            raise LimitError("limit_exceeded", detail)
        return list(requests.values())

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        if not requests:
            return []
        options = training.options
        # Maximum likelihood is the same about any origin, and with no intercept a new origin would be another model.
        is_centred = options.intercept and (options.strength != 0 or options.hidden_units > 0)
        indices = sorted({index for request in requests for index in request.inputs})
        terms = [main_term(earlier, index).factor(index) for index in indices]
        factors = {
            index: Factor(term, means, means * (term.is_value & is_centred))
            for index, term, means in zip(indices, terms, _means(terms, training), strict=True)
        }
        return [cls(*(factors[index] for index in request.inputs)) for request in requests]

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        others = [term.width for term in earlier if isinstance(term, cls)]
        require(len(stored.inputs) == 2 and len(others) < _MOST_PAIRS, "the list of interactions")
        terms = [main_term(earlier, index).factor(index) for index in stored.inputs]
        widths = [term.width for term in terms]
        require(sum(others) + math.prod(widths) <= _MOST_COLUMNS, "the size of an interaction")
        require(all(list(map(len, arrays)) == widths for arrays in stored.fields.values()), "the shape of a factor")
        return cls(*map(Factor, terms, stored.fields["means"], stored.fields["origins"]))

    def names(self) -> list[str]:
        firsts = self.first.term.names()
        return [f"{first}:{second}" for second in self.second.term.names() for first in firsts]

    def scales(self, deviations: Floats) -> Floats:
        return _products(self.first.term.scales(deviations), self.second.term.scales(deviations))

    def wanted(self, present: Mask, penalised: bool, has_constant: bool) -> Mask:
        def of_factor(factor: Factor) -> Mask:
            # A level that every row has would only repeat the other feature.
            is_everywhere = factor.term.is_indicator & (factor.means > 1 - 1e-14)
            return factor.term.wanted(factor.means != 0, penalised, has_constant=True) & ~is_everywhere

        wanted: Mask = _products(of_factor(self.first), of_factor(self.second))
        # Maximum likelihood reports a pair of levels that no row has as dropped, where R has NA.
        return wanted & present if penalised else wanted

    def encode(self, inputs: Inputs) -> Floats | Entries:
        first = self.first.entries(inputs)
        second = self.second.entries(inputs)
        shape = (len(inputs.values), first.values.shape[1] * second.values.shape[1])
        values: Floats = (second.values[:, :, None] * first.values[:, None]).reshape(shape)
        if not self.is_sparse:
            return values
        indices = second.indices[:, :, None] * self.first.term.width + first.indices[:, None]
        return Entries(indices.reshape(shape), values)

    def _grid(self, coefficients: Floats) -> Floats:
        """Lay the coefficients out as (the second factor's columns, the first one's, k)."""
        return np.reshape(coefficients, (self.second.term.width, self.first.term.width, coefficients.shape[1]))

    def _narrow_first(self, coefficients: Floats) -> tuple[Factor, Factor, Floats]:
        """The factor with fewer columns, the other, and for each of those columns the coefficients of the other."""
        if self.second.term.width <= self.first.term.width:
            return self.second, self.first, self._grid(coefficients)
        return self.first, self.second, self._grid(coefficients).swapaxes(0, 1)

    def effect(self, coefficients: Floats) -> Effect:
        """Let both factors score as they do alone, so that an unseen level gives the average over the levels."""
        narrow, wide, grid = self._narrow_first(coefficients)
        columns_of = narrow.effect(np.eye(len(grid)))
        effects = list(map(wide.effect, grid))

        def effect(inputs: Inputs) -> Floats:
            columns = columns_of(inputs)
            return np.asarray(sum(columns[:, index, None] * each(inputs) for index, each in enumerate(effects)))

        return effect

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        narrow, wide, grid = self._narrow_first(coefficients)
        columns = narrow.expression(symbols, np.eye(len(grid)))
        products = [columns.columns([index]) * wide.expression(symbols, row) for index, row in enumerate(grid)]
        return ex.apply("add", *products)

    def _other_held(self, coefficients: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """The coefficients of each factor, where the other's columns are held at these values."""
        grid = self._grid(coefficients)
        return np.einsum("s,sfk->fk", second, grid), np.einsum("f,sfk->sk", first, grid)

    def contributions(self, inputs: Inputs, coefficients: Floats, means: Floats) -> Floats:
        """Shapley's values: each feature gets what it does at the other's average, and half of what is left."""
        total = self.effect(coefficients)(inputs) - means @ coefficients
        of_first, of_second = self._other_held(coefficients, *map(np.subtract, self.means, self.origins))
        lead = self.first.effect(of_first)(inputs) - self.second.effect(of_second)(inputs)
        return np.stack([(total + lead) / 2, (total - lead) / 2], axis=1)

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        """Give each feature half the variance of the product, taking the two to be independent."""
        narrow, wide, grid = self._narrow_first(coefficients)
        term = narrow.term
        is_share = term.is_indicator | (term.is_curve & ~term.is_value)
        spreads = np.where(is_share, narrow.means * (1 - narrow.means), term.scales(deviations) ** 2)
        return np.full(2, spreads @ [wide.term.variances(row, wide.means, deviations)[0] for row in grid] / 2)

    def linear_parts(self, coefficients: Floats, about_means: bool) -> Iterator[tuple[int | None, Floats]]:
        first, second = (each.means * about_means - each.origins for each in (self.first, self.second))
        of_first, of_second = self._other_held(coefficients, first, second)
        yield self.inputs[0], of_first
        yield self.inputs[1], of_second
        yield None, -self.first.origins @ of_first - (self.second.origins + second) @ of_second


def check_size(widths: Sequence[int]) -> None:
    """Refuse the interactions of an equation, if they are too many or have too many columns."""
    if len(widths) > _MOST_PAIRS or sum(widths) > _MOST_COLUMNS:
        detail = f"there are {len(widths):,} interactions with {sum(widths):,} terms"
        raise bad_equation(f"{detail}, and the limits are {_MOST_PAIRS:,} and {_MOST_COLUMNS:,}")


def _products(first: Floats, second: Floats) -> Floats:
    """A value for each of an interaction's columns, from one for each column of each factor."""
    return np.outer(second, first).ravel()


def _means(terms: Sequence[Term], training: TrainingRows) -> list[Floats]:
    """The mean of each column of each term. Values are summed about their medians, so that a constant's is exact."""
    fill = training.fill
    shifts = [term.is_value * (fill[term.inputs[0]] if term.is_value.any() else 0.0) for term in terms]

    def block_sums(block: WeightedRows) -> tuple[float, list[Floats]]:
        inputs = Inputs.of(block.features, fill)
        sums = []
        for term, shift in zip(terms, shifts, strict=True):
            indices, values = Factor(term, shift, shift).entries(inputs)
            sums.append(np.bincount(indices.ravel(), (values * block.weights[:, None]).ravel(), term.width))
        return block.weights.sum(), sums

    weight, sums = training.rows.reduce(block_sums)
    return [shift + total / weight for shift, total in zip(shifts, sums, strict=True)]


def _size(schema: Schema, index: int, earlier: Sequence[Request]) -> tuple[int, int]:
    """How many columns a feature has as a factor, and how many of them are not 0 in a row."""
    added = [request for request in earlier if request.inputs == (index,)]
    width = len(schema.indexed[index].level_names) if index >= len(schema.numbers) else 1
    return width + sum(request.width for request in added), 1 + sum(request.entries for request in added)


def _check_pair(names: tuple[str, str], schema: Schema, indices: dict[str, int]) -> None:
    label = quote(":".join(names))
    if names[0] == names[1]:
        raise conflict(f"the interaction {label} has one feature twice; splines gives a feature a curve")
    for name in names:
        if name not in indices:
            raise conflict(f"the interaction {label} needs {quote(name)} as a feature, and it is not one; see features")
    features = [schema.indexed[indices[name]] for name in names]
    if any(feature.type == "free_text" for feature in features):
        raise conflict(f"the interaction {label} would have a term for every word; free text takes none")
    if math.prod(max(abs(feature.low), abs(feature.high), 1.0) for feature in features) > LARGEST:
        raise conflict(f"the products of {label} would pass {LARGEST:g}; give these columns larger units")


def _pairs(table: Table, items: Sequence[Any]) -> Iterator[tuple[str, str]]:
    """The columns of each item, which is a pair of names, or one text with a colon between them."""
    # A query's list is cut at every comma, so a name that has one is put together again.
    most_pieces = 1 + 2 * min(max((name.count(",") for name in table.names), default=0), 10)
    start = 0
    while start < len(items):
        item = items[start]
        if isinstance(item, str) and item == "auto" and table.find(item) is None:
            raise conflict("interactions is either auto or a list of pairs; give one")
        count, names = _leading_pair(table, items[start : start + most_pieces]) if isinstance(item, str) else (1, item)
        if not (isinstance(names, list | tuple) and len(names) == 2 and all(isinstance(name, str) for name in names)):
            detail = f"interactions takes two columns at a time, as in age:smoke, and not {quote(item)}"
            raise OptionError("invalid_option", detail)
        first, second = (table.names[position_of(table, name, "interactions")] for name in names)
        yield first, second
        start += count


def _leading_pair(table: Table, pieces: Sequence[Any]) -> tuple[int, list[str]]:
    """How many pieces the first pair takes, and its names. Where no columns fit, the first piece's own names."""
    for count in range(1, len(pieces) + 1):
        for comma in (",", ", "):
            if names := _columns_in(table, comma.join(map(str, pieces[:count]))):
                return count, names
    return 1, pieces[0].split(":")


def _columns_in(table: Table, text: str) -> list[str]:
    """Cut a text at the one colon that leaves a column on each side. A name may stand in backticks, as in R."""

    def column(name: str) -> str | None:
        bare = name.strip()
        candidates = [name, bare[1:-1]] if len(bare) > 1 and bare[0] == bare[-1] == "`" else [name]
        return next((each for each in candidates if table.find(each) is not None), None)

    longest = max(map(len, table.names), default=0)
    cuts = [at for at, sign in enumerate(text[: 2 * longest + 10]) if sign == ":"]
    sides = [(column(text[:at]), column(text[at + 1 :])) for at in cuts]
    readings = [[first, second] for first, second in sides if first is not None and second is not None]
    if len(readings) > 1:
        detail = f"the interaction {quote(text)} can be read in more than one way; put each name in backticks"
        raise OptionError("invalid_option", detail)
    return readings[0] if readings else []
