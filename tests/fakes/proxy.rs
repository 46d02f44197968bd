//! A company's proxy, behind which the name `slack.test` leads to a fake. It wants a password, and ends the TLS itself.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub const PASSWORD: &str = "made-up-proxy-password";

pub struct FakeProxy {
    address: SocketAddr,
    /// The names that it lets through.
    allowed: Arc<Mutex<Vec<&'static str>>>,
}

impl FakeProxy {
    /// Writes the certificate to trust as `proxy.pem`, in `folder`.
    pub async fn start(folder: &Path, fake: SocketAddr) -> Self {
        let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout proxy.key -out proxy.pem \
                    -subj /CN=slack.test -addext subjectAltName=DNS:slack.test,DNS:wss.slack.test \
                    -addext basicConstraints=critical,CA:FALSE";
        let made = Command::new("openssl").args(make.split_whitespace()).current_dir(folder).output().expect("openssl");
        assert!(made.status.success(), "{made:?}");
        let certificate = CertificateDer::from_pem_file(folder.join("proxy.pem")).expect("a certificate");
        let key = PrivateKeyDer::from_pem_file(folder.join("proxy.key")).expect("a key");
        #[allow(deprecated, reason = "it uses the default crypto provider, as the bot does")]
        let tls = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
        let tls = TlsAcceptor::from(Arc::new(tls.expect("a key that fits")));

        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let proxy = Self { address: listener.local_addr().expect("an address"), allowed: Arc::default() };
        let allowed = proxy.allowed.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let allowed = allowed.lock().expect("no panic").clone();
                tokio::spawn(tunnel(client, allowed, tls.clone(), fake));
            }
        });
        proxy
    }

    pub fn allow(&self, name: &'static str) {
        self.allowed.lock().expect("no panic").push(name);
    }

    pub fn url(&self, password: &str) -> String {
        format!("http://bot:{password}@{}", self.address)
    }
}

async fn tunnel(client: TcpStream, allowed: Vec<&str>, tls: TlsAcceptor, fake: SocketAddr) -> std::io::Result<()> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    if !head.contains(&format!("Basic {}", BASE64_STANDARD.encode(format!("bot:{PASSWORD}")))) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
    }
    if !allowed.iter().any(|name| head.starts_with(&format!("CONNECT {name}:443 "))) {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
    }
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    let mut client = tls.accept(client).await?;
    let mut fake = TcpStream::connect(fake).await?;
    tokio::io::copy_bidirectional(&mut client, &mut fake).await.map(drop)
}
