"""An Iceberg REST catalog: SeaweedFS's, and a mock for what that lacks and for faults."""

import json
import time
from urllib.parse import quote

import pyarrow as pa
import pytest
from conftest import refused
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable
from relay import LOSE_THE_REPLY, relaying
from rest_mock import Refusal, running_mock
from servers import command, serving, values
from stores import iceberg_properties, s3_variables

ONE_ROW = pa.table({"n": pa.array([7], pa.int32())})


@pytest.fixture
def lake(tarn, warehouse, mock):
    with serving(tarn, warehouse, "--catalog", mock.url, "--optimize-limit", 0, "--refresh-interval", 0) as db:
        yield db


def once(mock, when, work):
    """Runs `work` before or after the next commit."""

    def hook(request):
        if request.is_commit:
            setattr(mock, when, lambda _: None)
            work()

    setattr(mock, when, hook)


def refusing(status):
    def refuse():
        raise Refusal(status, "Trouble")

    return refuse


@pytest.mark.parametrize("picks_the_place", ["tarn", "server"])
def test_seaweedfs(tarn, warehouse, seaweedfs, tmp_path, picks_the_place):
    bucket, variables = f"lake-{picks_the_place}", s3_variables(seaweedfs.port)
    flags = ["--catalog", seaweedfs.new_catalog(bucket)]
    if picks_the_place == "tarn":
        warehouse, flags = f"s3://{bucket}", [*flags, "--state-folder", tmp_path / "state"]
    with serving(tarn, warehouse, *flags, **variables) as db:
        db.execute("CREATE TABLE t (tags text[], id int PRIMARY KEY, code varchar(3)) PARTITIONED BY (bucket(2, id))")
        db.execute("INSERT INTO t VALUES ('{a}', 1, 'x'), ('{b}', 2, 'y'), (NULL, 3, 'z')")
        db.execute("ALTER TABLE t CREATE TAG loaded")
        for change in [
            "ADD extra int",
            "DROP extra",
            "RENAME code TO mark",
            "SET ('write.delete.mode' = 'merge-on-read')",
        ]:
            db.execute(f"ALTER TABLE t {change}")
        db.execute("DELETE FROM t WHERE id = 2; UPDATE t SET mark = 'w' WHERE id = 3")
        refused(db, "INSERT INTO t VALUES (NULL, 4, 'long')", "22001")
        for upkeep in ["OPTIMIZE t", "VACUUM t RETAIN 0 HOURS"]:
            db.execute(upkeep)
        assert db.execute("TABLE t ORDER BY id").fetchall() == [(["a"], 1, "x"), (None, 3, "w")]
        assert values(db, "SELECT code FROM t VERSION AS OF 'loaded' ORDER BY id") == ["x", "y", "z"]

        db.execute("CREATE SCHEMA s; CREATE TABLE s.u AS SELECT 1 AS n, ARRAY[2] AS list, 3 AS last")
        db.execute("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t")
        refused(db, "INSERT INTO t (id) VALUES (5); INSERT INTO s.u VALUES (2)", "0A000", "several tables")
        refused(db, "ALTER TABLE t RENAME TO w", "0A000", "renaming")
        assert db.execute("SELECT *, (TABLE v) FROM s.u").fetchall() == [(1, [2], 3, 2)]
        # This server names both tables' first metadata files alike.
        db.execute("DROP TABLE s.u")
        db.execute("CREATE TABLE s.u AS SELECT 'new' AS word")
        assert values(db, "TABLE s.u") == ["new"]
        [manifest, *_] = values(db, 'SELECT path FROM "t$manifests"')
        folder = manifest.rsplit("/", 1)[0]
    names = [file.base_name for file in seaweedfs.list(folder) if file.base_name.endswith(".json")]
    latest = max(names, key=lambda name: int(name[1:].split(".")[0]))
    theirs = StaticTable.from_metadata(f"{folder}/{latest}", iceberg_properties(seaweedfs.port))
    assert sorted(theirs.scan().to_arrow()["mark"].to_pylist()) == ["w", "x"]
    assert command(tarn, "check", "--warehouse", warehouse, *flags, **variables)[0] == 0
    wrong = variables | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert command(tarn, "check", "--warehouse", warehouse, *flags, **wrong)[0] == 1


def test_another_engine_reads_and_writes_beside_us(lake, mock):
    theirs = RestCatalog("theirs", uri=mock.url)
    for levels in [("a",), ("a", "b"), ("c",), ("d",)]:
        theirs.create_namespace(levels)
    # More than a page of each.
    for name in ["t", "u", "odd /?%# name"]:
        theirs.create_table(("a", "b", name), ONE_ROW.schema)
    assert len(values(lake, "SELECT 1 FROM pg_tables WHERE schemaname = 'a.b'")) == 3
    lake.execute('INSERT INTO "a.b"."odd /?%# name" VALUES (1); INSERT INTO "a.b".t VALUES (1)')
    once(mock, "before", lambda: theirs.load_table("a.b.t").append(ONE_ROW))
    lake.execute('UPDATE "a.b".t SET n = 2 WHERE n = 1')
    assert sorted(theirs.load_table("a.b.t").scan().to_arrow()["n"].to_pylist()) == [2, 7]
    lake.execute('BEGIN; DELETE FROM "a.b".t')
    once(mock, "before", lambda: theirs.load_table("a.b.t").delete("n = 7"))
    refused(lake, "COMMIT", "40001")
    theirs.drop_table("a.b.u")
    refused(lake, 'TABLE "a.b".u', "42P01")


def test_a_commit_is_conflicted_refused_or_unknown(tarn, warehouse, mock):
    with relaying(int(mock.url.rsplit(":")[-1])) as relay:
        flags = ["--catalog", f"http://127.0.0.1:{relay.port}"]
        with serving(tarn, warehouse, *flags) as db:
            db.execute("CREATE TABLE t (n int)")
            for n, (when, status, code) in enumerate(
                [
                    ("before", 500, "40003"),
                    ("after", 502, "40003"),
                    ("before", 400, "22023"),
                    ("before", 403, "42501"),
                    ("before", 301, "22023"),
                ]
            ):
                once(mock, when, refusing(status))
                refused(db, f"INSERT INTO t VALUES ({n})", code, "Trouble")
            for status in [409, 429]:
                once(mock, "before", refusing(status))
                db.execute(f"INSERT INTO t VALUES ({status})")
            relay.intercept = lambda piece: LOSE_THE_REPLY if b'"requirements"' in piece else None
            refused(db, "INSERT INTO t VALUES (9)", "40003")
            assert values(db, "SELECT n FROM t ORDER BY n") == [1, 9, 409, 429]
            mock.before = lambda _: refusing(503)()
            refused(db, "TABLE t", "58000")
            mock.before = lambda _: None
        assert command(tarn, "check", "--warehouse", warehouse, *flags)[0] == 0


def test_what_one_request_cannot_do_is_refused_whole(tarn, warehouse, lake, mock):
    lake.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE u AS SELECT 1 AS n")
    for sql in ["DROP TABLE t, u", "INSERT INTO t VALUES (2); ALTER TABLE u RENAME TO w"]:
        refused(lake, sql, "0A000", "in one commit")
    for sql in ["ALTER TABLE u RENAME TO w", "DROP TABLE w", "UNDROP TABLE w"]:
        lake.execute(sql)
    mock.endpoints = ["GET /v1/{prefix}/namespaces"]
    with serving(tarn, warehouse, "--catalog", mock.url) as db:
        refused(db, "INSERT INTO t VALUES (2); INSERT INTO w VALUES (2)", "0A000", "several tables")
    assert values(lake, "TABLE t UNION ALL TABLE w") == [1, 1]


def test_a_schema_and_its_first_table_commit_together(lake):
    lake.execute("BEGIN; CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS n; ROLLBACK")
    lake.execute("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 2 AS n")
    assert values(lake, "TABLE s.t") == [2]


def test_a_purge_spares_a_new_table_in_the_same_folder(tarn, warehouse, lake, mock):
    mock.folder_of = lambda name: name
    lake.execute("CREATE TABLE t AS SELECT 1 AS n")
    lake.execute("DROP TABLE t")
    lake.execute("BEGIN; CREATE TABLE t AS SELECT 2 AS n")
    assert command(tarn, "sql", "--warehouse", warehouse, "--catalog", mock.url, "-c", "VACUUM RETAIN 0 HOURS")[0] == 0
    lake.execute("COMMIT")
    assert values(lake, "TABLE t") == [2]


def test_a_dropped_table_keeps_its_files_from_other_roles(tarn, warehouse, mock):
    with serving(tarn, warehouse, "--catalog", mock.url, TARN_PASSWORD="secret") as db:
        db.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE ROLE reader; GRANT pg_read_server_files TO reader")
        [file] = values(db, 'SELECT file_path FROM "t$files"')
        for change in ["SELECT 1", "DROP TABLE t"]:
            db.execute(f"RESET ROLE; {change}; SET ROLE reader")
            refused(db, f"SELECT * FROM '{file}'", "42501")


def test_a_schema_that_comes_back_keeps_its_history(lake):
    lake.execute("CREATE TABLE t AS SELECT 1 AS a")
    times = []
    for old, new in ["ab", "ba", "ac"]:
        lake.execute(f"ALTER TABLE t RENAME {old} TO {new}")
        times += values(lake, "SELECT clock_timestamp()::text")
    assert [lake.execute(f"SELECT * FROM t TIMESTAMP AS OF '{at}'").description[0].name for at in times] == [*"bac"]


def test_tokens_and_oauth2(tarn, warehouse, mock):
    mock.secret, mock.tokens = "hunter2", ["fixed"]

    def runs(query):
        code, output = command(
            tarn, "sql", "-c", "SELECT 1", "--warehouse", warehouse, "--catalog", f"{mock.url}?{query}"
        )
        assert "hunter" not in output
        return code == 0 or output

    assert runs("token=fixed") is True
    assert all("HTTP 401" in runs(query) for query in ["", "token=hunter3", "credential=id:hunter3"])
    assert 'no option "tokn"' in runs("tokn=hunter2")
    with serving(tarn, warehouse, "--catalog", f"{mock.url}?credential=id:hunter2", "--optimize-limit", 0) as db:
        db.execute("CREATE TABLE t (n int)")
        once(mock, "before", mock.tokens.clear)
        db.execute("INSERT INTO t VALUES (1)")
        assert values(db, "TABLE t") == [1] and len(mock.tokens) == 1


def test_vended_keys_are_the_only_ones_needed(tarn, seaweedfs, tmp_path):
    root, given = f"s3://files/{tmp_path.name}", []

    def vend():
        given.append(str(round(1000 * time.time()) + 400))
        return iceberg_properties(seaweedfs.port) | {"s3.session-token-expires-at-ms": given[-1]}

    with running_mock(tmp_path, seaweedfs.files()) as mock:
        mock.vended, flags = vend, ["--catalog", mock.url, "--state-folder", tmp_path / "state"]
        with serving(tarn, root, *flags) as db:
            db.execute("CREATE TABLE t AS SELECT 1 AS n")
            time.sleep(0.4)
            before = len(given)
            db.execute("INSERT INTO t VALUES (2)")
            assert len(given) > before
            [file, *_] = values(db, 'SELECT file_path FROM "t$files"')
        with serving(tarn, root, *flags) as db:
            assert values(db, "SELECT sum(n) FROM t") == [3]
            refused(db, f"SELECT * FROM '{file.replace(tmp_path.name, 'elsewhere')}'", "22023", "there are no keys")
        assert command(tarn, "backup", tmp_path / "copy", "--warehouse", root, *flags)[0] == 0
    assert (
        command(tarn, "sql", "--warehouse", tmp_path / "copy", "--format", "json", "-c", "SELECT sum(n) FROM t")[0] == 0
    )


def test_our_own_state_can_be_shared_in_postgres(tarn, mock, postgres_port, tmp_path):
    state = f"postgres://tarn@127.0.0.1:{postgres_port}/tarn?schema={tmp_path.name}"
    flags = ["--catalog", f"{mock.url}?state={quote(state, safe='')}"]
    with serving(tarn, tmp_path / "one", *flags) as one, serving(tarn, tmp_path / "other", *flags) as other:
        one.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS SELECT n + 1 FROM t")
        assert values(other, "TABLE v") == [2]
    assert "v" not in json.dumps([list(tables) for tables in mock.catalogs["main"].values()])
    assert "is not a catalog itself" in command(tarn, "check", "--warehouse", tmp_path / "one", "--catalog", state)[1]
