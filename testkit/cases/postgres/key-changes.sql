-- Rows are still found after the primary key or the replica identity changes, and under a key that is checked late.
-- may be copied again: loft_rekeyed, loft_unkeyed
CREATE TABLE loft_rekeyed (id int PRIMARY KEY, ring text NOT NULL);
CREATE TABLE loft_indexed (ring text NOT NULL, wins int);
CREATE UNIQUE INDEX loft_ring ON loft_indexed (ring);
ALTER TABLE loft_indexed REPLICA IDENTITY USING INDEX loft_ring;
CREATE TABLE loft_other_index (id int PRIMARY KEY, ring text NOT NULL UNIQUE);
ALTER TABLE loft_other_index REPLICA IDENTITY USING INDEX loft_other_index_ring_key;
CREATE TABLE loft_unkeyed (id int PRIMARY KEY, wins int);
CREATE TABLE loft_deferred (place int PRIMARY KEY DEFERRABLE, ring text);
ALTER TABLE loft_deferred REPLICA IDENTITY FULL;
INSERT INTO loft_rekeyed VALUES (1, 'a'), (2, 'b');
INSERT INTO loft_indexed VALUES ('a', 0), ('b', 0);
INSERT INTO loft_other_index VALUES (1, 'a'), (2, 'b');
INSERT INTO loft_unkeyed VALUES (1, 0), (2, 0);
INSERT INTO loft_deferred VALUES (1, 'a'), (2, 'b'), (3, 'c');
-- capture starts
ALTER TABLE loft_rekeyed DROP CONSTRAINT loft_rekeyed_pkey, ADD PRIMARY KEY (ring);
UPDATE loft_rekeyed SET id = 1;
DELETE FROM loft_rekeyed WHERE ring = 'a';
UPDATE loft_indexed SET ring = 'c', wins = 1 WHERE ring = 'a';
DELETE FROM loft_indexed WHERE ring = 'b';
UPDATE loft_other_index SET id = 3 WHERE ring = 'a';
DELETE FROM loft_other_index WHERE id = 2;
ALTER TABLE loft_unkeyed REPLICA IDENTITY FULL;
UPDATE loft_unkeyed SET wins = 1 WHERE id = 1;
ALTER TABLE loft_unkeyed DROP CONSTRAINT loft_unkeyed_pkey;
INSERT INTO loft_unkeyed VALUES (1, 1), (2, 0);
DELETE FROM loft_unkeyed WHERE ctid = (SELECT min(ctid) FROM loft_unkeyed WHERE id = 2);
UPDATE loft_deferred SET place = place + 1;
