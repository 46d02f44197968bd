//! The keys that have a platform call the bot on its HTTP port, instead of the bot connecting to it.

use loopbot_model::{Platform, web_address};
use url::Url;

use super::table::Table;

const TELEGRAMS_PORTS: [u16; 4] = [443, 80, 88, 8443];

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct HttpDelivery {
    pub from_slack: bool,
    /// The public address that Telegram is given.
    pub from_telegram: Option<Url>,
}

impl HttpDelivery {
    pub(super) fn read(&mut self, table: &mut Table, platform: Platform, has_port: bool) {
        let is_called = match platform {
            Platform::Slack => {
                self.from_slack = is_over_http(table);
                self.from_slack
            }
            Platform::Telegram => {
                self.from_telegram = webhook_url(table);
                self.from_telegram.is_some()
            }
        };
        if is_called && !has_port {
            let help = "Add `[http]` with `listen = \"127.0.0.1:8080\"`, and put a proxy with HTTPS before it.";
            table.error(table.span, format!("{} has no port to call the bot on", platform.title()), help);
        }
    }
}

fn is_over_http(table: &mut Table) -> bool {
    let Some(mode) = table.take::<String>("mode", "\"http\"") else { return false };
    if !["socket", "http"].contains(&mode.get_ref().as_str()) {
        table.error(mode.span(), format!("there is no mode `{}`", mode.get_ref()), "Choose from: socket, http.");
    }
    mode.get_ref() == "http"
}

fn webhook_url(table: &mut Table) -> Option<Url> {
    let written = table.take::<String>("webhook_url", "\"https://bot.example.com/chat/telegram\"")?;
    let url = web_address(written.get_ref());
    let is_callable =
        |url: &Url| url.scheme() == "https" && url.port().is_none_or(|port| TELEGRAMS_PORTS.contains(&port));
    // A self-hosted Bot API server can call any address.
    if !url.as_ref().is_some_and(|url| is_callable(url) || table.has("api_url")) {
        let help = "Write one like `https://bot.example.com/chat/telegram`, on port 443, 80, 88 or 8443.";
        table.error(written.span(), "Telegram cannot call this address", help);
    }
    url
}
