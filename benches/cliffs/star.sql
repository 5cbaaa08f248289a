-- A star schema, for DuckDB to derive from TPC-H's tables.
CREATE TABLE days AS
SELECT n::int AS day_id, day, year(day)::int AS yr, quarter(day)::int AS qtr, month(day)::int AS mon, dayname(day) AS weekday
FROM (SELECT n, date '1992-01-01' + n::int AS day FROM range(2600) AS numbers (n));
CREATE TABLE buyers AS
SELECT c_custkey AS buyer_id, c_name AS buyer, c_mktsegment AS segment, n_name AS country, r_name AS continent
FROM customer JOIN nation ON n_nationkey = c_nationkey JOIN region ON r_regionkey = n_regionkey ORDER BY 1;
CREATE TABLE products AS
SELECT p_partkey AS product_id, p_name AS product, p_brand AS brand, split_part(p_type, ' ', 1) AS category, p_retailprice AS list_price FROM part;
CREATE TABLE stores AS
SELECT s_suppkey AS store_id, s_name AS store, n_name AS market FROM supplier JOIN nation ON n_nationkey = s_nationkey ORDER BY 1;
CREATE TABLE promotions AS SELECT n::int AS promotion_id, ['mail', 'tv', 'search'][1 + n % 3] AS medium FROM range(300) AS numbers (n);
CREATE TABLE carriers AS SELECT n::int AS carrier_id, 'carrier ' || n AS carrier FROM range(7) AS numbers (n);
CREATE TEMP TABLE lines AS
SELECT l_orderkey AS ticket, l_linenumber AS line, (l_shipdate - date '1992-01-01')::int AS day_id, o_custkey AS buyer_id,
       l_partkey AS product_id, l_suppkey AS store_id, (hash(l_shipmode) % 7)::int AS carrier_id,
       CASE WHEN l_discount > 0.06 THEN (hash(l_partkey) % 300)::int END AS promotion_id,
       l_quantity::int AS quantity, l_extendedprice AS amount, l_returnflag AS flag, l_comment AS remark
FROM lineitem JOIN orders ON o_orderkey = l_orderkey ORDER BY day_id, ticket, line;
CREATE TABLE sales AS SELECT * EXCLUDE (flag) FROM lines WHERE ticket % 3 > 0;
CREATE TABLE web_sales AS SELECT * EXCLUDE (flag) FROM lines WHERE ticket % 3 = 0;
CREATE TABLE refunds AS SELECT ticket, line, day_id + 9 AS day_id, amount AS refund FROM lines WHERE flag = 'R' AND quantity < 20
