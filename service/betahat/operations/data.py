"""The data of a request, in whichever form it came, and whether it is read in memory, from disk or on a cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from betahat.errors import BusyError
from betahat.operations.datasets import StoredRows
from betahat.operations.service import Service
from betahat_models.core.declared import Options, conflict
from betahat_models.core.errors import OptionError
from betahat_models.rows.source import BlockStore, RowSource, on_disk, unsupported_option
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
        if not self.has_outputs:
            return self.rows(), None
        outputs = self.outputs()
        return outputs.table, outputs


@contextmanager
def row_source(service: Service, data: Data, options: Options) -> Iterator[tuple[Data, RowSource | None]]:
    """Give a data set's parts where they stream, and the data with their header. Other data is read whole."""
    if not _is_streamed(service, data, options):
        yield data.loaded(), None
        return
    assert data.dataset is not None
    with _store(service) as store:
        header = data.dataset.header()
        yield data._replace(table=header), RowSource.in_parts(header.names, data.dataset.stored_parts(), store)


def _is_streamed(service: Service, data: Data, options: Options) -> bool:
    """Tell whether to read a data set in parts. What cannot stream is done in memory, if it fits there."""
    if data.dataset is None:
        return False
    obstacle = unsupported_option(options, data.y, probabilities=data.probabilities, logits=data.logits)
    if not data.dataset.fits_in_memory:
        if obstacle is not None:
            raise conflict(obstacle)
        return True
    is_worth_sending = data.dataset.memory_bytes >= service.settings.dask_min_bytes
    is_tall = data.dataset.summary["row_count"] > len(data.dataset.layout.names)
    return bool(service.settings.dask_scheduler and is_worth_sending and is_tall and obstacle is None)


def _store(service: Service) -> AbstractContextManager[BlockStore]:
    settings = service.settings
    if not settings.dask_scheduler:
        return on_disk(settings.scratch_dir or settings.data_dir, service.threads)
    try:
        from betahat.workers.cluster import on_cluster
    except ModuleNotFoundError as error:
        detail = f"dask_scheduler is set, and {error.name} is not installed; install betahat with its extra dask"
        raise BusyError("cluster_unavailable", detail) from None
    return on_cluster(settings.dask_scheduler)
