"""How the time of a statement over one row grows with its columns and its branches. Nearly all of it is planning."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from engines import CORES, Tarn

SCALES = [1, 2, 4]
RUNS = 3
BRANCH_COLUMNS = 100


def listed(item: str, count: int, separator: str = ", ") -> str:
    return separator.join(item.format(n) for n in range(count))


def self_join(select: str, width: int) -> str:
    return f"SELECT {select} FROM wide{width} a JOIN wide{width} b ON a.c0 = b.c0"


def branches(count: int) -> str:
    branch = f"SELECT {{0}} AS branch, {listed('c{0}', BRANCH_COLUMNS)} FROM wide1000 WHERE c0 + {{0}} >= 0"
    return listed(branch, count, " UNION ALL ")


# Each with its smallest size.
KINDS: dict[str, tuple[int, Callable[[int], str]]] = {
    "Columns of a self-join, under `SELECT *`": (1000, lambda width: self_join("*", width)),
    "The same, sorted": (1000, lambda width: self_join("*", width) + " ORDER BY a.c1"),
    "The same, with a sum of each pair": (1000, lambda width: self_join(listed("a.c{0} + b.c{0}", width), width)),
    f"`UNION ALL` branches of {BRANCH_COLUMNS} columns": (100, branches),
}


def report(binary: Path, scratch: Path) -> None:
    with closing(Tarn(binary, scratch / "planning", CORES)) as tarn:
        for width in (1000 * scale for scale in SCALES):
            tarn.execute(f"CREATE TABLE wide{width} AS SELECT {listed('{0} AS c{0}', width)}")
        print(f"\n| ms | Size | {' | '.join(f'{scale}× that' for scale in SCALES)} |\n|---|--:|{'--:|' * len(SCALES)}")
        for label, (size, statement) in KINDS.items():
            best = [min(tarn.run(statement(size * scale))[0] for _ in range(RUNS)) for scale in SCALES]
            print(f"| {label} | {size:,} | {' | '.join(f'{1000 * own:,.0f}' for own in best)} |", flush=True)
