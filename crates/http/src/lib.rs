//! The settings that every HTTP client of loopbot shares.

use std::error::Error;
use std::net::IpAddr;

use reqwest::{Client, ClientBuilder, redirect};
use url::Url;

pub const USER_AGENT: &str = concat!("loopbot/", env!("CARGO_PKG_VERSION"));

/// A client for calls to this address. It follows no redirect, which could take a key to another host, or turn a POST
/// into a GET that seems to have worked. It reads the system's certificates only if the address needs them.
pub fn client_for(url: &Url) -> ClientBuilder {
    let builder = Client::builder().user_agent(USER_AGENT).redirect(redirect::Policy::none());
    let builder = builder.tls_built_in_root_certs(url.scheme() == "https");
    if url.host_str().is_some_and(is_loopback) { builder.no_proxy() } else { builder }
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The innermost cause, which says what happened, as in "Connection refused".
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
