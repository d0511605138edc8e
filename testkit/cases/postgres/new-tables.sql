-- A table that is created while capture runs arrives with all its rows, however it was made and even if it stays empty.
-- may be copied again: hive_selected, hive_keyless
CREATE TABLE hive_origin (id int PRIMARY KEY, bees int);
INSERT INTO hive_origin VALUES (1, 100), (2, 200);
-- capture starts
CREATE TABLE hive_empty (id int PRIMARY KEY);
BEGIN;
CREATE TABLE hive_at_once (id serial PRIMARY KEY, queen text NOT NULL);
INSERT INTO hive_at_once (queen) VALUES ('first'), ('second');
UPDATE hive_at_once SET queen = 'third' WHERE id = 2;
COMMIT;
CREATE TABLE hive_selected AS SELECT * FROM hive_origin;
ALTER TABLE hive_selected ADD PRIMARY KEY (id);
UPDATE hive_selected SET bees = 0 WHERE id = 1;
CREATE SCHEMA apiary CREATE TABLE hives (id int PRIMARY KEY);
COPY apiary.hives FROM stdin;
1
2
\.
CREATE TABLE hive_keyless (note text);
INSERT INTO hive_keyless VALUES ('twin'), ('twin');
ALTER TABLE hive_keyless REPLICA IDENTITY FULL;
UPDATE hive_keyless SET note = 'twins';
BEGIN;
CREATE TABLE hive_undone (id int PRIMARY KEY);
INSERT INTO hive_undone VALUES (1);
ROLLBACK;
CREATE TEMPORARY TABLE hive_scratch AS SELECT 1 AS id;
CREATE VIEW hive_view AS TABLE hive_origin;
CREATE MATERIALIZED VIEW hive_summary AS SELECT count(*) FROM hive_origin;
REFRESH MATERIALIZED VIEW hive_summary;
