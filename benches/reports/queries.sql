-- 60 model-written reports over TPC-H, written without running them on tarn.

-- orders_table_overview
SELECT COUNT(*) AS orders, COUNT(DISTINCT o_custkey) AS buyers, COUNT(DISTINCT o_clerk) AS clerks,
       MIN(o_orderdate) AS first_day, MAX(o_orderdate) AS last_day, SUM(o_totalprice) AS booked, AVG(o_totalprice) AS avg_order
FROM orders;

-- latest_large_open_orders
SELECT o.o_orderkey, o.o_orderdate, c.c_name, c.c_phone, o.o_totalprice
FROM orders o JOIN customer c ON c.c_custkey = o.o_custkey
WHERE o.o_orderstatus = 'O' AND o.o_totalprice > 400000
ORDER BY o.o_orderdate DESC, o.o_orderkey
LIMIT 25;

-- account_statement
SELECT o_orderkey, o_orderdate, o_totalprice,
       (SELECT COUNT(*) FROM lineitem WHERE l_orderkey = o_orderkey) AS lines,
       SUM(o_totalprice) OVER (ORDER BY o_orderdate, o_orderkey) AS billed_to_date
FROM orders
WHERE o_custkey = (SELECT c_custkey FROM customer WHERE c_name = 'Customer#000073210')
ORDER BY o_orderdate, o_orderkey;

-- monthly_sales_with_prior_year
WITH monthly AS (
  SELECT CAST(date_trunc('month', l_shipdate) AS DATE) AS ship_month, SUM(l_extendedprice * (1 - l_discount)) AS revenue
  FROM lineitem GROUP BY 1
)
SELECT m.ship_month, m.revenue, p.revenue AS prior_year, 100 * (m.revenue - p.revenue) / NULLIF(p.revenue, 0) AS growth_pct,
       SUM(m.revenue) OVER (PARTITION BY EXTRACT(YEAR FROM m.ship_month) ORDER BY m.ship_month) AS year_to_date
FROM monthly m LEFT JOIN monthly p ON p.ship_month = m.ship_month - INTERVAL '1 year'
ORDER BY m.ship_month;

-- quarterly_cohort_repeat_rates
WITH tagged AS (
  SELECT o_custkey, o_orderdate, MIN(o_orderdate) OVER (PARTITION BY o_custkey) AS first_date FROM orders
)
SELECT CAST(date_trunc('quarter', first_date) AS DATE) AS cohort, COUNT(DISTINCT o_custkey) AS customers,
       COUNT(DISTINCT o_custkey) FILTER (WHERE o_orderdate - first_date BETWEEN 1 AND 90) AS back_in_90_days,
       COUNT(DISTINCT o_custkey) FILTER (WHERE o_orderdate - first_date BETWEEN 1 AND 365) AS back_in_a_year
FROM tagged GROUP BY 1 ORDER BY 1;

-- signup_to_loyal_funnel
WITH activity AS (
  SELECT c.c_custkey, c.c_mktsegment, COUNT(o.o_orderkey) AS n, MAX(o.o_orderdate) AS last_order, COALESCE(SUM(o.o_totalprice), 0) AS spend
  FROM customer c LEFT JOIN orders o ON o.o_custkey = c.c_custkey
  GROUP BY c.c_custkey, c.c_mktsegment
)
SELECT c_mktsegment, COUNT(*) AS registered, COUNT(*) FILTER (WHERE n > 0) AS bought, COUNT(*) FILTER (WHERE n >= 10) AS regular,
       COUNT(*) FILTER (WHERE n >= 10 AND spend > 3000000) AS high_value,
       COUNT(*) FILTER (WHERE n >= 10 AND spend > 3000000 AND last_order >= DATE '1998-05-01') AS still_active
FROM activity GROUP BY c_mktsegment ORDER BY c_mktsegment;

-- sku_pareto_thresholds
WITH sales AS (
  SELECT l_partkey, SUM(l_extendedprice * (1 - l_discount)) AS revenue
  FROM lineitem WHERE EXTRACT(YEAR FROM l_shipdate) = 1997 GROUP BY l_partkey
), curve AS (
  SELECT ROW_NUMBER() OVER w AS skus, SUM(revenue) OVER w AS running, SUM(revenue) OVER () AS total
  FROM sales WINDOW w AS (ORDER BY revenue DESC, l_partkey)
)
SELECT t.pct, MIN(skus) AS skus_needed
FROM curve JOIN (VALUES (25), (50), (80), (95)) AS t(pct) ON running * 100 >= total * t.pct
GROUP BY t.pct ORDER BY t.pct;

-- regional_booking_spikes
WITH daily AS (
  SELECT r_name, o_orderdate, SUM(o_totalprice) AS booked
  FROM orders JOIN customer ON c_custkey = o_custkey JOIN nation ON n_nationkey = c_nationkey JOIN region ON r_regionkey = n_regionkey
  GROUP BY r_name, o_orderdate
), scored AS (
  SELECT *, AVG(booked) OVER w AS baseline, STDDEV_SAMP(booked) OVER w AS sd, COUNT(*) OVER w AS history
  FROM daily WINDOW w AS (PARTITION BY r_name ORDER BY o_orderdate ROWS BETWEEN 28 PRECEDING AND 1 PRECEDING)
)
SELECT r_name, o_orderdate, booked, baseline, (booked - baseline) / sd AS z
FROM scored WHERE history = 28 AND ABS(booked - baseline) > 3.5 * sd
ORDER BY o_orderdate, r_name LIMIT 100;

-- foreign_key_audit
SELECT 'line without order' AS problem, COUNT(*) AS n FROM lineitem l WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.o_orderkey = l.l_orderkey)
UNION ALL
SELECT 'order without customer', COUNT(*) FROM orders LEFT JOIN customer ON c_custkey = o_custkey WHERE c_custkey IS NULL
UNION ALL
SELECT 'offer without supplier', COUNT(*) FROM partsupp WHERE ps_suppkey NOT IN (SELECT s_suppkey FROM supplier)
UNION ALL
SELECT 'customer without order', COUNT(*) FROM customer WHERE NOT EXISTS (SELECT 1 FROM orders WHERE o_custkey = c_custkey)
ORDER BY problem;

-- invoice_difference_buckets
WITH diffs AS (
  SELECT o.o_orderkey, o.o_totalprice - SUM(l.l_extendedprice * (1 - l.l_discount) * (1 + l.l_tax)) AS diff
  FROM orders o JOIN lineitem l ON l.l_orderkey = o.o_orderkey
  WHERE o.o_orderdate >= DATE '1997-01-01'
  GROUP BY o.o_orderkey, o.o_totalprice
)
SELECT CASE WHEN ABS(diff) < 0.01 THEN 'a: matches' WHEN ABS(diff) < 0.05 THEN 'b: under 5 cents' ELSE 'c: review' END AS bucket,
       COUNT(*) AS orders, SUM(diff) AS net_difference
FROM diffs GROUP BY 1 ORDER BY 1;

-- order_to_door_percentiles
SELECT l_shipmode, o_orderpriority, COUNT(*) AS lines,
       percentile_cont(0.5) WITHIN GROUP (ORDER BY l_receiptdate - o_orderdate) AS median_days,
       percentile_cont(0.95) WITHIN GROUP (ORDER BY l_receiptdate - o_orderdate) AS p95_days
FROM lineitem JOIN orders ON o_orderkey = l_orderkey
WHERE o_orderdate >= DATE '1996-01-01' AND o_orderdate < DATE '1997-01-01'
GROUP BY l_shipmode, o_orderpriority ORDER BY l_shipmode, o_orderpriority;

-- geography_subtotals
SELECT COALESCE(r_name, 'ALL') AS region, COALESCE(n_name, 'ALL') AS nation,
       COUNT(*) AS orders, COUNT(DISTINCT o_custkey) AS buyers, SUM(o_totalprice) AS booked
FROM region JOIN nation ON n_regionkey = r_regionkey JOIN customer ON c_nationkey = n_nationkey JOIN orders ON o_custkey = c_custkey
WHERE o_orderdate >= DATE '1997-01-01'
GROUP BY ROLLUP (r_name, n_name)
ORDER BY GROUPING(r_name), r_name, GROUPING(n_name), n_name;

-- return_rate_by_each_dimension
SELECT p_mfgr, l_shipmode, l_shipinstruct, COUNT(*) AS lines, AVG(CASE WHEN l_returnflag = 'R' THEN 1.0 ELSE 0.0 END) AS return_rate
FROM lineitem JOIN part ON p_partkey = l_partkey
WHERE l_receiptdate < DATE '1995-01-01'
GROUP BY GROUPING SETS ((p_mfgr), (l_shipmode), (l_shipinstruct), (p_mfgr, l_shipmode), ())
ORDER BY p_mfgr NULLS LAST, l_shipmode NULLS LAST, l_shipinstruct NULLS LAST;

-- key_accounts_recent_orders
WITH key_accounts AS (
  SELECT o_custkey, SUM(o_totalprice) AS spend FROM orders GROUP BY o_custkey ORDER BY spend DESC, o_custkey LIMIT 20
)
SELECT c.c_name, k.spend, r.o_orderkey, r.o_orderdate, r.o_totalprice
FROM key_accounts k JOIN customer c ON c.c_custkey = k.o_custkey
CROSS JOIN LATERAL (
  SELECT o.o_orderkey, o.o_orderdate, o.o_totalprice FROM orders o
  WHERE o.o_custkey = k.o_custkey ORDER BY o.o_orderdate DESC, o.o_orderkey DESC LIMIT 3
) r
ORDER BY k.spend DESC, r.o_orderdate DESC, r.o_orderkey;

-- resourcing_savings_by_brand
WITH best AS (SELECT ps_partkey, MIN(ps_supplycost) AS cost FROM partsupp GROUP BY ps_partkey)
SELECT p.p_brand, SUM(l.l_quantity * ps.ps_supplycost) AS paid, SUM(l.l_quantity * (ps.ps_supplycost - b.cost)) AS could_save,
       COUNT(*) FILTER (WHERE ps.ps_supplycost = b.cost) AS lines_at_best_cost
FROM lineitem l
JOIN partsupp ps ON ps.ps_partkey = l.l_partkey AND ps.ps_suppkey = l.l_suppkey
JOIN best b ON b.ps_partkey = l.l_partkey
JOIN part p ON p.p_partkey = l.l_partkey
WHERE l.l_shipdate >= DATE '1998-01-01'
GROUP BY p.p_brand ORDER BY could_save DESC, p.p_brand;

-- materials_bought_together
WITH basket AS (
  SELECT DISTINCT l_orderkey, split_part(p_type, ' ', 3) AS material
  FROM lineitem JOIN part ON p_partkey = l_partkey JOIN orders ON o_orderkey = l_orderkey
  WHERE o_orderdate BETWEEN DATE '1997-01-01' AND DATE '1997-06-30'
), totals AS (SELECT material, COUNT(*) AS n FROM basket GROUP BY material)
SELECT a.material, b.material AS also_bought, COUNT(*) AS orders, CAST(COUNT(*) AS DOUBLE PRECISION) / t.n AS confidence
FROM basket a JOIN basket b ON b.l_orderkey = a.l_orderkey AND b.material <> a.material JOIN totals t ON t.material = a.material
GROUP BY a.material, b.material, t.n ORDER BY 1, 2;

-- catalog_keyword_prices
SELECT word, COUNT(*) AS parts, COUNT(DISTINCT p_type) AS types, AVG(p_retailprice) AS avg_price
FROM (SELECT unnest(string_to_array(p_name, ' ')) AS word, p_type, p_retailprice FROM part) w
GROUP BY word ORDER BY parts DESC, word LIMIT 40;

-- customer_contact_hygiene
SELECT n_name, COUNT(*) AS customers,
       COUNT(*) FILTER (WHERE c_phone !~ '^[0-9]{2}-[0-9]{3}-[0-9]{3}-[0-9]{4}$') AS malformed_phone,
       COUNT(*) FILTER (WHERE CAST(LEFT(c_phone, 2) AS INTEGER) <> n_nationkey + 10) AS wrong_country_code,
       COUNT(*) FILTER (WHERE c_address <> TRIM(c_address)) AS padded_address,
       COUNT(*) FILTER (WHERE LENGTH(regexp_replace(c_address, '[^A-Za-z]', '', 'g')) < 10) AS thin_address
FROM customer JOIN nation ON n_nationkey = c_nationkey
GROUP BY n_name ORDER BY n_name;

-- possible_double_billing
SELECT a.o_custkey, a.o_orderkey AS order_a, b.o_orderkey AS order_b, a.o_orderdate, b.o_totalprice - a.o_totalprice AS difference
FROM orders a JOIN orders b ON b.o_custkey = a.o_custkey AND b.o_orderkey > a.o_orderkey
WHERE ABS(b.o_orderdate - a.o_orderdate) <= 3 AND ABS(b.o_totalprice - a.o_totalprice) < 100
ORDER BY a.o_custkey, order_a, order_b LIMIT 200;

-- rfm_grid
WITH base AS (
  SELECT o_custkey, DATE '1998-08-03' - MAX(o_orderdate) AS recency, COUNT(*) AS frequency, SUM(o_totalprice) AS monetary
  FROM orders GROUP BY o_custkey
), scored AS (
  SELECT monetary, recency, NTILE(4) OVER (ORDER BY recency DESC, o_custkey) AS r,
         NTILE(4) OVER (ORDER BY frequency, o_custkey) AS f, NTILE(4) OVER (ORDER BY monetary, o_custkey) AS m
  FROM base
)
SELECT CONCAT(r, f, m) AS cell, COUNT(*) AS customers, AVG(recency) AS avg_recency, SUM(monetary) AS revenue
FROM scored GROUP BY 1 ORDER BY 1;

-- win_back_call_list
SELECT c.c_custkey, c.c_name, c.c_phone, SUM(o.o_totalprice) AS spend_1996, MAX(o.o_orderdate) AS last_order
FROM customer c JOIN orders o ON o.o_custkey = c.c_custkey
WHERE EXTRACT(YEAR FROM o.o_orderdate) = 1996 AND c.c_acctbal > 0
  AND c.c_custkey NOT IN (SELECT o_custkey FROM orders WHERE o_orderdate >= DATE '1997-01-01')
GROUP BY c.c_custkey, c.c_name, c.c_phone
ORDER BY spend_1996 DESC, c.c_custkey LIMIT 50;

-- monthly_buying_streaks
WITH active AS (
  SELECT DISTINCT o_custkey, CAST(EXTRACT(YEAR FROM o_orderdate) * 12 + EXTRACT(MONTH FROM o_orderdate) AS INTEGER) AS m FROM orders
), islands AS (
  SELECT o_custkey, m - ROW_NUMBER() OVER (PARTITION BY o_custkey ORDER BY m) AS grp FROM active
), streaks AS (SELECT o_custkey, COUNT(*) AS streak_months FROM islands GROUP BY o_custkey, grp)
SELECT streak_months, COUNT(*) AS streaks, COUNT(DISTINCT o_custkey) AS customers
FROM streaks GROUP BY streak_months ORDER BY streak_months;

-- perfect_order_rate
WITH per_order AS (
  SELECT o_orderkey, o_orderdate, BOOL_AND(l_receiptdate <= l_commitdate) AS on_time, BOOL_OR(l_returnflag = 'R') AS any_return
  FROM orders JOIN lineitem ON l_orderkey = o_orderkey
  WHERE o_orderdate >= DATE '1993-01-01' AND o_orderdate < DATE '1995-01-01'
  GROUP BY o_orderkey, o_orderdate
)
SELECT CAST(EXTRACT(YEAR FROM o_orderdate) AS INTEGER) || '-Q' || CAST(EXTRACT(QUARTER FROM o_orderdate) AS INTEGER) AS period,
       COUNT(*) AS orders, 100.0 * COUNT(*) FILTER (WHERE on_time AND NOT any_return) / COUNT(*) AS perfect_pct
FROM per_order GROUP BY 1 ORDER BY 1;

-- suppliers_getting_slower
SELECT s_name, n_name, COUNT(*) AS lines,
       AVG(l_receiptdate - l_commitdate) FILTER (WHERE l_commitdate < DATE '1997-01-01') AS delay_1996,
       AVG(l_receiptdate - l_commitdate) FILTER (WHERE l_commitdate >= DATE '1997-01-01') AS delay_1997
FROM lineitem JOIN supplier ON s_suppkey = l_suppkey JOIN nation ON n_nationkey = s_nationkey
WHERE l_commitdate BETWEEN DATE '1996-01-01' AND DATE '1997-12-31'
GROUP BY s_name, n_name
HAVING AVG(l_receiptdate - l_commitdate) FILTER (WHERE l_commitdate >= DATE '1997-01-01')
     > AVG(l_receiptdate - l_commitdate) FILTER (WHERE l_commitdate < DATE '1997-01-01') + 15
ORDER BY s_name LIMIT 100;

-- goods_in_transit_at_month_start
SELECT CAST(d.snapshot AS DATE) AS snapshot_date, COUNT(*) AS lines, SUM(l.l_extendedprice) AS value_in_transit
FROM generate_series(TIMESTAMP '1997-01-01', TIMESTAMP '1997-12-01', INTERVAL '1 month') AS d(snapshot)
JOIN lineitem l ON l.l_shipdate <= CAST(d.snapshot AS DATE) AND l.l_receiptdate > CAST(d.snapshot AS DATE)
WHERE l.l_shipmode IN ('SHIP', 'RAIL')
GROUP BY 1 ORDER BY 1;

-- backlog_aging_at_year_end
SELECT o_orderpriority,
       SUM(CASE WHEN DATE '1996-12-31' - o_orderdate <= 30 THEN l_extendedprice ELSE 0 END) AS days_0_30,
       SUM(CASE WHEN DATE '1996-12-31' - o_orderdate BETWEEN 31 AND 60 THEN l_extendedprice ELSE 0 END) AS days_31_60,
       SUM(CASE WHEN DATE '1996-12-31' - o_orderdate > 60 THEN l_extendedprice ELSE 0 END) AS days_over_60,
       COUNT(DISTINCT o_orderkey) AS open_orders
FROM orders JOIN lineitem ON l_orderkey = o_orderkey
WHERE o_orderdate <= DATE '1996-12-31' AND l_shipdate > DATE '1996-12-31'
GROUP BY o_orderpriority ORDER BY o_orderpriority;

-- national_trade_balance
WITH flows AS (
  SELECT s_nationkey AS seller, c_nationkey AS buyer, SUM(l_extendedprice * (1 - l_discount)) AS amount
  FROM lineitem JOIN orders ON o_orderkey = l_orderkey JOIN customer ON c_custkey = o_custkey JOIN supplier ON s_suppkey = l_suppkey
  WHERE s_nationkey <> c_nationkey AND l_shipdate BETWEEN DATE '1997-01-01' AND DATE '1997-12-31'
  GROUP BY 1, 2
)
SELECT n_name, (SELECT SUM(amount) FROM flows WHERE seller = n_nationkey) AS exports,
       (SELECT SUM(amount) FROM flows WHERE buyer = n_nationkey) AS imports,
       (SELECT b.n_name FROM flows f JOIN nation b ON b.n_nationkey = f.buyer WHERE f.seller = n.n_nationkey
        ORDER BY f.amount DESC, f.buyer LIMIT 1) AS best_market
FROM nation n ORDER BY n_name;

-- clerk_podium_per_year
SELECT order_year, place, o_clerk, orders, booked
FROM (
  SELECT CAST(EXTRACT(YEAR FROM o_orderdate) AS INTEGER) AS order_year, o_clerk, COUNT(*) AS orders, SUM(o_totalprice) AS booked,
         RANK() OVER (PARTITION BY CAST(EXTRACT(YEAR FROM o_orderdate) AS INTEGER) ORDER BY SUM(o_totalprice) DESC) AS place
  FROM orders GROUP BY 1, 2
) t
WHERE place <= 3 ORDER BY order_year, place, o_clerk;

-- first_digit_fraud_screen
WITH digits AS (SELECT CAST(LEFT(CAST(o_totalprice AS TEXT), 1) AS INTEGER) AS digit FROM orders WHERE o_totalprice >= 1)
SELECT digit, COUNT(*) AS orders, CAST(COUNT(*) AS DOUBLE PRECISION) / SUM(COUNT(*)) OVER () AS observed,
       LN(1 + 1.0 / digit) / LN(10) AS benford
FROM digits GROUP BY digit ORDER BY digit;

-- discount_response_by_tier
SELECT split_part(p_type, ' ', 1) AS tier, COUNT(*) AS lines, CORR(l_quantity, l_discount) AS correlation,
       REGR_SLOPE(l_quantity, l_discount) AS slope, SUM(l_extendedprice * l_discount) AS discount_given
FROM lineitem JOIN part ON p_partkey = l_partkey
WHERE l_shipdate >= DATE '1996-07-01'
GROUP BY 1 ORDER BY 1;

-- order_value_fences
WITH priced AS (SELECT c_mktsegment, CAST(o_totalprice AS DOUBLE PRECISION) AS price FROM orders JOIN customer ON c_custkey = o_custkey),
quartiles AS (
  SELECT c_mktsegment, percentile_cont(0.25) WITHIN GROUP (ORDER BY price) AS q1, percentile_cont(0.75) WITHIN GROUP (ORDER BY price) AS q3
  FROM priced GROUP BY c_mktsegment
)
SELECT c_mktsegment, q1, q3, COUNT(*) FILTER (WHERE price > q3 + 1.5 * (q3 - q1)) AS outliers, MAX(price) AS largest
FROM priced JOIN quartiles USING (c_mktsegment)
GROUP BY c_mktsegment, q1, q3 ORDER BY c_mktsegment;

-- orders_far_above_own_history
SELECT o.o_orderkey, o.o_custkey, o.o_orderdate, o.o_totalprice
FROM orders o
WHERE o.o_orderdate >= DATE '1998-07-01'
  AND o.o_totalprice > 2 * (SELECT MAX(h.o_totalprice) FROM orders h WHERE h.o_custkey = o.o_custkey AND h.o_orderdate < o.o_orderdate)
ORDER BY o.o_totalprice DESC, o.o_orderkey LIMIT 50;

-- dead_stock_by_container
SELECT p_container, COUNT(DISTINCT p_partkey) AS parts, SUM(ps_availqty) AS units, SUM(ps_availqty * ps_supplycost) AS tied_up
FROM part JOIN partsupp ON ps_partkey = p_partkey
WHERE NOT EXISTS (SELECT 1 FROM lineitem WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey AND l_shipdate >= DATE '1997-01-01')
GROUP BY p_container ORDER BY tied_up DESC, p_container;

-- stockout_watchlist
WITH demand AS (
  SELECT l_partkey, SUM(l_quantity) AS units FROM lineitem
  WHERE l_shipdate >= DATE '1998-08-01' - INTERVAL '180 days' AND l_shipdate < DATE '1998-08-01' GROUP BY l_partkey
), stock AS (SELECT ps_partkey, SUM(ps_availqty) AS on_hand FROM partsupp GROUP BY ps_partkey)
SELECT p_partkey, p_name, on_hand, units, 180.0 * on_hand / units AS days_of_cover
FROM demand JOIN stock ON ps_partkey = l_partkey JOIN part ON p_partkey = l_partkey
ORDER BY days_of_cover, p_partkey LIMIT 40;

-- parts_sourced_from_one_country
SELECT p_partkey, p_name, MIN(n_name) AS country, string_agg(s_name, ', ' ORDER BY s_suppkey) AS suppliers
FROM part JOIN partsupp ON ps_partkey = p_partkey JOIN supplier ON s_suppkey = ps_suppkey JOIN nation ON n_nationkey = s_nationkey
GROUP BY p_partkey, p_name HAVING COUNT(DISTINCT n_nationkey) = 1
ORDER BY p_partkey LIMIT 100;

-- shipping_mode_combinations
WITH combos AS (
  SELECT l_orderkey, array_agg(DISTINCT l_shipmode ORDER BY l_shipmode) AS modes, SUM(l_quantity) AS units
  FROM lineitem WHERE l_orderkey IN (SELECT o_orderkey FROM orders WHERE o_orderdate >= DATE '1998-05-01')
  GROUP BY l_orderkey
)
SELECT array_to_string(modes, ' + ') AS combination, COUNT(*) AS orders, AVG(units) AS avg_units
FROM combos WHERE array_length(modes, 1) > 1
GROUP BY 1 ORDER BY orders DESC, combination LIMIT 30;

-- next_order_priority_matrix
WITH steps AS (
  SELECT o_orderpriority AS this_priority, LEAD(o_orderpriority) OVER w AS next_priority, LEAD(o_orderdate) OVER w - o_orderdate AS gap
  FROM orders WINDOW w AS (PARTITION BY o_custkey ORDER BY o_orderdate, o_orderkey)
)
SELECT this_priority, next_priority, COUNT(*) AS n, AVG(gap) AS avg_gap_days,
       100.0 * COUNT(*) / SUM(COUNT(*)) OVER (PARTITION BY this_priority) AS pct
FROM steps WHERE next_priority IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2;

-- account_movement_year_over_year
WITH y96 AS (SELECT o_custkey, SUM(o_totalprice) AS spend FROM orders WHERE EXTRACT(YEAR FROM o_orderdate) = 1996 GROUP BY 1),
     y97 AS (SELECT o_custkey, SUM(o_totalprice) AS spend FROM orders WHERE EXTRACT(YEAR FROM o_orderdate) = 1997 GROUP BY 1)
SELECT c_mktsegment,
       CASE WHEN a.spend IS NULL THEN 'gained' WHEN b.spend IS NULL THEN 'lost' WHEN b.spend >= a.spend THEN 'grew' ELSE 'shrank' END AS movement,
       COUNT(*) AS accounts, SUM(COALESCE(b.spend, 0) - COALESCE(a.spend, 0)) AS net_change
FROM y96 a FULL JOIN y97 b ON b.o_custkey = a.o_custkey JOIN customer ON c_custkey = COALESCE(a.o_custkey, b.o_custkey)
GROUP BY 1, 2 ORDER BY 1, 2;

-- summer_buyers_who_skipped_this_year
SELECT n_name, COUNT(*) AS customers, AVG(c_acctbal) AS avg_balance
FROM customer JOIN nation ON n_nationkey = c_nationkey
WHERE c_custkey IN (
  (SELECT o_custkey FROM orders WHERE o_orderdate BETWEEN DATE '1995-06-01' AND DATE '1995-08-31'
   INTERSECT
   SELECT o_custkey FROM orders WHERE o_orderdate BETWEEN DATE '1996-06-01' AND DATE '1996-08-31')
  EXCEPT
  SELECT o_custkey FROM orders WHERE o_orderdate BETWEEN DATE '1997-06-01' AND DATE '1997-08-31')
GROUP BY n_name ORDER BY customers DESC, n_name;

-- dock_load_by_weekday
SELECT CAST(EXTRACT(ISODOW FROM l_receiptdate) AS INTEGER) AS weekday, COUNT(*) AS lines,
       SUM(l_quantity) / COUNT(DISTINCT l_receiptdate) AS units_per_day,
       COUNT(*) FILTER (WHERE l_shipinstruct = 'COLLECT COD') AS cash_on_delivery
FROM lineitem GROUP BY 1 ORDER BY 1;

-- order_note_topics
SELECT CASE WHEN o_comment ILIKE '%special%request%' THEN 'special request'
            WHEN o_comment ILIKE '%pending%' AND o_comment ILIKE '%deposit%' THEN 'pending deposit'
            WHEN LOWER(o_comment) LIKE '%express%' THEN 'express' ELSE 'other' END AS topic,
       o_orderstatus, COUNT(*) AS orders, AVG(LENGTH(o_comment)) AS avg_length
FROM orders WHERE o_orderdate >= DATE '1995-01-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- complained_about_supplier_exposure
SELECT s.s_name, n.n_name, SUBSTRING(s.s_comment FROM POSITION('Customer' IN s.s_comment) FOR 40) AS note, x.lines, x.revenue, x.last_shipment
FROM supplier s JOIN nation n ON n.n_nationkey = s.s_nationkey
LEFT JOIN LATERAL (
  SELECT COUNT(*) AS lines, SUM(l_extendedprice * (1 - l_discount)) AS revenue, MAX(l_shipdate) AS last_shipment
  FROM lineitem WHERE l_suppkey = s.s_suppkey
) x ON TRUE
WHERE s.s_comment LIKE '%Customer%Complaints%'
ORDER BY s.s_name;

-- part_column_profile
SELECT 'brand' AS column_name, COUNT(*) - COUNT(p_brand) AS missing, COUNT(DISTINCT p_brand) AS distinct_values, MAX(LENGTH(p_brand)) AS longest FROM part
UNION ALL SELECT 'name', COUNT(*) - COUNT(p_name), COUNT(DISTINCT p_name), MAX(LENGTH(p_name)) FROM part
UNION ALL SELECT 'type', COUNT(*) - COUNT(p_type), COUNT(DISTINCT p_type), MAX(LENGTH(p_type)) FROM part
UNION ALL SELECT 'comment', COUNT(*) - COUNT(p_comment), COUNT(DISTINCT p_comment), MAX(LENGTH(p_comment)) FROM part
UNION ALL SELECT 'size', COUNT(*) - COUNT(p_size), COUNT(DISTINCT p_size), MAX(LENGTH(CAST(p_size AS TEXT))) FROM part
ORDER BY column_name;

-- same_part_twice_on_an_order
SELECT l_orderkey, l_partkey, COUNT(*) AS lines, MIN(l_linenumber) AS first_line, SUM(l_quantity) AS units
FROM lineitem GROUP BY l_orderkey, l_partkey HAVING COUNT(*) > 1
ORDER BY l_orderkey, l_partkey LIMIT 200;

-- line_business_rule_violations
SELECT COUNT(*) AS checked,
       SUM(CASE WHEN l_shipdate < o_orderdate THEN 1 ELSE 0 END) AS shipped_before_ordered,
       SUM(CASE WHEN l_receiptdate < l_shipdate THEN 1 ELSE 0 END) AS received_before_shipped,
       SUM(CASE WHEN o_orderstatus = 'F' AND l_linestatus <> 'F' THEN 1 ELSE 0 END) AS open_line_on_closed_order,
       SUM(CASE WHEN l_extendedprice <> l_quantity * p_retailprice THEN 1 ELSE 0 END) AS off_list_price,
       SUM(CASE WHEN l_shipdate > o_orderdate + 120 THEN 1 ELSE 0 END) AS over_120_days
FROM lineitem JOIN orders ON o_orderkey = l_orderkey JOIN part ON p_partkey = l_partkey;

-- order_value_histogram
SELECT FLOOR(o_totalprice / 25000) * 25000 AS bucket_from, COUNT(*) AS orders,
       100.0 * SUM(COUNT(*)) OVER (ORDER BY FLOOR(o_totalprice / 25000) * 25000) / SUM(COUNT(*)) OVER () AS cumulative_pct
FROM orders GROUP BY 1 ORDER BY 1;

-- spend_inequality_by_nation
WITH spend AS (
  SELECT c_nationkey, c_custkey, SUM(o_totalprice) AS total FROM customer JOIN orders ON o_custkey = c_custkey GROUP BY 1, 2
), ranked AS (
  SELECT c_nationkey, total, ROW_NUMBER() OVER (PARTITION BY c_nationkey ORDER BY total, c_custkey) AS i,
         CUME_DIST() OVER (PARTITION BY c_nationkey ORDER BY total) AS cd
  FROM spend
)
SELECT n_name, 2.0 * SUM(i * total) / (COUNT(*) * SUM(total)) - (COUNT(*) + 1.0) / COUNT(*) AS gini,
       SUM(total) FILTER (WHERE cd > 0.9) / SUM(total) AS top_decile_share
FROM ranked JOIN nation ON n_nationkey = c_nationkey GROUP BY n_name ORDER BY n_name;

-- first_order_size_and_later_value
WITH first_orders AS (
  SELECT DISTINCT ON (o_custkey) o_custkey, o_orderkey, o_orderdate, o_totalprice
  FROM orders ORDER BY o_custkey, o_orderdate, o_orderkey
)
SELECT CASE WHEN f.o_totalprice < 50000 THEN 'small' WHEN f.o_totalprice < 200000 THEN 'medium' ELSE 'large' END AS first_order,
       COUNT(DISTINCT f.o_custkey) AS customers, COUNT(o.o_orderkey) AS later_orders,
       SUM(o.o_totalprice) / COUNT(DISTINCT f.o_custkey) AS two_year_value
FROM first_orders f
LEFT JOIN orders o ON o.o_custkey = f.o_custkey AND o.o_orderkey <> f.o_orderkey AND o.o_orderdate < f.o_orderdate + INTERVAL '2 years'
GROUP BY 1 ORDER BY 1;

-- reorder_after_a_return
WITH flagged AS (
  SELECT EXISTS (SELECT 1 FROM lineitem WHERE l_orderkey = o.o_orderkey AND l_returnflag = 'R') AS had_return,
         EXISTS (SELECT 1 FROM orders n WHERE n.o_custkey = o.o_custkey
                 AND n.o_orderdate > o.o_orderdate AND n.o_orderdate <= o.o_orderdate + 180) AS reordered
  FROM orders o WHERE o.o_orderdate BETWEEN DATE '1994-01-01' AND DATE '1994-03-31'
)
SELECT had_return, COUNT(*) AS orders, AVG(CAST(reordered AS INTEGER)) AS reorder_rate
FROM flagged GROUP BY had_return ORDER BY had_return;

-- weekly_brand_rank_changes
WITH weekly AS (
  SELECT CAST(date_trunc('week', l_shipdate) AS DATE) AS week_start, p_brand, SUM(l_extendedprice * (1 - l_discount)) AS revenue
  FROM lineitem JOIN part ON p_partkey = l_partkey
  WHERE l_shipdate BETWEEN DATE '1997-01-06' AND DATE '1997-12-28' GROUP BY 1, 2
), ranked AS (SELECT *, DENSE_RANK() OVER (PARTITION BY week_start ORDER BY revenue DESC) AS place FROM weekly),
moved AS (SELECT *, LAG(place) OVER (PARTITION BY p_brand ORDER BY week_start) AS previous_place FROM ranked)
SELECT week_start, p_brand, revenue, previous_place FROM moved
WHERE place = 1 AND previous_place IS DISTINCT FROM 1 ORDER BY week_start, p_brand;

-- gross_margin_cube
SELECT r_name, p_mfgr, SUM(l_extendedprice * (1 - l_discount)) AS revenue,
       SUM(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity) AS margin,
       COUNT(*) FILTER (WHERE l_extendedprice * (1 - l_discount) < ps_supplycost * l_quantity) AS loss_making_lines
FROM lineitem, partsupp, part, supplier, nation, region
WHERE ps_partkey = l_partkey AND ps_suppkey = l_suppkey AND p_partkey = l_partkey AND s_suppkey = l_suppkey
  AND n_nationkey = s_nationkey AND r_regionkey = n_regionkey AND date_trunc('quarter', l_shipdate) = DATE '1997-10-01'
GROUP BY CUBE (r_name, p_mfgr) ORDER BY r_name NULLS FIRST, p_mfgr NULLS FIRST;

-- days_without_urgent_kenyan_orders
WITH RECURSIVE calendar(d) AS (
  SELECT DATE '1997-01-01' UNION ALL SELECT d + 1 FROM calendar WHERE d < DATE '1997-12-31'
), urgent AS (
  SELECT o_orderdate, COUNT(*) AS n
  FROM orders JOIN customer ON c_custkey = o_custkey JOIN nation ON n_nationkey = c_nationkey
  WHERE n_name = 'KENYA' AND c_mktsegment = 'MACHINERY' AND o_orderpriority = '1-URGENT' GROUP BY 1
)
SELECT CAST(date_trunc('month', d) AS DATE) AS month_start, COUNT(*) FILTER (WHERE n IS NULL) AS quiet_days, COALESCE(SUM(n), 0) AS orders
FROM calendar LEFT JOIN urgent ON o_orderdate = d GROUP BY 1 ORDER BY 1;

-- peak_thirty_day_spend
WITH rolling AS (
  SELECT o_custkey, SUM(o_totalprice) OVER w AS spend, COUNT(*) OVER w AS n
  FROM orders WHERE o_orderdate >= DATE '1996-01-01'
  WINDOW w AS (PARTITION BY o_custkey ORDER BY o_orderdate RANGE BETWEEN INTERVAL '29 days' PRECEDING AND CURRENT ROW)
)
SELECT c_name, c_acctbal, MAX(spend) AS peak_spend, MAX(n) AS peak_orders
FROM rolling JOIN customer ON c_custkey = o_custkey WHERE c_acctbal < 0
GROUP BY c_name, c_acctbal ORDER BY peak_spend DESC, c_name LIMIT 30;

-- cheaper_substitute_parts
SELECT a.p_partkey, a.p_type, a.p_size, a.p_retailprice, COUNT(b.p_partkey) AS substitutes, a.p_retailprice - MIN(b.p_retailprice) AS best_saving
FROM part a LEFT JOIN part b ON b.p_type = a.p_type AND b.p_size BETWEEN a.p_size - 1 AND a.p_size + 1
     AND b.p_mfgr <> a.p_mfgr AND b.p_retailprice < a.p_retailprice * 0.8
WHERE a.p_brand = 'Brand#32' AND a.p_container LIKE 'JUMBO%'
GROUP BY a.p_partkey, a.p_type, a.p_size, a.p_retailprice
ORDER BY best_saving DESC NULLS LAST, a.p_partkey LIMIT 50;

-- customers_active_every_quarter
SELECT c_custkey, c_name, c_mktsegment
FROM customer c
WHERE c_nationkey IN (SELECT n_nationkey FROM nation WHERE n_name IN ('FRANCE', 'GERMANY'))
  AND NOT EXISTS (
    SELECT 1 FROM (VALUES (1), (2), (3), (4)) AS q(n)
    WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.o_custkey = c.c_custkey
                      AND EXTRACT(YEAR FROM o.o_orderdate) = 1997 AND EXTRACT(QUARTER FROM o.o_orderdate) = q.n))
ORDER BY c_acctbal DESC, c_custkey LIMIT 100;

-- supplier_concentration_by_type
WITH shares AS (
  SELECT p_type, l_suppkey, SUM(l_extendedprice) / SUM(SUM(l_extendedprice)) OVER (PARTITION BY p_type) AS share
  FROM lineitem JOIN part ON p_partkey = l_partkey
  WHERE l_shipdate >= DATE '1998-01-01' GROUP BY p_type, l_suppkey
)
SELECT p_type, COUNT(*) AS suppliers, 10000 * SUM(share * share) AS hhi, MAX(share) AS largest_share
FROM shares GROUP BY p_type ORDER BY p_type;

-- volume_rebate_simulation
WITH tiers(tier, low, high, rate) AS (
  VALUES ('bronze', 0, 250000, 0.000), ('silver', 250000, 600000, 0.010), ('gold', 600000, 1200000, 0.020), ('platinum', 1200000, NULL, 0.035)
), spend AS (
  SELECT o_custkey, SUM(o_totalprice) AS total FROM orders WHERE o_orderdate BETWEEN DATE '1997-01-01' AND DATE '1997-12-31' GROUP BY 1
)
SELECT tier, COUNT(*) AS customers, SUM(total * rate) AS rebate_cost, COUNT(*) FILTER (WHERE total >= high * 0.9) AS near_next_tier,
       percentile_disc(0.5) WITHIN GROUP (ORDER BY total) AS median_spend
FROM spend JOIN tiers ON total >= low AND (high IS NULL OR total < high)
GROUP BY tier, low ORDER BY low;

-- recall_notification_list
SELECT c_name, c_phone, UPPER(LEFT(n_name, 3)) || '-' || LPAD(CAST(c_custkey AS TEXT), 6, '0') AS case_id,
       SUM(l_quantity) AS units, MAX(l_receiptdate) AS last_received,
       string_agg(l_orderkey || '/' || l_linenumber, ', ' ORDER BY l_orderkey, l_linenumber) AS order_lines
FROM lineitem JOIN orders ON o_orderkey = l_orderkey JOIN customer ON c_custkey = o_custkey JOIN nation ON n_nationkey = c_nationkey
WHERE l_returnflag <> 'R'
  AND (l_partkey, l_suppkey) IN (
    SELECT ps_partkey, ps_suppkey FROM partsupp JOIN part ON p_partkey = ps_partkey JOIN supplier ON s_suppkey = ps_suppkey
    WHERE p_type LIKE '%PLATED NICKEL' AND p_size <= 10 AND s_phone LIKE '28-%')
GROUP BY c_custkey, c_name, c_phone, n_name ORDER BY units DESC, c_custkey LIMIT 100;

-- split_delivery_spread
WITH per_order AS (
  SELECT l_orderkey, COUNT(*) AS lines, MAX(l_receiptdate) - MIN(l_receiptdate) AS spread, MAX(GREATEST(l_receiptdate - l_commitdate, 0)) AS worst_delay
  FROM lineitem GROUP BY l_orderkey
)
SELECT lines, COUNT(*) AS orders, AVG(spread) AS avg_spread_days, STDDEV_POP(spread) AS sd_spread_days, AVG(worst_delay) AS avg_worst_delay
FROM per_order GROUP BY lines ORDER BY lines;

-- month_close_kpi_card
WITH bounds AS (SELECT CAST(date_trunc('month', MAX(o_orderdate)) AS DATE) AS month_end FROM orders),
recent AS (
  SELECT o.* FROM orders o, bounds WHERE o_orderdate >= month_end - INTERVAL '1 month' AND o_orderdate < month_end
)
SELECT 'bookings' AS metric, SUM(o_totalprice) AS amount FROM recent
UNION ALL SELECT 'buyers', COUNT(DISTINCT o_custkey) FROM recent
UNION ALL SELECT 'discounts', ROUND(SUM(l_extendedprice * l_discount), 2) FROM recent JOIN lineitem ON l_orderkey = o_orderkey
UNION ALL SELECT 'new buyers', COUNT(DISTINCT r.o_custkey) FROM recent r
  WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.o_custkey = r.o_custkey AND o.o_orderdate < r.o_orderdate)
UNION ALL SELECT 'units shipped', SUM(l_quantity) FROM lineitem, bounds WHERE l_shipdate >= month_end - INTERVAL '1 month' AND l_shipdate < month_end
ORDER BY metric;
