"""Times TPC-H on other formats' tables, and on S3 behind a delay, beside tarn's own local tables and Polars.

S3 is SeaweedFS on loopback, on the same cores. Every answer of tarn's is checked against that from its own tables.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq  # type: ignore[import-untyped]
from deltalake import write_deltalake
from engines import CORES, Engine, Files, Peer, Rows, Tarn, open_polars
from relay import Relay, relaying, request_in
from stores import running_seaweedfs, s3_variables
from workloads import generate, read_queries

DELAY_SECONDS = 0.030
CACHE_OFF = "-c tarn.column_cache=off"


def create_tables(tarn: Tarn, statement: str, places: dict[str, str]) -> None:
    with closing(tarn):
        for table, place in places.items():
            tarn.execute(statement.format(table, place.replace("'", "''")))


class Suite:
    def __init__(self, queries: list[str], runs: int) -> None:
        self.queries, self.runs, self.answers = queries, runs, dict[str, Rows]()

    def run(self, engine: Engine, sql: str) -> float:
        seconds, rows = engine.run(sql)
        if isinstance(engine, Tarn) and rows != self.answers.setdefault(sql, rows):
            raise SystemExit(f"the answer differs for {sql}")
        return 1000 * seconds

    def side_by_side(self, label: str, engines: dict[str, Engine]) -> None:
        """The first is what the others are compared with."""
        totals = dict.fromkeys(engines, 0.0)
        for sql in self.queries:
            for name, engine in engines.items():
                totals[name] += min(self.run(engine, sql) for _ in range(self.runs + 1))
        for engine in engines.values():
            engine.close()
        first = next(iter(totals.values()))
        print(
            f"{label}: " + "; ".join(f"{name} {own:,.0f} ms, {own / first:.2f}x" for name, own in totals.items()),
            flush=True,
        )

    def cold(self, label: str, relay: Relay, starts: dict[str, Callable[[], Engine]], batches: list[list[str]]) -> None:
        """Each batch of queries has a new process."""
        totals, requests = dict.fromkeys(starts, 0.0), dict.fromkeys(starts, 0)
        for batch in batches:
            for name, start in starts.items():
                with closing(start()) as engine:
                    relay.requests.clear()
                    totals[name] += sum(self.run(engine, sql) for sql in batch)
                    requests[name] += len(relay.requests)
        first = next(iter(totals.values()))
        cells = (
            f"{name} {own:,.0f} ms, {own / first:.2f}x, {requests[name]:,} requests" for name, own in totals.items()
        )
        print(f"{label}: " + "; ".join(cells), flush=True)


def formats(suite: Suite, binary: Path, files: Files, scratch: Path) -> None:
    for table, [path] in files.items():
        write_deltalake(scratch / "deltalake" / table, pq.read_table(path))
    places = {
        "delta": {table: f"{scratch}/deltalake/{table}" for table in files},
        "parquet": {table: path for table, [path] in files.items()},
    }
    for kind, own in places.items():
        create_tables(
            Tarn(binary, scratch / kind, CORES), f"CREATE EXTERNAL TABLE {{}} STORED AS {kind} LOCATION '{{}}'", own
        )
    for label, options in [("Warm", ""), ("Column cache off", CACHE_OFF)]:
        suite.side_by_side(label, {kind: Tarn(binary, scratch / kind, CORES, options) for kind in ["own", *places]})


def on_s3(suite: Suite, binary: Path, files: Files, scratch: Path) -> None:
    with running_seaweedfs(scratch / "seaweedfs") as store, relaying(store.port) as relay:
        for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
            del os.environ[name]
        os.environ.update(s3_variables(relay.port), AWS_ALLOW_HTTP="true")
        flags = ["--catalog", f"sqlite:{scratch}/s3.db", "--state-folder", f"{scratch}/state"]
        remote = partial(Tarn, binary, "s3://files/lake", CORES, "", flags)
        create_tables(
            remote(), "CREATE TABLE {} AS SELECT * FROM '{}'", {table: path for table, [path] in files.items()}
        )
        with closing(remote()) as tarn:
            written = {
                table: [path for (path,) in tarn.run(f'SELECT file_path FROM "{table}$files"')[1]] for table in files
            }
        relay.intercept = lambda piece: time.sleep(DELAY_SECONDS) if request_in(piece) else None
        starts: dict[str, Callable[[], Engine]] = {"Polars": partial(Peer, open_polars, written, CORES), "tarn": remote}
        suite.cold("On S3, all queries on one new process", relay, starts, [suite.queries])
        suite.cold("On S3, each query on a new process", relay, starts, [[sql] for sql in suite.queries])
        warm = remote()
        for sql in suite.queries:
            suite.run(warm, sql)
        relay.requests.clear()
        suite.side_by_side("Warm", {"local": Tarn(binary, scratch / "own", CORES), "S3": warm})
        print(f"  in {len(relay.requests)} requests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's (default: 1)")
    parser.add_argument(
        "--runs", type=int, default=3, help="runs of each query, after one that fills caches (default: 3)"
    )
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()
    files = generate("tpch", options.scale, options.data.resolve())
    suite = Suite(list(read_queries("tpch", options.scale).values()), options.runs)
    with tempfile.TemporaryDirectory(dir=options.data.resolve()) as scratch:
        own = Tarn(options.tarn, Path(scratch, "own"), CORES)
        create_tables(own, "CREATE TABLE {} AS SELECT * FROM '{}'", {table: path for table, [path] in files.items()})
        for part in [formats, on_s3]:
            part(suite, options.tarn, files, Path(scratch))


if __name__ == "__main__":
    main()
