use forebay_testkit::{Mysql, MysqlKind, assert_has};

use crate::support::Pipeline;

#[tokio::test]
async fn what_mariadb_alone_has_goes_on_mysql_and_the_reverse() {
    let (mysql, mariadb) =
        tokio::join!(Mysql::shared(MysqlKind::Mysql), Mysql::shared(MysqlKind::Mariadb));
    let id = "123e4567-e89b-12d3-a456-426655440000";
    for (name, source, target, own_type, collation) in [
        ("to_mariadb", &mysql, &mariadb, "char(36)", "utf8mb4_0900_ai_ci"),
        ("to_mysql", &mariadb, &mysql, "uuid", "utf8mb4_uca1400_ai_ci"),
    ] {
        let (from, to) = (source.create_database(name).await, target.create_database(name).await);
        let setup = format!(
            r#"CREATE TABLE t (name varchar(9) COLLATE {collation} PRIMARY KEY, id {own_type}, doc json);
            INSERT INTO t VALUES ('é', '{id}', '{{"a": 1}}')"#
        );
        source.sql(name, &setup).await;
        let pipeline = Pipeline::create(&from, &to, &[]).await;
        pipeline.settle().await;
        source.sql(name, "UPDATE t SET name = 'É'").await;
        pipeline.settle().await;
        let row = target.sql(name, "SELECT * FROM t WHERE name = 'e'").await;
        assert_eq!(row, format!(r#"É|{id}|{{"a": 1}}"#));
    }
}

#[tokio::test]
async fn a_generated_value_that_the_target_computes_otherwise_is_not_silent() {
    let server = Mysql::shared(MysqlKind::Mariadb).await;
    let (from, to) = (server.create_database("wide").await, server.create_database("narrow").await);
    let setup = "CREATE TABLE t (id int PRIMARY KEY, sum bigint AS (crc32(hex(id)))) CHARSET ucs2;
        INSERT INTO t (id) VALUES (1)";
    server.sql("wide", setup).await;
    let [status, differences] = Pipeline::create(&from, &to, &[]).await.doubts().await;
    assert_has(&status, &["other values for wide.t.sum"]);
    assert_has(&differences, &["(id=1)", "changed: sum"]);
}
