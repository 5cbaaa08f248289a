"""EXPLAIN's tree, in both formats, and what it keeps from a role that may not see everything."""

import re

import psycopg
import pytest
from conftest import address_of, refused, running_tarn

SHOP = """
CREATE TABLE shop AS SELECT i AS id, 'city ' || i % 4 AS city FROM generate_series(1, 20) i;
CREATE TABLE sale AS
SELECT i AS id, i % 16 + 1 AS shop, (i % 100)::numeric(9, 2) AS amount, date '2025-01-01' + i % 90 AS day,
       'note ' || i AS "Note"
FROM generate_series(1, 1000) i
"""
REVENUE = """SELECT city, sum(amount * 2) AS revenue FROM sale s JOIN shop ON s.shop = shop.id
    WHERE day >= '2025-02-01' GROUP BY 1 ORDER BY revenue DESC"""
SHARED = "WITH big AS MATERIALIZED (SELECT shop, amount FROM sale WHERE amount > 90) "
COUNTDOWN = "WITH RECURSIVE down(n) AS (SELECT 5 UNION ALL SELECT n - 1 FROM down WHERE n > 1) SELECT n FROM down"
EACH_ROW = "SELECT (SELECT count(*) FROM sale WHERE shop = shop.id AND random() < 2) FROM shop"
QUERIES = [
    "SELECT 1",
    "VALUES (1, 'a'), (2, 'b')",
    "SELECT id FROM sale WHERE false",
    "SELECT count(*) FROM sale",
    REVENUE,
    "SELECT id FROM sale ORDER BY id DESC LIMIT 5 OFFSET 2",
    "SELECT id FROM sale LIMIT 7",
    "SELECT DISTINCT shop FROM sale",
    "SELECT DISTINCT ON (shop) id FROM sale ORDER BY shop, amount",
    "SELECT shop, avg(amount), stddev(amount), count(DISTINCT day) FROM sale GROUP BY 1 HAVING count(*) > 62",
    "SELECT count(DISTINCT day), count(DISTINCT shop) FROM sale",
    "SELECT string_agg(city, ',' ORDER BY id) FROM shop",
    "SELECT shop, day, grouping(day), count(*) FROM sale GROUP BY ROLLUP (shop, day)",
    "SELECT rank() OVER (PARTITION BY shop ORDER BY amount), sum(id) OVER (ORDER BY id ROWS 2 PRECEDING) FROM sale",
    "SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY shop ORDER BY id) AS n FROM sale) t WHERE n <= 2",
    "SELECT * FROM shop LEFT JOIN sale ON sale.shop = shop.id",
    "SELECT * FROM shop FULL JOIN sale ON sale.shop = shop.id AND amount > 98",
    "SELECT * FROM shop a JOIN shop b ON a.id < b.id",
    "SELECT * FROM shop WHERE EXISTS (SELECT FROM sale WHERE shop = shop.id)",
    "SELECT * FROM shop WHERE NOT EXISTS (SELECT FROM sale WHERE shop = shop.id)",
    "SELECT * FROM shop WHERE id NOT IN (SELECT shop FROM sale)",
    "SELECT id FROM sale WHERE amount > (SELECT avg(amount) FROM sale)",
    "SELECT id, (SELECT max(day) FROM sale) FROM shop",
    "SELECT count(*), sum(id) FROM (SELECT id FROM sale UNION ALL SELECT id FROM shop) t",
    "SELECT id FROM sale EXCEPT SELECT id FROM shop",
    "SELECT id, generate_series(1, id), unnest(ARRAY[city, 'x']) FROM shop",
    "SELECT id, n FROM shop, generate_series(1, id) n",
    """SELECT id, (SELECT max(amount) FROM sale WHERE shop < s.id), EXISTS (SELECT FROM sale WHERE shop > s.id + 9)
       FROM (SELECT id FROM shop ORDER BY city LIMIT 9) s""",
    SHARED + "SELECT * FROM big a JOIN big b USING (shop)",
    COUNTDOWN,
    """WITH RECURSIVE up AS (SELECT 1 AS k UNION SELECT id FROM up JOIN shop ON id = k * 2) SELECT * FROM up""",
]
INTERNAL = re.compile(r"#\d|@\d|Exec\b|__|Int(16|32|64)|Utf8|Decimal128|checked|cast\[|_key\(|\b(add|multiply)\(")


@pytest.fixture
def db(tarn, warehouse):
    with (
        running_tarn(tarn, warehouse, TARN_PASSWORD="pencil") as port,
        psycopg.connect(address_of(port), password="pencil", autocommit=True) as db,
    ):
        db.execute(SHOP)
        yield db


def lines(db, sql):
    return [line for (line,) in db.execute(f"EXPLAIN {sql}")]


def outline(db, sql):
    """Without figures and counters."""
    return [line for line in lines(db, f"(COSTS off) {sql}") if line.lstrip()[0].isupper()]


def report(db, options, sql):
    (((whole,),),) = db.execute(f"EXPLAIN (FORMAT JSON, {options}) {sql}").fetchall()
    return whole


def steps(step, depth=0):
    yield depth, step
    for own in step.get("Plans", []):
        yield from steps(own, depth + 1)


@pytest.mark.parametrize("tuned", ["on", "off"])
def test_a_plan_is_one_tree_in_the_users_names(db, tuned):
    db.execute(f"SET tarn.tuned_operators = {tuned}")
    assert [line.split(", join_filters")[0] for line in outline(db, REVENUE)] == [
        "Sort: revenue DESC",
        "  Aggregate: keys=[shop.city], values=[sum(s.amount * 2)]",
        "    Join: Inner, on=shop.id = s.shop",
        "      Scan: public.shop, columns=[id, city]",
        "      Scan: public.sale, alias=s, columns=[shop, amount], filter=day >= '2025-02-01'::date",
    ]


@pytest.mark.parametrize("tuned", ["on", "off"])
def test_every_step_has_its_figures_in_both_formats(db, tuned):
    db.execute(f"SET tarn.tuned_operators = {tuned}")
    for sql in QUERIES:
        for options in ["VERBOSE", "ANALYZE"]:
            text = [line for line in lines(db, f"({options}, SUMMARY off) {sql}") if line.lstrip()[0].isupper()]
            tree = list(steps(report(db, options, sql)["Plan"]))
            assert not INTERNAL.search("\n".join(text)), "\n".join(text)
            assert [(len(line) - len(line.lstrip())) // 2 for line in text] == [depth for depth, _ in tree], sql
            for line, (_, step) in zip(text, tree, strict=True):
                assert f"(estimated={step['Plan Rows']}" in line
                if step["Node Type"] != "WorkTable Scan":
                    is_measured = options == "ANALYZE"
                    assert ("Actual Rows" in step, "Actual Own Time" in step, "ms)" in line) == (is_measured,) * 3, line
        assert tree[0][1]["Actual Rows"] == db.execute(sql).rowcount, sql


def test_actual_rows_are_those_of_each_step(db):
    sql = "SELECT city, count(*) FROM shop LEFT JOIN sale ON sale.shop = shop.id GROUP BY 1 HAVING count(*) > 0"
    for tuned in ["on", "off"]:
        db.execute(f"SET tarn.tuned_operators = {tuned}")
        tree = [(step["Node Type"], step["Actual Rows"]) for _, step in steps(report(db, "ANALYZE", sql)["Plan"])]
        assert tree == [("Filter", 4), ("Aggregate", 4), ("Hash Join", 1004), ("Seq Scan", 20), ("Seq Scan", 1000)]
        limit = report(db, "ANALYZE", "SELECT id FROM sale ORDER BY id LIMIT 5 OFFSET 2")["Plan"]
        assert (limit["Actual Rows"], limit["Plans"][0]["Actual Rows"]) == (5, 7)


def test_printed_conditions_mean_what_was_written(db):
    for condition in [
        "id - (shop - 3) > 500 AND (shop < 3 OR amount * (id + 1) / 7 > 50)",
        "-(-id) % (shop * 2) = 1 OR NOT (shop = 2 OR day > '2025-02-01')",
        "(id > 5) IS NOT DISTINCT FROM (shop IN (1, 2, 3, 4, 5))",
        """"Note" LIKE 'n%1%2' OR "Note" || '''s' ~* '7''S$' OR upper("Note") NOT LIKE '%1_'""",
        "CASE WHEN shop > 8 THEN amount ELSE -1.5 END::float8 < 3 AND extract(month FROM day) <> 2",
        "date_trunc('week', day::timestamp) + interval '1 day' < '2025-02-01' AND (ARRAY[id, shop])[2] > 4",
    ]:
        printed = report(db, "COSTS off", f"SELECT id FROM sale WHERE {condition}")["Plan"]["Filter"]
        written, again = [db.execute(f"SELECT id FROM sale WHERE {own}").fetchall() for own in (condition, printed)]
        assert 0 < len(written) < 1000 and written == again, printed


def test_parts_are_in_their_place_once(db):
    shared = outline(db, SHARED + "SELECT * FROM big a JOIN big b USING (shop)")
    assert [line.split(",")[0] for line in shared] == [
        "Join: Inner",
        "  WITH query: big",
        "    Scan: public.sale",
        "  WITH query: big",
    ]
    assert "Sort: shop, amount" in outline(db, "SELECT DISTINCT ON (shop) id FROM sale ORDER BY shop, amount")
    recursion = "\n".join(outline(db, COUNTDOWN))
    assert "Recursion: down" in recursion and "Last round: down" in recursion and "n - 1" in recursion
    folded = "\n".join(lines(db, "ANALYZE SELECT id FROM shop WHERE id > (SELECT avg(shop) FROM sale)"))
    assert "Subquery: subquery_1" in folded and "Scan: public.sale" in folded


def test_only_a_subquery_that_runs_for_each_row_says_so(db):
    plan = "\n".join(lines(db, EACH_ROW))
    assert "Subquery for each row: subquery_1" in plan and "shop = shop.id" in plan
    db.execute("CREATE TABLE counted (n bigint PRIMARY KEY)")
    assert "Subquery for each row" in "".join(lines(db, f"INSERT INTO counted {EACH_ROW} ON CONFLICT DO NOTHING"))
    assert "first_of_runs=20" in "\n".join(lines(db, f"ANALYZE {EACH_ROW}"))
    assert not [sql for sql in QUERIES if "for each row" in "".join(lines(db, f"ANALYZE {sql}"))]


def test_analyze_tells_how_much_processor_time_was_serial(db):
    small = report(db, "ANALYZE", "SELECT 1")
    assert small["Serial CPU Time"] == small["CPU Time"] > 0
    large = report(db, "ANALYZE", "SELECT max(md5(i::text)) FROM generate_series(1, 300000) i")
    assert 0 < large["Serial CPU Time"] <= large["CPU Time"]
    assert re.fullmatch(
        r"CPU Time: [\d.]+ ms, of which serial: [\d.]+ ms \(100.0%\)", lines(db, "ANALYZE SELECT 1")[-3]
    )


def test_options_are_honoured_or_refused(db):
    assert db.execute(f"EXPLAIN (FORMAT JSON) {REVENUE}", prepare=True).description[0].type_display == "json"
    assert set(report(db, "ANALYZE off", REVENUE)) == {"Plan"}
    assert set(report(db, "COST, SUMMARY", REVENUE)) == {"Plan", "Cost", "Planning Time"}
    both = report(db, "ANALYZE, COST, TIMING off", REVENUE)
    assert both["Cost"]["Verdict"] == "admitted" and both["Cost"]["Bytes"] > 0 and "Execution Time" in both
    assert "Actual Rows" in both["Plan"] and "Actual Own Time" not in both["Plan"]
    scan = report(db, "ANALYZE", "SELECT id FROM sale WHERE id < 0")["Plan"]
    assert (scan["Schema"], scan["Relation Name"], scan["Files"]["Kept"]) == ("public", "sale", 0)
    assert report(db, "COSTS", "DELETE FROM sale WHERE id = 1")["Plan"]["Node Type"] == "ModifyTable"
    assert "output=[" in lines(db, f"VERBOSE {REVENUE}")[0]
    assert len(outline(db, "SELECT id FROM shop WHERE city = E'a\\nScan: b'")) == 1
    for options in ["FORMAT XML", "FORMAT", "BUFFERS", "WAL", "SETTINGS", "ANALYZE maybe", "COLOUR"]:
        refused(db, f"EXPLAIN ({options}) SELECT 1", "0A000", "the EXPLAIN option")
    refused(db, "EXPLAIN (TIMING) SELECT 1", "22023", "requires ANALYZE")


GRANTED = "GRANT ALL ON sale TO agent; "
LOOKUP = "(SELECT count(*) FROM secret WHERE word > 'NaCl' || sale.id AND random() < 2)"
JOINED = "SELECT city, max(amount) FROM sale JOIN shop ON shop = shop.id WHERE amount > 5 GROUP BY 1"


@pytest.mark.parametrize(
    ("rule", "sql"),
    [
        (GRANTED + "CREATE POLICY p ON sale USING (id > 271828)", JOINED),
        (GRANTED + "CREATE POLICY p ON sale USING (id > 271828)", "SELECT (SELECT max(id) FROM sale) FROM shop"),
        (GRANTED + "CREATE POLICY p ON sale USING (id > 271828)", SHARED + "SELECT * FROM big a, big b"),
        (GRANTED + f"CREATE POLICY p ON sale USING ({LOOKUP} > 0)", JOINED),
        (GRANTED + f"CREATE POLICY p ON sale WITH CHECK ({LOOKUP} > 0)", "INSERT INTO sale (id) SELECT id FROM shop"),
        (GRANTED + "CREATE MASKING POLICY m ON sale UPDATE amount = least(amount, 271828)", JOINED),
        (GRANTED + f"CREATE MASKING POLICY m ON sale UPDATE amount = {LOOKUP}", JOINED),
        ("CREATE VIEW few AS SELECT id FROM sale WHERE id > 271828; GRANT SELECT ON few TO agent", "TABLE few"),
        ("GRANT DELETE ON sale TO agent", "DELETE FROM sale"),
    ],
)
def test_nothing_hidden_shows_in_an_estimate_or_a_subquery(db, rule, sql):
    db.execute(f"CREATE ROLE agent; CREATE TABLE secret AS SELECT 'x' AS word; GRANT SELECT ON shop TO agent; {rule}")
    db.execute("SET ROLE agent")
    for options in ["", "VERBOSE", "(FORMAT JSON, VERBOSE)"]:
        told = str(lines(db, f"{options} {sql}"))
        assert not re.search("estimated=|Plan Rows|271828|NaCl|secret", told) and "Estimates are left out" in told, told
    assert "Scan" not in str(report(db, "COST", sql).get("Plan"))
    assert "estimated=20" in lines(db, "TABLE shop")[0]


def test_a_mask_that_is_not_used_shows_in_no_subquery(db):
    db.execute(f"""CREATE ROLE agent; {GRANTED} CREATE TABLE secret AS SELECT 1 AS k, 'x' AS word;
        CREATE MASKING POLICY looked_up ON sale UPDATE day = (SELECT current_date FROM secret WHERE k = id AND word < 'NaCl');
        CREATE MASKING POLICY m ON sale UPDATE "Note" = md5('NaCl' || "Note");
        SET ROLE agent""")
    for sql in [
        "SELECT (SELECT count(*) FROM sale b WHERE b.id < a.shop AND random() < 2) FROM sale a WHERE id < 3",
        SHARED + "SELECT * FROM big a, big b",
        """SELECT (SELECT max("Note") FROM sale), rank() OVER (ORDER BY "Note") FROM sale""",
    ]:
        for options in ["VERBOSE", "ANALYZE VERBOSE", "(ANALYZE, VERBOSE, FORMAT JSON)"]:
            assert "NaCl" not in str(lines(db, f"{options} {sql}"))
