-- A JSON array of `Description`s.
<<tables>>, described_leaves AS (
    SELECT c.root, min(c.oid::int8)::oid AS first_leaf, json_agg(json_build_object(
        'oid', c.oid::int8,
        'sql', format('%s.%I', c.relnamespace::regnamespace, c.relname),
        'is_foreign', c.relkind = 'f',
        'is_logged', c.relpersistence = 'p',
        'is_owned', c.is_owned,
        'may_publish', <<may_publish>>,
        'logs_whole_rows', c.relreplident = 'f',
        'identity', ARRAY(SELECT a.attname FROM pg_index i JOIN pg_attribute a ON a.attrelid = c.oid
                AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
            WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate AND
                CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
            ORDER BY a.attnum),
        'order', CASE WHEN c.oid <> c.root THEN nullif(
            ARRAY(SELECT attname FROM pg_attribute
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            ARRAY(SELECT attname FROM pg_attribute
                WHERE attrelid = c.root AND attnum > 0 AND NOT attisdropped ORDER BY attnum)) END,
        'file', c.relfilenode::int8,
        'link', c.link,
        'entry', c.entry
    ) ORDER BY c.oid) AS list
    FROM leaves c GROUP BY c.root
)
SELECT coalesce(json_agg(json_build_object(
    'oid', r.oid::int8,
    'namespace', r.nspname,
    'name', r.relname,
    'is_partitioned', r.relkind = 'p',
    'stamp', r.stamp,
    'watch', (SELECT stamp FROM watch),
    'last_column', r.relnatts,
    'columns', (SELECT <<columns>> FROM (SELECT r.oid, l.first_leaf) owner),
    'keys', ARRAY(SELECT to_json((i.indkey::int2[])[0:i.indnkeyatts - 1]) FROM pg_index i
        WHERE i.indrelid = r.oid AND i.indisvalid AND i.indimmediate
            AND (i.indisprimary OR i.indisreplident)
        ORDER BY i.indisreplident DESC),
    'key_objects', ARRAY(SELECT coalesce(
            (SELECT min(k.oid::int8) FROM pg_constraint k
             WHERE k.conrelid = r.oid AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u')),
            i.indexrelid::int8)
        FROM pg_index i WHERE i.indrelid = r.oid AND (i.indisprimary OR i.indisreplident) ORDER BY 1),
    'leaves', coalesce(l.list, '[]'),
    'types', ARRAY(
        WITH RECURSIVE used (oid) AS (
            SELECT atttypid FROM pg_attribute WHERE attrelid = r.oid AND atttypid >= 12000
            UNION
            SELECT part.oid FROM used u JOIN pg_type t ON t.oid = u.oid, LATERAL (
                VALUES (t.typelem), (t.typbasetype)
                UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid
                UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
                UNION ALL SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid
            ) part (oid) WHERE part.oid >= 12000
        )
        SELECT (SELECT json_build_object(
            'oid', t.oid::int8,
            'namespace', (SELECT nspname FROM pg_namespace WHERE oid = t.typnamespace),
            'name', t.typname,
            'extension', (SELECT x.extname FROM pg_depend e JOIN pg_extension x ON x.oid = e.refobjid
                WHERE e.classid = 'pg_type'::regclass AND e.objid = t.oid AND e.deptype = 'e'),
            'operators', (SELECT min(o.opcnamespace::regnamespace::text) FROM pg_opclass o
                JOIN pg_am m ON m.oid = o.opcmethod
                WHERE o.opcintype = t.oid AND o.opcdefault AND m.amname = 'btree'),
            'form', CASE
                WHEN t.typtype = 'e' THEN json_build_object('enum', ARRAY(
                    SELECT json_build_array(e.oid::int8, e.enumlabel) FROM pg_enum e
                    WHERE e.enumtypid = t.oid ORDER BY e.enumsortorder))
                WHEN t.typtype = 'd' THEN json_build_object('domain', json_build_object(
                    'oid', t.typbasetype::int8, 'modifier', t.typtypmod,
                    'sql', format_type(t.typbasetype, t.typtypmod),
                    'collation', (SELECT format('%s.%I', o.collnamespace::regnamespace, o.collname)
                        FROM pg_collation o, pg_type y WHERE o.oid = t.typcollation
                            AND y.oid = t.typbasetype AND y.typcollation <> o.oid)))
                WHEN t.typtype = 'c' THEN json_build_object(
                    (SELECT CASE relkind WHEN 'c' THEN 'composite' ELSE 'table_row' END
                     FROM pg_class WHERE oid = t.typrelid),
                    (SELECT <<columns>> FROM (SELECT t.typrelid AS oid, 0::oid AS first_leaf) owner))
                WHEN t.typtype = 'r' THEN (SELECT json_build_object('range', json_build_object(
                    'element', json_build_object('oid', g.rngsubtype::int8, 'modifier', -1,
                        'sql', format_type(g.rngsubtype, -1),
                        'collation', (SELECT format('%s.%I', o.collnamespace::regnamespace, o.collname)
                            FROM pg_collation o, pg_type y WHERE o.oid = g.rngcollation
                                AND y.oid = g.rngsubtype AND y.typcollation <> o.oid)),
                    'multirange', (SELECT json_build_array(n.nspname, m.typname) FROM pg_type m
                        JOIN pg_namespace n ON n.oid = m.typnamespace WHERE m.oid = g.rngmultitypid)))
                    FROM pg_range g WHERE g.rngtypid = t.oid)
                WHEN t.typtype = 'm' THEN (SELECT json_build_object('multirange', g.rngtypid::int8)
                    FROM pg_range g WHERE g.rngmultitypid = t.oid)
                WHEN t.typelem <> 0 AND t.typlen = -1 THEN json_build_object('array', t.typelem::int8)
                ELSE '"base"' END) FROM pg_type t WHERE t.oid = u.oid)
        FROM used u ORDER BY u.oid)
) ORDER BY r.oid), '[]')
FROM roots r LEFT JOIN described_leaves l ON l.root = r.oid
