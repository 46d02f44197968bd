//! Opens connections to Slack, for the Web API and the socket alike: directly, or through the proxy in `HTTPS_PROXY`.

use std::error::Error;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::Uri;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use loopbot_http::root_cause;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower_service::Service;
use url::Url;

use super::api::CALL_TIMEOUT;

pub(super) type Connector = HttpsConnector<Route>;
/// The connection to a proxy may have TLS of its own.
type FirstHop = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type Stream = TokioIo<MaybeHttpsStream<FirstHop>>;

/// Builds a connector for HTTP/1, with which a call that times out drops its connection, so the next gets a fresh one.
pub(super) fn new(api_url: &Url) -> Result<Connector, String> {
    #[allow(deprecated, reason = "it uses the default crypto provider, as every other client here does")]
    let tls = match (api_url.scheme(), ClientConfig::builder().with_native_roots()) {
        ("http" | "https", Ok(tls)) => tls,
        ("http", Err(_)) => ClientConfig::builder().with_root_certificates(RootCertStore::empty()),
        ("https", Err(error)) => {
            return Err(format!("Slack needs CA certificates ({error}). Install them, or set SSL_CERT_FILE."));
        }
        _ => return Err("slack.api_url must start with https:// or http://.".into()),
    };
    let tls = Arc::new(tls.with_no_client_auth());
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CALL_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    let route = Route { to_a_proxy: (tcp.clone(), tls.clone()).into(), tcp, proxies: Arc::new(Matcher::from_env()) };
    Ok((route, tls).into())
}

/// Connects to a socket's host without starting the WebSocket. The error names the host, and never the socket's ticket.
pub(super) async fn reach(connector: &Connector, socket: &str) -> Result<Stream, String> {
    let over_http = socket.strip_prefix("ws").and_then(|rest| format!("http{rest}").parse::<Uri>().ok());
    let uri = over_http.ok_or("Slack's reply names no socket")?;
    let host = uri.host().unwrap_or_default().to_owned();
    match tokio::time::timeout(CALL_TIMEOUT, connector.clone().call(uri)).await {
        Ok(Ok(stream)) => Ok(TokioIo::new(stream)),
        Ok(Err(error)) => Err(format!("{host} cannot be reached: {}", root_cause(&*error))),
        Err(_) => Err(format!("{host} gives no answer in {} s", CALL_TIMEOUT.as_secs())),
    }
}

fn proxy_for(proxies: &Matcher, to: &Uri) -> Option<Intercept> {
    proxies.intercept(to).filter(|_| !to.host().is_some_and(loopbot_http::is_loopback))
}

/// Whether this value of `HTTPS_PROXY` names a usable proxy.
pub(super) fn is_a_proxy(value: &str) -> bool {
    let proxy = Matcher::builder().https(value).build().intercept(&Uri::from_static("https://slack.com"));
    proxy.is_some_and(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https")))
}

#[derive(Clone)]
pub(super) struct Route {
    tcp: HttpConnector,
    to_a_proxy: HttpsConnector<HttpConnector>,
    proxies: Arc<Matcher>,
}

impl Service<Uri> for Route {
    type Response = FirstHop;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<FirstHop, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, to: Uri) -> Self::Future {
        let Some(proxy) = proxy_for(&self.proxies, &to) else {
            let direct = self.tcp.call(to);
            return Box::pin(async { Ok(MaybeHttpsStream::Http(direct.await?)) });
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.to_a_proxy.clone());
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        let tunnelling = tunnel.call(to);
        Box::pin(async move {
            // Name only the host, because a password with a bare `@` in it leaves its end just before the host.
            let host = proxy.uri().host().unwrap_or_default();
            tunnelling.await.map_err(|error| format!("the proxy at {host} failed: {}", root_cause(&error)).into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_used_for_all_but_loopback_and_what_no_proxy_names() {
        let proxies = Matcher::builder().https("http://proxy.test:3128").no(".files.test").build();
        let is_proxied = |uri| proxy_for(&proxies, &Uri::from_static(uri)).is_some();
        assert!(is_proxied("https://slack.test/api"));
        for direct in ["https://up.files.test/", "https://127.0.0.1:9/", "https://[::1]/", "https://localhost/"] {
            assert!(!is_proxied(direct), "{direct}");
        }
    }
}
