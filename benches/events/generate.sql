-- A click stream in time order, for DuckDB to write as Parquet. Every value comes from a hash of the
-- row's number, so it is the same each time. A power of a uniform number skews a key.

-- events
WITH draws AS (
    SELECT n,
           hash(n, 1) % 1000003 / 1000003 AS a, hash(n, 2) % 1000003 / 1000003 AS b,
           hash(n, 3) % 1000003 / 1000003 AS c, hash(n, 4) % 1000003 / 1000003 AS d,
           hash(n, 5) % 100000007 / 100000007 AS e
    FROM range($rows) AS numbers (n)
), keys AS (
    SELECT *, (e * e * e * $rows / 10)::bigint AS visitor, (pow(a, 6) * $rows / 25)::bigint AS page,
           (pow(hash(n * 4 + 1) % 1000003 / 1000003, 3) * $rows / 5)::bigint AS phrase,
           (pow(hash(visitor * 4 + 2) % 9973 / 9973, 4) * 3000)::int AS browser,
           ['red', 'green', 'black', 'wooden', 'steel', 'cheap', 'small', 'large', 'garden', 'kitchen', 'winter',
            'travel', 'lamp', 'table', 'jacket', 'kettle', 'bicycle', 'camera', 'blanket', 'shoes', 'café', 'größe',
            'чайник'] AS words
    FROM draws
)
SELECT n AS event_id,
       timestamp '2025-01-01' + to_microseconds((n * (30 * 86400e6 / $rows) + b * 5e6)::bigint) AS ts,
       CASE WHEN hash(visitor) % 10 > 0 THEN (hash(visitor, 6) >> 20)::bigint END AS user_id,
       (hash(visitor, n * 120 // $rows) >> 8)::bigint AS session_id,
       (pow(hash(page) % 9973 / 9973, 4) * 5000)::int AS site_id,
       ['view', 'scroll', 'click', 'search', 'add_to_cart', 'purchase'][1 + floor(pow(c, 3) * 6)::int] AS kind,
       CASE WHEN hash(visitor, 7) % 50 > 0
            THEN chr(65 + floor(pow(hash(visitor, 8) % 997 / 997, 3) * 26)::int) || chr(65 + (hash(visitor, 9) % 7)::int)
       END AS country,
       ['mobile', 'desktop', 'tablet', 'tv'][1 + floor(pow(hash(visitor, 10) % 997 / 997, 2) * 4)::int] AS device,
       'https://shop' || hash(page) % 40 || '.example.com/'
           || ['catalog', 'blog', 'help', 'checkout', 'account'][1 + (hash(page, 11) % 5)::int] || '/'
           || left(md5(page::text), 8 + (hash(page, 12) % 24)::int) || '?item=' || page
           || CASE WHEN hash(page, 13) % 9 = 0 THEN '&utm_source=newsletter&utm_medium=email' ELSE '' END AS url,
       CASE WHEN d < 0.3 THEN 'https://ref' || (pow(d / 0.3, 5) * 20000)::int || '.example.org/' END AS referrer,
       CASE WHEN b < 0.96 THEN 200 WHEN b < 0.98 THEN 302 WHEN b < 0.997 THEN 404 ELSE 500 END AS status,
       CASE WHEN hash(n, 14) % 20 > 0 THEN (5 + pow(hash(n, 15) % 9973 / 9973, 5) * 9000)::int END AS latency_ms,
       CASE WHEN pow(c, 3) * 6 >= 5 THEN (1 + d * d * 400)::decimal(10, 2) END AS revenue,
       'Buy ' || array_to_string([words[1 + (hash(page * 32 + i) % 23)::int]
                                  FOR i IN range(6 + (hash(page, 16) % 14)::int)], ' ')
           || ' | Shop ' || hash(page) % 40 AS title,
       CASE WHEN hash(n * 4 + 3) % 5 = 0
            THEN words[1 + phrase % 23] || ' ' || words[1 + phrase // 23 % 23] || ' ' || phrase // 529
       END AS search_phrase,
       'Mozilla/5.0 (' || ['Windows NT 10.0', 'Macintosh', 'X11, Linux x86_64', 'Android 14', 'iPhone'][1 + browser % 5]
           || ') AppleWebKit/537.36 (KHTML, like Gecko) ' || ['Chrome', 'Firefox', 'Safari', 'Edge'][1 + browser % 4]
           || '/' || 90 + browser % 41 || '.0.' || browser
           || CASE WHEN browser % 37 = 5 THEN ' (compatible, ExampleBot/2.1)' ELSE '' END AS user_agent
FROM keys;
