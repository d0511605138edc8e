-- The tables that can be captured, and the leaves that hold their rows. A plain table is its own
-- leaf. It reads only the catalog, so it locks no table.
WITH RECURSIVE roots AS (
    SELECT c.oid, c.relname, c.relkind, c.relnatts, n.nspname, concat(c.xmin, ' ', n.xmin) AS version,
        (SELECT coalesce(sum(a.xmin::text::int8), 0)::int8 FROM pg_attribute a
         WHERE a.attrelid = c.oid AND a.attnum > 0) AS stamp
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE <<chosen>> AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't'
        AND c.oid >= 16384 AND n.nspname <> 'information_schema'
        AND NOT starts_with(n.nspname, '_forebay') AND NOT starts_with(c.relname, '_forebay')
        AND NOT EXISTS (SELECT FROM pg_depend d
            WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
), tree (root, oid, link, lineage) AS (
    SELECT oid, oid, 0::int8, ARRAY[oid] FROM roots
    UNION ALL
    SELECT t.root, i.inhrelid, t.link + i.xmin::text::int8, t.lineage || i.inhrelid
    FROM tree t JOIN pg_inherits i ON i.inhparent = t.oid JOIN pg_class c ON c.oid = i.inhrelid
    WHERE c.relispartition AND NOT i.inhdetachpending
), leaves AS (
    SELECT t.root, t.link, c.oid, c.xmin AS version, c.relkind, c.relpersistence, c.relreplident,
        c.relfilenode, c.relnamespace, c.relname, pg_has_role(c.relowner, 'USAGE') AS is_owned,
        -- The casts keep stale statistics from choosing the index that has every table under one key.
        (SELECT coalesce(
            (SELECT min(r.oid::int8) FROM pg_publication_rel r
             WHERE r.prpubid::int8 = p.oid::int8 AND r.prrelid = ANY (t.lineage) AND <<is_unfiltered>>),
            CASE WHEN p.puballtables OR <<is_in_published_schema>> THEN -p.oid::int8 END)
         FROM pg_publication p
         WHERE p.pubname = <<publication>> AND p.pubinsert AND p.pubupdate AND p.pubdelete
            AND p.pubtruncate AND NOT p.pubviaroot) AS entry
    FROM tree t JOIN pg_class c ON c.oid = t.oid
    WHERE c.relkind <> 'p'
), watch AS (
    SELECT CASE WHEN count(*) = 3 THEN sum(xmin::text::int8)::int8 END AS stamp
    FROM pg_event_trigger WHERE starts_with(evtname, <<own_name>>) AND evtenabled = 'A'
)
