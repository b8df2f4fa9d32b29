"""Many machines: Dask workers read the parts and keep their blocks. Functions travel to them, and sums come back.

Every task can be run again, so the scheduler makes good a lost worker by itself. Values go to and fro as
pickles of our own, since Dask would look inside any other, and would give a second attempt one that the first changed.
"""

import asyncio
import functools
import hashlib
import logging
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import cloudpickle
import distributed
import numpy as np

import betahat_models
from betahat.errors import BusyError
from betahat_models.core.arrays import Integers
from betahat_models.core.dataset import Dataset, MemoryDataset, add
from betahat_models.rows.source import Maker
from betahat_models.rows.training import Rows

B = TypeVar("B")
R = TypeVar("R")

_log = logging.getLogger("uvicorn.error")

_CONNECTING_SECONDS = 10
_SECONDS_WITHOUT_WORKERS = 60
_LOOKING_SECONDS = 1
_TASKS_A_LANE = 4
_FAN_IN = 16
"""More results than this are combined on the workers first."""


@dataclass(frozen=True)
class _Shard:
    blocks: Sequence[Any]
    noticed: Any
    size: int

    def __sizeof__(self) -> int:
        """By this, Dask knows to move tasks rather than rows, and when to spill."""
        return self.size


@dataclass(frozen=True)
class _Failure:
    """A task's error. Returned, it is told from the cluster's own faults, and no worker logs a user's cells."""

    error: Exception


def _returning_failures(task: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(task)
    def run(*inputs: Any, **named: Any) -> Any:
        if failures := [each for each in inputs if isinstance(each, _Failure)]:
            return failures[0]
        try:
            return task(*inputs, **named)
        except Exception as error:
            return _Failure(error)

    return run


@_returning_failures
def _make(maker: bytes) -> _Shard:
    blocks: list[Rows] = []
    noticed = pickle.loads(maker)(blocks.append)
    return _Shard(blocks, noticed, sum(array.nbytes for block in blocks for array in block.arrays.values()))


@_returning_failures
def _with_folds(shard: _Shard, work: bytes) -> _Shard:
    folds_of = pickle.loads(work)
    return replace(shard, blocks=[replace(block, folds=folds_of(block)) for block in shard.blocks])


@_returning_failures
def _noticed(shard: _Shard) -> bytes:
    return pickle.dumps(shard.noticed)


@_returning_failures
def _reduce(shard: _Shard | bytes, work: bytes) -> bytes:
    transform, block_function, combine, errors = pickle.loads(work)
    blocks = pickle.loads(shard) if isinstance(shard, bytes) else shard.blocks
    with np.errstate(**errors):
        return pickle.dumps(MemoryDataset(blocks, 1, transform).reduce(block_function, combine))


@_returning_failures
def _combine(*results: bytes, work: bytes) -> bytes:
    return pickle.dumps(functools.reduce(pickle.loads(work)[2], map(pickle.loads, results)))


@functools.cache
def _release() -> str:
    """Hash the mathematics. The same code on every machine is what makes the answer the same."""
    digest = hashlib.sha256()
    for path in sorted(Path(betahat_models.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class _ClusterDataset(Dataset[B]):
    streams: ClassVar[bool] = True
    cluster: "Cluster"
    shards: Sequence[Any]
    """Futures; or small values, which travel with each task."""
    transform: Callable[[Any], B] = lambda block: block
    threads: int = 1

    def reduce(self, block_function: Callable[[B], R], combine: Callable[[R, R], R] = add) -> R:
        work = cloudpickle.dumps((self.transform, block_function, combine, np.geterr()))
        results: list[R] = self.cluster.reduced(self.shards, work)
        return functools.reduce(combine, results)

    def map(self, transform: Callable[[B], R]) -> "_ClusterDataset[R]":
        earlier = self.transform
        return _ClusterDataset(self.cluster, self.shards, lambda block: transform(earlier(block)))

    def cached(self) -> "_ClusterDataset[B]":
        return self

    def __reduce__(self) -> Any:
        """A block's function may belong to something that has the whole, of which a worker has no need."""
        return type(None), ()


@contextmanager
def on_cluster(address: str) -> Iterator["Cluster"]:
    with _faults("cannot be reached"):
        client = distributed.Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False, name="betahat")
    try:
        yield Cluster(client)
    finally:
        with suppress(Exception):
            client.close(timeout=_LOOKING_SECONDS)


class Cluster:
    name = "dask"

    def __init__(self, client: Any) -> None:
        self._client, self.passes = client, 0
        self._checked: set[str] = set()
        with _faults():
            self._workers = self._threads_by_worker(_CONNECTING_SECONDS)
            releases = client.run(_release, on_error="return")
        for worker, release in releases.items():
            if release != _release() and not isinstance(release, OSError):
                raise _unavailable(f"has a worker, {worker}, without this release of betahat")

    @property
    def lanes(self) -> int:
        return sum(self._workers.values())

    def over(self, items: Sequence[B]) -> Dataset[B]:
        count = min(len(items), _TASKS_A_LANE * self.lanes)
        runs = (items[len(items) * task // count : len(items) * (task + 1) // count] for task in range(count))
        return _ClusterDataset(self, list(map(pickle.dumps, runs)))

    def keep(
        self, makers: Sequence[Maker[R]], size: int, done: Callable[[float], None]
    ) -> tuple[Dataset[Rows], list[R]]:
        lanes = cycle(worker for worker, threads in self._workers.items() for _ in range(threads))
        with _faults():
            shards = [
                self._client.submit(_make, pickle.dumps(maker), pure=False, workers=[worker], allow_other_workers=True)
                for maker, worker in zip(makers, lanes, strict=False)
            ]
            noticed = self._client.map(_noticed, shards, pure=False)
        return _ClusterDataset(self, shards), self._results(noticed, done)

    def with_folds(self, blocks: Dataset[Rows], folds_of: Callable[[Rows], Integers]) -> Dataset[Rows]:
        assert isinstance(blocks, _ClusterDataset)
        with _faults():
            task = functools.partial(_with_folds, work=cloudpickle.dumps(folds_of))
            return _ClusterDataset(self, self._client.map(task, blocks.shards, key="make-folds", pure=False))

    def reduced(self, shards: Sequence[Any], work: bytes) -> list[Any]:
        """Reduce the shards to a few results, in the order of the rows."""
        self.passes += not isinstance(shards[0], bytes)
        with _faults():  # Dask would keep a large keyword argument under its name, which all passes would share.
            futures = self._client.map(functools.partial(_reduce, work=work), shards, pure=False)
            while len(futures) > _FAN_IN:
                groups = (futures[start : start + _FAN_IN] for start in range(0, len(futures), _FAN_IN))
                futures = [
                    self._client.submit(functools.partial(_combine, work=work), *group, pure=False) for group in groups
                ]
        return self._results(futures)

    def _results(self, futures: list[Any], done: Callable[[float], None] = lambda _: None) -> list[Any]:
        while not self._are_done(futures):
            done(sum(future.done() for future in futures) / len(futures))
        with _faults():
            results: list[Any] = self._client.gather(futures)
        for result in results:
            if isinstance(result, _Failure):
                raise result.error
        return list(map(pickle.loads, results))

    def _are_done(self, futures: list[Any]) -> bool:
        with _faults():
            with suppress(TimeoutError), self._client.as_current():
                distributed.wait(futures, timeout=_LOOKING_SECONDS)
                return True
            self._threads_by_worker(_SECONDS_WITHOUT_WORKERS)
        return False

    def _threads_by_worker(self, patience: float) -> dict[str, int]:
        deadline = time.monotonic() + patience
        while not (workers := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise _unavailable("has no workers")
            time.sleep(0.2)
        if not self._checked.issuperset(workers):
            self._check_versions()
            self._checked.update(workers)
        return dict(workers)

    def _check_versions(self) -> None:
        """Refuse a mixed cluster. A worker that cannot read its tasks dies or stalls, and nobody is told."""
        reported = self._client.get_versions()
        expected = _dask_of(reported["scheduler"])
        workers = {f"its worker {address}": versions for address, versions in reported["workers"].items()}
        for who, versions in ({"betahat": reported["client"]} | workers).items():
            if _dask_of(versions) != expected:
                raise _unavailable(f"runs {expected}, and {who} runs {_dask_of(versions)}, which must be the same")


def _dask_of(versions: dict[str, Any]) -> str:
    packages = versions["packages"]
    python = ".".join(packages["python"].split(".")[:2])
    return f"dask {packages['dask']} with distributed {packages['distributed']} on Python {python}"


@contextmanager
def _faults(what: str = "was lost, or lost the same task's worker again and again") -> Iterator[None]:
    try:
        yield
    except BusyError:
        raise
    except (Exception, asyncio.CancelledError) as error:
        _log.warning("The Dask scheduler %s: %s", what, type(error).__name__)
        raise _unavailable(what) from error


def _unavailable(what: str) -> BusyError:
    return BusyError("cluster_unavailable", f"the Dask scheduler {what}; see dask_scheduler, and try again")
