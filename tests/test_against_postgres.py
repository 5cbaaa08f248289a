"""Random queries must get the same answer from tarn as from PostgreSQL. TARN_SEED and TARN_QUERIES choose the round."""

import math
import os
from dataclasses import dataclass, field
from decimal import Decimal

import psycopg
import pytest
from random_queries import INEXACT, Generator

SEED = int(os.environ.get("TARN_SEED", "1"))
QUERIES = int(os.environ.get("TARN_QUERIES", "400"))
REFUSED = "0A000"
MOST_REFUSED = 0.02


@dataclass
class Answer:
    """The names and types of the columns, and rows of text and numbers; or else an error."""

    columns: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    state: str = ""
    message: str = ""

    def __str__(self):
        if self.state:
            return f"{self.state}: {self.message}"
        return "\n    ".join([str(self.columns), *(" | ".join(map(str, row)) for row in self.rows)])


def type_name(oid):
    known = psycopg.postgres.types.get(oid)
    return known.name + "[]" * (oid == known.array_oid) if known else str(oid)


def ask(connection, query):
    connection.execute(f"SET TimeZone = '{query.zone}'")
    try:
        result = connection.execute(query.sql, prepare=False).pgresult
    except psycopg.Error as error:
        return Answer(state=error.sqlstate or "XX000", message=str(error))
    width = range(result.nfields)
    columns = [(result.fname(n).decode(), type_name(result.ftype(n))) for n in width]

    def cell(row, column):
        text = result.get_value(row, column)
        read = {"numeric": Decimal, "float4": float, "float8": float}.get(columns[column][1], str)
        return None if text is None else read(text.decode())

    return Answer(columns, [tuple(cell(row, column) for column in width) for row in range(result.ntuples)])


def same_value(column, ours, theirs):
    name, sql_type = column
    if ours is None or theirs is None or not (sql_type in ("float4", "float8") or name == INEXACT):
        return ours == theirs
    close = math.isclose(
        ours, theirs, rel_tol=1e-6 if sql_type == "float4" else 1e-12, abs_tol=1e-12 * (name == INEXACT)
    )
    return close or math.isnan(ours) and math.isnan(theirs)


def difference(query, ours, theirs):
    """What is wrong with tarn's answer, if anything. Two errors agree, unless tarn's is an internal one."""
    if ours.state or theirs.state:
        return None if ours.state and theirs.state and not ours.state.startswith("XX") else "error"
    if ours.columns != theirs.columns:
        return "columns"

    def rank(value):
        # Python cannot sort NaN.
        if isinstance(value, float) and math.isnan(value):
            return (1,)
        return (2,) if value is None else (0, value)

    def arranged(rows):
        return rows if query.ordered else sorted(rows, key=lambda row: [*map(rank, row)])

    pairs = zip(arranged(ours.rows), arranged(theirs.rows), strict=True)
    same = len(ours.rows) == len(theirs.rows) and all(all(map(same_value, ours.columns, *pair)) for pair in pairs)
    return None if same else "rows"


def test_random_queries_get_the_answers_of_postgres(db, postgres):
    generator, wrong, refused, answered = Generator(SEED), [], [], 0
    for statement in [*generator.setup, "SET statement_timeout = '60s'"]:
        db.execute(statement)
        postgres.execute(statement)
    for number in range(QUERIES):
        query = generator.query()
        theirs = ask(postgres, query)
        # tarn may do what PostgreSQL cannot, such as a full join without an equality.
        if theirs.state == REFUSED:
            continue
        ours = ask(db, query)
        answered += not theirs.state
        title = f"TARN_SEED={SEED}, query {number}, in {query.zone}:\n{query.sql}\n  tarn: {ours}"
        if ours.state == REFUSED and not theirs.state:
            refused.append(title)
        elif what := difference(query, ours, theirs):
            wrong.append(f"{title}\n  PostgreSQL: {theirs}\n  They differ in: {what}")
    if wrong:
        tables = ";\n".join(generator.setup)
        pytest.fail("\n\n".join([f"{len(wrong)} answers differ.", *wrong[:10], f"The tables:\n{tables};"]), False)
    if len(refused) > math.ceil(MOST_REFUSED * QUERIES):
        pytest.fail("\n\n".join([f"{len(refused)} queries were refused.", *refused[:20]]), False)
    assert answered >= 0.8 * QUERIES - 5, "the generator writes too many queries that PostgreSQL rejects"
