"""Data sets that are not read whole: the choice between memory, the disk and a Dask cluster, and the work there."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from betahat.errors import BusyError
from betahat.operations.data import Data
from betahat.operations.service import Service
from betahat_models.core.limits import Progress
from betahat_models.model.state import ModelState
from betahat_models.options import CalibrationOptions, EvaluateOptions, FitOptions, Options
from betahat_models.rows.source import RowSource, check_streams, unsupported_option

if TYPE_CHECKING:
    from betahat_models.rows.block_store import BlockStore


def is_streamed(service: Service, data: Data, options: Options) -> bool:
    """Tell whether to read a data set in parts.

    What cannot stream is done in memory if it fits there, and is otherwise refused.
    """
    if data.dataset is None:
        return False
    lists = {"y": data.y, "probabilities": data.probabilities, "logits": data.logits}
    if not data.dataset.fits_in_memory:
        check_streams(options, **lists)
        return True
    is_worth_sending = data.dataset.memory_bytes >= service.settings.dask_min_bytes
    is_tall = data.dataset.summary["row_count"] > len(data.dataset.layout.names)
    return bool(
        service.settings.dask_scheduler and is_worth_sending and is_tall and not unsupported_option(options, **lists)
    )


def fit(service: Service, data: Data, options: FitOptions, progress: Progress) -> ModelState:
    from betahat_models.fitting.in_parts import fit_parts

    with _place(service) as place:
        return fit_parts(_parts(data), options, place, service.limits, progress, baseline=True)


def evaluate(service: Service, state: ModelState, data: Data, options: EvaluateOptions) -> dict[str, Any]:
    from betahat_models.evaluation.in_parts import evaluate_parts

    with _place(service) as place:
        return evaluate_parts(state, _parts(data), (data.probabilities, data.logits), options, place)


def calibration(service: Service, state: ModelState | None, data: Data, options: CalibrationOptions) -> dict[str, Any]:
    from betahat_models.evaluation.in_parts import calibration_of_parts

    with _place(service) as place:
        outputs = data.probabilities, data.logits
        return calibration_of_parts(state, _parts(data), outputs, options, place, service.limits)


def _parts(data: Data) -> RowSource:
    assert data.dataset is not None
    return data.dataset.parts()


def _place(service: Service) -> AbstractContextManager["BlockStore"]:
    from betahat_models.rows.block_store import on_disk

    settings = service.settings
    if not settings.dask_scheduler:
        return on_disk(settings.scratch_dir or settings.data_dir, service.threads)
    try:
        from betahat.workers.cluster import on_cluster
    except ModuleNotFoundError as error:
        detail = f"dask_scheduler is set, and {error.name} is not installed; install betahat with its extra dask"
        raise BusyError("cluster_unavailable", detail) from None
    return on_cluster(settings.dask_scheduler)
