"""Measures small commits, planning over many files, MERGE, and scans past deletes. Needs Linux."""

import argparse
import shutil
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow as pa  # type: ignore[import-untyped]
from engines import CORES, Tarn, connect_duckdb, open_catalog, peak_memory
from pyiceberg.manifest import clear_manifest_cache
from table_helpers import lineitem, milliseconds, scratch
from workloads import read_queries

RUNS = 5
ON_READ = "'write.merge.mode' = 'merge-on-read', 'write.delete.mode' = 'merge-on-read'"
MODES = {"position deletes": ON_READ, "deletion vectors": f"{ON_READ}, 'format-version' = 3"}


def commits(binary: Path, data: Path) -> None:
    with scratch(data) as warehouse, closing(Tarn(binary, warehouse, CORES)) as tarn:
        for table in ["ours", "theirs"]:
            tarn.execute(f"CREATE TABLE {table} (id bigint, note text)")
        tarn.execute("ALTER TABLE theirs SET ('tarn.auto-optimize' = false)")
        theirs, row = open_catalog(warehouse).load_table("public.theirs"), pa.table({"id": [1], "note": ["row"]})
        peer = [milliseconds(lambda: theirs.append(row)) for _ in range(200)]
        ours = [milliseconds(partial(tarn.execute, f"INSERT INTO ours VALUES ({n}, 'row')")) for n in range(2010)]
        assert tarn.run("SELECT (SELECT count(*) FROM ours), (SELECT count(*) FROM theirs)")[1] == [(2010, 200)]
    rate, peer_rate = 200_000 / sum(ours[:200]), 200_000 / sum(peer)
    print(f"first 200 commits: tarn {rate:.0f}/s, PyIceberg {peer_rate:.1f}/s, {rate / peer_rate:.1f}x")
    early, late = median(ours[190:210]), median(ours[1990:2010])
    print(f"the 200th: {early:.1f} ms, the 2,000th: {late:.1f} ms, {late / early:.2f}x")
    print(f"all of tarn's: {1000 * len(ours) / sum(ours):.0f}/s")


def planning(binary: Path, data: Path) -> None:
    warehouse = data / "many-files"
    if not (warehouse / "whole").exists():
        shutil.rmtree(warehouse, ignore_errors=True)
        with closing(Tarn(binary, warehouse, CORES)) as tarn:
            tarn.execute("CREATE TABLE t (part int, id bigint, amount float8, note text) PARTITIONED BY (part)")
            tarn.execute("CREATE TABLE other AS SELECT 1 AS n")
            for first in range(0, 100_000, 1000):
                series = f"generate_series({first}, {first + 999}) n"
                tarn.execute(f"INSERT INTO t SELECT n, 7 * n, n / 3.0, 'note ' || n FROM {series}")
        (warehouse / "whole").touch()

    def plan_files(table: str, condition: str) -> None:
        assert len(list(catalog.load_table(table).scan(row_filter=condition).plan_files())) == 1

    # Each engine has first planned a scan of another table, and knows nothing of this one.
    catalog = open_catalog(warehouse)
    plan_files("public.other", "n = 1")
    for label, condition in [("partition", "part = 54321"), ("column bounds", f"id = {7 * 54321}")]:
        cold, warm, peer, peak = [], [], [], 0
        for _ in range(3):
            with closing(Tarn(binary, warehouse, CORES)) as tarn:
                tarn.run("EXPLAIN SELECT * FROM other WHERE n = 1")
                seconds, plan = tarn.run(f"EXPLAIN SELECT * FROM t WHERE {condition}")
                assert "files: kept=1 skipped=99999" in str(plan)
                cold.append(1000 * seconds)
                warm.append(1000 * tarn.run(f"EXPLAIN SELECT * FROM t WHERE {condition}")[0])
                peak = max(peak, peak_memory(tarn.server.pid))
            clear_manifest_cache()
            peer.append(milliseconds(partial(plan_files, "public.t", condition)))
        print(
            f"1 of 100,000 files by {label}: tarn {min(cold):.1f} ms uncached ({min(warm):.1f} ms cached),"
            f" peak {peak / 2**20:.0f} MB; PyIceberg {min(peer):.0f} ms, {min(peer) / min(cold):.1f}x"
        )


def merge(binary: Path, data: Path) -> None:
    rows = lineitem(binary, data)
    check = "SELECT count(*), sum(l_orderkey), sum(l_quantity), max(l_comment) FROM lineitem"
    with scratch(data) as folder, closing(Tarn(binary, folder / "warehouse", CORES)) as tarn:
        peer = connect_duckdb(str(folder / "peer.duckdb"))
        columns = [column[0] for column in peer.execute(f"SELECT * FROM {rows} LIMIT 0").description]
        # Rows from all over the table, of which a tenth are new.
        changed = {
            "l_orderkey": "CASE WHEN l_orderkey % 1000 = 1 THEN l_orderkey + 6000000 ELSE l_orderkey END",
            "l_quantity": "l_quantity + 1",
            "l_comment": "'~ restated'",
        }
        selected = ", ".join(f"{changed.get(column, column)} AS {column}" for column in columns)
        for execute in (tarn.execute, peer.execute):
            execute(f"CREATE TABLE changes AS SELECT {selected} FROM {rows} WHERE l_orderkey % 100 = 1")

        def best(execute: Callable[[str], object], options: str, sql: str, runs: int) -> float:
            """Each run has a fresh table."""
            times = []
            for _ in range(runs):
                execute("DROP TABLE IF EXISTS lineitem")
                execute(f"CREATE TABLE lineitem {options} AS SELECT * FROM {rows}")
                execute(check)
                if execute == peer.execute:
                    execute("CHECKPOINT")
                times.append(milliseconds(partial(execute, sql)))
            return min(times)

        values = [column for column in columns if column not in ("l_orderkey", "l_linenumber")]
        for label, assigned in [("every column", values), ("two columns", ["l_quantity", "l_comment"])]:
            sql = (
                "MERGE INTO lineitem t USING changes s ON t.l_orderkey = s.l_orderkey"
                f" AND t.l_linenumber = s.l_linenumber WHEN MATCHED THEN UPDATE SET"
                f" {', '.join(f'{column} = s.{column}' for column in assigned)}"
                f" WHEN NOT MATCHED THEN INSERT VALUES ({', '.join(f's.{column}' for column in columns)})"
            )
            theirs = best(peer.execute, "", sql, 3)
            # Most of DuckDB's time is the checkpoint that its commit sets off.
            peer.execute("SET checkpoint_threshold = '100GB'")
            deferred = best(peer.execute, "", sql, 3)
            peer.execute("RESET checkpoint_threshold")
            print(f"MERGE of {label}: DuckDB {theirs:.0f} ms, or {deferred:.0f} ms with its checkpoint put off")
            for mode, options in {**MODES, "copy-on-write": "'write.merge.mode' = 'copy-on-write'"}.items():
                ours = best(tarn.execute, f"WITH ({options})", sql, 3)
                assert tarn.run(check)[1] == peer.execute(check).fetchall()
                print(f"  tarn, {mode}: {ours:.0f} ms, {ours / theirs:.2f}x, or {ours / deferred:.2f}x")


def deletes(binary: Path, data: Path) -> None:
    rows, tpch = lineitem(binary, data), read_queries("tpch", 1)
    queries = {"Q1": tpch[1], "Q6": tpch[6], "one sum": "SELECT sum(l_extendedprice) FROM lineitem"}
    with scratch(data) as warehouse, closing(Tarn(binary, warehouse, CORES)) as tarn:
        for mode, options in MODES.items():
            tarn.execute("DROP TABLE IF EXISTS lineitem")
            tarn.execute(f"CREATE TABLE lineitem WITH ({options}) AS SELECT * FROM {rows}")
            tarn.execute("ALTER TABLE lineitem CREATE BRANCH clean")
            tarn.execute("DELETE FROM lineitem WHERE l_partkey % 100 = 0")
            for label, sql in queries.items():
                times: dict[str, list[float]] = {"clean": [], "main": []}
                for branch in [*times] * 10 * RUNS:
                    tarn.execute(f"SET tarn.branch = {branch}")
                    times[branch].append(1000 * tarn.run(sql)[0])
                clean, holed = min(times["clean"]), min(times["main"])
                print(f"{label} past 1% of {mode}: {holed:.1f} ms, clean {clean:.1f} ms, {holed / clean:.2f}x")


def main() -> None:
    parts = {part.__name__: part for part in [commits, planning, merge, deletes]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        parts[name](options.tarn, options.data.resolve())


if __name__ == "__main__":
    main()
