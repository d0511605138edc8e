-- Changes of defaults, NOT NULL and generation neither alter rows nor make the target refuse later ones.
-- may be copied again: orchard_trees, orchard_rows
CREATE FUNCTION orchard_year() RETURNS int LANGUAGE sql STABLE AS 'SELECT 1999';
CREATE TABLE orchard_trees (id serial PRIMARY KEY, kind text NOT NULL DEFAULT 'apple', height int, planted int DEFAULT orchard_year(), doubled int GENERATED ALWAYS AS (height * 2) STORED);
INSERT INTO orchard_trees (height) VALUES (3), (NULL);
-- capture starts
ALTER TABLE orchard_trees ALTER kind DROP NOT NULL, ALTER kind DROP DEFAULT;
INSERT INTO orchard_trees (height) VALUES (4);
UPDATE orchard_trees SET height = 0 WHERE height IS NULL;
ALTER TABLE orchard_trees ALTER height SET NOT NULL;
ALTER TABLE orchard_trees ADD grafted int DEFAULT orchard_year(), ADD tags text[] DEFAULT '{a,NULL,"b c"}', ADD photo bytea DEFAULT '\x00ff', ADD ratio float8 DEFAULT '-0';
ALTER TABLE orchard_trees ADD pruned int DEFAULT 1, ALTER pruned SET DEFAULT 2;
ALTER TABLE orchard_trees ALTER doubled DROP EXPRESSION;
INSERT INTO orchard_trees (height, doubled) VALUES (5, 11);
CREATE TABLE orchard_rows (id int PRIMARY KEY, trees int);
INSERT INTO orchard_rows VALUES (1, 2);
ALTER TABLE orchard_rows ADD tripled int GENERATED ALWAYS AS (trees * 3) STORED, ADD tag serial;
INSERT INTO orchard_rows VALUES (2, 4);
