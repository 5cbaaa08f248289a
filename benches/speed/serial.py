"""Reports how much of a set's processor time is in phases that one thread runs, as EXPLAIN ANALYZE counts it.

That share limits what more cores can gain, and can be measured on few. Planning is part of it.
"""

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path

from engines import Tarn
from query_sets import SETS, load_once, named_queries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure, in place of a new build")
    parser.add_argument("--scale", type=float, default=10, help="of the tables (default: 10)")
    parser.add_argument("--threads", type=int, default=32, help="default: 32")
    parser.add_argument("--runs", type=int, default=1, help="after a first run; the best counts (default: 1)")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()
    data = options.data.resolve()
    data.mkdir(parents=True, exist_ok=True)
    queries = named_queries(options.set, options.scale, data)
    start = partial(Tarn, options.tarn, threads=options.threads)
    warehouse = load_once(start, "warehouse", SETS[options.set].tables, options.scale, data)

    totals = [0.0, 0.0]
    print("| Query | Processor, ms | Serial, ms | Share |\n|---|--:|--:|--:|")
    with closing(start(warehouse)) as tarn:
        for name, sql in queries.items():
            tarn.run(sql)
            reports = [tarn.run(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")[1][0][0][0] for _ in range(options.runs)]
            report = min(reports, key=lambda own: own["Serial CPU Time"])
            whole, serial = report["CPU Time"], report["Serial CPU Time"]
            totals = [totals[0] + whole, totals[1] + serial]
            print(f"| {name} | {whole:,.1f} | {serial:,.1f} | {serial / whole:.1%} |", flush=True)
    print(f"| Total | {totals[0]:,.1f} | {totals[1]:,.1f} | {totals[1] / totals[0]:.1%} |")


if __name__ == "__main__":
    main()
