-- Model-written groupings and joins, in the manner of H2O's db-benchmark. See generate.sql.
-- An outer aggregate reduces each result to one row, and needs every group or joined row to do so.

-- sum_by_few_texts
SELECT count(*), min(total), max(total), max(few_text_a)
FROM (SELECT few_text_a, sum(grade) AS total FROM readings GROUP BY 1) AS g;

-- sum_by_two_texts
SELECT count(*), min(total), max(total), max(few_text_a), max(few_text_b)
FROM (SELECT few_text_a, few_text_b, sum(grade) AS total FROM readings GROUP BY 1, 2) AS g;

-- sum_and_mean_by_many_texts
SELECT count(*), max(total), sum(mean), max(many_text)
FROM (SELECT many_text, sum(grade) AS total, avg(reading) AS mean FROM readings GROUP BY 1) AS g;

-- means_by_few_integers
SELECT count(*), sum(a), sum(b), sum(c)
FROM (SELECT avg(grade) AS a, avg(amount) AS b, avg(reading) AS c FROM readings GROUP BY few_int_a) AS g;

-- sums_by_many_integers
SELECT count(*), max(a), max(b), max(c)
FROM (SELECT sum(grade) AS a, sum(amount) AS b, sum(reading) AS c FROM readings GROUP BY many_int) AS g;

-- median_and_deviation
SELECT count(*), sum(middle), sum(deviation) FROM (
    SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY reading) AS middle, stddev(reading) AS deviation
    FROM readings GROUP BY few_int_a, few_int_b
) AS g;

-- range_by_many_texts
SELECT count(*), sum(spread) FROM (SELECT max(reading) - min(amount) AS spread FROM readings GROUP BY many_text) AS g;

-- top_two_of_each_group
SELECT count(*), sum(reading) FROM (
    SELECT reading, row_number() OVER (PARTITION BY many_int ORDER BY reading DESC) AS place FROM readings
) AS g WHERE place <= 2;

-- correlation
SELECT count(*), sum(r * r) FROM (
    SELECT corr(amount, reading) AS r FROM readings GROUP BY few_text_b, few_int_a HAVING count(*) > 7
) AS g;

-- by_all_six_keys
SELECT count(*), max(n), sum(total / n) FROM (
    SELECT count(*) AS n, sum(reading) AS total FROM readings
    GROUP BY few_text_a, few_text_b, many_text, few_int_a, few_int_b, many_int
) AS g;

-- join_small
SELECT count(*), sum(r.reading * s.weight), max(s.name) FROM readings r JOIN small s ON s.id = r.few_int_a;

-- join_medium
SELECT count(*), sum(r.reading * m.weight), max(m.name) FROM readings r JOIN medium m ON m.id = r.many_int;

-- join_medium_outer
SELECT count(*), sum(r.reading * coalesce(m.weight, 1)), max(m.name)
FROM readings r LEFT JOIN medium m ON m.id = r.many_int;

-- join_medium_on_text
SELECT count(*), sum(r.reading * m.weight), max(m.id) FROM readings r JOIN medium m ON m.name = r.many_text;

-- join_big
SELECT count(*), sum(r.reading * b.weight), max(b.name) FROM readings r JOIN big b ON b.id = r.id;
