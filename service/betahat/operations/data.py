"""The data of a request, in whichever form it came."""

from typing import Any, NamedTuple

from betahat.operations.datasets import StoredRows
from betahat_models.core.errors import OptionError
from betahat_models.options.base import conflict
from betahat_models.schema.external_predictions import ExternalPredictions, read_outputs
from betahat_models.schema.outcome import find_truth
from betahat_models.tables import Column, Table


class Data(NamedTuple):
    table: Table | None = None
    y: Any = None
    probabilities: Any = None
    """This and `logits` are numbers for each row, or the names of columns."""
    logits: Any = None
    dataset: StoredRows | None = None
    """Its rows are not in `table` until they are `loaded`."""

    def loaded(self) -> "Data":
        return self if self.dataset is None or self.table is not None else self._replace(table=self.dataset.table())

    @property
    def has_outputs(self) -> bool:
        return self.probabilities is not None or self.logits is not None

    @property
    def is_empty(self) -> bool:
        return self.table is None and self.dataset is None and self.y is None and not self.has_outputs

    def outputs(self) -> ExternalPredictions:
        return read_outputs(self.table, self.probabilities, self.logits)

    def rows(self) -> Table:
        if self.table is None:
            detail = (
                "there are no rows: send JSON with rows or X, or a file as the body or as the multipart field file, "
                "or name a dataset"
            )
            raise OptionError("missing_option", detail)
        return self.table

    def with_y_as_column(self) -> Table:
        table = self.rows()
        if self.y is None:
            return table
        if "y" in table.names:
            raise conflict('both y and the column "y" give the true values; send one')
        truth = find_truth(table, self.y, None)
        if not isinstance(truth, Column):
            raise conflict("a data set has one true value for each row, and each row of y has several")
        width = len(table.names)
        names, notices = (*table.names, "y"), table.notices
        return Table(names, table.row_count, lambda at: truth if at == width else table.column(at), notices=notices)

    def inputs(self) -> tuple[Table, ExternalPredictions | None]:
        """Return the rows, and another model's outputs for them if those were sent."""
        if self.probabilities is None and self.logits is None:
            return self.rows(), None
        outputs = self.outputs()
        return outputs.table, outputs
