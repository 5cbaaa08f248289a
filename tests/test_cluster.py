"""A coordinator and real worker processes."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest
from conftest import address_of, eventually, program, refused, running_tarn

PROJECT = Path(__file__).parents[1]
SECRET = {"TARN_CLUSTER_SECRET": "a secret, with ümlauts"}
TABLES = """
    CREATE TABLE facts PARTITIONED BY (bucket(6, n)) WITH ('write.delete.mode' = 'merge-on-read') AS
        SELECT n, n % 50 AS k, 'row ' || n % 1000 AS s, n / 8.0::float8 AS x FROM generate_series(1, 30000) n;
    CREATE TABLE names AS SELECT n AS k, 'name ' || n % 7 AS name FROM generate_series(5, 60) n;
    DELETE FROM facts WHERE n % 11 = 0"""
TOTAL, ANSWER = "SELECT count(*), sum(n) FROM facts", [(27273, 409099092)]
# Hours of work on each worker, below a shuffle.
ENDLESS = "SELECT a.k, count(*) FROM facts a, facts b, facts c WHERE a.x + b.x + c.x < 0 GROUP BY 1"


class Worker:
    def __init__(self, tarn, flags, variables):
        self.command, self.variables, self.address = [tarn, "worker", *flags], variables, "127.0.0.1:0"
        self.start()

    def start(self):
        command = [*self.command, "--threads", "1", "--listen", self.address]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | self.variables)
        self.url = self.process.stdout.readline().strip()
        self.address = self.url.split("//")[1]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def ticks(self):
        return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")")[-1].split()[11:13]))

    def is_busy(self):
        before = self.ticks()
        time.sleep(0.3)
        return self.ticks() - before > 3


@contextmanager
def running_workers(tarn, *flags, variables=SECRET):
    with ExitStack() as stack:
        workers = [Worker(tarn, flags, variables) for _ in range(2)]
        for worker in workers:
            stack.callback(lambda own=worker: own.process.returncode is None and own.kill())
        yield workers


@contextmanager
def coordinator(tarn, warehouse, workers, *flags, **variables):
    urls, options = ",".join(worker.url for worker in workers), "-c tarn.distribute=always -c tarn.result_cache=off"
    with (
        running_tarn(tarn, warehouse, "--workers", urls, *flags, **SECRET | variables) as port,
        psycopg.connect(
            address_of(port), autocommit=True, options=options, password=variables.get("TARN_PASSWORD")
        ) as db,
    ):
        yield db


@pytest.fixture
def workers(tarn):
    with running_workers(tarn) as workers:
        yield workers


@pytest.fixture
def db(tarn, warehouse, workers):
    with coordinator(tarn, warehouse, workers, TARN_PASSWORD="password") as db:
        db.execute(TABLES)
        yield db


def logged(db, column):
    return db.execute(f"SELECT {column} FROM system.queries WHERE query_id = last_query_id()").fetchone()[0]


def plan(db, sql):
    return "\n".join(line for (line,) in db.execute(f"EXPLAIN {sql}"))


def in_background(db, sql):
    """Gives a function that waits for its rows, or its error."""
    outcome = []

    def run():
        try:
            outcome.append(db.execute(sql).fetchall())
        except psycopg.Error as error:
            outcome.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    return lambda: thread.join() or outcome[0]


def test_the_sqllogictests_pass_on_two_workers(workers):
    variables = SECRET | {"TARN_TEST_WORKERS": ",".join(worker.url for worker in workers)}
    test = [program("cargo"), "test", "--locked", "--all-features", "--tests", "--", "--exact", "defaults"]
    done = subprocess.run(test, cwd=PROJECT, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "test defaults ... ok" in done.stdout, done.stdout[-8000:] + done.stderr[-2000:]
    assert all(worker.ticks() > 10 for worker in workers)


BY_KEY = "(PARTITION BY k ORDER BY n ROWS 9 PRECEDING EXCLUDE CURRENT ROW)"
FRAMED = "sum(n) FILTER (WHERE n % 3 = 0) OVER w a, lag(nullif(n % 4, 0)) IGNORE NULLS OVER w b"


@pytest.mark.parametrize(
    ("sql", "sent"),
    [
        (TOTAL, "Partial Aggregate"),
        ("SELECT * FROM facts WHERE s LIKE 'r%9%1' AND n % 3 = 0", "filter="),
        ("SELECT upper(s) || k, avg(n), count(DISTINCT k) FROM facts GROUP BY 1 ORDER BY 1", "Shuffle"),
        ("SELECT name, sum(n * 1.5), max(s) FROM facts JOIN names USING (k) GROUP BY 1 ORDER BY 1", "Broadcast"),
        ("SELECT count(*), count(n), count(name) FROM facts FULL JOIN names ON facts.k + 1 = names.k", "Shuffle"),
        ("SELECT k FROM names WHERE NOT EXISTS (SELECT FROM facts WHERE facts.k = names.k) ORDER BY 1", "Shuffle"),
        ("SELECT n FROM facts ORDER BY x DESC LIMIT 3 OFFSET 2", "Partial Sort"),
        ("SELECT count(*) FROM (SELECT k FROM facts UNION ALL SELECT k FROM names) t", "Union"),
        ("SELECT count(*) FROM facts a, names b WHERE a.k < b.k", "Broadcast"),
        ("SELECT sum(r * n) FROM (SELECT n, rank() OVER (PARTITION BY k ORDER BY -n) r FROM facts) t", "Window"),
        ("SELECT DISTINCT ON (k % 9) k % 9, n FROM facts ORDER BY k % 9, n DESC", "Window"),
        (f"SELECT sum(a * n), sum(b) FROM (SELECT n, {FRAMED} FROM facts WINDOW w AS {BY_KEY}) t", "Window"),
    ],
)
def test_workers_give_the_coordinators_answer(db, sql, sent):
    assert sent in plan(db, sql).split("Gather: workers=2")[1]
    rows, route = db.execute(sql).fetchall(), logged(db, "route")
    db.execute("SET tarn.distribute = never")
    assert (db.execute(sql).fetchall(), logged(db, "route"), route) == (rows, "scan", "cluster")


AT = "(timestamptz '2025-03-01 00:00Z' + n * interval '7 minutes')"


@pytest.mark.parametrize(
    "value",
    [
        "-n / 7.0 + power(k * 0.5, 2) + round(x::numeric, 1) + sign(k - 9.5) + sqrt(k * 1.0)",
        f"extract(hour FROM {AT}) + extract(isodow FROM {AT}::date) + date_part('doy', {AT})",
        f"date_trunc('week', {AT}) - date_trunc('day', {AT}, 'Asia/Tokyo')",
        f"to_char({AT}, 'HH24 TZ') || ({AT} AT TIME ZONE 'Asia/Kolkata') || to_char(n * 0.5, '99999D9')",
        f"({AT}::date + {AT}::time)::timestamp(0)",
        f"date_trunc(CASE WHEN k < 9 THEN 'day' ELSE 'hour' END, {AT})",
        "concat(s::char(9), k > 3, regexp_replace(s, 'O', '0', 'gi'), substring(s SIMILAR '%#\"_#\"' ESCAPE '#'))",
        "concat(s ~* '^R.*7', s LIKE '%' || k, s SIMILAR TO '%' || k, s LIKE 'r%!%%1' ESCAPE '!')",
        "jsonb_build_object('k', k, 's', ARRAY[s]) -> 's' ->> 0",
        "array_to_string(ARRAY[k, NULL], '-', '*') || (ARRAY[n, k])[1 + k % 2] || cardinality(ARRAY[ARRAY[k], ARRAY[n]])",
        "(named_struct('a', k, 'b', s)).b || (map_keys(map(ARRAY[s], ARRAY[k])))[1]",
    ],
)
def test_a_worker_binds_each_kind_of_function_again(db, value):
    db.execute("SET TimeZone = 'America/New_York'")
    sql = f"SELECT ({value})::text, count(*) FROM facts WHERE n % 29 = 0 GROUP BY 1 ORDER BY 1"
    assert "Partial Aggregate" in plan(db, sql)
    rows = db.execute(sql).fetchall()
    db.execute("SET tarn.distribute = never")
    assert db.execute(sql).fetchall() == rows


def test_a_function_of_the_session_stays_on_the_coordinator(db):
    db.execute("SET application_name = 'mine'")
    sql = "SELECT current_setting(CASE WHEN n > 0 THEN 'application_name' END, true), count(*) FROM facts GROUP BY 1"
    assert db.execute(sql).fetchall() == [("mine", ANSWER[0][0])]


def test_only_large_reads_are_sent_unasked(db):
    db.execute("RESET tarn.distribute; SET tarn.distribute = auto")
    db.execute("CREATE TABLE big AS SELECT n, md5(n::text) AS s FROM generate_series(1, 400000) n")
    routes = {
        TOTAL: "scan",
        "SELECT max(s) FROM big": "cluster",
        "SELECT count(*), max(n) FROM big": "scan",
        "SELECT max(s) FROM big WHERE n < 0": "scan",
        "CREATE TABLE copy AS SELECT max(s) FROM big": "scan",
    }
    assert {sql: db.execute(sql) and logged(db, "route") for sql in routes} == routes


def test_policies_masks_and_uncommitted_rows_reach_the_workers(db):
    db.execute("""CREATE ROLE analyst; GRANT SELECT ON facts TO analyst;
        CREATE POLICY p ON facts TO analyst USING (k % 10 = 3 AND current_user = 'analyst');
        CREATE MASKING POLICY m ON facts UPDATE s = left(s, 2) || '*' TO analyst""")
    # It would divide by zero on a hidden row.
    sql = "SELECT count(*), max(s), min(k) FROM facts WHERE 100 / (k - 4) <> 0"
    db.execute("SET ROLE analyst")
    assert "Restricted scan" in plan(db, sql).split("Gather")[1] and "% " not in plan(db, sql)
    assert db.execute(sql).fetchall() == [(2727, "ro*", 3)]
    db.execute("RESET ROLE")
    refused(db, sql, "22012", "division by zero")
    with db.transaction(force_rollback=True):
        db.execute("DELETE FROM facts WHERE n > 2; INSERT INTO facts SELECT * FROM facts")
        assert db.execute(TOTAL).fetchall() == [(4, 6)]


def test_budgets_reach_the_workers_and_the_log_has_what_they_read(db):
    def scanned(distribute):
        db.execute(f"SET tarn.distribute = {distribute}; SELECT max(s) FROM facts WHERE k < 9")
        return logged(db, "bytes_scanned")

    assert scanned("never") == scanned("always") > 1000
    db.execute("SET tarn.max_scan_bytes = 1000")
    refused(db, "SELECT max(s) FROM facts", "53400")
    db.execute("RESET tarn.max_scan_bytes; SET tarn.max_memory = '50kB'")
    refused(
        db, "SELECT count(a) FROM (SELECT array_agg(s) AS a FROM facts GROUP BY k > 0) t", "53200", "tarn.max_memory"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("way", ["cancel", "timeout"])
def test_the_workers_stop_with_the_query(db, workers, way):
    db.execute(f"SET statement_timeout = {2000 if way == 'timeout' else 0}")
    outcome = in_background(db, ENDLESS)
    if way == "cancel":
        eventually(lambda: all(worker.is_busy() for worker in workers))
        db.cancel_safe()
    assert outcome().sqlstate == "57014"
    eventually(lambda: not any(worker.is_busy() for worker in workers), 5)


def test_a_dead_worker_is_left_out_until_it_is_back(db, workers):
    assert db.execute(TOTAL).fetchall() == ANSWER
    workers[0].process.send_signal(signal.SIGSTOP)
    outcome = in_background(db, TOTAL)
    with psycopg.connect(db.info.dsn, password="password", autocommit=True) as other:
        running = "SELECT 1 FROM system.queries WHERE state = 'running' AND sql = %s"
        eventually(lambda: other.execute(running, [TOTAL]).rowcount)
        time.sleep(0.3)
        other.execute("INSERT INTO facts VALUES (1)")
        workers[0].kill()
        assert outcome() == ANSWER
        other.execute("SET tarn.distribute = never; DELETE FROM facts WHERE k IS NULL")
    assert "workers=1" in plan(db, TOTAL)
    workers[0].start()
    eventually(lambda: "workers=2" in plan(db, TOTAL))
    assert db.execute(TOTAL).fetchall() == ANSWER
    for worker in workers:
        worker.kill()
    refused(db, TOTAL, "58000", "no worker can be used")


def test_a_worker_that_dies_after_rows_were_sent_fails_the_query(db, workers):
    with pytest.raises(psycopg.Error) as caught:
        for number, _ in enumerate(db.cursor().stream("SELECT a.n FROM facts a JOIN facts b ON a.k = b.k")):
            if number == 0:
                for worker in workers:
                    worker.process.terminate()
                    assert worker.process.wait() == 0
    assert caught.value.sqlstate == "58000" and "a worker was lost" in str(caught.value)


def test_a_worker_wants_the_secret(tarn, warehouse, workers):
    with coordinator(tarn, warehouse, workers, TARN_CLUSTER_SECRET="another") as db:
        db.execute("SET tarn.distribute = auto; CREATE TABLE t AS SELECT 1 AS n; SET tarn.distribute = always")
        refused(db, "SELECT sum(n) FROM t", "58000", "the cluster secret is wrong")
    for command in [["worker"], ["serve", "--workers", workers[0].url, "--warehouse", warehouse]]:
        done = subprocess.run([tarn, *command, "--listen", "127.0.0.1:0"], capture_output=True, text=True, check=False)
        assert done.returncode == 1 and "TARN_CLUSTER_SECRET" in done.stderr


def test_workers_speak_tls_to_the_coordinator_and_to_each_other(tarn, warehouse, tmp_path):
    def certify(name):
        request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=worker -addext subjectAltName=IP:127.0.0.1"
        files = [str(tmp_path / f"{name}.{kind}") for kind in ["crt", "key"]]
        more = ["-addext", "basicConstraints=critical,CA:FALSE", "-out", files[0], "-keyout", files[1]]
        subprocess.run([program("openssl"), *request.split(), *more], check=True, capture_output=True)
        return files

    (certificate, key), (stranger, _) = certify("own"), certify("stranger")
    with running_workers(tarn, "--tls-cert", certificate, "--tls-key", key, "--cluster-ca", certificate) as workers:
        assert all(re.match("https://", worker.url) for worker in workers)
        with coordinator(tarn, warehouse, workers, "--cluster-ca", certificate) as db:
            db.execute(TABLES)
            assert len(db.execute("SELECT k, count(*) FROM facts GROUP BY 1").fetchall()) == 50
        with coordinator(tarn, warehouse, workers, "--cluster-ca", stranger) as db:
            refused(db, TOTAL, "58000", "certificate")


def test_a_worker_may_see_the_warehouse_elsewhere(tarn, warehouse, tmp_path):
    (tmp_path / "mounted").mkdir()
    with (
        running_workers(tarn, "--warehouse", tmp_path / "mounted") as workers,
        coordinator(tarn, warehouse, workers) as db,
    ):
        db.execute(f"SET tarn.distribute = never; {TABLES}; SET tarn.distribute = always")
        refused(db, TOTAL, "58P01", "mounted")
        (tmp_path / "mounted/public").symlink_to(warehouse / "public")
        assert db.execute(TOTAL).fetchall() == ANSWER


def test_a_full_server_refuses_the_next_client(tarn, warehouse):
    with running_tarn(tarn, warehouse, "--max-connections", "1") as port:
        with psycopg.connect(address_of(port)), pytest.raises(psycopg.OperationalError, match="too many connections"):
            psycopg.connect(address_of(port))
        eventually(lambda: subprocess.run([program("psql"), address_of(port), "-c", ""], check=False).returncode == 0)
