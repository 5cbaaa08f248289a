"""How far a running load or query has come, in SQL."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from conftest import eventually

pytestmark = pytest.mark.tarn_only


def progress(db):
    return db.execute("SELECT bytes_done, bytes_total, fraction FROM system.progress").fetchone()


def test_a_load_shows_its_bytes_to_its_own_role(db, address):
    db.execute("CREATE TABLE t (n int)")
    with psycopg.connect(address, autocommit=True) as loader, loader.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write("1000000000\n" * 200_000)
        done, total, _ = eventually(lambda: (row := progress(db)) and row[0] and row)
        assert done <= 2_200_000 and total is None
        db.execute("ALTER ROLE tarn PASSWORD 'secret'; CREATE ROLE other; SET ROLE other")
        assert progress(db) is None


@pytest.mark.parametrize("rows", ["t", "'{}/t.csv'"])
def test_a_query_shows_its_share(db, address, tmp_path, rows):
    db.execute(
        f"""CREATE TABLE t WITH ('write.parquet.row-group-limit' = 2000) AS
            SELECT n, repeat('p', 200) AS note FROM generate_series(1, 100000) n;
        COPY t TO '{tmp_path}/t.csv' (HEADER)"""
    )
    slow = f"SELECT count(pg_sleep(CASE n WHEN 20000 THEN 60 ELSE 0 END)) FROM {rows.format(tmp_path)}"
    with psycopg.connect(address, autocommit=True) as reader, ThreadPoolExecutor() as pool:
        query = pool.submit(reader.execute, slow)
        try:
            done, total, fraction = eventually(lambda: (row := progress(db)) and (row[2] or 0) > 0.15 and row)
        finally:
            reader.cancel()
        assert fraction == done / total <= 1
        assert isinstance(query.exception(), psycopg.errors.QueryCanceled)
