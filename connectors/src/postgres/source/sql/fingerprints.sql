-- For each table, a number that changes whenever its description may have.
<<tables>>, user_types AS (
    SELECT hashtext(concat_ws(' ',
        (SELECT sum(xmin::text::int8) FROM pg_enum),
        (SELECT sum(xmin::text::int8) FROM pg_namespace),
        (SELECT sum(xmin::text::int8) FROM pg_type
         WHERE oid >= 16384 AND typrelid = 0 AND typarray <> 0),
        (SELECT sum(c.xmin::text::int8 + a.xmin::text::int8)
         FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
         -- A table's rows can be the type of a column too.
         WHERE c.oid = ANY (ARRAY(SELECT coalesce(e.typrelid, t.typrelid) FROM pg_depend d
            JOIN pg_type t ON t.oid = d.refobjid LEFT JOIN pg_type e ON e.oid = t.typelem
            WHERE d.refclassid = 'pg_type'::regclass AND d.refobjid >= 16384 AND d.deptype = 'n'
            GROUP BY 1))))) AS version
), leaf_versions AS (
    SELECT root, sum(hashtext(concat_ws(' ', oid, version, link, relfilenode, is_owned, entry,
        (SELECT sum(i.xmin::text::int8) FROM pg_index i WHERE i.indrelid = l.oid)))) AS version
    FROM leaves l GROUP BY root
)
SELECT pg_current_snapshot()::text, pg_current_wal_lsn()::text, coalesce(array_agg(r.oid), '{}'),
    coalesce(array_agg(hashtextextended(concat_ws(' ', r.version, r.stamp, l.version,
        (SELECT stamp FROM watch),
        (SELECT sum(d.oid::int8) FROM pg_attrdef d WHERE d.adrelid = r.oid),
        (SELECT sum(i.xmin::text::int8) FROM pg_index i WHERE i.indrelid = r.oid),
        (SELECT sum(hashtext(format_type(a.atttypid, NULL))::int8 + (SELECT version FROM user_types))
         FROM pg_attribute a WHERE a.attrelid = r.oid AND a.atttypid >= 16384)), 0)), '{}')
FROM roots r LEFT JOIN leaf_versions l ON l.root = r.oid
