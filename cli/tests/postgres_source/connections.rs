//! The ways of reaching a server, all of which the replication connection must know too.

use std::sync::Arc;

use forebay_testkit::Postgres;

use crate::support::Stage;

#[tokio::test]
async fn tls_and_each_kind_of_password_work() {
    let directory = tempfile::tempdir().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=db \
        -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate";
    let mut openssl = tokio::process::Command::new("openssl");
    let made =
        openssl.args(request.split_whitespace()).current_dir(&directory).output().await.unwrap();
    assert!(made.status.success(), "{made:?}");
    let read = |name| std::fs::read(directory.path().join(name)).unwrap();
    let server = Postgres::builder()
        .tls(read("certificate"), read("key"))
        .hba("hostssl all scram all scram-sha-256\nhost all scram all reject")
        .hba("host all hashed all md5\nhost all clear all password");
    let stage = Stage::on(Arc::new(server.start().await), "secured").await;
    stage.sql("CREATE TABLE a (id serial PRIMARY KEY)").await;

    let root = directory.path().join("certificate");
    let verified = format!("sslmode=verify-full&sslrootcert={}", root.display());
    for (user, encryption, parameters, is_encrypted) in [
        ("scram", "scram-sha-256", verified.as_str(), "t"),
        ("hashed", "md5", "sslmode=disable", "f"),
        ("clear", "scram-sha-256", "sslmode=prefer", "t"),
    ] {
        let role = format!("CREATE ROLE {user} LOGIN SUPERUSER PASSWORD 'p@ss é'");
        stage.admin(&format!("SET password_encryption = '{encryption}'; {role}")).await;
        let url = stage.server.url_as(&format!("{user}:p%40ss%20%C3%A9"), &stage.name);
        stage.start(&format!("{url}?{parameters}"), &[]).await;
        stage.sql("INSERT INTO a DEFAULT VALUES").await;
        stage.assert_mirrored().await;
        let ssl = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)";
        assert_eq!(stage.admin(ssl).await, is_encrypted);
        stage.pipeline().command("rm", &["--yes"]).succeeds().await;
        stage.in_target("DROP TABLE a").await;
    }
}

#[tokio::test]
async fn a_unix_socket_and_another_encoding_work() {
    let server = Postgres::builder().setting("unix_socket_directories", ".").start().await;
    let stage = Stage::on(Arc::new(server), "nearby").await;
    let latin = "DROP DATABASE nearby; CREATE DATABASE nearby OWNER nearby ENCODING LATIN1 TEMPLATE template0";
    stage.server.psql("postgres", latin).await;
    let client = stage.server.client(&stage.name).await;
    client
        .batch_execute("CREATE TABLE é (à text PRIMARY KEY); INSERT INTO é VALUES ('ü')")
        .await
        .unwrap();
    let (directory, port) = (stage.server.data_dir().display(), stage.server.port());
    stage
        .start(&format!("postgres:///nearby?host={directory}&port={port}&user=postgres"), &[])
        .await;
    client
        .batch_execute("ALTER TABLE é ADD ñ text DEFAULT 'ß'; INSERT INTO é VALUES ('ö')")
        .await
        .unwrap();
    stage.assert_mirrored().await;
}
