"""The operators' shortcuts must give PostgreSQL's rows: top Ns, as-of joins, joins on OR, and groupings."""

import os
import random
import re

import psycopg
import pytest
from typed_table import COLUMNS, rows_between

SEED = int(os.environ.get("TARN_SEED", "1"))
QUERIES = int(os.environ.get("TARN_QUERIES", "80"))
KEYS = [*COLUMNS, "x::real", "-k", "right(s, 2)", "ARRAY[k % 2, k]", "ts - d", "i / 700"]


@pytest.fixture
def compare(db, postgres):
    """Both have `t` in several files, and a small `u`."""
    for connection in (db, postgres):
        connection.execute(f"CREATE TABLE u AS {rows_between(9000, 9150)}; CREATE TABLE t AS {rows_between(1, 40)}")
        for first in range(41, 4000, 700):
            connection.execute(f"INSERT INTO t {rows_between(first, first + 699)}")
    postgres.execute("ANALYZE")

    def compare_queries(new_query):
        generator = random.Random(SEED)
        for number in range(QUERIES):
            query = new_query(generator.choice)
            db.execute(f"SET tarn.max_memory = '{'1GB' if number % 4 else '300kB'}'")
            db.execute(f"SET tarn.column_cache = {'on' if number % 3 else 'off'}")
            assert db.execute(query).fetchall() == postgres.execute(query).fetchall(), f"TARN_SEED={SEED}: {query}"

    return compare_queries


def test_top_ns(compare):
    def query(pick):
        directions = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]
        keys = ", ".join(f"{pick(KEYS)} {pick(directions)}" for _ in range(pick([1, 1, 2, 3])))
        source = pick(
            [
                "t",
                "t WHERE flag",
                "t WHERE i % 100 = 7",
                "t WHERE k IN (SELECT k FROM u)",
                "(TABLE t UNION ALL TABLE u) v",
                "(SELECT * FROM t WHERE k NOT IN (SELECT k FROM u WHERE flag AND k < 0) UNION ALL TABLE u) v",
            ]
        )
        limit = f"LIMIT {pick([1, 3, 50, 900, 200000])} OFFSET {pick([0, 0, 2, 700])}"
        return f"SELECT i, s, n + 1 FROM {source} ORDER BY {keys}, i {limit}"

    compare(query)


def test_as_of_joins(compare):
    def query(pick):
        outer, history = pick([("u", "t"), ("u", "t"), ("(SELECT * FROM t WHERE i < 900)", "u")])
        key = pick(["k", "big", "n", "wide", "x", "odd", "d", "ts", "s"])
        same = pick(["", "h.flag = o.flag AND", "left(h.s, 18) = left(o.s, 18) AND", "h.i % 3 = o.i % 3 AND"])
        partners = f"FROM {history} h WHERE {same} h.{key} {pick(['<', '<=', '>', '>='])} o.{key}"
        partners += pick(["", "", "", " AND h.i % 2 <> o.i % 2"])
        nearest = f"SELECT h.i {partners} ORDER BY h.{key} {pick(['', 'DESC'])}, h.i {pick(['', 'DESC'])}"
        return pick(
            [
                f"SELECT i, ({nearest} LIMIT 1) FROM {outer} o ORDER BY 1",
                f"SELECT o.i, h.i FROM {outer} o LEFT JOIN LATERAL ({nearest} LIMIT 3) h ON true ORDER BY 1, 2",
                f"SELECT i, (SELECT {pick(['min', 'max'])}(h.{key}) {partners})::text FROM {outer} o ORDER BY 1",
            ]
        )

    compare(query)


def test_joins_on_any_of_several_keys(compare):
    def query(pick):
        terms = [f"t.{key} = u.{key}" for key in COLUMNS if key != "flag"]
        terms += ["t.k IN (u.k + 1, u.big)", "t.flag = u.flag AND t.d = u.d", "t.s IS NOT DISTINCT FROM u.s"]
        terms += ["t.k = u.k AND t.i % 2 = 0", "u.k <> 0 AND t.k = 100 / nullif(u.k, 0)"]
        condition = " OR ".join(pick(terms) for _ in range(pick([1, 2, 2, 3])))
        rows = pick(["u", "(SELECT * FROM u WHERE i % 30 = 0) u"])
        return pick(
            [
                f"SELECT count(*), sum(t.i * u.i) FROM t {pick(['', 'LEFT', 'RIGHT'])} JOIN {rows} ON {condition}",
                f"SELECT count(*), sum(i) FROM t WHERE {pick(['', 'NOT'])} EXISTS (SELECT FROM {rows} WHERE {condition})",
                f"SELECT count(*), sum(i) FROM {rows} WHERE {pick(['', 'NOT'])} EXISTS (SELECT FROM t WHERE {condition})",
            ]
        )

    compare(query)


@pytest.mark.parametrize(
    "key", ["{}", "{} * 7919 % 130000", "{} * 1000000007", "({} % 110000)::text", "nullif({} % 3, 0)"]
)
def test_large_tables_are_indexed_in_shards(db, postgres, key):
    last = 3 if "nullif" in key else 400000
    query = f"""SELECT count(*), count(b.i), sum(a.i % 1000 * b.i) FROM a LEFT JOIN b ON a.k = b.k
                WHERE a.i <= {last} OR a.i + b.i IS NULL"""
    for connection in (db, postgres):
        connection.execute(f"CREATE TABLE b AS SELECT i, {key.format('i')} k FROM generate_series(1::bigint, 150000) i")
        other = f"CASE WHEN i <= {last} THEN {key.format('i')} END"
        connection.execute(f"CREATE TABLE a AS SELECT i, {other} k FROM generate_series(1::bigint, 200000) i")
        connection.execute("ANALYZE")
    assert db.execute(query).fetchall() == postgres.execute(query).fetchall()


def test_several_distinct_counts(compare):
    def query(pick):
        values = [*COLUMNS, "(k, flag)", "(s, d)", "(x, odd)", "1", "CASE WHEN flag THEN s END"]
        filters = ["", "", "FILTER (WHERE flag)", "FILTER (WHERE k > 100)", "FILTER (WHERE k > 999)"]
        few = [pick(values), pick(values)]
        calls = [f"count(DISTINCT {pick(few)}) {pick(filters)}" for _ in range(pick([1, 2, 4]))]
        calls += pick([[], ["count(*)"], ["sum(n)", "max(s)"], ["count(DISTINCT 9 / k) FILTER (WHERE k <> 0)"]])
        calls += [f"{pick(['sum', 'avg'])}(DISTINCT {pick('ikn')}) {pick(filters)}" for _ in range(pick([0, 0, 1, 2]))]
        keys = pick(["()", "flag", "s, flag", "odd", "ARRAY[k % 2]"])
        rows = f"SELECT {', '.join(calls)} FROM {pick(['t', 'u', 'u WHERE i < 0'])} GROUP BY {keys}"
        return f"{rows} ORDER BY {', '.join(str(place + 1) for place in range(len(calls)))}"

    compare(query)


def test_groups_of_arrays_and_extremes_of_texts(compare):
    def query(pick):
        key = pick(["ARRAY[k, k % 3]", "ARRAY[d]", "(ARRAY[n, NULL, n])[1:i % 4]", "CASE WHEN flag THEN ARRAY[x] END"])
        text = pick(["s", "left(s, i::int % 6)", "repeat('z', i::int % 40) || lpad(i::text, 5, '0')", "s || i"])
        kept = pick(["", "FILTER (WHERE flag)", "FILTER (WHERE i < 0)"])
        calls = f'min(({text}) COLLATE "C") {kept}, max(({text}) COLLATE "C"), min(i), count(*)'
        return f"SELECT {pick([key, key, 'flag'])}, {calls} FROM t GROUP BY 1 ORDER BY min(i)"

    compare(lambda pick: f"SELECT g::text FROM ({query(pick)}) g")


def test_many_groups_of_texts_are_partitioned_before_they_are_grouped(db, postgres):
    texts = "nullif(repeat('x', i % 250000 % 19) || i * 7 % 250000, '0')"
    for connection in (db, postgres):
        connection.execute(f"CREATE TABLE w AS SELECT i, {texts} AS s FROM generate_series(1, 600000) i")
    for keys in ["s", "s, (i % 2)::text", "ARRAY[s]"]:
        groups = f"SELECT ({keys})::text AS key, count(*) AS n, sum(i::float8) AS total FROM w GROUP BY {keys}"
        query = f"SELECT count(*), sum(n * length(key)), sum(total * n), min(key), max(key) FROM ({groups}) g"
        assert db.execute(query).fetchall() == postgres.execute(query).fetchall()


def test_groups_by_the_columns_of_a_joined_row(compare):
    def query(pick):
        keys = ", ".join(
            ["u.s", *(pick(["u.u", "u.k", "u.x", "t.i / 50", "nullif(t.i / 9 % 3, 0)"]) for _ in range(2))]
        )
        join = f"t {pick(['', 'LEFT'])} JOIN u ON u.i = 8950 + t.i / {pick([3, 20])}"
        return f"SELECT {keys}, count(*), sum(t.i), max(t.s) FROM {join} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"

    compare(query)


@pytest.mark.parametrize("rest", ["FROM t GROUP BY ROLLUP (i)", ", count(DISTINCT i), count(DISTINCT g) FROM t"])
def test_each_aggregate_draws_its_own_random_values(db, rest):
    db.execute("CREATE TABLE t AS SELECT 1 AS i, 2 AS g")
    assert {row[0] for row in db.execute(f"SELECT min(random()) = max(random()) {rest}")} == {False}


def test_distinct_stops_at_its_limit(db):
    rows = db.execute("SELECT DISTINCT i % 7 FROM generate_series(1, 9000000) i LIMIT 4 OFFSET 3").fetchall()
    assert len(set(rows)) == 4
    unmatched = "FROM generate_series(1, 50000) a LEFT JOIN generate_series(1, 900000) b ON a = b"
    assert (None,) not in db.execute(f"SELECT DISTINCT b {unmatched} LIMIT 4500").fetchall()


def test_floats_and_long_decimals_are_rounded_a_column_at_a_time(compare):
    def query(pick):
        value = f"{pick(['x', 'x * 4', 'x * 1e8', 'i + 0.5::float8'])}"
        rounded = f"{pick(['round', 'trunc', 'floor', 'ceil'])}({pick(['-wide * 0.7', 'k / 8.0', 'n / -7'])})"
        return f"SELECT sum(i * ({value})::{pick(['int', 'bigint'])}::numeric), sum(i * {rounded}) FROM t"

    compare(query)


@pytest.mark.parametrize("tuned", ["on", "off"])
@pytest.mark.parametrize("key", ["ARRAY[nullif(i, 29000)]", "ROW(nullif(i, 29000), 1)"])
def test_a_top_n_keeps_values_with_a_null_inside(db, key, tuned):
    db.execute(f"SET tarn.tuned_operators = {tuned}")
    rows = db.execute(f"SELECT i FROM generate_series(1, 30000) i ORDER BY {key} DESC LIMIT 2")
    assert rows.fetchall() == [(29000,), (30000,)]


def test_arrays_from_a_small_table_sort_with_their_nulls_last(db):
    db.execute("CREATE TABLE l AS SELECT i, ARRAY[nullif(i, 0)] AS a FROM generate_series(0, 2) i")
    db.execute("CREATE TABLE f AS SELECT i % 3 AS i FROM generate_series(1, 300) i")
    assert db.execute("SELECT i FROM f JOIN l USING (i) ORDER BY a").fetchall()[::100] == [(1,), (2,), (0,)]


def test_sparse_keys_filter_a_column_of_a_wider_type(db):
    for table, step, rows, ty in [("w", 1, 3000, "numeric(30)"), ("a", 100, 30, "bigint"), ("f", 1, 20000, "bigint")]:
        keys = f"(i::bigint * {step} * 1000003)::{ty}"
        db.execute(f"CREATE TABLE {table} AS SELECT {keys} AS k FROM generate_series(1, {rows}) i")
    query = "SELECT count(x.k) FROM a LEFT JOIN (SELECT f.k FROM f JOIN w ON f.k = w.k) x USING (k)"
    assert db.execute(query).fetchall() == [(30,)]


def test_membership_in_any_position(compare):
    def query(pick):
        key = pick([*COLUMNS, "ARRAY[k % 5, k % 3]", "k + 1"])
        members = pick(["u", "u WHERE i < 0", f"u WHERE {key} IS NOT NULL", f"t WHERE i % 3 = 0 AND {key} IS NOT NULL"])
        test = f"{key} {pick(['', 'NOT'])} IN (SELECT {key} FROM {members})"
        return pick(
            [
                f"SELECT count(*), sum(i) FROM t WHERE {test}",
                f"SELECT count(*), sum(i) FROM t WHERE flag OR {test}",
                f"SELECT count(*), sum(i) FROM t WHERE i > 99 AND ({test}) IS NULL",
                f"SELECT i, {test}, CASE WHEN flag THEN {test} END FROM t ORDER BY i",
                f"SELECT {test}, sum(i), count(*) FILTER (WHERE {test}) FROM t GROUP BY 1 ORDER BY 1",
            ]
        )

    compare(query)


def test_a_failing_set_fails_only_a_row_that_seeks_in_it(db):
    db.execute("CREATE TABLE t AS SELECT i FROM generate_series(0, 9) i")
    test = "i NOT IN (SELECT 1 / i FROM t)"
    assert db.execute(f"SELECT i FROM t WHERE i % 2 = 5 AND {test}").fetchall() == []
    assert db.execute(f"SELECT max(CASE WHEN i > 9 THEN ({test})::int END) FROM t").fetchall() == [(None,)]
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute(f"SELECT i FROM t WHERE {test}")


def test_joins_and_extremes_of_arrays_and_other_wide_values(compare):
    def query(pick):
        key = pick(["ARRAY[{0}.k % 50, {0}.i % 3]", "ARRAY[{0}.s]", "ARRAY[{0}.x]", "{0}.x", "{0}.odd", "{0}.x::real"])
        pairs = f"t {pick(['', 'LEFT', 'FULL'])} JOIN u ON {key.format('t')} = {key.format('u')}"
        value = pick(["ARRAY[k, i]", "ARRAY[s]", "ts - d", "s::char(30)", "wide * 1.00000000000000000000000001"])
        extremes = f"min({value}), max({value}) FILTER (WHERE flag), bit_xor(k), bit_and(big), bit_or(k::smallint)"
        groups = pick(["i % 1", "flag", "i / 3"])
        return pick(
            [
                f"SELECT count(*), sum(t.i), sum(u.i) FROM {pairs}",
                f"SELECT {groups}, {extremes} FROM t GROUP BY 1 ORDER BY 1",
            ]
        )

    compare(query)


@pytest.mark.parametrize("value", ["wide", "x", "s", "ts - d"])
def test_the_extremes_of_a_joined_table_are_null_for_a_group_without_one(db, postgres, value):
    for connection in (db, postgres):
        connection.execute(f"CREATE TABLE d AS SELECT i, {value} AS v FROM ({rows_between(1, 5)}) r")
        connection.execute("CREATE TABLE f AS SELECT i / 30000 AS g, 1 + i % 5 AS k FROM generate_series(1, 40000) i")
    extremes = "max(v), min(v) FILTER (WHERE g = 0)"
    for partner in ["k", "k * (1 - g)"]:
        query = f"SELECT g, {extremes} FROM f LEFT JOIN d ON i = {partner} GROUP BY 1 ORDER BY 1"
        assert db.execute(query).fetchall() == postgres.execute(query).fetchall()


def test_distinct_aggregates_of_subqueries(compare):
    def query(pick):
        value = pick(
            ["k + (SELECT max(k) FROM u)", "(k IN (SELECT k FROM u))::int", "(k IN (SELECT 9 + k FROM u))::int"]
        )
        return f"SELECT {pick(['sum', 'array_agg', 'count'])}(DISTINCT {value}) FROM {pick(['t', 'u'])}"

    compare(query)


def test_statistics_of_pairs_far_from_zero(compare):
    def query(pick):
        name = pick(["corr", "covar_pop", "covar_samp", "regr_slope"])
        call = f"{name}(k + 1e7, i % 97 + 1e7) {pick(['', 'FILTER (WHERE flag)'])}"
        return f"SELECT round(({call})::numeric, 2) FROM t GROUP BY i % {pick([1, 7])} ORDER BY 1"

    compare(query)


def test_groups_by_more_keys_than_a_word_has_bits(db, postgres):
    keys = ", ".join(f"nullif((i + {place}) % {3 + place % 5}, 1)" for place in range(130))
    query = f"SELECT {keys}, count(*) FROM generate_series(1, 20000) i GROUP BY {keys} ORDER BY min(i)"
    assert db.execute(query).fetchall() == postgres.execute(query).fetchall()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT md5(i::text) FROM generate_series(1, 60000) i OFFSET 20000 LIMIT 30000",
        "SELECT md5(string_agg(i::text, ',')) FROM generate_series(1, 90000) i",
        "SELECT i % 2, array_agg(i) FROM generate_series(1, 50000) i GROUP BY 1 ORDER BY 1",
        "SELECT array_agg(n) FROM (SELECT count(*) n FROM t UNION ALL SELECT 7 UNION ALL SELECT min(i) FROM t) v",
        "SELECT i, generate_series(1, i) FROM (VALUES (30000), (2), (9000)) v (i)",
        "SELECT i, lag(i) OVER (), row_number() OVER () FROM generate_series(1, 50000) i",
        "SELECT array_agg(i) FROM (SELECT i, row_number() OVER () r FROM t) v WHERE r > 0",
        "WITH w AS MATERIALIZED (SELECT i FROM t ORDER BY -i) SELECT i + 1 FROM w WHERE i % 3 > 0",
        "SELECT i, i IN (SELECT i * 2 FROM t) FROM t WHERE i NOT IN (SELECT i * 3 FROM t)",
    ],
)
def test_listed_and_sorted_rows_keep_their_order(db, postgres, query):
    for connection in (db, postgres):
        connection.execute("CREATE TABLE t AS SELECT i FROM generate_series(1, 40000) i")
    assert db.execute(query).fetchall() == postgres.execute(query).fetchall()


def rows_of(db, step, query):
    plan = "\n".join(line for (line,) in db.execute(f"EXPLAIN ANALYZE {query}"))
    return int(re.search(rf"{step}.*?[ (]rows=(\d+)", plan)[1])


@pytest.mark.tarn_only
def test_the_shortcuts_are_taken(db):
    db.execute(
        "CREATE TABLE h AS SELECT i, i % 5 AS k, md5(i::text) AS s, sqrt(i) AS x FROM generate_series(1, 20000) i"
    )
    db.execute("CREATE TABLE o AS SELECT i * 100 AS i, md5(i::text) AS s, sqrt(i) AS x FROM generate_series(1, 200) i")
    nearest = "SELECT s FROM h WHERE k = o.i % 5 AND h.i <= o.i ORDER BY h.i DESC LIMIT 1"
    assert rows_of(db, "Join: Inner", f"SELECT ({nearest}) FROM o") == 200
    assert rows_of(db, "Scan: public.h", "SELECT * FROM h ORDER BY s LIMIT 5") == 5
    assert rows_of(db, "Scan: public.h", "SELECT DISTINCT s FROM h LIMIT 5") < 20000
    assert rows_of(db, "Scan: public.h", "SELECT count(*) FROM h JOIN o USING (s)") < 400
    assert rows_of(db, "Join: Inner", "SELECT count(*) FROM h JOIN o ON h.s = o.s OR h.i = o.i") == 400
    assert rows_of(db, "Scan: public.h", "SELECT count(*) FROM h JOIN o ON h.x = o.x") < 400
