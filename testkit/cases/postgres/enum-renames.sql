-- Renaming a label or its type changes the rows that hold it, with no row event.
CREATE TYPE dye_shade AS ENUM ('red', 'blue');
CREATE TABLE dye_vats (id int PRIMARY KEY, shade dye_shade, past dye_shade[]);
INSERT INTO dye_vats VALUES (1, 'red', '{red,blue}'), (2, 'blue', NULL);
-- capture starts
INSERT INTO dye_vats VALUES (3, 'red', '{blue}');
ALTER TYPE dye_shade RENAME VALUE 'red' TO 'madder';
ALTER TYPE dye_shade RENAME VALUE 'blue' TO 'red';
INSERT INTO dye_vats VALUES (4, 'red', '{madder}');
ALTER TYPE dye_shade RENAME TO dye_colour;
ALTER TYPE dye_colour ADD VALUE 'weld' BEFORE 'madder';
INSERT INTO dye_vats VALUES (5, 'weld', '{weld,red}');
ALTER TYPE dye_colour ADD VALUE 'never used' AFTER 'madder';
