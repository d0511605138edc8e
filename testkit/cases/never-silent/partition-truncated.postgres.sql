-- Truncating one partition is no DDL and is not published for the root, and nothing else here hints at it.
CREATE TABLE pier_sales (id int, pier int, PRIMARY KEY (id, pier)) PARTITION BY LIST (pier);
CREATE TABLE pier_sales_1 PARTITION OF pier_sales FOR VALUES IN (1);
CREATE TABLE pier_sales_2 PARTITION OF pier_sales FOR VALUES IN (2);
INSERT INTO pier_sales VALUES (1, 1), (2, 2);
-- capture starts
TRUNCATE pier_sales_1;
