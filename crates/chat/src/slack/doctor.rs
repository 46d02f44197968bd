//! Checks the Slack app's set-up, and opens no socket.
//!
//! It has a client of its own, since the scopes come in a header that slack-morphism does not show.

use std::time::Duration;

use loopbot_http::root_cause;
use loopbot_model::message::Message;
use loopbot_model::{Address, Diagnosis, GroupId, text};
use reqwest::{RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use super::api::{APP_TOKEN_FIX, BOT_TOKEN_FIX, CALL_TIMEOUT, classify, is_a_person};
use super::connector::{self, Connector};
use super::render;
use crate::Failure;

/// The scopes in the shipped app manifest that every set-up needs.
pub const SCOPES: [&str; 3] = ["chat:write", "commands", "files:write"];

/// The scopes for reading what a person writes to the bot, and for sending files to a person.
const FOR_DIRECT_MESSAGES: [&str; 2] = ["im:history", "im:write"];

const PASTE_THE_MANIFEST: &str =
    "Paste deploy/slack-app-manifest.yaml under App Manifest, in the app's settings, and install the app again.";
const INVITE: &str = "Type `/invite @loopbot` in that channel.";

pub struct Doctor {
    client: reqwest::Client,
    connector: Connector,
    api_url: Url,
}

/// A bot token that Slack has taken.
pub struct Bot {
    /// The names of the bot and its workspace.
    pub name: String,
    scopes: Option<Vec<String>>,
    is_on_grid: bool,
}

impl Doctor {
    pub fn new(api_url: Url) -> Result<Self, Diagnosis> {
        let connector = connector::new(&api_url).map_err(|why| unanswered(&Failure::Unavailable(why)))?;
        let client = loopbot_http::client_for(&api_url).timeout(CALL_TIMEOUT).build();
        Ok(Self {
            client: client.map_err(|error| unanswered(&Failure::Unavailable(root_cause(&error))))?,
            connector,
            api_url,
        })
    }

    pub async fn bot_token(&self, token: &SecretString) -> Result<Bot, Diagnosis> {
        is_of_kind(token, "xoxb-", BOT_TOKEN_FIX)?;
        let reply = send(self.request("auth.test", token)).await;
        let (me, scopes) = reply.map_err(|failure| refused_token(failure, BOT_TOKEN_FIX))?;
        if !me["bot_id"].is_string() {
            return Err(Diagnosis::failed("it is not a bot's token", BOT_TOKEN_FIX));
        }
        let [user, team] = ["user", "team"].map(|key| me[key].as_str().unwrap_or("?"));
        Ok(Bot { name: format!("@{user} in {team}"), scopes, is_on_grid: me["enterprise_id"].is_string() })
    }

    /// Checks the app token, and connects to a socket's host. It opens no socket, which would take presses from the
    /// service.
    pub async fn app_token(&self, token: &SecretString) -> Result<Diagnosis, Diagnosis> {
        is_of_kind(token, "xapp-", APP_TOKEN_FIX)?;
        let reply = send(self.request("apps.connections.open", token)).await;
        let (reply, _) = reply.map_err(|failure| refused_token(failure, APP_TOKEN_FIX))?;
        Ok(match connector::reach(&self.connector, reply["url"].as_str().unwrap_or_default()).await {
            Ok(_) => Diagnosis::ok("it may open a socket"),
            Err(why) => Diagnosis::failed(
                format!("it may open a socket, but {why}"),
                "Allow connections to *.slack.com on port 443, in the firewall and in any proxy.",
            ),
        })
    }

    pub async fn channel(&self, token: &SecretString, at: &Address) -> Diagnosis {
        let id = &at.chat;
        if is_a_person(id) {
            return Diagnosis::not_checked(format!("{id} is a person, and only a post can tell"), "Use `--send-card`.");
        }
        // Slack's reading methods take no JSON.
        let channel = match send(self.request("conversations.info", token).form(&[("channel", id)])).await {
            Ok((mut reply, _)) => reply["channel"].take(),
            Err(Failure::Refused(code)) if code == "missing_scope" => {
                return Diagnosis::not_checked(
                    format!("the app may not look {id} up"),
                    "Use `--send-card`, or give the app the scopes channels:read and groups:read.",
                );
            }
            Err(failure) => return refused_channel(id, failure),
        };
        let name = channel["name"].as_str().map_or(id.clone(), |name| format!("#{name} ({id})"));
        match (channel["is_archived"] == true, channel["is_member"] == true || channel["is_im"] == true) {
            (true, _) => refused_channel(&name, Failure::Refused("is_archived".into())),
            (_, false) => Diagnosis::failed(format!("the bot is not in {name}"), INVITE),
            (_, true) => Diagnosis::ok(format!("the bot is in {name}")),
        }
    }

    /// Checks that a user group's members can be read. Until they can, the group gives nobody a right.
    pub async fn group(&self, token: &SecretString, group: &GroupId) -> Diagnosis {
        match send(self.request("usergroups.users.list", token).form(&[("usergroup", group.as_str())])).await {
            Ok((reply, _)) => match reply["users"].as_array().map_or(0, Vec::len) {
                0 => Diagnosis::warning("it has no members", "Add its approvers to it in Slack."),
                members => Diagnosis::ok(text::count(members, "member")),
            },
            Err(Failure::Refused(code) | Failure::Invalid(code)) => Diagnosis::failed(
                format!("Slack does not list its members ({code})"),
                "Check the group's id. The app needs the scope usergroups:read, and the workspace a paid plan.",
            ),
            Err(failure) => unanswered(&failure),
        }
    }

    pub async fn post(&self, token: &SecretString, at: &Address, card: &Message) -> Diagnosis {
        let mut body = render::message(card);
        body["channel"] = json!(at.chat);
        match send(self.request("chat.postMessage", token).json(&body)).await {
            Ok(_) => Diagnosis::ok(format!("a test card is in {}", at.chat)),
            Err(failure) => refused_channel(&at.chat, failure),
        }
    }

    fn request(&self, method: &str, token: &SecretString) -> RequestBuilder {
        let url = format!("{}/{method}", self.api_url.as_str().trim_end_matches('/'));
        self.client.post(url).bearer_auth(token.expose_secret())
    }
}

/// Warns if `HTTPS_PROXY` is set to something unusable. It never shows the value, which may hold a password.
pub fn proxy() -> Option<Diagnosis> {
    let value = std::env::var("HTTPS_PROXY").or_else(|_| std::env::var("https_proxy")).ok()?;
    let fix = "Write it as http://HOST:PORT. Any user and password go before the host, percent-encoded.";
    (!value.is_empty() && !connector::is_a_proxy(&value)).then(|| Diagnosis::warning("it names no HTTP proxy", fix))
}

impl Bot {
    /// Warns if the Messages tab may be closed. A bot token cannot read the app's settings, so this checks for the
    /// scopes that the same app manifest grants.
    pub fn takes_direct_messages(&self) -> Option<Diagnosis> {
        let granted = self.scopes.as_ref()?;
        let missing: Vec<_> =
            FOR_DIRECT_MESSAGES.into_iter().filter(|scope| !granted.iter().any(|has| has == scope)).collect();
        let detail = format!(
            "the app lacks {}, so its Messages tab may be read-only, with no /loop, and a person may get no files",
            missing.join(", ")
        );
        (!missing.is_empty()).then(|| Diagnosis::warning(detail, PASTE_THE_MANIFEST))
    }

    /// Warns if this id from `[people]` is in a form that the bot will never see.
    pub fn doubts(&self, account: &str) -> Option<Diagnosis> {
        let (_, user) = account.split_once('/').filter(|_| self.is_on_grid)?;
        let detail = format!("on Enterprise Grid, people press as {user}, and not as {account}");
        Some(Diagnosis::warning(detail, format!("Set `slack = \"{user}\"` for them.")))
    }

    pub fn has_scopes(&self, needed: &[&str]) -> Diagnosis {
        let Some(granted) = &self.scopes else {
            let fix = format!("See that OAuth & Permissions, in the app's settings, lists {}.", needed.join(", "));
            return Diagnosis::not_checked("Slack's reply does not list them", fix);
        };
        let missing: Vec<_> = needed.iter().copied().filter(|scope| !granted.iter().any(|has| has == scope)).collect();
        match missing.is_empty() {
            true => Diagnosis::ok(needed.join(", ")),
            false => Diagnosis::failed(
                format!("the app lacks {}", missing.join(", ")),
                "Add what it lacks under OAuth & Permissions, Bot Token Scopes, and install the app again.",
            ),
        }
    }
}

/// Returns the reply and the token's scopes. An error never quotes a body, as a proxy's error page can echo the token.
async fn send(request: RequestBuilder) -> Result<(Value, Option<Vec<String>>), Failure> {
    let lost = |error: reqwest::Error| match error.is_timeout() {
        true => Failure::Unavailable(format!("no answer in {} s", CALL_TIMEOUT.as_secs())),
        false => Failure::Unavailable(root_cause(&error)),
    };
    let response = request.send().await.map_err(lost)?;
    let header = |name| response.headers().get(name)?.to_str().ok();
    match response.status() {
        StatusCode::OK => {}
        StatusCode::TOO_MANY_REQUESTS => {
            let seconds = header("retry-after").and_then(|seconds| seconds.parse().ok());
            return Err(Failure::Throttled(Duration::from_secs(seconds.unwrap_or(60))));
        }
        status => return Err(Failure::Unavailable(format!("HTTP {status}"))),
    }
    let scopes = header("x-oauth-scopes").map(|list| list.split(',').map(|scope| scope.trim().to_owned()).collect());
    let reply: Value = serde_json::from_slice(&response.bytes().await.map_err(lost)?).unwrap_or_default();
    match reply["error"].as_str() {
        _ if reply["ok"] == true => Ok((reply, scopes)),
        Some(code) => Err(classify(code.to_owned())),
        None => Err(Failure::Unavailable("the reply is not Slack's".into())),
    }
}

/// Fails if the token's prefix shows that it is the wrong kind. An unknown prefix is left for Slack to judge.
fn is_of_kind(token: &SecretString, wanted: &str, fix: &str) -> Result<(), Diagnosis> {
    let kinds = [("xoxb-", "a bot token"), ("xapp-", "an app-level token"), ("xoxp-", "a person's token")];
    match kinds.iter().find(|(start, _)| *start != wanted && token.expose_secret().starts_with(start)) {
        Some((_, kind)) => Err(Diagnosis::failed(format!("it holds {kind}, which is the wrong kind"), fix)),
        None => Ok(()),
    }
}

fn refused_token(failure: Failure, fix: &str) -> Diagnosis {
    match failure {
        Failure::Refused(code) => Diagnosis::failed(format!("Slack refused it ({code})"), fix),
        other => unanswered(&other),
    }
}

fn refused_channel(channel: &str, failure: Failure) -> Diagnosis {
    let (Failure::Refused(code) | Failure::Invalid(code)) = &failure else { return unanswered(&failure) };
    let fix = match code.as_str() {
        "not_in_channel" => INVITE,
        "channel_not_found" => {
            "Copy the id from the bottom of the channel's About. If it is private, type `/invite @loopbot` there."
        }
        "messages_tab_disabled" => PASTE_THE_MANIFEST,
        "is_archived" => "Unarchive the channel, or put another in the config.",
        "missing_scope" => "Give the app the scope chat:write, and install it again.",
        _ => "Ask a workspace admin to let the app post there.",
    };
    Diagnosis::failed(format!("Slack refuses {channel} ({code})"), fix)
}

fn unanswered(failure: &Failure) -> Diagnosis {
    match failure {
        Failure::Throttled(wait) => {
            Diagnosis::not_checked("Slack asks for fewer calls", format!("Try again in {} s.", wait.as_secs()))
        }
        other => Diagnosis::failed(
            format!("Slack cannot be reached: {other}"),
            "Allow HTTPS to Slack or check HTTPS_PROXY, install ca-certificates, and look at `api_url` under `[slack]`.",
        ),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shipped_manifest_asks_for_every_scope_that_is_checked() {
        let manifest = include_str!("../../../../deploy/slack-app-manifest.yaml");
        assert!(
            super::SCOPES
                .iter()
                .chain(&super::FOR_DIRECT_MESSAGES)
                .all(|scope| manifest.contains(&format!("- {scope} ")))
        );
        assert!(manifest.contains("messages_tab_read_only_enabled: false") && manifest.contains("- message.im"));
    }
}
