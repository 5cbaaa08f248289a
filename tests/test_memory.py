"""One statement must not take the server down: the process's peak resident memory, under a small limit."""

import os
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from json import dumps, load
from pathlib import Path
from select import select

import psycopg
import pytest
from conftest import address_of, refused
from test_cluster import coordinator, running_workers
from test_http import ADMIN, PASSWORD, QUERY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")

LIMIT = ("--memory-limit", "200MB")
BOUND_MB = 1.3 * 200 + 200
TABLE = """CREATE TABLE t AS SELECT n, n % 30000 AS g, 'a longer text ' || n AS a, 'another text ' || n % 40000 AS b
           FROM generate_series(1, 60000) n"""
DISTINCT = """SELECT count(*), sum(x), sum(y)
              FROM (SELECT count(DISTINCT a) AS x, count(DISTINCT b) AS y FROM t GROUP BY g) s"""
# Each thread builds a text of 150 MB, and copies it.
HUGE_TEXTS = "SELECT max(octet_length(repeat(a, 9000000) || a)) FROM t WHERE n % 10000 = 0"
SMALL = (
    "SELECT count(*), max(a) FROM (SELECT g, min(a) AS a FROM t JOIN t u USING (n, g, a) WHERE n <= 900 GROUP BY g) s"
)
SMALL_ANSWER = [(900, "a longer text 99")]


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    port: int

    def connect(self):
        options = "-c tarn.result_cache=off"
        return psycopg.connect(address_of(self.port), password=PASSWORD, autocommit=True, options=options)

    def post(self, sql):
        body = dumps({"sql": sql, "result_mode": "preview"}).encode()
        request = urllib.request.Request(self.url + QUERY, body, {"Authorization": ADMIN})
        try:
            return load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
        except urllib.error.HTTPError as failure:
            return load(failure)


@contextmanager
def serving(tarn, warehouse):
    command = [tarn, "serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command += ["--threads", "2", *LIMIT]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TARN_PASSWORD": PASSWORD}
    ) as process:
        try:
            url, words = process.stdout.readline().strip(), process.stdout.readline().split()
            yield Server(process, url, int(words[words.index("-p") + 1]))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tarn, tmp_path_factory):
    with serving(tarn, tmp_path_factory.mktemp("memory") / "warehouse") as server:
        with server.connect() as db:
            db.execute(TABLE)
        yield server


@pytest.fixture
def db(server):
    """Afterwards, the peak must have stayed within the bound, and the server must still answer."""
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    with server.connect() as connection:
        yield connection
        connection.execute("RESET ALL")
        assert connection.execute(SMALL).fetchall() == SMALL_ANSWER
    assert peak_mb(server.process) < BOUND_MB


WIDE_PAIRS = "(SELECT repeat(a, 20000) AS w, n FROM t WHERE n <= 2) s JOIN t ON t.n % 2 + 1 = s.n AND t.n <= 1500"
ANSWERED = {
    "distinct counts": (DISTINCT, (30000, 60000, 60000)),
    "arrays of a partition": (
        "SELECT sum(cardinality(s)) FROM (SELECT array_agg(n) OVER () AS s FROM t WHERE n <= 15000) s",
        (15000 * 15000,),
    ),
    "running texts": (
        """SELECT sum(octet_length(s)) FROM
           (SELECT string_agg(repeat('x', 999 + n / 9999), ',') OVER (ORDER BY n) AS s FROM t WHERE n <= 900) s""",
        (1000 * 900 * 901 // 2 - 900,),
    ),
    "wide results": ("SELECT sum(octet_length(repeat(md5(a), 30000))) FROM t WHERE n <= 1000", (960_000_000,)),
    "wide arguments of an aggregate": (
        "SELECT octet_length(max(repeat(md5(a), 30000))) FROM t WHERE n <= 1000",
        (960_000,),
    ),
    "wide values in a filter": ("SELECT count(*) FROM t WHERE n <= 1000 AND lpad(a, 900000, a) > ''", (1000,)),
    "wide rows that a join multiplies": (f"SELECT sum(octet_length(w || t.b)) / 1000000 FROM {WIDE_PAIRS}", (450,)),
}


@pytest.mark.parametrize("case", ANSWERED)
def test_work_on_more_than_the_limit_is_answered(db, case):
    sql, answer = ANSWERED[case]
    assert db.execute(sql).fetchall() == [answer]


@pytest.mark.parametrize(
    "sql",
    ["SELECT repeat(md5(a), 10000) FROM t WHERE n <= 1500", f"SELECT w FROM {WIDE_PAIRS}"],
    ids=["made", "joined"],
)
def test_wide_rows_stream_to_the_client(db, sql):
    assert sum(len(text) for (text,) in db.cursor().stream(sql)) >= 450_000_000


YEAR = "generate_series(timestamp '2020-01-01', '2021-01-01', '1 second')"


@pytest.mark.parametrize("series", [f"{YEAR} s", f"(SELECT {YEAR} AS s) s"])
def test_a_long_series_streams_and_can_be_stopped(db, series):
    assert db.execute(f"SELECT s::text FROM {series} LIMIT 1").fetchall() == [("2020-01-01 00:00:00",)]
    db.execute("SET statement_timeout = 100")
    refused(db, f"SELECT max(s::text) FROM {series}", "57014")


def test_a_long_insert_is_parsed_in_pieces(db):
    rows = ",\n".join(f"({n % 50000}, 'it''s ({n}),; é', /* ), */ DEFAULT)" for n in range(60000))
    db.execute("CREATE TABLE dump (n int PRIMARY KEY, s text, d int DEFAULT 7)")
    insert = f"INSERT INTO dump VALUES {rows} ON CONFLICT DO NOTHING"
    results = db.execute(f"{insert}; SELECT count(*), sum(d), sum(n), max(s) FILTER (WHERE n = 5) FROM dump")
    assert results.rowcount == 50000 and results.nextset()
    assert results.fetchall() == [(50000, 350000, 50000 * 49999 // 2, "it's (5),; é")]


def test_a_long_insert_means_what_a_short_one_does(db):
    db.execute("CREATE TABLE listed (id serial, n int, s text)")
    insert = "INSERT INTO listed (n, s) VALUES " + ",\n".join(f"({n}, '{'é' * 150}')" for n in range(1, 1001))
    for ending, code, culprit in [
        (", (1, nothing)", "42703", "nothing"),
        (", (1, 'a' 2)", "42601", "2)"),
        (" RETURNING nothing", "42703", "nothing"),
        ("; SELEC 1", "42601", "SELEC"),
    ]:
        with pytest.raises(psycopg.Error) as caught:
            db.execute(insert + ending)
        position = int(caught.value.diag.statement_position)
        assert (caught.value.sqlstate, (insert + ending)[position - 1 :][: len(culprit)]) == (code, culprit)
    refused(db, insert + ", (1)", "42601", "same length")
    assert db.execute("SELECT count(*) FROM listed").fetchall() == [(0,)]
    assert db.execute(insert).rowcount == 1000
    assert db.execute("SELECT count(DISTINCT id - n) FROM listed").fetchall() == [(1,)]
    assert db.execute(insert + " LIMIT 3").rowcount == 3
    assert db.execute(insert + ", ((SELECT max(n) FROM listed), NULL)").rowcount == 1001


# DataFusion's operators stand for any code that reserves too little, or too late.
UNTUNED = "SET tarn.tuned_operators = off; "
ONE_ALLOCATION = "SELECT sum(cardinality(s)) FROM (SELECT array_agg(n) OVER () AS s FROM t WHERE n <= 12000) s"
REFUSED = {
    "one allocation": UNTUNED + ONE_ALLOCATION,
    "many allocations in one call": UNTUNED + DISTINCT,
    "small allocations": "SELECT cardinality(string_to_array(repeat('some text, ', 4500000), ','))",
    "a constant": "SELECT length(repeat('x', 900000000))",
    "padding": "SELECT length(rpad(a, 900000000, 'xy')) FROM t",
    "replacing": "SELECT length(replace(repeat('x', 30000), 'x', repeat(a, 2000))) FROM t",
    "copies": HUGE_TEXTS,
    "parsing": f"SELECT count(*) FROM (VALUES {'(1,2,3),' * 200_000} (1,2,3)) v",
    "a write": "CREATE TABLE never AS SELECT repeat(a, 9000000) AS a FROM t",
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_fit_fails_alone(server, db, case):
    with server.connect() as neighbour, ThreadPoolExecutor() as threads:
        heavy = threads.submit(refused, db, REFUSED[case], "53200", "--memory-limit")
        while not heavy.done():
            assert neighbour.execute(SMALL).fetchall() == SMALL_ANSWER
        heavy.result()
    refused(db, "TABLE never", "42P01")


def test_clients_that_stop_reading_make_no_small_query_fail(server, db):
    # Each holds a table that cannot spill, for as long as its rows are not read.
    hoard = "SELECT w, t.a FROM (SELECT n, repeat(a, 100) AS w FROM t WHERE n <= 9000) s JOIN t ON s.n < t.n"
    with ExitStack() as clients:
        for _ in range(16):
            client = clients.enter_context(closing(server.connect())).pgconn
            client.send_query(hoard.encode())
            assert select([client.socket], [], [], 30)[0]
            assert db.execute(SMALL).fetchall() == SMALL_ANSWER


def test_a_join_without_an_equality_that_is_refused_memory_loses_no_rows(db):
    db.execute("CREATE TABLE parts WITH ('write.parquet.row-group-limit' = 1000) AS TABLE t")
    db.execute("SET tarn.max_memory = '300kB'")
    pairs = "SELECT count(*), max(p.a || q.b) FROM parts p JOIN parts q ON p.n - q.n > 59997 AND p.n > q.n + 59000"
    assert db.execute(pairs).fetchall() == [(3, "a longer text 60000another text 2")]
    db.execute("SET tarn.tuned_operators = off")
    refused(db, pairs, "53200", "without an equality")


def test_http(server, db):
    assert server.post(HUGE_TEXTS)["error"]["code"] == "53200"
    assert server.post(DISTINCT)["state"] == "succeeded"


# A child's peak starts at its parent's, so the shell is started from a small process.
REPORT_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def test_the_shell(tarn, warehouse):
    def run(sql):
        command = [tarn, "sql", "--warehouse", warehouse, "--threads", "2", *LIMIT, "-c", sql]
        done = subprocess.run([sys.executable, "-c", REPORT_PEAK, *command], capture_output=True, text=True, check=True)
        assert int(done.stdout) / 1024 < BOUND_MB
        return done.stderr

    assert run(TABLE) == ""
    assert "out of memory" in run(UNTUNED + ONE_ALLOCATION)


def test_workers(tarn, warehouse):
    with running_workers(tarn, *LIMIT) as workers, coordinator(tarn, warehouse, workers) as db:
        db.execute(TABLE)
        refused(db, HUGE_TEXTS, "53200", "200 MB")
        assert db.execute(SMALL).fetchall() == SMALL_ANSWER
        assert max(peak_mb(worker.process) for worker in workers) < BOUND_MB
