-- A table that loses its key while it is published must still take its owner's updates.
-- needs an event trigger: nothing else can take the table out of the publication before the next statement.
CREATE TABLE well_depths (id int PRIMARY KEY, metres int);
INSERT INTO well_depths VALUES (1, 10), (2, 20);
-- capture starts
ALTER TABLE well_depths DROP CONSTRAINT well_depths_pkey;
UPDATE well_depths SET metres = 11 WHERE id = 1;
DELETE FROM well_depths WHERE id = 2;
