"""A subscription's tables equal a real PostgreSQL's, through its changes and through crashes on either side."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from time import sleep

import psycopg
import pytest
from conftest import address_of, empty_database, eventually, refused
from postgres import programs, running_postgres

BALANCES = """SELECT (SELECT sum(abalance) FROM {0}.pgbench_accounts), (SELECT sum(tbalance) FROM {0}.pgbench_tellers),
    (SELECT sum(bbalance) FROM {0}.pgbench_branches), (SELECT coalesce(sum(delta), 0) FROM {0}.pgbench_history),
    (SELECT count(*) FROM {0}.pgbench_history)"""
LONG = "(SELECT string_agg(md5(n::text || {}), '') FROM generate_series(1, 300) n)"


@pytest.fixture(scope="module")
def publisher_port(tmp_path_factory):
    with running_postgres(tmp_path_factory.mktemp("publisher"), "-c wal_level=logical") as port:
        yield port


@pytest.fixture
def source(publisher_port):
    empty_database(publisher_port)
    with psycopg.connect(address_of(publisher_port), autocommit=True) as connection:
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        yield connection
    with psycopg.connect(address_of(publisher_port), autocommit=True) as connection:
        connection.execute("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots")
        connection.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")


def subscribe(db, source, publication="everything", login=""):
    address = f"{address_of(source.info.port)} {login}".replace("'", "''")
    db.execute(f"CREATE SUBSCRIPTION crm CONNECTION '{address}' PUBLICATION {publication} WITH (schema = 'crm')")


def status(db):
    return db.execute("SELECT state, last_error FROM system.subscriptions").fetchone()


def assert_follows(db, source, query="SELECT * FROM {}.t ORDER BY 1"):
    expected = source.execute(query.format("public")).fetchall()

    def is_equal():
        state, error = status(db)
        assert state != "paused", error
        return state == "streaming" and db.execute(query.format("crm"), prepare=False).fetchall() == expected

    eventually(is_equal)


def test_every_kind_of_change_arrives(source, db):
    source.execute(
        f"""CREATE TYPE mood AS ENUM ('calm', 'cross');
        CREATE TABLE t (id int, part text, doc text, price numeric, at timestamptz, tags text[], raw bytea, j jsonb,
            m mood, x float8, place int, PRIMARY KEY (id, part));
        CREATE TABLE log (place text);
        INSERT INTO log VALUES (U&'\\FEFFa');
        INSERT INTO t SELECT i, E'it''s\\t\\\\', {LONG.format("i")}, i / 4.0, now(), ARRAY['a,b', NULL], '\\x00ff',
            '{{"k": [1]}}', 'calm', i / 3.0::float8 FROM generate_series(1, 5) i"""
    )
    subscribe(db, source)
    assert_follows(db, source)
    db.execute("CREATE MATERIALIZED VIEW total AS SELECT m, sum(price) FROM crm.t GROUP BY m")
    for change in [
        "UPDATE t SET m = 'cross' WHERE id < 3",
        "UPDATE t SET id = id + 10 WHERE id < 3; UPDATE t SET id = 1, price = NULL WHERE id = 12",
        f"INSERT INTO t (id, part, doc) VALUES (7, '', {LONG.format(7)}); UPDATE t SET id = 8 WHERE id = 7",
        "DELETE FROM t WHERE id = 3; INSERT INTO t (id, part, doc) VALUES (3, 'b', E'\\\\N\\n')",
        "ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET x = 'Infinity' WHERE id = 4; DELETE FROM t WHERE id = 5",
        "ALTER TABLE t ADD late int, ADD filled text DEFAULT 'a \"b\"'; UPDATE t SET late = 1 WHERE id = 4",
        "ALTER TABLE t ADD drawn float8 DEFAULT random(); DELETE FROM t WHERE id = 4",
        "ALTER TABLE t ALTER id TYPE int USING id * 100",
        "ALTER TYPE mood RENAME VALUE 'cross' TO 'vexed'",
        "INSERT INTO t VALUES (20, 'a'); TRUNCATE t; INSERT INTO t VALUES (21, 'a')",
        "INSERT INTO log VALUES (U&'\\FEFFb'), ('a'), ('a'), (NULL)",
    ]:
        source.execute(change)
        assert_follows(db, source)
        assert_follows(db, source, "SELECT m::text, sum(price) FROM {}.t GROUP BY m ORDER BY 1")
    assert_follows(db, source, "SELECT * FROM {}.log ORDER BY 1")
    db.execute("DROP SUBSCRIPTION crm")
    assert source.execute("SELECT * FROM pg_replication_slots").fetchall() == []
    assert db.execute("SELECT id FROM crm.t").fetchall() == [(21,)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("ALTER TABLE t DROP n; INSERT INTO t VALUES (2)", '"n" has been dropped or renamed'),
        ("ALTER TABLE t ALTER n TYPE text; INSERT INTO t VALUES (2)", '"n" has a new type'),
        ("ALTER TABLE t DROP n, ADD n numeric", '"n" has been dropped or renamed'),
        ("CREATE TABLE u (n int); INSERT INTO u VALUES (1)", "public.u is new"),
        ("INSERT INTO t VALUES (2, 1e-30)", "digits after its point"),
        ("INSERT INTO t VALUES (2, 'NaN')", "NaN"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n); DELETE FROM t", "its key has changed"),
    ],
)
def test_what_cannot_be_followed_pauses_it(source, db, change, reason):
    source.execute("CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 1)")
    subscribe(db, source)
    assert_follows(db, source)
    source.execute(f"UPDATE t SET n = 5; {change}")
    eventually(lambda: status(db)[0] == "paused")
    assert reason in status(db)[1]
    assert db.execute("SELECT * FROM crm.t").fetchall() == [(1, 1)]

    source.execute("DELETE FROM t WHERE id = 2")
    db.execute("DROP TABLE crm.t; ALTER SUBSCRIPTION crm REFRESH PUBLICATION")
    assert_follows(db, source)


def test_a_change_made_here_or_a_slot_that_has_moved_is_noticed(source, db):
    source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    subscribe(db, source)
    assert_follows(db, source)
    db.execute("DELETE FROM crm.t WHERE id = 1")
    source.execute("UPDATE t SET id = 3 WHERE id = 1")
    eventually(lambda: "changed here" in (status(db)[1] or ""))
    eventually(lambda: not source.execute("SELECT active FROM pg_replication_slots").fetchone()[0])
    source.execute("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots")
    db.execute("ALTER SUBSCRIPTION crm ENABLE")
    eventually(lambda: "moved on" in (status(db)[1] or ""))


def test_a_publications_filter_and_columns_hold(source, db):
    source.execute(
        """CREATE TABLE t (id int PRIMARY KEY, n int, hidden text) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO t SELECT n, n, 'x' FROM generate_series(1, 9) n;
        CREATE PUBLICATION "it's some" FOR TABLE t (id, n) WHERE (id > 4) WITH (publish_via_partition_root)"""
    )
    subscribe(db, source, '"it\'s some"')
    eventually(lambda: status(db)[0] == "streaming")
    source.execute("UPDATE t SET id = id + 21 WHERE id IN (1, 6); UPDATE t SET id = 0 WHERE id = 9")
    expected = [(5, 5), (7, 7), (8, 8), (22, 1), (27, 6)]
    eventually(lambda: db.execute("SELECT * FROM crm.t ORDER BY 1").fetchall() == expected)


def test_a_partitions_coming_and_going_is_followed(source, db):
    source.execute(
        """CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (id int PRIMARY KEY);
        INSERT INTO t VALUES (1), (2); INSERT INTO high VALUES (11);
        CREATE PUBLICATION root FOR TABLE t WITH (publish_via_partition_root)"""
    )
    subscribe(db, source, "root")
    for change in [
        "INSERT INTO t VALUES (3)",
        "TRUNCATE low; INSERT INTO t VALUES (1)",
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
        "ALTER TABLE t DETACH PARTITION low",
    ]:
        source.execute(change)
        assert_follows(db, source)


def test_its_password_logs_in_and_is_never_shown(source, db, warehouse):
    source.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    source.execute("CREATE ROLE feed LOGIN REPLICATION PASSWORD 'hush hush' IN ROLE pg_read_all_data")
    rules = Path(source.execute("SHOW hba_file").fetchone()[0])
    rules.write_text("host all feed 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    source.execute("SELECT pg_reload_conf()")
    sleep(0.2)
    with pytest.raises(psycopg.Error, match="authentication failed"):
        subscribe(db, source, login="user=feed password=hushed")
    with pytest.raises(psycopg.errors.UndefinedObject, match='no publication "other"'):
        subscribe(db, source, "other", "user=feed password='hush hush'")
    refused(db, "CREATE SUBSCRIPTION crm CONNECTION host=a password=hush PUBLICATION p", "42601")
    subscribe(db, source, login="user=feed password='hush hush'")
    assert_follows(db, source)
    for table in ["subscriptions", "queries", "audit"]:
        assert "hush" not in str(db.execute(f"SELECT * FROM system.{table}").fetchall())
    db.execute("ALTER ROLE tarn PASSWORD 'secret'; CREATE ROLE analyst; SET ROLE analyst")
    for sql in ["SELECT * FROM system.subscriptions", "DROP SUBSCRIPTION crm", "SELECT * FROM crm.t"]:
        refused(db, sql, "42501")


@contextmanager
def killed_afterwards(tarn, warehouse):
    command = [tarn, "serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            words = server.stdout.readline().split()
            with psycopg.connect(address_of(words[words.index("-p") + 1]), autocommit=True) as db:
                yield db
        finally:
            server.kill()


def test_each_transaction_arrives_whole_and_once_through_crashes(source, tarn, warehouse):
    address = address_of(source.info.port)
    pgbench = [programs() / "pgbench", address]
    subprocess.run([*pgbench, "--initialize"], check=True, capture_output=True)

    def is_further(db, earlier):
        *sums, count = db.execute(BALANCES.format("crm")).fetchone()
        assert count == 0 or len(set(sums)) == 1
        return count > earlier and count

    def answers():
        return subprocess.call([programs() / "pg_isready", "-q", "-d", address]) == 0

    count = 0
    for crash in range(4):
        load = subprocess.Popen([*pgbench, "-n", "-c2", "-R100", "-T120"], stderr=subprocess.DEVNULL)
        try:
            with killed_afterwards(tarn, warehouse) as db:
                if crash == 0:
                    subscribe(db, source)
                for _ in range(2):
                    count = eventually(lambda earlier=count: is_further(db, earlier), 60)
                if crash == 1:
                    # PostgreSQL then ends all its processes, and recovers from its log.
                    os.kill(source.execute("SELECT active_pid FROM pg_replication_slots").fetchone()[0], signal.SIGKILL)
                    load.wait()
                    eventually(answers)
                    with psycopg.connect(address, autocommit=True) as recovered:
                        assert_follows(db, recovered, BALANCES)
                sleep(0.13 * crash)
        finally:
            load.kill()
            load.wait()
    with killed_afterwards(tarn, warehouse) as db, psycopg.connect(address, autocommit=True) as recovered:
        assert_follows(db, recovered, BALANCES)
        assert_follows(db, recovered, "SELECT aid, abalance FROM {}.pgbench_accounts WHERE abalance <> 0 ORDER BY 1")
