-- Whether the leaf `c` can be published with no UPDATE or DELETE of it failing.
(c.relkind = 'r' AND c.relpersistence = 'p' AND CASE c.relreplident
    WHEN 'f' THEN NOT EXISTS (SELECT FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attgenerated = 'v' AND NOT a.attisdropped)
    ELSE EXISTS (SELECT FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
            AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END)
END)
