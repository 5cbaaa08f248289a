"""Measures small changes on default settings: single rows, upserts, conflicts and a long history. Needs Linux."""

import argparse
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean, median

import psycopg
from duckdb import DuckDBPyConnection
from engines import CORES, Tarn, connect_duckdb
from table_helpers import lineitem, milliseconds, scratch

RUNS = 20
# As in benches/speed/ratios.py, this keeps the wire's round trip out of the shortest statements.
ADDED_MS = 2
CLIENTS = 4
TRANSACTIONS = 120
BATCH_ROWS = 200
TOTALS = "SELECT count(*), sum(id), sum(amount), sum(id * amount), sum(length(note)) FROM accounts"
READS = {
    "one sum": "SELECT sum(amount) FROM {}",
    "grouping": "SELECT branch, count(*), sum(amount), max(note) FROM {} GROUP BY branch ORDER BY branch",
}


@dataclass
class Options:
    tarn: Path
    data: Path
    scale: float
    seconds: float
    snapshots: int

    @property
    def accounts(self) -> int:
        return round(1_500_000 * self.scale)


@contextmanager
def serving(options: Options) -> Iterator[tuple[Tarn, Path]]:
    """A server with an empty warehouse, and the folder that holds that."""
    with scratch(options.data) as folder, closing(Tarn(options.tarn, folder / "warehouse", CORES)) as tarn:
        yield tarn, folder


def create_accounts(engine: Tarn | DuckDBPyConnection, count: int) -> None:
    engine.execute("CREATE TABLE accounts (id bigint PRIMARY KEY, branch int, amount bigint, note text)")
    engine.execute(
        "INSERT INTO accounts SELECT n, n * 31 % 100, n * 7919 % 100003, md5(n::text)"
        f" FROM generate_series(1::bigint, {count}) s (n)"
    )


def upsert(keys: Sequence[int], chance: random.Random) -> str:
    rows = (f"({key}, {key % 100}, {chance.randrange(100_000)}, '{chance.randbytes(16).hex()}')" for key in keys)
    return (
        f"INSERT INTO accounts VALUES {', '.join(rows)}"
        " ON CONFLICT (id) DO UPDATE SET amount = excluded.amount, note = excluded.note"
    )


def scattered_keys(count: int, accounts: int, chance: random.Random) -> list[int]:
    """About a tenth are beyond the loaded rows."""
    return chance.sample(range(1, accounts + accounts // 10), count)


def folder_bytes(folder: Path, part: str) -> int:
    """Of the `data` or `metadata` of the accounts."""
    (table,) = folder.glob("warehouse/public/accounts-*")
    total = 0
    for file in (table / part).iterdir():
        try:
            total += file.stat().st_size
        except FileNotFoundError:
            continue  # Background compaction is still committing.
    return total


def compare(label: str, statements: Sequence[str], tarn: Tarn, peer: DuckDBPyConnection) -> None:
    ours = [milliseconds(partial(tarn.execute, sql)) for sql in statements]
    theirs = [milliseconds(partial(peer.execute, sql)) for sql in statements]
    ratio = (median(ours) + ADDED_MS) / (median(theirs) + ADDED_MS)
    print(
        f"{label}: tarn {median(ours):.1f} ms, DuckDB {median(theirs):.1f} ms, {ratio:.2f}x with {ADDED_MS} ms added"
        f" (medians of {len(ours)}; the first took {ours[0]:.1f} and {theirs[0]:.1f} ms)"
    )


def single_rows(options: Options) -> None:
    rows = lineitem(options.tarn, options.data, options.scale)
    check = "SELECT count(*), sum(l_orderkey), sum(l_quantity), sum(l_orderkey * l_quantity) FROM lineitem"
    with serving(options) as (tarn, folder), connect_duckdb(str(folder / "peer.duckdb")) as peer:
        for execute in (tarn.execute, peer.execute):
            execute(f"CREATE TABLE lineitem AS SELECT * FROM {rows}")
        peer.execute("CHECKPOINT")
        keys = peer.execute(
            f"SELECT l_orderkey, l_linenumber FROM lineitem ORDER BY hash(l_orderkey, l_linenumber) LIMIT {2 * RUNS}"
        ).fetchall()
        conditions = [f"WHERE l_orderkey = {order} AND l_linenumber = {line}" for order, line in keys]
        updates = [f"UPDATE lineitem SET l_quantity = l_quantity + 1 {where}" for where in conditions[:RUNS]]
        deletes = [f"DELETE FROM lineitem {where}" for where in conditions[RUNS:]]
        for verb, statements in [("UPDATE", updates), ("DELETE", deletes)]:
            compare(f"{verb} of one row of lineitem", statements, tarn, peer)
            assert tarn.run(check)[1] == peer.execute(check).fetchall()


def upserts(options: Options) -> None:
    chance = random.Random(1)
    statements = [upsert(scattered_keys(100, options.accounts, chance), chance) for _ in range(RUNS)]
    with serving(options) as (tarn, folder), connect_duckdb(str(folder / "peer.duckdb")) as peer:
        create_accounts(tarn, options.accounts)
        create_accounts(peer, options.accounts)
        peer.execute("CHECKPOINT")
        compare(f"upsert of 100 scattered keys into {options.accounts:,} rows", statements, tarn, peer)
        assert tarn.run(TOTALS)[1] == peer.execute(TOTALS).fetchall()


def conflicts(options: Options) -> None:
    keys = random.Random(2).sample(range(1, options.accounts + 1), TRANSACTIONS)
    # Every transaction overlaps one of each other client.
    all_have_updated = threading.Barrier(CLIENTS, timeout=120)

    def client(address: str, own_keys: Sequence[int]) -> list[int]:
        committed = []
        with psycopg.connect(address) as connection:
            for key in own_keys:
                connection.execute("UPDATE accounts SET amount = -1 WHERE id = %s", [key])
                all_have_updated.wait()
                try:
                    connection.commit()
                except psycopg.errors.SerializationFailure:
                    continue
                committed.append(key)
        return committed

    with serving(options) as (tarn, _), ThreadPoolExecutor(CLIENTS) as pool:
        create_accounts(tarn, options.accounts)
        shares = [keys[first::CLIENTS] for first in range(CLIENTS)]
        committed = sorted(key for own in pool.map(partial(client, tarn.connection.info.dsn), shares) for key in own)
        assert tarn.run("SELECT id FROM accounts WHERE amount = -1 ORDER BY id")[1] == [(key,) for key in committed]
        assert tarn.run("SELECT count(*) FROM accounts")[1] == [(options.accounts,)]
    print(f"{CLIENTS} clients on different rows: {TRANSACTIONS - len(committed)} of {TRANSACTIONS} conflicted")


def upsert_batches(accounts: int) -> Iterator[str]:
    """The same endless statements on each call."""
    chance = random.Random(3)
    while True:
        yield upsert(scattered_keys(BATCH_ROWS, accounts, chance), chance)


def compare_reads(label: str, snapshot: int, tarn: Tarn) -> None:
    """A snapshot is named, so that compaction after the last write cannot flatter the reads."""
    live = f"accounts FOR VERSION AS OF {snapshot}"
    tarn.execute("DROP TABLE IF EXISTS compacted")
    tarn.execute(f"CREATE TABLE compacted AS SELECT * FROM {live}")
    for name, sql in READS.items():
        assert tarn.run(sql.format(live))[1] == tarn.run(sql.format("compacted"))[1]
        pairs = [[1000 * tarn.run(sql.format(table))[0] for table in (live, "compacted")] for _ in range(RUNS)]
        ours, compacted = map(min, zip(*pairs, strict=True))
        print(f"  {name} {label}: {ours:.1f} ms, compacted {compacted:.1f} ms, {ours / compacted:.2f}x")


def stream(options: Options) -> None:
    files = "summary['total-data-files']::bigint + summary['total-delete-files']::bigint"
    with serving(options) as (tarn, folder):
        create_accounts(tarn, options.accounts)
        loaded = folder_bytes(folder, "data")
        statements = upsert_batches(options.accounts)
        batches = 0
        started = time.perf_counter()
        while (seconds := time.perf_counter() - started) < options.seconds:
            tarn.execute(next(statements))
            batches += 1
        ((last,),) = tarn.run("""SELECT snapshot_id FROM "accounts$refs" WHERE name = 'main'""")[1]
        written = folder_bytes(folder, "data") - loaded
        ((most, worst),) = tarn.run(f'SELECT {files}, snapshot_id FROM "accounts$snapshots" ORDER BY 1 DESC LIMIT 1')[1]

        rows = BATCH_ROWS * batches
        # A changed row counts for what a row takes in the freshly loaded files.
        changed = rows * loaded / options.accounts
        print(f"upserts of {BATCH_ROWS} rows for {seconds:.0f} s: {batches / seconds:.1f}/s, {rows:,} rows")
        print(f"  most live data and delete files: {most}")
        print(f"  those written: {written / 1e6:.1f} MB for {changed / 1e6:.1f} MB changed, {written / changed:.1f}x")
        with connect_duckdb(":memory:") as peer:
            create_accounts(peer, options.accounts)
            statements = upsert_batches(options.accounts)
            for _ in range(batches):
                peer.execute(next(statements))
            assert tarn.run(TOTALS)[1] == peer.execute(TOTALS).fetchall()
        compare_reads("after the last upsert", last, tarn)
        compare_reads("at the most files", worst, tarn)


def history(options: Options) -> None:
    def commit_cost(keys: range) -> list[float]:
        return [milliseconds(partial(tarn.execute, f"INSERT INTO accounts VALUES ({n}, 0, 0, 'new')")) for n in keys]

    with serving(options) as (tarn, folder):
        create_accounts(tarn, options.accounts)
        total = options.accounts + options.snapshots + 25
        times = commit_cost(range(options.accounts + 1, total + 1))
        early, late = times[25:75], times[-50:]
        ((kept,),) = tarn.run('SELECT count(*) FROM "accounts$snapshots"')[1]
        assert kept > options.snapshots
        print(
            f"a commit at 50 snapshots: {median(early):.1f} ms, at {kept:,}: {median(late):.1f} ms,"
            f" {median(late) / median(early):.2f}x (medians of 50; the mean of all is {mean(times):.1f} ms)"
        )
        before = folder_bytes(folder, "metadata")
        seconds = tarn.run("VACUUM accounts RETAIN 0 HOURS")[0]
        metadata, data = folder_bytes(folder, "metadata"), folder_bytes(folder, "data")
        assert tarn.run("SELECT count(*), sum(id) FROM accounts")[1] == [(total, total * (total + 1) // 2)]
    print(
        f"VACUUM took {seconds:.1f} s, and left {metadata / 1e6:.2f} of {before / 1e6:.1f} MB of metadata"
        f" beside {data / 1e6:.1f} MB of data"
    )


def main() -> None:
    parts = {part.__name__: part for part in [single_rows, upserts, conflicts, stream, history]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    parser.add_argument("--scale", type=float, default=1, help="of TPC-H, and of 1.5 million keyed rows (default: 1)")
    parser.add_argument("--seconds", type=float, default=600, help="how long the stream lasts (default: 600)")
    parser.add_argument("--snapshots", type=int, default=50_000, help="the length of the history (default: 50,000)")
    given = parser.parse_args()
    if given.scale < 0.001 or given.seconds <= 0 or given.snapshots < 100:
        parser.error("--scale must be at least 0.001, --seconds positive, and --snapshots at least 100")
    given.data.mkdir(parents=True, exist_ok=True)
    options = Options(given.tarn, given.data.resolve(), given.scale, given.seconds, given.snapshots)
    for name in given.only:
        parts[name](options)


if __name__ == "__main__":
    main()
