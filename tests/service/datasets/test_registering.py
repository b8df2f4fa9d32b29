"""Parquet files that are registered in place, and the roots that bound them."""

import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat_models.core.errors import BetahatError

_RANDOM = np.random.default_rng(0)
ROWS = pa.table({"x": _RANDOM.normal(size=600), "city": _RANDOM.choice(["a", "b"], 600), "y": _RANDOM.normal(size=600)})


def written(path, table=ROWS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def code_of(work, *arguments, **options):
    with pytest.raises(BetahatError) as refused:
        work(*arguments, **options)
    return refused.value.code


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def rooted(call, root):
    return call.with_settings(dataset_roots=(str(root),))


@pytest.mark.parametrize("row_group_size", [7, 600])
def test_parts_are_small_and_can_be_read_in_any_order(rooted, root, row_group_size):
    file = written(root / "rows.parquet", row_group_size=row_group_size)
    dataset = rooted.upload(path=file)
    parts = rooted.parts(dataset)
    assert max(part.row_count for part in parts) < 130
    for order in (range(len(parts)), _RANDOM.permutation(len(parts))):
        read = {place: parts[place].read(["y"]).matrix[:, 0] for place in order}
        assert np.concatenate([read[place] for place in range(len(parts))]).tolist() == ROWS["y"].to_pylist()
    assert rooted.fit(dataset=dataset["id"], target="y") == rooted.fit(file.read_bytes(), target="y")
    assert code_of(rooted.append, dataset, file.read_bytes()) == "dataset_fixed"
    rooted("DELETE", "/datasets/{id}", b"", dataset["id"])
    assert pq.read_table(file) == ROWS


def test_a_folder_with_partitions(rooted, root):
    written(root / "t/year=2023/part-0.parquet", pa.table({"a": [1, 2], "b": ["x", "y"]}))
    written(root / "t/year=2024/part-0.parquet", pa.table({"b": ["z"], "a": [2.5]}))
    written(root / "t/_temporary/part-0.parquet")
    (root / "t/README.md").write_text("Sales")
    dataset = rooted.upload(path=root / "t")
    assert [column["type"] for column in dataset["columns"]] == ["number", "text", "number"]
    expected = {"a": [1, 2, 2.5], "b": ["x", "y", "z"], "year": ["2023", "2023", "2024"]}
    assert pq.read_table(io.BytesIO(rooted.download(dataset))).to_pydict() == expected
    written(root / "t/year=2025/part-0.parquet", pa.table({"a": [1]}))
    assert code_of(rooted.upload, path=root / "t") == "columns_differ"


def test_nothing_outside_the_roots_is_reached(call, rooted, root, tmp_path):
    outside = written(tmp_path / "data2" / "rows.parquet")
    (root / "link.parquet").symlink_to(outside)
    (root / "door").symlink_to(outside.parent)
    for folder, target in (("with-file", outside), ("with-folder", outside.parent)):
        written(root / folder / "own.parquet")
        (root / folder / target.name).symlink_to(target)
    paths = [
        outside,
        outside.with_name("absent"),
        tmp_path,
        f"{root}/../data2/rows.parquet",
        "s3://bucket/rows.parquet",
    ]
    paths += [root / name for name in ("link.parquet", "door", "door/rows.parquet", "with-file", "with-folder")]
    assert {code_of(rooted.upload, path=path) for path in paths} == {"outside_roots"}
    assert code_of(call.upload, path=root / "with-file" / "own.parquet") == "outside_roots"


def test_what_is_no_parquet_file(rooted, root):
    (root / "rows.csv").write_text("x\n1\n")
    (root / "empty.parquet").touch()
    (root / "cut.parquet").write_bytes(written(root / "whole.parquet").read_bytes()[:-9])
    (root / "piped").mkdir()
    os.mkfifo(root / "piped" / "pipe.parquet")
    names = ("rows.csv", "empty.parquet", "cut.parquet", "absent", "piped", "a\0b")
    assert [code_of(rooted.upload, path=f"{root}/{name}") for name in names] == [
        *("unknown_format", "unknown_format", "unreadable", "path_not_found", "path_not_found", "invalid_option")
    ]


@pytest.mark.parametrize("change", ["rewritten", "rewritten with its time", "removed", "a link", "below a link"])
def test_a_later_change_is_an_error(rooted, root, tmp_path, change):
    file = written(root / "t" / "rows.parquet", compression="none")
    dataset, before = rooted.upload(path=file), file.stat()
    rooted.parts(dataset)[0].read()  # The file is now held open.
    if change.startswith("rewritten"):
        written(file, ROWS.take(np.arange(600)[::-1]), compression="none")
        if change.endswith("time"):
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        moved = file.parent if change == "below a link" else file
        moved.rename(tmp_path / "outside")
        if change != "removed":
            moved.symlink_to(tmp_path / "outside")
    with pytest.raises(BetahatError, match=r'"rows\.parquet".*register it again') as refused:
        rooted.parts(dataset)[1].read()
    assert refused.value.code == "dataset_changed"


def test_a_root_that_is_withdrawn_is_out_of_reach(call, rooted, root):
    assert code_of(call.download, rooted.upload(path=written(root / "rows.parquet"))) == "outside_roots"
