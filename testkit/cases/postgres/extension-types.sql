-- A type that an extension brings is available in the target, and a key that ignores case can change its case.
CREATE EXTENSION citext;
CREATE EXTENSION hstore;
CREATE TABLE radio_calls (sign citext PRIMARY KEY, notes hstore);
INSERT INTO radio_calls VALUES ('Alpha', 'a=>1, "b c"=>NULL'), ('Bravo', '');
-- capture starts
UPDATE radio_calls SET sign = 'ALPHA' WHERE sign = 'alpha';
INSERT INTO radio_calls VALUES ('Delta', hstore('"', E'\\'));
DELETE FROM radio_calls WHERE sign = 'bravo';
