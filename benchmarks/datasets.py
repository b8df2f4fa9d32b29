"""What storing a data set costs, in each format and at two sizes: `python -m benchmarks.datasets`."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.measuring import PeakMemory, megabytes, print_table
from betahat.operations.datasets import open_rows
from betahat.operations.service import Service
from betahat.settings import Settings
from tests.server import running_server

WIDTH, ROW_COUNTS = 50, (250_000, 750_000)


def write_files(folder, row_count):
    """Parquet of one row group, as pandas writes it, and CSV with six decimals."""
    numbers = np.random.default_rng(0).normal(size=(WIDTH, row_count)).round(6)
    table = pa.table({f"x{place}": column for place, column in enumerate(numbers)})
    pq.write_table(table, folder / "rows.parquet", row_group_size=row_count)
    pyarrow.csv.write_csv(table, folder / "rows.csv")


def measure(way, file, row_count):
    with tempfile.TemporaryDirectory() as data, running_server(data, dataset_roots=file.parent) as server:
        with PeakMemory(server.process.pid) as memory, file.open("rb") as body:
            request = {"params": {"path": str(file)}} if way == "registered" else {"content": body}
            started = time.perf_counter()
            dataset = server.client.post("/datasets", **request).raise_for_status().json()
            seconds = time.perf_counter() - started
        service = Service.open(Settings(data_dir=data, dataset_roots=(str(file.parent),)))
        parts, started = open_rows(service, dataset["id"]).stored_parts(), time.process_time()
        assert sum(len(part.read().matrix) for part in parts) == row_count
        return {
            "file": f"{file.suffix[1:]}, {way}",
            "rows": f"{row_count:,}",
            "size": megabytes(file.stat().st_size),
            "storing, s": f"{seconds:.1f}",
            "peak memory": megabytes(memory.peak),
            "reading, GB/s": f"{dataset['memory_bytes'] / 1e9 / (time.process_time() - started):.1f}",
        }


def main():
    rows = []
    for row_count in ROW_COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), row_count)
            for way, name in (("uploaded", "rows.csv"), ("uploaded", "rows.parquet"), ("registered", "rows.parquet")):
                rows.append(measure(way, Path(folder, name), row_count))
    print_table(sorted(rows, key=lambda row: row["file"]))


if __name__ == "__main__":
    main()
