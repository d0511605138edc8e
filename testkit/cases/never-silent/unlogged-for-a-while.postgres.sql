-- Writes to an unlogged table are in no log, also when the table becomes logged later.
CREATE UNLOGGED TABLE ice_blocks (id int PRIMARY KEY);
CREATE UNLOGGED TABLE ice_chips (id int PRIMARY KEY);
INSERT INTO ice_blocks VALUES (1);
INSERT INTO ice_chips VALUES (1);
-- capture starts
INSERT INTO ice_blocks VALUES (2);
INSERT INTO ice_chips VALUES (2);
ALTER TABLE ice_blocks SET LOGGED;
INSERT INTO ice_blocks VALUES (3);
