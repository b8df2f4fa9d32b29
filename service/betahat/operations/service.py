"""What operations share in one process: the settings, the store and the loaded models."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path

from betahat.formats import ReadLimits
from betahat.operations.registry import Loaded, Registry, parse_reference
from betahat.operations.shadow_scoring import ShadowScorer
from betahat.settings import Settings
from betahat.store.aliases import AliasStore
from betahat.store.database import Database
from betahat.store.datasets import DatasetStore
from betahat.store.jobs import Claim, JobStore
from betahat.store.predictions import Recorder
from betahat.store.results import ResultStore
from betahat.store.shadows import ShadowStore
from betahat.store.versions import VersionStore
from betahat_models.core.errors import Limits, Progress, unwatched


class TooHeavyError(Exception):
    """The work would hold up other callers, so it belongs in a child process."""


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    versions: VersionStore
    registry: Registry
    limits: Limits
    read_limits: ReadLimits
    predict_read_limits: ReadLimits
    recorder: Recorder
    shadow_scorer: ShadowScorer
    threads: int | Callable[[], int] = 1
    progress: Progress = unwatched
    job: Claim | None = None
    """The job that this work is, if it is one."""
    scratch: Path | None = None
    """A folder for a job or an upload, whose name is its own. It is removed however the work ends."""
    may_wait: bool = True
    """False on the event loop, where a model that is not loaded raises `NotLoadedError`."""
    allow_heavy_work: bool = True
    """False in the server's own process, where a very large answer raises `TooHeavyError`."""

    @staticmethod
    def open(settings: Settings, migrate: bool = True) -> "Service":
        database = Database(*settings.database, migrate)
        versions = VersionStore(database)
        registry = Registry(versions, settings.model_cache_bytes)
        limits = Limits(**{field.name: getattr(settings, field.name) for field in fields(Limits)})
        lower = min("max_decompressed_bytes", "max_predict_decompressed_bytes", key=lambda n: getattr(settings, n))
        for_fits, for_others = (
            ReadLimits(getattr(settings, name), settings.max_json_depth, settings.max_columns, name)
            for name in ("max_decompressed_bytes", lower)
        )
        # It has its own models, since it works between tasks, when a child cannot borrow from its server.
        scorer = ShadowScorer(database, Registry(versions, settings.model_cache_bytes), limits)
        return Service(settings, database, versions, registry, limits, for_fits, for_others, Recorder(database), scorer)

    def close(self) -> None:
        self.shadow_scorer.finish()
        self.database.close()

    @property
    def aliases(self) -> AliasStore:
        return AliasStore(self.database)

    @property
    def shadows(self) -> ShadowStore:
        return ShadowStore(self.database)

    @property
    def datasets(self) -> DatasetStore:
        return DatasetStore(self.database)

    @property
    def jobs(self) -> JobStore:
        return JobStore(self.database)

    @property
    def results(self) -> ResultStore:
        return ResultStore(self.database)

    def model(self, reference: str | None) -> Loaded:
        return self.registry.get(parse_reference(reference), self.may_wait)
