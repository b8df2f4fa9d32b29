"""Data sets that stream: time and memory on one machine, and speed on a Dask cluster beside dask-ml."""

import argparse
import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from benchmarks.fitting.objective import Answer, value
from benchmarks.fitting.race import EQUAL
from benchmarks.measuring import PeakMemory, duration, megabytes, print_table, timed
from tests.cluster import running_cluster
from tests.integration.checks import answer
from tests.server import running_server

_NAMES = [f"x{place}" for place in range(50)]
_CHUNK = 100_000
_PENALTY = 1e-8


def write_rows(path, count):
    """Correlated columns with means and units of their own, and a logistic target `y`."""
    random, width = np.random.default_rng(0), len(_NAMES)
    mixing = np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(range(width), range(width))))
    means, units, slopes = random.normal(size=width), np.geomspace(0.1, 10, width), random.normal(size=width)
    schema = pa.schema([*((name, pa.float64()) for name in _NAMES), ("y", pa.int64())])
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for _ in range(count // _CHUNK):
            shocks = random.standard_normal((width, _CHUNK))
            y = random.random(_CHUNK) < expit(2 * slopes @ shocks / np.linalg.norm(slopes) - 0.5)
            writer.write_table(
                pa.table([*((mixing @ shocks + means[:, None]) * units[:, None]), y.astype(int)], schema=schema)
            )
    return path


def upload(client, path):
    with path.open("rb") as file:
        return answer(client.post("/datasets", content=iter(lambda: file.read(2**20), b"")), 201)["id"]


def fit(client, dataset, **options):
    report = answer(client.post("/fit", json={"dataset": dataset, "target": "y", **options}), 201)
    assert report["fit"]["converged"]
    return report


def one_machine(folder, rows):
    """A default fit, tuned on five folds, on a new server. The budget is so low that both sizes stream."""
    table = []
    for count in (rows // 10, rows):
        path = write_rows(folder / "rows.parquet", count)
        with (
            tempfile.TemporaryDirectory(dir=folder) as data,
            running_server(data, dataset_memory_bytes=2**26) as server,
        ):
            with PeakMemory(server.process.pid) as memory:
                uploading, dataset = timed(partial(upload, server.client, path))
                fitting, report = timed(partial(fit, server.client, dataset))
            others = {
                "penalty=0": fit(server.client, dataset, penalty=0),
                "a fixed penalty, folds=0": fit(server.client, dataset, penalty=_PENALTY, folds=0),
            }
        table.append(
            {
                "rows × 50": f"{count:,}",
                "file": megabytes(path.stat().st_size),
                "upload": duration(uploading),
                "default fit": f"{duration(fitting)}, {report['fit']['streaming']['passes']} passes",
                "peak of all processes": megabytes(memory.peak),
            }
            | {
                name: f"{duration(own['fit']['seconds'])}, {own['fit']['streaming']['passes']} passes"
                for name, own in others.items()
            }
        )
    print_table(table)


def peer_fit(path, tolerance):
    """The seconds that dask-ml takes to read the rows and to fit them, and its answer."""
    import dask.dataframe as dd
    from dask_ml.linear_model import LogisticRegression
    from distributed import wait

    def read():
        rows = dd.read_parquet(path, split_row_groups=True).persist()
        arrays = [part.to_dask_array(lengths=True).persist() for part in (rows[_NAMES], rows["y"])]
        wait(arrays)
        return arrays

    reading, arrays = timed(read)
    fitting, model = timed(lambda: LogisticRegression(solver="newton", tol=tolerance).fit(*arrays))
    return reading, fitting, Answer.of_peer(_PENALTY, model)


def many_machines(folder, rows, rounds):
    """Two clusters, of one worker and of two, take turns with each other and with the peer."""
    path, options = write_rows(folder / "rows.parquet", rows), {"penalty": _PENALTY, "folds": 0, "standardize": False}
    whole = pq.read_table(path).to_pandas()
    X, y = whole[_NAMES].to_numpy(), whole["y"].to_numpy()
    with (
        running_cluster(folder, 1) as one,
        running_cluster(folder, 2) as two,
        running_server(folder / "data", dask_scheduler=one.address) as alone,
        running_server(folder / "data", dask_scheduler=two.address) as paired,
        two.client() as client,
        client.as_current(),
        warnings.catch_warnings(action="ignore"),
    ):
        dataset = upload(alone.client, path)
        report, _ = (fit(server.client, dataset, **options) for server in (paired, alone))
        least = value(X, y, "logistic", 0, Answer.of_report(report))
        for tolerance in (1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4):
            if (excess := value(X, y, "logistic", 0, peer_fit(path, tolerance)[2]) / least - 1) <= EQUAL:
                break
        assert excess > -1e-13, "the peer reached a lower objective"
        ours = [partial(fit, own.client, dataset, **options) for own in (alone, paired)]
        turns = [[*(timed(run)[0] for run in ours), *peer_fit(path, tolerance)[:2]] for _ in range(rounds)]
    single, double, reading, fitting = map(statistics.median, zip(*turns, strict=True))
    print_table(
        [
            {
                "rows × 50": f"{rows:,}",
                "one worker": duration(single),
                "two workers": f"{duration(double)}, {report['fit']['streaming']['passes']} passes",
                "two over one": f"{single / double:.2f}×",
                "dask-ml on two": f"{duration(reading)} to read, {duration(fitting)} to fit, tol {tolerance:g}",
                "its objective above ours": f"{excess:.0e}",
                "over dask-ml": f"{(reading + fitting) / double:.2f}×; {fitting / double:.2f}× without its reading",
            }
        ]
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("where", choices=("disk", "dask"))
    parser.add_argument("--rows", type=int, default=6_000_000, help="a multiple of 1,000,000")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.where == "disk":
            one_machine(Path(folder), arguments.rows)
        else:
            many_machines(Path(folder), arguments.rows, arguments.rounds)


if __name__ == "__main__":
    main()
