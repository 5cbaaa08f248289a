"""psycopg and psql."""

import subprocess
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import uuid4

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

VALUES = [
    True,
    -7,
    2**40,
    10**30,
    0.1,
    float("-inf"),
    *map(Decimal, ["0", "-0.00012", "12345.678", "10000", "1.50"]),
    "it's 华东",
    b"\x00\xff",
    date(1969, 12, 31),
    time(1, 2, 3, 4),
    datetime(1, 1, 1),
    datetime(2024, 6, 1, 12, tzinfo=UTC),
    timedelta(days=-3, seconds=5, microseconds=6),
    uuid4(),
    [1, None, 3],
    [Decimal("1.5")],
    None,
]


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
@pytest.mark.parametrize("binary", [False, True])
def test_values_come_back_as_they_were_sent(db, placeholder, binary):
    for value in VALUES:
        assert db.execute(f"SELECT {placeholder}", [value], binary=binary).fetchone() == (value,)


def test_many_parameters_and_prepared_statements(db):
    db.execute("CREATE TABLE t (n int NOT NULL, day date)")
    db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", [(n, f"2024-01-{n + 1:02}") for n in range(8)])
    with pytest.raises(psycopg.errors.NotNullViolation):
        db.execute("INSERT INTO t VALUES (%s)", [None])
    # psycopg prepares a statement by name once it has run five times.
    counts = [db.execute("SELECT count(*) FROM t WHERE day > %s", [date(2024, 1, n)]).fetchone() for n in range(1, 9)]
    assert counts == [(n,) for n in range(7, -1, -1)]
    db.execute("DROP TABLE t")


def test_transactions_savepoints_and_their_status(address, db):
    db.execute("CREATE TABLE t (n int PRIMARY KEY)")
    with psycopg.connect(address) as connection:
        assert connection.execute("INSERT INTO t VALUES (%s), (2) RETURNING n", [1]).fetchall() == [(1,), (2,)]
        assert connection.info.transaction_status.name == "INTRANS"
        with pytest.raises(psycopg.errors.UniqueViolation), connection.transaction():
            connection.execute("UPDATE t SET n = %s", [5])
        assert connection.execute("DELETE FROM t WHERE n = %s", [2]).rowcount == 1
        assert db.execute("SELECT * FROM t").fetchall() == []
        connection.commit()
        with pytest.raises(psycopg.errors.SyntaxError):
            connection.execute("SELEC")
        assert connection.info.transaction_status.name == "INERROR"
        connection.rollback()
    assert db.execute("SELECT * FROM t").fetchall() == [(1,)]


def test_a_version_can_be_a_parameter(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    version, time = db.execute('SELECT snapshot_id, committed_at FROM "t$snapshots"').fetchone()
    db.execute("UPDATE t SET n = 2")
    assert db.execute("SELECT n FROM t FOR VERSION AS OF %s", [version]).fetchall() == [(1,)]
    assert db.execute("SELECT n FROM t FOR TIMESTAMP AS OF %s", [time]).fetchall() == [(1,)]
    assert db.execute("SELECT count(*) FROM table_changes('t', %s)", [version]).fetchall() == [(2,)]
    db.execute("ALTER TABLE t CREATE TAG old AS OF VERSION %s", [version])
    db.execute("RESTORE TABLE t TO VERSION AS OF %s", ["old"])
    assert db.execute("SELECT n FROM t").fetchall() == [(1,)]


def test_old_style_timestamps_in_parquet_keep_their_range(db, tmp_path):
    late = datetime(9999, 1, 1)
    rows = pa.table({"at": [late], "ats": [[late]]})
    pq.write_table(rows, tmp_path / "old.parquet", use_deprecated_int96_timestamps=True)
    assert db.execute(f"SELECT * FROM '{tmp_path}/old.parquet'").fetchall() == [(late, [late])]


def test_psql_describes(psql_binary, address, db):
    def psql(command):
        arguments = [psql_binary, "-X", "-At", "-v", "ON_ERROR_STOP=1", address, "-c", command]
        return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()

    db.execute("CREATE SCHEMA hidden")
    db.execute("CREATE TABLE hidden.h (n int)")
    db.execute("CREATE TABLE t (id bigint NOT NULL, price numeric(12,2), point struct(x int))")
    db.execute("CREATE VIEW v AS SELECT id FROM t")
    assert psql(r"\dn") == ["hidden|tarn", "public|tarn"]
    assert psql(r"\dt") == ["public|t|table|tarn"]
    assert psql(r"\dt hidden.*") == ["hidden|h|table|tarn"]
    assert psql(r"\d t") == ["id|bigint||not null|", "price|numeric(12,2)|||", "point|struct(x integer)|||"]
    assert psql(r"\d v") == ["id|bigint|||"]

    db.execute("CREATE TABLE k (id int PRIMARY KEY, n int DEFAULT 3 CHECK (n > 0))")
    shown = subprocess.run([psql_binary, "-X", address, "-c", r"\d k"], check=True, stdout=subprocess.PIPE, text=True)
    for part in ["| 3", '"k_pkey" PRIMARY KEY, iceberg (id)', '"k_n_check" CHECK (n > 0)']:
        assert part in shown.stdout


def test_a_prepared_write_whose_result_has_changed_writes_nothing(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    db.execute("UPDATE t SET n = n + 1 RETURNING *", prepare=True)
    with psycopg.connect(db.info.dsn, autocommit=True) as other:
        other.execute("ALTER TABLE t ADD note text")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="result type"):
        db.execute("UPDATE t SET n = n + 1 RETURNING *", prepare=True)
    assert db.execute("SELECT n FROM t").fetchall() == [(2,)]
