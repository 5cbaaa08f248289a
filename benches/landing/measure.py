"""Measures queries of plain files and exports beside DuckDB, and a subscription under pgbench. Needs Linux."""

import argparse
import math
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path

import psycopg
from engines import CORES, Rows, Tarn, connect_duckdb
from postgres import programs, running_postgres
from table_helpers import lineitem, milliseconds, scratch

RUNS = 5
SMALL_FILES = 500
GROUPED = (
    "SELECT l_returnflag, count(*), sum(l_quantity), sum(l_extendedprice * l_discount), max(l_shipdate)::text"
    " FROM {} WHERE l_shipmode <> 'AIR' GROUP BY 1 ORDER BY 1"
)


def agree(ours: Rows, theirs: Rows) -> bool:
    def is_same(a: object, b: object) -> bool:
        return math.isclose(a, b) if isinstance(a, float) and isinstance(b, float) else a == b

    return len(ours) == len(theirs) and all(all(map(is_same, a, b)) for a, b in zip(ours, theirs, strict=True))


def files(binary: Path, data: Path, _: int) -> None:
    rows = lineitem(binary, data)
    with scratch(data) as folder, closing(Tarn(binary, folder / "warehouse", CORES)) as tarn:
        peer = connect_duckdb(":memory:")
        for execute in (tarn.execute, peer.execute):
            execute(f"CREATE TABLE lineitem AS SELECT * FROM {rows}")
        peer.execute(f"COPY (FROM lineitem LIMIT 1340000) TO '{folder}/a.csv'")
        peer.execute(f"COPY (FROM lineitem LIMIT 500000) TO '{folder}/a.json'")
        for kind in ["csv", "json"]:
            (folder / kind).mkdir()
            for part in range(SMALL_FILES):
                peer.execute(f"COPY (FROM lineitem LIMIT 200 OFFSET {200 * part}) TO '{folder}/{kind}/{part}.{kind}'")

        def compare(label: str, sql: str, binary_protocol: bool = False) -> None:
            def ours() -> Rows:
                cursor = tarn.connection.execute(sql.encode(), prepare=False, binary=binary_protocol)
                return cursor.fetchall() if cursor.description else [(cursor.rowcount,)]

            def theirs() -> Rows:
                return peer.execute(sql).fetchall()

            assert agree(ours(), theirs()), label
            own, other = (min(milliseconds(run) for _ in range(RUNS)) for run in (ours, theirs))
            print(f"{label}: tarn {own:.0f} ms, DuckDB {other:.0f} ms, {own / other:.2f}x")

        for kind in ["csv", "json"]:
            file, size = f"'{folder}/a.{kind}'", (folder / f"a.{kind}").stat().st_size / 1e6
            compare(f"grouping {size:.0f} MB of {kind}", GROUPED.format(file))
            compare("  by the extended protocol", GROUPED.format(file), binary_protocol=True)
            columns = [column[0] for column in peer.execute("FROM lineitem LIMIT 0").description]
            compare("  reading every column", f"SELECT {', '.join(f'count({own})' for own in columns)} FROM {file}")
            compare("  its first ten rows", f"SELECT l_orderkey, l_comment FROM {file} LIMIT 10")
            compare(f"grouping {SMALL_FILES} small {kind} files", GROUPED.format(f"'{folder}/{kind}/*.{kind}'"))
        compare("exporting lineitem as Parquet", f"COPY lineitem TO '{folder}/out.parquet'")


def subscription(binary: Path, data: Path, seconds: int) -> None:
    """The lag is the age of the newest row of pgbench_history that tarn has."""
    with scratch(data) as folder, running_postgres(folder, "-c wal_level=logical") as port:
        address = f"host=127.0.0.1 port={port} user=tarn dbname=tarn"
        pgbench = [str(programs() / "pgbench"), address]
        subprocess.run([*pgbench, "--initialize", "--scale=10"], check=True, capture_output=True)
        with psycopg.connect(address, autocommit=True) as source, closing(Tarn(binary, folder / "lake", CORES)) as tarn:
            source.execute("CREATE PUBLICATION everything FOR ALL TABLES")
            started = time.perf_counter()
            tarn.execute(f"CREATE SUBSCRIPTION bank CONNECTION '{address}' PUBLICATION everything")
            while tarn.run("SELECT state FROM system.subscriptions")[1] != [("streaming",)]:
                time.sleep(0.05)
            print(f"the first copy of a million accounts: {time.perf_counter() - started:.1f} s")
            load = subprocess.Popen([*pgbench, "-n", "-c4", f"-T{seconds}"], stdout=subprocess.PIPE, text=True)
            lags = []
            while load.poll() is None:
                time.sleep(0.37)
                newest = "SELECT extract(epoch FROM clock_timestamp()::timestamp - max(mtime)) FROM pgbench_history"
                lags += [float(lag) for (lag,) in tarn.execute(newest).fetchall() if lag is not None]
            time.sleep(2)
            totals = "SELECT count(*), sum(delta), (SELECT sum(aid::bigint * abalance) FROM pgbench_accounts) FROM pgbench_history"
            assert tarn.run(totals)[1] == source.execute(totals).fetchall()
            rate = re.findall(r"tps = (\d+)", load.communicate()[0])[0]
            lags.sort()
            print(
                f"{rate} transactions a second for {seconds} s: lag {lags[len(lags) // 2]:.2f} s, at most {lags[-1]:.2f} s"
            )


def main() -> None:
    parts = {part.__name__: part for part in [files, subscription]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    parser.add_argument("--seconds", type=int, default=120, help="how long pgbench runs (default: 120)")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        parts[name](options.tarn, options.data.resolve(), options.seconds)


if __name__ == "__main__":
    main()
