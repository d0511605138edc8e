-- Names that need quoting, hold a dot or a glob, differ only in case, or look like SQL stay names.
CREATE SCHEMA "Odd ""schema"".x";
CREATE TYPE "Odd ""schema"".x"."en'um); --" AS ENUM ('''); DROP TABLE "select"; --', '$$', E'\\');
CREATE TABLE "select" ("from" int PRIMARY KEY, "From" text, "a""b" text DEFAULT '''); DROP TABLE "select"; --', "$1" int, "%s %I" int, " " int, "t" int, "excluded" int, "v" int);
CREATE TABLE "Select" (LIKE "select" INCLUDING ALL);
CREATE TABLE "Odd ""schema"".x"."x""; DROP TABLE ""select""; --" ("it's" text PRIMARY KEY, "back\slash" "Odd ""schema"".x"."en'um); --");
CREATE SCHEMA "dot.ted";
CREATE SCHEMA dot;
CREATE TABLE "dot.ted".name (id int PRIMARY KEY);
CREATE TABLE dot."ted.name" (id int PRIMARY KEY, other text);
CREATE TABLE "st*r?\ 表𝄞" ("line
break" int, "$$" text);
ALTER TABLE "st*r?\ 表𝄞" REPLICA IDENTITY FULL;
CREATE TABLE a_name_of_the_greatest_length_that_postgresql_allows_0123456789 (a_name_of_the_greatest_length_that_postgresql_allows_0123456789 int PRIMARY KEY);
INSERT INTO "select" ("from", "From") VALUES (1, 'one'), (2, 'two');
INSERT INTO "Select" ("from") VALUES (3);
INSERT INTO "Odd ""schema"".x"."x""; DROP TABLE ""select""; --" VALUES (''' OR true --', '$$'), ('other', NULL);
INSERT INTO "dot.ted".name VALUES (1);
INSERT INTO dot."ted.name" VALUES (2, 'two');
INSERT INTO "st*r?\ 表𝄞" VALUES (1, '$$'), (2, NULL);
-- capture starts
UPDATE "select" SET "from" = 4, "$1" = 1, t = 2, excluded = 3, v = 4 WHERE "from" = 1;
INSERT INTO "Select" ("from", " ") VALUES (5, 5);
UPDATE "Odd ""schema"".x"."x""; DROP TABLE ""select""; --" SET "back\slash" = E'\\' WHERE "it's" <> 'other';
INSERT INTO "dot.ted".name VALUES (3);
UPDATE dot."ted.name" SET other = 'changed';
DELETE FROM "st*r?\ 表𝄞" WHERE "$$" IS NULL;
INSERT INTO a_name_of_the_greatest_length_that_postgresql_allows_0123456789 VALUES (1);
ALTER TYPE "Odd ""schema"".x"."en'um); --" ADD VALUE ''' BEFORE ''$$';
ALTER TABLE "select" RENAME "From" TO """; DROP TABLE ""Select""; --";
ALTER TABLE "select" ADD COLUMN "new, ""x"" int" text DEFAULT E'\\''; --';
CREATE TABLE "later'); --" ("'" int PRIMARY KEY);
INSERT INTO "later'); --" VALUES (1);
ALTER TABLE "later'); --" RENAME TO "$body$ later";
INSERT INTO "$body$ later" VALUES (2);
INSERT INTO "Odd ""schema"".x"."x""; DROP TABLE ""select""; --" VALUES ('new', ''' BEFORE ''$$');
