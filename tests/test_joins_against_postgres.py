"""Random trees of joins of every kind must give PostgreSQL's rows, in whatever order tarn runs them."""

import itertools
import os
import random
from collections import Counter

import pytest

SEED = int(os.environ.get("TARN_SEED", "1"))
QUERIES = int(os.environ.get("TARN_QUERIES", "120"))
# The sizes differ, so that the cheapest order is seldom the written one.
SIZES = [0, 2, 5, 7, 9, 12, 16, 22]


class Generator:
    """A source is the text of a FROM item, and its columns by type."""

    def __init__(self, seed, weights):
        """The weights are those of inner, left, right and full joins."""
        self.weights = weights
        self.random = random.Random(seed)
        self.names = itertools.count()

    def tables(self):
        for table, size in enumerate(SIZES):
            yield f"CREATE TABLE t{table} (a int, b int, c bigint, s text)"
            values = [*range(self.random.choice([3, 4, 6])), "NULL"]
            rows = ["({}, {}, {}, {}::text)".format(*self.random.choices(values, k=4)) for _ in range(size)]
            if rows:
                yield f"INSERT INTO t{table} VALUES {', '.join(rows)}"

    def name(self):
        return f"x{next(self.names)}"

    def table(self):
        name, table = self.name(), self.random.choices(range(len(SIZES)), [1] + [10] * (len(SIZES) - 1))[0]
        return f"t{table} {name}", {"number": [f"{name}.{column}" for column in "aabbc"], "text": [f"{name}.s"]}

    def filter(self, columns):
        first, second = self.random.choices(columns["number"], k=2)
        n = self.random.randrange(4)
        forms = [f"{first} <= {n + 1}", f"{first} IN ({n}, 1, 2)", f"{first} <> {n}", f"{first} IS NOT NULL"]
        forms += [f"({first} IS NULL OR {first} > {n})", f"coalesce({first}, 1) > 0", f"{first} IS NULL"]
        return self.random.choice([*forms, f"{first} = {second}", f"({first} > 0 OR {second} < 3)"])

    def link(self, left, right, needs_key=False):
        kind = self.random.choices(["number", "text"], [6, 1])[0]
        a, b = self.random.choice(left[kind]), self.random.choice(right[kind])
        x, y = self.random.choices(left["number"], k=2)
        z = self.random.choice(right["number"])
        keys = [f"{a} = {b}"] * 6 + [f"{b} = {a}", f"{x} + 1 = {z}", f"{x} + {y} = {z}", f"coalesce({x}, 0) = {z}"]
        others = [f"{a} IS NOT DISTINCT FROM {b}"] * 4 + [f"{x} < {z}", f"({x} = {z} OR {y} = {z})"]
        others += [self.filter(left), self.filter(right), f"{z} BETWEEN {x} AND {y}", f"{x} >= {z}"]
        terms = [self.random.choice(keys if needs_key else keys + others)]
        if self.random.random() < 0.35:
            terms.append(self.link(left, right))
        return " AND ".join(terms)

    def subquery(self, outer):
        sql, inner = self.source(self.random.choice([1, 1, 2]))
        return f"{self.random.choice(['', '', 'NOT '])}EXISTS (SELECT FROM {sql} WHERE {self.link(outer, inner)})"

    def where(self, columns):
        terms = [
            self.random.choice([self.filter, self.subquery])(columns) for _ in range(self.random.choice([0, 1, 1, 2]))
        ]
        if self.random.random() < 0.15:
            terms.append(self.link(columns, columns))
        return f" WHERE {' AND '.join(terms)}" if terms else ""

    def outputs(self, columns):
        return [*self.random.choices(columns["number"], k=3), self.random.choice(columns["text"])]

    def derived(self, sql, columns):
        name, distinct = self.name(), self.random.choice(["", "", "", "DISTINCT "])
        query = f"SELECT {distinct}{', '.join(self.outputs(columns))} FROM {sql}{self.where(columns)}"
        return f"({query}) {name} (a, b, c, s)", {"number": [f"{name}.{c}" for c in "abc"], "text": [f"{name}.s"]}

    def source(self, tables):
        if tables == 1:
            return self.table()
        on_right = self.random.choice([1, self.random.randrange(1, tables)])
        (first, left), (second, right) = self.source(tables - on_right), self.source(on_right)
        kind = self.random.choices(["INNER", "LEFT", "RIGHT", "FULL"], self.weights)[0]
        sql = f"({first} {kind} JOIN {second} ON {self.link(left, right, needs_key=kind == 'FULL')})"
        columns = {kind: left[kind] + right[kind] for kind in left}
        return self.derived(sql, columns) if self.random.random() < 0.2 else (sql, columns)

    def query(self):
        sql, columns = self.source(self.random.randint(2, 6))
        return f"SELECT {', '.join(self.outputs(columns))} FROM {sql}{self.where(columns)}"


@pytest.mark.parametrize("weights", [[8, 6, 2, 1], [0, 3, 2, 4]], ids=["mixed", "outer"])
def test_random_joins_give_the_rows_of_postgres(db, postgres, weights):
    generator, with_rows = Generator(SEED, weights), 0
    for statement in generator.tables():
        db.execute(statement)
        postgres.execute(statement)
    for number in range(QUERIES):
        query = generator.query()
        expected = Counter(postgres.execute(query).fetchall())
        with_rows += bool(expected)
        db.execute(f"SET tarn.tuned_operators = {'on' if number % 4 else 'off'}")
        assert Counter(db.execute(query).fetchall()) == expected, f"TARN_SEED={SEED}, query {number}: {query}"
    assert with_rows >= QUERIES // 3, "too few of the queries have any rows"
