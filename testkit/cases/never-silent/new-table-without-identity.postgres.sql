-- A keyless table that is created while capture runs must take its owner's updates and deletes too.
CREATE TABLE kite_shops (id int PRIMARY KEY);
-- capture starts
CREATE TABLE kite_flights (flyer text, metres int);
INSERT INTO kite_flights VALUES ('a', 1), ('b', 2);
UPDATE kite_flights SET metres = 3 WHERE flyer = 'a';
DELETE FROM kite_flights WHERE flyer = 'b';
