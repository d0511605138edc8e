-- The log omits a generated column, and the target lacks the function that computes this one.
CREATE FUNCTION rope_feet(metres int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT metres * 3';
CREATE TABLE rope_coils (id int PRIMARY KEY, metres int, feet int GENERATED ALWAYS AS (rope_feet(metres)) STORED);
INSERT INTO rope_coils VALUES (1, 10);
-- capture starts
INSERT INTO rope_coils VALUES (2, 20);
UPDATE rope_coils SET metres = 11 WHERE id = 1;
