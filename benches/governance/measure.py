"""Times what governance adds to a short query, a dashboard beside a flood of heavy queries, and a refusal for budget.

All over TPC-H and the wire, with the result cache and rollups off. Whatever is compared takes turns.
"""

import argparse
import os
import random
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import psycopg
from engines import CORES, Rows, Tarn
from workloads import create_tables, generate, read_queries

LOOKUP = "SELECT o_totalprice FROM orders WHERE o_orderkey = %s"
LOOKUPS, WARM_UPS = 3000, 300
HEAVY = "SELECT l_partkey, l_suppkey, max(l_comment) FROM lineitem GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 10"
FLOODERS = 8
PHASE_SECONDS = 20
COSTLY = "SELECT l_shipmode, max(l_comment) FROM lineitem WHERE l_shipdate >= '1995-01-01' GROUP BY 1"


def add_role(tarn: Tarn, role: str, workload: str, max_scan: str) -> None:
    """Makes a role that may read every table, with a ceiling and a workload."""
    tarn.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{os.environ['PGPASSWORD']}'")
    tarn.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    tarn.execute(f"ALTER ROLE {role} SET tarn.workload = '{workload}'")
    tarn.execute(f"ALTER ROLE {role} SET tarn.max_scan_bytes = '{max_scan}'")


def connect(tarn: Tarn, role: str) -> psycopg.Connection:
    port, options = tarn.connection.info.port, "-c tarn.rollups=off -c tarn.result_cache=off"
    return psycopg.connect(host="127.0.0.1", port=port, user=role, dbname="tarn", options=options, autocommit=True)


def run(connection: psycopg.Connection, sql: str) -> Rows:
    return connection.execute(sql.encode(), prepare=False).fetchall()


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def medians(contenders: dict[str, Callable[[int], object]], turns: int) -> dict[str, float]:
    """Each is given the turn's number, in an order that changes."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    order = random.Random(0)
    for turn in range(WARM_UPS + turns):
        for name in order.sample(list(contenders), len(contenders)):
            times[name].append(milliseconds(partial(contenders[name], turn)))
    return {name: median(own[WARM_UPS:]) for name, own in times.items()}


def select_one(connection: psycopg.Connection, _: int) -> None:
    connection.execute("SELECT 1", prepare=True).fetchall()


def lookups(tarn: Tarn, baseline: Tarn | None) -> None:
    keys = [key for (key,) in tarn.run("SELECT o_orderkey FROM orders WHERE o_orderkey % 101 = 0 ORDER BY 1")[1]]
    random.Random(0).shuffle(keys)

    def look_up(connection: psycopg.Connection, turn: int) -> None:
        assert len(connection.execute(LOOKUP, [keys[turn % len(keys)]], prepare=True).fetchall()) == 1

    def compare(label: str, role: psycopg.Connection) -> None:
        connections = {"role": role, "administrator": tarn.connection}
        if baseline:
            connections["baseline"] = baseline.connection
        times = medians({name: partial(look_up, own) for name, own in connections.items()}, LOOKUPS)
        added = f"; the role takes {times['role'] / times['baseline'] - 1:+.1%}" if baseline else ""
        print(f"{label}: " + ", ".join(f"{name} {own:.3f} ms" for name, own in times.items()) + added, flush=True)

    with connect(tarn, "viewer") as role:
        compare("a prepared lookup", role)
        if baseline:
            # It reads no table, so work on scans since the baseline does not hide what the log and the checks cost.
            pair = {"role": role, "baseline": baseline.connection}
            times = medians({name: partial(select_one, own) for name, own in pair.items()}, LOOKUPS)
            print(f"SELECT 1: role {times['role']:.3f} ms, baseline {times['baseline']:.3f} ms", flush=True)
        tarn.execute("CREATE POLICY priced ON orders TO viewer USING (o_totalprice > 0)")
        compare("under a row policy", role)
        tarn.execute("DROP POLICY priced ON orders")


@contextmanager
def flood(tarn: Tarn) -> Iterator[list[float]]:
    """Keeps the `platform` workload's queue busy, and gives the times of the queries that have finished."""
    done, finished = threading.Event(), list[float]()

    def repeat() -> None:
        with connect(tarn, "batch") as connection:
            while not done.is_set():
                finished.append(milliseconds(partial(run, connection, HEAVY)))

    with ThreadPoolExecutor(FLOODERS) as pool:
        flooders = [pool.submit(repeat) for _ in range(FLOODERS)]
        try:
            time.sleep(1)
            yield finished
        finally:
            done.set()
        for flooder in flooders:
            flooder.result()


def refresh(connection: psycopg.Connection, queries: list[str], seconds: float) -> list[list[float]]:
    """The time of each query, each time that the dashboard was drawn."""
    deadline, drawn = time.monotonic() + seconds, []
    while time.monotonic() < deadline:
        drawn.append([milliseconds(partial(run, connection, sql)) for sql in queries])
    return drawn


def dashboard(tarn: Tarn, queries: list[str]) -> None:
    with connect(tarn, "viewer") as viewer:
        refresh(viewer, queries, 2)
        idle = refresh(viewer, queries, PHASE_SECONDS)
        with flood(tarn) as finished:
            busy = refresh(viewer, queries, 2 * PHASE_SECONDS)
            heavy = len(finished)
        idle += refresh(viewer, queries, PHASE_SECONDS)

    def report(label: str, alone: list[float], beside: list[float]) -> None:
        low, high = (quantiles(times, n=20, method="inclusive")[-1] for times in (alone, beside))
        print(f"p95 of {label}: {high:.1f} ms beside the flood, idle {low:.1f} ms, {high / low:.2f}x")

    report("a dashboard's query", [own for times in idle for own in times], [own for times in busy for own in times])
    report("the whole dashboard", [sum(times) for times in idle], [sum(times) for times in busy])
    print(f"  it was drawn {len(busy)} times while {FLOODERS} connections finished {heavy} heavy queries", flush=True)


def refusal(tarn: Tarn) -> None:
    with connect(tarn, "agent") as agent:

        def refuse(_: int) -> None:
            try:
                run(agent, COSTLY)
            except psycopg.errors.ConfigurationLimitExceeded:
                return
            raise AssertionError("the query was not refused")

        times = medians({"refusal": refuse, "explain": lambda _: run(agent, f"EXPLAIN {COSTLY}")}, 1000)
    refused, explained = times["refusal"], times["explain"]
    print(f"a refusal for budget: {refused:.2f} ms, EXPLAIN {explained:.2f} ms, {refused / explained:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--baseline", type=Path, help="a binary from before governance, to compare lookups with")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's (default: 1)")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()
    files = generate("tpch", options.scale, options.data.resolve())
    # The servers and every connection take it from the environment.
    os.environ["TARN_PASSWORD"] = os.environ["PGPASSWORD"] = secrets.token_hex()
    with ExitStack() as stack:

        def serve(binary: Path, tables: list[str]) -> Tarn:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=options.data))
            server = stack.enter_context(closing(Tarn(binary, Path(folder), CORES)))
            create_tables(server, {table: files[table] for table in tables}, "'tarn.auto-optimize' = false")
            return server

        tarn = serve(options.tarn, ["lineitem", "orders", "supplier", "nation", "region"])
        add_role(tarn, "viewer", "realtime_bi", "100GB")
        add_role(tarn, "batch", "platform", "100GB")
        add_role(tarn, "agent", "realtime_bi", "100kB")
        lookups(tarn, serve(options.baseline, ["orders"]) if options.baseline else None)
        dashboard(tarn, list(read_queries("rollups", options.scale).values()))
        refusal(tarn)


if __name__ == "__main__":
    main()
