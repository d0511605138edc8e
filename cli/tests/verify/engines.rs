//! Across engines, where keys sort differently and values are spelt differently, and merged tables.

use forebay_testkit::{Cluster, Engine};

use crate::keys::every_type_may_be_in_a_key;
use crate::support::{Rig, numbers, start_node};

#[tokio::test]
async fn on_postgres_and_mariadb() {
    let node = start_node().await;
    tokio::join!(
        text_keys_to_postgres(&node, "from_mariadb", Engine::Mariadb),
        text_keys_from_postgres(&node, "to_mariadb", Engine::Mariadb),
        each_member_of_a_merge_has_its_own_rows(&node, "merged_postgres", Engine::Postgres),
        each_member_of_a_merge_has_its_own_rows(&node, "merged_mariadb", Engine::Mariadb),
        a_merge_keeps_generated_values(&node, "merged_generated"),
        every_type_may_be_in_a_key(&node, "keys_postgres", Engine::Postgres),
        every_type_may_be_in_a_key(&node, "keys_mariadb", Engine::Mariadb),
    );
}

#[tokio::test]
async fn on_mysql() {
    let node = start_node().await;
    tokio::join!(
        text_keys_to_postgres(&node, "from_mysql", Engine::Mysql),
        text_keys_from_postgres(&node, "to_mysql", Engine::Mysql),
        every_type_may_be_in_a_key(&node, "keys_mysql", Engine::Mysql),
    );
}

/// Keys whose order depends on whether case counts, and on the language.
fn words(rows: u32) -> String {
    let first = "CASE n % 4 WHEN 0 THEN 'a' WHEN 1 THEN 'B' WHEN 2 THEN '_' ELSE 'é' END";
    format!("concat({first}, n), n FROM {}", numbers(rows))
}

async fn text_keys_to_postgres(node: &Cluster, name: &str, from: Engine) {
    let mut rig = Rig::new(node, name, from, Engine::Postgres).await;
    // Only a verification brings the source's password to the sink's side.
    let user = "'reader'@'127.0.0.1'";
    rig.source
        .sql(&format!("CREATE USER {user} IDENTIFIED BY 'a secret'; GRANT ALL ON *.* TO {user}"))
        .await;
    rig.source.url = rig.source.url.replace("root@", "reader:a%20secret@");
    let create = format!(
        "CREATE TABLE words (word varchar(20) CHARACTER SET latin1 PRIMARY KEY, n bigint unsigned,
            seen timestamp(3) NULL DEFAULT '2020-02-02 10:00:00.5', took time DEFAULT '-30:00:01',
            ratio float DEFAULT 0.1, facts json DEFAULT ('{{\"b\": 1.0, \"a\": []}}'));
        INSERT INTO words (word, n) SELECT {};
        CREATE TABLE sizes (size enum('small', 'large'), n int, PRIMARY KEY (size, n));
        INSERT INTO sizes SELECT 1 + n % 2, n FROM {};",
        words(2000),
        numbers(100)
    );
    rig.source.sql(&create).await;
    rig.create(&[]).await;
    let drift = "UPDATE words SET word = 'A4' WHERE word = 'a4';
        UPDATE words SET ratio = 0.2 WHERE word = 'é1999';
        INSERT INTO words (word) VALUES ('日本');
        DELETE FROM sizes WHERE n = 99;";
    rig.target.sql(drift).await;
    rig.verify(&["--repair"]).await.assert_repaired(&[
        r#"changed words (word="é1999") ratio"#,
        r#"extra words (word="A4")"#,
        r#"extra words (word="日本")"#,
        r#"missing sizes (size="large", n=99)"#,
        r#"missing words (word="a4")"#,
    ]);
    rig.assert_same("SELECT count(*), sum(n), sum(ascii(right(word, 1))) FROM words").await;
}

async fn text_keys_from_postgres(node: &Cluster, name: &str, to: Engine) {
    let rig = Rig::new(node, name, Engine::Postgres, to).await;
    let create = format!(
        "CREATE TABLE words (word text COLLATE \"und-x-icu\" PRIMARY KEY, n numeric,
            seen timestamptz DEFAULT now(), is_new bool DEFAULT true, facts jsonb DEFAULT '{{\"a\": 1.50}}');
        INSERT INTO words (word, n) SELECT {};
        CREATE TABLE things (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
        INSERT INTO things SELECT FROM generate_series(1, 50);",
        words(2000)
    );
    rig.source.sql(&create).await;
    rig.create(&[]).await;
    let drift = "DELETE FROM words WHERE word = '_2';
        UPDATE words SET is_new = 0 WHERE word = 'B1997';
        INSERT INTO things VALUES ('no uuid');";
    rig.target.sql(drift).await;
    rig.verify(&["--repair"]).await.assert_repaired(&[
        r#"changed words (word="B1997") is_new"#,
        r#"extra things (id="no uuid")"#,
        r#"missing words (word="_2")"#,
    ]);
    rig.assert_same("SELECT count(*) FROM things; SELECT count(*) FROM words WHERE is_new").await;
}

async fn a_merge_keeps_generated_values(node: &Cluster, name: &str) {
    let rig = Rig::new(node, name, Engine::Mariadb, Engine::Mariadb).await;
    let create = "CREATE TABLE t_1 (id int PRIMARY KEY, twice int AS (2 * id));
        INSERT INTO t_1 (id) VALUES (1), (2);";
    rig.source.sql(create).await;
    rig.create(&["--merge", "t_*=t"]).await;
    rig.target.sql("UPDATE t SET twice = 0 WHERE id = 2").await;
    rig.verify(&["--repair"]).await.assert_repaired(&["changed t_1 (id=2) twice"]);
}

async fn each_member_of_a_merge_has_its_own_rows(node: &Cluster, name: &str, engine: Engine) {
    let rig = Rig::new(node, name, engine, engine).await;
    let create = "CREATE TABLE orders_1 (id int PRIMARY KEY, total int);
        CREATE TABLE orders_2 (id int PRIMARY KEY, total int);
        INSERT INTO orders_1 VALUES (1, 11), (2, 12); INSERT INTO orders_2 VALUES (1, 21), (3, 23);";
    rig.source.sql(create).await;
    rig.create(&["--merge", "orders_*=orders", "--origin-column", "shard"]).await;
    rig.target
        .sql("UPDATE orders SET total = 0 WHERE total = 21; DELETE FROM orders WHERE id = 2")
        .await;
    let expected = ["changed orders_2 (id=1) total", "missing orders_1 (id=2)"];
    rig.verify(&["--repair"]).await.assert_repaired(&expected);
    assert_eq!(rig.target.sql("SELECT total FROM orders ORDER BY total").await, "11\n12\n21\n23");
}
