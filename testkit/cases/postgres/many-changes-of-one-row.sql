-- Changes that a sink may merge end as they would one by one: upserts, reinserts, key chains and unchanged large values.
CREATE TABLE inn_rooms (id int PRIMARY KEY, visits int, diary text);
ALTER TABLE inn_rooms ALTER diary SET STORAGE EXTERNAL;
CREATE TABLE inn_notes (visits int, diary text);
ALTER TABLE inn_notes REPLICA IDENTITY FULL, ALTER diary SET STORAGE EXTERNAL;
CREATE TABLE inn_keys (code text PRIMARY KEY, visits int);
ALTER TABLE inn_keys ALTER code SET STORAGE EXTERNAL;
INSERT INTO inn_rooms SELECT n, 0, repeat(n::text, 3000) FROM generate_series(1, 200) n;
INSERT INTO inn_notes VALUES (0, repeat('x', 9000)), (0, repeat('x', 9000));
INSERT INTO inn_keys VALUES (repeat('k', 2500), 0);
-- capture starts
BEGIN;
UPDATE inn_rooms SET visits = 1;
UPDATE inn_rooms SET diary = 'short' WHERE id % 3 = 0;
UPDATE inn_rooms SET id = -id WHERE id % 2 = 0;
UPDATE inn_rooms SET id = 1 - id + 1000, visits = 2 WHERE id < -100;
DELETE FROM inn_rooms WHERE id % 5 = 0;
INSERT INTO inn_rooms SELECT n, 9, NULL FROM generate_series(1, 300) n ON CONFLICT (id) DO UPDATE SET visits = inn_rooms.visits + 10;
DELETE FROM inn_rooms WHERE id > 250 AND id < 280;
COMMIT;
UPDATE inn_rooms SET visits = visits + 1;
UPDATE inn_notes SET visits = 1 WHERE ctid = (SELECT min(ctid) FROM inn_notes);
UPDATE inn_keys SET visits = 1;
