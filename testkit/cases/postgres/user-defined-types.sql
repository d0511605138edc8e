-- Composites, ranges, domains and enums are created in the target in the order that they need, however they nest.
CREATE SCHEMA tide;
CREATE TYPE tide.phase AS ENUM ('', 'ebb', 'it''s "high"', 'NULL');
CREATE TYPE tide.nothing AS ENUM ();
CREATE DOMAIN tide.metres AS numeric(5,2) NOT NULL CHECK (VALUE > -20);
CREATE DOMAIN tide.depth AS tide.metres;
CREATE DOMAIN tide.phases AS tide.phase[];
CREATE DOMAIN tide.flag AS bool;
CREATE DOMAIN tide.blob AS bytea;
CREATE TYPE tide.reading AS (phase tide.phase, level tide.metres, "a note" text);
CREATE TYPE tide.day AS (first tide.reading, rest tide.reading[]);
CREATE TYPE tide.levels AS RANGE (subtype = float8, multirange_type_name = tide.many_levels);
CREATE TYPE tide.phase_span AS RANGE (subtype = tide.phase);
CREATE TABLE tide.tables (phase tide.phase PRIMARY KEY, none tide.nothing, depth tide.depth, seen tide.phases, flag tide.flag, blob tide.blob, day tide.day, levels tide.levels, many tide.many_levels, span tide.phase_span, spans tide.levels[]);
INSERT INTO tide.tables VALUES ('', NULL, 1, '{"",ebb,"NULL",NULL}', true, '\x00', ROW(ROW('ebb', 2, 'a "b", (c)'), ARRAY[ROW(NULL, 0, '')::tide.reading, NULL]), '(-0,0.1]', '{[1,2),[3,)}', '[ebb,)', '{empty}');
CREATE TABLE tide.log (reading tide.reading, levels tide.levels);
ALTER TABLE tide.log REPLICA IDENTITY FULL;
INSERT INTO tide.log VALUES (ROW(NULL, 1, NULL), 'empty'), (NULL, 'empty'), (NULL, NULL);
-- capture starts
INSERT INTO tide.tables SELECT 'NULL', none, depth, seen, false, blob, day, levels, many, span, spans FROM tide.tables;
INSERT INTO tide.tables (phase, depth, day) VALUES ('it''s "high"', -19.99, ROW(NULL, NULL));
UPDATE tide.tables SET phase = 'ebb', day.first."a note" = E'\\' WHERE phase = '';
DELETE FROM tide.log WHERE reading::text IS NULL AND levels IS NOT NULL;
UPDATE tide.log SET levels = '(,)' WHERE levels IS NOT NULL;
CREATE TYPE tide.wind AS ENUM ('calm', 'gale');
CREATE TYPE tide.weather AS (wind tide.wind, gusts int4range);
ALTER TABLE tide.tables ADD COLUMN weather tide.weather DEFAULT ROW('calm', '[1,3)');
UPDATE tide.tables SET weather.wind = 'gale' WHERE phase = 'ebb';
