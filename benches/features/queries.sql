-- Model-written queries of one feature each, which mean the same in PostgreSQL and DuckDB. See generate.sql.
-- Most are wrapped in an aggregate, which keeps the answer small and needs every row of the feature's result.

-- Filters, on each type.

-- filter_smallint
SELECT count(*), sum(id) FROM facts WHERE i2 < 100;

-- filter_int_between
SELECT count(*), sum(id) FROM facts WHERE i4 BETWEEN 250000 AND 750000;

-- filter_bigint
SELECT count(*), sum(id) FROM facts WHERE i8 > 990000000000;

-- filter_one_row
SELECT id, i4, d2, dt, code, body FROM facts WHERE id = 4242;

-- filter_int_list
SELECT count(*), sum(id)
FROM facts WHERE i4_null IN (3, 141, 592, 6535, 8979, 32384, 62643, 38327, 95028, 84197, 16939, 93751);

-- filter_decimal
SELECT count(*), sum(id) FROM facts WHERE d2 >= 1234.56 AND d6 < 500.000001;

-- filter_real
SELECT count(*), sum(id) FROM facts WHERE f4 < 250.5;

-- filter_double
SELECT count(*), sum(id) FROM facts WHERE f8 > 900;

-- filter_boolean
SELECT count(*), sum(id) FROM facts WHERE flag;

-- filter_date
SELECT count(*), sum(id) FROM facts WHERE dt >= date '2023-03-01' AND dt < date '2023-06-01';

-- filter_timestamp
SELECT count(*), sum(id) FROM facts WHERE ts >= timestamp '2024-06-15 12:00';

-- filter_timestamptz
SELECT count(*), sum(id) FROM facts WHERE tstz < timestamptz '2021-09-01 00:00+02';

-- filter_time
SELECT count(*), sum(id) FROM facts WHERE tm BETWEEN time '09:00' AND time '17:30';

-- filter_uuid
SELECT count(*), sum(id) FROM facts WHERE uid = '1c7082c8-4e57-6341-de71-3934775ff522'::uuid;

-- filter_short_text_list
SELECT count(*), sum(id) FROM facts WHERE label IN ('cedar', 'kelp', 'quartz');

-- filter_text_equal
SELECT count(*), sum(id) FROM facts WHERE code = 'a1d0c6e8-42';

-- filter_text_range
SELECT count(*), sum(id) FROM facts WHERE code >= '4' AND code < '8';

-- filter_null
SELECT count(*), sum(id) FROM facts WHERE i4_null IS NULL;

-- filter_distinct_from
SELECT count(*), sum(id) FROM facts WHERE label_null IS DISTINCT FROM label;

-- filter_or_of_columns
SELECT count(*), sum(id) FROM facts WHERE i2 = 7 OR f8 < 10 OR label = 'river';

-- Joins, by kind and by key.

-- join_small
SELECT count(*), sum(f.i4 * s.region) FROM facts f JOIN shops s ON s.id = f.i2;

-- join_inner
SELECT count(*), sum(greatest(f.i4, i.price)) FROM facts f JOIN items i ON i.id = f.item_id;

-- join_large
SELECT count(*), sum(greatest(a.i4, b.i4)) FROM facts a JOIN facts b ON b.id = a.item_id * 5 + a.i2 % 5;

-- join_left
SELECT count(*), sum(greatest(f.i4, i.price)) FROM facts f LEFT JOIN items i ON i.id = f.item_id;

-- join_left_from_the_smaller
SELECT count(*), sum(greatest(f.i4, i.price)) FROM items i LEFT JOIN facts f ON f.item_id = i.id AND f.i4 > i.price;

-- join_full
SELECT count(*), count(f.id), count(i.id) FROM facts f FULL JOIN items i ON i.id = f.item_id;

-- join_semi
SELECT count(*), sum(id) FROM facts WHERE item_id IN (SELECT id FROM items WHERE price < 500000);

-- join_semi_with_inequality
SELECT count(*), sum(id) FROM items i WHERE EXISTS (SELECT 1 FROM facts f WHERE f.item_id = i.id AND f.i4 > i.price);

-- join_anti
SELECT count(*), sum(id) FROM facts f WHERE NOT EXISTS (SELECT 1 FROM items i WHERE i.id = f.item_id);

-- join_not_in_with_null_keys
SELECT count(*), sum(id) FROM facts WHERE i4_null NOT IN (SELECT id FROM items);

-- join_not_in_a_list_with_nulls
SELECT count(*), count(absent) FROM (SELECT item_id NOT IN (SELECT parent_id FROM items) AS absent FROM facts) AS x;

-- join_in_as_a_column
SELECT count(*) FILTER (WHERE present), count(present) FROM (
    SELECT i4_null IN (SELECT id FROM items) AS present FROM facts
) AS x;

-- join_exists_as_a_column
SELECT sum(present::int) FROM (
    SELECT EXISTS (SELECT 1 FROM items i WHERE i.id = f.item_id) AS present FROM facts f
) AS x;

-- join_in_under_or
SELECT count(*), sum(id) FROM facts WHERE flag OR item_id IN (SELECT id FROM items WHERE price < 100000);

-- join_exists_under_or
SELECT count(*), sum(id) FROM facts f WHERE i2 < 100 OR EXISTS (SELECT 1 FROM items i WHERE i.parent_id = f.item_id);

-- join_range
SELECT count(*), sum(s.region) FROM facts f JOIN shops s ON f.i4 BETWEEN s.lo AND s.hi WHERE f.i2 < 100;

-- join_band
SELECT count(*), sum(i.shop_id)
FROM facts f JOIN items i ON f.i4 BETWEEN i.price - 2 AND i.price + 2
WHERE f.i2 < 20 AND i.shop_id < 200;

-- join_key_and_band
SELECT count(*), sum(greatest(f.i4, i.price))
FROM facts f JOIN items i ON i.id = f.item_id AND f.dt BETWEEN i.added - 30 AND i.added + 30;

-- join_as_of_lateral
SELECT count(*), sum(r.rate) FROM facts f LEFT JOIN LATERAL (
    SELECT rate FROM rates WHERE currency = f.i4 % 12 AND since <= f.ts ORDER BY since DESC LIMIT 1
) AS r ON true WHERE f.i2 < 10;

-- join_as_of_periods
SELECT count(*), sum(r.rate) FROM facts f JOIN (
    SELECT *, lead(since, 1, timestamp '2100-01-01') OVER (PARTITION BY currency ORDER BY since) AS ended FROM rates
) AS r ON r.currency = f.i4 % 12 AND f.ts >= r.since AND f.ts < r.ended WHERE f.i2 < 100;

-- join_or_of_equalities
SELECT count(*), sum(s.region) FROM facts f JOIN shops s ON s.id = f.i2 OR s.lo = f.i4_null WHERE f.i4 < 20000;

-- join_keyless
SELECT count(*), sum(t.id) FROM facts f JOIN tiers t ON (f.i4 + t.threshold) % 7 = 0;

-- join_cross
SELECT sum(greatest(f.i4, t.threshold)) FROM facts f CROSS JOIN tiers t;

-- join_text_key
SELECT count(*), sum(greatest(f.i4, i.price)) FROM facts f JOIN items i ON i.code = f.code;

-- join_uuid_key
SELECT count(*), sum(greatest(f.i4, i.price)) FROM facts f JOIN items i ON i.uid = f.uid;

-- join_float_key
SELECT count(*), sum(greatest(f.i4, i.price)) FROM facts f JOIN items i ON i.f8 = f.f8;

-- join_two_keys
SELECT count(*), sum(greatest(f.i4, i.price)) FROM facts f JOIN items i ON i.shop_id = f.i2 AND i.added = f.dt;

-- Aggregates. Where a table's statistics could give the answer, a filter rules them out.

-- sum_integers
SELECT sum(i2), sum(i4), sum(i8), sum(i4_null) FROM facts;

-- sum_decimals
SELECT sum(d2), sum(d6), sum(d2_null) FROM facts;

-- sum_floats
SELECT sum(f4::float8), sum(f8), sum(f8_null) FROM facts;

-- avg_numbers
SELECT avg(i4), avg(i8), avg(d2), avg(f8) FROM facts;

-- min_max_numbers
SELECT min(i4), max(i8), min(d2), max(d6), max(f4)::float8, min(f8) FROM facts WHERE i2 <> 7;

-- min_max_times
SELECT min(dt), max(ts)::date, min(tstz)::date, max(tm)::text FROM facts WHERE i2 <> 7;

-- min_max_texts
SELECT min(label), max(code), min(body) FROM facts WHERE i2 <> 7;

-- count_nullable
SELECT count(i4_null), count(d2_null), count(label_null) FROM facts WHERE i2 <> 7;

-- aggregate_filter
SELECT count(*) FILTER (WHERE flag), sum(d2) FILTER (WHERE i2 < 500), avg(f8) FILTER (WHERE i4 > 900000) FROM facts;

-- count_distinct_bigint
SELECT count(DISTINCT i8) FROM facts;

-- count_distinct_text
SELECT count(DISTINCT code) FROM facts;

-- sum_distinct
SELECT sum(DISTINCT d2) FROM facts;

-- several_distinct
SELECT count(DISTINCT i2), count(DISTINCT item_id), count(DISTINCT dt), count(DISTINCT label) FROM facts;

-- distinct_in_few_groups
SELECT label, count(DISTINCT item_id) FROM facts GROUP BY 1 ORDER BY 1;

-- distinct_in_many_groups
SELECT count(*), sum(n) FROM (SELECT count(DISTINCT label) AS n FROM facts GROUP BY item_id) AS x;

-- ordered_string_agg
SELECT count(*), max(s), sum(length(s)) FROM (
    SELECT string_agg(label, ',' ORDER BY id) AS s FROM facts GROUP BY i4_null
) AS x;

-- ordered_array_agg
SELECT count(*), sum(a[1]) FROM (SELECT array_agg(i4 ORDER BY ts, id) AS a FROM facts GROUP BY i2) AS x;

-- percentile_cont
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY f8) FROM facts;

-- percentile_disc_in_few_groups
SELECT label, percentile_disc(0.75) WITHIN GROUP (ORDER BY d2) FROM facts GROUP BY 1 ORDER BY 1;

-- percentile_in_many_groups
SELECT count(*), sum(p) FROM (
    SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY i4) AS p FROM facts GROUP BY i4_null
) AS x;

-- mode
SELECT flag, mode() WITHIN GROUP (ORDER BY label) FROM facts GROUP BY 1 ORDER BY 1;

-- deviation_floats
SELECT stddev_samp(f8), var_pop(f8_null) FROM facts;

-- deviation_exact_numbers
SELECT stddev_pop(i4), var_samp(d2) FROM facts;

-- correlation
SELECT label, corr(d2, i4), covar_samp(d2, i4) FROM facts GROUP BY 1 ORDER BY 1;

-- regression
SELECT regr_slope(d2, i4), regr_intercept(d2, i4), regr_r2(d2, i4) FROM facts;

-- bool_aggregates
SELECT sum(a::int), sum(b::int) FROM (SELECT bool_and(flag) AS a, bool_or(flag) AS b FROM facts GROUP BY i4_null) AS x;

-- bit_aggregates
SELECT bit_and(i4), bit_or(i2), bit_xor(i8) FROM facts;

-- group_by_boolean
SELECT flag, count(*), sum(i4) FROM facts GROUP BY 1 ORDER BY 1;

-- group_by_short_text
SELECT label_null, count(*), sum(i4) FROM facts GROUP BY 1 ORDER BY 1;

-- group_by_smallint
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY i2) AS x;

-- group_by_int
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY item_id) AS x;

-- group_by_unique_bigint
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY i8) AS x;

-- group_by_decimal
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY d2) AS x;

-- group_by_double
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY f8_null) AS x;

-- group_by_date
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY dt) AS x;

-- group_by_timestamp
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY ts) AS x;

-- group_by_time
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY tm) AS x;

-- group_by_uuid
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY uid) AS x;

-- group_by_text
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY code) AS x;

-- group_by_long_text
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY body) AS x;

-- group_by_list
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY ints) AS x;

-- group_by_several_keys
SELECT count(*), max(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY label, dt, flag) AS x;

-- rollup
SELECT count(*), sum(total) FROM (SELECT sum(d2) AS total FROM facts GROUP BY ROLLUP (label, dt)) AS x;

-- cube
SELECT count(*), sum(total) FROM (SELECT sum(i4) AS total FROM facts GROUP BY CUBE (label, flag, label_null)) AS x;

-- grouping_sets
SELECT count(*), sum(n * g) FROM (
    SELECT count(*) AS n, grouping(i2, dt, label) AS g FROM facts GROUP BY GROUPING SETS ((i2), (dt), (label, i2))
) AS x;

-- Windows: each function, then frames, then orders of each type. Where ties would matter, id breaks them.

-- window_row_number_small_partitions
SELECT sum(w * i2) FROM (SELECT i2, row_number() OVER (PARTITION BY item_id ORDER BY id) AS w FROM facts) AS x;

-- window_row_number_large_partitions
SELECT sum(w * i2) FROM (SELECT i2, row_number() OVER (PARTITION BY label ORDER BY i4, id) AS w FROM facts) AS x;

-- window_rank
SELECT sum(w * i2) FROM (SELECT i2, rank() OVER (PARTITION BY label ORDER BY i4) AS w FROM facts) AS x;

-- window_dense_rank
SELECT sum(w * i2) FROM (SELECT i2, dense_rank() OVER (PARTITION BY label ORDER BY dt) AS w FROM facts) AS x;

-- window_percent_rank
SELECT sum(w * i2) FROM (SELECT i2, percent_rank() OVER (PARTITION BY dt ORDER BY i4) AS w FROM facts) AS x;

-- window_cume_dist
SELECT sum(w * i2) FROM (SELECT i2, cume_dist() OVER (PARTITION BY dt ORDER BY i4) AS w FROM facts) AS x;

-- window_ntile
SELECT sum(w * i2) FROM (SELECT i2, ntile(100) OVER (ORDER BY i8, id) AS w FROM facts) AS x;

-- window_lag
SELECT sum(w) FROM (SELECT lag(i4) OVER (PARTITION BY item_id ORDER BY id) AS w FROM facts) AS x;

-- window_lead_text
SELECT sum(length(w)) FROM (SELECT lead(code, 2, '') OVER (PARTITION BY i2 ORDER BY id) AS w FROM facts) AS x;

-- window_first_value
SELECT sum(w) FROM (SELECT first_value(d2) OVER (PARTITION BY item_id ORDER BY id) AS w FROM facts) AS x;

-- window_last_value
SELECT sum(w) FROM (
    SELECT last_value(i4) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS w
    FROM facts
) AS x;

-- window_nth_value
SELECT sum(w) FROM (SELECT nth_value(i4, 3) OVER (PARTITION BY item_id ORDER BY id) AS w FROM facts) AS x;

-- window_top_of_each_partition
SELECT count(*), sum(id) FROM (
    SELECT id, row_number() OVER (PARTITION BY i2 ORDER BY f8 DESC, id) AS w FROM facts
) AS x WHERE w <= 3;

-- window_whole_table
SELECT sum(w * i2) FROM (SELECT i2, avg(f8) OVER () AS w FROM facts) AS x;

-- window_whole_partition
SELECT sum(w) FROM (SELECT sum(d2) OVER (PARTITION BY item_id) AS w FROM facts) AS x;

-- window_running_sum
SELECT sum(w) FROM (SELECT sum(i4) OVER (ORDER BY id) AS w FROM facts) AS x;

-- window_running_count_with_filter
SELECT sum(w) FROM (SELECT count(*) FILTER (WHERE flag) OVER (PARTITION BY item_id ORDER BY id) AS w FROM facts) AS x;

-- window_moving_sum_int
SELECT sum(w) FROM (
    SELECT sum(i4) OVER (PARTITION BY label ORDER BY id ROWS BETWEEN 99 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_sum_decimal
SELECT sum(w) FROM (
    SELECT sum(d2) OVER (PARTITION BY label ORDER BY id ROWS BETWEEN 99 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_sum_double
SELECT sum(w) FROM (
    SELECT sum(f8) OVER (PARTITION BY label ORDER BY id ROWS BETWEEN 99 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_avg_int
SELECT sum(w) FROM (
    SELECT avg(i4_null) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN 10 PRECEDING AND 10 FOLLOWING) AS w FROM facts
) AS x;

-- window_moving_avg_decimal
SELECT sum(w) FROM (
    SELECT avg(d2) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN 6 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_avg_double
SELECT sum(w) FROM (
    SELECT avg(f8) OVER (PARTITION BY item_id ORDER BY id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_min_int
SELECT sum(w) FROM (
    SELECT min(i4) OVER (PARTITION BY label ORDER BY id ROWS BETWEEN 999 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_max_decimal
SELECT sum(w) FROM (
    SELECT max(d2) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN 29 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_max_double
SELECT sum(w) FROM (
    SELECT max(f8) OVER (PARTITION BY label ORDER BY id ROWS BETWEEN 50 PRECEDING AND 50 FOLLOWING) AS w FROM facts
) AS x;

-- window_moving_stddev_int
SELECT sum(w) FROM (
    SELECT stddev(i4) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN 19 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_stddev_decimal
SELECT sum(w) FROM (
    SELECT stddev(d2) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN 19 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_moving_stddev_double
SELECT sum(w) FROM (
    SELECT stddev(f8) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN 19 PRECEDING AND CURRENT ROW) AS w FROM facts
) AS x;

-- window_range_of_integers
SELECT sum(w) FROM (
    SELECT sum(i2) OVER (PARTITION BY label ORDER BY i4 RANGE BETWEEN 20 PRECEDING AND 20 FOLLOWING) AS w FROM facts
) AS x;

-- window_range_of_time
SELECT sum(w) FROM (
    SELECT count(*) OVER (PARTITION BY i2 ORDER BY ts RANGE BETWEEN interval '7 days' PRECEDING AND CURRENT ROW) AS w
    FROM facts
) AS x;

-- window_groups_frame
SELECT sum(w) FROM (
    SELECT sum(i4) OVER (PARTITION BY i2 ORDER BY dt GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING) AS w FROM facts
) AS x;

-- window_exclude_current_row
SELECT sum(w) FROM (
    SELECT sum(i4) OVER (PARTITION BY i2 ORDER BY id ROWS BETWEEN 5 PRECEDING AND 5 FOLLOWING EXCLUDE CURRENT ROW) AS w
    FROM facts
) AS x;

-- window_exclude_ties
SELECT sum(w) FROM (
    SELECT max(i4) OVER (PARTITION BY i2 ORDER BY dt RANGE CURRENT ROW EXCLUDE TIES) AS w FROM facts
) AS x;

-- window_ordered_by_decimal
SELECT sum(w * i2) FROM (SELECT i2, rank() OVER (PARTITION BY flag ORDER BY d6) AS w FROM facts) AS x;

-- window_ordered_by_double
SELECT sum(w * i2) FROM (SELECT i2, rank() OVER (PARTITION BY flag ORDER BY f8_null DESC) AS w FROM facts) AS x;

-- window_ordered_by_timestamptz
SELECT sum(w * i2) FROM (SELECT i2, rank() OVER (PARTITION BY flag ORDER BY tstz) AS w FROM facts) AS x;

-- window_ordered_by_text
SELECT sum(w * i2) FROM (SELECT i2, rank() OVER (PARTITION BY flag ORDER BY code) AS w FROM facts) AS x;

-- window_ordered_by_uuid
SELECT sum(w * i2) FROM (SELECT i2, rank() OVER (PARTITION BY flag ORDER BY uid) AS w FROM facts) AS x;

-- Sorts, sets and generated rows. An OFFSET without a LIMIT makes an engine sort every row.

-- sort_bigint
SELECT count(*), sum(id) FROM (SELECT id FROM facts ORDER BY i8, id OFFSET 1000) AS x;

-- sort_double
SELECT count(*), sum(id) FROM (SELECT id FROM facts ORDER BY f8 DESC, id OFFSET 1000) AS x;

-- sort_timestamp
SELECT count(*), sum(id) FROM (SELECT id FROM facts ORDER BY ts, id OFFSET 1000) AS x;

-- sort_uuid
SELECT count(*), sum(id) FROM (SELECT id FROM facts ORDER BY uid, id OFFSET 1000) AS x;

-- sort_text
SELECT count(*), sum(id) FROM (SELECT id FROM facts ORDER BY code, id OFFSET 1000) AS x;

-- sort_several_keys
SELECT count(*), sum(id) FROM (SELECT id FROM facts ORDER BY label_null NULLS FIRST, dt DESC, d2, id OFFSET 1000) AS x;

-- sort_long_text
SELECT count(*), sum(id) FROM (SELECT id FROM facts WHERE flag ORDER BY body, id OFFSET 1000) AS x;

-- top_by_number
SELECT id, d6 FROM facts ORDER BY d6 DESC, id LIMIT 10;

-- top_by_text
SELECT id, code FROM facts ORDER BY code, id LIMIT 100;

-- top_of_wide_rows
SELECT id, i8, d2, f8, dt, code, body, doc FROM facts ORDER BY ts DESC, id LIMIT 20;

-- top_after_an_offset
SELECT id, i4 FROM facts ORDER BY i4, id LIMIT 20 OFFSET 40000;

-- distinct_rows
SELECT count(*), sum(i2) FROM (SELECT DISTINCT i2, dt FROM facts) AS x;

-- distinct_on
SELECT count(*), sum(i4) FROM (SELECT DISTINCT ON (item_id) i4 FROM facts ORDER BY item_id, ts DESC, id) AS x;

-- union_all
SELECT count(*), sum(v) FROM (SELECT i4 AS v FROM facts WHERE flag UNION ALL SELECT i8 FROM facts) AS x;

-- union
SELECT count(*), max(code) FROM (SELECT code FROM facts UNION SELECT code FROM items) AS x;

-- intersect
SELECT count(*), sum(i4) FROM (SELECT i4 FROM facts INTERSECT SELECT price FROM items) AS x;

-- except
SELECT count(*), sum(item_id) FROM (SELECT item_id FROM facts EXCEPT SELECT parent_id FROM items) AS x;

-- except_all
SELECT count(*), sum(i4) FROM (SELECT i4 FROM facts WHERE flag EXCEPT ALL SELECT price FROM items) AS x;

-- unnest
SELECT count(*), sum(v * i2) FROM facts, unnest(ints) AS u (v);

-- generate_series
SELECT count(*), sum(n % 7) FROM generate_series(1, 20000000) AS g (n);

-- generate_series_of_each_row
SELECT count(*), sum(n) FROM items, generate_series(1, shop_id % 10) AS g (n);

-- Functions of numbers, and casts.

-- integer_arithmetic
SELECT sum((i8 - i4) * 3 + i2 * i4) FROM facts;

-- integer_division
SELECT sum(i8 / (i4 + 1)), sum(i4 % 97) FROM facts;

-- integer_bits
SELECT sum((i8 >> 4) & (i4 | 255)) FROM facts;

-- float_arithmetic
SELECT sum((f8 * f8 + f4) / (f8 + 1)) FROM facts;

-- float_powers
SELECT sum(sqrt(f8)), sum(ln(f8)), sum(exp(f8_null)), sum(power(f8, 1.5)) FROM facts;

-- float_trigonometry
SELECT sum(sin(f8_null) * cos(f8_null)), sum(atan2(f8, f4)) FROM facts;

-- float_rounding
SELECT sum(round(f8)), sum(floor(f8)), sum(ceil(f8_null * 10)) FROM facts;

-- decimal_arithmetic
SELECT sum(d2 * (1 - d2_null) + d6) FROM facts;

-- decimal_division
SELECT sum(d2 / (d6 + 1)) FROM facts;

-- decimal_rounding
SELECT sum(round(d6, 2)), sum(trunc(d2)), sum(ceil(d6)) FROM facts;

-- cast_between_numbers
SELECT sum(f8::int), sum(d2::bigint), sum(d6::float8), sum(i4::numeric(12, 2)) FROM facts;

-- cast_float_to_decimal
SELECT sum(f8::numeric(12, 2)) FROM facts;

-- cast_numbers_to_text
SELECT max(i8::text), max(d2::text) FROM facts;

-- cast_text_to_number
SELECT sum(substr(code, 10)::int) FROM facts;

-- cast_date_to_text_and_back
SELECT sum((dt::text || ' 12:00:00')::timestamp::date - date '2021-01-01') FROM facts;

-- Functions of times.

-- extract_from_date
SELECT sum(extract(year FROM dt) + extract(month FROM dt) + extract(dow FROM dt) + extract(week FROM dt)) FROM facts;

-- extract_from_time
SELECT sum(extract(hour FROM ts) * 60 + extract(minute FROM tm)) FROM facts;

-- date_trunc
SELECT date_trunc('month', ts)::date, count(*) FROM facts GROUP BY 1 ORDER BY 1;

-- date_arithmetic
SELECT sum(dt + i2 - ts::date) FROM facts;

-- make_date
SELECT sum(make_date(2000 + i2 % 30, 1 + i4 % 12, 1 + i4 % 28) - dt) FROM facts;

-- add_months
SELECT sum((ts + interval '13 months')::date - dt) FROM facts;

-- timestamp_difference
SELECT sum(extract(epoch FROM ts - timestamp '2020-01-01')::float8) FROM facts;

-- at_time_zone
SELECT sum(extract(hour FROM tstz AT TIME ZONE 'America/New_York')) FROM facts;

-- truncate_timestamptz
SELECT count(DISTINCT date_trunc('day', tstz)) FROM facts;

-- Functions of text.

-- text_length
SELECT sum(length(body)) FROM facts;

-- text_case
SELECT max(upper(code)), min(lower(body)) FROM facts;

-- text_parts
SELECT max(substr(body, 20, 10)), max(right(code, 3)), max(split_part(body, ' ', 5)) FROM facts;

-- text_concatenation
SELECT max(label || ':' || code), max(concat_ws('/', label_null, code)) FROM facts;

-- text_position
SELECT sum(strpos(body, 'orchid')) FROM facts;

-- text_replace
SELECT sum(length(replace(body, 'river', 'sea'))) FROM facts;

-- text_pad_and_trim
SELECT max(lpad(code, 20, '*')), max(ltrim(code, '0123456789')) FROM facts;

-- text_md5
SELECT max(md5(code)) FROM facts;

-- like_prefix
SELECT count(*), sum(id) FROM facts WHERE code LIKE 'ab%';

-- like_substring
SELECT count(*), sum(id) FROM facts WHERE body LIKE '%kelp larch%';

-- like_wildcards
SELECT count(*), sum(id) FROM facts WHERE body LIKE '%cedar%ir_s%#1%';

-- ilike
SELECT count(*), sum(id) FROM facts WHERE body ILIKE '%SLATE river%';

-- regexp_match
SELECT count(*), sum(id) FROM facts WHERE body ~ '(kelp|iris) [a-f][a-z]+ #[0-9]*7$';

-- regexp_replace
SELECT max(regexp_replace(code, '[0-9]+', '#', 'g')) FROM facts;

-- Functions of JSON and lists, and conditions.

-- json_field
SELECT doc::json ->> 'kind', count(*) FROM facts GROUP BY 1 ORDER BY 1;

-- json_nested
SELECT sum((doc::json -> 'owner' ->> 'id')::int), sum((doc::json -> 'marks' ->> 1)::int) FROM facts;

-- list_subscripts
SELECT sum(ints[2]), sum(array_length(ints[2:4], 1)) FROM facts;

-- list_contains
SELECT count(*), sum(id) FROM facts WHERE 42 = ANY (ints);

-- list_overlap
SELECT count(*), sum(id) FROM facts WHERE ints && ARRAY[1, 2, 3];

-- list_from_text
SELECT max((string_to_array(body, ' '))[3]) FROM facts;

-- case_searched
SELECT sum(CASE WHEN i2 < 100 THEN d2 WHEN flag THEN d2 * 2 WHEN f8 > 500 THEN d2_null ELSE 0 END) FROM facts;

-- case_of_text
SELECT max(CASE label WHEN 'amber' THEN code WHEN 'cedar' THEN label_null WHEN 'kelp' THEN '0' END) FROM facts;

-- greatest_and_least
SELECT sum(greatest(i2, i4_null, 500)), sum(least(d2, d2_null)) FROM facts;

-- coalesce_and_nullif
SELECT sum(coalesce(i4_null, nullif(i2, 7), 0)), max(coalesce(label_null, code)) FROM facts;
