"""Runs a set of queries on tarn over the wire and on DuckDB's own format, and reports the ratios. Needs Linux.

The engines take turns at each query, with the same threads. Every answer of tarn's is checked against DuckDB's.
A time is the best of several runs after a first. A query that tarn refuses or does not finish counts at the time
limit. Both times gain 2 ms before they are divided, which keeps the wire's round trip out of the shortest queries.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compare import same_rows
from engines import CORES, Engine, Files, Peer, Rows, Tarn, connect_duckdb, open_duckdb_file
from query_sets import SETS, load_once, named_queries
from supervised import QueryFailed, Supervised

ROUND_TRIP_MS = 2
# The engines add floats in different orders, and DuckDB divides decimals in floating point.
TOLERANCE = 1e-9


@dataclass
class Result:
    name: str
    ours_ms: float
    theirs_ms: float
    failure: str = ""
    wrong: bool = False

    @property
    def ratio(self) -> float:
        return (self.ours_ms + ROUND_TRIP_MS) / (self.theirs_ms + ROUND_TRIP_MS)


def duckdb_file(folder: Path) -> Files:
    return {"database": [str(folder / "native.duckdb")]}


def open_duckdb_like_postgres(files: Files, threads: int, megabytes: int | None = None) -> Callable[[str], Rows]:
    """Read-only, so that runs can share the file. The settings make a query mean what it does in PostgreSQL."""
    connection = connect_duckdb(files["database"][0], threads, read_only=True)
    connection.execute("SET default_null_order = 'nulls_last_on_asc_first_on_desc'; SET integer_division = true")
    connection.execute("SET TimeZone = 'UTC'")
    if not megabytes:
        return lambda sql: connection.execute(sql).fetchall()
    import duckdb

    limit = f"SET memory_limit = '{megabytes}MiB'"
    connection.execute(limit)
    too_large: set[str] = set()

    def run(sql: str) -> Rows:
        if sql not in too_large:
            try:
                return connection.execute(sql).fetchall()
            except duckdb.OutOfMemoryException:
                print("DuckDB runs out of memory in the next query, for which it gets 16 times as much.", flush=True)
                too_large.add(sql)
        rows = connection.execute(f"SET memory_limit = '{16 * megabytes}MiB'").execute(sql).fetchall()
        connection.execute(limit)
        return rows

    return run


def same_answer(ours: Rows, theirs: Rows, ordered: bool) -> bool:
    if same_rows(ours, theirs, TOLERANCE):
        return True
    if ordered or len(ours) != len(theirs):
        return False
    # Values that are only nearly equal may sort differently, so each row looks for its match.
    unmatched = list(theirs)
    for row in ours:
        match = next((other for other in unmatched if same_rows([row], [other], TOLERANCE)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return True


def best_of(engine: Engine, sql: str, runs: int) -> tuple[float, list[Rows]]:
    """The best milliseconds after a first run, and every run's answer."""
    seconds, answers = zip(*(engine.run(sql) for _ in range(runs + 1)), strict=True)
    return 1000 * min(seconds[1:] or seconds), list(answers)


def measure(name: str, sql: str, tarn: Supervised, duckdb: Engine, runs: int, ordered: bool) -> Result:
    theirs_ms, [expected, *_] = best_of(duckdb, sql, runs)
    try:
        ours_ms, answers = best_of(tarn, sql, runs)
    except QueryFailed as failure:
        return Result(name, 1000 * tarn.time_limit, theirs_ms, failure=str(failure))
    return Result(name, ours_ms, theirs_ms, wrong=not all(same_answer(rows, expected, ordered) for rows in answers))


def report(groups: dict[str, list[Result]]) -> None:
    print("\n| tarn / DuckDB | Geometric mean | Total | Worst | Over 2× | Over 3× | Failed |\n|---|" + "--:|" * 6)
    for label, results in groups.items():
        if not results:
            continue
        ratios = [result.ratio for result in results]
        worst = max(results, key=lambda result: result.ratio)
        ours = sum(result.ours_ms + ROUND_TRIP_MS for result in results)
        theirs = sum(result.theirs_ms + ROUND_TRIP_MS for result in results)
        counts = [sum(ratio > 2 for ratio in ratios), sum(ratio > 3 for ratio in ratios)]
        counts.append(sum(bool(result.failure) for result in results))
        cells = [
            f"{statistics.geometric_mean(ratios):.2f}",
            f"{ours / theirs:.2f}",
            f"{worst.ratio:.2f} ({worst.name})",
        ]
        cells += [f"{count} of {len(results)}" for count in counts]
        print(f"| {label} | {' | '.join(cells)} |")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure, in place of a new build")
    parser.add_argument("--only", metavar="NAME,...", help="the queries to run (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="of the tables (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="runs after the first; 0 times the first (default: 3)")
    parser.add_argument("--time-limit", type=float, default=60, metavar="SECONDS", help="of a run (default: 60)")
    parser.add_argument("--memory-cap", type=float, default=8, metavar="GB", help="tarn is killed above (default: 8)")
    parser.add_argument("--memory-limit", type=int, metavar="MB", help="for both engines (default: their own)")
    parser.add_argument("--threads", type=int, default=CORES, help="default: every core")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    parser.add_argument("--reload", action="store_true", help="load tarn's tables again, after a change to its writer")
    options = parser.parse_args()
    if options.runs < 0 or min(options.scale, options.time_limit, options.memory_cap, options.threads) <= 0:
        parser.error("--runs must not be negative, and the other numbers must be positive")
    return options


def main() -> None:
    options = parse_options()
    chosen = SETS[options.set]
    data = options.data.resolve()
    data.mkdir(parents=True, exist_ok=True)
    queries = named_queries(options.set, options.scale, data)
    names = options.only.split(",") if options.only else list(queries)
    if unknown := [name for name in names if name not in queries]:
        sys.exit(f"There is no query {', '.join(unknown)}. The set has {', '.join(queries)}.")

    start_tarn = partial(Tarn, options.tarn, threads=options.threads)
    tables = (chosen.tables, options.scale, data)
    warehouse = load_once(start_tarn, "warehouse", *tables, options.reload)
    native = load_once(lambda folder: Peer(open_duckdb_file, duckdb_file(folder), options.threads), "duckdb", *tables)

    limit = ["--memory-limit", f"{options.memory_limit}MB"] if options.memory_limit else []
    start_limited = partial(start_tarn, warehouse, flags=limit)
    open_limited = partial(open_duckdb_like_postgres, megabytes=options.memory_limit)
    results = []
    with (
        closing(Supervised(start_limited, options.time_limit, options.memory_cap * 2**30)) as tarn,
        closing(Peer(open_limited, duckdb_file(native), options.threads)) as duckdb,
    ):
        print("| Query | tarn, ms | DuckDB, ms | Ratio | Peak so far, MB | |\n|---|--:|--:|--:|--:|---|")
        for name in names:
            result = measure(name, queries[name], tarn, duckdb, options.runs, chosen.ordered)
            results.append(result)
            figures = f"{result.ours_ms:,.1f} | {result.theirs_ms:,.1f} | {result.ratio:.2f} | {tarn.peak / 2**20:,.0f}"
            print(f"| {name} | {figures} | {'wrong answer' if result.wrong else result.failure} |", flush=True)

    range_joins = [result for result in results if result.name in chosen.range_joins]
    report({options.set: [result for result in results if result not in range_joins], "range joins": range_joins})
    print(f"\ntarn's peak memory: {tarn.peak / 2**20:,.0f} MB")
    if wrong := [result.name for result in results if result.wrong]:
        sys.exit(f"tarn's answers differ from DuckDB's in {', '.join(wrong)}")
    print("Every answer that tarn gave matches DuckDB's.")


if __name__ == "__main__":
    main()
