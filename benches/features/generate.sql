-- Tables for DuckDB to write as Parquet. Every value comes from a hash of the row's number, so it is the same each
-- time. A column of `facts` is named for its type, and one that ends in `_null` is NULL in about a tenth of the rows.
-- No f8 is halfway between two roundings, and each f4 is a small multiple of 1/8, so the engines round them alike.
-- `label` has 20 values, skewed so that one is the commonest. `item_id`, `code` and `uid` have one for five rows.

-- facts
WITH draws AS (
    SELECT n, (hash(n * 32) % ($rows // 5))::int AS item, (hash(n * 32 + 1) % 1000000)::int AS i4,
           timestamp '2021-01-01' + to_microseconds((hash(n * 32 + 2) % (1461 * 86400000000))::bigint) AS ts,
           ['amber', 'basalt', 'cedar', 'delta', 'ember', 'fjord', 'granite', 'harbour', 'iris', 'juniper', 'kelp',
            'larch', 'meadow', 'nettle', 'orchid', 'pebble', 'quartz', 'river', 'Slate', 'tourbière'] AS words
    FROM range($rows) AS numbers (n)
)
SELECT n AS id,
       item AS item_id,
       (hash(n * 32 + 3) % 1000)::smallint AS i2,
       i4,
       (hash(n * 32 + 4) % 1000000000000)::bigint AS i8,
       CASE WHEN hash(n * 32 + 5) % 10 > 0 THEN (hash(n * 32 + 6) % 100000)::int END AS i4_null,
       ((i4 + (hash(n * 32 + 7) % 500000)::int) * 0.01)::decimal(12, 2) AS d2,
       ((1 + hash(n * 32 + 8) % 1000000000)::bigint * 0.000001)::decimal(18, 6) AS d6,
       CASE WHEN hash(n * 32 + 9) % 10 > 0 THEN ((hash(n * 32 + 10) % 100000)::int * 0.01)::decimal(12, 2)
       END AS d2_null,
       (hash(n * 32 + 11) % 8000 / 8)::real AS f4,
       (1 + hash(n * 32 + 12) % 100000006) / 100000007 * 1000 AS f8,
       CASE WHEN hash(n * 32 + 13) % 10 > 0 THEN hash(n * 32 + 14) % 1000003 / 1000003 END AS f8_null,
       hash(n * 32 + 15) % 3 = 0 AS flag,
       date '2021-01-01' + (hash(n * 32 + 16) % 1461)::int AS dt,
       ts,
       to_timestamp(1609459200 + (hash(n * 32 + 17) % (1461 * 86400))::bigint) AS tstz,
       time '00:00' + to_seconds((hash(n * 32 + 18) % 86400)::int) AS tm,
       md5('u' || item)::uuid AS uid,
       words[1 + floor(pow(hash(n * 32 + 19) % 9973 / 9973, 2) * 20)::int] AS label,
       CASE WHEN hash(n * 32 + 20) % 10 > 0 THEN words[1 + (hash(n * 32 + 21) % 20)::int] END AS label_null,
       left(md5(item::text), 8) || '-' || item AS code,
       array_to_string([words[1 + (hash(n * 32 + 22, i) % 9973 % 20)::int]
                        FOR i IN range(10 + (hash(n * 32 + 23) % 16)::int)], ' ') || ' #' || i4 AS body,
       '{"kind": "' || words[1 + (hash(n * 32 + 24) % 20)::int] || '", "size": ' || hash(n * 32 + 25) % 1000
           || ', "owner": {"id": ' || item || ', "active": ' || (i4 % 2 = 0) || '}, "marks": [' || i4 % 7 || ', '
           || i4 % 11 || ']' || CASE WHEN i4 % 5 = 0 THEN ', "note": "checked"}' ELSE '}' END AS doc,
       [(hash(n * 32 + 26, i) % 9973 % 100)::int FOR i IN range((hash(n * 32 + 27) % 7)::int)] AS ints
FROM draws;

-- items
SELECT (n * 2)::int AS id, -- Half of the facts have an item.
       left(md5((n * 2)::text), 8) || '-' || n * 2 AS code,
       md5('u' || n * 2)::uuid AS uid,
       (1 + hash(n * 320 + 12) % 100000006) / 100000007 * 1000 AS f8, -- That of every tenth fact.
       (hash(n * 32 + 28) % 1000)::smallint AS shop_id,
       date '2021-01-01' + (hash(n * 32 + 29) % 1461)::int AS added,
       (hash(n * 32 + 30) % 1000000)::int AS price,
       CASE WHEN n % 10 > 0 THEN (hash(n * 32 + 31) % ($rows // 5))::int END AS parent_id
FROM range($rows // 10) AS numbers (n);

-- shops
SELECT n::smallint AS id, 'shop ' || n AS name, (hash(n) % 12)::int AS region,
       (n * 1000)::int AS lo, (n * 1000 + 999)::int AS hi
FROM range(1000) AS numbers (n);

-- rates
SELECT (n % 12)::int AS currency, timestamp '2021-01-01' + to_days((n // 12 * 7)::int) AS since,
       (1 + hash(n) % 500)::int AS rate
FROM range(12 * 209) AS numbers (n);

-- tiers
SELECT n::int AS id, (n * n * 10000)::int AS threshold FROM range(10) AS numbers (n);
