"""Statements as large as tools write them, each with the value that it gives."""

TABLE = "CREATE TABLE t AS SELECT n, n % 100 AS k, 'x' || n AS s FROM generate_series(1, 100000) n"
WIDE = 2000


def large_statements() -> dict[str, tuple[str, int]]:
    count = "SELECT count(*) FROM t WHERE "
    joins = " ".join(f"JOIN t t{n} ON t{n}.n = t{n - 1}.n + 1" for n in range(1, 30))
    rows = ",".join(f"({n}, 'row {n}', {n}.5)" for n in range(20_000))
    columns = ", ".join(f"n + {n} AS c{n}" for n in range(WIDE))
    return {
        "`IN` of 50,000 numbers": (count + f"n IN ({','.join(str(2 * n) for n in range(1, 50_001))})", 50_000),
        "`IN` of 50,000 texts": (count + "s IN (" + ",".join(f"'x{2 * n}'" for n in range(1, 50_001)) + ")", 50_000),
        "5,000 `OR`s of one column": (count + " OR ".join(f"n = {3 * n}" for n in range(1, 5001)), 5000),
        "5,000 `OR`s of ranges": (
            count + " OR ".join(f"n BETWEEN {9 * n} AND {9 * n + 1}" for n in range(1, 5001)),
            10_000,
        ),
        "5,000 `OR`s of two columns": (
            count + " OR ".join(f"n = {n} OR s = 'x{50_000 + n}'" for n in range(1, 2501)),
            5000,
        ),
        "1,000 `OR`ed pairs": (count + " OR ".join(f"(n = {n} AND k = {n % 100})" for n in range(1, 1001)), 1000),
        "500 `UNION ALL`s": (
            "SELECT count(*) FROM ("
            + " UNION ALL ".join(f"SELECT n, s FROM t WHERE n = {n}" for n in range(1, 502))
            + ") u",
            501,
        ),
        "20,000 `VALUES` rows": (f"SELECT count(c) FROM (VALUES {rows}) v (a, b, c)", 20_000),
        "20,000 inserted rows": (
            f"CREATE TABLE v (a int, b text, c numeric(9, 1)); INSERT INTO v VALUES {rows}; SELECT count(*) FROM v",
            20_000,
        ),
        "A sum of 400 terms": (f"SELECT sum({' + '.join(['k'] * 400)}) FROM t WHERE n = 2", 800),
        "A join of 30 tables": (f"SELECT count(*) FROM t t0 {joins}", 100_000 - 29),
        "Creating 2,000 columns": (
            f"CREATE TABLE wide AS SELECT {columns} FROM t WHERE n <= 1000; SELECT count(*) FROM wide",
            1000,
        ),
        "Reading 2,000 columns": ("SELECT * FROM wide WHERE c0 = 7 ORDER BY c1", 7),
        "Updating 2,000 columns": ("UPDATE wide SET c5 = 0 WHERE c0 < 11; SELECT count(*) FROM wide WHERE c5 = 0", 10),
    }
