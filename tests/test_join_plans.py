"""The joins that the optimiser chooses: their keys, their order and their build sides."""

import re

import psycopg
import pytest
from conftest import address_of, running_tarn


@pytest.fixture
def db(tarn, warehouse):
    """With a password, without which there are no roles."""
    with (
        running_tarn(tarn, warehouse, TARN_PASSWORD="secret") as port,
        psycopg.connect(address_of(port), password="secret", autocommit=True) as connection,
    ):
        yield connection


def create(db, **tables):
    """Each has the columns `k`, which is unique, and `j`, which has ten values."""
    for table, rows in tables.items():
        db.execute(f"CREATE TABLE {table} AS SELECT i AS k, i % 10 AS j FROM generate_series(1, {rows}) i")


def plan(db, query):
    return [line for (line,) in db.execute(f"EXPLAIN {query}")]


def outline(db, query):
    """The hash joins' types and the tables, from the top down. A join's build side comes before its probe side."""
    found = (re.match(r"\s*(?:Scan: public\.|Join: )(\w+)", line) for line in plan(db, query))
    return " ".join(name[1] for name in found if name)


def test_an_equality_is_a_key_whatever_stands_beside_it(db):
    create(db, a=10, b=100, c=5000)
    for condition in [
        "a.j = b.j AND a.j = c.j AND a.k = b.k + 1 AND a.k = c.k - 1",
        "a.k IS NOT DISTINCT FROM b.k AND b.k IS NOT DISTINCT FROM c.k AND b.j = c.j AND a.j <= c.j",
        "(a.k = b.k AND b.j = 1 OR a.k = b.k AND a.j = 2) AND a.k + b.k = c.k",
    ]:
        names = outline(db, f"SELECT a.k, b.k, c.k FROM c, b, a WHERE {condition}").split()
        assert sorted(names) == ["Inner", "Inner", "a", "b", "c"], condition


def test_tables_that_equal_a_third_join_each_other(db):
    create(db, a=10, b=20, big=5000)
    assert outline(db, "SELECT count(*) FROM a JOIN big ON a.k = big.k JOIN b ON b.k = big.k") == "Inner Inner a b big"


def test_a_constant_crosses_keys_into_an_aggregate(db):
    create(db, a=100, b=100, c=100)
    lines = plan(
        db,
        """SELECT * FROM (SELECT * FROM a WHERE k = 77) a JOIN b USING (k)
        LEFT JOIN (SELECT k, count(*) FROM c GROUP BY k) c ON c.k IS NOT DISTINCT FROM b.k""",
    )
    assert sum("Scan: " in line and "77" in line for line in lines) == 3, lines


def test_left_semi_and_anti_joins_move_to_where_they_cost_least(db):
    create(db, few=5, other=2000, big=5000)
    for source, expected in {
        "big LEFT JOIN other ON other.k = big.k JOIN few ON few.k = big.k": "Left Inner few big other",
        "(SELECT big.k FROM big LEFT JOIN other USING (k)) b JOIN few USING (k)": "Left Inner few big other",
        "big LEFT JOIN other ON other.k = big.k JOIN few ON few.k = other.k": "Inner Inner few other big",
        "big JOIN few USING (j) WHERE EXISTS (SELECT FROM other WHERE k = few.k)": "Inner Semi few other big",
        "big JOIN few USING (j) WHERE NOT EXISTS (SELECT FROM other WHERE k = few.k)": "Inner Anti few other big",
    }.items():
        assert outline(db, f"SELECT count(*) FROM {source}") == expected, source


def test_outer_joins_are_regrouped_where_that_costs_less(db):
    create(db, few=5, some_=50, other=4000, big=5000)
    for source, expected in {
        "big LEFT JOIN some_ s ON s.k = big.j LEFT JOIN few ON few.k = s.j": "Right Right few some_ big",
        "few LEFT JOIN (other LEFT JOIN big ON big.k = other.j) ON few.k = other.k": "Left Left few other big",
        "big FULL JOIN some_ s ON s.k = big.j FULL JOIN few ON few.k = s.j": "Full Full few some_ big",
        "big FULL JOIN some_ s ON s.k = big.j LEFT JOIN few ON few.k = s.j": "Full Right few some_ big",
        # The rows that the first join pads would find a partner.
        "big LEFT JOIN some_ s ON s.k = big.j LEFT JOIN few ON few.k = coalesce(s.j, 1)": "Right few Right some_ big",
    }.items():
        assert outline(db, f"SELECT * FROM {source}") == expected, source


def test_a_left_join_to_groups_keeps_its_rows(db):
    create(db, a=100, b=150, big=5000)
    groups = "SELECT j, k / 1000 AS part, count(*) AS n FROM big GROUP BY 1, 2"
    joined = f"SELECT a.k + n AS k, n FROM a LEFT JOIN ({groups}) g ON g.j = a.j AND g.part = a.k"
    assert outline(db, f"SELECT sum(n) FROM ({joined}) x JOIN b USING (k)").endswith(" b")


def test_a_union_keeps_its_distinct_counts(db):
    create(db, a=100, b=150, big=5000)
    groups = "SELECT j, count(*) AS n FROM (SELECT j FROM big UNION ALL SELECT j FROM a) u GROUP BY j"
    assert outline(db, f"SELECT sum(n * b.j) FROM b JOIN ({groups}) g ON g.j = b.k") == "Inner big a b"


def test_samples_know_frequent_values_and_patterns_but_no_row_that_is_out_of_bounds(db):
    create(db, plain=60_000)
    db.execute(
        """CREATE TABLE skewed WITH ('write.delete.mode' = 'merge-on-read') AS
        SELECT i AS k, CASE WHEN i % 10 = 0 THEN 'rare ' || i ELSE 'usual' END AS tag FROM generate_series(1, 90000) i"""
    )

    def built(condition):
        return outline(db, f"SELECT count(*) FROM plain JOIN skewed USING (k) WHERE {condition}").split()[1]

    assert [built(f"tag {test}") for test in ["= 'usual'", "LIKE '%su%'", "= 'rare 10'"]] == [
        "plain",
        "plain",
        "skewed",
    ]
    assert built("tag NOT LIKE '%su%'") == "skewed"
    assert built("tag::int > 0") == "skewed"

    db.execute("SET tarn.max_scan_bytes = '1GB'")
    assert built("tag = 'usual'") == "skewed"
    db.execute("RESET tarn.max_scan_bytes")

    # A value that only hidden rows have gets the plan of one that no row has.
    db.execute("CREATE ROLE reader; GRANT SELECT ON plain, skewed TO reader")
    db.execute("ALTER TABLE skewed ENABLE ROW LEVEL SECURITY; CREATE POLICY visible ON skewed USING (tag <> 'usual')")
    db.execute("SET ROLE reader")
    usual, absent = (
        plan(db, f"SELECT count(*) FROM plain JOIN skewed USING (k) WHERE tag = '{tag}'") for tag in ["usual", "ususl"]
    )
    assert [line.replace("usual", "ususl") for line in usual] == absent
    db.execute("RESET ROLE")

    assert built("tag = 'usual'") == "plain"
    db.execute("DELETE FROM skewed WHERE k = 1")
    assert built("tag = 'usual'") == "skewed"


@pytest.mark.parametrize("join", ["a JOIN b ON", "a, b WHERE a.j > 1 AND"])
def test_a_subquery_of_one_side_is_a_key_and_pairs_no_rows(db, join):
    create(db, a=300, b=200, c=100)
    key = "coalesce((SELECT max(k) FROM c WHERE c.k = a.k), (SELECT min(k) FROM c WHERE c.j = a.j))"
    query = f"SELECT count(*), sum(b.k) FROM {join} b.k = {key} AND a.j > 1 AND a.k + b.k <> 4"
    assert not any("Nested loop" in line for line in plan(db, query)), plan(db, query)
    partners = [k if k <= 100 else k % 10 for k in range(3, 301) if k % 10 > 1]
    assert db.execute(query).fetchone() == (len(partners), sum(partners))
