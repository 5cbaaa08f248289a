"""The sets of named queries that ratios.py measures, and their tables, which are loaded once and kept."""

import fcntl
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from string import Template

from engines import Engine
from workloads import BENCHES, create_tables, generate, generated_folder, named_statements, read_queries

SALES_A_SCALE = 500_000
BUYERS_A_SCALE = 20_000


@dataclass(frozen=True)
class QuerySet:
    tables: str
    # Whether every query's ORDER BY is total. Otherwise rows that tie may come in either order.
    ordered: bool = True
    # These measure the join operator and not the planner, so they are summed up apart.
    range_joins: tuple[str, ...] = ()


SETS = {
    "agents": QuerySet("tpch"),
    "agents-fresh": QuerySet("tpch"),
    "events": QuerySet("events"),
    "features": QuerySet("features"),
    "groups": QuerySet("groups"),
    "mixed": QuerySet("features"),
    "reports": QuerySet("tpch"),
    "subqueries": QuerySet("subqueries", range_joins=("between_join", "time_window_join")),
    "tpcds": QuerySet("tpcds", ordered=False),
    "tpch": QuerySet("tpch"),
}


def named_queries(name: str, scale: float, data: Path) -> dict[str, str]:
    if name == "tpcds":
        return {path.stem: path.read_text() for path in sorted(generated_folder(name, scale, data).glob("q*.sql"))}
    if name == "tpch":
        return {f"Q{number}": sql for number, sql in read_queries(name, scale).items()}
    return named_statements(BENCHES / name / "queries.sql")


def fill(engine: Engine, tables: str, scale: float, data: Path) -> None:
    if tables == "subqueries":
        script = Template((BENCHES / "subqueries/tables.sql").read_text())
        engine.run(script.substitute(sales=round(scale * SALES_A_SCALE), buyers=round(scale * BUYERS_A_SCALE)))
    else:
        create_tables(engine, generate(tables, scale, data))


def load_once(
    start: Callable[[Path], Engine], kind: str, tables: str, scale: float, data: Path, reload: bool = False
) -> Path:
    """The folder in which the engine that `start` opens has the tables."""
    folder = data / f"{tables}-{scale:g}-{kind}"
    # Iceberg records absolute paths, so a folder cannot be filled under another name. A mark says that it is whole.
    mark = folder / "loaded"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if reload or not mark.exists():
            print(f"Loading {folder}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with closing(start(folder)) as engine:
                fill(engine, tables, scale, data)
            mark.touch()
    return folder
