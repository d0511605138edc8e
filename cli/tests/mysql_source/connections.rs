//! The ways of reaching a server and of logging in.

use std::path::Path;
use std::sync::Arc;

use forebay_testkit::{Mysql, MysqlKind, on_both_engines};

use crate::support::{PIPELINE, Stage};

on_both_engines!(tls_and_each_kind_of_password_work);

/// Longer than the nonce that it is masked with.
const PASSWORD: &str = "p@ss é 01234567890123456789";
const PASSWORD_IN_URL: &str = "p%40ss%20%C3%A9%2001234567890123456789";

async fn make_certificate(directory: &Path) -> (Vec<u8>, Vec<u8>) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=db \
        -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate";
    let mut openssl = tokio::process::Command::new("openssl");
    let made = openssl.args(request.split_whitespace()).current_dir(directory).output().await;
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    let read = |name| std::fs::read(directory.join(name)).unwrap();
    (read("certificate"), read("key"))
}

async fn tls_and_each_kind_of_password_work(kind: MysqlKind) {
    let directory = tempfile::tempdir().unwrap();
    let (certificate, key) = make_certificate(directory.path()).await;
    // MySQL signs a certificate of its own, which names no host.
    let server = match kind {
        MysqlKind::Mysql => Mysql::builder(kind).setting("mysql_native_password", "ON"),
        MysqlKind::Mariadb => Mysql::builder(kind).tls(certificate, key),
    };
    let stage = Stage::on(Arc::new(server.start().await), "source").await;
    let (server, cluster) = (&stage.server, &stage.cluster);
    stage.sql("CREATE TABLE a (id INT PRIMARY KEY, body LONGTEXT)").await;
    let check = |url: &str| cluster.cli(["pipeline", "check", "--from", url]);
    let refuses = async |url: &str, expected: &str| {
        let output = check(url).fails().await.to_string();
        assert!(output.contains(expected), "{url}: {output}");
    };

    let ours = directory.path().join("certificate").display().to_string();
    let its = server.data_dir().join("ca.pem").display().to_string();
    let verified = kind
        .choose(format!("verify-ca&sslrootcert={its}"), format!("verify-full&sslrootcert={ours}"));
    let plugins = ["mysql_native_password", "caching_sha2_password", "sha256_password"];
    let socket = server.sql("", "SELECT @@socket").await;
    let mut users = 0;
    for plugin in kind.choose(&plugins[..], &plugins[..1]) {
        for (address, parameter, requirement) in [
            (server.address(), "sslmode=disable".to_owned(), "NONE"),
            (server.address(), "sslmode=prefer".to_owned(), "SSL"),
            (server.address(), format!("sslmode={verified}"), "SSL"),
            ("", format!("socket={socket}"), "NONE"),
        ] {
            users += 1;
            let with = kind.choose(format!("WITH {plugin}"), String::new());
            let script = format!(
                "CREATE USER u{users} IDENTIFIED {with} BY '{PASSWORD}' REQUIRE {requirement};
                 GRANT ALL ON *.* TO u{users}"
            );
            server.sql("", &script).await;
            let url = format!("mysql://u{users}:{PASSWORD_IN_URL}@{address}/source?{parameter}");
            check(&url).succeeds().await;
        }
    }
    // By now the server has cached this account, and asks for less.
    let cached = server.url_as(&format!("u{}:{PASSWORD_IN_URL}", kind.choose(5, 1)), "source");
    check(&cached).succeeds().await;
    refuses(&server.url_as("u1:wrong", "source"), "Access denied").await;
    let root = server.url("source");
    let wrong = kind.choose(format!("verify-full&sslrootcert={its}"), "verify-full".to_owned());
    refuses(&format!("{root}?sslmode={wrong}"), "give sslrootcert the certificate").await;
    if kind == MysqlKind::Mariadb {
        let script = "INSTALL SONAME 'auth_ed25519';
                      CREATE USER curved IDENTIFIED VIA ed25519 USING PASSWORD('p')";
        server.sql("", script).await;
        refuses(&server.url_as("curved:p", "source"), "client_ed25519").await;
    }

    // Two dumps of one server leave each other alone, and a row may take several frames.
    stage.start(&format!("{root}?sslmode=require"), &[]).await;
    cluster.cli(["pipeline", "create", "two", "--from", &root]).succeeds().await;
    let dumps = "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%' ORDER BY 1";
    let wait = async || {
        for name in [PIPELINE, "two"] {
            cluster.cli(["pipeline", "wait", name]).succeeds().await;
        }
        server.sql("", dumps).await
    };
    let before = wait().await;
    stage.sql("INSERT INTO a VALUES (1, REPEAT('a', 17 << 20))").await;
    assert_eq!((before.lines().count(), &before), (2, &wait().await));
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn a_server_without_tls_is_refused_where_it_is_required() {
    let stage = Stage::new(MysqlKind::Mariadb, "in_the_clear").await;
    let url = format!("{}?sslmode=require", stage.url());
    let output = stage.pipeline().command("check", &["--from", &url]).fails().await;
    assert!(output.to_string().contains("does not offer TLS"), "{output}");
}
