-- Arrays keep their dimensions, their bounds, and elements that look like syntax.
CREATE TABLE loom_patterns (id int[] PRIMARY KEY, grid int[], words text[], frames box[], blobs bytea[]);
INSERT INTO loom_patterns VALUES ('{}', '{}', '{}', '{}', '{}'), ('[0:0]={1}', '[-3:-2][7:8]={{1,NULL},{3,4}}', ARRAY['NULL', NULL, '', '{', '"', E'\\', ' a,b '], '{(1,1),(0,0);(2,2),(0,0)}', ARRAY['\x00', '\x']::bytea[]);
-- capture starts
INSERT INTO loom_patterns SELECT '{1}', grid, words, frames, blobs FROM loom_patterns WHERE id = '[0:0]={1}';
INSERT INTO loom_patterns VALUES ('{NULL}', '{{{{{{1}}}}}}', '{{a,b},{c,d}}', '{NULL}', NULL), ('{{1},{2}}', '{NULL}', '{""}', NULL, '{NULL}');
UPDATE loom_patterns SET words[-1] = 'before the start' WHERE id = '[0:0]={1}';
UPDATE loom_patterns SET grid = '{{1,2},{3,4}}';
DELETE FROM loom_patterns WHERE id = '{}';
