-- A row that directly follows a schema change in its transaction is read with the new schema, whatever came before.
CREATE TABLE weir_old (id int PRIMARY KEY);
CREATE TABLE weir_gates (id int PRIMARY KEY, left_side int, right_side int);
-- capture starts
BEGIN;
DROP TABLE weir_old;
CREATE TABLE weir_new (id int PRIMARY KEY);
INSERT INTO weir_new VALUES (1);
COMMIT;
DO $$ BEGIN FOR n IN 1..8 LOOP
  EXECUTE format('CREATE TABLE weir_%s (id int PRIMARY KEY); INSERT INTO weir_%1$s VALUES (1)', n);
  EXECUTE format('ALTER TABLE weir_gates ADD c%s int DEFAULT %1$s; INSERT INTO weir_gates VALUES (%1$s, 1, 2)', n);
END LOOP; END $$;
