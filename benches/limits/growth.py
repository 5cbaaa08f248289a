"""How time and memory grow with ten times the rows, files, snapshots, partitions or tables."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from engines import CORES, Tarn

QUIET = ["--optimize-limit", "0"]
Script = Callable[[int], list[str]]


def series(count: int, columns: str) -> str:
    return f"SELECT {columns} FROM generate_series(1::bigint, {count}) n"


def with_files(count: int) -> list[str]:
    inserts = [f"INSERT INTO t {series(100, f'n + {first}, n')}" for first in range(0, count, 100)]
    return ["CREATE TABLE t (n bigint, part bigint) PARTITIONED BY (part)", *inserts]


LOOKUP, TOTAL, INSERT = "SELECT * FROM t WHERE n = 7", "SELECT sum(n) FROM t", "INSERT INTO t (n) VALUES (-1)"
# Each with its smaller count, what builds it, and what is then run on a new server.
KINDS: dict[str, tuple[int, Script, list[str]]] = {
    "rows": (
        3_000_000,
        lambda count: [f"CREATE TABLE t AS {series(count, 'n, n * 7919 % 100003 AS k')}"],
        [LOOKUP, "SELECT max(c) FROM (SELECT sum(n) AS c FROM t GROUP BY k) t", INSERT, "DELETE FROM t WHERE n = 9"],
    ),
    "files": (1000, with_files, [LOOKUP, TOTAL, INSERT, "OPTIMIZE t", "VACUUM t RETAIN 0 HOURS"]),
    "snapshots": (
        200,
        lambda count: ["CREATE TABLE t (n bigint)", *(f"INSERT INTO t VALUES ({n})" for n in range(count))],
        [LOOKUP, TOTAL, INSERT, 'SELECT count(*) FROM "t$snapshots"', "VACUUM t RETAIN 0 HOURS"],
    ),
    "partitions": (
        500,
        lambda count: [f"CREATE TABLE t PARTITIONED BY (n) AS {series(count, 'n')}"],
        [LOOKUP, TOTAL, INSERT, 'SELECT count(*) FROM "t$partitions"'],
    ),
    "tables": (
        300,
        lambda count: ["CREATE TABLE t (n bigint)", *(f"CREATE TABLE t{n} (a int, b text)" for n in range(count))],
        [LOOKUP, INSERT, "CREATE TABLE u (n int)", "SELECT count(*) FROM information_schema.columns"],
    ),
}


def measure(binary: Path, warehouse: Path, script: list[str], work: list[str]) -> list[float]:
    with closing(Tarn(binary, warehouse, CORES, flags=QUIET)) as tarn:
        built = [1000 * sum(tarn.run(sql)[0] for sql in script), tarn.peak() / 2**20]
    with closing(Tarn(binary, warehouse, CORES, flags=QUIET)) as tarn:
        tarn.run("SELECT 1")
        return [*built, *(1000 * tarn.run(sql)[0] for sql in work), tarn.peak() / 2**20]


def report(binary: Path, scratch: Path) -> None:
    for kind, (count, script, work) in KINDS.items():
        few, many = (measure(binary, scratch / f"{kind}-{own}", script(own), work) for own in [count, 10 * count])
        print(f"\n| ms | {count:,} {kind} | {10 * count:,} | |\n|---|--:|--:|--:|")
        for label, small, large in zip(["Building", "Peak MB", *work, "Peak MB"], few, many, strict=True):
            print(f"| {label} | {small:,.0f} | {large:,.0f} | {large / small:.1f}x |", flush=True)
