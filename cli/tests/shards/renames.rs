//! Rules that only rename, and tables whose own names change.

use forebay_testkit::MysqlKind::Mariadb;

use crate::support::Rig;

#[tokio::test]
async fn a_rule_renames_tables_and_follows_their_renames() {
    let rig = Rig::new("named", Mariadb, &[false]).await;
    let create =
        "CREATE TABLE shard_#.orders (id int PRIMARY KEY); INSERT INTO shard_#.orders VALUES (#)";
    let source = rig.postgres_shards(&rig.name, &[1, 2], create).await;
    let [one, two] = [0, 1].map(|at| &rig.targets[at].database.url);
    let flags = ["--from", &source.url, "--to", one, "--to", two, "--rename", "shard_*.*=s*_*"];
    let public = ["--to-option", "postgres.schema=public"];
    rig.pipeline().command("create", &[&flags[..], &public].concat()).succeeds().await;
    rig.wait().await;
    source
        .sql("ALTER TABLE shard_2.orders RENAME TO sales; INSERT INTO shard_2.sales VALUES (3)")
        .await;
    rig.wait().await;
    for target in &rig.targets {
        let rows = "SELECT 1, id FROM s1_orders UNION ALL SELECT 2, id FROM s2_sales";
        assert_eq!(target.database.rows(rows).await, ["1|1", "2|2", "2|3"]);
    }
}

/// Shard 1's shadow is captured, and has a mirror of its own for a while. Shard 2's is not.
#[tokio::test]
async fn a_shadow_table_takes_the_place_of_a_shard() {
    let rig = Rig::new("shadow", Mariadb, &[true, false]).await;
    let create = "CREATE TABLE @.orders (id int PRIMARY KEY, total int);
        INSERT INTO @.orders VALUES (#1, 1), (#2, 2)";
    let source = rig.mysql_shards(&[1, 2, 3], create).await;
    let name = &rig.name;
    rig.merge(name, &source, &format!("tables = ['{name}_*.orders', '{name}_1.*']")).await;
    rig.wait().await;

    let swap = "CREATE TABLE @._orders_gho LIKE @.orders;
        ALTER TABLE @._orders_gho ADD note int NOT NULL DEFAULT 5;
        INSERT INTO @._orders_gho SELECT id, total, total + 10 FROM @.orders WHERE total > 1;
        RENAME TABLE @.orders TO @._orders_del, @._orders_gho TO @.orders;
        INSERT INTO @.orders (id, total) VALUES (#3, 3); UPDATE @.orders SET total = 0 WHERE id = #2";
    source.sql(&rig.each(&[1, 2], swap)).await;
    rig.wait().await;
    let mut expected = rig.source_rows(&source, &[1, 2], "id, total, note").await;
    expected.extend(rig.source_rows(&source, &[3], "id, total, NULL").await);
    rig.assert_rows("id, total, note", &expected).await;
    for target in &rig.targets {
        let schema = if target.database.name.contains("postgres") {
            format!("{name}_1.")
        } else {
            String::new()
        };
        assert_eq!(
            target.database.rows(&format!("SELECT * FROM {schema}_orders_del")).await,
            ["11|1", "12|2"]
        );
    }

    // Two shards swap their names, and with them their origins.
    let mut script = rig.each(&[3], "ALTER TABLE @.orders ADD note int NOT NULL DEFAULT 5");
    script += &format!(
        "DROP TABLE {name}_1._orders_del;
        RENAME TABLE {name}_1.orders TO {name}_1.other, {name}_3.orders TO {name}_1.orders,
            {name}_1.other TO {name}_3.orders;
        DELETE FROM {name}_3.orders WHERE id = 13; INSERT INTO {name}_1.orders VALUES (33, 3, 3)"
    );
    source.sql(&script).await;
    rig.assert_merged(&source, &[1, 2, 3], "id, total, note").await;
    rig.assert_columns("id! total note!").await;
}
