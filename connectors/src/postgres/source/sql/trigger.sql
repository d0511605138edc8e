-- The body of the event trigger's function. It runs inside the user's DDL, so it catches every
-- error and waits for no lock. What it writes is a `Notice`.
DECLARE
    _classes oid[];
    _objects oid[];
    _roots oid[];
    _leaves oid[];
    _dropped oid[] := '{}';
    _locked oid[] := '{}';
    _empty oid[];
    _leaf oid;
    _tables json;
    _notice json;
BEGIN
    IF tg_tag = 'ALTER PUBLICATION' THEN
        RETURN;
    END IF;
    BEGIN
        IF tg_event = 'table_rewrite' THEN
            SELECT json_build_object('rewritten', c.oid::int8) INTO _notice FROM pg_class c
            WHERE c.oid = pg_event_trigger_table_rewrite_oid() AND c.relpersistence <> 't';
        ELSIF tg_event = 'sql_drop' THEN
            SELECT coalesce(array_agg(objid), '{}') INTO _dropped FROM pg_event_trigger_dropped_objects()
            WHERE object_type IN ('table', 'foreign table') AND NOT is_temporary;
            SELECT array_agg('pg_class'::regclass::oid), array_agg(objid) INTO _classes, _objects FROM (
                SELECT objid FROM pg_event_trigger_dropped_objects()
                WHERE classid = 'pg_class'::regclass AND objsubid > 0 AND NOT is_temporary
                UNION
                -- A dropped index no longer tells whose replica identity it was.
                SELECT c.oid FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
                    JOIN pg_class c ON c.oid = r.prrelid
                WHERE tg_tag <> 'DROP TABLE' AND EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
                        WHERE object_type = 'index' AND NOT is_temporary)
                    AND p.pubname = <<publication>> AND NOT <<may_publish>>
            ) altered;
        ELSE
            SELECT array_agg(classid), array_agg(objid) INTO _classes, _objects
            FROM pg_event_trigger_ddl_commands()
            WHERE schema_name IS DISTINCT FROM 'pg_temp' AND command_tag ~
                '^(ALTER (TABLE|TYPE|DOMAIN|SCHEMA|EXTENSION)|CREATE (FOREIGN )?TABLE|SELECT INTO)';
        END IF;

        IF _objects IS NOT NULL THEN
            WITH RECURSIVE hit (class, oid) AS (
                SELECT * FROM unnest(_classes, _objects)
                UNION
                SELECT dependent.* FROM hit h, LATERAL (
                    SELECT d.classid, d.objid FROM pg_depend d
                    WHERE d.refclassid = h.class AND d.refobjid = h.oid
                        AND d.classid IN ('pg_class'::regclass, 'pg_type'::regclass)
                    UNION ALL
                    SELECT 'pg_type'::regclass::oid, c.reltype FROM pg_class c
                    WHERE h.class = 'pg_class'::regclass AND c.oid = h.oid AND c.relkind = 'c'
                ) dependent
            )
            SELECT array_agg(DISTINCT coalesce(pg_partition_root(c.oid)::oid, c.oid)) INTO _roots
            FROM pg_class c
            WHERE c.oid = ANY (ARRAY(SELECT oid FROM hit WHERE class = 'pg_class'::regclass))
                AND c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't';
        END IF;

        IF _roots IS NOT NULL THEN
            <<tables>>
            SELECT array_agg(c.oid) FILTER (WHERE <<is_selected>> AND c.relkind = 'r'
                    AND (c.entry IS NULL OR c.oid <> c.root OR tg_tag = 'CREATE TABLE')),
                array_agg(c.oid) FILTER (WHERE c.entry > 0 AND NOT <<may_publish>>)
            INTO _leaves, _objects FROM leaves c JOIN roots r ON r.oid = c.root;

            IF <<owns_publication>> THEN
                FOREACH _leaf IN ARRAY coalesce(_objects, '{}') LOOP
                    BEGIN
                        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s',
                            <<publication>>, _leaf::regclass);
                    EXCEPTION WHEN OTHERS THEN NULL;
                    END;
                END LOOP;
            END IF;

            -- Only a table that nobody else can be writing is captured from this very point.
            IF tg_tag = 'CREATE TABLE' AND tg_event = 'ddl_command_end' THEN
                _locked := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands()
                    WHERE command_tag = 'CREATE TABLE' AND objid = ANY (_leaves));
            ELSIF _leaves IS NOT NULL THEN
                _locked := ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()
                    AND locktype = 'relation' AND mode = 'AccessExclusiveLock' AND relation = ANY (_leaves));
            END IF;
            _empty := ARRAY(SELECT oid FROM unnest(_locked) oid WHERE pg_relation_size(oid) = 0);

            IF <<owns_publication>> THEN
                FOR _leaf IN SELECT c.oid FROM pg_class c WHERE c.oid = ANY (_locked) AND <<may_publish>>
                    AND NOT EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel r
                        ON r.prpubid::int8 = p.oid::int8
                        WHERE p.pubname = <<publication>> AND r.prrelid = c.oid)
                LOOP
                    BEGIN
                        EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s',
                            <<publication>>, _leaf::regclass);
                    EXCEPTION WHEN OTHERS THEN NULL;
                    END;
                END LOOP;
            END IF;

            -- In a block of its own, so that a failure leaves the publication mended.
            BEGIN
                _tables := (<<describe>>);
            EXCEPTION WHEN OTHERS THEN
                _notice := '{"failed": true}';
            END;
        END IF;

        IF _notice IS NULL AND (json_array_length(_tables) > 0 OR cardinality(_dropped) > 0) THEN
            _notice := json_build_object('tables', coalesce(_tables, '[]'),
                'dropped', _dropped::int8[], 'empty', coalesce(_empty, '{}')::int8[]);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        _notice := '{"failed": true}';
    END;

    IF _notice IS NOT NULL THEN
        BEGIN
            PERFORM pg_logical_emit_message(true, <<own_name>>,
                convert_to((SELECT secret FROM <<schema>>.secret) || _notice::text, 'UTF8'));
            -- The server sorts a message by where it ends, which is where the next row starts, and
            -- breaks the tie between subtransactions either way. This one is there to be overtaken.
            PERFORM pg_logical_emit_message(true, <<own_name>>, ''::bytea);
        EXCEPTION WHEN OTHERS THEN NULL;
        END;
    END IF;
END
