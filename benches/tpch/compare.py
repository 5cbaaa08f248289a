"""Runs TPC-H on tarn over the wire, beside DuckDB and Polars on the same Parquet files.

Each of tarn's answers is checked against DuckDB's. A time is the best of several runs. Needs Linux.
"""

import argparse
import math
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

from engines import Engine, Files, Peer, Rows, Tarn, open_duckdb, open_polars
from pyiceberg.catalog.sql import SqlCatalog


def read_queries(scale: float) -> dict[int, str]:
    text = Path(__file__).with_name("queries.sql").read_text()
    queries = {int(number): sql for number, sql in re.findall(r"^-- Q(\d+)\n(.*?);", text, re.MULTILINE | re.DOTALL)}
    # The specification shrinks this fraction with the scale.
    queries[11] = queries[11].replace("0.0001", f"{Decimal('0.0001') / Decimal(str(scale)):.12f}".rstrip("0"))
    return queries


def open_catalog(warehouse: Path) -> SqlCatalog:
    return SqlCatalog("tarn", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}")


def data_files(warehouse: Path) -> Files:
    catalog = open_catalog(warehouse)
    tasks = {name[-1]: catalog.load_table(name).scan().plan_files() for name in catalog.list_tables("public")}
    return {table: [task.file.file_path.removeprefix("file://") for task in found] for table, found in tasks.items()}


def same_value(ours: object, theirs: object) -> bool:
    # DuckDB divides and averages in floating point. Everything else must be exact.
    if isinstance(theirs, float) and isinstance(ours, Decimal):
        return math.isclose(ours, theirs, rel_tol=1e-12)
    return ours == theirs


def same_rows(ours: Rows, theirs: Rows) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return len(ours) == len(theirs) and all(len(a) == len(b) and all(map(same_value, a, b)) for a, b in pairs)


def print_row(label: str, figures: dict[str, float], note: str = "") -> None:
    cells = "".join(f"{figure:>10.0f}" for figure in figures.values())
    ratios = "".join(f"{figures['tarn'] / figures[peer]:>10.2f}" for peer in ["DuckDB", "Polars"])
    print(f"{label:<10}{cells}{ratios}  {note}".rstrip(), flush=True)


def compare(engines: dict[str, Engine], queries: dict[int, str], runs: int) -> list[int]:
    """Prints the times, and gives the queries that tarn got wrong."""
    print(f"{'ms':<10}" + "".join(f"{title:>10}" for title in [*engines, "/DuckDB", "/Polars"]))
    totals, wrong = dict.fromkeys(engines, 0.0), []
    for number, sql in queries.items():
        results = {name: [engine.run(sql) for _ in range(runs)] for name, engine in engines.items()}
        best = {name: 1000 * min(seconds for seconds, _ in measured) for name, measured in results.items()}
        totals = {name: total + best[name] for name, total in totals.items()}
        if not all(same_rows(rows, results["DuckDB"][0][1]) for _, rows in results["tarn"]):
            wrong.append(number)
        print_row(f"Q{number}", best, "WRONG ANSWER" if number in wrong else "")
    print_row("total", totals)
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--scale", type=float, default=1, help="the TPC-H scale factor (default: 1)")
    parser.add_argument("--runs", type=int, default=5, help="runs of each query (default: 5)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    parser.add_argument("--queries", type=int, nargs="+", choices=range(1, 23), metavar="N", help="default: all")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()

    warehouse = options.data.resolve() / f"tpch-{options.scale:g}"
    load = [options.tarn, "demo", "--no-serve", "--scale", str(options.scale), "--warehouse", warehouse]
    subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
    files, queries = data_files(warehouse), read_queries(options.scale)
    engines: dict[str, Engine] = {}
    peaks: dict[str, float] = {}
    with ExitStack() as stack:

        def start(name: str, engine: Engine) -> None:
            engines[name], peaks[name] = engine, 0
            stack.callback(lambda: peaks.update({name: engine.close() / 2**20}))

        start("tarn", Tarn(options.tarn, warehouse, options.threads))
        start("DuckDB", Peer(open_duckdb, files, options.threads))
        start("Polars", Peer(open_polars, files, options.threads))
        wrong = compare(engines, {number: queries[number] for number in options.queries or queries}, options.runs)
    print_row("peak MB", peaks)
    if wrong:
        sys.exit(f"tarn's answers differ from DuckDB's in queries {wrong}")
    print("Every answer matches DuckDB's.")


if __name__ == "__main__":
    main()
