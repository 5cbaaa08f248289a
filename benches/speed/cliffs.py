"""Looks for work that tarn is far slower at than TPC-H suggests: warm, against DuckDB on its own format."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from compare import NATIVE, WARM, Comparison, load
from engines import CORES, Files, Peer, Tarn, connect_duckdb, open_duckdb_file
from workloads import BENCHES, generate, read_queries

Rewrite = Callable[[str], str]
# What each column becomes. Keys keep their order as text, and each column has its own rows of NULL.
COLUMNS: dict[str, Rewrite] = {
    "text-keys": lambda name: f"printf('key-%09d', {name})" if name.endswith("key") else name,
    "nulls": lambda name: f"CASE WHEN hash(rowid, '{name}') % 100 > 0 THEN {name} END",
}
SETS = ["shuffled", "text-keys", "nulls", "deleted", "star"]
DELETES = {"lineitem": "l_orderkey + l_partkey", "orders": "o_orderkey + o_custkey", "partsupp": "ps_availqty"}


def derive(kind: str, tpch: Files, folder: Path) -> Files:
    with closing(connect_duckdb(":memory:")) as duckdb:
        for table, paths in tpch.items():
            duckdb.read_parquet(paths).create(table)
        if kind == "star":
            duckdb.execute((BENCHES / "cliffs/star.sql").read_text())
        stored = duckdb.sql("SELECT table_name FROM duckdb_tables() WHERE NOT temporary").fetchall()
        files = {table: [f"{folder}/{table}.parquet"] for (table,) in stored if (table in tpch) != (kind == "star")}
        for table, [path] in files.items():
            columns = (f"{COLUMNS.get(kind, str)(name)} AS {name}" for name in duckdb.table(table).columns)
            order = "ORDER BY hash(rowid)" * (kind == "shuffled")
            duckdb.sql(f"SELECT {', '.join(columns)} FROM {table} {order}").write_parquet(path)
    return files


def compare(kind: str, binary: Path, tpch: Files, scale: float, runs: int, scratch: Path) -> Comparison:
    files = derive(kind, tpch, scratch)
    tarn = partial(Tarn, binary, scratch / "warehouse", CORES, flags=["--optimize-limit", "0"])
    duckdb = partial(Peer, open_duckdb_file, {"database": [f"{scratch}/native.duckdb"]}, CORES)
    load(WARM, tarn(), files)
    load(NATIVE, duckdb(), files)
    ours, theirs = tarn(), duckdb()
    for table, key in DELETES.items() if kind == "deleted" else []:
        ours.run(f"ALTER TABLE {table} SET ('write.delete.mode' = 'merge-on-read')")
        for engine in (ours, theirs):
            engine.run(f"DELETE FROM {table} WHERE ({key}) % 100 = 0")
    queries = read_queries("cliffs" if kind == "star" else "tpch", scale)
    # The engines put NULLs at opposite ends of a descending order, and at the start they would tie under a LIMIT.
    comparison = Comparison(
        {number: re.sub(r"(?i)\bDESC\b", "DESC NULLS LAST", sql) for number, sql in queries.items()}
    )
    comparison.side_by_side({NATIVE: theirs, WARM: ours}, runs + 1)
    return comparison


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--only", nargs="+", choices=SETS, default=SETS, help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's (default: 1)")
    parser.add_argument("--runs", type=int, default=2, help="runs of each query (default: 2)")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()
    tpch = generate("tpch", options.scale, options.data.resolve())
    wrong: dict[str, list[int]] = {}
    for kind in options.only:
        print(f"\n## {kind}\n")
        with tempfile.TemporaryDirectory(dir=options.data.resolve()) as scratch:
            comparison = compare(kind, options.tarn, tpch, options.scale, options.runs, Path(scratch))
        comparison.report()
        wrong |= {kind: sorted(comparison.wrong)} if comparison.wrong else {}
    if wrong:
        sys.exit(f"tarn's answers differ from DuckDB's in {wrong}")
    print("\nEvery answer matches DuckDB's.")


if __name__ == "__main__":
    main()
