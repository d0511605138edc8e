-- Every built-in type arrives exactly, alone and in an array, and can find its row as a key or in a keyless table.
CREATE VIEW extreme_values AS SELECT type::regtype, value, n::int FROM (VALUES
  ('bool', ARRAY['t', 'f']),
  ('int2', ARRAY['-32768', '32767']),
  ('int4', ARRAY['-2147483648', '2147483647']),
  ('int8', ARRAY['-9223372036854775808', '9223372036854775807']),
  ('float4', ARRAY['-3.4028235e38', '1e-45', '-0', '0', 'NaN', 'Infinity', '-Infinity', '16777216', '7.038531e-26']),
  ('float8', ARRAY['-1.7976931348623157e308', '5e-324', '-0', '0', 'NaN', 'Infinity', '-Infinity', '0.30000000000000004', '1e23']),
  ('numeric', ARRAY['NaN', 'Infinity', '-Infinity', '0.000', '0', '1e131071', '-1e-16383']),
  ('money', ARRAY['-92233720368547758.08', '92233720368547758.07', '0']),
  ('text', ARRAY['', ' ', 'NULL', E'\\N', E'\\.', E'a\tb\nc\rd\\e\b\f\x01\x7f', '"{,}''', 'é𝄞' || chr(1114111), '$1 $$ %s']),
  ('varchar', ARRAY['', 'trailing  ']),
  ('bpchar', ARRAY['', 'ab', 'ab  ']),
  ('"char"', ARRAY['', 'a', '\', '\177']),
  ('name', ARRAY['', repeat('n', 63)]),
  ('bytea', ARRAY['\x', '\x00', '\x5c4e', '\xff000a0d095c2e']),
  ('"bit"', ARRAY['', '0', '100000001']),
  ('varbit', ARRAY['', '0', '00', repeat('10', 100)]),
  ('date', ARRAY['4714-11-24 BC', '5874897-12-31', '0001-01-02', 'infinity', '-infinity']),
  ('time', ARRAY['00:00', '23:59:59.999999', '24:00']),
  ('timetz', ARRAY['00:00+15:59:59', '24:00-15:59:59', '12:00+01', '11:00+00']),
  ('timestamp', ARRAY['4714-11-24 00:00 BC', '294276-12-31 23:59:59.999999', '2000-01-02 00:00:00.000001', 'infinity', '-infinity']),
  ('timestamptz', ARRAY['4714-11-24 00:00+00 BC', '294276-12-31 23:59:59.999999+00', '1890-01-02 00:00+00:19:32', 'infinity', '-infinity']),
  ('interval', ARRAY['178000000 years', '-178000000 years', '2147483647 days', '-1 mon +2 days -00:00:00.000001', '-1 day +02:00', '1 mon', '30 days', '720:00', '0']),
  ('uuid', ARRAY['00000000-0000-0000-0000-000000000000', 'ffffffff-ffff-ffff-ffff-ffffffffffff']),
  ('json', ARRAY['null', ' {"a" : 1,"a":2}  ', '"\u0000"', '1e999999', E'[\n]']),
  ('jsonb', ARRAY['null', '1.0', '1.00', '{"": "\"\\\n", "big": 1e400}', '[[[[]]]]']),
  ('jsonpath', ARRAY['$', 'strict $."a b"[*] ? (@ like_regex "^\\d" flag "i")']),
  ('xml', ARRAY['', 'text <b/> and more', '<?xml version="1.1"?><a b="&quot;"><![CDATA[<]]></a>', '<!DOCTYPE a><a/>']),
  ('inet', ARRAY['0.0.0.0/0', '192.0.2.1', '192.0.2.1/24', '::ffff:192.0.2.1', 'ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff']),
  ('cidr', ARRAY['0.0.0.0/0', '192.0.2.1/32', '::/0']),
  ('macaddr', ARRAY['00:00:00:00:00:00', 'ff:ff:ff:ff:ff:ff']),
  ('macaddr8', ARRAY['00:00:00:00:00:00:00:00', 'ff:ff:ff:ff:ff:ff:ff:ff']),
  ('point', ARRAY['(-0,5e-324)', '(NaN,Infinity)', '(0.1,0.30000000000000004)']),
  ('line', ARRAY['{1,-1,0}', '{2,-2,0}', '{0,1e300,-1e-300}']),
  ('lseg', ARRAY['[(0,0),(0,0)]', '[(1e308,0.1),(-1e308,0)]']),
  ('box', ARRAY['(2,2),(0,0)', '(4,1),(0,0)', '(0,0),(0,0)']),
  ('path', ARRAY['[(0,0),(1,1)]', '((0,0),(1,1))']),
  ('polygon', ARRAY['((0,0))', '((0,0),(0,1),(1,0))']),
  ('circle', ARRAY['<(0,0),1>', '<(5,5),1>', '<(0,0),0>']),
  ('tsvector', ARRAY['', $$'it''s':1A,16383 'a\\b' ' '$$]),
  ('tsquery', ARRAY[$$!'a':*AB & ('b' | 'it''s') <16384> 'c'$$, 'x']),
  ('int4range', ARRAY['empty', '(,)', '[-2147483648,2147483647)']),
  ('int8range', ARRAY['empty', '[-9223372036854775808,)']),
  ('numrange', ARRAY['(1.0,1.10]', '(1.00,1.1]', '[-Infinity,NaN]']),
  ('daterange', ARRAY['[-infinity,infinity]', '(,"0001-01-01 BC")']),
  ('tsrange', ARRAY['empty', '("2000-01-02 03:04:05.678901",infinity)']),
  ('tstzrange', ARRAY['(,)', '["2000-01-02 03:04+05:45",)']),
  ('int4multirange', ARRAY['{}', '{(,0),[5,)}']),
  ('int8multirange', ARRAY['{}', '{[1,2),[3,9223372036854775807)}']),
  ('nummultirange', ARRAY['{(,)}', '{[1.0,1.0],(2,3)}']),
  ('datemultirange', ARRAY['{}', '{[2000-01-02,2000-02-01),[2001-01-01,infinity]}']),
  ('tsmultirange', ARRAY['{}', '{["2000-01-02 03:04",)}']),
  ('tstzmultirange', ARRAY['{}', '{(,"2000-01-02 03:04-03:30"]}']),
  ('oid', ARRAY['0', '4294967295']),
  ('xid', ARRAY['0', '4294967295']),
  ('xid8', ARRAY['0', '18446744073709551615']),
  ('cid', ARRAY['0', '4294967295']),
  ('tid', ARRAY['(0,0)', '(4294967295,65535)']),
  ('pg_lsn', ARRAY['0/0', 'FFFFFFFF/FFFFFFFF']),
  ('pg_snapshot', ARRAY['1:1:', '10:20:10,14,15']),
  ('txid_snapshot', ARRAY['1:1:', '10:20:10,14,15']),
  ('int2vector', ARRAY['1', '-32768 32767']),
  ('oidvector', ARRAY['1', '0 4294967295']),
  ('refcursor', ARRAY['', '<unnamed portal 1>']),
  ('aclitem', ARRAY['=r/postgres', 'postgres=a*w/postgres']),
  ('regclass', ARRAY['pg_class', 'information_schema.tables']),
  ('regcollation', ARRAY['-', '"C"']),
  ('regconfig', ARRAY['-', 'simple']),
  ('regdictionary', ARRAY['-', 'simple']),
  ('regnamespace', ARRAY['-', 'pg_catalog']),
  ('regoper', ARRAY['0', '||/']),
  ('regoperator', ARRAY['0', '+(integer,integer)']),
  ('regproc', ARRAY['-', 'now']),
  ('regprocedure', ARRAY['-', 'sum(integer)']),
  ('regrole', ARRAY['-', 'postgres']),
  ('regtype', ARRAY['-', 'timestamp with time zone[]'])
) AS types (type, list), unnest(list || NULL::text) WITH ORDINALITY AS each (value, n);

-- In `statement`, %1$I is the table and %2$s selects n, a value v and an array a that holds it.
CREATE PROCEDURE for_each_type(prefix text, statement text) LANGUAGE plpgsql AS $$
DECLARE t record;
BEGIN
  FOR t IN SELECT oid, typname, typdelim FROM pg_type WHERE oid IN (SELECT type FROM extreme_values) LOOP
    -- Only a type that can be sorted can be a key.
    CONTINUE WHEN prefix = 'keyed_by_' AND t.typname = ANY ('{aclitem,box,cid,circle,json,jsonpath,line,lseg,path,pg_snapshot,point,polygon,refcursor,txid_snapshot,xid,xml}');
    EXECUTE format(statement, prefix || t.typname, format(
      'SELECT n, value::%1$s AS v, format(''{"%%s"%3$sNULL}'', regexp_replace(coalesce(value, lag(value) OVER (ORDER BY n)), ''["\\]'', ''\\\&'', ''g''))::%1$s[] AS a FROM extreme_values WHERE type = %2$s::oid',
      format_type(t.oid, -1), t.oid, t.typdelim));
  END LOOP;
END $$;

CALL for_each_type('with_', 'CREATE TABLE %1$I AS %2$s; ALTER TABLE %1$I ADD PRIMARY KEY (n)');
CALL for_each_type('keyless_', 'CREATE TABLE %1$I AS SELECT v, a FROM (%2$s) s; ALTER TABLE %1$I REPLICA IDENTITY FULL');
CALL for_each_type('keyed_by_', 'CREATE TABLE %1$I AS SELECT DISTINCT ON (v) v, n FROM (%2$s) s WHERE v IS NOT NULL AND pg_column_size(v) < 2000; ALTER TABLE %1$I ADD PRIMARY KEY (v)');
-- capture starts
CALL for_each_type('with_', 'INSERT INTO %1$I SELECT n + more, v, a FROM (%2$s) s, (VALUES (100), (200)) m (more)');
CALL for_each_type('with_', 'UPDATE %1$I t SET v = s.v, a = s.a FROM (%2$s) s WHERE t.n = s.n + 201');
CALL for_each_type('keyless_', 'INSERT INTO %1$I SELECT v, a FROM (%2$s) s, generate_series(1, 2)');
CALL for_each_type('keyless_', 'DELETE FROM %1$I t WHERE ctid IN (SELECT max(ctid) FROM %1$I s GROUP BY ROW(s.*)::text)');
CALL for_each_type('keyless_', 'UPDATE %1$I t SET a = NULL WHERE ctid IN (SELECT max(ctid) FROM %1$I s GROUP BY ROW(s.*)::text)');
CALL for_each_type('keyed_by_', 'UPDATE %1$I SET n = -n');
CALL for_each_type('keyed_by_', 'DELETE FROM %1$I WHERE n = -1');
