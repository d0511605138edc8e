-- The columns of the relation `owner.oid`, as `Column`s.
(SELECT coalesce(json_agg(json_build_object(
    'number', a.attnum,
    'name', a.attname,
    'type', json_build_object(
        'oid', a.atttypid::int8, 'modifier', a.atttypmod, 'sql', format_type(a.atttypid, a.atttypmod),
        'collation', (SELECT format('%s.%I', o.collnamespace::regnamespace, o.collname)
            FROM pg_collation o, pg_type y
            WHERE o.oid = a.attcollation AND y.oid = a.atttypid AND y.typcollation <> o.oid)),
    'not_null', a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint k
        WHERE k.conrelid = a.attrelid AND k.contype = 'n' AND NOT k.convalidated
            AND a.attnum = ANY (k.conkey)),
    -- What is built in is never the object of a dependency.
    'default', CASE WHEN a.attgenerated = '' AND d.oid IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_depend e WHERE e.classid = 'pg_attrdef'::regclass AND e.objid = d.oid
            AND (e.refobjid, e.refobjsubid) <> (a.attrelid, a.attnum::int4))
        THEN pg_get_expr(d.adbin, 0) END,
    'generation', CASE WHEN a.attgenerated <> '' THEN json_build_object(
        'expression', coalesce(pg_get_expr(d.adbin, d.adrelid), ''),
        'inputs', ARRAY(SELECT m[1]::int2 FROM regexp_matches(d.adbin::text, ':varattno ([0-9]+)', 'g') m))
        END,
    'missing', (SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m
        WHERE m.attrelid = owner.first_leaf AND m.attname = a.attname AND m.atthasmissing)
) ORDER BY a.attnum), '[]')
FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attrelid = owner.oid AND a.attnum > 0 AND NOT a.attisdropped)
