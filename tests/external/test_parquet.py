"""Folders of Parquet files."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import refused
from lake import declare, files_scanned, in_order, rows

pytestmark = pytest.mark.tarn_only


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_hive_partitions_are_typed_columns_that_prune(db, tmp_path):
    write(tmp_path / "t/year=2024/day=2024-01-31/code=007/a.parquet", n=[1], year=[1999])
    write(tmp_path / "t/year=2025/day=__HIVE_DEFAULT_PARTITION__/code=a%2Fb/part-0", n=[2])
    write(tmp_path / "t/_temporary/0/b.parquet", n=[3])
    (tmp_path / "t/_SUCCESS").touch()
    declare(db, "parquet", tmp_path / "t")
    assert rows(db) == [(1, 2024, date(2024, 1, 31), "007"), (2, 2025, None, "a/b")]
    assert files_scanned(db, "SELECT n FROM t WHERE year = 2025") == 1
    write(tmp_path / "t/loose.parquet", n=[4])
    refused(db, "TABLE t", "0A000", "other partition keys")


def test_files_with_other_columns_are_united_by_name(db, tmp_path):
    write(tmp_path / "t/a.parquet", n=pa.array([1], pa.int32()), later=[None], record=[{"x": 1}])
    declare(db, "parquet", tmp_path / "t")
    write(tmp_path / "t/b.parquet", record=[{"y": "why", "x": 2}], later=[1.5], n=[2**40], more=["m"])
    expected = [(1, None, None, 1, None), (2**40, 1.5, "m", 2, "why")]
    assert rows(db, "SELECT n, later, more, (record).x, (record).y FROM t") == in_order(expected)
    assert rows(db, "SELECT count(*), min(n), count(more) FROM t WHERE n < 5") == [(1, 1, 0)]
    write(tmp_path / "t/c.parquet", n=["text"])
    refused(db, "TABLE t", "0A000", '"n" as string where others have long')


def test_no_cache_or_rollup_outlasts_an_overwrite(db, tmp_path):
    write(tmp_path / "t/a.parquet", n=[1, 2])
    declare(db, "parquet", tmp_path / "t")
    db.execute("CREATE MATERIALIZED VIEW total WITH (refresh = 'manual') AS SELECT sum(n) FROM t")
    for values in [[1, 2], [3, 4], [5, 6]]:
        write(tmp_path / "t/a.parquet", n=values)
        assert rows(db, "SELECT sum(n) FROM t") == [(sum(values),)]


def test_what_is_no_such_folder_is_refused(db, tmp_path):
    create, folder = "CREATE EXTERNAL TABLE t STORED AS {} LOCATION '{}'", tmp_path / "t"
    refused(db, create.format("parquet", folder), "58P01", str(folder))
    folder.mkdir()
    for kind in ["Parquet", "Iceberg", "Delta", "Hudi", "Paimon"]:
        refused(db, create.format(kind, folder), "22023", f"no {kind} table")
    refused(db, create.format("orc", folder), "0A000", "orc")
    refused(db, create.format("parquet", folder) + " WITH (a = 1)", "0A000", "WITH")
    (folder / "notes.txt").write_text("not Parquet")
    refused(db, create.format("parquet", folder), "XX001", "notes.txt")
    write(folder / "_delta_log/0.parquet", n=[1])
    refused(db, create.format("parquet", folder), "22023", "STORED AS delta")


def test_a_folder_overrules_the_column_of_its_name(db, tmp_path):
    write(tmp_path / "t/k=1/a.parquet", id=[7], k=[5])
    declare(db, "parquet", tmp_path / "t")
    assert rows(db, "SELECT * FROM t WHERE k = 1") == [(7, 1)]


def test_a_transaction_does_not_read_a_file_that_has_been_overwritten(db, tmp_path):
    write(tmp_path / "t/a.parquet", n=[1])
    declare(db, "parquet", tmp_path / "t")
    db.execute("BEGIN; SELECT count(*) FROM t")
    write(tmp_path / "t/a.parquet", n=[9])
    refused(db, "TABLE t", "22023", "has changed")
