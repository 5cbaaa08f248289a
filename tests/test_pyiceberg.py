"""PyIceberg shares the catalog: it reads and prunes what tarn writes, and tarn reads what it writes."""

import math
import shutil
import subprocess
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import IntegerType, LongType, StringType

ID = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")


def column(scan, name):
    return sorted(scan.to_arrow()[name].to_pylist())


def test_every_type_goes_both_ways(db, catalog):
    columns = {
        "boolean": ("true", True),
        "int": ("-7", -7),
        "bigint": ("9223372036854775807", 2**63 - 1),
        "real": ("1.5", 1.5),
        "float8": ("-0.1", -0.1),
        "numeric(9,2)": ("-1.25", Decimal("-1.25")),
        "numeric(18,0)": ("123456789012345678", Decimal(123456789012345678)),
        "numeric(38,10)": ("-1e27", Decimal("-1e27")),
        "date": ("'1969-12-31'", date(1969, 12, 31)),
        "time": ("'23:59:59.5'", time(23, 59, 59, 500000)),
        "timestamp": ("'1900-01-01 01:02'", datetime(1900, 1, 1, 1, 2)),
        "timestamptz": ("'2024-01-01 02:00+02'", datetime(2024, 1, 1, tzinfo=UTC)),
        "text": ("'华东'", "华东"),
        "uuid": (f"'{ID}'", ID),
        "fixed(2)": ("'ab'", b"ab"),
        "bytea": (r"'\x00ff'", b"\x00\xff"),
        "int[]": ("array[1, null]", [1, None]),
        "map(text, float8)": ("map(array['k'], array[2.5])", [("k", 2.5)]),
        "struct(a int, b text[])": ("row(1, array['x'])", {"a": 1, "b": ["x"]}),
    }
    db.execute(f"CREATE TABLE t ({', '.join(f'c{n} {kind}' for n, kind in enumerate(columns))})")
    db.execute(f"INSERT INTO t VALUES ({', '.join(sql for sql, _ in columns.values())}), ({'null, ' * 18} null)")
    table = catalog.load_table("public.t")
    assert table.format_version == 2
    rows = table.scan().to_arrow()
    assert [list(row.values()) for row in rows.to_pylist()] == [[value for _, value in columns.values()], [None] * 19]

    ours = db.execute("SELECT * FROM t").fetchall()
    table.append(rows)
    assert db.execute("SELECT * FROM t").fetchall() == ours * 2


@pytest.mark.parametrize(
    ("partitioning", "condition", "expected", "files"),
    [
        ("name", "name = 'x/y'", [1], 1),
        ("truncate(2, name)", "name = 'plum'", [2], 1),
        ("bucket(64, name)", "name = 'plum'", [2], 1),
        ("bucket(id, 64)", "id = 3", [3], 1),
        ("bucket(64, price)", "price = 10.65", [2], 1),
        ("truncate(50, price)", "price < 0.00", [1], 1),
        ("year(at)", "at < '1970-01-01T00:00:00'", [1], 1),
        ("month(at)", "at >= '2024-02-01T00:00:00'", [3], 1),
        ("day(at)", "at is null", [4], 1),
        ("hour(at)", "at > '1969-12-31T23:30:00'", [2, 3], 2),
        ("void(id)", "id = 3", [3], 1),
    ],
)
def test_partitions_prune_and_take_appends(db, catalog, partitioning, condition, expected, files):
    db.execute(
        f"CREATE TABLE t (id bigint, name text, price numeric(6,2), at timestamp) PARTITIONED BY ({partitioning})"
    )
    db.execute(
        "INSERT INTO t VALUES (1, 'x/y', -0.01, '1969-12-31 23:00'), (2, 'plum', 10.65, '2024-01-31'),"
        " (3, 'pear', 3, '2024-02-01'), (4, null, null, null)"
    )
    table = catalog.load_table("public.t")
    scan = table.scan(row_filter=condition)
    assert (column(scan, "id"), len(list(scan.plan_files()))) == (expected, files)

    table.append(table.scan().to_arrow())
    assert db.execute(f"SELECT id FROM t WHERE {condition} ORDER BY id").fetchall() == [
        (n,) for n in sorted(expected * 2)
    ]


def test_column_statistics_prune(db, catalog):
    db.execute("CREATE TABLE t (n int, x float8, s text) WITH (sorted_by = 'n desc')")
    db.execute("INSERT INTO t VALUES (1, 'NaN', 'a-long-name-that-gets-truncated'), (2, 1.5, null), (3, null, 'a')")
    db.execute("INSERT INTO t VALUES (10, 7, 'z')")
    table = catalog.load_table("public.t")
    assert str(table.sort_order().fields[0]) == "1 DESC NULLS FIRST"
    (task,) = table.scan(row_filter="n < 5").plan_files()
    assert (dict(task.file.null_value_counts), dict(task.file.nan_value_counts)) == ({1: 0, 2: 1, 3: 1}, {2: 1})
    assert (task.file.lower_bounds[3], task.file.upper_bounds[3]) == (b"a", b"a-long-name-thau")
    assert table.scan(row_filter="n < 5").to_arrow()["n"].to_pylist() == [3, 2, 1]
    assert math.isnan(column(table.scan(row_filter="x is nan"), "x")[0])


def test_commits_interleave_on_a_table_that_pyiceberg_made_and_changed(db, catalog):
    catalog.create_namespace("theirs")
    table = catalog.create_table("theirs.t", pa.schema([("n", pa.int32()), ("city", pa.string())]))
    table.append(pa.table({"n": pa.array([1, 2], pa.int32()), "city": ["Oslo", "Lima"]}))
    db.execute("INSERT INTO theirs.t VALUES (3, 'Pune')")
    with table.refresh().update_schema() as schema:
        schema.rename_column("city", "town").update_column("n", LongType())
    table.update_schema().add_column("city", StringType()).commit()
    table.delete("n = 2")
    db.execute("INSERT INTO theirs.t VALUES (5000000000, 'Bern', 'new')")
    expected = [(1, "Oslo", None), (3, "Pune", None), (5000000000, "Bern", "new")]
    assert db.execute("SELECT * FROM theirs.t WHERE n > 0 ORDER BY n").fetchall() == expected
    assert column(table.refresh().scan(), "town") == ["Bern", "Oslo", "Pune"]


def test_a_default_that_another_engine_set_is_filled_in(db, catalog):
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    catalog.load_table("public.t").update_schema().add_column("added", IntegerType(), default_value=7).commit()
    db.execute("INSERT INTO t (n) VALUES (2)")
    assert db.execute("SELECT * FROM t WHERE added = 7").fetchall() == [(1, 7), (2, 7)]


def test_a_copy_that_tarn_never_saw_in_its_first_place_leaves_that_alone(tarn, tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.mkdir()
    theirs = SqlCatalog("tarn", uri=f"sqlite:///{original}/catalog.db", warehouse=f"file://{original}")
    theirs.create_namespace("public")
    theirs.create_table("public.t", pa.schema([("n", pa.int64())])).append(pa.table({"n": [1]}))
    shutil.copytree(original, copy)
    before, command = sorted(original.rglob("*")), [tarn, "sql", "--warehouse", copy, "--format", "csv", "-c"]
    subprocess.run([*command, "INSERT INTO t VALUES (2); OPTIMIZE t; VACUUM t RETAIN 0 HOURS"], check=True)
    assert sorted(original.rglob("*")) == before
    shutil.rmtree(original)
    assert subprocess.check_output([*command, "TABLE t"], text=True).split() == ["n", "1", "2"]


def test_a_partition_field_never_has_another_columns_name(db, catalog):
    db.execute("CREATE TABLE t PARTITIONED BY (a) AS SELECT 1 AS a")
    db.execute("ALTER TABLE t RENAME a TO b; ALTER TABLE t ADD a text")
    catalog.load_table("public.t").update_schema().add_column("c", StringType()).commit()
    assert column(catalog.load_table("public.t").scan(row_filter="b = 1"), "b") == [1]
