"""What the benchmarks that change tables share."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from engines import data_files


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


@contextmanager
def scratch(data: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=data) as folder:
        yield Path(folder)


def lineitem(binary: Path, data: Path, scale: float = 1) -> str:
    """A FROM item for the line items of TPC-H."""
    warehouse = data / f"tpch-{scale:g}"
    command = [binary, "demo", "--no-serve", "--scale", f"{scale:g}", "--warehouse", warehouse]
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    paths = ", ".join("'" + path.replace("'", "''") + "'" for path in data_files(warehouse)["lineitem"])
    return f"read_parquet(ARRAY[{paths}])"
