-- What `version-1` was made with: TARN_PASSWORD=stored tarn sql --warehouse /tmp/warehouse -f write.sql
CREATE SCHEMA shop;
CREATE TABLE shop.sale (id int PRIMARY KEY, region varchar(8) NOT NULL, buyer text, amount numeric(8, 2) DEFAULT 1 CHECK (amount > 0))
    PARTITIONED BY (region) WITH ('write.delete.mode' = 'merge-on-read');
INSERT INTO shop.sale VALUES (1, 'east', 'a', 10), (2, 'east', 'b', 20), (3, 'west', 'c', 30), (4, 'east', 'd', 40);
ALTER TABLE shop.sale CREATE TAG loaded;
SELECT region, sum(amount) AS logged FROM shop.sale GROUP BY 1 ORDER BY 1;
DELETE FROM shop.sale WHERE id = 2;
ALTER TABLE shop.sale RENAME buyer TO customer;
CREATE TABLE visit (id serial, page text) WITH ('format-version' = 3, 'write.delete.mode' = 'merge-on-read');
INSERT INTO visit (page) VALUES ('home'), ('cart'), ('help');
DELETE FROM visit WHERE page = 'cart';
CREATE TABLE gone AS SELECT 7 AS n;
DROP TABLE gone;
CREATE VIEW large AS SELECT id FROM shop.sale WHERE amount > 25;
CREATE MATERIALIZED VIEW by_region AS SELECT region, sum(amount) FROM shop.sale GROUP BY 1;
CREATE ROLE analyst;
GRANT USAGE ON SCHEMA shop TO analyst;
GRANT SELECT ON shop.sale TO analyst;
CREATE POLICY east ON shop.sale TO analyst USING (region = 'east');
CREATE MASKING POLICY hide ON shop.sale UPDATE customer = '***' TO analyst;
