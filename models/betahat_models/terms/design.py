"""A model's terms side by side: the design matrix of some rows, and their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress, groupby, pairwise
from typing import Any

import numpy as np
import scipy

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.lazy import lazy
from betahat_models.schema.columns import LARGEST
from betahat_models.schema.features import TEXT_TYPES, Feature, Features
from betahat_models.schema.schema import Schema
from betahat_models.tables import cell_text
from betahat_models.terms.blocks import DesignMatrix
from betahat_models.terms.term import Entries, Inputs, Symbols, Term, main_term
from betahat_models.terms.words import Words

_MAX_DENSE_LEVELS = 64


@dataclass(frozen=True)
class Design:
    """What one set of training rows taught about the features.

    Its d columns are the intercept, if there is one, and then those of the terms' columns that are `kept`.
    """

    schema: Schema
    intercept: bool
    terms: tuple[Term, ...]
    kept: Mask
    fill: Floats
    """The median of each number feature."""
    shares: tuple[Floats, ...]
    """Of each text feature, the share of the training rows in each level."""
    means: Floats
    """The training mean of each column."""

    @property
    def width(self) -> int:
        return len(self.means)

    @lazy
    def _slices(self) -> dict[Term, slice]:
        """Where each term has its columns, among those of all the terms."""
        ends = pairwise(accumulate((term.width for term in self.terms), initial=0))
        return {term: slice(*pair) for term, pair in zip(self.terms, ends, strict=True)}

    def _by_term(self, *arrays: Floats) -> list[tuple[Any, ...]]:
        """Pair each term with its part of some arrays, which have a row for each of all the terms' columns."""
        return [(term, *(array[columns] for array in arrays)) for term, columns in self._slices.items()]

    def by_column(self, of_term: Callable[[Term], Floats], of_intercept: float = False) -> Floats:
        """Join what each term says of its columns, for the d columns of the design."""
        joined = np.concatenate([[of_intercept], *map(of_term, self.terms)])
        return np.asarray(joined[np.append(self.intercept, self.kept)])

    @lazy
    def names(self) -> list[str]:
        names = [name for term in self.terms for name in term.names()]
        return ["(intercept)"] * self.intercept + list(compress(names, self.kept.tolist()))

    @lazy
    def owners(self) -> list[str]:
        """For each column but the intercept, the name of its feature, or of its term if that is no main one."""
        features = self.schema.indexed
        return [
            features[index].name if term.is_main else term.label
            for term, kept in self._by_term(self.kept)
            for index in term.owners[kept].tolist()
        ]

    @property
    def groups(self) -> list[str]:
        """Every name that `owners` could have, in the order of the coefficient table."""
        pairs = [term.label for term in self.terms if not term.is_main and len(term.inputs) > 1]
        return [each.name for each in self.schema.features] + pairs

    def reference_levels(self, coefficients: Floats) -> dict[str, str]:
        """Name the level or bin that a feature's others are measured against, where it has one."""
        named = self._by_term(self.kept, self.padded(coefficients))
        return {term.label: name for term, *columns in named if (name := term.reference(*columns)) is not None}

    @lazy
    def values(self) -> tuple[Integers, Integers]:
        """The columns that are a number feature's own value, and those features."""
        columns = np.flatnonzero(self.by_column(lambda term: term.is_value))
        return columns, self.by_column(lambda term: term.owners, -1)[columns]

    @lazy
    def is_indicator(self) -> Mask:
        return self.by_column(lambda term: term.is_indicator)

    def scales(self, deviations: Floats) -> Floats:
        """The size of a typical change in each column, from the standard deviation of each number feature."""
        return self.by_column(lambda term: term.scales(deviations), 1.0)

    @lazy
    def is_plain(self) -> bool:
        """Whether the terms are just the number features, so that rows without gaps need no copy."""
        return len(self.terms) <= 1 and all(term.is_value.all() for term in self.terms)

    @lazy
    def _dense_terms(self) -> int:
        """How many terms, the first ones, are written out in full. A few levels are, since BLAS is faster."""
        sparse = [index for index, term in enumerate(self.terms) if term.is_sparse]
        is_large = sum(self.terms[index].width for index in sparse) > _MAX_DENSE_LEVELS
        return sparse[0] if is_large else len(self.terms)

    @lazy
    def dense_width(self) -> int:
        stop = sum(term.width for term in self.terms[: self._dense_terms])
        return self.intercept + int(np.count_nonzero(self.kept[:stop]))

    @lazy
    def level_runs(self) -> tuple[range, ...]:
        """The columns of each sparse term whose columns add up to the intercept."""
        ends = self.intercept + np.append(0, np.cumsum(self.kept))
        spans = [self._slices[term] for term in self.terms[self._dense_terms :] if term.sums_to_one and self.intercept]
        return tuple(range(ends[span.start], ends[span.stop]) for span in spans)

    def wanted(self, present: Mask, penalised: bool) -> Mask:
        """Ask the terms of a design that keeps every column which they want, as `Term.wanted` does."""
        wanted = [np.ones(int(self.intercept), dtype=bool)]
        has_constant = self.intercept
        for term, of_term in self._by_term(present[self.intercept :]):
            wanted.append(term.wanted(of_term, penalised, has_constant))
            has_constant |= term.sums_to_one
        return np.concatenate(wanted)

    def keeping(self, columns: Mask) -> "Design":
        kept = self.kept.copy()
        kept[self.kept] = columns[self.intercept :]
        return replace(self, kept=kept, means=self.means[columns])

    def encode(self, features: Features, complete: bool = False) -> DesignMatrix:
        """The design matrix of training rows. `complete` promises that there are no gaps."""
        inputs = Inputs.of(features, self.fill, complete)
        split = self._dense_terms
        sparse = _sparse(self.terms[split:], inputs) if split < len(self.terms) else None
        matrix = DesignMatrix(_dense(self.terms[:split], inputs), sparse).select(self.kept)
        return DesignMatrix(matrix.dense, matrix.sparse, self.intercept)

    def matrix(self, features: Features) -> Floats:
        """The design matrix of training rows, written out: (n, d)."""
        return self.encode(features).to_array()

    def padded(self, coefficients: Floats) -> Floats:
        """Spread coefficients (k, d) over all the terms' columns (columns, k), with 0 for one that is not kept."""
        slopes = coefficients[:, int(self.intercept) :].T
        if len(slopes) == len(self.kept):
            return slopes
        padded = np.zeros((len(self.kept), len(coefficients)))
        padded[self.kept] = slopes
        return padded

    @lazy
    def _padded_means(self) -> Floats:
        return self.padded(self.means[None])[:, 0]

    def word_terms(self, coefficients: Floats) -> list[tuple[Words, Floats, Floats]]:
        """Give the term of each free text, with its part of some coefficients (k, d) and its columns' means."""
        parts = self._by_term(self.padded(coefficients), self._padded_means) if self.schema.free_texts else []
        return [(term, slopes, means) for term, slopes, means in parts if isinstance(term, Words)]

    def ranks(self, coefficients: Floats) -> Integers:
        """Say where a report lists each column, as `Term.ranks` does."""
        parts = self._by_term(self.padded(coefficients), self._padded_means)
        ranks = {term: term.ranks(slopes, means) for term, slopes, means in parts}
        return self.by_column(ranks.__getitem__, 0)

    def _constants(self, coefficients: Floats) -> Floats:
        return coefficients[:, 0] if self.intercept else np.zeros(len(coefficients))

    def scoring(self, coefficients: Floats) -> Callable[[Features], Floats]:
        """Prepare to give the scores (n, k) of any rows under these coefficients (k, d)."""
        of_terms = {term: term.effect(slopes) for term, slopes in self._by_term(self.padded(coefficients))}
        intercepts = self._constants(coefficients)
        averages = {term: means @ slopes for term, slopes, means in self.word_terms(coefficients)}
        with_words = list(of_terms.values()), intercepts
        without = [of_terms[term] for term in of_terms if term not in averages], sum(averages.values(), intercepts)
        fill = self.fill

        def scores(features: Features) -> Floats:
            inputs = Inputs.of(features, fill)
            effects, constants = with_words if features.words else without
            total = effects[0](inputs) if effects else np.zeros((len(inputs.values), len(constants)))
            for effect in effects[1:]:
                total += effect(inputs)
            total += constants
            return total

        return scores

    def expression(self, coefficients: Floats) -> ex.Expression:
        """Express `scoring` for an export."""
        symbols = _symbols(self.schema, self.fill)
        effects = [term.expression(symbols, slopes) for term, slopes in self._by_term(self.padded(coefficients))]
        return ex.apply("add", *effects, self._constants(coefficients))

    def contributions(self, features: Features, coefficients: Floats) -> Floats:
        """Share the scores, less those of the `means`, among the schema's features: (n, features, k)."""
        inputs = Inputs.of(features, self.fill)
        shares = np.zeros((len(inputs.values), len(self.schema.features), len(coefficients)))
        positions = np.argsort([feature.type in TEXT_TYPES for feature in self.schema.features], kind="stable")
        for term, slopes, means in self._by_term(self.padded(coefficients), self._padded_means):
            shares[:, positions[term.inputs,]] += term.contributions(inputs, slopes, means)
        return shares

    def variances(self, coefficients: Floats, deviations: Floats) -> Floats:
        """For each of `Schema.indexed`, about the variance of its part of the scores."""
        variances = np.zeros(len(self.schema.features))
        about_means = self._restated(coefficients, about_means=True)[0]
        for term, slopes, means in self._by_term(about_means, self._padded_means):
            variances[term.inputs,] += term.variances(slopes, means, deviations)
        return variances

    def stated(self, coefficients: Floats) -> Floats:
        """The coefficients (k, d) of the columns as they are named. A term may itself work about another origin."""
        slopes, constants = self._restated(coefficients, about_means=False)
        return np.hstack([constants[:, None][:, : self.intercept], slopes[self.kept].T])

    def _restated(self, coefficients: Floats, about_means: bool) -> tuple[Floats, Floats]:
        slopes = self.padded(coefficients).copy()
        constants = self._constants(coefficients).copy()
        for term, of_term in self._by_term(slopes):
            for index, part in term.linear_parts(of_term, about_means):
                if index is None:
                    constants += part
                    continue
                main = main_term(self.terms, index)
                slopes[self._slices[main]][(main.owners == index) & ~main.is_gap] += part
        return slopes, constants


def _dense(terms: Sequence[Term], inputs: Inputs) -> Floats:
    """The columns of some terms, written out column by column in memory."""
    if len(terms) == 1 and not terms[0].is_sparse:
        return np.asarray(terms[0].encode(inputs))
    count = len(inputs.values)
    *starts, width = accumulate((term.width for term in terms), initial=0)
    dense = np.zeros((count, width), order="F")
    rows = np.arange(count)[:, None]
    for term, start in zip(terms, starts, strict=True):
        columns = dense[:, start : start + term.width]
        encoded: Any = term.encode(inputs)
        if isinstance(encoded, Entries):
            columns.T.ravel()[encoded.indices * np.intp(count) + rows] = encoded.values
        else:
            columns[:] = encoded if isinstance(encoded, np.ndarray) else encoded.toarray()
    return dense


def _sparse(terms: Sequence[Term], inputs: Inputs) -> "scipy.sparse.csr_array":
    """The columns of some terms, as one sparse matrix."""
    runs: list[Any] = []
    for are_words, group in groupby(terms, lambda term: isinstance(term, Words)):
        run = list(group)
        runs += [term.encode(inputs) for term in run] if are_words else [_of_entries(run, inputs)]
    return runs[0] if len(runs) == 1 else scipy.sparse.hstack(runs, format="csr")


def _of_entries(terms: Sequence[Term], inputs: Inputs) -> "scipy.sparse.csr_array":
    """The columns of some terms, with the same number of entries in every row."""
    count = len(inputs.values)
    encoded = [Entries.of(term.encode(inputs)) for term in terms]
    *starts, width = accumulate((term.width for term in terms), initial=0)
    a_row = sum(entries.values.shape[1] for entries in encoded)
    kind = np.int32 if count * a_row < 2**31 else np.int64
    indices = np.hstack([entries.indices + start for entries, start in zip(encoded, starts, strict=True)], dtype=kind)
    values = np.hstack([entries.values for entries in encoded], dtype=np.float64)
    ends = np.arange(count + 1, dtype=kind) * a_row
    return scipy.sparse.csr_array((values.ravel(), indices.ravel(), ends), (count, width))


def _symbols(schema: Schema, fill: Floats) -> Symbols:
    """What `Schema.conform` and `Inputs.of` do, as expressions. A row that they would refuse is refused."""
    numbers = ex.Join(tuple(ex.Input(feature.name) for feature in schema.numbers))
    gaps = ex.apply("or", ex.apply("is_nan", numbers), *(ex.equal(numbers, codes) for codes in schema.missing_codes))
    filled = ex.where(gaps, fill, numbers)
    values = ex.Checked(filled, abs(filled) > LARGEST)
    if schema.missing == "error":
        values = ex.Checked(values, gaps)
    elif unfilled := [index for index, feature in enumerate(schema.numbers) if not feature.takes_gaps]:
        values = ex.Checked(values, gaps.columns(unfilled))
    if booleans := [index for index, feature in enumerate(schema.numbers) if feature.type == "boolean"]:
        truths = ex.where(gaps, 0.0, numbers).columns(booleans)
        values = ex.Checked(values, ~(ex.equal(truths, 0.0) | ex.equal(truths, 1.0)))
    return Symbols(values, gaps, [_code(schema, feature) for feature in schema.texts])


def _code(schema: Schema, feature: Feature) -> ex.Expression:
    level = ex.Level(feature.name, feature.levels, tuple(map(cell_text, feature.missing_values)))
    code: ex.Expression = level
    if schema.missing == "error" or not feature.takes_gaps:
        code = ex.Checked(code, ex.equal(level, len(feature.levels)))
    is_unseen = ex.equal(level, len(feature.levels) + 1)
    if schema.unseen == "error" or feature.refuses_unlisted:
        code = ex.Checked(code, is_unseen)
    elif feature.is_stated:
        code = ex.where(is_unseen, float(feature.unlisted_code), code)
    return code
