-- Model-written queries that each combine a few features, over the tables of ../features/generate.sql.

-- text_join_selective_dimension
SELECT f.label, count(*), sum(f.d2) FROM facts f JOIN items i ON i.code = f.code WHERE i.shop_id = 17 GROUP BY 1 ORDER BY 1;

-- uuid_snowflake_by_shop_name
SELECT s.name, count(*), max(f.body) FROM facts f JOIN items i ON i.uid = f.uid JOIN shops s ON s.id = i.shop_id
WHERE s.name LIKE 'shop 12%' GROUP BY 1 ORDER BY 1;

-- float_join_recent_items
SELECT f.label, count(*), sum(i.price) FROM facts f JOIN items i ON i.f8 = f.f8 WHERE i.added >= date '2024-12-01' GROUP BY 1 ORDER BY 1;

-- date_join_launch_days
SELECT i.id, count(*), sum(f.d2) FROM items i JOIN facts f ON f.dt = i.added WHERE i.price < 500 GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 50;

-- normalised_text_join
SELECT count(*), sum(f.d2) FROM facts f JOIN items i ON lower(trim(i.code)) = lower(trim(f.code)) WHERE i.price < 50000;

-- concatenated_key_join
SELECT s.region, count(*), sum(f.i4) FROM facts f JOIN shops s ON s.name = 'shop ' || f.i2::text WHERE s.region IN (2, 5) GROUP BY 1 ORDER BY 1;

-- uuid_cast_to_text_join
SELECT count(*), sum(f.i4) FROM facts f JOIN items i ON i.uid::text = f.uid::text WHERE i.shop_id < 10;

-- week_key_join_to_rates
SELECT r.currency, sum(f.d2 * r.rate) FROM facts f
JOIN rates r ON r.currency = f.i2 % 12 AND date_trunc('week', r.since) = date_trunc('week', f.ts) GROUP BY 1 ORDER BY 1;

-- json_key_join
SELECT i.shop_id, count(*) FROM facts f JOIN items i ON i.id = (f.doc::json -> 'owner' ->> 'id')::int
WHERE i.shop_id < 20 AND f.flag GROUP BY 1 ORDER BY 1;

-- null_safe_join_of_aggregates
WITH a AS (SELECT label_null, i2, sum(d2) AS v FROM facts WHERE flag GROUP BY 1, 2),
     b AS (SELECT label_null, i2, sum(d2) AS v FROM facts WHERE NOT flag GROUP BY 1, 2)
SELECT count(*), sum(abs(a.v - b.v)) FROM a JOIN b ON a.label_null IS NOT DISTINCT FROM b.label_null AND a.i2 = b.i2;

-- or_join_code_or_uuid
SELECT count(*), sum(i.price) FROM facts f JOIN items i ON i.code = f.code OR i.uid = f.uid WHERE f.i2 < 10 AND i.shop_id < 2;

-- in_list_join_item_or_parent
SELECT count(*), sum(f.d2) FROM facts f JOIN items i ON f.item_id IN (i.id, i.parent_id) WHERE i.shop_id = 3 AND f.i2 < 30;

-- left_or_join_to_shops
SELECT s.region, count(*) FROM facts f LEFT JOIN shops s ON s.id = f.i4_null OR s.hi = f.i4 WHERE f.i2 < 15 GROUP BY 1 ORDER BY 1;

-- join_with_or_across_tables
SELECT count(*), sum(f.d2) FROM facts f JOIN items i ON i.id = f.item_id
WHERE (f.label = 'kelp' AND i.price < 10000) OR (f.label = 'iris' AND i.shop_id = 4) OR (f.i2 = 9 AND i.added < date '2021-02-01');

-- as_of_scalar_subquery
SELECT label, sum(d2 * (SELECT rate FROM rates r WHERE r.currency = f.i2 % 12 AND r.since <= f.ts ORDER BY since DESC LIMIT 1))
FROM facts f WHERE i4 < 5000 GROUP BY 1 ORDER BY 1;

-- as_of_by_correlated_max
SELECT count(*), sum(r.rate) FROM facts f JOIN rates r ON r.currency = f.i2 % 12
WHERE f.i4 < 3000 AND r.since = (SELECT max(since) FROM rates p WHERE p.currency = f.i2 % 12 AND p.since <= f.ts);

-- last_fact_before_item_added
SELECT count(l.id), sum(l.d2) FROM items i LEFT JOIN LATERAL (
    SELECT id, d2 FROM facts f WHERE f.item_id = i.id AND f.dt <= i.added ORDER BY f.dt DESC, f.id LIMIT 1
) AS l ON true WHERE i.shop_id < 100;

-- tier_of_item_totals
WITH totals AS (SELECT item_id, sum(i4) / 10 AS total FROM facts GROUP BY 1)
SELECT tier, count(*) FROM (SELECT (SELECT max(id) FROM tiers WHERE threshold <= total) AS tier FROM totals) AS x GROUP BY 1 ORDER BY 1;

-- membership_flags_grouped
SELECT code IN (SELECT code FROM items WHERE price > 900000) AS premium,
       uid NOT IN (SELECT uid FROM items WHERE shop_id < 100) AS elsewhere, count(*), sum(d2)
FROM facts GROUP BY 1, 2 ORDER BY 1, 2;

-- items_not_in_recent_codes
SELECT shop_id / 100, count(*) FROM items WHERE code NOT IN (SELECT code FROM facts WHERE dt >= date '2024-01-01') GROUP BY 1 ORDER BY 1;

-- pair_in_group_maximum
SELECT label, count(*), sum(d2) FROM facts WHERE (item_id, ts) IN (SELECT item_id, max(ts) FROM facts GROUP BY 1) GROUP BY 1 ORDER BY 1;

-- case_of_subquery_segments
SELECT CASE WHEN id IN (SELECT item_id FROM facts WHERE d2 > 14000) THEN 'big'
            WHEN EXISTS (SELECT 1 FROM facts f WHERE f.item_id = i.id AND f.label = 'kelp') THEN 'kelp' ELSE 'other' END, count(*)
FROM items i GROUP BY 1 ORDER BY 1;

-- several_correlated_aggregates
SELECT i.id, (SELECT count(*) FROM facts f WHERE f.item_id = i.id), (SELECT max(dt) FROM facts f WHERE f.item_id = i.id),
       (SELECT sum(d2) FROM facts f WHERE f.code = i.code AND f.flag)
FROM items i ORDER BY i.price DESC, i.id LIMIT 25;

-- full_join_reconciliation
WITH a AS (SELECT code, sum(d2) AS v FROM facts WHERE extract(year FROM dt) = 2023 GROUP BY 1),
     b AS (SELECT code, sum(d2) AS v FROM facts WHERE extract(year FROM dt) = 2024 GROUP BY 1)
SELECT CASE WHEN a.code IS NULL THEN 'new' WHEN b.code IS NULL THEN 'lost' WHEN b.v > a.v THEN 'up' ELSE 'down' END,
       count(*), sum(coalesce(b.v, 0) - coalesce(a.v, 0))
FROM a FULL JOIN b ON a.code = b.code GROUP BY 1 ORDER BY 1;

-- three_way_full_join_using
SELECT dt, a, b, c FROM (SELECT dt, count(*) AS a FROM facts WHERE label = 'iris' GROUP BY 1) AS x
FULL JOIN (SELECT ts::date AS dt, sum(d2) AS b FROM facts WHERE flag GROUP BY 1) AS y USING (dt)
FULL JOIN (SELECT added AS dt, count(*) AS c FROM items GROUP BY 1) AS z USING (dt) ORDER BY dt DESC LIMIT 90;

-- full_join_unmatched_uuids
SELECT count(f.id), count(i.id), min(coalesce(f.code, i.code)) FROM (SELECT * FROM facts WHERE flag) AS f
FULL JOIN items i ON i.uid = f.uid WHERE f.id IS NULL OR i.id IS NULL;

-- basket_label_pairs
SELECT a.label, b.label, count(*) FROM facts a JOIN facts b ON a.item_id = b.item_id AND a.label < b.label
GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 20;

-- repeat_within_a_week
SELECT a.label, count(*) FROM facts a WHERE EXISTS (
    SELECT 1 FROM facts b WHERE b.uid = a.uid AND b.ts > a.ts AND b.ts <= a.ts + interval '7 days'
) GROUP BY 1 ORDER BY 1;

-- latest_by_left_self_join
SELECT count(*), sum(a.d2) FROM facts a LEFT JOIN facts b ON b.item_id = a.item_id AND b.ts > a.ts WHERE b.id IS NULL AND a.flag;

-- grandparent_chain
SELECT s.region, count(*), sum(f.d2), count(g.id) FROM facts f JOIN items i ON i.id = f.item_id
LEFT JOIN items p ON p.id = i.parent_id LEFT JOIN items g ON g.id = p.parent_id
LEFT JOIN shops s ON s.id = coalesce(g.shop_id, p.shop_id, i.shop_id) GROUP BY 1 ORDER BY 1;

-- wide_top_by_long_text
SELECT * FROM facts ORDER BY body DESC, id LIMIT 25;

-- wide_page_by_float
SELECT * FROM facts ORDER BY f8_null DESC NULLS LAST, id LIMIT 50 OFFSET 5000;

-- wide_page_by_several_keys
SELECT * FROM facts WHERE flag ORDER BY label, dt DESC, id LIMIT 50 OFFSET 200;

-- wide_newest_by_id
SELECT * FROM facts ORDER BY id DESC LIMIT 100;

-- top_nearest_by_expression
SELECT id, code, body FROM facts ORDER BY abs(f8 - 500) + abs(f4::float8 - 250), id LIMIT 10;

-- top_by_case_priority
SELECT id, label_null, code FROM facts
ORDER BY CASE label_null WHEN 'river' THEN 0 WHEN 'kelp' THEN 1 ELSE 2 END, tstz DESC, id LIMIT 30;

-- top_by_lowered_text
SELECT id, label, code FROM facts ORDER BY lower(label) DESC, upper(code), id LIMIT 40;

-- keyset_page
SELECT id, dt, code, d2 FROM facts WHERE (dt, id) > (date '2023-05-05', 1000) ORDER BY dt, id LIMIT 100;

-- top_with_left_lookups
SELECT f.id, f.body, f.doc, i.price, s.name FROM facts f LEFT JOIN items i ON i.code = f.code LEFT JOIN shops s ON s.id = i.shop_id
ORDER BY f.ts DESC, f.id LIMIT 20;

-- page_with_total_count
SELECT id, code, body, count(*) OVER () FROM facts WHERE label IN ('amber', 'cedar') ORDER BY d2 DESC, id LIMIT 25 OFFSET 50;

-- repeatable_sample_by_hash
SELECT id, label, d2 FROM facts WHERE flag ORDER BY md5(id::text), id LIMIT 100;

-- distinct_dropdown_codes
SELECT DISTINCT code FROM facts WHERE label <> 'amber' ORDER BY code LIMIT 100;

-- distinct_with_plain_limit
SELECT count(*) FROM (SELECT DISTINCT code, label FROM facts LIMIT 200) AS x;

-- distinct_over_join_limit
SELECT DISTINCT s.name, f.label FROM facts f JOIN items i ON i.id = f.item_id JOIN shops s ON s.id = i.shop_id ORDER BY 1, 2 LIMIT 100;

-- plain_limit_over_join
SELECT count(*), count(body), count(name) FROM (
    SELECT f.body, s.name FROM facts f JOIN items i ON i.code = f.code JOIN shops s ON s.id = i.shop_id LIMIT 100
) AS x;

-- plain_limit_over_groups
SELECT count(*), count(total) FROM (SELECT code, label, sum(d2) AS total FROM facts GROUP BY 1, 2 LIMIT 50) AS x;

-- plain_limit_over_union
SELECT count(*), count(code) FROM (SELECT code FROM facts WHERE body LIKE '%iris%' UNION ALL SELECT code FROM items LIMIT 100) AS x;

-- data_checks_by_exists
SELECT EXISTS (SELECT 1 FROM facts f JOIN items i ON i.id = f.item_id WHERE f.dt < i.added),
       EXISTS (SELECT 1 FROM facts WHERE d2 < 0), EXISTS (SELECT 1 FROM facts GROUP BY id HAVING count(*) > 1);

-- distinct_on_few_keys_wide
SELECT DISTINCT ON (label) label, id, code, body, doc FROM facts ORDER BY label, ts DESC, id;

-- distinct_on_text_then_group
SELECT label, count(*), sum(d2) FROM (SELECT DISTINCT ON (code) code, label, d2 FROM facts ORDER BY code, tstz DESC, id) AS x GROUP BY 1 ORDER BY 1;

-- distinct_on_over_join
SELECT DISTINCT ON (s.region, f.flag) s.region, f.flag, s.name, f.code, f.d6 FROM facts f JOIN shops s ON s.id = f.i2
ORDER BY s.region, f.flag, f.d6 DESC, f.id;

-- deduplicate_wide_then_top
SELECT id, code, body FROM (SELECT *, row_number() OVER (PARTITION BY uid ORDER BY ts DESC, id) AS n FROM facts WHERE flag) AS x
WHERE n = 1 ORDER BY d2 DESC, id LIMIT 20;

-- union_profile_of_columns
SELECT 'label' AS col, count(label), count(DISTINCT label), min(label) FROM facts
UNION ALL SELECT 'code', count(code), count(DISTINCT code), min(code) FROM facts
UNION ALL SELECT 'i4_null', count(i4_null), count(DISTINCT i4_null), min(i4_null)::text FROM facts
UNION ALL SELECT 'dt', count(dt), count(DISTINCT dt), min(dt)::text FROM facts ORDER BY 1;

-- union_ledger_regrouped
SELECT account, sum(v) FROM (
    SELECT item_id AS account, sum(d2) AS v FROM facts GROUP BY 1
    UNION ALL SELECT i4_null, -sum(d2) FROM facts WHERE i4_null IS NOT NULL GROUP BY 1
) AS x GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;

-- union_of_joins_grouped
SELECT source, region, count(*), sum(v) FROM (
    SELECT 'direct' AS source, s.region, f.d2 AS v FROM facts f JOIN shops s ON s.id = f.i2
    UNION ALL SELECT 'item', s.region, f.d2_null FROM facts f JOIN items i ON i.id = f.item_id JOIN shops s ON s.id = i.shop_id
) AS x GROUP BY 1, 2 ORDER BY 1, 2;

-- union_then_selective_join
SELECT u.kind, count(*), max(u.body) FROM (
    SELECT 'a' AS kind, item_id, body FROM facts WHERE flag UNION ALL SELECT 'b', i4_null, body FROM facts WHERE NOT flag
) AS u JOIN items i ON i.id = u.item_id WHERE i.shop_id = 42 GROUP BY 1 ORDER BY 1;

-- union_activity_feed
SELECT kind, id, happened::date, detail FROM (
    SELECT 'fact' AS kind, id, ts AS happened, body AS detail FROM facts UNION ALL SELECT 'item', id, added::timestamp, code FROM items
) AS x ORDER BY x.happened DESC, kind, id LIMIT 50;

-- intersect_three_audiences
SELECT count(*) FROM (
    SELECT uid FROM facts WHERE label = 'amber' INTERSECT SELECT uid FROM facts WHERE dt >= date '2024-01-01'
    INTERSECT SELECT uid FROM items WHERE price > 500000
) AS x;

-- except_table_difference
SELECT count(*), sum(d2) FROM (
    SELECT id, code, label, d2, dt FROM facts WHERE flag EXCEPT SELECT id, code, label, d2, dt FROM facts WHERE flag AND i2 <> 5
) AS x;

-- churned_by_except_then_join
SELECT i.shop_id, count(*) FROM (
    SELECT code FROM facts WHERE dt < date '2022-01-01' EXCEPT SELECT code FROM facts WHERE dt >= date '2024-01-01'
) AS x JOIN items i USING (code) GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;

-- pivot_months_by_case
SELECT label, sum(CASE WHEN extract(month FROM dt) = 1 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 2 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 3 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 4 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 5 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 6 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 7 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 8 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 9 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 10 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 11 THEN d2 ELSE 0 END),
       sum(CASE WHEN extract(month FROM dt) = 12 THEN d2 ELSE 0 END)
FROM facts GROUP BY 1 ORDER BY 1;

-- pivot_attributes_by_max_case
SELECT count(a), count(b), count(c), max(a || b) FROM (
    SELECT item_id, max(CASE WHEN label = 'amber' THEN label_null END) AS a, max(CASE WHEN label = 'basalt' THEN code END) AS b,
           min(CASE WHEN label = 'cedar' THEN dt END) AS c FROM facts GROUP BY 1
) AS x;

-- pivot_distinct_by_filter
SELECT label, count(DISTINCT uid) FILTER (WHERE dt >= date '2024-12-25'), count(DISTINCT uid) FILTER (WHERE dt >= date '2024-12-01'),
       count(DISTINCT CASE WHEN dt >= date '2024-10-01' THEN uid END), count(DISTINCT uid) FROM facts GROUP BY 1 ORDER BY 1;

-- unpivot_by_lateral_values
SELECT metric, count(v), sum(v), max(v) FROM facts f
CROSS JOIN LATERAL (VALUES ('i2', f.i2::bigint), ('i4', f.i4::bigint), ('i4_null', f.i4_null::bigint)) AS m (metric, v)
WHERE f.flag GROUP BY 1 ORDER BY 1;

-- monthly_dashboard_mix
SELECT date_trunc('month', ts)::date, count(*), count(DISTINCT code), count(DISTINCT i2), sum(d2) FILTER (WHERE flag),
       percentile_cont(0.5) WITHIN GROUP (ORDER BY i4), max(label_null) FROM facts GROUP BY 1 ORDER BY 1;

-- distinct_ordered_label_sets
SELECT labels, count(*) FROM (SELECT string_agg(DISTINCT label, ',' ORDER BY label) AS labels FROM facts WHERE item_id < 100000 GROUP BY item_id) AS x
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;

-- first_and_last_touch_by_array_agg
SELECT first_label, count(*), count(*) FILTER (WHERE first_label = last_label) FROM (
    SELECT (array_agg(label ORDER BY ts, id))[1] AS first_label, (array_agg(label ORDER BY ts DESC, id))[1] AS last_label
    FROM facts WHERE item_id < 100000 GROUP BY uid
) AS x GROUP BY 1 ORDER BY 1;

-- count_distinct_pairs
SELECT label, count(DISTINCT (i2, dt)), sum(d2) FROM facts GROUP BY 1 ORDER BY 1;

-- rollup_with_distinct_over_join
SELECT s.region, f.flag, count(DISTINCT f.item_id), sum(f.d2) FROM facts f JOIN shops s ON s.id = f.i2
GROUP BY ROLLUP (s.region, f.flag) ORDER BY 1 NULLS LAST, 2 NULLS LAST;

-- latency_percentiles_by_hour
SELECT extract(hour FROM ts)::int, percentile_cont(0.5) WITHIN GROUP (ORDER BY f8), percentile_cont(0.9) WITHIN GROUP (ORDER BY f8),
       percentile_cont(0.95) WITHIN GROUP (ORDER BY f8), percentile_cont(0.99) WITHIN GROUP (ORDER BY f8) FROM facts GROUP BY 1 ORDER BY 1;

-- percentile_array_filtered
SELECT label, percentile_disc(ARRAY[0.25, 0.5, 0.75]) WITHIN GROUP (ORDER BY i4_null) FILTER (WHERE flag) FROM facts GROUP BY 1 ORDER BY 1;

-- outliers_by_quartiles
WITH q AS (SELECT label, percentile_cont(0.25) WITHIN GROUP (ORDER BY i4) AS q1, percentile_cont(0.75) WITHIN GROUP (ORDER BY i4) AS q3 FROM facts GROUP BY 1)
SELECT label, count(*) FROM facts JOIN q USING (label) WHERE i4 NOT BETWEEN q1 - 0.25 * (q3 - q1) AND q3 + 0.25 * (q3 - q1) GROUP BY 1 ORDER BY 1;

-- above_own_group_average
SELECT label, count(*) FROM facts f WHERE i4 > (SELECT avg(i4) FROM facts g WHERE g.code = f.code) GROUP BY 1 ORDER BY 1;

-- group_by_many_texts_top
SELECT f.label, f.label_null, s.name, left(f.code, 1), count(*), sum(f.d2) FROM facts f JOIN shops s ON s.id = f.i2
GROUP BY 1, 2, 3, 4 ORDER BY 6 DESC, 1, 2, 3, 4 LIMIT 30;

-- group_by_all_dimension_columns
SELECT i.id, i.code, i.uid, i.added, i.price, s.name, sum(f.d2) FROM items i JOIN shops s ON s.id = i.shop_id LEFT JOIN facts f ON f.item_id = i.id
GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 7 DESC NULLS LAST, 1 LIMIT 20;

-- duplicates_by_natural_key
SELECT code, label, dt, count(*), min(id) FROM facts GROUP BY 1, 2, 3 HAVING count(*) > 1 ORDER BY 4 DESC, 5 LIMIT 50;

-- group_by_built_period_text
SELECT extract(year FROM dt)::int::text || '-' || lpad(extract(month FROM dt)::int::text, 2, '0'),
       CASE WHEN extract(isodow FROM dt) >= 6 THEN 'weekend' ELSE 'weekday' END, sum(d2) FROM facts GROUP BY 1, 2 ORDER BY 1, 2;

-- local_time_heatmap
SELECT extract(isodow FROM tstz AT TIME ZONE 'Europe/Paris')::int, extract(hour FROM tstz AT TIME ZONE 'Europe/Paris')::int,
       count(*), count(DISTINCT i2) FROM facts GROUP BY 1, 2 ORDER BY 1, 2;

-- histogram_from_bounds
WITH b AS (SELECT min(f8) AS lo, max(f8) AS hi FROM facts)
SELECT least(floor((f8 - lo) / (hi - lo) * 40)::int, 39), count(*), sum(count(*)) OVER (ORDER BY min(f8)) FROM facts, b GROUP BY 1 ORDER BY 1;

-- histogram_by_logarithm
SELECT floor(log10(f8))::int, sign(d2 - 7000)::int, count(*), max(cbrt(f8)) FROM facts GROUP BY 1, 2 ORDER BY 1, 2;

-- histogram_of_counts_with_zeroes
SELECT n, count(*) FROM (SELECT i.code, count(f.id) AS n FROM items i LEFT JOIN facts f ON f.code = i.code AND f.flag GROUP BY 1) AS x GROUP BY 1 ORDER BY 1;

-- funnel_by_filtered_minimum
SELECT count(a), count(*) FILTER (WHERE b > a), count(*) FILTER (WHERE b > a AND c > b) FROM (
    SELECT min(ts) FILTER (WHERE label = 'amber') AS a, min(ts) FILTER (WHERE label = 'basalt') AS b, min(ts) FILTER (WHERE label = 'cedar') AS c
    FROM facts GROUP BY uid
) AS x;

-- funnel_by_chained_joins
WITH a AS (SELECT code, min(ts) AS t FROM facts WHERE label = 'amber' GROUP BY 1),
     b AS (SELECT code, min(ts) AS t FROM facts JOIN a USING (code) WHERE label = 'basalt' AND ts > a.t AND ts < a.t + interval '180 days' GROUP BY 1),
     c AS (SELECT code, min(ts) AS t FROM facts JOIN b USING (code) WHERE label = 'cedar' AND ts > b.t GROUP BY 1)
SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b), (SELECT count(*) FROM c);

-- sessions_by_gap
WITH marked AS (
    SELECT id, i2, ts, CASE WHEN ts - lag(ts) OVER (PARTITION BY i2 ORDER BY ts, id) <= interval '12 hours' THEN 0 ELSE 1 END AS starts FROM facts WHERE i2 < 300
), numbered AS (SELECT i2, ts, sum(starts) OVER (PARTITION BY i2 ORDER BY ts, id) AS visit FROM marked)
SELECT count(*), max(n), max(seconds) FROM (
    SELECT count(*) AS n, extract(epoch FROM max(ts) - min(ts))::float8 AS seconds FROM numbered GROUP BY i2, visit
) AS x;

-- transition_matrix
SELECT label, following_label, count(*) FROM (
    SELECT label, lead(label) OVER (PARTITION BY code ORDER BY ts, id) AS following_label FROM facts WHERE flag
) AS x WHERE following_label IS NOT NULL GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 50;

-- longest_daily_streaks
SELECT i2, min(dt), count(*) FROM (
    SELECT i2, dt, dt - (row_number() OVER (PARTITION BY i2 ORDER BY dt))::int AS island FROM (SELECT DISTINCT i2, dt FROM facts) AS d
) AS x GROUP BY i2, island ORDER BY 3 DESC, 1, 2 LIMIT 20;

-- runs_by_row_number_difference
SELECT n, count(*) FROM (SELECT count(*) AS n FROM (
    SELECT i2, flag, row_number() OVER (PARTITION BY i2 ORDER BY id) - row_number() OVER (PARTITION BY i2, flag ORDER BY id) AS run FROM facts WHERE i2 < 300
) AS x GROUP BY i2, flag, run) AS y GROUP BY 1 ORDER BY 1;

-- gaps_in_a_sequence
SELECT a.i4 + 1 FROM (SELECT DISTINCT i4 FROM facts) AS a WHERE NOT EXISTS (SELECT 1 FROM facts b WHERE b.i4 = a.i4 + 1) ORDER BY 1 LIMIT 50;

-- forward_fill
SELECT filled, count(*) FROM (
    SELECT max(label_null) OVER (PARTITION BY i2, g) AS filled
    FROM (SELECT i2, label_null, count(label_null) OVER (PARTITION BY i2 ORDER BY id) AS g FROM facts WHERE flag) AS x
) AS y GROUP BY 1 ORDER BY 1;

-- cohort_retention_quarters
WITH firsts AS (SELECT uid, date_trunc('quarter', min(ts))::date AS cohort FROM facts GROUP BY 1)
SELECT cohort, ((extract(year FROM ts) - extract(year FROM cohort)) * 4 + extract(quarter FROM ts) - extract(quarter FROM cohort))::int, count(DISTINCT uid)
FROM facts JOIN firsts USING (uid) GROUP BY 1, 2 ORDER BY 1, 2;

-- next_month_retention
WITH active AS (SELECT DISTINCT item_id, date_trunc('month', ts) AS m FROM facts WHERE item_id < 400000)
SELECT a.m::date, count(*), count(b.item_id) FROM active a LEFT JOIN active b ON b.item_id = a.item_id AND b.m = a.m + interval '1 month' GROUP BY 1 ORDER BY 1;

-- rfm_segments
SELECT r, f, m, count(*) FROM (
    SELECT ntile(5) OVER (ORDER BY max(dt), item_id) AS r, ntile(5) OVER (ORDER BY count(*), item_id) AS f, ntile(5) OVER (ORDER BY sum(d2), item_id) AS m
    FROM facts GROUP BY item_id
) AS x GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- pareto_classes
SELECT CASE WHEN running * 10 <= total * 8 THEN 'A' WHEN running * 100 <= total * 95 THEN 'B' ELSE 'C' END, count(*) FROM (
    SELECT sum(sum(d2)) OVER (ORDER BY sum(d2) DESC, code) AS running, sum(sum(d2)) OVER () AS total FROM facts GROUP BY code
) AS x GROUP BY 1 ORDER BY 1;

-- peak_concurrency
SELECT max(open_now) FROM (SELECT sum(step) OVER (ORDER BY t) AS open_now FROM (
    SELECT ts AS t, 1 AS step FROM facts WHERE flag UNION ALL SELECT ts + i2 * interval '1 minute', -1 FROM facts WHERE flag
) AS e) AS x;

-- spine_left_join_raw_facts
SELECT d::date, count(f.id), coalesce(sum(f.d2), 0) FROM generate_series(timestamp '2024-01-01', timestamp '2024-06-30', interval '1 day') AS g (d)
LEFT JOIN facts f ON f.ts::date = d::date AND f.label = 'kelp' GROUP BY 1 ORDER BY 1;

-- spine_of_month_ranges
SELECT m::date, count(f.id), sum(f.d2) FROM generate_series(timestamp '2023-01-01', timestamp '2024-12-01', interval '1 month') AS g (m)
LEFT JOIN facts f ON f.ts >= m AND f.ts < m + interval '1 month' AND f.flag GROUP BY 1 ORDER BY 1;

-- spine_rolling_active_users
SELECT d::date, count(DISTINCT f.item_id) FROM generate_series(timestamp '2024-11-01', timestamp '2024-12-31', interval '1 day') AS g (d)
JOIN facts f ON f.dt BETWEEN d::date - 27 AND d::date WHERE f.flag GROUP BY 1 ORDER BY 1;

-- spine_by_shop_missing_days
SELECT s.region, count(*) FROM shops s CROSS JOIN generate_series(0, 364) AS g (n)
WHERE NOT EXISTS (SELECT 1 FROM facts f WHERE f.i2 = s.id AND f.dt = date '2023-01-01' + n::int) GROUP BY 1 ORDER BY 1;

-- values_mapping_left_join
SELECT coalesce(m.family, 'other'), count(*), sum(f.d2 * coalesce(m.weight, 1)) FROM facts f
LEFT JOIN (VALUES ('cedar', 'tree', 2), ('larch', 'tree', 3), ('basalt', 'rock', 4), ('granite', 'rock', 5), ('iris', 'flower', 6)) AS m (label, family, weight)
ON m.label = f.label GROUP BY 1 ORDER BY 1;

-- values_bands_join
SELECT b.name, count(*), count(DISTINCT f.i2) FROM facts f
JOIN (VALUES ('low', 0, 1000), ('middle', 1000, 5000), ('high', 5000, 12000), ('top', 12000, NULL)) AS b (name, lo, hi)
ON f.d2 >= b.lo AND (f.d2 < b.hi OR b.hi IS NULL) GROUP BY 1 ORDER BY 1;

-- values_keywords_like_join
SELECT k.word, count(*) FROM facts f JOIN (VALUES ('kelp iris'), ('river river'), ('Slate amber'), ('#99')) AS k (word)
ON f.body LIKE '%' || k.word || '%' WHERE f.i2 < 100 GROUP BY 1 ORDER BY 1;

-- values_lookup_of_wide_rows
SELECT v.wanted, f.id, f.body, f.doc FROM (VALUES ('a1d0c6e8-42'), ('c4ca4238-1'), ('c81e728d-2'), ('missing')) AS v (wanted)
LEFT JOIN facts f ON f.code = v.wanted ORDER BY 1, 2;

-- recursive_ancestor_depths
WITH RECURSIVE up (id, parent_id, depth) AS (
    SELECT id, parent_id, 0 FROM items UNION ALL SELECT up.id, p.parent_id, depth + 1 FROM up JOIN items p ON p.id = up.parent_id WHERE depth < 12
) SELECT depth, count(*), sum(id) FROM up GROUP BY 1 ORDER BY 1;

-- recursive_paths_then_facts
WITH RECURSIVE tree (id, path, depth) AS (
    SELECT id, id::text, 0 FROM items WHERE parent_id IS NULL
    UNION ALL SELECT c.id, path || '/' || c.id::text, depth + 1 FROM tree JOIN items c ON c.parent_id = tree.id
) SELECT depth, count(*), sum(f.d2), max(path) FROM tree JOIN facts f ON f.item_id = tree.id GROUP BY 1 ORDER BY 1;

-- recursive_reachable_set
WITH RECURSIVE reach (id) AS (
    SELECT id FROM items WHERE shop_id = 1 UNION SELECT f.i4_null FROM reach JOIN facts f ON f.item_id = reach.id WHERE f.i2 < 100 AND f.i4_null IS NOT NULL
) SELECT count(*), sum(id) FROM reach;

-- recursive_daily_balance
WITH RECURSIVE daily AS (SELECT dt, count(*) AS n FROM facts GROUP BY 1), balance (dt, v) AS (
    SELECT date '2023-12-31', 0::bigint
    UNION ALL SELECT b.dt + 1, b.v / 2 + coalesce(d.n, 0) FROM balance b LEFT JOIN daily d ON d.dt = b.dt + 1 WHERE b.dt < date '2024-03-31'
) SELECT dt, v FROM balance ORDER BY 1;

-- list_tags_with_distinct_users
SELECT tag, count(*), count(DISTINCT item_id) FROM (SELECT unnest(ints) AS tag, item_id FROM facts WHERE flag) AS x GROUP BY 1 ORDER BY 1;

-- list_positions_joined
SELECT u.n, s.region, count(*) FROM facts f CROSS JOIN LATERAL unnest(f.ints) WITH ORDINALITY AS u (v, n) JOIN shops s ON s.id = u.v
WHERE f.i2 < 200 GROUP BY 1, 2 ORDER BY 1, 2;

-- list_sum_by_subquery
SELECT label, sum((SELECT sum(v) FROM unnest(ints) AS u (v) WHERE v > 50)) FROM facts WHERE i2 < 200 GROUP BY 1 ORDER BY 1;

-- list_functions_mix
SELECT count(*) FILTER (WHERE ints @> ARRAY[7, 8]), sum(array_position(ints, 5)), max(array_to_string(array_append(ints, i4), '|')),
       sum(array_length(array_cat(ints, ARRAY[1, 2]), 1)) FROM facts WHERE flag;

-- word_frequencies
SELECT word, count(*) FROM (SELECT unnest(string_to_array(lower(body), ' ')) AS word FROM facts WHERE i2 < 200) AS x
WHERE word NOT LIKE '#%' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;

-- json_filter_group_and_sum
SELECT doc::json ->> 'kind', count(*), sum((doc::json ->> 'size')::int), count(doc::json ->> 'note') FROM facts
WHERE (doc::json -> 'owner' ->> 'active')::boolean AND dt >= date '2023-01-01' GROUP BY 1 ORDER BY 1;

-- json_top_by_field
SELECT id, doc::json ->> 'kind', json_array_length(doc::json -> 'marks') FROM facts WHERE flag AND (doc::json ->> 'note') IS NOT NULL
ORDER BY (doc::json ->> 'size')::int DESC, id LIMIT 20;

-- json_as_text_search
SELECT split_part(split_part(doc, '"kind": "', 2), '"', 1), count(*) FROM facts WHERE doc LIKE '%"active": true%' AND doc NOT LIKE '%"note"%' GROUP BY 1 ORDER BY 1;

-- regex_capture_grouped
SELECT regexp_replace(body, '^([a-zA-Z]+) .*$', '\1'), count(*) FROM facts WHERE i2 < 200 AND body !~ '^tourb' GROUP BY 1 ORDER BY 1;

-- regex_guarded_cast
SELECT label, sum(CASE WHEN left(code, 4) ~ '^[0-9]+$' THEN left(code, 4)::int END) FROM facts GROUP BY 1 ORDER BY 1;

-- regex_split_word_counts
SELECT array_length(regexp_split_to_array(body, '\s+'), 1), count(*) FROM facts WHERE i2 < 50 GROUP BY 1 ORDER BY 1;

-- search_box_over_columns
SELECT f.id, f.code, s.name FROM facts f JOIN shops s ON s.id = f.i2
WHERE f.code ILIKE '%ABC1%' OR f.label_null ILIKE '%abc1%' OR s.name ILIKE '%abc1%' OR f.i8::text LIKE '%77777%' ORDER BY f.dt DESC, f.id LIMIT 50;

-- classify_by_like_chain
SELECT CASE WHEN lower(body) LIKE '%slate slate%' THEN 'rock' WHEN body LIKE '%cedar larch%' OR body LIKE '%larch cedar%' THEN 'tree'
            WHEN body LIKE 'river%' THEN 'water' WHEN body LIKE '%00' THEN 'round' ELSE 'other' END, count(*), sum(d2)
FROM facts WHERE flag GROUP BY 1 ORDER BY 1;

-- text_shapes_by_translate
SELECT translate(left(code, 6), '0123456789abcdef', '9999999999aaaaaa'), count(*), min(reverse(code)) FROM facts GROUP BY 1 ORDER BY 1;

-- text_masking
SELECT ascii(label), max(concat(upper(left(label, 1)), repeat('*', length(label) - 1), '@', rpad(rtrim(code, '0123456789'), 12, chr(46)))),
       count(*) FILTER (WHERE starts_with(code, 'f')) FROM facts GROUP BY 1 ORDER BY 1;

-- surrogate_key_uniqueness
SELECT count(*), count(DISTINCT md5(concat_ws('|', item_id::text, coalesce(label_null, '_'), dt::text))) FROM facts WHERE flag;

-- age_buckets
SELECT extract(year FROM age(f.ts, i.added::timestamp))::int, count(*), sum(f.d2) FROM facts f JOIN items i ON i.id = f.item_id
WHERE f.ts >= i.added GROUP BY 1 ORDER BY 1;

-- month_end_and_fiscal_quarter
SELECT extract(quarter FROM dt + interval '9 months')::int, extract(isoyear FROM dt)::int, count(*),
       count(*) FILTER (WHERE dt = (date_trunc('month', dt::timestamp) + interval '1 month' - interval '1 day')::date), max(extract(doy FROM dt))::int
FROM facts GROUP BY 1, 2 ORDER BY 1, 2;

-- busiest_five_minutes
SELECT floor(extract(epoch FROM dt + tm) / 300)::bigint, count(*), sum(d2) FROM facts GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;

-- cleaning_layers_then_group
WITH cleaned AS (
    SELECT coalesce(nullif(nullif(lower(trim(label_null)), ''), 'amber'), 'unknown') AS kind,
           CASE WHEN d2_null IS NULL OR d2_null <= 0 THEN d2 ELSE least(d2_null, 900) END AS amount, coalesce(i4_null, 0) AS units, flag FROM facts
), mapped AS (
    SELECT CASE WHEN kind IN ('cedar', 'larch', 'juniper') THEN 'tree' WHEN kind IN ('slate', 'basalt', 'granite') THEN 'rock' ELSE kind END AS family,
           CASE WHEN amount < 100 THEN 'small' WHEN amount < 800 THEN 'medium' ELSE 'large' END AS band,
           CASE WHEN flag THEN -amount ELSE amount END AS signed_amount, units FROM cleaned
) SELECT family, band, count(*), sum(signed_amount), sum(round(signed_amount * 1.2, 2)), sum(units) FROM mapped WHERE family <> 'unknown' GROUP BY 1, 2 ORDER BY 1, 2;

-- year_over_year_by_self_joined_cte
WITH monthly AS (
    SELECT s.region, f.label, date_trunc('month', f.ts) AS m, sum(f.d2) AS v FROM facts f JOIN shops s ON s.id = f.i2 GROUP BY 1, 2, 3
) SELECT a.region, a.label, a.m::date, a.v - b.v, (a.v - b.v)::float8 / nullif(b.v, 0)::float8 FROM monthly a
JOIN monthly b ON b.region = a.region AND b.label = a.label AND b.m = a.m - interval '1 year' ORDER BY 4 DESC, 1, 2, 3 LIMIT 25;

-- top_three_per_shop_by_lateral
SELECT s.name, t.code, t.d2 FROM shops s CROSS JOIN LATERAL (
    SELECT id, code, d2 FROM facts f WHERE f.i2 = s.id ORDER BY d2 DESC, id LIMIT 3
) AS t WHERE s.region = 3 ORDER BY s.id, t.d2 DESC, t.id LIMIT 150;

-- top_codes_and_other
WITH leaders AS (SELECT code FROM facts GROUP BY 1 ORDER BY sum(d2) DESC, 1 LIMIT 10)
SELECT coalesce(l.code, 'other'), extract(year FROM f.dt)::int, sum(f.d2) FROM facts f LEFT JOIN leaders l ON l.code = f.code GROUP BY 1, 2 ORDER BY 1, 2;

-- quantified_comparisons
SELECT label, count(*) FROM facts WHERE i4 > ALL (SELECT price FROM items WHERE shop_id = 7 AND price < 900000)
AND code = ANY (SELECT code FROM items WHERE added < date '2022-01-01') GROUP BY 1 ORDER BY 1;
