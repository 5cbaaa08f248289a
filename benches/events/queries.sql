-- What dashboards and log searches ask of a click stream. Each order is total, so answers can be compared.

-- Q1
SELECT count(*), count(user_id), sum(revenue), avg(latency_ms) FROM events;
-- Q2
SELECT kind, device, count(*), avg(latency_ms) FROM events GROUP BY 1, 2 ORDER BY 1, 2;
-- Q3
SELECT count(DISTINCT user_id) FROM events;
-- Q4
SELECT country, count(DISTINCT user_id) AS users FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;
-- Q5
SELECT date_trunc('day', ts), count(*), count(DISTINCT session_id), sum(revenue) FROM events GROUP BY 1 ORDER BY 1;
-- Q6
SELECT date_trunc('hour', ts), count(*), count(*) FILTER (WHERE status >= 500), max(latency_ms)
FROM events GROUP BY 1 ORDER BY 1;
-- Q7
SELECT date_trunc('minute', ts), status, count(*) FROM events
WHERE ts >= '2025-01-20' AND ts < '2025-01-21' AND status <> 200 GROUP BY 1, 2 ORDER BY 1, 2;
-- Q8
SELECT user_id, count(*) AS events FROM events WHERE user_id IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- Q9
SELECT session_id, count(*) AS events, sum(revenue), max(ts) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- Q10
SELECT url, count(*) AS views FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- Q11
SELECT site_id, country, device, count(*) AS events, avg(latency_ms) FROM events
GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT 50;
-- Q12
SELECT count(*) FROM events WHERE url LIKE '%utm_source=newsletter%';
-- Q13
SELECT url, count(*) AS errors FROM events WHERE url LIKE '%/checkout/%' AND status >= 400
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- Q14
SELECT event_id, ts, url, status FROM events WHERE url LIKE '%item=4242%' ORDER BY ts DESC, event_id LIMIT 20;
-- Q15
SELECT event_id, url, latency_ms FROM events WHERE latency_ms IS NOT NULL ORDER BY latency_ms DESC, event_id LIMIT 10;
-- Q16
SELECT referrer, count(*) AS visits, count(DISTINCT user_id), sum(revenue) FROM events
WHERE referrer IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- Q17
SELECT split_part(url, '/', 3) AS host, count(*), sum(CASE WHEN status = 404 THEN 1 ELSE 0 END) FROM events
WHERE kind = 'click' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- Q18
SELECT day, revenue, sum(revenue) OVER (ORDER BY day), revenue - lag(revenue) OVER (ORDER BY day)
FROM (SELECT ts::date AS day, sum(revenue) AS revenue FROM events GROUP BY 1) AS days ORDER BY 1;
-- Q19
SELECT * FROM (
    SELECT country, site_id, sum(revenue), rank() OVER (PARTITION BY country ORDER BY sum(revenue) DESC) AS place
    FROM events WHERE kind = 'purchase' GROUP BY 1, 2
) AS ranked WHERE place <= 3 ORDER BY 1, 4, 2;
-- Q20
SELECT count(*), count(*) FILTER (WHERE ts - earlier < interval '1 hour') FROM (
    SELECT ts, lag(ts) OVER (PARTITION BY user_id ORDER BY ts) AS earlier
    FROM events WHERE kind = 'purchase' AND user_id IS NOT NULL
) AS purchases;
-- Q21
SELECT count(*), count(*) FILTER (WHERE session_id IN (SELECT session_id FROM events WHERE kind = 'purchase'))
FROM events WHERE kind = 'add_to_cart';
