"""What the tests of other engines' tables share."""


def declare(db, kind, path, name="t"):
    db.execute(f"CREATE EXTERNAL TABLE {name} STORED AS {kind} LOCATION '{path}'")


def rows(db, sql="TABLE t"):
    """Sorted, and the same whether or not statistics prune."""
    found = sorted(db.execute(sql).fetchall(), key=repr)
    db.execute("SET tarn.pruning = off; SET tarn.result_cache = off; SET tarn.rollups = off")
    assert sorted(db.execute(sql).fetchall(), key=repr) == found, sql
    db.execute("RESET ALL")
    return found


def in_order(some):
    return sorted(map(tuple, some), key=repr)


def last(db, column):
    """What the log says of the connection's last statement."""
    return db.execute(f"SELECT {column} FROM system.queries WHERE query_id = last_query_id()").fetchone()[0]


def files_scanned(db, sql):
    db.execute(sql).fetchall()
    return last(db, "files_scanned")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
