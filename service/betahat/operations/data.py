"""The data of a request, in whichever form it came."""

from typing import Any, NamedTuple

from betahat_models.errors import OptionError
from betahat_models.outputs import Outputs, read_outputs
from betahat_models.tables import Table


class Data(NamedTuple):
    table: Table | None = None
    y: Any = None
    probabilities: Any = None
    """This and `logits` are numbers for each row, or the names of columns."""
    logits: Any = None

    @property
    def has_outputs(self) -> bool:
        return self.probabilities is not None or self.logits is not None

    @property
    def is_empty(self) -> bool:
        return self.table is None and self.y is None and not self.has_outputs

    def outputs(self) -> Outputs:
        return read_outputs(self.table, self.probabilities, self.logits)

    def rows(self) -> Table:
        if self.table is None:
            detail = "there are no rows: send JSON with rows or X, or a file as the body or as the multipart field file"
            raise OptionError("missing_option", detail)
        return self.table

    def inputs(self) -> tuple[Table, Outputs | None]:
        """The rows, and another model's outputs for them if those were sent."""
        if self.probabilities is None and self.logits is None:
            return self.rows(), None
        outputs = self.outputs()
        return outputs.table, outputs
