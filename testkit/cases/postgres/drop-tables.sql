-- A dropped table goes, and one that is created under its name starts empty, with its own columns.
CREATE SCHEMA fair;
CREATE TYPE stall_kind AS ENUM ('food');
CREATE TABLE stall_gone (id int PRIMARY KEY);
CREATE TABLE stall_again (id int PRIMARY KEY, kind stall_kind);
CREATE TABLE fair.rides (id int PRIMARY KEY);
INSERT INTO stall_gone VALUES (1);
INSERT INTO stall_again VALUES (1, 'food');
INSERT INTO fair.rides VALUES (1);
-- capture starts
INSERT INTO stall_gone VALUES (2);
DROP TABLE stall_gone;
BEGIN;
INSERT INTO stall_again VALUES (2, 'food');
DROP TABLE stall_again;
DROP TYPE stall_kind;
CREATE TYPE stall_kind AS ENUM ('games', 'drink');
CREATE TABLE stall_again (name text PRIMARY KEY, kind stall_kind);
INSERT INTO stall_again VALUES ('hoops', 'games');
COMMIT;
DROP SCHEMA fair CASCADE;
CREATE TABLE stall_brief (id int PRIMARY KEY);
INSERT INTO stall_brief VALUES (1);
DROP TABLE stall_brief;
