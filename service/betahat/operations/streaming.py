"""Data sets that are not read whole: the choice between memory, the disk and a Dask cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from betahat.errors import BusyError
from betahat.operations.data import Data
from betahat.operations.service import Service
from betahat_models.options import Options
from betahat_models.options.base import conflict
from betahat_models.rows.block_store import BlockStore, on_disk
from betahat_models.rows.source import RowSource, unsupported_option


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
