"""Measures tarn at its limits. Needs Linux."""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import growth
import load
import planning
from compare import same_rows
from engines import CORES, Engine, Files, Peer, Rows, Tarn, connect_duckdb, data_files
from responsiveness import MOMENTS, cancel_after
from statements import TABLE, large_statements
from workloads import create_tables, generate, read_queries

LIMIT = "1GB"
SCAN_HEAVY = [1, 6, 12, 14, 19]
# They are short, and a worker that is held up holds up the query.
SCAN_HEAVY_RUNS = 10
# Each outgrows the limit at scale 10.
SPILLING = {
    "A join": "SELECT count(*), sum(a.l_quantity - b.l_tax) FROM lineitem a JOIN lineitem b USING (l_partkey, l_orderkey)",
    "An aggregate": "SELECT max(n) FROM (SELECT count(*) AS n FROM lineitem GROUP BY l_partkey, l_shipdate) t",
    "A sort": "SELECT o_orderkey, o_comment FROM orders ORDER BY o_comment, o_orderkey OFFSET (SELECT count(*) - 1 FROM orders)",
    "A window": "SELECT max(o_comment), sum(o_totalprice - t) FROM"
    " (SELECT *, min(o_totalprice) OVER (PARTITION BY o_orderstatus) AS t FROM orders) t",
}


def open_limited_duckdb(files: Files, threads: int) -> Callable[[str], Rows]:
    connection = connect_duckdb(":memory:", threads)
    connection.execute("SET memory_limit = '1GiB'")
    connection.execute("SET temp_directory = ?", files.pop("spill"))
    for table, paths in files.items():
        connection.read_parquet(paths).create_view(table)
    return lambda sql: connection.execute(sql).fetchall()


def load_tpch(tarn: Tarn, generated: Files) -> None:
    with closing(tarn):
        seconds = create_tables(tarn, generated)
        print(f"Loading in {LIMIT}: {seconds:.0f} s, peak {tarn.peak() / 2**20:.0f} MB", flush=True)


def in_turns(engines: dict[str, Engine], queries: dict[str, str], runs: int) -> None:
    """Prints each engine's best time. The first one's answers are taken to be right."""
    totals = dict.fromkeys(engines, 0.0)
    print(f"\n| ms | {' | '.join(engines)} |\n|---|{'--:|' * len(engines)}")
    for label, sql in queries.items():
        rounds = [{name: engine.run(sql) for name, engine in engines.items()} for _ in range(runs)]
        results = {name: [own[name] for own in rounds] for name in engines}
        expected = next(iter(results.values()))[0][1]
        if not all(same_rows(rows, expected) for own in results.values() for _, rows in own):
            sys.exit(f"the answers differ in {label}")
        best = {name: 1000 * min(seconds for seconds, _ in own) for name, own in results.items()}
        totals = {name: total + best[name] for name, total in totals.items()}
        print(f"| {label} | {' | '.join(f'{own:,.0f}' for own in best.values())} |", flush=True)
    print(f"| Total | {' | '.join(f'{own:,.0f}' for own in totals.values())} |")


def memory(start: Callable[..., Tarn], warehouse: Path, queries: dict[str, str], runs: int) -> None:
    for work in [queries, SPILLING]:
        files = data_files(warehouse) | {"spill": [str(warehouse.with_name("spill"))]}
        engines: dict[str, Engine] = {
            "DuckDB": Peer(open_limited_duckdb, files, CORES),
            "tarn": start(flags=["--memory-limit", LIMIT]),
        }
        try:
            in_turns(engines, work, runs if work is queries else 1)
        finally:
            print(
                f"| Peak MB | {' | '.join(f'{engine.close() / 2**20:,.0f}' for engine in engines.values())} |",
                flush=True,
            )


def cancels(start: Callable[..., Tarn]) -> None:
    others = {
        "A join without keys": "SELECT count(*) FROM supplier a, supplier b WHERE a.s_acctbal + b.s_acctbal < -1e6",
        "Grouping sets": "SELECT count(*) FROM (SELECT 1 FROM lineitem GROUP BY ROLLUP (l_partkey, l_shipdate)) t",
        "A sorted write": "CREATE TABLE sorted WITH (sorted_by = 'l_partkey') AS TABLE lineitem",
    }
    with closing(start(flags=["--memory-limit", LIMIT])) as tarn:
        for label, sql in (SPILLING | others).items():
            waits = [cancel_after(tarn, sql, 0.3 + 0.5 * moment) for moment in range(MOMENTS)]
            print(f"{label}, cancelled at {len(waits)} moments: {', '.join(waits)} ms", flush=True)


def cluster(binary: Path, warehouse: Path, queries: dict[str, str], runs: int) -> None:
    os.environ["TARN_CLUSTER_SECRET"] = secrets.token_hex()
    with ExitStack() as stack:

        def worker() -> str:
            command = [str(binary), "worker", "--threads", "1", "--listen", "127.0.0.1:0"]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            assert process.stdout
            return process.stdout.readline().decode().strip()

        def server(workers: int, distribute: str) -> Tarn:
            flags = ["--workers", ",".join(worker() for _ in range(workers))] if workers else []
            return stack.enter_context(closing(Tarn(binary, warehouse, 1, f"-c tarn.distribute={distribute}", flags)))

        alone, one, two = server(0, "never"), server(1, "always"), server(2, "always")
        heavy = {f"Q{number}": queries[f"Q{number}"] for number in SCAN_HEAVY}
        # What a second core is worth on this machine, with nothing to send.
        threads = stack.enter_context(closing(Tarn(binary, warehouse, 2)))
        engines: dict[str, Engine] = {"No worker": alone, "Two threads": threads, "One worker": one, "Two workers": two}
        in_turns(engines, heavy, SCAN_HEAVY_RUNS)
        in_turns({"No worker": alone, "Two workers": two}, queries, 1)


def statements(binary: Path, scratch: Path) -> None:
    with closing(Tarn(binary, scratch / "statements", CORES)) as tarn:
        tarn.execute(TABLE)
        for label, (script, expected) in large_statements().items():
            results = [tarn.run(sql) for sql in script.split("; ")]
            assert results[-1][1][0][0] == expected, label
            print(f"| {label} | {1000 * sum(seconds for seconds, _ in results):,.0f} ms |", flush=True)


def main() -> None:
    parts = ["statements", "planning", "growth", "load", "memory", "cancels", "cluster"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    parser.add_argument("--scale", type=float, default=10, help="TPC-H's (default: 10)")
    parser.add_argument("--runs", type=int, default=2, help="of each query (default: 2)")
    parser.add_argument("--minutes", type=float, default=10, help="of load (default: 10)")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()
    binary, data = options.tarn, options.data.resolve()
    warehouse = data / f"limits-{options.scale:g}/warehouse"
    start = partial(Tarn, binary, warehouse, CORES)
    queries = {f"Q{number}": sql for number, sql in read_queries("tpch", options.scale).items()}
    if {"memory", "cancels", "cluster"} & set(options.only) and not warehouse.with_name("loaded").exists():
        load_tpch(start(flags=["--memory-limit", LIMIT]), generate("tpch", options.scale, data))
        warehouse.with_name("loaded").touch()
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        work: dict[str, Callable[[], None]] = {
            "statements": partial(statements, binary, Path(scratch)),
            "planning": partial(planning.report, binary, Path(scratch)),
            "growth": partial(growth.report, binary, Path(scratch)),
            "load": partial(load.report, binary, Path(scratch), 60 * options.minutes),
            "memory": partial(memory, start, warehouse, queries, options.runs),
            "cancels": partial(cancels, start),
            "cluster": partial(cluster, binary, warehouse, queries, options.runs),
        }
        for part in options.only:
            work[part]()


if __name__ == "__main__":
    main()
