"""PyIceberg reads the same rows as tarn after each kind of change, and tarn applies others' equality deletes."""

from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from changes import CHANGES, new_table
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
)
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyiceberg.typedef import Record


def flat_rows(rows):
    return sorted((tuple(row.values()) for row in rows.flatten().to_pylist()), key=lambda row: row[0])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_the_same_rows_after_each_kind_of_change(db, catalog, version, mode):
    db.execute(new_table(version, mode))
    for change in CHANGES:
        db.execute(change)
        theirs = catalog.load_table("public.t").scan().to_arrow()
        ours = db.execute(f"SELECT {', '.join(theirs.flatten().column_names)} FROM t ORDER BY id").fetchall()
        assert flat_rows(theirs) == ours, change
        assert theirs.column_names == [column.name for column in db.execute("TABLE t").description], change
    table = catalog.load_table("public.t")
    assert len(table.scan(snapshot_id=table.refs()["loaded"].snapshot_id).to_arrow()) == 30


@pytest.mark.parametrize("version", [2, 3])
def test_the_same_rows_after_small_changes_in_the_default_mode(db, catalog, version):
    db.execute(f"CREATE TABLE t (id int PRIMARY KEY, note text) WITH ('format-version' = {version})")
    db.execute("INSERT INTO t SELECT n, 'v' || n FROM generate_series(1, 20000) n")
    (loaded,) = (task.file.file_path for task in catalog.load_table("public.t").scan().plan_files())

    def delete_files_after(change):
        """Of the loaded file, or None once that is rewritten."""
        db.execute(change)
        scan = catalog.load_table("public.t").scan()
        assert flat_rows(scan.to_arrow()) == db.execute("SELECT * FROM t ORDER BY id").fetchall(), change
        return {task.file.file_path: task.delete_files for task in scan.plan_files()}.get(loaded)

    # Background compaction would rewrite a file that has lost so many rows.
    db.execute("ALTER TABLE t SET ('tarn.auto-optimize' = false)")
    assert delete_files_after("UPDATE t SET note = 'changed' WHERE id = 7")
    assert delete_files_after("DELETE FROM t WHERE id = 9")
    assert delete_files_after("INSERT INTO t VALUES (7), (11), (0) ON CONFLICT (id) DO UPDATE SET note = 'again'")
    assert delete_files_after("DELETE FROM t WHERE id % 4 = 0")
    # In version 2, a small delete file lies beside a large one.
    assert len(delete_files_after("DELETE FROM t WHERE id = 13")) == (2 if version == 2 else 1)
    assert delete_files_after("UPDATE t SET note = 'most' WHERE id > 100") is None


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return {**super()._meta, "content": "deletes"}


def delete_by_equality(table, keys, partition=()):
    """Commits an equality delete file as Flink would. PyIceberg has no call for it."""
    key_schema = table.schema().select(*keys)
    path = f"{table.location().removeprefix('file://')}/data/{uuid4()}.parquet"
    rows = pa.table(keys, schema=schema_to_pyarrow(key_schema))
    pq.write_table(rows, path)
    file = DataFile.from_args(
        content=DataFileContent.EQUALITY_DELETES,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=len(table.io.new_input(path)),
        equality_ids=[field.field_id for field in key_schema.fields],
    )

    class AddDeletes(_FastAppendFiles):
        def _manifests(self):
            output = self.new_manifest_output()
            with DeleteManifestWriter(table.spec(), table.schema(), output, self.snapshot_id, "null") as writer:
                added = ManifestEntryStatus.ADDED
                writer.add(ManifestEntry.from_args(status=added, snapshot_id=self.snapshot_id, data_file=file))
            return [writer.to_manifest_file(), *self._existing_manifests()]

    with table.transaction() as transaction:
        AddDeletes(Operation.DELETE, transaction, table.io).commit()


def test_equality_deletes_reach_only_older_rows_of_their_partition(db, catalog):
    def ids():
        return [row[0] for row in db.execute("SELECT id FROM t ORDER BY id")]

    db.execute("CREATE TABLE t (id int, kind int, name text) PARTITIONED BY (kind)")
    db.execute("INSERT INTO t VALUES (1, 0, 'a'), (2, 0, null), (3, 0, 'b'), (4, 1, 'a'), (5, 0, 'c')")
    db.execute("ALTER TABLE t CREATE TAG whole")
    delete_by_equality(catalog.load_table("public.t"), {"name": ["a", None]}, [0])
    db.execute("INSERT INTO t VALUES (6, 0, 'a')")
    assert ids() == [3, 4, 5, 6]
    assert db.execute("SELECT count(*) FROM t").fetchone() == (4,)
    changes = db.execute("SELECT id, _change_type FROM table_changes('t', 'whole') ORDER BY id").fetchall()
    assert changes == [(1, "delete"), (2, "delete"), (6, "insert")]

    db.execute("ALTER TABLE t DROP COLUMN name")
    assert ids() == [3, 4, 5, 6]
    db.execute("BEGIN")
    assert db.execute("DELETE FROM t WHERE kind = 0").rowcount == 3
    db.execute("ROLLBACK")
    db.execute("OPTIMIZE t")
    assert ids() == [3, 4, 5, 6]
    assert db.execute('SELECT count(*) FROM "t$files" WHERE content <> 0').fetchone() == (0,)
