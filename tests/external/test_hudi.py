"""Hudi tables. Only Java writes those, so these are laid out here as its specification says."""

import io
import json
import struct

import fastavro
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import address_of, refused, running_tarn
from lake import declare, rows

pytestmark = pytest.mark.tarn_only

FIELDS = [
    {"name": "id", "type": "string"},
    {"name": "ts", "type": "long"},
    {"name": "note", "type": ["null", "string"]},
]
SCHEMA = {"type": "record", "name": "row", "fields": FIELDS}
LOGGED = SCHEMA | {"fields": [{"name": "_hoodie_record_key", "type": "string"}, *FIELDS]}
WRAPPERS = [
    {"type": "record", "name": f"{kind}_wrapper", "fields": [{"name": "value", "type": kind}]}
    for kind in ["boolean", "int", "long"]
]
DELETE_FIELDS = [{"name": name, "type": ["null", "string"]} for name in ["key", "partition"]]
DELETE = {"type": "record", "name": "delete", "fields": [*DELETE_FIELDS, {"name": "by", "type": ["null", *WRAPPERS]}]}
COMMAND, DELETES, AVRO, HFILE, PARQUET = 0, 1, 3, 4, 5


def instant(number):
    return f"202501010000{number:02}000"


def records(some):
    return [{"_hoodie_record_key": key, "id": key, "ts": ts, "note": note} for key, ts, note in some]


def sized(data):
    return struct.pack(">i", len(data)) + data


def avro(schema, value):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


def parquet(*some):
    pq.write_table(pa.Table.from_pylist(records(some)), out := io.BytesIO())
    return out.getvalue()


def block(number, kind, content=b"", header=()):
    entries = {0: instant(number), 2: json.dumps(LOGGED)} | dict(header)
    body = struct.pack(">iii", 1, kind, len(entries))
    body += b"".join(struct.pack(">i", key) + sized(value.encode()) for key, value in entries.items())
    body += struct.pack(">q", len(content)) + content + struct.pack(">i", 0)
    return b"#HUDI#" + struct.pack(">q", len(body) + 8) + body + struct.pack(">q", len(body) + 14)


def upserts(number, *some):
    encoded = b"".join(sized(avro(LOGGED, record)) for record in records(some))
    return block(number, AVRO, struct.pack(">ii", 3, len(some)) + encoded)


def deletes(number, **keys):
    """A key with the ordering value 0 is deleted whatever it has."""
    by = {key: ("long_wrapper" if ts else "int_wrapper", {"value": ts}) for key, ts in keys.items()}
    encoded = avro({"type": "array", "items": DELETE}, [{"key": key, "partition": "p", "by": by[key]} for key in keys])
    return block(number, DELETES, struct.pack(">i", 3) + sized(encoded))


class Hudi:
    def __init__(self, path, version=6, mode="EVENT_TIME_ORDERING"):
        self.path, self.is_new = path, version >= 8
        self.timeline = path / (".hoodie/timeline" if self.is_new else ".hoodie")
        self.timeline.mkdir(parents=True)
        (path / "p").mkdir()
        (path / ".hoodie/hoodie.properties").write_text(
            f"hoodie.table.version={version}\nhoodie.record.merge.mode={mode}\nhoodie.table.precombine.field=ts\n"
        )

    def base(self, number, group, *some):
        (path := self.path / f"p/{group}_0-1-1_{instant(number)}.parquet").write_bytes(parquet(*some))
        return path

    def log(self, number, group, base_number, *blocks):
        with open(self.path / f"p/.{group}_{instant(number if self.is_new else base_number)}.log.1_0-1-1", "ab") as log:
            log.write(b"".join(blocks))

    def begin(self, number):
        (self.timeline / f"{instant(number)}.deltacommit.inflight").touch()

    def commit(self, number, action="deltacommit", **more):
        name = f"{instant(number)}_{instant(number)[:-1]}5" if self.is_new else instant(number)
        (self.timeline / f"{name}.{action}").write_text(
            json.dumps({"extraMetadata": {"schema": json.dumps(SCHEMA)}} | more)
        )


def notes(db, clause=""):
    return dict(rows(db, f"SELECT id, note FROM t {clause}"))


def test_copy_on_write_shows_the_latest_committed_file_of_each_group(db, tmp_path):
    table = Hudi(tmp_path / "t")
    table.base(1, "g-0", ("a", 1, "old"))
    table.base(1, "h-0", ("b", 1, "old"))
    table.commit(1, "commit")
    declare(db, "hudi", table.path)
    table.begin(2)
    table.base(2, "g-0", ("a", 2, "late"))
    table.base(3, "h-0", ("b", 2, "new"))
    table.commit(3, "commit")
    assert notes(db) == {"a": "old", "b": "new"}
    table.commit(2, "commit")
    assert notes(db) == {"a": "late", "b": "new"}
    clustered = table.base(4, "i-0", ("a", 2, "late"))
    written = {"p": [{"path": f"p/{clustered.name}"}]}
    table.commit(4, "replacecommit", partitionToReplaceFileIds={"p": ["g-0", "h-0"]}, partitionToWriteStats=written)
    assert notes(db) == {"a": "late"}
    assert notes(db, f"FOR VERSION AS OF {instant(1)}") == {"a": "old", "b": "old"}
    assert notes(db, "FOR TIMESTAMP AS OF '2025-01-01 00:00:02.5+00'") == {"a": "late", "b": "old"}
    (table.timeline / f"{instant(5)}.clean").write_text(json.dumps({"earliestCommitToRetain": instant(3)}))
    refused(db, f"SELECT * FROM t FOR VERSION AS OF {instant(1)}", "42704", instant(3))
    clustered.unlink()
    refused(db, f"CREATE EXTERNAL TABLE u STORED AS hudi LOCATION '{table.path}'", "58P01", clustered.name)


@pytest.mark.parametrize("version", [6, 9])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("EVENT_TIME_ORDERING", {"a": "newer", "b": "base", "c": "base", "e": "again", "f": "first", "g": "base"}),
        ("", {"a": "newer", "b": "older", "e": "again", "f": "first", "g": "base"}),
        ("COMMIT_TIME_ORDERING", {"a": "newer", "b": "older", "e": "again", "f": "second", "g": "base"}),
    ],
)
def test_merge_on_read_keeps_one_row_for_each_key(db, tmp_path, version, mode, expected):
    table = Hudi(tmp_path / "t", version, mode)
    table.base(1, "g-0", *[(key, 5, "base") for key in "abcdeg"])
    table.log(2, "g-0", 1, upserts(2, ("a", 6, "newer"), ("b", 4, "older"), ("f", 9, "first")))
    table.log(3, "g-0", 1, deletes(3, c=4, d=5, e=0))
    table.log(4, "g-0", 1, block(4, PARQUET, parquet(("e", 1, "again"), ("f", 8, "second"))))
    table.log(5, "g-0", 1, upserts(5, ("g", 9, "uncommitted")))
    for number in range(1, 5):
        table.commit(number)
    declare(db, "hudi", table.path)
    assert notes(db) == expected
    assert rows(db, "SELECT count(*) FROM t") == [(len(expected),)]
    assert notes(db, f"FOR VERSION AS OF {instant(1)}") == dict.fromkeys("abcdeg", "base")
    changes = f"SELECT note, _change_type FROM table_changes('t', {instant(1)}, {instant(2)}) WHERE id = 'a'"
    assert rows(db, changes) == [("base", "update_preimage"), ("newer", "update_postimage")]
    table.base(6, "g-0", ("z", 1, "compacted"))
    table.commit(6, "commit")
    assert notes(db) == {"z": "compacted"}


def test_blocks_that_are_rolled_back_torn_or_unknown(db, tmp_path):
    table = Hudi(tmp_path / "t")
    table.base(2, "g-0", ("a", 1, "base"))
    table.log(1, "g-0", 2, upserts(1, ("b", 1, "failed")), block(3, COMMAND, header={1: instant(1)}))
    table.log(4, "g-0", 2, upserts(4, ("a", 2, "torn"))[:-20], upserts(4, ("a", 2, "retried")))
    table.commit(2)
    table.commit(4)
    declare(db, "hudi", table.path)
    assert notes(db) == {"a": "retried"}
    table.log(5, "g-0", 2, block(5, HFILE))
    table.commit(5)
    refused(db, "TABLE t", "0A000", "log block of type 4")
    table.log(6, "g-0", 2, upserts(6, ("a", 3, "lost"))[:-20])
    table.commit(6)
    refused(db, "TABLE t", "XX001", "cut off")


def test_a_custom_merge_is_refused_by_name(db, tmp_path):
    table = Hudi(tmp_path / "t", 8, "CUSTOM")
    table.log(1, "g-0", 1, upserts(1, ("a", 1, "logged")))
    table.commit(1)
    declare(db, "hudi", table.path)
    refused(db, "TABLE t", "0A000", "CUSTOM")


def test_the_record_key_does_not_show_a_masked_column(tarn, tmp_path):
    table = Hudi(tmp_path / "t")
    table.base(1, "g-0", ("secret", 1, "base"))
    table.commit(1, "commit")
    with (
        running_tarn(tarn, tmp_path / "governed", TARN_PASSWORD="pw") as port,
        psycopg.connect(address_of(port), password="pw", autocommit=True) as db,
    ):
        declare(db, "hudi", table.path)
        db.execute("CREATE ROLE agent; GRANT SELECT ON t TO agent; CREATE MASKING POLICY stars ON t UPDATE id = '*'")
        db.execute("SET ROLE agent")
        assert db.execute("SELECT _hoodie_record_key, id, note FROM t").fetchall() == [(None, "*", "base")]


def test_a_file_that_is_shorter_than_its_commit_says_is_refused(db, tmp_path):
    table = Hudi(tmp_path / "t")
    table.base(1, "g-0", ("a", 1, "old"))
    table.commit(1)
    declare(db, "hudi", table.path)
    table.log(2, "g-0", 1)
    [log] = table.path.glob("p/.*")
    table.commit(2, partitionToWriteStats={"p": [{"path": f"p/{log.name}", "fileSizeInBytes": 100}]})
    refused(db, "TABLE t", "XX001", "cut off")
    (table.timeline / f"{instant(3)}.replacecommit").touch()
    refused(db, "TABLE t", "XX001", "replacecommit")
