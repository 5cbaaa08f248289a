-- Q1
SELECT yr, continent, category, medium, sum(amount)
FROM sales JOIN days USING (day_id) JOIN buyers USING (buyer_id) JOIN products USING (product_id) JOIN stores USING (store_id)
    JOIN promotions USING (promotion_id) JOIN carriers USING (carrier_id)
WHERE market <> country AND carrier <> 'carrier 3' GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4;
-- Q2
SELECT market, weekday, count(*), avg(amount)
FROM sales JOIN days USING (day_id) JOIN buyers USING (buyer_id) JOIN products USING (product_id) JOIN stores USING (store_id)
WHERE yr = 1996 AND segment = 'BUILDING' AND brand IN ('Brand#11', 'Brand#23') GROUP BY 1, 2 ORDER BY 1, 2;
-- Q3
WITH yearly AS (SELECT buyer_id, yr, sum(amount) AS total FROM sales JOIN days USING (day_id) GROUP BY 1, 2)
SELECT a.yr, count(*) FROM yearly a JOIN yearly b ON b.buyer_id = a.buyer_id AND b.yr = a.yr + 1
    JOIN yearly c ON c.buyer_id = a.buyer_id AND c.yr = a.yr + 2
WHERE a.total < b.total AND b.total < c.total GROUP BY 1 ORDER BY 1;
-- Q4
WITH by_store AS (SELECT store_id, sum(amount) AS total FROM sales GROUP BY 1)
SELECT store, total FROM by_store JOIN stores USING (store_id) WHERE total > 1.1 * (SELECT avg(total) FROM by_store) ORDER BY 2 DESC, 1 LIMIT 50;
-- Q5
WITH recent AS (SELECT buyer_id, product_id, amount FROM sales WHERE day_id > 2100)
SELECT (SELECT count(DISTINCT buyer_id) FROM recent), (SELECT count(DISTINCT product_id) FROM recent), (SELECT max(amount) FROM recent);
-- Q6
SELECT category, product, total FROM (
    SELECT category, product, sum(amount) AS total, rank() OVER (PARTITION BY category ORDER BY sum(amount) DESC) AS place
    FROM sales JOIN products USING (product_id) GROUP BY 1, 2
) t WHERE place <= 5 ORDER BY 1, 3 DESC, 2;
-- Q7
SELECT count(*), sum(amount) FROM (
    SELECT amount, row_number() OVER (PARTITION BY buyer_id ORDER BY day_id DESC, ticket, line) AS place FROM sales
) t WHERE place = 1;
-- Q8
SELECT day, sum(sum(amount)) OVER (ORDER BY day ROWS 27 PRECEDING) FROM sales JOIN days USING (day_id) GROUP BY day ORDER BY day;
-- Q9
SELECT max(gap), sum(gap) FROM (
    SELECT day_id - lag(day_id) OVER (PARTITION BY buyer_id ORDER BY day_id) AS gap FROM web_sales
) t;
-- Q10
SELECT count(*) FROM (SELECT amount, sum(amount) OVER (PARTITION BY ticket) AS whole FROM web_sales) t WHERE 2 * amount > whole;
-- Q11
SELECT tenth, count(*), min(total) FROM (
    SELECT sum(amount) AS total, ntile(10) OVER (ORDER BY sum(amount), buyer_id) AS tenth FROM sales GROUP BY buyer_id
) t GROUP BY 1 ORDER BY 1;
-- Q12
SELECT count(*) FROM (
    SELECT sum(amount) OVER (PARTITION BY store_id ORDER BY day_id, ticket, line) AS so_far FROM web_sales
) t WHERE so_far > 5000000;
-- Q13
SELECT yr, qtr, mon, sum(amount), count(*) FROM sales JOIN days USING (day_id) GROUP BY ROLLUP (yr, qtr, mon) ORDER BY 1, 2, 3;
-- Q14
SELECT continent, segment, category, sum(quantity), avg(amount)
FROM sales JOIN buyers USING (buyer_id) JOIN products USING (product_id) GROUP BY CUBE (continent, segment, category) ORDER BY 1, 2, 3;
-- Q15
SELECT brand, market, count(DISTINCT buyer_id) FROM web_sales JOIN products USING (product_id) JOIN stores USING (store_id)
WHERE day_id > 1800 GROUP BY GROUPING SETS ((brand), (market), ()) ORDER BY 1, 2;
-- Q16
SELECT brand, sum(CASE WHEN qtr = 1 THEN amount END), sum(CASE WHEN qtr = 2 THEN amount END),
    sum(CASE WHEN qtr = 3 THEN amount END), sum(CASE WHEN qtr = 4 THEN amount END)
FROM sales JOIN days USING (day_id) JOIN products USING (product_id) GROUP BY 1 ORDER BY 1;
-- Q17
SELECT market, sum(CASE weekday WHEN 'Saturday' THEN quantity WHEN 'Sunday' THEN quantity ELSE 0 END),
    count(*) FILTER (WHERE promotion_id IS NOT NULL), count(*) FILTER (WHERE amount > 50000)
FROM sales JOIN days USING (day_id) JOIN stores USING (store_id) GROUP BY 1 ORDER BY 1;
-- Q18
SELECT CASE WHEN amount < 5000 THEN 'small' WHEN amount < 40000 THEN 'medium' ELSE 'large' END, count(*), stddev_samp(quantity)::int
FROM sales GROUP BY 1 ORDER BY 1;
-- Q19
SELECT channel, yr, category, sum(amount) FROM (
    SELECT 'store' AS channel, day_id, product_id, amount FROM sales UNION ALL SELECT 'web', day_id, product_id, amount FROM web_sales
) t JOIN days USING (day_id) JOIN products USING (product_id) GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;
-- Q20
SELECT mon, sum(amount) FROM (
    SELECT day_id, amount FROM sales UNION ALL SELECT day_id, amount FROM web_sales UNION ALL SELECT day_id, -refund FROM refunds
) t JOIN days USING (day_id) WHERE yr = 1994 GROUP BY 1 ORDER BY 1;
-- Q21
SELECT count(*) FROM (SELECT buyer_id, day_id FROM sales INTERSECT SELECT buyer_id, day_id FROM web_sales) t;
-- Q22
SELECT category, count(*), count(refund), sum(amount - coalesce(refund, 0))
FROM sales LEFT JOIN refunds USING (ticket, line) JOIN products USING (product_id) GROUP BY 1 ORDER BY 1;
-- Q23
SELECT count(*), count(a.total), count(b.total), sum(coalesce(a.total, 0) - coalesce(b.total, 0))
FROM (SELECT buyer_id, carrier_id, sum(amount) AS total FROM sales GROUP BY 1, 2) a
    FULL JOIN (SELECT buyer_id, carrier_id, sum(amount) AS total FROM web_sales GROUP BY 1, 2) b USING (buyer_id, carrier_id);
-- Q24
SELECT coalesce(medium, 'none'), segment, sum(amount)
FROM sales LEFT JOIN promotions USING (promotion_id) LEFT JOIN buyers USING (buyer_id) GROUP BY 1, 2 ORDER BY 1, 2;
-- Q25
SELECT count(*) FROM sales s WHERE amount > 1.90001 * (SELECT avg(amount) FROM sales o WHERE o.product_id = s.product_id);
-- Q26
SELECT country, count(*) FROM buyers b
WHERE EXISTS (SELECT 1 FROM sales s WHERE s.buyer_id = b.buyer_id AND day_id > 2300)
    AND NOT EXISTS (SELECT 1 FROM web_sales w WHERE w.buyer_id = b.buyer_id AND day_id > 2000) GROUP BY 1 ORDER BY 1;
-- Q27
SELECT store, (SELECT max(day_id) FROM sales s WHERE s.store_id = t.store_id), (SELECT count(*) FROM web_sales w WHERE w.store_id = t.store_id)
FROM stores t WHERE market = 'PERU' ORDER BY 1;
-- Q28
SELECT ticket, line, amount FROM sales ORDER BY amount DESC, ticket, line LIMIT 20 OFFSET 2000000;
-- Q29
SELECT remark, ticket, line FROM web_sales ORDER BY remark, ticket, line LIMIT 20 OFFSET 1000000;
-- Q30
SELECT yr, count(DISTINCT buyer_id), count(DISTINCT product_id), sum(amount) FROM sales JOIN days USING (day_id) GROUP BY 1 ORDER BY 1;
