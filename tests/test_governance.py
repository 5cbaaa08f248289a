"""Roles, budgets, evidence and contracts, through the wire and the command line."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep, time

import psycopg
import pytest
from conftest import address_of, running_tarn
from psycopg import errors

PASSWORD = "the-administrators-phrase"
TOTAL = "SELECT sum(amount) FROM sale"
SLOW = "SELECT pg_sleep(30)"
SHOP = f"""
CREATE TABLE sale (id int PRIMARY KEY, region text, phone text, amount int);
INSERT INTO sale VALUES (1, 'east', 'p1', 10), (2, 'west', 'p2', 20), (3, 'east', 'p3', 30);
CREATE ROLE agent LOGIN PASSWORD 'agent-{PASSWORD}';
CREATE ROLE other LOGIN PASSWORD 'other-{PASSWORD}';
GRANT SELECT ON sale TO agent
"""
EAST = "CREATE POLICY east ON sale TO agent USING (region = 'east')"


def connect(port, user="tarn", **options):
    options = {"password": PASSWORD if user == "tarn" else f"{user}-{PASSWORD}"} | options
    return psycopg.connect(address_of(port), user=user, autocommit=True, **options)


def value(db, sql, *parameters):
    [(only,)] = db.execute(sql, parameters or None).fetchall()
    return only


def notices_of(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    return notices


def wait_for(condition):
    deadline = monotonic() + 20
    while not condition():
        assert monotonic() < deadline
        sleep(0.05)


@contextmanager
def own_server(tarn, warehouse, stderr=None, **variables):
    """A server's process, which the test may kill, and its port."""
    command = [tarn, "serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0"]
    variables = os.environ | {"TARN_PASSWORD": PASSWORD} | variables
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=variables) as server:
        try:
            words = server.stdout.readline().split()
            yield server, int(words[words.index("-p") + 1])
        finally:
            server.terminate()


@pytest.fixture
def port(tarn, warehouse):
    with running_tarn(tarn, warehouse, TARN_PASSWORD=PASSWORD) as port:
        yield port


@pytest.fixture
def admin(port):
    with connect(port) as db:
        db.execute(SHOP)
        yield db


@pytest.fixture
def agent(admin, port):
    with connect(port, "agent") as db:
        yield db


@pytest.fixture
def command(tarn, warehouse):
    def run(*arguments, at=warehouse, fails=False):
        line, variables = [tarn, *arguments, "--warehouse", at], os.environ | {"TARN_PASSWORD": PASSWORD}
        done = subprocess.run(line, check=False, capture_output=True, text=True, env=variables, timeout=60)
        assert done.returncode > 0 if fails else done.returncode == 0, done.stdout + done.stderr
        return done

    return run


def story():
    """Who speaks, the statement and its comment, for each step at the top of the page."""
    page = (Path(__file__).parent.parent / "docs/evidence.md").read_text()
    block = re.search(r"```sql\n(.*?)```", page, re.DOTALL)[1]
    for speaker, part in re.findall(r"^-- The (\w+)\n(.*?)(?=^-- The |\Z)", block, re.DOTALL | re.MULTILINE):
        for sql, comment in re.findall(r"([^;]+); *(?:-- (.*))?\n", part):
            yield speaker, sql.strip(), comment


def test_the_story_in_the_docs(port):
    steps, answers, query_id = list(story()), [], None
    with connect(port) as admin:
        while steps[0][0] == "administrator":
            admin.execute(steps.pop(0)[1])
        with connect(port, "agent", password="secret") as agent:
            notices = notices_of(agent)
            for speaker, sql, comment in steps:
                if speaker == "administrator":
                    admin.execute(sql)
                elif refusal := re.fullmatch(r"ERROR (\w+): filter (\S+) on (\w+)", comment):
                    with pytest.raises(psycopg.Error) as caught:
                        agent.execute(sql)
                    assert caught.value.sqlstate == refusal[1]
                    assert refusal[2] in caught.value.diag.message_hint
                    assert refusal[3] in caught.value.diag.message_hint
                    answers.append("refused")
                elif "last_query_id" in sql:
                    query_id = value(agent, sql)
                else:
                    answers.append(value(agent, sql.replace("that id", str(query_id))))
                    assert str(answers[-1]) == comment.split(",")[0]
    december_in_the_east = sum(n for n in range(2, 100_001, 2) if n % 365 >= 334)
    assert answers == ["refused", december_in_the_east, 0, december_in_the_east]
    assert "digest matches" in notices[-1]


def test_roles_log_in_and_failures_are_audited(admin, agent, port):
    assert value(agent, "SELECT current_user") == "agent"
    assert agent.info.parameter_status("is_superuser") == "off"
    for user in ["agent", "stranger"]:
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            connect(port, user, password=PASSWORD)
    admin.execute("ALTER ROLE other NOLOGIN")
    with pytest.raises(psycopg.OperationalError, match="other"):
        connect(port, "other")
    failures = admin.execute("SELECT role, detail FROM system.audit WHERE event = 'failed_login'").fetchall()
    assert {role for role, _ in failures} == {"agent", "other", "stranger"}
    assert all("127.0.0.1" in detail for _, detail in failures)


def test_a_statement_that_the_driver_prepared_obeys_new_rules(admin, agent):
    def phones():
        return agent.execute("SELECT phone FROM sale WHERE id < %s ORDER BY id", [3], prepare=True).fetchall()

    assert phones() == [("p1",), ("p2",)]
    query_id = value(agent, "SELECT last_query_id()")
    admin.execute(f"{EAST}; CREATE MASKING POLICY stars ON sale UPDATE phone = '***'")
    assert phones() == [("***",)]
    with agent.cursor().copy("COPY sale (id, phone) TO STDOUT") as copy:
        assert sorted(copy.rows()) == [("1", "***"), ("3", "***")]
    admin.execute("REVOKE SELECT ON sale FROM agent")
    with pytest.raises(errors.InsufficientPrivilege):
        phones()
    assert admin.execute(f"REPLAY '{query_id}'").fetchall() == [("p1",), ("p2",)]


def test_a_connection_option_cannot_lift_a_ceiling(admin, port):
    admin.execute("ALTER ROLE agent SET tarn.max_result_rows = 2")
    for lifted in [3, 0]:
        with pytest.raises(psycopg.OperationalError, match="max_result_rows"):
            connect(port, "agent", options=f"-c tarn.max_result_rows={lifted}")
    with connect(port, "agent", options="-c tarn.max_result_rows=1") as agent:
        assert value(agent, TOTAL) == 60
        with pytest.raises(errors.ConfigurationLimitExceeded):
            agent.execute("SELECT id FROM sale LIMIT 2")


@pytest.mark.parametrize("canceller", ["tarn", "agent"])
def test_a_role_sees_and_cancels_only_its_own_statements(admin, agent, port, canceller):
    pid = value(agent, "SELECT pg_backend_pid()")
    active = "SELECT usename FROM pg_stat_activity WHERE pid = %s AND state = 'active' AND query = %s"
    with ThreadPoolExecutor() as pool, connect(port, canceller) as db, connect(port, "other") as other:
        running = pool.submit(agent.execute, SLOW)
        wait_for(lambda: db.execute(active, [pid, SLOW]).fetchall() == [("agent",)])
        assert other.execute(active, [pid, SLOW]).fetchall() == []
        with suppress(errors.InsufficientPrivilege):
            assert not value(other, "SELECT pg_cancel_backend(%s)", pid)
        assert value(db, active, pid, SLOW) == "agent"
        assert value(db, "SELECT pg_cancel_backend(%s)", pid)
        assert isinstance(running.exception(), errors.QueryCanceled)
    assert value(admin, "SELECT state FROM system.queries WHERE sql = %s", SLOW) == "cancelled"
    assert value(agent, TOTAL) == 60


@pytest.mark.parametrize("terminator", ["tarn", "agent"])
def test_a_role_terminates_only_its_own_sessions(agent, port, terminator):
    pid = value(agent, "SELECT pg_backend_pid()")
    with connect(port, terminator) as db, connect(port, "other") as other:
        with pytest.raises(errors.InsufficientPrivilege):
            other.execute("SELECT pg_terminate_backend(%s)", [pid])
        assert value(agent, TOTAL) == 60
        assert value(db, "SELECT pg_terminate_backend(%s)", pid)
        wait_for(lambda: value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", pid) == 0)
    with pytest.raises(errors.AdminShutdown):
        agent.execute(TOTAL)


def test_a_role_cannot_terminate_a_superuser(admin, agent):
    with pytest.raises(errors.InsufficientPrivilege):
        agent.execute("SELECT pg_terminate_backend(%s)", [value(admin, "SELECT pg_backend_pid()")])
    assert value(admin, TOTAL) == 60


def test_the_log_outlives_a_killed_server(tarn, warehouse, command):
    slow = f"SELECT state, error_code FROM system.queries WHERE sql = '{SLOW}'"
    with own_server(tarn, warehouse) as (server, port), ThreadPoolExecutor() as pool:
        with connect(port) as admin:
            admin.execute(SHOP)
        with connect(port, "agent") as agent, connect(port, "other") as other:
            running = pool.submit(other.execute, SLOW)
            wait_for(lambda: "running" in command("sql", "-c", slow).stdout)
            assert value(agent, TOTAL) == 60
            server.kill()
            assert isinstance(running.exception(), psycopg.OperationalError)
    with own_server(tarn, warehouse) as (_, port), connect(port) as admin:
        assert admin.execute(slow).fetchall() == [("failed", "ENGINE_UNAVAILABLE")]
        query_id = value(admin, "SELECT query_id FROM system.queries WHERE sql = %s AND state = 'succeeded'", TOTAL)
        admin.execute("DELETE FROM sale")
        assert value(admin, f"REPLAY '{query_id}'") == 60


def test_a_commit_whose_process_died_before_the_trail_has_its_lines(tarn, warehouse, command):
    events = "SELECT event, detail FROM system.audit WHERE detail LIKE '%lost%'"
    with own_server(tarn, warehouse) as (server, port), connect(port) as admin:
        [trail] = (warehouse / ".log").glob("audit-*")
        before = trail.read_bytes()
        admin.execute("CREATE TABLE lost (n int)")
        wanted = admin.execute(events).fetchall()
        server.kill()
    assert wanted == [("commit", "public.lost"), ("ddl", "CREATE TABLE lost (n int)")]
    trail.write_bytes(before)
    for _ in range(2):
        with own_server(tarn, warehouse) as (_, port), connect(port) as admin:
            assert admin.execute(events).fetchall() == wanted
        assert trail.read_text().count("lost") == 2
    for number in range(5):
        command("sql", "-c", f"INSERT INTO lost VALUES ({number})")
    with closing(sqlite3.connect(warehouse / "catalog.db")) as catalog:
        assert catalog.execute("SELECT count(*) FROM tarn_audit").fetchall() == [(1,)]


def test_every_commit_has_one_audit_line_after_kills(tarn, warehouse, command):
    def insert_until_killed(port):
        with suppress(psycopg.OperationalError), connect(port) as db:
            while True:
                db.execute("INSERT INTO tick VALUES (1)")

    command("sql", "-c", "CREATE TABLE tick (n int)")
    for round in range(8):
        with own_server(tarn, warehouse, TARN_OPTIMIZE_LIMIT="0") as (server, port), ThreadPoolExecutor() as pool:
            pool.map(insert_until_killed, [port] * 2)
            sleep(0.2 + round * 0.013)
            server.kill()
    with own_server(tarn, warehouse, TARN_OPTIMIZE_LIMIT="0") as (_, port), connect(port) as admin:
        # Transactions that commit together share a snapshot, to which each adds one row.
        snapshots = admin.execute(
            """SELECT 'public.tick at snapshot ' || snapshot_id
            FROM "tick$snapshots", generate_series(1, summary['added-records']::int)"""
        ).fetchall()
        audited = admin.execute("SELECT detail FROM system.audit WHERE detail LIKE '% at snapshot %'").fetchall()
    assert sorted(audited) == sorted(snapshots)


def test_a_side_command_sets_only_the_first_password(tarn, warehouse, command):
    command("sql", "-c", "ALTER ROLE tarn PASSWORD 'rotated'")
    for arguments in [["check"], ["sql", "-c", "SELECT 1"], ["replay"], ["contracts", "export"]]:
        assert "stays as it is" in command(*arguments).stderr
    with running_tarn(tarn, warehouse) as port:
        connect(port, password="rotated").close()
        with pytest.raises(psycopg.OperationalError):
            connect(port)
    with running_tarn(tarn, warehouse, TARN_PASSWORD=PASSWORD) as port:
        connect(port).close()


def test_a_server_that_cannot_start_leaves_the_password(tarn, warehouse):
    with running_tarn(tarn, warehouse, TARN_PASSWORD=PASSWORD) as port:
        arguments = [tarn, "serve", "--warehouse", warehouse, "--listen", f"127.0.0.1:{port}"]
        second = subprocess.run(arguments, env={"TARN_PASSWORD": "old"}, capture_output=True, check=False, timeout=60)
        assert b"could not listen" in second.stderr
        connect(port).close()


@pytest.mark.parametrize(("served_for", "is_kept"), [("365d", True), (None, True), ("30d", False)])
def test_a_side_command_keeps_the_log_as_long_as_the_server_does(tarn, warehouse, command, served_for, is_kept):
    with running_tarn(tarn, warehouse, "--log-retention", served_for or "1h"):
        pass
    if not served_for:
        (warehouse / ".log/queries-retention.json").unlink()
    then = time() - 100 * 86400
    old = warehouse / f".log/queries-{int(then * 1000):016}.jsonl"
    with old.open("wb") as file:
        file.truncate(16 << 20)
    os.utime(old, (then, then))
    command("sql", "--log-retention", "1h", "-c", "SELECT pg_sleep(0.3)")
    assert old.exists() == is_kept


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
@pytest.mark.parametrize("family", ["AF_INET", "AF_INET6"])
def test_without_a_password_only_the_servers_own_user_gets_in(tarn, warehouse, family):
    def first_reply(port, user):
        host = "127.0.0.1" if family == "AF_INET" else "::ffff:127.0.0.1"
        script = f"""import os, socket
os.setuid({user})
with socket.socket(socket.{family}) as client:
    client.connect((b'{host}', {port}))
    client.sendall(b'\\0\\0\\0\\x13\\0\\x03\\0\\0user\\0tarn\\0\\0')
    print(client.recv(1000))"""
        return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout

    if family == "AF_INET6" and not Path("/proc/net/tcp6").exists():
        pytest.skip("this machine has no IPv6")
    with running_tarn(tarn, warehouse) as port:
        refusal = first_reply(port, 65534)
        assert "C28000" in refusal and "TARN_PASSWORD" in refusal
        assert first_reply(port, 0)[2] == "R"
        with psycopg.connect(address_of(port)) as db:
            assert value(db, "SELECT count(*) FROM system.audit WHERE event = 'failed_login'") == 1


def test_an_old_password_is_gone_from_the_disk(admin, warehouse, postgres_port):
    def holders(secret):
        return [path.name for path in warehouse.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]

    url = "postgres://tarn:{}@127.0.0.1:" + f"{postgres_port}/postgres"
    admin.execute(f"ATTACH '{url.format('first-phrase')}' AS crm")
    assert holders("first-phrase")
    admin.execute(f"ATTACH OR REPLACE '{url.format('second-phrase')}' AS crm")
    assert not holders("first-phrase")
    admin.execute("DETACH crm")
    assert not holders("second-phrase")


def test_no_password_is_written_anywhere(tarn, warehouse, tmp_path):
    stderr = tmp_path / "stderr"
    with stderr.open("w") as file, own_server(tarn, warehouse, file, TARN_LOG="debug") as (_, port):
        with connect(port) as admin:
            admin.execute(SHOP)
            admin.execute(f"ALTER USER other WITH ENCRYPTED PASSWORD $$new-{PASSWORD}$$", prepare=True)
        with pytest.raises(psycopg.OperationalError):
            connect(port, "agent", password=f"wrong-{PASSWORD}")
        with connect(port) as admin, connect(port, "other", password=f"new-{PASSWORD}") as other:
            token = value(admin, "CREATE TOKEN laptop FOR agent")
            for db, sql in [
                (other, f"ALTER ROLE agent PASSWORD '{PASSWORD}'"),
                (admin, f"CREATE ROLE agent PASSWORD '{PASSWORD}'"),
                (admin, f"CREATE ROLE ann PASSWORD '{PASSWORD}' NONSENSE"),
            ]:
                with pytest.raises(psycopg.ProgrammingError):
                    db.execute(sql)
            tables = ["system.queries", "system.audit", "system.tokens", "pg_stat_activity", "pg_roles"]
            shown = str([admin.execute(f"SELECT * FROM {table}").fetchall() for table in tables])
    assert "CREATE ROLE agent" in shown
    assert any((warehouse / ".log").iterdir())
    for secret in [PASSWORD, token]:
        assert secret not in shown
        files = [stderr, *(path for path in warehouse.rglob("*") if path.is_file())]
        assert [path for path in files if secret.encode() in path.read_bytes()] == []


def test_workloads_come_from_the_file(tarn, warehouse, tmp_path):
    config = tmp_path / "tarn.toml"
    config.write_text(
        '[workloads.realtime_bi]\nlatency = "100ms"\n'
        '[workloads.agents]\nconcurrency = 2\nqueue = 8\nlatency = "20s"\nmax-scan = "1kB"\npriority = "low"\n'
    )
    with running_tarn(tarn, warehouse, "--config", config, TARN_PASSWORD=PASSWORD) as port, connect(port) as admin:
        admin.execute("CREATE TABLE t AS SELECT md5(n::text) AS s FROM generate_series(1, 1000) n")
        with connect(port, options="-c tarn.workload=realtime_bi") as db, pytest.raises(errors.QueryCanceled):
            db.execute("SELECT pg_sleep(2)")
        with connect(port, options="-c tarn.workload=agents") as db, pytest.raises(errors.ConfigurationLimitExceeded):
            db.execute("SELECT s FROM t")
        with connect(port, options="-c tarn.workload=platform") as db:
            assert len(db.execute("SELECT s FROM t").fetchall()) == 1000
        states = "SELECT workload, state FROM system.queries WHERE workload <> '' ORDER BY started_at"
        wanted = [("realtime_bi", "timed_out"), ("agents", "rejected"), ("platform", "succeeded")]
        assert admin.execute(states).fetchall() == wanted


@pytest.mark.parametrize(
    "line", ['latency = "soon"', 'max-scan = "much"', 'priority = "urgent"', "concurrency = 0", "concurency = 2"]
)
def test_a_bad_workload_is_refused_by_name(command, tmp_path, line):
    config = tmp_path / "tarn.toml"
    config.write_text(f"[workloads.agents]\n{line}\n")
    assert line.split()[0] in command("sql", "-c", "SELECT 1", "--config", config, fails=True).stderr


def test_replay_reports_the_answers_that_changed(admin, agent, command):
    first = "SELECT phone FROM sale WHERE id = 1"
    for sql in [first, first, first, TOTAL]:
        agent.execute(sql)
    admin.execute("UPDATE sale SET amount = 0")
    admin.execute("CREATE MATERIALIZED VIEW r AS SELECT region, sum(amount) FROM sale GROUP BY 1")
    command("replay")
    admin.execute(EAST)
    report = command("replay", fails=True).stdout
    assert TOTAL in report and first not in report
    command("replay", "--top", "1")


def test_contracts_show_drift_between_environments(command, tmp_path):
    staging, production, file = tmp_path / "staging", tmp_path / "production", tmp_path / "contracts.json"
    for folder in [staging, production]:
        command("sql", "-c", SHOP, "-c", EAST, "-c", "CREATE VIEW large AS SELECT id FROM sale", at=folder)
    file.write_text(command("contracts", "export", at=staging).stdout)
    exported = json.dumps(json.loads(file.read_text()))
    assert all(name in exported for name in ["sale", "phone", "east", "large", "agent"])
    assert not any(secret in exported for secret in [PASSWORD, "SCRAM", "snapshot_id"])
    command("sql", "-c", "INSERT INTO sale (id) VALUES (4)", at=production)
    command("contracts", "diff", file, at=production)
    for change, name in [
        ("ALTER TABLE sale ADD COLUMN extra int", "extra"),
        ("DROP POLICY east ON sale", "east"),
        ("GRANT SELECT ON sale TO other", "other"),
        ("ALTER ROLE agent SET tarn.max_scan_bytes = '1MB'", "max_scan_bytes"),
        ("CREATE OR REPLACE VIEW large AS SELECT id FROM sale WHERE amount > 10", "large"),
    ]:
        command("sql", "-c", change, at=production)
        assert name in command("contracts", "diff", file, at=production, fails=True).stdout
    file.write_text("not JSON")
    assert file.name in command("contracts", "diff", file, at=production, fails=True).stderr


def test_a_backup_keeps_the_rules_and_the_log(tarn, admin, agent, command, tmp_path):
    admin.execute(EAST)
    agent.execute(TOTAL)
    query_id = value(agent, "SELECT last_query_id()")
    admin.execute("UPDATE sale SET amount = 1")
    command("backup", tmp_path / "backup")
    with running_tarn(tarn, tmp_path / "backup") as port, connect(port, "agent") as db, connect(port) as restored:
        notices = notices_of(db)
        assert value(db, TOTAL) == 2
        assert value(db, f"REPLAY '{query_id}'") == 40
        assert "digest matches" in notices[-1]
        assert value(restored, "SELECT count(*) FROM system.audit WHERE event = 'grant'") >= 1


def test_psql_describes_roles_privileges_and_policies(admin, port, psql_binary):
    def psql(meta_command):
        line = [psql_binary, "-XA", "--set=ON_ERROR_STOP=1", address_of(port), f"--command={meta_command}"]
        variables = os.environ | {"PGPASSWORD": PASSWORD, "LC_ALL": "C.UTF-8"}
        done = subprocess.run(line, check=False, capture_output=True, text=True, env=variables, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    admin.execute(f"CREATE ROLE team; GRANT SELECT (id) ON sale TO other; {EAST}")
    roles = dict(line.split("|")[:2] for line in psql(r"\du").splitlines() if "|" in line)
    assert (roles["agent"], roles["team"]) == ("", "Cannot login")
    assert roles["tarn"].startswith("Superuser")
    privileges = psql(r"\dp sale")
    assert all(part in privileges for part in ["agent=r/tarn", "other=r/tarn", "east"]), privileges
    described = psql(r"\d sale")
    assert all(part in described for part in ['POLICY "east"', "TO agent", "'east'"]), described
