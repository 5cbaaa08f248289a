"""How soon tarn heeds a cancel, and how long it takes to plan a join of many tables. Both over TPC-H."""

import threading
import time
from pathlib import Path

import psycopg
from engines import Tarn

TABLES = 64
MOMENTS = 8
HEAVY = {
    "a join's build and probe": "SELECT count(*) FROM lineitem a JOIN lineitem b USING (l_partkey, l_suppkey, l_shipdate)",
    "an aggregate of many groups": "SELECT max(n) FROM (SELECT count(*) AS n FROM lineitem GROUP BY l_partkey, l_shipdate) t",
}


def is_working(pid: int, ignored_thread: str | None) -> bool:
    stats = (stat.read_text().split("(", 1)[1].rsplit(") ", 1) for stat in Path(f"/proc/{pid}/task").glob("*/stat"))
    try:
        return any(name != ignored_thread and fields.startswith("R") for name, fields in stats)
    except (OSError, IndexError):
        return True


def cancel_after(tarn: Tarn, sql: str, seconds: float) -> str:
    """The milliseconds until the client has its error and no thread of the server runs but those that close spill
    files, and in brackets until none runs at all."""
    asked = []

    def cancel() -> None:
        asked.append(time.perf_counter())
        tarn.connection.cancel_safe()

    timer = threading.Timer(seconds, cancel)
    timer.start()
    try:
        tarn.run(sql)
    except psycopg.errors.QueryCanceled:
        waits = []
        for ignored_thread in ["tarn-disposal", None]:
            while is_working(tarn.server.pid, ignored_thread):
                time.sleep(0.002)
            waits.append(1000 * (time.perf_counter() - asked[0]))
        return f"{waits[0]:.0f} ({waits[1]:.0f})"
    finally:
        timer.cancel()
        timer.join()
    return "too late"


def report(tarn: Tarn) -> None:
    for label, sql in HEAVY.items():
        whole = min(tarn.run(sql)[0] for _ in range(2))
        waits = [cancel_after(tarn, sql, whole * (moment + 0.5) / MOMENTS) for moment in range(MOMENTS)]
        print(f"Cancelling {label}, of {whole:.1f} s, at {MOMENTS} moments: {', '.join(waits)} ms")
    tables = ", ".join(f"supplier t{n}" for n in range(TABLES))
    for shape, step in [("chain", 1), ("star", 0)]:
        keys = " AND ".join(f"t{n}.s_suppkey = t{(n - 1) * step}.s_nationkey" for n in range(1, TABLES))
        print(
            f"Planning a {shape} of {TABLES} tables: {1000 * tarn.run(f'EXPLAIN SELECT count(*) FROM {tables} WHERE {keys}')[0]:.0f} ms"
        )
