//! Reaching a target, and what is said when that fails.

use std::path::Path;

use forebay_testkit::{Cli, Postgres, assert_has};

use crate::support::Rig;

const PASSWORD: &str = "hunter2";

/// Writes `NAME.crt` and `NAME.key`, signed by an earlier one or else by itself.
async fn certify(directory: &Path, name: &str, subject: &str, signer: Option<&str>) -> [String; 2] {
    let path =
        |name: &str, kind: &str| directory.join(format!("{name}.{kind}")).display().to_string();
    let mut args = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={subject} \
         -out {} -keyout {}",
        path(name, "crt"),
        path(name, "key")
    );
    if let Some(signer) = signer {
        args += &format!(
            " -CA {} -CAkey {} -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{subject}",
            path(signer, "crt"),
            path(signer, "key")
        );
    }
    Cli::new("openssl", args.split(' ')).succeeds().await;
    ["crt", "key"].map(|kind| path(name, kind))
}

#[tokio::test]
async fn a_target_is_checked_over_tls_and_no_fault_shows_the_password() {
    let rig =
        Rig::new("reach", "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", "")
            .await;
    let files = tempfile::tempdir().unwrap();
    let [authority, _] = certify(files.path(), "authority", "authority", None).await;
    let [stranger, _] = certify(files.path(), "stranger", "stranger", None).await;
    let [certificate, key] = certify(files.path(), "server", "localhost", Some("authority")).await;
    let [own, own_key] = certify(files.path(), "client", "certified", Some("authority")).await;
    let read = |path: &str| std::fs::read(path).unwrap();
    let target = Postgres::builder()
        .tls(read(&certificate), read(&key))
        .file("root.crt", read(&authority))
        .setting("ssl_ca_file", "root.crt")
        .setting("synchronous_commit", "off")
        .hba("hostssl all certified all cert")
        .hba("hostssl all app all scram-sha-256")
        .hba("host all app all reject")
        .start()
        .await;
    let roles = format!(
        "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE certified LOGIN SUPERUSER;
        REVOKE CREATE ON SCHEMA public FROM PUBLIC"
    );
    target.psql("postgres", &roles).await;

    let port = target.port();
    let at = |host: &str, rest: &str| format!("postgres://app:{PASSWORD}@{host}:{port}/{rest}");
    let verify =
        |mode: &str, root: &str| format!("postgres?sslmode=verify-{mode}&sslrootcert={root}");
    let grant = r#"GRANT CREATE ON DATABASE "postgres" TO "app";"#;
    for (to, option, named) in [
        (at("localhost", &verify("full", &authority)), None, grant),
        (at("127.0.0.1", &verify("ca", &authority)), None, grant),
        (at("127.0.0.1", "postgres"), None, grant),
        (at("127.0.0.1", "postgres"), None, "so the sink stops at a table that goes there"),
        (at("127.0.0.1", &verify("full", &authority)), None, "not valid for name"),
        (at("localhost", &verify("ca", &stranger)), None, "UnknownIssuer"),
        (at("localhost", &verify("ca", &key)), None, "holds no certificate"),
        (at("localhost", "postgres?sslmode=disable"), None, "pg_hba.conf"),
        (at("localhost", "absent"), None, "\"absent\" does not exist"),
        (at("localhost", "absent"), None, r#"CREATE DATABASE "absent" OWNER "app";"#),
        (
            at("localhost", "postgres").replace(PASSWORD, "hunter2x"),
            None,
            "password authentication",
        ),
        (at("localhost", "postgres").replace(":hunter2", ""), None, "password missing"),
        (at("localhost", "postgres?ssl_mode=require"), None, "\"ssl_mode\""),
        (at("localhost:x", "postgres"), None, "port"),
        (at("localhost", "postgres"), Some("replace_rows=yes"), "\"replace_rows\""),
        (format!("file://{key}/out"), None, "Not a directory"),
        ("file://out".to_owned(), None, "absolute path"),
        (
            format!("file://{}", files.path().display()),
            Some("roll_interval=soon"),
            "\"roll_interval\"",
        ),
    ] {
        let args = Vec::from_iter(option.into_iter().flat_map(|option| ["--to-option", option]));
        let said = rig.create(&to, &args).fails().await.stderr;
        assert_has(&said, &[named]);
        assert!(!said.contains(PASSWORD), "{said}");
    }
    assert!(!rig.cluster.node(0).log().contains(PASSWORD));

    let table = "CREATE TABLE t (id int PRIMARY KEY, durable text DEFAULT current_setting('synchronous_commit'))";
    target.psql("postgres", table).await;
    let to = format!(
        "postgres://certified@localhost:{port}/{}&sslcert={own}&sslkey={own_key}",
        verify("full", &authority)
    );
    rig.create(&to, &[]).succeeds().await;
    rig.wait().await;
    assert_eq!(target.psql("postgres", "TABLE t").await, "1|on");
}

#[tokio::test]
async fn the_source_under_another_name_is_not_written_to() {
    let source = "CREATE TABLE echoes (n int); ALTER TABLE echoes REPLICA IDENTITY FULL";
    let rig = Rig::new("echo", source, "").await;
    rig.create(&rig.source_url().replace("127.0.0.1", "127.1"), &["--no-copy"]).succeeds().await;
    rig.source("INSERT INTO echoes VALUES (1)").await;
    rig.pipeline().assert_stops(&["the source's own database"]).await;
    assert_eq!(rig.source("TABLE echoes").await, "1");
}

#[tokio::test]
async fn a_certificate_with_no_extensions_is_enough_to_encrypt() {
    let rig = Rig::new("bare", "CREATE TABLE t (id int PRIMARY KEY)", "").await;
    let files = tempfile::tempdir().unwrap();
    let [_, key] = certify(files.path(), "server", "localhost", None).await;
    let request =
        Cli::new("openssl", ["req", "-new", "-subj", "/CN=db", "-key", &key]).succeeds().await;
    let sign = Cli::new("openssl", ["x509", "-req", "-signkey", &key]).stdin(request.stdout);
    let target = Postgres::builder()
        .tls(sign.succeeds().await.stdout, std::fs::read(&key).unwrap())
        .start()
        .await;
    let to = format!("{}?sslmode=require", target.url("postgres"));
    rig.pipeline().command("check", &["--from", &rig.source_url(), "--to", &to]).succeeds().await;
}
