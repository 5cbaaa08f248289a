"""Attachments: their life, who may read them, their passwords, and remotes that are slow or gone."""

import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
import test_http
from postgres import free_port
from remotes import (
    SECRET,
    connect,
    eventually,
    failure,
    make_certificate,
    mariadb_remote,
    plan,
    postgres_remote,
    rows,
    serving,
)
from test_terminal import Shell

ACCOUNTS = """DROP TABLE IF EXISTS accounts; CREATE TABLE accounts (id int, name varchar(20), tier int);
    INSERT INTO accounts VALUES (1, 'ann', 1), (2, 'bob', 1), (3, 'cy', 2)"""
# Neither view ends while a test runs, and `slow` sends nothing meanwhile.
VIEWS = {
    "postgres": """CREATE VIEW endless AS SELECT generate_series(1, 100000000000) AS n;
        CREATE VIEW slow AS SELECT count(*) AS n FROM pg_sleep(300);
        CREATE SEQUENCE counter; GRANT ALL ON counter TO reader; CREATE VIEW writing AS SELECT nextval('counter')""",
    "mysql": """CREATE VIEW endless AS SELECT seq AS n FROM seq_1_to_100000000000;
        CREATE VIEW slow AS SELECT sum(crc32(seq)) AS n FROM seq_1_to_100000000000;
        CREATE SEQUENCE counter; CREATE VIEW writing AS SELECT nextval(counter) AS n""",
}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "server")


@pytest.fixture(scope="module", params=[postgres_remote, mariadb_remote])
def server(request, tmp_path_factory, certificate):
    with request.param(tmp_path_factory.mktemp("remote"), certificate) as remote:
        remote.run(VIEWS[remote.scheme])
        yield remote


@pytest.fixture
def remote(server):
    server.run(ACCOUNTS)
    return server


@pytest.fixture
def port(tarn, warehouse):
    with serving(tarn, warehouse) as port:
        yield port


@pytest.fixture
def db(port, remote):
    with connect(port) as db:
        db.execute(f"ATTACH '{remote.url()}' AS crm")
        yield db


@pytest.fixture
def crm(remote):
    return f"crm.{remote.schema}"


@pytest.fixture
def agent(db, port):
    db.execute("CREATE ROLE agent LOGIN PASSWORD 'secret'")
    with connect(port, "agent", "secret") as agent:
        yield agent


def state(db, sql):
    return failure(db, sql).sqlstate


def last(db, columns):
    return rows(db, f"SELECT {columns} FROM system.queries WHERE query_id = last_query_id()")[0]


@contextmanager
def locked_out(remote):
    account = "ROLE reader {}LOGIN" if remote.scheme == "postgres" else "USER reader@127.0.0.1 ACCOUNT {}LOCK"
    closed, opened = ("NO", "") if remote.scheme == "postgres" else ("", "UN")
    remote.run(f"ALTER {account.format(closed)}")
    try:
        yield
    finally:
        remote.run(f"ALTER {account.format(opened)}")


def test_an_attachment_is_kept_in_the_catalog_until_it_is_detached(db, remote, crm, tarn, warehouse):
    count = f"SELECT count(*) FROM {crm}.accounts"
    with serving(tarn, warehouse) as other_port, connect(other_port) as other:
        assert rows(other, count) == [(3,)]
        shown = f"{remote.scheme}://reader:***@127.0.0.1:{remote.port}/shop"
        assert rows(other, "SELECT * FROM system.attachments") == [("crm", remote.scheme, shown, "tarn", [])]
        assert ("accounts",) in rows(other, "SELECT table_name FROM crm.information_schema.tables")
        assert state(db, f"ATTACH '{remote.url()}' AS crm") == "42710"
        assert state(db, f"ATTACH '{remote.url()}' AS tarn") == "42939"
        assert state(db, f"ATTACH '{remote.url()}' AS other (READ_WRITE)") == "42601"
        db.execute(f"ATTACH IF NOT EXISTS '{remote.url('wrong')}' AS crm")
        db.execute("BEGIN; DETACH crm; ROLLBACK")
        assert rows(other, count) == [(3,)]
        db.execute("DETACH crm; DETACH DATABASE IF EXISTS crm")
        assert (state(other, count), state(db, "DETACH crm")) == ("0A000", "3D000")
    eventually(lambda: not remote.sessions())


def test_names_reach_across_databases(db, remote, crm):
    db.execute(f"CREATE SCHEMA IF NOT EXISTS {remote.schema}; CREATE TABLE {remote.schema}.accounts AS SELECT 2 AS id")
    here, there = f"tarn.{remote.schema}.accounts", f"{crm}.accounts"
    assert rows(db, f"SELECT name FROM {here} JOIN {there} ON {here}.id = {there}.id") == [("bob",)]
    assert state(db, f"SELECT * FROM {crm}.missing") == "42P01"
    # MySQL does not tell a login whether a database exists that it may not read.
    assert state(db, "SELECT * FROM crm.missing.accounts") == {"postgres": "42P01", "mysql": "42501"}[remote.scheme]


def test_it_is_only_read(db, remote, crm):
    table = f"{crm}.accounts"
    writes = [f"INSERT INTO {table} VALUES (4)", f"UPDATE {table} SET id = 0", f"DELETE FROM {table}"]
    for write in [*writes, f"DROP TABLE {table}", f"TRUNCATE {table}", f"CREATE TABLE {crm}.new (id int)"]:
        assert (error := failure(db, write)).sqlstate == "0A000" and "read-only" in str(error)
    assert "read only" in str(failure(db, f"SELECT * FROM {crm}.writing")).lower().replace("-", " ")
    db.execute(f"CREATE TABLE copied AS SELECT * FROM {table}; INSERT INTO copied SELECT * FROM {table} WHERE id = 1")
    db.execute(f"DELETE FROM copied USING {table} a WHERE a.id = copied.id AND a.tier = 2")
    assert rows(db, "SELECT id FROM copied ORDER BY 1") == [(1,), (1,), (2,)]


def test_a_query_is_neither_cached_nor_pinned(db, remote, crm):
    db.execute("CREATE TABLE sales AS SELECT * FROM (VALUES (1, 10), (3, 5)) v (id, amount)")
    query = f"SELECT sum(amount) FROM sales JOIN {crm}.accounts USING (id) WHERE tier = 1"
    assert rows(db, query) == [(10,)]
    remote.run("UPDATE accounts SET tier = 1")
    assert rows(db, query) == [(15,)]
    id, *facts, scanned = last(db, f"query_id, route, replayable, bytes_by_table['{crm}.accounts']")
    assert facts == ["federated", False] and scanned > 0
    assert (error := failure(db, f"REPLAY '{id}'")).sqlstate == "0A000" and "cannot be pinned" in str(error)
    assert state(db, f"SELECT * FROM {crm}.accounts FOR VERSION AS OF 1") == "0A000"
    db.execute("SET tarn.as_of = 'now'")
    assert state(db, query) == "0A000"


def test_a_materialized_view_holds_a_result_and_answers_no_other_query(db, agent, remote, crm):
    db.execute("CREATE TABLE sales AS SELECT n % 3 + 1 AS id FROM generate_series(1, 300) n")
    query = f"SELECT tier, count(*) FROM sales JOIN {crm}.accounts USING (id) GROUP BY 1 ORDER BY 1"
    db.execute(f"CREATE MATERIALIZED VIEW tiers AS {query}; GRANT SELECT ON tiers TO agent")
    remote.run("UPDATE accounts SET tier = 7")
    assert rows(db, query) == [(7, 300)] and last(db, "route, rollups") == ("federated", [])
    with locked_out(remote):
        assert rows(agent, "SELECT * FROM tiers ORDER BY 1") == [(1, 200), (2, 100)]
        assert last(agent, "route, replayable") == ("scan", True)
        status = rows(db, "SELECT answers_queries, commits_behind, reason FROM system.rollups")
        assert status == [(False, None, "it reads an attached database")]
        assert state(db, "REFRESH MATERIALIZED VIEW tiers") == "58000"
    db.execute("REFRESH MATERIALIZED VIEW tiers")
    assert last(db, "route") == ("federated",) and rows(agent, "SELECT * FROM tiers") == [(7, 300)]


def test_a_view_keeps_its_columns(db, remote, crm):
    db.execute(f"CREATE VIEW people AS SELECT * FROM {crm}.accounts; CREATE VIEW names AS SELECT name FROM people")
    with locked_out(remote):
        columns = rows(db, "SELECT column_name FROM information_schema.columns WHERE table_name = 'people'")
        assert columns == [("id",), ("name",), ("tier",)] and last(db, "route") == ("scan",)
    remote.run("ALTER TABLE accounts ADD extra int")
    assert rows(db, "SELECT * FROM people WHERE id = 1") == [(1, "ann", 1)]
    assert "WHERE" in plan(db, "SELECT * FROM people WHERE id = 1")
    remote.run("ALTER TABLE accounts DROP tier; ALTER TABLE accounts ADD tier text")
    assert state(db, "SELECT count(*) FROM people WHERE tier > 1") == "42P16"
    assert rows(db, "SELECT max(name) FROM names") == [("cy",)]
    assert state(db, "DETACH crm") == "2BP01"
    db.execute("DETACH crm CASCADE")
    assert state(db, "SELECT * FROM names") == "42P01"


def test_other_roles_read_only_by_grant(db, agent, remote, crm):
    accounts, endless = f"SELECT count(*) FROM {crm}.accounts", f"SELECT * FROM {crm}.endless LIMIT 1"
    denied = [accounts, f"EXPLAIN {accounts}", f"SELECT * FROM {crm}.missing", "DETACH crm"]
    denied += [f"ATTACH '{remote.url()}' AS own", "GRANT SELECT ON DATABASE crm TO agent"]
    assert {state(agent, sql) for sql in denied} == {"42501"} and rows(agent, "TABLE system.attachments") == []
    db.execute(f"GRANT SELECT ON {crm}.accounts TO agent")
    assert (rows(agent, accounts), state(agent, endless)) == ([(3,)], "42501")
    listed = rows(agent, "SELECT name, url, readers FROM system.attachments")
    assert listed == [("crm", None, [f"agent on {remote.schema}.accounts"])]
    db.execute(f"GRANT SELECT ON DATABASE crm TO agent; ATTACH OR REPLACE '{remote.url()}' AS crm")
    assert rows(agent, endless) == [(1,)]
    refused = [f"REVOKE SELECT ON {crm}.accounts FROM agent", f"GRANT SELECT (id) ON {crm}.accounts TO agent"]
    assert {state(db, sql) for sql in [*refused, "GRANT INSERT ON DATABASE crm TO agent"]} == {"0A000"}
    db.execute("ALTER ROLE agent SET tarn.ready_tables_only = on")
    assert state(agent, accounts) == "42501"
    db.execute("ALTER ROLE agent RESET ALL")
    agent.execute(f"DECLARE open CURSOR WITH HOLD FOR SELECT * FROM {crm}.accounts; FETCH 1 FROM open")
    db.execute("REVOKE ALL ON DATABASE crm FROM agent")
    assert (state(agent, accounts), state(agent, "FETCH 1 FROM open")) == ("42501", "42501")


def test_a_role_with_the_privilege_attaches_its_own(db, agent, remote):
    db.execute("GRANT pg_attach_databases TO agent")
    agent.execute(f"ATTACH '{remote.url()}' AS own")
    assert rows(agent, f"SELECT count(*) FROM own.{remote.schema}.accounts") == [(3,)]
    assert state(agent, f"ATTACH OR REPLACE '{remote.url()}' AS crm") == "42501"
    assert state(agent, f"ATTACH '{remote.url(options='?sslmode=verify-full&sslrootcert=/x')}' AS b") == "42501"
    assert state(db, "DROP ROLE agent") == "2BP01"


def test_a_view_or_a_policy_lends_only_what_it_shows(db, agent, remote, crm):
    db.execute(f"CREATE VIEW low AS SELECT id FROM {crm}.accounts WHERE tier + 0 = 1; GRANT SELECT ON low TO agent")
    assert rows(agent, "SELECT id FROM low WHERE 6 / (3 - id) > 0 ORDER BY 1") == [(1,), (2,)]
    assert "tier" not in plan(agent, "SELECT * FROM low")
    db.execute("CREATE TABLE sales AS SELECT generate_series(1, 3) AS id; GRANT SELECT ON sales TO agent")
    db.execute(f"CREATE POLICY high ON sales USING (id IN (SELECT id FROM {crm}.accounts WHERE tier = 2))")
    assert rows(agent, "TABLE sales") == [(3,)] and last(agent, "route") == ("federated",)
    assert "policy high" in str(failure(db, "DETACH crm CASCADE"))
    db.execute("DROP TABLE sales; DETACH crm CASCADE; UNDROP TABLE sales")
    assert state(agent, "TABLE sales") == "42501"
    db.execute(f"ATTACH '{remote.url()}' AS crm")
    assert state(agent, "TABLE sales") == "42501"


def test_a_readers_filter_cannot_single_out_a_hidden_row(db, agent, remote, crm):
    kind, value = {"postgres": ("date", "infinity"), "mysql": ("time", "100:00:00")}[remote.scheme]
    remote.run(f"ALTER TABLE accounts ADD until {kind}; UPDATE accounts SET until = '{value}' WHERE name = 'cy'")
    db.execute(f"CREATE VIEW low AS SELECT * FROM {crm}.accounts WHERE tier + 0 = 1; GRANT SELECT ON low TO agent")
    assert state(agent, "SELECT until FROM low WHERE name = 'cy'") == state(
        agent, "SELECT until FROM low WHERE name = 'x'"
    )


def test_the_password_is_never_shown(remote, crm, tarn, warehouse, capfd):
    url, start = remote.url(), f"{remote.scheme}://reader"
    host = f"127.0.0.1:{remote.port}"
    mistakes = [f"ATTACH '{url}'", f"ATTACH crm '{url}'", f"ATTACH '{url}' AS '{url}'", f"ATTACH '{url}' AS a '{url}'"]
    mistakes += [f"EXPLAIN ATTACH '{url}' AS a", f"ATTACH '{url}' AS crm", f"ATTACH '{url}' AS a; SELEC"]
    urls = [remote.url(f"{SECRET}x"), remote.url(port=free_port()), f"reader:{SECRET}@{host}", f"{url}?{SECRET}=1"]
    urls += [f"{start}:{SECRET}{mark}{SECRET}@{host}/shop" for mark in "@/?# "]
    urls += [f"{start}@{host}/shop?password={SECRET}", f"host=127.0.0.1 password={SECRET}"]
    urls += [f"{start}@{host}/shop&password={SECRET}", f"{start}%3A{SECRET}@{host}/shop"]
    with serving(tarn, warehouse, TARN_LOG="tarn=trace") as port, connect(port) as db:
        db.execute(f"ATTACH '{url}' AS crm; CREATE VIEW people AS SELECT * FROM {crm}.accounts")
        errors = [failure(db, sql).diag for sql in mistakes + [f"ATTACH '{own}' AS a" for own in urls]]
        shown = [(error.message_primary, error.message_hint) for error in errors] + [plan(db, "TABLE people")]
        tables = ["system.queries", "system.audit", "system.attachments", "pg_stat_activity", "pg_views"]
        shown += [rows(db, f"TABLE {table}") for table in tables]
        audited = rows(db, "SELECT detail FROM system.audit WHERE event = 'ddl' AND detail LIKE 'ATTACH%'")
        assert audited == [(f"ATTACH '{start}:***@{host}/shop' AS crm",)]
    shown += [subprocess.check_output([tarn, "contracts", "export", "--warehouse", warehouse]), capfd.readouterr()]
    shell = Shell(tarn, warehouse)
    shell.type(f"ATTACH '{url}' AS typed;\r", "Time: ", "tarn=> ")
    shell.type("SELECT 6 * 7;\r", "42", "tarn=> ")
    shell.quit()
    assert "6 * 7" in (history := (warehouse.parent / "history").read_text())
    logs = [file.read_bytes() for file in (warehouse / ".log").rglob("*") if file.is_file()]
    assert logs and SECRET not in repr([shown, history, logs])


def test_tls_follows_the_url(db, remote, certificate, tmp_path):
    status = {
        "postgres": "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "mysql": "SELECT variable_value <> '' AS `ssl` FROM information_schema.session_status"
        " WHERE variable_name = 'SSL_CIPHER'",
    }
    remote.run(f"CREATE OR REPLACE VIEW encrypted AS {status[remote.scheme]}")
    verified = f"?sslmode=verify-full&sslrootcert={certificate[0]}"
    for options, expected in [("", True), ("?sslmode=disable", False), ("?sslmode=require", True), (verified, True)]:
        db.execute(f"ATTACH OR REPLACE '{remote.url(options=options)}' AS crm")
        assert rows(db, f"TABLE crm.{remote.schema}.encrypted") == [(expected,)]
    stranger = f"?sslmode=verify-full&sslrootcert={make_certificate(tmp_path, 'stranger')[0]}"
    urls = [remote.url(options=own) for own in [stranger, "?sslmode=verify-full"]]
    for url in [*urls, remote.url(options=verified).replace("127.0.0.1", "localhost")]:
        assert "certificate" in str(failure(db, f"ATTACH '{url}' AS other"))
    assert state(db, f"ATTACH '{remote.url(options='?sslmode=maybe')}' AS other") == "22023"


def test_rows_stream_and_the_remote_stops_when_they_are_not_wanted(db, remote, crm):
    assert rows(db, f"SELECT n FROM {crm}.endless WHERE n % 10000 = 0 LIMIT 2") == [(10000,), (20000,)]
    eventually(lambda: not remote.sessions())
    with db.transaction(), db.cursor("endless") as cursor:
        assert cursor.execute(f"SELECT n FROM {crm}.endless").fetchmany(2) == [(1,), (2,)]
        assert remote.sessions(only_busy=True)
    eventually(lambda: not remote.sessions())


def running(remote, table):
    column = "query FROM pg_stat_activity WHERE state = 'active' AND usename"
    column = column if remote.scheme == "postgres" else "info FROM information_schema.processlist WHERE user"
    return any(f"{table}{quote} t" in query for (query,) in remote.run(f"SELECT {column} = 'reader'") for quote in '"`')


def test_a_cancel_a_timeout_and_an_interrupt_reach_the_remote(db, remote, crm, tarn, warehouse):
    query = f"SELECT * FROM {crm}.slow"
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(state, db, query)
        eventually(lambda: running(remote, "slow"))
        db.cancel()
        assert ending.result() == "57014"
    eventually(lambda: not remote.sessions())
    db.execute("SET statement_timeout = 500")
    assert state(db, query) == "57014"
    eventually(lambda: not remote.sessions())
    with subprocess.Popen([tarn, "sql", "--warehouse", warehouse, "-c", query]) as shell:
        eventually(lambda: running(remote, "slow"))
        shell.send_signal(signal.SIGINT)
    eventually(lambda: not remote.sessions())


def test_budgets_stop_a_remote_scan(db, remote, crm):
    db.execute("SET tarn.max_scan_bytes = '100kB'")
    assert state(db, f"SELECT sum(n % 2) FROM {crm}.endless") == "53400"
    assert "cannot be estimated" in plan(db, f"(COST) TABLE {crm}.endless")
    db.execute("RESET tarn.max_scan_bytes; SET tarn.max_result_rows = 10")
    assert state(db, f"TABLE {crm}.endless") == "53400"
    eventually(lambda: not remote.sessions())


@pytest.mark.parametrize("way", ["stop_query", "stop_session"])
def test_a_result_that_breaks_off_is_an_error(db, remote, crm, way):
    with db.transaction(force_rollback=True), db.cursor("endless") as cursor:
        cursor.execute(f"SELECT n FROM {crm}.endless").fetchone()
        getattr(remote, way)(*remote.sessions(only_busy=True))
        with pytest.raises(psycopg.Error) as caught:
            db.execute("MOVE ALL IN endless")
    assert caught.value.sqlstate == "58000" and rows(db, f"SELECT count(*) FROM {crm}.accounts") == [(3,)]


def test_a_silent_remote_is_given_up(db, remote):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = remote.url(port=silent.getsockname()[1], options="?connect_timeout=1")
        assert state(db, f"ATTACH '{url}' AS silent") == "58000"
        db.execute("SET statement_timeout = 100")
        assert state(db, f"ATTACH '{url}' AS silent") == "57014"


@pytest.mark.parametrize("start", [postgres_remote, mariadb_remote])
def test_http_tells_the_route_and_that_a_remote_is_dead(start, tarn, warehouse, tmp_path_factory):
    with test_http.serving(tarn, warehouse) as http:
        with start(tmp_path_factory.mktemp("mortal")) as remote:
            remote.run(ACCOUNTS)
            query = f"SELECT count(*) FROM crm.{remote.schema}.accounts"
            assert "SSL" in http.preview(f"ATTACH '{remote.url(options='?sslmode=require')}' AS crm").text.replace(
                "TLS", "SSL"
            )
            assert http.preview(f"ATTACH '{remote.url()}' AS crm")["state"] == "succeeded"
            reply = http.preview(query, workload="federated_query")
            assert (reply["engine"], reply["rows"]) == ("federated", [[3]])
        reply = http.preview(query)
        assert reply.failure == (503, "ENGINE_UNAVAILABLE") and SECRET not in reply.text
        logged = http.rows(f"SELECT state, route, error_code FROM system.queries WHERE sql = '{query}' ORDER BY 1")
        assert logged == [["failed", "federated", "ENGINE_UNAVAILABLE"], ["succeeded", "federated", None]]
