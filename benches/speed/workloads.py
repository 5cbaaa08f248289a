"""What is measured: each workload's queries, and its tables as their generator writes them."""

import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from engines import Engine, Files, connect_duckdb

BENCHES = Path(__file__).parent.parent
# The workloads that have a generate.sql, and the rows of the largest table of each.
ROWS_A_SCALE = {"events": 5_000_000, "features": 5_000_000, "groups": 10_000_000}


def named_statements(path: Path) -> dict[str, str]:
    """Each statement follows a comment that is its name, and runs to a semicolon that ends a line."""
    return dict(re.findall(r"^-- (\w+)\n(.*?);$", path.read_text(), re.MULTILINE | re.DOTALL))


def read_queries(workload: str, scale: float) -> dict[int, str]:
    text = (BENCHES / workload / "queries.sql").read_text()
    queries = {int(number): sql for number, sql in re.findall(r"^-- Q(\d+)\n(.*?);", text, re.MULTILINE | re.DOTALL)}
    if workload == "tpch":
        # The specification shrinks this fraction with the scale.
        queries[11] = queries[11].replace("0.0001", f"{Decimal('0.0001') / Decimal(str(scale)):.12f}".rstrip("0"))
        # At scale 10 two parts tie, and either may come first.
        queries[11] += ", ps_partkey"
    return queries


def generated_folder(workload: str, scale: float, data: Path) -> Path:
    """The folder of what the workload's generator writes. It is made once, and kept."""
    folder = data / f"{workload}-{scale:g}-generated"
    if not folder.exists():
        partial = folder.with_name(folder.name + "-partial")
        partial.mkdir(parents=True, exist_ok=True)
        if workload == "tpch":
            generator = Path(sys.executable).with_name("tpchgen-cli")
            subprocess.run([generator, "parquet", "--scale-factor", str(scale), "--output-dir", partial], check=True)
        elif workload == "tpcds":
            environment = subprocess.check_output([BENCHES.parent / "scripts/python-env", "tpcds"], text=True).strip()
            script = BENCHES / "speed/generate_tpcds.py"
            subprocess.run([f"{environment}/bin/python", script, str(scale), partial], check=True)
        else:
            duckdb, rows = connect_duckdb(":memory:"), f"{scale * ROWS_A_SCALE[workload]:.0f}::bigint"
            for table, sql in named_statements(BENCHES / workload / "generate.sql").items():
                duckdb.sql(sql.replace("$rows", rows)).write_parquet(str(partial / f"{table}.parquet"))
        partial.rename(folder)
    return folder


def generate(workload: str, scale: float, data: Path) -> Files:
    """The Parquet file of each table."""
    return {path.stem: [str(path)] for path in sorted(generated_folder(workload, scale, data).glob("*.parquet"))}


def create_tables(engine: Engine, files: Files, properties: str = "") -> float:
    """Loads each table from its generated file, and gives the seconds that they took."""
    clause = f" WITH ({properties})" if properties else ""
    quoted = {table: paths[0].replace("'", "''") for table, paths in files.items()}
    script = [f"CREATE TABLE {table}{clause} AS SELECT * FROM read_parquet('{path}')" for table, path in quoted.items()]
    return sum(engine.run(sql)[0] for sql in script)
