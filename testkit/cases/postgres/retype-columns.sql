-- A column has its new type and the values that the source gave it, whether or not the table was rewritten.
-- may be copied again: mill_converted, mill_same_type
CREATE TABLE mill_widened (id int PRIMARY KEY, name varchar(5), price numeric(5,2));
CREATE TABLE mill_converted (id int PRIMARY KEY, grade text, weight numeric(6,3), ground timestamp);
CREATE TABLE mill_same_type (id int PRIMARY KEY, sacks int);
INSERT INTO mill_widened VALUES (1, 'rye', 1.5);
INSERT INTO mill_converted VALUES (1, '7', 1.255, '2001-02-03 04:05'), (2, NULL, NULL, NULL);
INSERT INTO mill_same_type VALUES (1, 1), (2, 2);
-- capture starts
ALTER TABLE mill_widened ALTER name TYPE text, ALTER price TYPE numeric(9,2);
INSERT INTO mill_widened VALUES (2, 'buckwheat', 1234567.89);
INSERT INTO mill_converted VALUES (3, '8', 2, '2002-03-04 05:06');
SET TimeZone = 'Asia/Kathmandu';
ALTER TABLE mill_converted ALTER id TYPE bigint, ALTER grade TYPE int USING grade::int + 1, ALTER weight TYPE numeric(6,1), ALTER ground TYPE timestamptz;
INSERT INTO mill_converted VALUES (5000000000, 1, 1, now());
UPDATE mill_converted SET grade = 0 WHERE id = 2;
ALTER TABLE mill_same_type ALTER sacks TYPE int USING sacks * 10;
