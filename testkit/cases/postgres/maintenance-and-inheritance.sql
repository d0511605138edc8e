-- Rewrites that keep the rows change nothing, and a child table's rows stay out of its parent.
CREATE TABLE fleet_ships (id int PRIMARY KEY, log text);
CREATE TABLE fleet_tugs (pull int, PRIMARY KEY (id)) INHERITS (fleet_ships);
INSERT INTO fleet_ships VALUES (1, 'parent');
INSERT INTO fleet_tugs VALUES (1, 'child', 9), (2, 'child', 8);
-- capture starts
UPDATE fleet_ships SET log = log || '!' WHERE id = 1;
VACUUM FULL fleet_ships;
CLUSTER fleet_tugs USING fleet_tugs_pkey;
CREATE INDEX CONCURRENTLY ON fleet_ships (log);
REINDEX TABLE fleet_ships;
ALTER TABLE fleet_ships ADD flag text DEFAULT 'none';
TRUNCATE ONLY fleet_ships;
INSERT INTO fleet_ships VALUES (3, 'after');
DELETE FROM fleet_ships WHERE id = 2;
