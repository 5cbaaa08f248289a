"""Each kind of change to one table, after which other engines must read the same rows as tarn."""

CHANGES = [
    "INSERT INTO t SELECT n, n % 3, 'v' || n, row(n) FROM generate_series(1, 30) n",
    "ALTER TABLE t CREATE TAG loaded",
    "UPDATE t SET note = 'changed' WHERE id % 7 = 0",
    "DELETE FROM t WHERE id IN (2, 5)",
    "DELETE FROM t WHERE id = 8",
    "DELETE FROM t WHERE kind = 1",
    (
        "MERGE INTO t USING (VALUES (3), (6), (40)) s (id) ON t.id = s.id WHEN MATCHED AND s.id = 3 THEN DELETE"
        " WHEN MATCHED THEN UPDATE SET kind = 1 WHEN NOT MATCHED THEN INSERT (id, kind) VALUES (s.id, 2)"
    ),
    "INSERT INTO t VALUES (9, 0), (41, 0) ON CONFLICT (id) DO UPDATE SET note = 'again'",
    "BEGIN; INSERT INTO t VALUES (50, 0), (51, 0), (52, 0); DELETE FROM t WHERE id IN (12, 51); COMMIT",
    "ALTER TABLE t ADD COLUMN extra int, ADD COLUMN place.y text",
    "ALTER TABLE t RENAME COLUMN note TO remark",
    "ALTER TABLE t ADD COLUMN filled int DEFAULT 4",
    "ALTER TABLE t ALTER COLUMN id TYPE bigint",
    "ALTER TABLE t ADD PARTITION FIELD bucket(2, id)",
    "UPDATE t SET extra = id WHERE id > 20",
    "OPTIMIZE t",
    "ALTER TABLE t ALTER COLUMN kind TYPE text",
    "DELETE FROM t WHERE id = 15",
    "ALTER TABLE t DROP PARTITION FIELD kind",
    "ALTER TABLE t DROP COLUMN kind",
    "ALTER TABLE t SET (sorted_by = 'id desc')",
    "OPTIMIZE t ZORDER BY (id, remark)",
    "ALTER TABLE t CREATE BRANCH audit; SET tarn.branch = audit; DELETE FROM t WHERE id = 18; RESET tarn.branch",
    "ALTER TABLE t EXECUTE fast_forward('main', 'audit'), DROP BRANCH audit",
    "VACUUM t RETAIN 0 HOURS",
    "INSERT OVERWRITE t SELECT * FROM t WHERE id < 25",
    "RESTORE TABLE t TO VERSION AS OF 'loaded'",
    "DROP TABLE t; UNDROP TABLE t",
    "TRUNCATE t",
]


def new_table(version: int, mode: str) -> str:
    modes = ", ".join(f"'write.{verb}.mode' = '{mode}'" for verb in ["delete", "update", "merge"])
    return (
        "CREATE TABLE t (id int PRIMARY KEY, kind int, note text, place struct(x int))"
        f" PARTITIONED BY (kind) WITH ('format-version' = {version}, {modes})"
    )
