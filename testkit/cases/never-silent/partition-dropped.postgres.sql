-- Dropping a partition removes rows from the root without events.
CREATE TABLE gate_counts (id int, gate int, PRIMARY KEY (id, gate)) PARTITION BY LIST (gate);
CREATE TABLE gate_counts_1 PARTITION OF gate_counts FOR VALUES IN (1);
CREATE TABLE gate_counts_2 PARTITION OF gate_counts FOR VALUES IN (2);
INSERT INTO gate_counts VALUES (1, 1), (2, 2);
-- capture starts
INSERT INTO gate_counts VALUES (3, 1);
DROP TABLE gate_counts_1;
