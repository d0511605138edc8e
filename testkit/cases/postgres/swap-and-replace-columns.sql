-- Columns that trade names, or are replaced by one of the same name and type with no row in between, are not taken for each other.
CREATE TABLE canal_locks (id int PRIMARY KEY, upper int, lower int);
CREATE TABLE canal_boats (id int PRIMARY KEY, name text);
CREATE TABLE canal_tolls (id int PRIMARY KEY, fee int, note text);
INSERT INTO canal_locks VALUES (1, 10, 20);
INSERT INTO canal_boats VALUES (1, 'heron');
INSERT INTO canal_tolls VALUES (1, 5, 'old');
-- capture starts
BEGIN;
ALTER TABLE canal_locks RENAME upper TO swap;
ALTER TABLE canal_locks RENAME lower TO upper;
ALTER TABLE canal_locks RENAME swap TO lower;
COMMIT;
INSERT INTO canal_locks (id, upper, lower) VALUES (2, 30, 40);
INSERT INTO canal_boats VALUES (2, 'otter');
ALTER TABLE canal_boats DROP name, ADD name text;
INSERT INTO canal_boats VALUES (3, 'vole');
BEGIN;
UPDATE canal_tolls SET fee = 6;
ALTER TABLE canal_tolls ADD paid bool NOT NULL DEFAULT true;
INSERT INTO canal_tolls VALUES (2, 7, 'new', false);
SAVEPOINT undone;
ALTER TABLE canal_tolls DROP fee;
INSERT INTO canal_tolls VALUES (3, 'never', false);
ROLLBACK TO undone;
ALTER TABLE canal_tolls DROP note;
UPDATE canal_tolls SET fee = 8 WHERE id = 2;
COMMIT;
