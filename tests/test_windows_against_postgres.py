"""Random window functions, frames and keys must give PostgreSQL's values, in memory and on disk."""

import math
import os
import random

import psycopg
import pytest
from typed_table import COLUMNS, rows_between

SEED = int(os.environ.get("TARN_SEED", "1"))
QUERIES = int(os.environ.get("TARN_QUERIES", "60"))

OFFSETS = {
    "k": ["0", "3", "200", "2147483647"],
    "big": ["2", "9223372036854775807"],
    "n": ["2.5", "400"],
    "wide": ["300000000000000000001.5"],
    "x": ["0.5", "11"],
    "odd": ["2", "'Infinity'::float8"],
    "d": ["interval '3 days'", "interval '1 month'"],
    "ts": ["interval '10 hours'", "interval '2 days'", "interval '1 month'"],
    "tz": ["interval '1 day'", "interval '24 hours'"],
}
AGGREGATES = ["count(*)", "count(s)", "sum(k)", "sum(big)", "sum(n)", "sum(wide)", "sum(x)", "sum(odd)"]
AGGREGATES += ["avg(n)", "avg(x)", "min(k)", "max(big)", "max(wide)", "min(s)", "max(s)", "min(odd)", "max(ts)"]
AGGREGATES += ["bool_and(flag)", "bool_or(flag)", "bit_and(k)", "bit_or(k)", "bit_xor(big)", "stddev(n)"]
AGGREGATES += ["stddev(x)", "var_pop(x)", "corr(x, k)", "covar_samp(x, k)", "regr_slope(x, k)"]
AGGREGATES += ["regr_intercept(x, k)", "sum(ts - d)"]
RANKS = ["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]
BY_PLACE = ["row_number()", "ntile(7)", "ntile(9000)", "lag(s)", "lead(n, 1500)", "lag(k, -2, 7)"]
BY_PLACE += ["lead(u, 0)"]
VALUES = ["first_value(s)", "last_value(n)", "nth_value(k, 3)", "nth_value(s, 1100)"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def frame(self, units, offsets):
        near, far = (self.random.choice(offsets) if offsets else None for _ in range(2))
        bounds = ["UNBOUNDED PRECEDING", f"{near} PRECEDING", "CURRENT ROW", f"{far} FOLLOWING", "UNBOUNDED FOLLOWING"]
        start = self.random.choice(range(4) if offsets else [0, 2])
        end = self.random.choice([end for end in (range(1, 5) if offsets else [2, 4]) if end >= start])
        if start == end and offsets:
            last = bounds[end].replace(near, far) if end == 1 else bounds[end].replace(far, near)
        else:
            last = bounds[end]
        exclusion = self.random.choice(["", "", "", " EXCLUDE CURRENT ROW", " EXCLUDE GROUP", " EXCLUDE TIES"])
        return f"{units} BETWEEN {bounds[start]} AND {last}{exclusion}"

    def call(self):
        pick = self.random.choice
        key = pick(list(COLUMNS))
        partition = pick(["", "", "PARTITION BY flag", "PARTITION BY s", "PARTITION BY i % 3, flag", "PARTITION BY u"])
        ties = f"{partition} ORDER BY {key} {pick(['', 'DESC', 'NULLS FIRST', 'DESC NULLS LAST'])}"
        rows = self.frame("ROWS", ["0", "2", "20", "1300"])
        aggregate = pick(AGGREGATES) + pick(["", "", "", " FILTER (WHERE k > 0)"])
        array = f"md5({pick(['array_agg(k)', 'string_agg(s, $$,$$)'])} {pick(['', 'FILTER (WHERE flag)'])}"
        return pick(
            [
                f"{pick(RANKS)} OVER ({ties})",
                f"{pick(BY_PLACE)} OVER ({ties}, i)",
                f"{pick(VALUES)} OVER ({ties}, i {rows})",
                f"{pick(VALUES)} OVER ({ties}, i {self.frame('RANGE', [])})",
                f"{array} OVER (PARTITION BY k ORDER BY {key}, i {rows})::text)",
                f"{aggregate} OVER ({pick([partition, ties])})",
                f"{aggregate} OVER ({ties}, i {rows})",
                f"{aggregate} OVER ({ties} {self.frame('GROUPS', ['0', '1', '40'])})",
                *[f"{aggregate} OVER ({ties} {self.frame('RANGE', OFFSETS.get(key, []))})"] * 3,
            ]
        )


def is_same(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9) or math.isnan(ours) and math.isnan(theirs)
    return ours == theirs


@pytest.mark.parametrize(("rows", "memory"), [(40, "1GB"), (2600, "1GB"), (2600, "100kB")])
def test_random_windows_give_the_values_of_postgres(db, postgres, rows, memory):
    for connection in (db, postgres):
        connection.execute(f"SET timezone = 'Europe/Paris'; CREATE TABLE t AS {rows_between(1, rows)}")
    db.execute(f"SET tarn.max_memory = '{memory}'")
    generator = Generator(f"{SEED} {rows} {memory}")
    for _ in range(QUERIES):
        query = f"SELECT i, {generator.call()} FROM t"
        ours, theirs = (dict(connection.execute(query).fetchall()) for connection in (db, postgres))
        differing = [(row, ours.get(row), value) for row, value in theirs.items() if not is_same(ours.get(row), value)]
        assert (len(ours), differing[:3]) == (rows, []), f"TARN_SEED={SEED}: {query}"


NESTED = "(VALUES (1, '{1,NULL}'::int[]), (2, NULL), (3, '{1,2}'), (4, '{NULL}'), (5, '{}')) t (i, a)"
SORTED = "(SELECT i FROM generate_series(1, 5) i ORDER BY i DESC) t"
WHOLE = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
DAYS = "generate_series(timestamp '2024-01-01', '2024-03-05', '1 day') d"


def outcome(connection, query):
    try:
        return connection.execute(query).fetchall()
    except psycopg.DataError as error:
        return error.sqlstate


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT sum(i) OVER ({WHOLE} EXCLUDE TIES), sum(i) OVER ({WHOLE} EXCLUDE CURRENT ROW) FROM {SORTED} ORDER BY i",
        f"SELECT count(*) OVER (ROWS 2 PRECEDING EXCLUDE GROUP), lag(i) OVER ({WHOLE} EXCLUDE TIES) FROM {SORTED}",
        f"SELECT sum(i) OVER (ROWS 2 PRECEDING EXCLUDE TIES) FROM {SORTED} ORDER BY i",
        f"SELECT first_value(random()) OVER () = last_value(random()) OVER () FROM {SORTED} WHERE i = 1",
        "SELECT var_pop(x) OVER () FROM (VALUES (1e200::float8), (-1e200)) t (x)",
        f"SELECT count(*) OVER (ORDER BY d RANGE interval '1 month -31 days' PRECEDING) FROM {DAYS}",
        f"SELECT count(*) OVER (ORDER BY d RANGE interval '-1 month 35 days' PRECEDING) FROM {DAYS} ORDER BY d",
        f"SELECT count(*) OVER (ORDER BY i::float8 RANGE 'NaN'::float8 PRECEDING) FROM {SORTED}",
        f"SELECT i FROM {NESTED} ORDER BY a NULLS FIRST",
        f"SELECT i FROM {NESTED} ORDER BY a DESC NULLS LAST LIMIT 4",
        f"SELECT DISTINCT ON (a) i FROM {NESTED} ORDER BY a NULLS FIRST",
        f"SELECT DISTINCT a FROM {NESTED} ORDER BY a NULLS FIRST",
        f"SELECT array_agg(i ORDER BY a NULLS FIRST) FROM {NESTED}",
        f"SELECT i, rank() OVER (ORDER BY (a, i) DESC NULLS LAST) FROM {NESTED} ORDER BY i",
    ],
)
def test_corners_of_frames_and_orders(db, postgres, query):
    assert outcome(db, query) == outcome(postgres, query)


@pytest.mark.tarn_only
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("lag(v) IGNORE NULLS OVER (ORDER BY i)", [None, None, 2, 2, 2, 5]),
        ("lag(v, 2, 0) IGNORE NULLS OVER (ORDER BY i)", [0, 0, 0, 0, 0, 2]),
        ("lead(v IGNORE NULLS) OVER (ORDER BY i)", [2, 5, 5, 5, None, None]),
        ("lead(v) RESPECT NULLS OVER (ORDER BY i)", [2, None, None, 5, None, None]),
        ("last_value(v IGNORE NULLS) OVER (ORDER BY i)", [None, 2, 2, 2, 5, 5]),
        (
            "first_value(v) IGNORE NULLS OVER (ORDER BY i ROWS 2 PRECEDING EXCLUDE CURRENT ROW)",
            [None, None, 2, 2, None, 5],
        ),
        ("nth_value(v, 2) IGNORE NULLS OVER (ORDER BY i DESC)", [2, 2, None, None, None, None]),
    ],
)
def test_ignore_nulls_counts_only_values(db, call, expected):
    rows = "(VALUES (1, NULL), (2, 2), (3, NULL), (4, NULL), (5, 5), (6, NULL)) t (i, v)"
    assert [value for (value,) in db.execute(f"SELECT {call} FROM {rows} ORDER BY i")] == expected


@pytest.mark.tarn_only
def test_ignore_nulls_is_refused_where_it_means_nothing(db):
    for call in ["sum(i) IGNORE NULLS OVER ()", "rank() IGNORE NULLS OVER ()", "abs(i IGNORE NULLS)"]:
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="IGNORE NULLS"):
            db.execute(f"SELECT {call} FROM generate_series(1, 3) i")
