//! Values that a strict server would refuse or change, were they written in the obvious way.

use crate::support::{Site, numbers};

const COLUMNS: &str = "
    n int NOT NULL, day date, at timestamp(3) NULL, size enum('s', '1'), marks set('a', 'b'), f float,
    d double, price decimal(30, 9), bits bit(64), made year, word varchar(9), code binary(3),
    jis varchar(4) CHARACTER SET cp932, spot geometry, doc json,
    taxed decimal(5, 1) AS (n * 1.075) STORED, twice int AS (n * 2) VIRTUAL, secret int INVISIBLE";

const ROWS: &str = r#"
    (n, day, at, size, marks, f, d, price, bits, made, word, code, jis, spot, doc) VALUES
    (0, '0000-00-00', 0, 'none', '', 0.1, -0e0, 100000000000000000000.000000001, ~0, 0, 'a', 'x',
        x'8790', POINT(1, 2), JSON_OBJECT('a"b', JSON_ARRAY(1.50, 123456789012345678901234567890))),
    (1, '2011-02-30', NULL, '1', 'a,b', 3.4e38, 0e0, 100000000000000000000.000000002, 0, 1901, 'A', '',
        x'81e0', NULL, JSON_ARRAY(1e300, 0.30000000000000004e0, 5e-324, 2.2250738585072011e-308, 2e0)),
    (2, NULL, '2020-01-01 00:00:00.5', 's', NULL, 1e-45, 1.7976931348623157e308, -1, 1, NULL, 'a ',
        x'00', '', ST_GeomFromText('LINESTRING(0 0, 1 1)'), JSON_EXTRACT(JSON_ARRAY(1.10), '$[0]')),
    (3, NULL, NULL, 'none', NULL, NULL, NULL, NULL, NULL, NULL, '\\''\0', NULL, NULL, NULL,
        JSON_OBJECT('', 0.00, 'é\n', 0.1234567890123456789, 'b', CAST(REPEAT('b', 99) AS BINARY)))"#;

pub async fn every_value_arrives_and_is_found_again(site: &Site) {
    let lenient = "SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO';";
    let keyed = format!("CREATE TABLE keyed ({COLUMNS}, PRIMARY KEY (n));");
    let counted = "CREATE TABLE counted (id int AUTO_INCREMENT PRIMARY KEY);";
    let source = format!(
        "{keyed} {counted} CREATE TABLE bag ({COLUMNS}); CREATE TABLE words (word text CHARACTER SET utf8mb3, zero double);
        CREATE TABLE plain (n int PRIMARY KEY, size enum('s'), day date);
        CREATE TABLE odd_key (f float, day date, word text, bits bit(9), n int,
            PRIMARY KEY (f, day, word(2), bits))"
    );
    let rig = site.running("valued", &source, counted).await;
    rig.source(&format!(
        "{lenient} INSERT INTO counted VALUES (0); INSERT INTO keyed {ROWS};
        INSERT INTO bag {ROWS}; INSERT INTO bag {ROWS};
        INSERT INTO plain VALUES (1, 'none', '2011-02-30'), (2, 'none', 0);
        INSERT INTO odd_key VALUES (0.1, '2011-02-30', 'abc', 257, 0), (0.2, 0, 'abd', 0, 0);
        INSERT INTO words VALUES ('a', 0), ('A', 0), ('a ', 0), ('a', -0e0), ('A', 0);
        INSERT INTO words SELECT n % 150, n % 2 FROM {}",
        numbers(600)
    ))
    .await;
    rig.assert_mirrored().await;
    rig.source(&format!(
        "{lenient} UPDATE keyed SET secret = n; UPDATE plain SET day = '2012-02-31';
        UPDATE odd_key SET n = 1; DELETE FROM odd_key WHERE bits = 257;
        UPDATE bag SET secret = 1 WHERE secret IS NULL ORDER BY n LIMIT 7;
        DELETE FROM words WHERE HEX(word) IN ('6120', '41') LIMIT 2;
        DELETE FROM words WHERE word = 'a' AND ATAN2(zero, -1) < 0;
        DELETE FROM words WHERE word <> 'a' LIMIT 500"
    ))
    .await;
    rig.assert_mirrored().await;
    rig.pipeline().command("recopy", &[]).succeeds().await;
    rig.assert_mirrored().await;
}
