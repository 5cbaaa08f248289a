"""Times a dashboard over TPC-H with and without rollups, their refresh, the advice and the result cache.

Every answer from a rollup is checked against the scan's. A time is the best of several runs, over the wire.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

from engines import CORES, Rows, Tarn
from workloads import create_tables, generate, read_queries

REVENUE = "sum(l_extendedprice * (1 - l_discount))"
ROLLUPS = {
    "by_day": f"SELECT l_shipdate, l_returnflag, l_linestatus, {REVENUE} AS revenue, sum(l_quantity) AS quantity,"
    " avg(l_discount) FROM lineitem GROUP BY 1, 2, 3",
    "by_mode": f"SELECT l_shipmode, l_returnflag, {REVENUE}, avg(l_quantity) FROM lineitem GROUP BY 1, 2",
    "by_nation": f"SELECT s_nationkey, date_trunc('month', l_shipdate), {REVENUE}"
    " FROM lineitem JOIN supplier ON s_suppkey = l_suppkey GROUP BY 1, 2",
    "by_priority": f"SELECT o_orderpriority, {REVENUE} FROM lineitem JOIN orders ON l_orderkey = o_orderkey GROUP BY 1",
}
MANUAL = "WITH (refresh = 'manual')"


def best(tarn: Tarn, sql: str, runs: int) -> tuple[float, Rows]:
    results = [tarn.run(sql) for _ in range(runs)]
    return 1000 * min(seconds for seconds, _ in results), results[0][1]


def compare(tarn: Tarn, label: str, queries: dict[int, str]) -> None:
    scans, rollups = [], []
    for number, sql in queries.items():
        tarn.execute("SET tarn.rollups = off")
        scan, wanted = best(tarn, sql, 3)
        tarn.execute("SET tarn.rollups = on")
        rollup, rows = best(tarn, sql, 7)
        assert rows == wanted, f"Q{number} differs, {label}"
        scans.append(scan)
        rollups.append(rollup)
    print(f"{label}: {sum(rollups):.1f} ms, scans {sum(scans):.0f} ms, {sum(scans) / sum(rollups):.0f}x")
    print("  " + " ".join(f"{rollup:.1f}/{scan:.0f}" for rollup, scan in zip(rollups, scans, strict=True)), flush=True)


def create(tarn: Tarn) -> float:
    """Computes every rollup in full, and gives the milliseconds."""
    tarn.execute(f"DROP MATERIALIZED VIEW IF EXISTS {', '.join(ROLLUPS)}")
    return sum(best(tarn, f"CREATE MATERIALIZED VIEW {name} {MANUAL} AS {sql}", 1)[0] for name, sql in ROLLUPS.items())


def add_orders(tarn: Tarn, scale: float) -> None:
    """New orders, with a thousandth as many line items as there are."""
    [(last,)] = tarn.run("SELECT max(o_orderkey) FROM orders")[1]
    for table, key in [("orders", "o_orderkey"), ("lineitem", "l_orderkey")]:
        names = [column.name for column in tarn.execute(f"SELECT * FROM {table} LIMIT 0").description or []]
        values = ", ".join(f"{name} + {last}" if name == key else name for name in names)
        tarn.execute(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {key} <= {6000 * scale:.0f}")


def planning(tarn: Tarn, sql: str) -> None:
    """A query that reads nothing takes as long as its planning."""
    tarn.execute(f"DROP MATERIALIZED VIEW {', '.join(ROLLUPS)}")
    without = best(tarn, sql, 300)[0]
    for number in range(100):
        query = (
            f"SELECT l_linenumber, l_tax, sum(l_quantity + {number}) FROM lineitem WHERE l_orderkey < 99 GROUP BY 1, 2"
        )
        tarn.execute(f"CREATE MATERIALIZED VIEW other_{number} {MANUAL} AS {query}")
    beside = best(tarn, sql, 300)[0]
    print(f"planning beside 100 rollups of its table: {beside:.2f} ms, alone {without:.2f} ms, {beside / without:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's (default: 1)")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()
    files, queries = generate("tpch", options.scale, options.data.resolve()), read_queries("rollups", options.scale)
    with (
        tempfile.TemporaryDirectory(dir=options.data) as folder,
        closing(Tarn(options.tarn, Path(folder), CORES)) as tarn,
    ):
        used = {table: files[table] for table in ["lineitem", "orders", "supplier", "nation", "region"]}
        create_tables(tarn, used, "'tarn.auto-optimize' = false")
        for sql in [*queries.values()] * 2:
            tarn.run(sql)
        advice = tarn.run("SELECT rollup, statement, estimated_rows FROM system.rollup_advice")[1]
        for name, statement, estimate in advice:
            print(f"advised: {name}, {tarn.execute(statement).rowcount} rows, estimated {estimate}")
        compare(tarn, "advised", queries)
        tarn.execute(f"DROP MATERIALIZED VIEW {', '.join(name for name, *_ in advice)}")

        full = min(create(tarn) for _ in range(2))
        compare(tarn, "fresh", queries)
        [(then,)], refreshes = tarn.run("SELECT now()::text")[1], []
        for turn in range(3):
            add_orders(tarn, options.scale)
            if turn == 0:
                compare(tarn, "stale by 0.1%", queries)
            refreshes.append(sum(best(tarn, f"REFRESH MATERIALIZED VIEW {name}", 1)[0] for name in ROLLUPS))
        print(f"refresh after 0.1%: {min(refreshes):.0f} ms, in full {full:.0f} ms, {full / min(refreshes):.0f}x")
        tarn.execute(f"SET tarn.as_of = '{then}'")
        compare(tarn, "in the past", queries)
        tarn.execute("RESET tarn.as_of; SET tarn.result_cache = on")
        hit, floor = max(best(tarn, sql, 100)[0] for sql in queries.values()), best(tarn, "SELECT 1", 300)[0]
        print(f"the slowest result-cache hit: {hit:.2f} ms, SELECT 1 {floor:.2f} ms, {hit / floor:.1f}x")
        tarn.execute("SET tarn.result_cache = off")
        planning(tarn, queries[1].replace("1998-09-02", "1900-01-01"))


if __name__ == "__main__":
    main()
