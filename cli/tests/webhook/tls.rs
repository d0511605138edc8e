//! A receiver behind a private authority.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::serve::Listener;
use forebay_testkit::assert_has;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::receiver::Receiver;
use crate::support::Hook;

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, peer) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(socket).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

#[tokio::test]
async fn a_certificate_is_trusted_only_through_its_authority() {
    let hook = Hook::start(1).await;
    let [ours, theirs] = ["ours", "theirs"].map(|name| hook.0.path(name));
    for directory in [&ours, &theirs] {
        hook.0.cli(["certs", "create", directory.to_str().unwrap(), "hook"]).succeeds().await;
    }
    forebay_client::proto::tls::install_provider();
    let builder =
        ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
    let chain = vec![CertificateDer::from_pem_file(ours.join("hook/tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(ours.join("hook/tls.key")).unwrap();
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let receiver = Receiver::serve(address, TlsListener(listener, Arc::new(config).into()));

    let url = format!("https://{}/in", receiver.address);
    assert_has(&hook.create(&url, &[]).fails().await.stderr, &["certificate", "sslrootcert"]);
    let trusted = hook.0.path("ca.crt");
    std::fs::copy(theirs.join("ca.crt"), &trusted).unwrap();
    let option = format!("sslrootcert={}", trusted.display());
    let source = ["--from", "debezium://events", "--key", "*=id", "--skip-check"];
    hook.create_from(&source, &url, &[&option]).succeeds().await;
    hook.commit("c", [1]).await;
    assert_has(&hook.wait().fails().await.stderr, &["cannot post", "sslrootcert"]);
    assert!(receiver.requests().is_empty());

    std::fs::copy(ours.join("ca.crt"), &trusted).unwrap();
    hook.wait().succeeds().await;
    assert_eq!(receiver.taken_ids(), [1]);
}
