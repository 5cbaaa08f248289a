-- Tables for DuckDB to write as Parquet. Every value comes from a hash of the row's number, so it is the same each
-- time. A `few` key has 100 values, and a `many` key one for each 100 rows. Nine rows in ten find a match in a join.

-- readings
WITH draws AS (
    SELECT n, hash(n * 16) % 100 AS a, hash(n * 16 + 1) % 100 AS b, hash(n * 16 + 2) % ($rows // 100) AS c
    FROM range($rows) AS numbers (n)
)
SELECT (n * 15485863 % $rows)::int AS id,
       printf('k%03d', a::int) AS few_text_a, printf('k%03d', b::int) AS few_text_b,
       printf('k%010d', c::int) AS many_text,
       (hash(n * 16 + 3) % 100)::int AS few_int_a, (hash(n * 16 + 4) % 100)::int AS few_int_b,
       (hash(n * 16 + 5) % ($rows // 100))::int AS many_int,
       (1 + hash(n * 16 + 6) % 5)::int AS grade, (1 + hash(n * 16 + 7) % 15)::int AS amount,
       hash(n * 16 + 8) % 100000000 / 1e6 AS reading
FROM draws;

-- small
SELECT (n + 10)::int AS id, printf('s%03d', n) AS name, hash(n, 1) % 100000000 / 1e6 AS weight
FROM range(100) AS numbers (n);

-- medium
SELECT (n + $rows // 1000)::int AS id, printf('k%010d', n + $rows // 1000) AS name,
       hash(n, 2) % 100000000 / 1e6 AS weight
FROM range($rows // 100) AS numbers (n) ORDER BY hash(n), n;

-- big
SELECT (n * 32452843 % $rows + $rows // 10)::int AS id, printf('b%010d', n) AS name,
       hash(n, 3) % 100000000 / 1e6 AS weight
FROM range($rows) AS numbers (n);
