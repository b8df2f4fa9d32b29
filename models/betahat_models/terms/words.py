"""A feature of free text, as the TF-IDF of its words."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.container import Array, Fields, require
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import OptionError, quote
from betahat_models.core.lazy import lazy
from betahat_models.options import FitOptions
from betahat_models.schema.schema import Schema
from betahat_models.schema.words import FEWEST_HOLDERS, as_written, entry_rows
from betahat_models.tables import Table
from betahat_models.terms.blocks import with_values
from betahat_models.terms.term import Effect, Inputs, Request, Stored, Symbols, Term, TrainingRows, WeightedRows

_MOST_LISTED = 1_000


class Words(Term):
    """A column for each word: (1 + ln count) · idf, with each row then scaled to the length 1.

    A whole text thus weighs in the penalty about as much as one standardised number does.
    """

    kind = "words"
    fields: ClassVar[Fields] = {"idf": Array(low=0, high=100)}
    option = "free_text"
    note = "A word's coefficient is for its TF-IDF, which is 1 in a text of that word alone."
    is_sparse = True

    def __init__(self, schema: Schema, index: int, idf: Floats) -> None:
        super().__init__(schema, (index,), len(idf))
        self._feature = schema.indexed[index]
        self._position = schema.free_texts.index(self._feature)
        self.idf = idf
        """1 − ln(the share of the training rows that hold each word), or 0 for one that too few of a fold's do."""

    @classmethod
    def requested(
        cls, table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions, earlier: Sequence[Request]
    ) -> list[Request]:
        sizes = rows.reduce(lambda block: [len(block.weights), *(counts.nnz for counts in block.features.words)])
        return [
            Request(cls, (schema.indexed.index(feature),), 0, -(-entries // sizes[0]))  # Its words count as levels.
            for feature, entries in zip(schema.free_texts, sizes[1:], strict=True)
        ]

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        schema = training.schema
        if not schema.free_texts:
            return []

        def block_sums(block: WeightedRows) -> tuple[float, list[Floats]]:
            by_row = np.array([block.weights > 0, block.weights])
            return block.weights.sum(), [by_row @ counts.sign() for counts in block.features.words]

        total, sums = training.rows.reduce(block_sums)
        terms = []
        for feature, (holders, weights) in zip(schema.free_texts, sums, strict=True):
            idf = np.zeros(len(holders))
            is_kept = holders >= FEWEST_HOLDERS
            idf[is_kept] = 1 - np.log(weights[is_kept] / total)
            terms.append(cls(schema, schema.indexed.index(feature), idf))
        return terms

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        feature = stored.schema.indexed[stored.inputs[0]]
        idf = stored.fields["idf"]
        require(len(stored.inputs) == 1 and feature.type == "free_text", "the feature of some words")
        require(0 < len(idf) == len(feature.levels), "the shape of idf")
        return cls(stored.schema, stored.inputs[0], idf)

    @lazy
    def words(self) -> list[str]:
        """The word of each column."""
        return as_written(self._feature.levels)

    def names(self) -> list[str]:
        return [f"{self._feature.name}={word}" for word in self.words]

    def wanted(self, present: Mask, penalised: bool, has_constant: bool) -> Mask:
        return self.idf > 0

    def encode(self, inputs: Inputs) -> Any:
        counts = inputs.words[self._position]
        values = (1 + np.log(counts.data)) * self.idf[counts.indices]
        rows = entry_rows(counts)
        lengths = np.sqrt(np.bincount(rows, values**2))
        return with_values(
            counts, values / np.maximum(lengths, 1)[rows]
        )  # A row is all 0, or has a value of 1 or more.

    def effect(self, coefficients: Floats) -> Effect:
        coefficients = np.ascontiguousarray(coefficients)
        return lambda inputs: np.asarray(self.encode(inputs) @ coefficients)

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        detail = f"{quote(self.label)} is free text, and this format cannot split text into words as the model does"
        raise OptionError("not_exportable", f"{detail}; use format=joblib")

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        return np.array([self._word_variances(coefficients, means).sum()])

    def _word_variances(self, coefficients: Floats, means: Floats) -> Floats:
        """About the variance of each word's part of the scores, were its value the same in all rows that hold it."""
        return np.asarray((coefficients**2).sum(axis=1) * means**2 * np.expm1(np.maximum(self.idf, 1) - 1))

    def ranks(self, coefficients: Floats, means: Floats) -> Integers:
        ranks = np.argsort(np.argsort(-self._word_variances(coefficients, means), kind="stable"))
        return np.where(ranks < _MOST_LISTED, ranks, -1)
