-- A partitioned table with partitions of partitions takes new columns, a new name and TRUNCATE as one table.
CREATE TABLE rain_days (id int, yr int, mm int, PRIMARY KEY (id, yr)) PARTITION BY RANGE (yr);
CREATE TABLE rain_old PARTITION OF rain_days FOR VALUES FROM (MINVALUE) TO (2000) PARTITION BY HASH (id);
CREATE TABLE rain_old_0 PARTITION OF rain_old FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE rain_old_1 PARTITION OF rain_old FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE rain_rest PARTITION OF rain_days DEFAULT;
INSERT INTO rain_days SELECT n, 1995 + n, n FROM generate_series(1, 9) n;
-- capture starts
TRUNCATE rain_days;
INSERT INTO rain_days SELECT n, 1995 + n, -n FROM generate_series(1, 8) n;
ALTER TABLE rain_days ADD gauge text DEFAULT 'roof';
UPDATE rain_days SET yr = 3990 - yr, gauge = 'yard' WHERE id % 2 = 0;
ALTER TABLE rain_days RENAME TO rain_records;
DELETE FROM rain_old_1;
CREATE TABLE snow_days (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE snow_all PARTITION OF snow_days DEFAULT;
INSERT INTO snow_days VALUES (1);
