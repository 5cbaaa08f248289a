"""Fills fuzz/corpus with valid inputs to start from. Takes the path of a tarn binary."""

import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import fastavro
import pyarrow.parquet as pq  # type: ignore[import-untyped]

HERE = Path(__file__).parent
ROWS = """SELECT n AS i, (n * 1.5)::numeric(12, 3) AS n, n / 3.0::float8 AS x, nullif('text ' || n % 3, 'text 1') AS s,
    date '2024-01-01' + n AS d, timestamptz '2024-01-01 10:00+02' AS z, interval '1 day 2 hours' AS v, '\\x01'::bytea AS b,
    ARRAY[n, NULL] AS a, '{"a": [1]}'::jsonb AS j, md5(n::text)::uuid AS u FROM generate_series(1, 9) n"""
VALUES = [
    "1",
    "-1.5e3",
    "2024-02-29 10:00:00+02",
    "1 year 2 mons 03:04:05",
    '{1,NULL,"a b"}',
    '{"a": [1, 2.0]}',
    "\\x00",
]


def add(target: str, *inputs: bytes) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for data in inputs:
        (folder / f"seed-{hash(data) % 10**12}").write_bytes(data)


def uncompressed(file: Path) -> bytes:
    reader, plain = fastavro.reader(io.BytesIO(file.read_bytes())), io.BytesIO()
    fastavro.writer(plain, reader.writer_schema, reader)
    return plain.getvalue()


def main(scratch: Path) -> None:
    layout = "PARTITIONED BY (bucket(2, i)) WITH ('format-version' = 3, 'write.delete.mode' = 'merge-on-read')"
    formats = ["text", "csv", "binary", "json", "parquet"]
    exports = "".join(f"COPY ({ROWS}) TO '{scratch}/{name}' (FORMAT {name});" for name in formats)
    script = f"CREATE TABLE t {layout} AS {ROWS}; DELETE FROM t WHERE i = 2; ALTER TABLE t CREATE TAG v; {exports}"
    subprocess.run([sys.argv[1], "sql", "--warehouse", scratch / "lake", "-c", script], check=True, capture_output=True)
    exported = {name: (scratch / name).read_bytes() for name in formats}
    add("copy", *(bytes([choice]) + exported[name] for choice, name in enumerate([*formats[:3], "csv", "text"])))
    add("csv", exported["csv"], b'A title\r\n\r\nid;when;code\r\n1;31.12.2024;007\r\n2;1.1.2025;"a;b"\r\n')
    add("json", exported["json"], b'[{"a": 1, "b": {"c": [1.5, null]}}, {"a": "x"}]')
    for columns in [["i"], ["n", "d"], ["s"], ["a"]]:
        for has_dictionary, version in [(True, "1.0"), (False, "2.0")]:
            file, rows = io.BytesIO(), pq.read_table(scratch / "parquet", columns=columns)
            options = {"use_dictionary": has_dictionary, "data_page_version": version, "store_schema": False}
            codec = "snappy" if has_dictionary == (columns in (["i"], ["a"])) else "none"
            pq.write_table(rows, file, compression=codec, write_page_index=has_dictionary, **options)
            add("parquet", file.getvalue())
    add("table_metadata", *(file.read_bytes() for file in scratch.rglob("*.metadata.json")))
    add("manifest", *(form(file) for file in scratch.rglob("*.avro") for form in [uncompressed, Path.read_bytes]))
    add("deletion_vector", *(file.read_bytes()[8:] for file in scratch.rglob("*.puffin")))
    add("bound_value", *(bytes([choice]) + value.encode() for choice in range(0, 120, 2) for value in VALUES))
    add("bound_value", *(bytes([choice]) + bytes(size) for choice in range(1, 120, 2) for size in [4, 8, 16]))
    scripts = (file.read_text() for file in (HERE.parent / "sqllogictests/slt").glob("*.slt"))
    statements = (sql for text in scripts for sql in re.findall(r"^statement .*\n((?:.+\n)+)", text, re.MULTILINE))
    add("sql", *(sql.encode() for sql in statements if len(sql) < 300))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
