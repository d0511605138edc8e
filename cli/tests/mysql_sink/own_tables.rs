//! Tables that the user has made in the target.

use crate::support::{Site, numbers};

pub async fn the_users_columns_and_indexes_are_kept(site: &Site) {
    let source = format!(
        "CREATE TABLE orders (id int PRIMARY KEY, ticket int, item varchar(9), at datetime, later text);
        INSERT INTO orders SELECT n, n, 'tea', '2020-01-01', 'l' FROM {}",
        numbers(100)
    );
    let target = "CREATE TABLE orders (
        note varchar(9) DEFAULT 'new', item text, ticket int UNIQUE COMMENT 'mine',
        at datetime ON UPDATE CURRENT_TIMESTAMP, id bigint AUTO_INCREMENT PRIMARY KEY)";
    let rig = site.running("own", &source, target).await;
    rig.target("UPDATE orders SET note = 'mine', at = at").await;
    rig.source(
        "UPDATE orders SET item = 'jam', ticket = ticket + 1 ORDER BY ticket DESC;
        UPDATE orders SET id = id + 1000 WHERE id < 10;
        ALTER TABLE orders MODIFY item varchar(20), CHANGE ticket seat bigint, ADD extra text NOT NULL;
        UPDATE orders SET seat = 5000000000 WHERE id = 50",
    )
    .await;
    rig.assert_same("SELECT id, seat, item, at, later, extra FROM orders ORDER BY id").await;
    let kept = "SELECT COUNT(*) FROM orders WHERE note = 'mine';
        SELECT data_type, column_key, column_comment FROM information_schema.columns
        WHERE table_schema = DATABASE() AND column_name IN ('item', 'seat') ORDER BY column_name";
    assert_eq!(rig.target(kept).await, "100\ntext||\nbigint|UNI|mine");
}

pub async fn no_value_is_cut_rounded_or_merged(site: &Site) {
    let table = |rest| format!("CREATE TABLE prices (id varchar(3) COLLATE utf8mb4_{rest}");
    let source = table("bin PRIMARY KEY, code text, at datetime(3))");
    let target = table("general_ci PRIMARY KEY, code varchar(3), at datetime) ENGINE=MyISAM");
    let rig = site.rig("narrow", &source, &target).await;
    rig.apply("", "").succeeds().await;
    rig.source(
        "INSERT INTO prices VALUES ('a', 'abc', '2020-01-01 00:00:00.5'), ('A', 'abc    ', NULL)",
    )
    .await;
    for (named, mend) in [
        ("no transactions", "ENGINE=InnoDB"),
        ("two keys for one", "MODIFY id varchar(3) COLLATE utf8mb4_bin"),
        ("may round", "MODIFY at datetime(6)"),
        ("truncated for column 'code'", "MODIFY code varchar(7)"),
    ] {
        rig.pipeline().assert_stops(&[named]).await;
        rig.target(&format!("ALTER TABLE prices {mend}")).await;
    }
    rig.assert_same("SELECT id, code, MICROSECOND(at) FROM prices ORDER BY id").await;
}

pub async fn rows_that_the_sink_did_not_write_go_only_with_leave(site: &Site) {
    let schema = "CREATE TABLE stock (id int PRIMARY KEY); INSERT INTO stock VALUES";
    let rig = site.rig("theirs", &format!("{schema} (1)"), &format!("{schema} (2)")).await;
    rig.apply("", "").succeeds().await;
    rig.pipeline().assert_stops(&["stock", "replace_rows=true"]).await;
    assert_eq!(rig.target("SELECT * FROM stock").await, "2");
    rig.apply("", "options = { replace_rows = 'true' }").succeeds().await;
    rig.assert_mirrored().await;
}
