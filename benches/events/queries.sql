-- What dashboards and log searches ask of a click stream. Each order is total, so answers can be compared.
-- `run` takes the numbered queries, and `ratios` the named ones too.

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

-- Long texts, and many groups of text.

-- distinct_urls
SELECT count(DISTINCT url) FROM events;
-- distinct_phrases
SELECT count(DISTINCT search_phrase) FROM events;
-- top_phrases
SELECT search_phrase, count(*) FROM events WHERE search_phrase IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- phrases_by_users
SELECT search_phrase, count(DISTINCT user_id) FROM events WHERE search_phrase IS NOT NULL
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- user_and_phrase
SELECT user_id, search_phrase, count(*) FROM events GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;
-- top_titles
SELECT title, count(*), avg(latency_ms) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- titles_of_a_week
SELECT title, count(*) FROM events WHERE ts >= '2025-01-13' AND ts < '2025-01-20' AND device = 'mobile'
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10 OFFSET 1000;
-- url_and_referrer
SELECT url, coalesce(referrer, 'direct'), count(*) FROM events GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;
-- agent_and_country
SELECT user_agent, country, count(*), count(DISTINCT session_id) FROM events
GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 20;
-- paths_without_parameters
SELECT split_part(url, '?', 1), count(*), sum(revenue) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- title_search
SELECT count(*), count(DISTINCT site_id) FROM events WHERE title LIKE '%wooden table%' AND url NOT LIKE '%/help/%';
-- title_search_in_any_case
SELECT device, count(*) FROM events WHERE title ILIKE '%WINTER%Jacket%' GROUP BY 1 ORDER BY 1;
-- first_texts_of_phrases
SELECT search_phrase, count(*), min(url), max(title) FROM events WHERE search_phrase IS NOT NULL
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- text_lengths_by_site
SELECT site_id, sum(length(title)), avg(length(url)) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 25;
-- referrer_hosts
SELECT regexp_replace(referrer, '^https://([a-z0-9]+)[.].*$', '\1'), count(*), max(title) FROM events
WHERE referrer IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 25;
-- browser_shares
SELECT CASE WHEN user_agent LIKE '%Bot/%' THEN 'bot' WHEN user_agent LIKE '%Firefox/%' THEN 'firefox'
            WHEN user_agent LIKE '%Chrome/%' THEN 'chrome' ELSE 'other' END, count(*)
FROM events GROUP BY 1 ORDER BY 1;
-- words_of_phrases
SELECT word, count(*) FROM (SELECT unnest(string_to_array(search_phrase, ' ')) AS word FROM events) AS words
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;
-- first_by_title
SELECT event_id, title, url, user_agent FROM events ORDER BY title, event_id LIMIT 10;
-- landing_pages
SELECT url, count(*) FROM (
    SELECT DISTINCT ON (session_id) url FROM events ORDER BY session_id, ts, event_id
) AS landings GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
