"""A table with a column of each ordered type, whose values tie often and are sometimes NULL."""

COLUMNS = {
    "k": "(i * 7919 % 301 - 150)::int",
    "big": "CASE i % 50 WHEN 0 THEN 9223372036854775807 WHEN 1 THEN -9223372036854775807 ELSE i % 23 END",
    "n": "(i * 31 % 997 * 1.25)::numeric(9, 2)",
    "wide": "(i % 89 * 100000000000000000000.5)::numeric(34, 1)",
    "x": "(i * 13 % 211 / 8.0 - 9)::float8",
    "odd": "CASE i % 9 WHEN 0 THEN 'NaN' WHEN 1 THEN 'Infinity' WHEN 2 THEN '-Infinity' ELSE (i % 7)::float8 END",
    "s": "'some longer text ' || i * 17 % 113",
    "flag": "i * 7 % 11 > 3",
    "d": "date '2024-01-20' + (i * 3 % 101)::int",
    "ts": "timestamp '2024-02-25' + i * 37 % 211 * interval '5 hours'",
    "tz": "timestamptz '2024-03-28 00:00+00' + i * 37 % 211 * interval '50 minutes'",
    "tm": "time '00:00' + i % 77 * interval '7 minutes'",
    "u": "md5((i % 59)::text)::uuid",
}


def rows_between(first, last):
    values = (
        f"CASE WHEN i % {place + 8} > 0 THEN {value} END AS {name}"
        for place, (name, value) in enumerate(COLUMNS.items())
    )
    return f"SELECT i, {', '.join(values)} FROM generate_series({first}::bigint, {last}) i"
