-- Adding, renaming and dropping a field of a composite type changes the rows that hold it, with no row event.
CREATE TYPE parcel_size AS (width int, depth int);
CREATE TABLE parcels (id int PRIMARY KEY, size parcel_size);
INSERT INTO parcels VALUES (1, (1, 2));
-- capture starts
INSERT INTO parcels VALUES (2, (3, 4));
ALTER TYPE parcel_size ADD ATTRIBUTE height int;
INSERT INTO parcels VALUES (3, (5, 6, 7));
ALTER TYPE parcel_size RENAME ATTRIBUTE depth TO length;
ALTER TYPE parcel_size DROP ATTRIBUTE width;
INSERT INTO parcels VALUES (4, (8, 9));
