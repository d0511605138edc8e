-- Lengths, precisions, interval fields and collations are kept, and padded values still find their rows.
CREATE TABLE gauge_specs (code char(5) PRIMARY KEY, short varchar(3), flags bit(4), mask varbit(6), whole numeric(4), at0 time(0), at3 timestamptz(3), span interval day to second(2), age interval year, codes char(2)[], sorted text COLLATE "POSIX");
INSERT INTO gauge_specs VALUES ('a', 'abc', '1010', '1', 9999, '01:02:03.6', '2001-02-03 04:05:06.7896+00', '1 day 00:00:01.239', '3 years', '{a,bc}', 'x');
-- capture starts
INSERT INTO gauge_specs VALUES ('b ', 'é𝄞 ', '0000', '', -9999, '23:59:59.9', 'infinity', '-1 day', '-1 year', '{"", NULL}', '');
UPDATE gauge_specs SET short = '', code = 'c' WHERE code = 'a';
UPDATE gauge_specs SET whole = 0 WHERE code = 'b';
