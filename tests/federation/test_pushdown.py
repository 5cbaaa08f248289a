"""Whatever a remote is asked to do, the answer is that of a tarn table which was given the same values."""

import random
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import psycopg
import pytest
from remotes import PRODUCTS, connect, failure, plan, rows, serving, start_remote

ROWS = 60
TEXTS = ["a", "A", "a ", "a\t", "", " ", "b", "B", "é", "e", "ß", "ss", "it's", "a\\b", "a%", "a_b!", "\\'; --"]
WIDE_TEXTS = [*TEXTS, "😀", "😁", "\uffee", "x" * 80 + "1", "x" * 80 + "2"]
LONG_TEXTS = ["a", "A", "a ", "y" * 3000 + "1", "y" * 3000 + "2"]
PATTERNS = ["a%", "_", "%\\%", "a\\\\b", "a\\_b!", "%s%s%", "a_", "%'%"]
DATES = ["2024-02-29", "2024-03-01", "1000-01-01", "9999-12-31"]
TIMESTAMPS = ["2024-03-10 02:30:00", "2024-03-10 02:30:00.000001", "1900-01-01 00:00:00", "2024-03-11 00:00:00"]
INSTANTS = ["2024-03-10 06:59:59.5", "2024-03-10 07:00:00", "2024-11-03 05:30:00", "2024-11-03 06:30:00"]
NEARBY_TIMES = ["2024-03-10 02:30:00.5", "2024-11-03 01:30:00", "1960-01-01", "2100-01-01", "0044-03-15 BC"]
UUIDS = ["00000000-0000-0000-0000-000000000001", "f0000000-0000-1000-8000-000000000000"]
SPECIAL_FLOATS = ["NaN", "Infinity", "-Infinity", "-0"]
FLOATS = ["0", "0.1", "-1.5", "16777216", "1.2345678e20"]
DECIMALS = ["0", "0.10", "-1.55", "9999999999.99"]


def quoted(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


@dataclass
class Column:
    """A value is its text, or a pair of the remote's SQL for it and its text in tarn."""

    name: str
    remote_type: str
    type: str
    values: list
    probes: tuple = ()
    is_compared: bool = True

    def cells(self):
        pairs = [value if isinstance(value, tuple) else (quoted(value), value) for value in [*self.values, None]]
        cells = (pairs * ROWS)[:ROWS]
        random.Random(self.name).shuffle(cells)
        return cells

    def constants(self):
        return [*sorted({quoted(text) for _, text in self.cells() if text is not None}), *self.probes]


def texts(name, remote_type, type="text", values=WIDE_TEXTS):
    return Column(name, remote_type, type, values, ("'😀'", "'unheard of'"))


def times(name, remote_type, type, values):
    typed = ["timestamp '2024-02-29 12:00'", "timestamptz '2024-03-10 07:00+00'", "date '2024-03-11'"]
    return Column(name, remote_type, type, values, (*map(quoted, NEARBY_TIMES), *typed))


def numbers(name, remote_type, type, values):
    return Column(
        name, remote_type, type, values, ("0.101", "-1", "24", "0.995", "300", "18446744073709551615", "0.1::float8")
    )


IN_UTC = [(quoted(text), f"{text}+00") for text in INSTANTS]
NO_DATES = [(quoted(text), None) for text in ["0000-00-00", "2024-00-10", "2024-02-00", "2023-02-31", "0000-01-01"]]
COLUMNS = {
    "postgres": [
        texts("icu", 'text COLLATE "en-x-icu"'),
        texts("folded", "varchar(100) COLLATE folding", "varchar(100)"),
        texts("padded", "char(8)", "char(8)", TEXTS),
        texts("mood", "mood", values=["sad", "ok", "Happy"]),
        texts('Odd "name\\', "label"),
        numbers("small", "smallint", "smallint", ["-32768", "0", "24", "32767"]),
        numbers("big", "bigint", "bigint", ["-9223372036854775808", "1", "9223372036854775807"]),
        numbers("money", "numeric(12,2)", "numeric(12,2)", DECIMALS),
        numbers("bare", "numeric", "numeric", [*DECIMALS, "0.000000000000000001"]),
        numbers("single", "real", "real", FLOATS + SPECIAL_FLOATS),
        numbers("double", "float8", "float8", [*FLOATS, *SPECIAL_FLOATS, "0.30000000000000004"]),
        Column("flag", "boolean", "boolean", ["true", "false"]),
        times("day", "date", "date", [*DATES, "0044-03-15 BC"]),
        times("local", "timestamp", "timestamp", TIMESTAMPS),
        times("instant", "timestamptz", "timestamptz", [*(f"{at}+00" for at in INSTANTS), "1800-01-01 00:00+00"]),
        Column("clock", "time(6)", "time", ["00:00", "12:30:00.25", "24:00"]),
        Column("span", "interval", "interval", ["1 mon -2 days", "31 days", "-00:00:01.5"], is_compared=False),
        Column("bytes", "bytea", "bytea", ["\\x", "\\x00", "\\x5c27ff"]),
        Column("uuid", "uuid", "uuid", UUIDS),
        Column("document", "jsonb", "jsonb", ['{"a": [1, "é"]}', "null"], is_compared=False),
        Column("list", "text[]", "text[]", ["{}", '{a,NULL,"b c"}', "{A}"], is_compared=False),
    ],
    "mariadb": [
        texts("general", "varchar(100) COLLATE utf8mb4_general_ci"),
        texts("unicode", "varchar(100) COLLATE utf8mb4_unicode_ci"),
        texts("bin", "varchar(100) COLLATE utf8mb4_bin"),
        texts("latin", "varchar(20) CHARACTER SET latin1", values=TEXTS),
        texts("padded", "char(8)", values=[(quoted(text), text.rstrip(" ")) for text in TEXTS]),
        texts("long", "text", values=LONG_TEXTS),
        texts("mood", "enum('sad','ok','Happy','1')", values=["sad", "ok", "Happy", "1"]),
        texts('Odd `"name\\', "varchar(100)"),
        numbers("tiny", "tinyint(1)", "smallint", ["-128", "0", "1", "24"]),
        numbers("filled", "int(6) unsigned zerofill", "bigint", ["0", "24", "4294967295"]),
        numbers("big", "bigint", "bigint", ["-9223372036854775808", "9223372036854775806", "9223372036854775807"]),
        numbers("huge", "bigint unsigned", "numeric(20,0)", ["0", "18446744073709551614", "18446744073709551615"]),
        numbers("year", "year", "smallint", ["1999", "2024"]),
        numbers("bits", "bit(64)", "numeric(20,0)", [(text, text) for text in ["0", "24", "18446744073709551615"]]),
        numbers("money", "decimal(12,2)", "numeric(12,2)", DECIMALS),
        numbers("fine", "decimal(65,30)", "numeric(38,30)", ["0.1", "1." + "0" * 29 + "1", "1"]),
        numbers("single", "float", "real", FLOATS),
        numbers("double", "double", "float8", [*FLOATS, "0.30000000000000004"]),
        numbers("rounded", "float(8,2)", "real", ["0.1", "1.01"]),
        Column("flag", "bit(1)", "boolean", [("1", "true"), ("0", "false")]),
        times("day", "date", "date", DATES + NO_DATES),
        times("local", "datetime(6)", "timestamp", TIMESTAMPS + NO_DATES),
        times("second", "datetime", "timestamp", ["2024-03-10 02:30:00", "2024-03-10 02:30:01"]),
        times("instant", "timestamp(6) NULL", "timestamptz", IN_UTC + NO_DATES[:1]),
        Column("clock", "time(6)", "time", ["00:00:00", "12:30:00", "12:30:00.25", "23:59:59"]),
        Column("coarse", "time", "time", ["12:30:00", "12:30:01"], ("'12:30:00.4'", "'12:30:00.6'", "'24:00'")),
        Column(
            "bytes", "varbinary(8)", "bytea", [(f"X'{own}'", f"\\x{own}") for own in ["", "00", "61", "6120", "ff"]]
        ),
        Column("uuid", "uuid", "uuid", UUIDS, is_compared=False),
    ],
}
COLUMNS["mysql"] = [
    *(own for own in COLUMNS["mariadb"] if own.name != "uuid"),
    texts("unpadded", "varchar(100) COLLATE utf8mb4_0900_ai_ci"),
]
SETUP = """CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'Happy');
    CREATE DOMAIN word AS text COLLATE "en-x-icu";
    CREATE DOMAIN label AS word"""
TABLE = "Sam'ple\"`s"


def named(name, quote='"'):
    return quote + name.replace(quote, quote * 2) + quote


def definition(table, columns, quote, side):
    """Side 0 is the remote's, and 1 is tarn's."""
    types = ", ".join(f"{named(own.name, quote)} {own.type if side else own.remote_type}" for own in columns)
    cells = [[quoted(text) if side else sql for sql, text in own.cells()] for own in columns]
    values = ", ".join(f"({id}, {', '.join(row)})" for id, row in enumerate(zip(*cells, strict=True)))
    return f"CREATE TABLE {table} (id int PRIMARY KEY, {types}); INSERT INTO {table} VALUES {values};"


@dataclass
class Twins:
    db: psycopg.Connection
    remote: object

    @property
    def table(self):
        return f"{self.remote.product}.{self.remote.schema}.{named(TABLE)}"

    def answer(self, sql):
        try:
            result = self.db.execute(sql).pgresult
        except psycopg.DataError as error:
            return error.sqlstate
        fields = range(result.nfields)
        return [[(result.ftype(at), result.get_value(row, at)) for at in fields] for row in range(result.ntuples)]

    def compare(self, *queries):
        for query in queries:
            expected = self.answer(query.replace("$t", self.remote.product))
            assert self.answer(query.replace("$t", self.table)) == expected, query

    def remote_sql(self, query):
        lines = plan(self.db, "(COSTS off) " + query.replace("$t", self.table))
        return lines.partition("Remote scan: ")[2].partition("query=SELECT")[2]


@pytest.fixture(scope="module")
def remotes(tarn, tmp_path_factory):
    """Gives a product's twins. Its server starts when it is first asked for."""
    folder = tmp_path_factory.mktemp
    with ExitStack() as servers, serving(tarn, folder("warehouse")) as port, connect(port) as db:

        @cache
        def twins(product):
            # A debug build is slow at SCRAM, and every query logs in.
            remote = servers.enter_context(start_remote(product, folder(product), login="trust"))
            setup, quote = (f"{SETUP};", '"') if product == "postgres" else ("", "`")
            columns, table = COLUMNS[product], named(TABLE, quote)
            indexed = [named(own.name, quote) for own in columns if own.name != "long"]
            indexes = [f"CREATE INDEX i{number} ON {table} ({name});" for number, name in enumerate(indexed)]
            remote.run(setup + definition(table, columns, quote, 0) + "".join(indexes))
            db.execute("SET TimeZone = UTC;" + definition(product, columns, '"', 1))
            db.execute(f"ATTACH '{remote.url()}' AS {product}; SET TimeZone = 'America/New_York'")
            return Twins(db, remote)

        yield twins


@pytest.fixture(params=PRODUCTS)
def twins(request, remotes):
    return remotes(request.param)


@pytest.fixture(params=["mariadb", "mysql"])
def mysql_twins(request, remotes):
    return remotes(request.param)


def is_plain(sql):
    """Whether its constants are sure to be sent."""
    return not any(word in sql for word in ["timestamp", "date '", "BC", "float8"])


def selections(conditions):
    """One query for the rows that pass each condition."""
    each = (f"SELECT {number}, id FROM $t WHERE {condition}" for number, condition in enumerate(conditions))
    return " UNION ALL ".join(each) + " ORDER BY 1, 2"


@pytest.mark.parametrize(
    ("product", "column"),
    [pytest.param(product, own, id=f"{product}-{own.name}") for product in PRODUCTS for own in COLUMNS[product]],
)
def test_a_column_gives_our_answers(remotes, product, column):
    twins, c, constants = remotes(product), named(column.name), column.constants()
    chance = random.Random(column.name)
    # Each of these is a column of one remote aggregate, which is far quicker than a query for each.
    tests = [f"{c} {operator} {constant}" for constant in constants for operator in ["=", "<"]]
    tests += [f"{c} IS NULL", f"{c} IS DISTINCT FROM {constants[0]}", f"({c} = {constants[0]}) IS NOT FALSE"]
    if column.type.startswith(("text", "varchar", "char")) and column.is_compared:
        tests += [f"{c} {verb} {quoted(pattern)}" for pattern in PATTERNS for verb in ["LIKE", "NOT LIKE"]]
    # A remote may compare a list's items in another way than `=` does. A short list would be sent as ORs.
    plain = [constant for constant in constants if is_plain(constant)]
    lists = [", ".join((plain * 4)[start : start + 4]) for start in range(len(plain))]
    tests += [f"{c} {verb} ({items})" for items in lists[:8] for verb in ["IN", "NOT IN"]]
    pushed = [test for test in tests if is_plain(test)]
    for group in [pushed, [test for test in tests if test not in pushed]]:
        twins.compare(f"SELECT count(*) {''.join(f', sum(id) FILTER (WHERE {test})' for test in group)} FROM $t")

    some = [chance.choice(constants) for _ in range(5)]
    filters = [f"{c} = {some[0]}", f"{c} >= {some[1]}", f"NOT ({c} <= {some[2]} OR id = 7)"]
    filters += [f"{c} IN ({', '.join(some)})", f"{c} NOT IN ({', '.join(some)})"]
    filters += [f"{c} IN ({', '.join(own)})" for own in [plain, plain[::2] + plain[:1] * 3] if own]
    # MariaDB fits a constant to the column's type to use an index, which only a WHERE does.
    operators = ["= {}", "< {}", "> {}", "<> {}", "IS NOT DISTINCT FROM {}"] if product != "postgres" else ["= {}"]
    filters += [f"{c} {operator.format(probe)}" for probe in column.probes for operator in operators]
    twins.compare(
        f"SELECT {c} FROM $t ORDER BY id",
        selections(filters),
        f"SELECT {c}, count(*), count({c}), min(id) FROM $t GROUP BY 1 ORDER BY 4",
        f"SELECT id FROM $t ORDER BY {c}, id LIMIT 25",
        f"SELECT id FROM $t ORDER BY {c} DESC, id DESC LIMIT 30 OFFSET 3",
        f"SELECT count(DISTINCT {c}), count(DISTINCT id) FROM $t",
    )
    if column.type not in ["boolean", "jsonb"]:
        twins.compare(f"SELECT min({c}), max({c}) FROM $t")
    if column.type.startswith(("smallint", "bigint", "numeric")):
        twins.compare(f"SELECT sum({c}), avg({c}) FROM $t")
    stored = quoted(next(text for _, text in column.cells() if text and "BC" not in text))
    assert ("WHERE" in twins.remote_sql(f"SELECT id FROM $t WHERE {c} = {stored}")) == column.is_compared


def test_the_work_goes_to_the_remote(twins):
    assert (
        twins.remote_sql("SELECT id FROM $t WHERE money > 0 LIMIT 3").replace("`", '"').endswith('"money" > 0) LIMIT 3')
    )
    assert "money" not in twins.remote_sql("SELECT id FROM $t")
    grouped = twins.remote_sql(
        "SELECT mood, avg(money), count(*) FILTER (WHERE flag) FROM $t GROUP BY 1 ORDER BY 1 LIMIT 2"
    )
    assert all(part in grouped for part in ["sum(", "count(CASE", "GROUP BY", "ORDER BY", "LIMIT 2"])
    assert "LIKE" in twins.remote_sql("SELECT id FROM $t WHERE mood LIKE '%a%d%'")
    analysis = plan(twins.db, f"ANALYZE SELECT count(*) FROM {twins.table} WHERE id > 3")
    assert "count(" in analysis and " rows=1 " in analysis


def test_what_stays_here_comes_before_a_limit_or_an_aggregate(twins):
    partly = "FROM $t WHERE id > 5 AND upper(mood) = 'OK'"
    assert "WHERE" in (sql := twins.remote_sql(f"SELECT id {partly} LIMIT 2")) and "LIMIT" not in sql
    assert "sum(" not in twins.remote_sql("SELECT sum(double) FROM $t")
    twins.compare(f"SELECT id {partly} ORDER BY id LIMIT 2", f"SELECT count(*), sum(money) {partly}")


def test_queries_of_every_shape(twins):
    twins.compare(
        "SELECT * FROM $t ORDER BY id",
        "SELECT count(*), sum(money), max(mood) FROM $t WHERE id < 0",
        "SELECT mood, count(*) FROM $t WHERE id < 0 GROUP BY 1",
        "SELECT 1 FROM (SELECT max(id) FROM $t) one",
        "SELECT count(*) FROM (SELECT DISTINCT mood, flag FROM $t) pairs",
        "SELECT count(*), max(id) FROM (SELECT id FROM $t ORDER BY id LIMIT 5) first WHERE id > 1",
        "SELECT count(*) FROM (SELECT 1 FROM $t LIMIT 7) some_rows",
        "SELECT id FROM (SELECT id FROM $t ORDER BY id LIMIT 9) first ORDER BY id DESC LIMIT 2",
        "SELECT mood, sum(id) FROM $t GROUP BY 1 HAVING sum(id) > 400 ORDER BY 2 DESC, 1 LIMIT 2",
        "SELECT mood, count(*) AS count FROM $t GROUP BY 1 ORDER BY max(id) DESC LIMIT 2",
        "SELECT mood, flag, count(*) FROM $t GROUP BY ROLLUP (1, 2) ORDER BY 1, 2, 3",
        "SELECT 1, count(*) FROM $t GROUP BY 1",
        "SELECT instant::date, count(*) FROM $t GROUP BY 1 ORDER BY 1",
        "SELECT id FROM $t ORDER BY day NULLS FIRST, money DESC NULLS LAST, id LIMIT 40",
        selections(["flag", "NOT flag", "flag IS NOT TRUE", "id > money", "mood < padded", "local > instant"]),
        selections(["id NOT IN (1, NULL)", "id IN (1, NULL)", "id BETWEEN 3 AND 5.5", "mood ILIKE 'h%'"]),
        selections([f"mood IN ({', '.join(quoted('O' + 'K' * n) for n in range(300))}, 'sad')"]),
        selections([f"mood NOT IN ({', '.join(quoted(str(n)) for n in range(1100))}, 'OK', 'sad ')"]),
        "SELECT a.id, b.id FROM $t a LEFT JOIN $t b ON a.padded = b.padded AND b.id < 9 ORDER BY 1, 2",
        f"SELECT a.id, b.id FROM $t a JOIN {twins.remote.product} b USING (mood, day) ORDER BY 1, 2",
        "SELECT id FROM $t WHERE id NOT IN (SELECT id + 1 FROM $t WHERE flag) ORDER BY 1",
        "SELECT id, (SELECT max(id) FROM $t b WHERE b.id < a.id AND b.mood > a.mood) FROM $t a WHERE id < 9 ORDER BY 1",
        "WITH own AS (SELECT id, mood FROM $t) SELECT count(*) FROM own a, own b WHERE a.mood = b.mood AND a.id < 20",
        "SELECT id, rank() OVER (ORDER BY mood) FROM $t ORDER BY id LIMIT 9",
    )


def test_mysqls_columns_of_one_kind_compare_with_each_other(mysql_twins):
    pairs = [("clock", "coarse"), ("local", "second"), ("general", "latin"), ("big", "huge"), ("year", "filled")]
    operators = ["=", "<", "IS NOT DISTINCT FROM"]
    mysql_twins.compare(selections(f'"{left}" {operator} "{right}"' for left, right in pairs for operator in operators))


def test_parameters_are_pushed_and_stay_values(twins):
    for text in ["it's", "\\'; --", "' OR ''='"]:
        found = rows(twins.db, f"SELECT id FROM {twins.table} WHERE padded = %s ORDER BY 1", [text])
        assert found == rows(twins.db, f"SELECT id FROM {twins.remote.product} WHERE padded = %s ORDER BY 1", [text])
        assert bool(found) == (text in TEXTS)


@pytest.mark.parametrize("mark", ["(SELECT max(id) FROM {})", "coalesce((SELECT max(id) FROM {}), 0)"])
def test_a_watermark_is_pushed(twins, mark):
    local = f"{twins.remote.product} WHERE id < 8"
    query = f"SELECT id FROM {twins.table} WHERE id > {mark.format(local)}"
    sent = [line for (line,) in rows(twins.db, f"EXPLAIN ANALYZE {query}") if "Remote scan" in line]
    assert len(sent) == 1 and "WHERE" in sent[0] and "> 7" in sent[0], sent
    assert min(rows(twins.db, query)) == (8,)


def test_the_off_switch_keeps_the_work_here(twins):
    query = "SELECT mood, count(*) FROM $t WHERE id > 5 GROUP BY 1 ORDER BY 1 LIMIT 2"
    with twins.db.transaction():
        twins.db.execute("SET LOCAL tarn.pruning = off")
        assert twins.remote_sql(query).endswith(" t")
        twins.compare(query)


def test_two_remotes_join_each_other(remotes):
    postgres, mysql = remotes("postgres"), remotes("mariadb")
    query = "SELECT count(*), sum(a.id * b.id) FROM {} a JOIN {} b ON a.icu = b.general"
    expected = rows(mysql.db, query.format("postgres", "mariadb"))
    assert rows(mysql.db, query.format(postgres.table, mysql.table)) == expected and expected[0][0] > ROWS


def test_a_column_that_cannot_be_read_fails_only_when_it_is_used(twins):
    twins.remote.run("CREATE TABLE places (id int, spot point); INSERT INTO places VALUES (1, point(1, 2))")
    table = twins.table.replace(named(TABLE), "places")
    assert rows(twins.db, f"SELECT id FROM (SELECT * FROM {table}) every_column") == [(1,)]
    for query in [f"SELECT * FROM {table}", f"SELECT id FROM {table} WHERE spot IS NULL"]:
        error = failure(twins.db, query)
        assert error.sqlstate == "0A000" and 'column "spot"' in str(error) and "point" in str(error)


@pytest.mark.parametrize(
    ("product", "type", "value"),
    [
        ("postgres", "numeric", "NaN"),
        ("postgres", "numeric", "1e-19"),
        ("postgres", "numeric(50,0)", "1e40"),
        ("postgres", "timestamptz", "infinity"),
        ("postgres", "int[]", "{{1},{2}}"),
        ("mariadb", "time", "-01:00:00"),
        ("mariadb", "time", "100:00:00"),
        ("mariadb", "decimal(65,30)", "123456789"),
        ("mysql", "time", "-01:00:00"),
        ("mysql", "time", "100:00:00"),
        ("mysql", "decimal(65,30)", "123456789"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(remotes, product, type, value):
    twins = remotes(product)
    twins.remote.run(f"DROP TABLE IF EXISTS odd; CREATE TABLE odd (id int, v {type})")
    twins.remote.run(f"INSERT INTO odd VALUES (1, '{value}'), (2, NULL)")
    table = twins.table.replace(named(TABLE), "odd")
    assert 'column "v" of ' in str(failure(twins.db, f"SELECT v FROM {table}"))
    assert "cannot hold" in str(failure(twins.db, f"SELECT max(v) FROM {table}"))
    assert rows(twins.db, f"SELECT v FROM {table} WHERE id = 2") == [(None,)]


def test_a_zero_date_that_mysql_calls_null_in_filters_alone_is_null_everywhere(mysql_twins):
    twins = mysql_twins
    twins.remote.run("CREATE TABLE zeros (Day date NOT NULL); INSERT INTO zeros VALUES ('0000-00-00'), ('2024-01-01')")
    counts = f"SELECT count(*), count(day) FROM {twins.remote.product}.shop.zeros"
    filters = ["", "WHERE day IS NULL", "WHERE day IS NOT NULL", "WHERE day < '2030-01-01'"]
    assert [rows(twins.db, f"{counts} {own}")[0] for own in filters] == [(2, 1), (1, 0), (1, 1), (1, 1)]


def test_a_quotient_in_a_mysql_view_has_the_digits_that_it_shows(mysql_twins):
    twins = mysql_twins
    twins.remote.run(f"CREATE VIEW thirds AS SELECT id / 3 AS third FROM {named(TABLE, '`')} WHERE id IN (1, 4, 7)")
    total = f"SELECT sum(third)::text FROM {twins.remote.product}.shop.thirds WHERE third <= 2.3333"
    assert rows(twins.db, total) == [("3.9999",)]


def test_text_in_another_encoding_is_compared_here(remotes):
    twins = remotes("postgres")
    twins.remote.run("CREATE DATABASE western TEMPLATE template0 ENCODING 'WIN1252'")
    twins.remote.run("CREATE TABLE words AS SELECT unnest(ARRAY['€', 'é']) AS word", "western")
    twins.db.execute(f"ATTACH '{twins.remote.url().replace('/shop', '/western')}' AS western")
    assert rows(twins.db, "SELECT max(word) FROM western.public.words WHERE word < '😀'") == [("€",)]
