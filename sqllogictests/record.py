"""Rewrites the expected results in .slt files with what a real PostgreSQL answers.

The server should use the C locale. Records under `onlyif tarn` are left as they are. For tpch.slt,
pass --load with a folder made by `tpchgen-cli parquet --scale-factor 0.01`.
"""

import argparse
from pathlib import Path

import polars
import psycopg
from psycopg import pq, sql

TYPES = {"Int32": "int", "Int64": "bigint", "String": "text", "Date": "date", "Decimal": "numeric(15,2)"}
CHANGES = (b"UPDATE", b"DELETE", b"MERGE", b"INSERT")


def load(connection: psycopg.Connection, path: Path) -> None:
    frame, table = polars.read_parquet(path), sql.Identifier(path.stem)
    columns = [sql.Identifier(name) + sql.SQL(" " + TYPES[type(kind).__name__]) for name, kind in frame.schema.items()]
    connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table, sql.SQL(", ").join(columns)))
    with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT csv)").format(table)) as copy:
        copy.write(frame.write_csv(include_header=False))
    connection.execute(sql.SQL("ANALYZE {}").format(table))


def cell(value: bytes | None) -> str:
    return "NULL" if value is None else value.decode() or "(empty)"


def answered(connection: psycopg.Connection, record: str) -> str:
    """The record with PostgreSQL's outcome. A record may be bare SQL, which gains its header."""
    lines = record.splitlines()
    comments = [line for line in lines if line.startswith("#")]
    lines = lines[len(comments) :]
    if not lines or lines[0] == "onlyif tarn":
        return record
    text = "\n".join(lines[lines[0].startswith(("statement", "query")) :]).partition("\n----")[0]
    result = connection.pgconn.exec_(text.encode())
    if state := result.error_field(pq.DiagnosticField.SQLSTATE):
        return "\n".join([*comments, f"statement error ({state.decode()})", text])
    if (result.command_status or b"").startswith(CHANGES) and result.status != pq.ExecStatus.TUPLES_OK:
        return "\n".join([*comments, f"statement count {result.command_tuples}", text])
    if result.status != pq.ExecStatus.TUPLES_OK:
        return "\n".join([*comments, "statement ok", text])
    rows = [[cell(result.get_value(row, column)) for column in range(result.nfields)] for row in range(result.ntuples)]
    return "\n".join([*comments, "query " + "T" * result.nfields, text, "----", *(" ".join(r).strip() for r in rows)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="a connection string; the database `recording` is replaced there")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--load", type=Path, help="a folder of Parquet files to load as tables first")
    options = parser.parse_args()
    for path in options.files:
        with psycopg.connect(options.server, autocommit=True) as administrator:
            administrator.execute("DROP DATABASE IF EXISTS recording")
            administrator.execute("CREATE DATABASE recording")
        with psycopg.connect(options.server, dbname="recording", options="-c TimeZone=UTC", autocommit=True) as session:
            for table in options.load.glob("*.parquet") if options.load else []:
                load(session, table)
            records = path.read_text().strip().split("\n\n")
            path.write_text("\n\n".join(answered(session, record) for record in records) + "\n")


if __name__ == "__main__":
    main()
