-- 70 more model-written queries of the kind in ../agents, written without running them on tarn.
-- Their first run shows whether the tuning for that set carries over.

-- price_volume_bridge
WITH per_part AS (
  SELECT l_partkey,
         SUM(l_quantity) FILTER (WHERE l_shipdate < DATE '1996-01-01') AS q0,
         SUM(l_quantity) FILTER (WHERE l_shipdate >= DATE '1996-01-01') AS q1,
         SUM(l_extendedprice * (1 - l_discount)) FILTER (WHERE l_shipdate < DATE '1996-01-01') AS r0,
         SUM(l_extendedprice * (1 - l_discount)) FILTER (WHERE l_shipdate >= DATE '1996-01-01') AS r1
  FROM lineitem WHERE l_shipdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31' GROUP BY l_partkey
)
SELECT p.p_mfgr, SUM((q1 - q0) * r0 / q0) AS volume_effect, SUM(r1 - q1 * r0 / q0) AS price_effect,
       SUM(r1) FILTER (WHERE q0 IS NULL) AS launched, -SUM(r0) FILTER (WHERE q1 IS NULL) AS discontinued
FROM per_part x JOIN part p ON p.p_partkey = x.l_partkey
GROUP BY p.p_mfgr
ORDER BY p.p_mfgr;

-- segment_priority_chi_square
WITH observed AS (
  SELECT c_mktsegment AS segment, o_orderpriority AS priority, CAST(COUNT(*) AS DOUBLE PRECISION) AS n
  FROM customer JOIN orders ON o_custkey = c_custkey GROUP BY 1, 2
), expected AS (
  SELECT a.n, (SELECT SUM(n) FROM observed r WHERE r.segment = a.segment)
              * (SELECT SUM(n) FROM observed k WHERE k.priority = a.priority) / (SELECT SUM(n) FROM observed) AS e
  FROM observed a
)
SELECT COUNT(*) AS cells, SUM((n - e) * (n - e) / e) AS chi_square, MAX(ABS(n - e) / SQRT(e)) AS largest_residual
FROM expected;

-- gini_of_spend_by_nation
WITH spend AS (
  SELECT c.c_nationkey, c.c_custkey, COALESCE(SUM(o.o_totalprice), 0) AS total
  FROM orders o RIGHT JOIN customer c ON c.c_custkey = o.o_custkey AND o.o_orderstatus = 'F'
  GROUP BY c.c_nationkey, c.c_custkey
), placed AS (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY c_nationkey ORDER BY total, c_custkey) AS i FROM spend
)
SELECT n_name, COUNT(*) AS customers, 2.0 * SUM(i * total) / (COUNT(*) * SUM(total)) - (COUNT(*) + 1.0) / COUNT(*) AS gini
FROM placed JOIN nation ON n_nationkey = c_nationkey
GROUP BY n_name
ORDER BY n_name;

-- first_digit_audit
WITH digits AS (
  SELECT CAST(LEFT(CAST(l_extendedprice AS TEXT), 1) AS INTEGER) AS digit FROM lineitem
  WHERE l_receiptdate >= DATE '1997-01-01' AND l_linestatus = 'O'
)
SELECT digit, COUNT(*) AS n_lines, CAST(COUNT(*) AS DOUBLE PRECISION) / SUM(COUNT(*)) OVER () AS observed,
       LN(1 + 1 / CAST(digit AS DOUBLE PRECISION)) / LN(CAST(10 AS DOUBLE PRECISION)) AS benford
FROM digits GROUP BY digit ORDER BY digit;

-- holdout_experiment_readout
WITH arms AS (
  SELECT c_custkey, c_mktsegment,
         CASE WHEN SUBSTRING(MD5('spring-' || CAST(c_custkey AS TEXT)), 1, 1) IN ('0', '1', '2', '3') THEN 'holdout' ELSE 'treated' END AS arm
  FROM customer
), outcome AS (
  SELECT c_mktsegment, arm,
         CAST((SELECT COALESCE(SUM(o_totalprice), 0) FROM orders
               WHERE o_custkey = c_custkey AND o_orderdate BETWEEN DATE '1997-03-01' AND DATE '1997-08-31') AS DOUBLE PRECISION) AS y
  FROM arms
), stats AS (SELECT c_mktsegment, arm, COUNT(*) AS n, AVG(y) AS mean_y, VAR_SAMP(y) AS var_y FROM outcome GROUP BY 1, 2)
SELECT c_mktsegment, t.n AS treated, h.n AS holdout, t.mean_y - h.mean_y AS lift,
       (t.mean_y - h.mean_y) / SQRT(t.var_y / t.n + h.var_y / h.n) AS t_statistic
FROM stats t JOIN stats h USING (c_mktsegment)
WHERE t.arm = 'treated' AND h.arm = 'holdout'
ORDER BY c_mktsegment;

-- freight_allocated_to_brands
WITH allocated AS (
  SELECT l.l_partkey, l.l_extendedprice,
         CASE o.o_orderpriority WHEN '1-URGENT' THEN 900 WHEN '2-HIGH' THEN 500 ELSE 200 END
           * l.l_quantity / SUM(l.l_quantity) OVER (PARTITION BY o.o_orderkey) AS freight
  FROM orders o JOIN lineitem l ON l.l_orderkey = o.o_orderkey
  WHERE DATE_TRUNC('year', o.o_orderdate) = DATE '1994-01-01'
)
SELECT p.p_brand, SUM(a.freight) AS freight, 100 * SUM(a.freight) / SUM(a.l_extendedprice) AS pct_of_sales
FROM allocated a JOIN part p ON p.p_partkey = a.l_partkey
WHERE p.p_container NOT LIKE 'WRAP%'
GROUP BY p.p_brand
ORDER BY p.p_brand;

-- wide_view_narrow_question
WITH sales_fact AS (
  SELECT l.*, o.*, c.c_name, c.c_mktsegment, p.p_name, p.p_type, s.s_name, cn.n_name AS buyer_nation, sn.n_name AS seller_nation,
         l.l_extendedprice * (1 - l.l_discount) AS net
  FROM lineitem l
  JOIN orders o ON o.o_orderkey = l.l_orderkey
  LEFT JOIN customer c ON c.c_custkey = o.o_custkey
  LEFT JOIN part p ON p.p_partkey = l.l_partkey
  LEFT JOIN supplier s ON s.s_suppkey = l.l_suppkey
  LEFT JOIN nation cn ON cn.n_nationkey = c.c_nationkey
  LEFT JOIN nation sn ON sn.n_nationkey = s.s_nationkey
), bought AS (
  SELECT l_shipmode, SUM(net) AS bought FROM sales_fact WHERE buyer_nation = 'KENYA' AND o_orderdate >= DATE '1998-01-01' GROUP BY 1
), sold AS (
  SELECT l_shipmode, SUM(net) AS sold FROM sales_fact WHERE seller_nation = 'PERU' AND p_type LIKE '%COPPER' GROUP BY 1
)
SELECT l_shipmode, bought, sold FROM bought NATURAL JOIN sold ORDER BY l_shipmode;

-- growth_accounting
WITH quarterly AS (
  SELECT o_custkey, CAST(DATE_TRUNC('quarter', o_orderdate) AS DATE) AS qtr, SUM(o_totalprice) AS amount
  FROM orders WHERE o_orderdate >= DATE '1995-10-01' GROUP BY 1, 2
), paired AS (
  SELECT COALESCE(a.qtr, CAST(b.qtr + INTERVAL '3 months' AS DATE)) AS qtr, a.amount AS this_q, b.amount AS last_q
  FROM quarterly a FULL JOIN quarterly b ON b.o_custkey = a.o_custkey AND CAST(b.qtr + INTERVAL '3 months' AS DATE) = a.qtr
)
SELECT qtr, CASE WHEN last_q IS NULL THEN 'gained' WHEN this_q IS NULL THEN 'lost' WHEN this_q >= last_q THEN 'expanded' ELSE 'shrank' END AS movement,
       COUNT(*) AS customers, SUM(COALESCE(this_q, 0) - COALESCE(last_q, 0)) AS delta
FROM paired WHERE qtr BETWEEN DATE '1996-01-01' AND DATE '1998-04-01'
GROUP BY 1, 2
ORDER BY 1, 2;

-- efficient_frontier_of_parts
SELECT p.p_type, COUNT(*) AS undominated, MIN(p.p_retailprice) AS cheapest, MAX(p.p_size) AS largest
FROM part p
WHERE p.p_type LIKE 'ECONOMY%'
  AND NOT EXISTS (
    SELECT 1 FROM part q
    WHERE q.p_type = p.p_type AND q.p_brand = p.p_brand AND q.p_size >= p.p_size AND q.p_retailprice <= p.p_retailprice
      AND (q.p_size > p.p_size OR q.p_retailprice < p.p_retailprice))
GROUP BY p.p_type
ORDER BY p.p_type;

-- orders_held_up_by_one_mode
SELECT l.l_shipmode, COUNT(*) AS orders_held, SUM(l.l_extendedprice) AS straggler_value
FROM lineitem l
WHERE l.l_commitdate BETWEEN DATE '1996-04-01' AND DATE '1996-06-30'
  AND l.l_receiptdate - 30 > ALL (
    SELECT x.l_receiptdate FROM lineitem x WHERE x.l_orderkey = l.l_orderkey AND x.l_linenumber <> l.l_linenumber)
  AND 3 <= (SELECT COUNT(*) FROM lineitem y WHERE y.l_orderkey = l.l_orderkey)
GROUP BY l.l_shipmode
ORDER BY orders_held DESC, l.l_shipmode;

-- small_buyers_who_outspend_a_rich_one
SELECT c.c_mktsegment, COUNT(*) AS n_orders, MIN(o.o_totalprice) AS smallest
FROM customer c JOIN orders o ON o.o_custkey = c.c_custkey
WHERE c.c_acctbal < 0 AND o.o_orderdate >= DATE '1998-05-01'
  AND o.o_totalprice > ANY (
    SELECT 2 * ro.o_totalprice FROM orders ro JOIN customer rc ON rc.c_custkey = ro.o_custkey
    WHERE rc.c_acctbal > 9000 AND rc.c_nationkey = c.c_nationkey AND ro.o_orderdate = o.o_orderdate)
GROUP BY c.c_mktsegment
ORDER BY c.c_mktsegment;

-- clerks_who_beat_their_own_record
SELECT o.o_clerk, COUNT(*) AS n_orders, MAX(o.o_totalprice) AS best_of_1998
FROM orders o
WHERE o.o_orderdate >= DATE '1998-01-01'
GROUP BY o.o_clerk
HAVING MAX(o.o_totalprice) > (SELECT MAX(e.o_totalprice) FROM orders e WHERE e.o_clerk = o.o_clerk AND e.o_orderdate < DATE '1998-01-01')
    OR COUNT(*) > (SELECT COUNT(*) FROM orders e WHERE e.o_clerk = o.o_clerk AND e.o_orderdate BETWEEN DATE '1997-01-01' AND DATE '1997-12-31')
ORDER BY best_of_1998 DESC, o.o_clerk
LIMIT 100;

-- third_largest_order_threshold
SELECT c_nationkey, COUNT(*) AS customers, COUNT(third) AS with_three_orders, MAX(third) AS highest_third,
       COUNT(*) FILTER (WHERE third > 25 * c_acctbal) AS over_limit
FROM (
  SELECT c_nationkey, c_acctbal,
         (SELECT o_totalprice FROM orders WHERE o_custkey = c_custkey ORDER BY o_totalprice DESC LIMIT 1 OFFSET 2) AS third
  FROM customer WHERE c_mktsegment = 'HOUSEHOLD'
) t
GROUP BY c_nationkey
ORDER BY c_nationkey;

-- preferred_source_chosen_in_the_join
SELECT n.n_name, COUNT(*) AS parts, SUM(p.p_retailprice) AS list_value
FROM part p
JOIN supplier s ON s.s_suppkey = COALESCE(
  (SELECT l.l_suppkey FROM lineitem l WHERE l.l_partkey = p.p_partkey AND l.l_shipdate >= DATE '1998-03-01'
   GROUP BY l.l_suppkey ORDER BY SUM(l.l_quantity) DESC, l.l_suppkey LIMIT 1),
  (SELECT MIN(ps.ps_suppkey) FROM partsupp ps WHERE ps.ps_partkey = p.p_partkey))
JOIN nation n ON n.n_nationkey = s.s_nationkey
WHERE p.p_size IN (5, 15, 25, 35)
GROUP BY n.n_name
ORDER BY parts DESC, n.n_name;

-- cost_of_returns_by_lookup
SELECT EXTRACT(YEAR FROM l.l_receiptdate) AS yr,
       SUM(l.l_quantity * CASE WHEN l.l_returnflag = 'R'
             THEN (SELECT ps.ps_supplycost FROM partsupp ps WHERE ps.ps_partkey = l.l_partkey AND ps.ps_suppkey = l.l_suppkey)
             ELSE 0 END) AS written_off,
       MAX((SELECT p.p_size FROM part p WHERE p.p_partkey = l.l_partkey) * l.l_quantity) AS bulkiest
FROM lineitem l
WHERE l.l_shipmode = 'TRUCK' AND l.l_shipinstruct = 'TAKE BACK RETURN'
GROUP BY 1
ORDER BY 1;

-- contact_flags_crosstab
SELECT has_open_order, ever_urgent, richer_than_local_suppliers, COUNT(*) AS customers
FROM (
  SELECT EXISTS (SELECT 1 FROM orders o WHERE o.o_custkey = c.c_custkey AND o.o_orderstatus = 'P') AS has_open_order,
         '1-URGENT' IN (SELECT o.o_orderpriority FROM orders o WHERE o.o_custkey = c.c_custkey) AS ever_urgent,
         c.c_acctbal + 500 >= ALL (SELECT s.s_acctbal FROM supplier s WHERE s.s_nationkey = c.c_nationkey) AS richer_than_local_suppliers
  FROM customer c
) flags
GROUP BY 1, 2, 3
ORDER BY 1, 2, 3;

-- first_time_with_this_clerk_and_mode
SELECT l.l_shipmode, COUNT(*) AS novel_lines, COUNT(DISTINCT o.o_clerk) AS clerks
FROM orders o JOIN lineitem l ON l.l_orderkey = o.o_orderkey
WHERE o.o_orderdate BETWEEN DATE '1993-02-01' AND DATE '1993-02-14'
  AND l.l_shipmode NOT IN (
    SELECT pl.l_shipmode FROM orders po JOIN lineitem pl ON pl.l_orderkey = po.o_orderkey
    WHERE po.o_custkey = o.o_custkey AND po.o_orderdate < DATE '1993-02-01')
  AND o.o_clerk <> ALL (SELECT e.o_clerk FROM orders e WHERE e.o_custkey = o.o_custkey AND e.o_orderkey <> o.o_orderkey)
GROUP BY l.l_shipmode
ORDER BY l.l_shipmode;

-- recall_notification_list
SELECT c.c_custkey, c.c_name, c.c_phone
FROM customer c
WHERE c.c_custkey = ANY (
  SELECT o_custkey FROM orders WHERE o_orderkey IN (
    SELECT l_orderkey FROM lineitem
    WHERE l_returnflag <> 'R' AND l_shipdate BETWEEN DATE '1994-06-01' AND DATE '1994-12-31'
      AND l_partkey IN (SELECT p_partkey FROM part WHERE p_type LIKE '%PLATED NICKEL')
      AND l_suppkey IN (
        SELECT l_suppkey FROM lineitem WHERE l_returnflag = 'R' GROUP BY l_suppkey ORDER BY COUNT(*) DESC, l_suppkey LIMIT 20)))
ORDER BY c.c_custkey
LIMIT 200;

-- supplier_exit_exposure
SELECT s.s_name, COUNT(*) AS parts_at_risk, SUM(ps.ps_availqty) AS units
FROM supplier s JOIN partsupp ps ON ps.ps_suppkey = s.s_suppkey
WHERE s.s_acctbal < 0
  AND NOT EXISTS (
    SELECT 1 FROM partsupp alt JOIN supplier a ON a.s_suppkey = alt.ps_suppkey
    WHERE alt.ps_partkey = ps.ps_partkey AND a.s_acctbal >= 0
    GROUP BY alt.ps_partkey HAVING SUM(alt.ps_availqty) >= 1.5 * ps.ps_availqty)
GROUP BY s.s_name
ORDER BY parts_at_risk DESC, s.s_name
LIMIT 40;

-- average_of_last_five_orders
SELECT c.c_name, c.c_acctbal,
       (SELECT AVG(o_totalprice) FROM (
          SELECT o_totalprice FROM orders WHERE o_custkey = c.c_custkey ORDER BY o_orderdate DESC, o_orderkey DESC LIMIT 5) recent) AS recent_mean,
       (SELECT COUNT(DISTINCT l_suppkey) FROM lineitem
        WHERE l_orderkey IN (SELECT o_orderkey FROM orders WHERE o_custkey = c.c_custkey)) AS suppliers_used
FROM customer c
WHERE c.c_phone LIKE '27-%' AND c.c_acctbal BETWEEN 5000 AND 5080
ORDER BY c.c_custkey
LIMIT 150;

-- lateral_nearest_supplier_balance
SELECT c.c_nationkey, COUNT(*) AS matched, MAX(m.distance) AS worst_match, COUNT(DISTINCT m.s_suppkey) AS suppliers_used
FROM customer c
JOIN LATERAL (
  SELECT s.s_suppkey, ABS(s.s_acctbal - c.c_acctbal) AS distance FROM supplier s
  WHERE s.s_nationkey = c.c_nationkey ORDER BY distance, s.s_suppkey LIMIT 1
) m ON m.distance < 50
WHERE c.c_mktsegment = 'AUTOMOBILE' AND c.c_acctbal > 8500
GROUP BY c.c_nationkey
ORDER BY c.c_nationkey;

-- lateral_invoice_arithmetic
SELECT t.terms, COUNT(*) AS invoices, SUM(g.gross) AS gross, SUM(g.gross - n.net) AS tax, MAX(d.due) AS last_due
FROM lineitem l
CROSS JOIN LATERAL (SELECT l.l_extendedprice * (1 - l.l_discount) AS net) n
CROSS JOIN LATERAL (SELECT n.net * (1 + l.l_tax) AS gross) g
CROSS JOIN LATERAL (SELECT CASE WHEN l.l_shipinstruct = 'COLLECT COD' THEN 0 WHEN g.gross > 50000 THEN 60 ELSE 30 END AS terms) t
CROSS JOIN LATERAL (SELECT l.l_receiptdate + t.terms AS due) d
WHERE l.l_shipdate BETWEEN DATE '1996-09-01' AND DATE '1996-12-31' AND d.due >= DATE '1996-12-01'
GROUP BY t.terms
ORDER BY t.terms;

-- lateral_before_and_after_a_big_order
SELECT big.o_orderpriority, COUNT(*) AS events, SUM(w.n_before) AS orders_before, SUM(w.n_after) AS orders_after, AVG(w.spent_after) AS mean_after
FROM orders big,
LATERAL (
  SELECT COUNT(*) FILTER (WHERE o.o_orderdate < big.o_orderdate) AS n_before,
         COUNT(*) FILTER (WHERE o.o_orderdate > big.o_orderdate) AS n_after,
         SUM(o.o_totalprice) FILTER (WHERE o.o_orderdate > big.o_orderdate) AS spent_after
  FROM orders o
  WHERE o.o_custkey = big.o_custkey AND o.o_orderdate BETWEEN big.o_orderdate - INTERVAL '6 months' AND big.o_orderdate + INTERVAL '6 months'
) w
WHERE big.o_totalprice > 380000
GROUP BY big.o_orderpriority
ORDER BY big.o_orderpriority;

-- lateral_order_timeline
SELECT top.o_orderkey, e.happened, e.what
FROM (SELECT * FROM orders WHERE o_orderstatus = 'P' ORDER BY o_totalprice DESC, o_orderkey LIMIT 12) top
CROSS JOIN LATERAL (
  SELECT top.o_orderdate AS happened, 'placed' AS what
  UNION ALL
  SELECT l_shipdate, 'shipped ' || CAST(l_linenumber AS TEXT) FROM lineitem WHERE l_orderkey = top.o_orderkey
  UNION ALL
  SELECT MAX(l_receiptdate), 'complete' FROM lineitem WHERE l_orderkey = top.o_orderkey
) e
ORDER BY top.o_orderkey, e.happened, e.what;

-- instalment_cash_forecast
SELECT CAST(DATE_TRUNC('month', o.o_orderdate + k.n * INTERVAL '1 month') AS DATE) AS due_month, COUNT(*) AS instalments,
       SUM(o.o_totalprice / CASE WHEN o.o_totalprice > 250000 THEN 12 ELSE 3 END) AS expected_cash
FROM orders o
CROSS JOIN LATERAL GENERATE_SERIES(1, CASE WHEN o.o_totalprice > 250000 THEN 12 ELSE 3 END) AS k (n)
WHERE o.o_orderdate >= DATE '1998-01-01'
GROUP BY 1
ORDER BY 1;

-- recursive_reorder_chain
WITH RECURSIVE chain (custkey, reached, links) AS (
  SELECT o_custkey, MIN(o_orderdate), 1 FROM orders JOIN customer ON c_custkey = o_custkey WHERE c_nationkey = 12 GROUP BY o_custkey
  UNION ALL
  SELECT custkey,
         (SELECT MAX(o_orderdate) FROM orders WHERE o_custkey = custkey AND o_orderdate > reached AND o_orderdate <= reached + 180),
         links + 1
  FROM chain WHERE reached IS NOT NULL AND links < 8
)
SELECT links, COUNT(reached) AS still_going, MAX(reached) AS furthest FROM chain GROUP BY links ORDER BY links;

-- recursive_cheapest_route
WITH RECURSIVE lanes AS (
  SELECT s_nationkey AS src, c_nationkey AS dst, SUM(l_receiptdate - l_shipdate) AS cost
  FROM lineitem JOIN orders ON o_orderkey = l_orderkey JOIN customer ON c_custkey = o_custkey JOIN supplier ON s_suppkey = l_suppkey
  WHERE l_shipmode = 'RAIL' AND l_shipdate BETWEEN DATE '1995-03-01' AND DATE '1995-03-31' AND s_nationkey <> c_nationkey
  GROUP BY 1, 2
), routes AS (
  SELECT dst, cost, ARRAY[src, dst] AS visited, 1 AS legs FROM lanes WHERE src = 7
  UNION ALL
  SELECT l.dst, r.cost + l.cost, ARRAY_APPEND(r.visited, l.dst), r.legs + 1
  FROM routes r JOIN lanes l ON l.src = r.dst WHERE r.legs < 3 AND NOT (l.dst = ANY (r.visited))
)
SELECT DISTINCT ON (n.n_name) n.n_name, r.cost, r.legs, ARRAY_TO_STRING(r.visited, '>') AS route
FROM routes r JOIN nation n ON n.n_nationkey = r.dst
ORDER BY n.n_name, r.cost, r.legs, r.visited;

-- recursive_split_addresses
WITH RECURSIVE pieces (custkey, pos, piece, rest) AS (
  SELECT c_custkey, 0, CAST('' AS TEXT), CAST(REPLACE(c_address, ' ', ',') || ',' AS TEXT) FROM customer WHERE c_mktsegment = 'MACHINERY'
  UNION ALL
  SELECT custkey, pos + 1, SUBSTRING(rest FROM 1 FOR POSITION(',' IN rest) - 1), SUBSTRING(rest FROM POSITION(',' IN rest) + 1)
  FROM pieces WHERE rest <> ''
)
SELECT pos, COUNT(*) AS n_pieces, COUNT(NULLIF(piece, '')) AS non_empty, MAX(LENGTH(piece)) AS longest
FROM pieces WHERE pos > 0 GROUP BY pos ORDER BY pos;

-- recursive_truck_loading
WITH RECURSIVE dock AS (
  SELECT l_suppkey, CAST(l_quantity AS INTEGER) AS units,
         ROW_NUMBER() OVER (PARTITION BY l_suppkey ORDER BY l_shipdate, l_orderkey, l_linenumber) AS seq
  FROM lineitem WHERE l_shipmode = 'TRUCK' AND l_shipdate BETWEEN DATE '1997-01-01' AND DATE '1997-06-30'
), loading AS (
  SELECT l_suppkey, seq, 1 AS truck, units AS on_board FROM dock WHERE seq = 1
  UNION ALL
  SELECT d.l_suppkey, d.seq, CASE WHEN g.on_board + d.units > 80 THEN g.truck + 1 ELSE g.truck END,
         CASE WHEN g.on_board + d.units > 80 THEN d.units ELSE g.on_board + d.units END
  FROM loading g JOIN dock d ON d.l_suppkey = g.l_suppkey AND d.seq = g.seq + 1
)
SELECT truck, COUNT(*) AS suppliers, AVG(filled) AS mean_load
FROM (SELECT l_suppkey, truck, MAX(on_board) AS filled FROM loading GROUP BY 1, 2) t
GROUP BY truck ORDER BY truck;

-- recursive_bisect_free_shipping
WITH RECURSIVE recent AS (SELECT o_totalprice FROM orders WHERE o_orderdate >= DATE '1997-08-01'),
bisect (step, lo, hi) AS (
  SELECT 0, 0, 600000
  UNION ALL
  SELECT step + 1, CASE WHEN too_generous THEN mid ELSE lo END, CASE WHEN too_generous THEN hi ELSE mid END
  FROM (
    SELECT step, lo, hi, (lo + hi) / 2 AS mid,
           (SELECT COALESCE(SUM(o_totalprice), 0) FROM recent WHERE o_totalprice >= (lo + hi) / 2)
             > (SELECT 0.25 * SUM(o_totalprice) FROM recent) AS too_generous
    FROM bisect WHERE hi - lo > 100
  ) probe
)
SELECT step, lo, hi FROM bisect ORDER BY step;

-- peak_concurrent_shipments
WITH deltas AS (
  SELECT l_suppkey, l_shipdate AS d, 1 AS change FROM lineitem WHERE l_shipmode IN ('AIR', 'REG AIR')
  UNION ALL
  SELECT l_suppkey, l_receiptdate, -1 FROM lineitem WHERE l_shipmode IN ('AIR', 'REG AIR')
), levels AS (
  SELECT l_suppkey, SUM(SUM(change)) OVER (PARTITION BY l_suppkey ORDER BY d) AS airborne FROM deltas GROUP BY l_suppkey, d
)
SELECT peak, COUNT(*) AS suppliers
FROM (SELECT MAX(airborne) AS peak FROM levels GROUP BY l_suppkey) p
GROUP BY peak ORDER BY peak;

-- merged_waiting_periods
WITH spans AS (
  SELECT o_custkey, o_orderkey, o_orderdate AS opened, MAX(l_receiptdate) AS closed
  FROM orders JOIN lineitem ON l_orderkey = o_orderkey WHERE o_orderdate >= DATE '1996-06-01' GROUP BY 1, 2, 3
), marked AS (
  SELECT *, CASE WHEN opened <= MAX(closed) OVER (PARTITION BY o_custkey ORDER BY opened, o_orderkey
                                                 ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) THEN 0 ELSE 1 END AS fresh
  FROM spans
), numbered AS (
  SELECT *, SUM(fresh) OVER (PARTITION BY o_custkey ORDER BY opened, o_orderkey) AS spell FROM marked
)
SELECT o_custkey, MIN(opened) AS since, MAX(closed) AS till, MAX(closed) - MIN(opened) AS days_waiting, COUNT(*) AS n_orders
FROM numbered GROUP BY o_custkey, spell
ORDER BY days_waiting DESC, o_custkey, since
LIMIT 30;

-- deepest_drawdown_per_nation
WITH weekly AS (
  SELECT s_nationkey, CAST(DATE_TRUNC('week', l_shipdate) AS DATE) AS wk, SUM(l_extendedprice) AS gross
  FROM lineitem JOIN supplier ON s_suppkey = l_suppkey
  WHERE l_shipdate BETWEEN DATE '1993-01-04' AND DATE '1997-12-28' GROUP BY 1, 2
)
SELECT DISTINCT ON (s_nationkey) s_nationkey, wk, gross,
       MAX(gross) OVER (PARTITION BY s_nationkey ORDER BY wk) - gross AS drawdown,
       MAX(gross) OVER (PARTITION BY s_nationkey ORDER BY wk ROWS BETWEEN 1 FOLLOWING AND 8 FOLLOWING) AS best_of_next_eight
FROM weekly
ORDER BY s_nationkey, drawdown DESC, wk;

-- forward_filled_prices
WITH grid AS (
  SELECT p.p_partkey, CAST(g.m AS DATE) AS mon
  FROM part p CROSS JOIN GENERATE_SERIES(TIMESTAMP '1996-01-01', TIMESTAMP '1997-12-01', INTERVAL '1 month') AS g (m)
  WHERE p.p_brand = 'Brand#24'
), seen AS (
  SELECT l_partkey, CAST(DATE_TRUNC('month', l_shipdate) AS DATE) AS mon, MIN(l_discount) AS discount FROM lineitem GROUP BY 1, 2
), runs AS (
  SELECT g.p_partkey, g.mon, s.discount, COUNT(s.discount) OVER (PARTITION BY g.p_partkey ORDER BY g.mon) AS run
  FROM grid g LEFT JOIN seen s ON s.l_partkey = g.p_partkey AND s.mon = g.mon
), filled AS (SELECT mon, discount, MAX(discount) OVER (PARTITION BY p_partkey, run) AS carried FROM runs)
SELECT mon, COUNT(discount) AS observed, COUNT(carried) AS known, AVG(carried) AS mean_discount
FROM filled GROUP BY mon ORDER BY mon;

-- leave_one_out_quotes
SELECT ps_suppkey, COUNT(*) AS overpriced, MAX(ps_supplycost - dearest_rival) AS widest_gap
FROM (
  SELECT ps_suppkey, ps_supplycost,
         MAX(ps_supplycost) OVER (PARTITION BY ps_partkey ORDER BY ps_suppkey
                                  ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW) AS dearest_rival
  FROM partsupp
) q
WHERE ps_supplycost > 2 * dearest_rival
GROUP BY ps_suppkey
ORDER BY overpriced DESC, widest_gap DESC, ps_suppkey
LIMIT 25;

-- crowded_price_points
SELECT p_brand, p_partkey, p_retailprice, neighbours, in_adjacent_sizes
FROM (
  SELECT p_brand, p_partkey, p_retailprice,
         COUNT(*) OVER (PARTITION BY p_brand ORDER BY p_retailprice RANGE BETWEEN 2.50 PRECEDING AND 2.50 FOLLOWING) - 1 AS neighbours,
         COUNT(*) OVER (PARTITION BY p_brand ORDER BY p_size GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS in_adjacent_sizes
  FROM part
) t
ORDER BY neighbours DESC, p_partkey
LIMIT 40;

-- first_and_last_touch_credit
WITH journeys AS (
  SELECT DISTINCT o_custkey, FIRST_VALUE(o_orderpriority) OVER w AS first_touch, LAST_VALUE(o_orderpriority) OVER w AS last_touch,
         NTH_VALUE(o_totalprice, 2) OVER w AS second_value, SUM(o_totalprice) OVER w AS lifetime
  FROM orders WHERE o_orderdate >= DATE '1995-01-01'
  WINDOW w AS (PARTITION BY o_custkey ORDER BY o_orderdate, o_orderkey ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
)
SELECT first_touch, last_touch, COUNT(*) AS customers, SUM(lifetime) AS credited, AVG(second_value) AS mean_second_order
FROM journeys GROUP BY 1, 2 ORDER BY 1, 2;

-- reorder_survival_curve
WITH waits AS (
  SELECT LEAD(o_orderdate) OVER w IS NOT NULL AS reordered,
         (LEAD(o_orderdate, 1, DATE '1998-08-02') OVER w - o_orderdate) / 30 AS months
  FROM orders WHERE o_orderdate >= DATE '1996-01-01'
  WINDOW w AS (PARTITION BY o_custkey ORDER BY o_orderdate, o_orderkey)
), life AS (
  SELECT months, COUNT(*) FILTER (WHERE reordered) AS events, SUM(COUNT(*)) OVER (ORDER BY months DESC) AS at_risk FROM waits GROUP BY months
)
SELECT months, at_risk, events, EXP(SUM(LN(1 - CAST(events AS DOUBLE PRECISION) / at_risk)) OVER (ORDER BY months)) AS not_yet_back
FROM life WHERE months <= 18 ORDER BY months;

-- stock_runs_out_on
WITH drawn AS (
  SELECT ps.ps_partkey, ps.ps_suppkey, l.l_shipdate, l.l_quantity,
         ps.ps_availqty - SUM(l.l_quantity) OVER (PARTITION BY ps.ps_partkey, ps.ps_suppkey
           ORDER BY l.l_shipdate, l.l_orderkey, l.l_linenumber ROWS UNBOUNDED PRECEDING) AS remaining
  FROM partsupp ps JOIN lineitem l ON (l.l_partkey, l.l_suppkey) = (ps.ps_partkey, ps.ps_suppkey)
  WHERE l.l_linestatus = 'O' AND ps.ps_availqty < 500
)
SELECT CAST(DATE_TRUNC('quarter', l_shipdate) AS DATE) AS qtr,
       COUNT(*) FILTER (WHERE remaining + l_quantity >= 0) AS stockouts, SUM(LEAST(l_quantity, -remaining)) AS unfilled_units
FROM drawn WHERE remaining < 0 GROUP BY 1 ORDER BY 1;

-- big_fish_in_small_ponds
WITH standing AS (
  SELECT c_custkey, c_name, SUM(o_totalprice) AS spent,
         PERCENT_RANK() OVER (PARTITION BY c_nationkey, c_mktsegment ORDER BY SUM(o_totalprice)) AS local_rank,
         CUME_DIST() OVER (ORDER BY SUM(o_totalprice)) AS global_rank,
         DENSE_RANK() OVER (PARTITION BY c_nationkey ORDER BY COUNT(*) DESC) AS frequency_tier
  FROM customer JOIN orders ON o_custkey = c_custkey
  GROUP BY c_custkey, c_name, c_nationkey, c_mktsegment
)
SELECT c_name, spent, local_rank, global_rank, frequency_tier FROM standing
WHERE local_rank = 1 ORDER BY spent, c_custkey FETCH FIRST 30 ROWS ONLY;

-- bursts_of_ordering
SELECT burst, COUNT(*) AS n_orders, COUNT(DISTINCT o_custkey) AS customers, MAX(coming_value) AS most_still_to_come
FROM (
  SELECT o_custkey,
         COUNT(*) OVER (PARTITION BY o_custkey ORDER BY o_orderdate RANGE BETWEEN INTERVAL '10 days' PRECEDING AND INTERVAL '10 days' FOLLOWING) AS burst,
         SUM(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderdate RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS coming_value
  FROM orders WHERE o_orderstatus = 'O'
) t
GROUP BY burst ORDER BY burst;

-- median_absolute_deviation
WITH lines AS (
  SELECT p_container, CAST(l_extendedprice AS DOUBLE PRECISION) AS price
  FROM lineitem JOIN part ON p_partkey = l_partkey WHERE l_shipdate >= DATE '1997-06-01'
), centre AS (SELECT p_container, PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY price) AS med FROM lines GROUP BY p_container)
SELECT p_container, med, PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY ABS(price - med)) AS mad,
       AVG(LEAST(GREATEST(price, med / 2), med * 2)) AS clipped_mean
FROM lines JOIN centre USING (p_container)
GROUP BY p_container, med
ORDER BY p_container;

-- volume_weighted_median_cost
SELECT DISTINCT ON (n_name) n_name, ps_supplycost AS weighted_median, total_units
FROM (
  SELECT n_name, ps_supplycost, SUM(ps_availqty) OVER (PARTITION BY n_name ORDER BY ps_supplycost) AS units_so_far,
         SUM(ps_availqty) OVER (PARTITION BY n_name) AS total_units
  FROM partsupp, supplier, nation WHERE ps_suppkey = s_suppkey AND s_nationkey = n_nationkey
) t
WHERE 2 * units_so_far >= total_units
ORDER BY n_name, ps_supplycost;

-- lead_time_percentiles_with_totals
SELECT COALESCE(o_orderpriority, 'ALL') AS priority, COALESCE(l_shipinstruct, 'ALL') AS instruction, COUNT(*) AS n_lines,
       PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY l_receiptdate - o_orderdate) AS p50,
       PERCENTILE_DISC(0.875) WITHIN GROUP (ORDER BY l_receiptdate - o_orderdate) FILTER (WHERE l_returnflag = 'R') AS slow_when_returned,
       COUNT(DISTINCT o_custkey) AS customers
FROM orders JOIN lineitem ON l_orderkey = o_orderkey
WHERE o_orderdate BETWEEN DATE '1993-07-01' AND DATE '1993-12-31'
GROUP BY ROLLUP (o_orderpriority, l_shipinstruct)
ORDER BY GROUPING(o_orderpriority, l_shipinstruct), 1, 2;

-- demand_trend_by_type
WITH daily AS (
  SELECT p_type, CAST(l_shipdate - DATE '1994-01-01' AS DOUBLE PRECISION) AS t, CAST(SUM(l_quantity) AS DOUBLE PRECISION) AS units,
         CAST(AVG(l_discount) AS DOUBLE PRECISION) AS discount
  FROM part JOIN lineitem ON l_partkey = p_partkey
  WHERE l_shipdate BETWEEN DATE '1994-01-01' AND DATE '1996-12-31' GROUP BY p_type, l_shipdate
)
SELECT p_type, REGR_SLOPE(units, t) AS slope, REGR_INTERCEPT(units, t) + 1200 * REGR_SLOPE(units, t) AS forecast,
       CORR(units, discount) AS discount_correlation
FROM daily GROUP BY p_type HAVING REGR_COUNT(units, t) >= 100
ORDER BY p_type;

-- top_three_and_everyone_else
WITH ranked AS (
  SELECT r_name, p_brand, SUM(ps_availqty * ps_supplycost) AS stock,
         RANK() OVER (PARTITION BY r_name ORDER BY SUM(ps_availqty * ps_supplycost) DESC) AS pos
  FROM region JOIN nation ON n_regionkey = r_regionkey JOIN supplier ON s_nationkey = n_nationkey
  JOIN partsupp ON ps_suppkey = s_suppkey JOIN part ON p_partkey = ps_partkey
  GROUP BY r_name, p_brand
), labelled AS (SELECT r_name, CASE WHEN pos <= 3 THEN p_brand ELSE 'Other' END AS brand, stock FROM ranked)
SELECT r_name, brand, SUM(stock) AS stock,
       100 * SUM(stock) / SUM(SUM(stock)) OVER (PARTITION BY GROUPING(r_name, brand), CASE WHEN GROUPING(brand) = 0 THEN r_name END) AS pct_of_parent
FROM labelled GROUP BY ROLLUP (r_name, brand)
ORDER BY r_name NULLS FIRST, 3 DESC, brand;

-- search_facet_counts
SELECT CASE WHEN GROUPING(p_mfgr) = 0 THEN 'maker' WHEN GROUPING(p_container) = 0 THEN 'container' ELSE 'size' END AS facet,
       COALESCE(p_mfgr, p_container, CAST(p_size / 10 * 10 AS TEXT)) AS choice, COUNT(*) AS hits, MIN(p_retailprice) AS from_price
FROM part
WHERE (p_name ~ '^.*(rose|ivory|linen).*$' OR p_comment ILIKE '%final%')
  AND EXISTS (SELECT 1 FROM partsupp WHERE ps_partkey = p_partkey AND ps_availqty > 8000)
GROUP BY GROUPING SETS ((p_mfgr), (p_container), (p_size / 10 * 10))
HAVING COUNT(*) >= 5
ORDER BY facet, hits DESC, choice;

-- fiscal_receivables_ageing
WITH aged AS (
  SELECT c_mktsegment, EXTRACT(YEAR FROM o_orderdate + INTERVAL '9 months') AS fiscal_year, o_orderkey, l_extendedprice,
         CASE WHEN l_receiptdate > DATE '1996-05-31' THEN 'not due' WHEN l_receiptdate > DATE '1996-05-31' - INTERVAL '45 days' THEN 'recent'
              ELSE 'overdue' END AS bucket
  FROM customer JOIN orders ON o_custkey = c_custkey JOIN lineitem ON l_orderkey = o_orderkey
  WHERE o_orderdate BETWEEN DATE '1996-01-01' AND DATE '1996-05-31' AND l_shipinstruct <> 'COLLECT COD'
)
SELECT fiscal_year, c_mktsegment, bucket, SUM(l_extendedprice) AS owed, COUNT(DISTINCT o_orderkey) AS n_orders
FROM aged GROUP BY fiscal_year, CUBE (c_mktsegment, bucket)
ORDER BY fiscal_year, c_mktsegment NULLS LAST, bucket NULLS LAST;

-- snapshot_diff_both_ways
WITH promised AS (SELECT l_suppkey, l_shipmode FROM lineitem WHERE l_commitdate BETWEEN DATE '1997-01-01' AND DATE '1997-06-30'),
delivered AS (SELECT l_suppkey, l_shipmode FROM lineitem WHERE l_receiptdate BETWEEN DATE '1997-01-01' AND DATE '1997-06-30')
SELECT side, l_shipmode, COUNT(*) AS n_lines
FROM (
  SELECT 'short' AS side, * FROM (SELECT * FROM promised EXCEPT ALL SELECT * FROM delivered) a
  UNION ALL
  SELECT 'surplus', * FROM (SELECT * FROM delivered EXCEPT ALL SELECT * FROM promised) b
  UNION ALL
  SELECT 'matched', * FROM (SELECT * FROM promised INTERSECT ALL SELECT * FROM delivered) c
) d
GROUP BY side, l_shipmode ORDER BY side, l_shipmode;

-- parts_kept_between_half_years
SELECT s.s_name,
       (SELECT COUNT(*) FROM (
          SELECT l_partkey FROM lineitem WHERE l_suppkey = s.s_suppkey AND l_shipdate BETWEEN DATE '1995-01-01' AND DATE '1995-06-30'
          INTERSECT
          SELECT l_partkey FROM lineitem WHERE l_suppkey = s.s_suppkey AND l_shipdate BETWEEN DATE '1995-07-01' AND DATE '1995-12-31') k) AS kept
FROM supplier s
WHERE s.s_nationkey = (SELECT n_nationkey FROM nation WHERE LOWER(n_name) = 'canada')
ORDER BY kept DESC, s.s_name
LIMIT 30;

-- one_search_box
WITH hits AS (
  SELECT 'customer' AS kind, c_custkey AS id, c_comment AS body FROM customer
  UNION ALL SELECT 'supplier', s_suppkey, s_comment FROM supplier
  UNION ALL SELECT 'order', o_orderkey, o_comment FROM orders
  UNION ALL SELECT 'listing', ps_partkey * CAST(100000 AS BIGINT) + ps_suppkey, ps_comment FROM partsupp
)
SELECT kind, id, (LENGTH(body) - LENGTH(REPLACE(body, 'bold', ''))) / 4 AS mentions,
       '...' || SUBSTR(body, GREATEST(CAST(STRPOS(body, 'dolphins') AS INTEGER) - 10, 1), 30) || '...' AS snippet, COUNT(*) OVER () AS total_hits
FROM hits WHERE body LIKE '%dolphins%' AND body LIKE '%bold%' AND body NOT LIKE '%ironic%'
ORDER BY mentions DESC, kind, id
LIMIT 20 OFFSET 20;

-- nation_catalogue_overlap
WITH carried AS (
  SELECT DISTINCT s_nationkey AS nk, ps_partkey FROM partsupp JOIN supplier ON s_suppkey = ps_suppkey WHERE ps_availqty > 2500
), sizes AS (SELECT nk, COUNT(*) AS n FROM carried GROUP BY nk),
shared AS (SELECT a.nk AS x, b.nk AS y, COUNT(*) AS n FROM carried a JOIN carried b USING (ps_partkey) WHERE a.nk <> b.nk GROUP BY 1, 2)
SELECT DISTINCT ON (x) x AS nationkey, y AS most_similar, CAST(shared.n AS DOUBLE PRECISION) / (sx.n + sy.n - shared.n) AS jaccard
FROM shared JOIN sizes sx ON sx.nk = x JOIN sizes sy ON sy.nk = y
ORDER BY x, jaccard DESC, y;

-- nested_outer_join_coverage
SELECT r.r_name, COUNT(*) AS n_rows, COUNT(DISTINCT s.s_suppkey) AS suppliers, COUNT(p.p_partkey) AS brass_listings,
       COUNT(l.l_orderkey) AS late_autumn_lines
FROM region r
LEFT JOIN (nation n JOIN supplier s ON s.s_nationkey = n.n_nationkey AND s.s_acctbal > 5000) ON n.n_regionkey = r.r_regionkey
LEFT JOIN (partsupp ps JOIN part p ON p.p_partkey = ps.ps_partkey AND p.p_type LIKE 'LARGE%BRASS' AND p.p_size > 30) ON ps.ps_suppkey = s.s_suppkey
LEFT JOIN (lineitem l JOIN orders o ON o.o_orderkey = l.l_orderkey AND EXTRACT(MONTH FROM o.o_orderdate) IN (10, 11))
       ON l.l_partkey = p.p_partkey AND l.l_suppkey = s.s_suppkey AND l.l_receiptdate > l.l_commitdate
GROUP BY r.r_name
ORDER BY r.r_name;

-- first_three_lines_side_by_side
SELECT a.l_returnflag AS first_flag, b.l_returnflag AS second_flag, c.l_returnflag AS third_flag, COUNT(*) AS n_orders,
       COUNT(*) FILTER (WHERE b.l_shipmode IS NOT DISTINCT FROM c.l_shipmode) AS same_later_modes
FROM orders o
LEFT JOIN lineitem a ON a.l_orderkey = o.o_orderkey AND a.l_linenumber = 1
LEFT JOIN lineitem b ON b.l_orderkey = a.l_orderkey AND b.l_linenumber = 2
LEFT JOIN lineitem c ON c.l_orderkey = b.l_orderkey AND c.l_linenumber = 3
WHERE o.o_orderdate BETWEEN DATE '1995-02-01' AND DATE '1995-05-31'
GROUP BY 1, 2, 3
ORDER BY 1, 2 NULLS FIRST, 3 NULLS FIRST;

-- tariff_rules_with_wildcards
WITH rules (rule_no, shipmode, type_pattern, min_quantity, rate) AS (
  VALUES (1, 'AIR', '%STEEL', 30, 0.12), (2, NULL, 'PROMO%', 40, 0.08), (3, 'SHIP', NULL, 10, 0.03), (4, NULL, '%TIN', NULL, 0.05)
), applied AS (
  SELECT DISTINCT ON (l.l_orderkey, l.l_linenumber) r.rule_no, l.l_extendedprice * COALESCE(r.rate, 0.01) AS duty
  FROM lineitem l JOIN part p ON p.p_partkey = l.l_partkey
  LEFT JOIN rules r ON (r.shipmode IS NULL OR r.shipmode = l.l_shipmode) AND p.p_type LIKE COALESCE(r.type_pattern, '%')
                   AND l.l_quantity >= COALESCE(r.min_quantity, 0)
  WHERE l.l_shipdate BETWEEN DATE '1997-04-01' AND DATE '1997-06-30'
  ORDER BY l.l_orderkey, l.l_linenumber, r.rule_no
)
SELECT rule_no, COUNT(*) AS n_lines, SUM(duty) AS duty FROM applied GROUP BY rule_no ORDER BY rule_no NULLS LAST;

-- account_manager_at_time_of_receipt
WITH tenure AS (
  SELECT o_custkey, o_clerk, o_orderdate AS valid_from,
         LEAD(o_orderdate) OVER (PARTITION BY o_custkey ORDER BY o_orderdate, o_orderkey) AS valid_to
  FROM orders
)
SELECT t.o_clerk, COUNT(*) AS returns_handled, COUNT(*) FILTER (WHERE t.o_clerk <> o.o_clerk) AS inherited
FROM lineitem l
JOIN orders o ON o.o_orderkey = l.l_orderkey
JOIN tenure t ON t.o_custkey = o.o_custkey AND l.l_receiptdate >= t.valid_from AND (l.l_receiptdate < t.valid_to OR t.valid_to IS NULL)
WHERE l.l_returnflag = 'R' AND l.l_receiptdate >= DATE '1995-01-01'
GROUP BY t.o_clerk
ORDER BY inherited DESC, t.o_clerk
LIMIT 25;

-- fifo_cost_of_demand
WITH lots AS (
  SELECT ps_partkey, ps_supplycost, SUM(ps_availqty) OVER w - ps_availqty AS lo, SUM(ps_availqty) OVER w AS hi
  FROM partsupp WINDOW w AS (PARTITION BY ps_partkey ORDER BY ps_suppkey)
), needs AS (
  SELECT l_partkey, l_shipdate, 40 * (SUM(l_quantity) OVER w - l_quantity) AS lo, 40 * SUM(l_quantity) OVER w AS hi
  FROM lineitem WHERE l_shipdate >= DATE '1998-01-01'
  WINDOW w AS (PARTITION BY l_partkey ORDER BY l_shipdate, l_orderkey, l_linenumber)
)
SELECT EXTRACT(MONTH FROM n.l_shipdate) AS mon, COUNT(*) AS draws, SUM((LEAST(n.hi, s.hi) - GREATEST(n.lo, s.lo)) * s.ps_supplycost) AS cost
FROM needs n JOIN lots s ON s.ps_partkey = n.l_partkey AND s.lo < n.hi AND n.lo < s.hi
GROUP BY 1 ORDER BY 1;

-- business_days_in_transit
WITH calendar AS (
  SELECT CAST(d AS DATE) AS d FROM GENERATE_SERIES(TIMESTAMP '1996-12-01', TIMESTAMP '1997-02-28', INTERVAL '1 day') AS g (d)
  WHERE EXTRACT(DOW FROM d) NOT IN (0, 6) AND CAST(d AS DATE) NOT IN (DATE '1996-12-25', DATE '1997-01-01')
)
SELECT working_days, COUNT(*) AS n_lines, SUM(l_quantity) AS units
FROM (
  SELECT l_quantity, (SELECT COUNT(*) FROM calendar c WHERE c.d > l_shipdate AND c.d <= l_receiptdate) AS working_days
  FROM lineitem WHERE l_shipdate BETWEEN DATE '1996-12-01' AND DATE '1997-01-15'
) t
GROUP BY working_days ORDER BY working_days;

-- progressive_commission
WITH brackets (lo, hi, rate) AS (VALUES (0, 50000, 0.001), (50000, 150000, 0.002), (150000, 300000, 0.004), (300000, NULL, 0.008))
SELECT CAST(SUBSTRING(o.o_clerk FROM 7) AS INTEGER) % 20 AS team, COUNT(DISTINCT o.o_clerk) AS clerks,
       SUM((LEAST(o.o_totalprice, b.hi) - b.lo) * b.rate) AS commission, COUNT(*) FILTER (WHERE b.hi IS NULL) AS top_bracket_orders
FROM orders o JOIN brackets b ON o.o_totalprice > b.lo
WHERE o.o_orderdate >= MAKE_DATE(1996, 4, 1) AND o.o_orderdate < MAKE_DATE(1998, 4, 1)
GROUP BY 1 ORDER BY 1;

-- shipments_overtaken
SELECT a.l_shipmode AS slower, b.l_shipmode AS faster, COUNT(*) AS overtakes, MAX(a.l_receiptdate - b.l_receiptdate) AS widest
FROM lineitem a
JOIN lineitem b ON b.l_suppkey = a.l_suppkey AND b.l_shipdate > a.l_shipdate AND b.l_receiptdate < a.l_receiptdate
WHERE a.l_shipdate BETWEEN DATE '1994-09-01' AND DATE '1994-10-31' AND b.l_shipdate BETWEEN DATE '1994-09-01' AND DATE '1994-11-30'
GROUP BY 1, 2 ORDER BY 1, 2;

-- month_end_stuffing
WITH lines AS (
  SELECT l_suppkey, l_extendedprice,
         CAST(DATE_TRUNC('month', l_shipdate) + INTERVAL '1 month' - INTERVAL '1 day' AS DATE) - l_shipdate < 3 AS at_month_end,
         DATE_TRUNC('month', l_commitdate) > DATE_TRUNC('month', l_shipdate) AS pulled_forward
  FROM lineitem WHERE EXTRACT(YEAR FROM l_shipdate) IN (1993, 1994)
)
SELECT s_name, COUNT(*) AS n_lines, SUM(CAST(at_month_end AND pulled_forward AS INTEGER)) AS suspicious,
       SUM(l_extendedprice) FILTER (WHERE at_month_end AND pulled_forward) AS suspicious_value
FROM lines JOIN supplier ON s_suppkey = l_suppkey
GROUP BY s_name HAVING BOOL_OR(at_month_end AND l_extendedprice > 80000)
ORDER BY suspicious DESC, s_name
LIMIT 30;

-- anniversary_orders
SELECT EXTRACT(YEAR FROM o_orderdate) - EXTRACT(YEAR FROM joined) AS anniversary, COUNT(*) AS n_orders, SUM(o_totalprice) AS booked,
       MIN(EXTRACT(YEAR FROM AGE(CAST(o_orderdate AS TIMESTAMP), CAST(joined AS TIMESTAMP)))) AS fewest_full_years
FROM (SELECT o_orderdate, o_totalprice, MIN(o_orderdate) OVER (PARTITION BY o_custkey) AS joined FROM orders) t
WHERE o_orderdate > joined + 300 AND EXTRACT(MONTH FROM o_orderdate) = EXTRACT(MONTH FROM joined)
  AND ABS(EXTRACT(DAY FROM o_orderdate) - EXTRACT(DAY FROM joined)) <= 3
GROUP BY 1 ORDER BY 1;

-- address_format_masks
SELECT REGEXP_REPLACE(REGEXP_REPLACE(REGEXP_REPLACE(LEFT(address, 3), '[a-z]', 'a', 'g'), '[A-Z]', 'A', 'g'), '[0-9]', '9', 'g') AS mask,
       COUNT(*) AS n_rows, COUNT(*) FILTER (WHERE source = 's') AS of_suppliers,
       MIN(CONCAT_WS('/', source, LPAD(CAST(id AS TEXT), 7, '0'), TRANSLATE(phone, '-', ''))) AS example
FROM (
  SELECT 'c', c_custkey, TRIM(BOTH ' ,' FROM c_address), c_phone FROM customer
  UNION ALL
  SELECT 's', s_suppkey, TRIM(BOTH ' ,' FROM s_address), s_phone FROM supplier
) parties (source, id, address, phone)
GROUP BY 1
ORDER BY n_rows DESC, example
LIMIT 40;

-- phrases_of_unfinished_orders
WITH docs AS (
  SELECT o_orderkey, STRING_TO_ARRAY(TRIM(REGEXP_REPLACE(o_comment, '[^a-z]+', ' ', 'g')), ' ') AS words FROM orders WHERE o_orderstatus = 'P'
), bigrams AS (
  SELECT o_orderkey, words[i] || ' ' || words[i + 1] AS phrase
  FROM docs CROSS JOIN LATERAL GENERATE_SERIES(1, ARRAY_LENGTH(words, 1) - 1) AS g (i)
  WHERE LENGTH(words[i]) > 3 AND LENGTH(words[i + 1]) > 3
)
SELECT phrase, COUNT(*) AS uses, LN(CAST((SELECT COUNT(*) FROM docs) AS DOUBLE PRECISION) / COUNT(DISTINCT o_orderkey)) AS idf
FROM bigrams GROUP BY phrase
ORDER BY uses DESC, MIN(o_orderkey), phrase
LIMIT 40;

-- same_words_in_another_order
WITH signatures AS (
  SELECT p_partkey, p_brand,
         (SELECT STRING_AGG(w, ' ' ORDER BY w) FROM UNNEST((STRING_TO_ARRAY(p_name, ' '))[1:3]) AS u (w)) AS signature
  FROM part WHERE p_size <= 20
)
SELECT signature, COUNT(*) AS parts, STRING_AGG(CAST(p_partkey AS TEXT), ',' ORDER BY p_partkey DESC) AS part_keys
FROM signatures GROUP BY signature HAVING COUNT(DISTINCT p_brand) > 1
ORDER BY parts DESC, MIN(p_partkey)
LIMIT 50;

-- opening_and_closing_candles
SELECT CAST(DATE_TRUNC('month', l_shipdate) AS DATE) AS mon,
       (ARRAY_AGG(l_extendedprice ORDER BY l_shipdate, l_orderkey, l_linenumber))[1] AS opening,
       MAX(l_extendedprice) AS high, MIN(l_extendedprice) AS low,
       (ARRAY_AGG(l_extendedprice ORDER BY l_shipdate DESC, l_orderkey DESC, l_linenumber DESC))[1] AS closing,
       SUM(DISTINCT l_tax) AS sum_of_tax_rates, REPEAT('#', CAST(COUNT(*) / 200 AS INTEGER)) AS volume_bar
FROM lineitem
WHERE EXISTS (SELECT 1 FROM part WHERE p_partkey = l_partkey AND STARTS_WITH(p_type, 'MEDIUM BURNISHED'))
GROUP BY 1 ORDER BY 1;

-- which_columns_determine_which
SELECT 'part, quantity -> price' AS dependency, COUNT(*) AS n_groups, COUNT(*) FILTER (WHERE NOT holds) AS broken
FROM (SELECT MIN(l_extendedprice) = MAX(l_extendedprice) AS holds FROM lineitem WHERE l_shipdate >= DATE '1997-01-01' GROUP BY l_partkey, l_quantity) a
UNION ALL
SELECT 'customer, day -> clerk', COUNT(*), COUNT(*) FILTER (WHERE n > 1)
FROM (SELECT COUNT(DISTINCT o_clerk) AS n FROM orders GROUP BY o_custkey, o_orderdate) b
UNION ALL
SELECT 'dialling code -> nation', COUNT(DISTINCT LEFT(c_phone, 2)), COUNT(DISTINCT (LEFT(c_phone, 2), c_nationkey)) - COUNT(DISTINCT LEFT(c_phone, 2))
FROM customer
ORDER BY 3 DESC, 2 DESC;

-- missing_invoice_numbers
WITH urgent AS (SELECT o_orderkey AS k FROM orders WHERE o_orderpriority = '1-URGENT' AND o_orderstatus <> 'P'),
starts AS (SELECT k + 1 AS k FROM urgent u WHERE NOT EXISTS (SELECT 1 FROM urgent v WHERE v.k = u.k + 1) AND k < 40000)
SELECT s.k AS gap_from, (SELECT MIN(u.k) - 1 FROM urgent u WHERE u.k > s.k AND u.k < s.k + 1000) AS gap_to
FROM starts s
WHERE s.k - 1 NOT IN (SELECT l_orderkey FROM lineitem WHERE l_returnflag = 'R')
ORDER BY s.k
LIMIT 100;

-- next_page_of_order_history
SELECT o.o_orderkey, o.o_orderdate, c.c_name, items.n_lines, items.summary
FROM orders o
JOIN customer c ON c.c_custkey = o.o_custkey
LEFT JOIN (
  SELECT l_orderkey, COUNT(*) AS n_lines,
         STRING_AGG(CAST(CAST(l_quantity AS INTEGER) AS TEXT) || 'x ' || SPLIT_PART(p_name, ' ', 1), '; ' ORDER BY l_linenumber) AS summary
  FROM lineitem JOIN part ON p_partkey = l_partkey WHERE l_shipdate >= DATE '1998-01-01' GROUP BY l_orderkey
) items ON items.l_orderkey = o.o_orderkey
WHERE (o.o_orderdate, o.o_orderkey) < (DATE '1998-03-15', 300000) AND c.c_mktsegment = ANY (ARRAY['BUILDING', 'FURNITURE'])
ORDER BY o.o_orderdate DESC, o.o_orderkey DESC
LIMIT 50;

-- recommended_for_one_customer
WITH purchases AS (
  SELECT o_custkey AS custkey, l_partkey AS partkey FROM orders JOIN lineitem ON l_orderkey = o_orderkey WHERE l_returnflag <> 'R'
), mine AS (SELECT DISTINCT partkey FROM purchases WHERE custkey = 1000),
peers AS (
  SELECT custkey, COUNT(DISTINCT partkey) AS affinity FROM purchases
  WHERE partkey IN (SELECT partkey FROM mine) AND custkey <> 1000
  GROUP BY custkey ORDER BY affinity DESC, custkey LIMIT 300
)
SELECT p.p_partkey, p.p_name, SUM(peers.affinity) AS score
FROM peers JOIN purchases x USING (custkey) JOIN part p ON p.p_partkey = x.partkey
WHERE x.partkey NOT IN (SELECT partkey FROM mine)
GROUP BY p.p_partkey, p.p_name
ORDER BY score DESC, p.p_partkey
LIMIT 20;
