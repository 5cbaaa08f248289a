"""A warehouse and other engines' tables on S3 and Azure, against real servers."""

import itertools
import time

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import eventually, need_conda, refused
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from relay import HANG_UP, LOSE_THE_REPLY, relaying, request_in
from servers import command, serving, values
from stores import iceberg_properties, running_azurite, s3_variables

THROTTLED = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
# Two parts, because hashes do not compress.
LARGE = "SELECT n, md5(n::text) AS a, md5(n || 'b') AS b FROM generate_series(1, 200000) n"


@pytest.fixture
def relay(seaweedfs):
    with relaying(seaweedfs.port) as relay:
        yield relay


@pytest.fixture
def flags(tmp_path):
    return ["--catalog", f"sqlite:{tmp_path}/catalog.db", "--state-folder", tmp_path / "state"]


@pytest.fixture
def root(tmp_path):
    return f"s3://files/{tmp_path.name}"


@pytest.fixture
def lake(tarn, root, flags, relay):
    with serving(tarn, root, *flags, "--optimize-limit", 0, **s3_variables(relay.port)) as db:
        db.execute("SET tarn.result_cache = off")
        yield db


def keys_under(seaweedfs, root):
    return {file.path for file in seaweedfs.list(root)}


def whole_life(tarn, db, tmp_path, arguments, variables):
    db.execute(f"CREATE TABLE t WITH ('write.delete.mode' = 'merge-on-read') AS {LARGE}")
    db.execute("ALTER TABLE t CREATE TAG loaded; DELETE FROM t WHERE n % 2 = 0")
    db.execute("CREATE TABLE p PARTITIONED BY (k) AS SELECT n % 3 AS k, n FROM generate_series(1, 9) n")
    db.execute("CREATE TEMP TABLE scratch AS TABLE p; UPDATE p SET n = 0 WHERE k = 1; OPTIMIZE p")
    assert any("file" in row for row in db.execute("VACUUM RETAIN 0 HOURS DRY RUN"))
    db.execute("VACUUM RETAIN 0 HOURS")
    query = "SELECT count(*) FILTER (WHERE b = md5(n || 'b')), (SELECT sum(n) FROM p) FROM t"
    assert db.execute(query).fetchone() == (100000, 33)
    assert values(db, "SELECT count(a) FROM t VERSION AS OF 'loaded'") == [200000]
    assert command(tarn, "check", *arguments, **variables)[0] == 0
    assert command(tarn, "backup", tmp_path / "copy", *arguments, **variables)[0] == 0
    # Without keys, so it cannot have touched the original.
    assert command(tarn, "sql", "--warehouse", tmp_path / "copy", "--format", "csv", "-c", query)[1].endswith(
        "100000,33\n"
    )


def test_a_warehouse_on_s3(tarn, lake, root, flags, relay, seaweedfs, tmp_path):
    whole_life(tarn, lake, tmp_path, ["--warehouse", root, *flags], s3_variables(relay.port))
    assert sum("partNumber=" in path for _, path in relay.requests) >= 2
    catalog = SqlCatalog("tarn", uri=f"sqlite:///{tmp_path}/catalog.db", **iceberg_properties(seaweedfs.port))
    assert len(catalog.load_table("public.t").scan(selected_fields=["n"]).to_arrow()) == 100000


def test_a_warehouse_and_a_folder_on_azure(tarn, flags, tmp_path):
    need_conda()
    root = "abfss://files@tarn.dfs.core.windows.net/lake"
    with running_azurite(tmp_path / "azurite") as variables, serving(tarn, root, *flags, **variables) as db:
        whole_life(tarn, db, tmp_path, ["--warehouse", root, *flags], variables)
        [file] = values(db, 'SELECT file_path FROM "t$files" WHERE content = 0')
        newest = file.split("/data/")[0] + "/metadata/*.metadata.json"
        db.execute(f"CREATE EXTERNAL TABLE raw STORED AS iceberg LOCATION '{newest}'")
        db.execute(f"CREATE EXTERNAL TABLE one STORED AS parquet LOCATION '{file}'")
        assert db.execute("SELECT count(n), (SELECT count(n) FROM one) FROM raw").fetchone() == (100000, 200000)
        wrong = variables | {"AZURE_STORAGE_ACCOUNT_KEY": "d3Jvbmc="}
        assert "refuses the keys" in command(tarn, "check", "--warehouse", root, *flags, **wrong)[1]
        assert "does not exist" in command(tarn, "check", "--warehouse", "az://absent/lake", *flags, **variables)[1]


def test_what_is_wrong_is_named_at_the_start(tarn, root, flags, seaweedfs, tmp_path):
    good = s3_variables(seaweedfs.port)

    def says(words, warehouse=root, flags=flags, **changed):
        code, output = command(tarn, "sql", "-c", "SELECT 1", "--warehouse", warehouse, *flags, **good | changed)
        assert code == 1 and words in output and "hunter2" not in output, output

    says("refuses the keys", AWS_SECRET_ACCESS_KEY="hunter2")
    says('the bucket "absent" does not exist', "s3://absent/lake")
    says("there are no keys", AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    says("give --catalog", flags=[])
    for text, words in [("secret = 'hunter2'", 'no option "secret"'), ("token = hunter2", "line 2")]:
        (tmp_path / "tarn.toml").write_text(f"[stores.s3]\n{text}")
        says(words, flags=[*flags, "--config", tmp_path / "tarn.toml"])
    (tmp_path / "tarn.toml").write_text('[stores."s3://files"]\naccess_key_id = "a"\nsecret_access_key = "hunter2"')
    says("refuses the keys", flags=[*flags, "--config", tmp_path / "tarn.toml"])
    assert command(tarn, "sql", "-c", "SELECT 1", "--warehouse", root, *flags, **good)[0] == 0
    says("belongs to the warehouse", f"{root}-other")


def test_throttling_and_lost_connections_are_retried(lake, relay):
    faults = itertools.cycle([THROTTLED, None, HANG_UP, None, None, LOSE_THE_REPLY, None, None])
    relay.intercept = lambda piece: next(faults) if request_in(piece) else None
    lake.execute("CREATE TABLE t AS SELECT generate_series(1, 100) AS n; DELETE FROM t WHERE n > 10")
    assert values(lake, "SELECT sum(n) FROM t") == [55]


def test_a_store_that_goes_away_loses_nothing(tarn, root, flags, relay, tmp_path):
    (tmp_path / "tarn.toml").write_text("[stores.s3]\nmax_retries = 1")
    with serving(tarn, root, *flags, "--config", tmp_path / "tarn.toml", **s3_variables(relay.port)) as db:
        db.execute("CREATE TABLE t AS SELECT 1 AS n")
        # From each request of a write in turn.
        for good in itertools.count():
            start = len(relay.requests)
            relay.intercept = lambda _, last=start + good: HANG_UP if len(relay.requests) > last else None
            try:
                db.execute("UPDATE t SET n = n + 1")
                break
            except psycopg.Error as error:
                assert error.sqlstate == "58000" and "the store is not available" in str(error), error
            finally:
                relay.intercept = lambda _: None
            assert values(db, "TABLE t") == [1]
        assert good > 3 and values(db, "TABLE t") == [2]
    assert command(tarn, "check", "--warehouse", root, *flags, **s3_variables(relay.port))[0] == 0


def test_a_cancel_does_not_wait_for_the_store(lake, relay):
    lake.execute("CREATE TABLE t AS SELECT 1 AS n; SET statement_timeout = 200")
    relay.intercept = lambda _: time.sleep(25)
    refused(lake, "SELECT n + 1 FROM t", "57014")
    relay.intercept = lambda _: None
    lake.execute("RESET statement_timeout")
    assert values(lake, "SELECT n + 1 FROM t") == [2]


def test_a_rollback_and_a_purge_leave_no_file(lake, root, seaweedfs):
    lake.execute("CREATE TABLE t AS SELECT 1 AS n")
    before = keys_under(seaweedfs, root)
    lake.execute("BEGIN; INSERT INTO t VALUES (2)")
    assert keys_under(seaweedfs, root) > before
    lake.execute("ROLLBACK")
    eventually(lambda: keys_under(seaweedfs, root) == before)
    lake.execute("DROP TABLE t")
    lake.execute("VACUUM t RETAIN 0 HOURS")
    assert keys_under(seaweedfs, root) == set()


def test_reads_are_merged_and_kept(tarn, root, flags, relay, tmp_path):
    cache, query = tmp_path / "cache", "SELECT count(*) FROM t WHERE a < b AND n > 0"

    def data_reads(*more):
        with serving(tarn, root, *flags, *more, **s3_variables(relay.port)) as db:
            db.execute(f"CREATE TABLE IF NOT EXISTS t AS {LARGE}; SET tarn.result_cache = off")
            relay.requests.clear()
            answer, first = values(db, query), list(relay.requests)
            assert values(db, query) == answer == values(db, f"SELECT count(*) FROM ({LARGE}) t WHERE a < b")
            assert relay.requests == first
            return sum(path.endswith(".parquet") for _, path in first)

    assert 1 < data_reads("--disk-cache", cache) <= 8
    assert data_reads("--disk-cache", cache) == 0
    next(cache.iterdir()).write_bytes(b"damaged, and longer than a checksum")
    assert data_reads("--disk-cache", cache) == 1
    assert data_reads("--disk-cache", cache, "--disk-cache-limit", "1MB") > 1
    assert 0 < sum(file.stat().st_size for file in cache.iterdir()) <= 1 << 20


def test_other_engines_tables_in_a_bucket(tarn, warehouse, root, seaweedfs, tmp_path):
    variables, files = s3_variables(seaweedfs.port), seaweedfs.files()
    rows = pa.table({"n": [1, 2, 3], "k": ["a b", "a b", "c/%"]})
    options = variables | {"AWS_ALLOW_HTTP": "true"}
    write_deltalake(f"{root}/delta", rows, partition_by=["k"], storage_options=options)
    pq.write_to_dataset(
        rows, f"{root[5:]}/plain", partition_cols=["k"], filesystem=files, basename_template="{i}.parquet"
    )
    theirs = SqlCatalog(
        "theirs", uri=f"sqlite:///{tmp_path}/theirs.db", warehouse=root, **iceberg_properties(seaweedfs.port)
    )
    theirs.create_namespace("db")
    table = theirs.create_table("db.t", rows.schema)
    table.append(rows)
    with serving(tarn, warehouse, **variables) as db:
        for kind, location in [
            ("delta", f"{root}/delta/"),
            ("parquet", f"{root}/plain"),
            ("iceberg", f"{table.location()}/metadata/*.metadata.json"),
        ]:
            db.execute(f"CREATE EXTERNAL TABLE {kind} STORED AS {kind} LOCATION '{location.replace('s3:', 's3a:')}'")
            assert db.execute(f"SELECT n, k FROM {kind} ORDER BY n").fetchall() == [(1, "a b"), (2, "a b"), (3, "c/%")]
        assert values(db, f"SELECT sum(n) FROM read_parquet('{root}/plain/*/*.parquet')") == [6]
        table.append(rows)
        DeltaTable(f"{root}/delta", storage_options=options).delete("n = 1")
        # The same size, and within the same second.
        for n in [7, 8]:
            pq.write_table(pa.table({"n": [n]}), f"{root[5:]}/plain/k=z/0.parquet", filesystem=files)
            assert values(db, "SELECT sum(n) FROM parquet") == [6 + n]
        assert db.execute("SELECT sum(n), (SELECT sum(n) FROM delta) FROM iceberg").fetchone() == (12, 5)
        refused(db, f"SELECT * FROM read_parquet('{root}/*.parquet')", "58P01", "no file matches")
        refused(db, f"SELECT * FROM read_csv('{root}/plain/k=z/0.parquet')", "22023", "named as Parquet")


def test_the_warehouses_own_files_are_not_for_other_roles(tarn, root, flags, seaweedfs):
    with serving(tarn, f"{root}/lake", *flags, TARN_PASSWORD="secret", **s3_variables(seaweedfs.port)) as db:
        db.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE ROLE reader; GRANT pg_read_server_files TO reader")
        db.execute("GRANT CREATE ON SCHEMA public TO reader")
        [file] = values(db, 'SELECT file_path FROM "t$files"')
        db.execute("SET ROLE reader")
        refused(db, f"SELECT * FROM read_parquet('{file.replace('s3:', 's3a:')}')", "42501")
        refused(db, f"CREATE EXTERNAL TABLE e STORED AS parquet LOCATION '{root}'", "42501")


def test_files_land_from_a_bucket_and_are_exported_to_one(lake, root, seaweedfs):
    out, total = "s3://files/landing", "SELECT count(*), sum(n), max(a) FROM {}"
    lake.execute(f"CREATE TABLE t AS SELECT *, (ARRAY['a/b', 'c d'])[n % 2 + 1] AS tag FROM ({LARGE}) large")
    lake.execute(f"COPY t TO '{out}/one.csv' (HEADER)")
    expected = lake.execute(total.format("t")).fetchall()
    assert lake.execute(total.format(f"'{out}/one.csv'")).fetchall() == expected

    lake.execute(f"COPY t TO '{out}/json' (FORMAT json, PARTITION_BY (tag), COMPRESSION gzip)")
    assert {key.split("/")[-2] for key in keys_under(seaweedfs, f"{out}/json")} == {"tag=a%2Fb", "tag=c%20d"}
    lake.execute("CREATE TABLE u (n int, a text, b text, tag text)")
    for count in [200_000, 0]:
        assert lake.execute(f"COPY u FROM '{out}/json/**/*.json.gz' (ONLY_NEW)").rowcount == count
    assert lake.execute("SELECT count(*) FROM (TABLE t EXCEPT TABLE u) missing").fetchall() == [(0,)]

    lake.execute(f"COPY t TO '{out}/parquet' (FORMAT parquet, PARTITION_BY (tag), COMPRESSION zstd)")
    assert lake.execute(f"SELECT min(n) FROM read_parquet('{out}/parquet') WHERE tag = 'a/b'").fetchall() == [(2,)]
    refused(lake, f"COPY t TO '{root}/public/x.csv'", "42501", "inside the warehouse")
