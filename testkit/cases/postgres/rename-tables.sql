-- A table keeps its rows when it is renamed, swaps names with another, or moves to another schema, and when its schema is renamed.
CREATE SCHEMA dock;
CREATE TABLE barge_live (id int PRIMARY KEY, cargo text);
CREATE TABLE barge_next (id int PRIMARY KEY, cargo text, tons int);
CREATE TABLE barge_moving (id int PRIMARY KEY);
CREATE TABLE dock.berths (id int PRIMARY KEY);
CREATE TABLE barge_quiet (id int PRIMARY KEY);
INSERT INTO barge_live VALUES (1, 'coal');
INSERT INTO barge_next VALUES (2, 'grain', 5);
INSERT INTO barge_moving VALUES (1);
INSERT INTO dock.berths VALUES (1);
INSERT INTO barge_quiet VALUES (1);
-- capture starts
BEGIN;
INSERT INTO barge_live VALUES (3, 'sand');
ALTER TABLE barge_live RENAME TO barge_swap;
ALTER TABLE barge_next RENAME TO barge_live;
ALTER TABLE barge_swap RENAME TO barge_next;
INSERT INTO barge_live VALUES (4, 'salt', 6);
COMMIT;
UPDATE barge_next SET cargo = 'coke' WHERE id = 1;
ALTER TABLE barge_moving SET SCHEMA dock;
INSERT INTO dock.barge_moving VALUES (2);
ALTER SCHEMA dock RENAME TO quay;
INSERT INTO quay.berths VALUES (2);
ALTER TABLE barge_quiet RENAME TO barge_never_written_again;
