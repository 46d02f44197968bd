//! Checks the Telegram bot's set-up. It never calls getUpdates, which would end a running service's poll.

use loopbot_model::message::Message;
use loopbot_model::{Address, Diagnosis, Status};
use serde_json::Value;
use teloxide::payloads::{GetChat, GetChatMember, GetWebhookInfo};
use teloxide::types::{ChatId, UserId};
use url::Url;

use super::api::{CALL_TIMEOUT, TOKEN_FIX};
use super::{Settings, Telegram};
use crate::{Chat, Failure};

const ADD: &str = "Add the bot to that chat.";
const ALLOW: &str = "In the chat's permissions, let the bot send messages and files.";

/// Runs the checks, with a token that Telegram has accepted.
pub struct Doctor {
    telegram: Telegram,
    id: UserId,
    pub name: String,
}

impl Doctor {
    pub async fn sign_in(settings: Settings) -> Result<Self, Diagnosis> {
        let fix = "Look at `api_url` under `[telegram]`, and install ca-certificates.";
        let telegram = Telegram::new(settings).map_err(|why| Diagnosis::failed(why.trim_end_matches('.'), fix))?;
        match telegram.api.me().await {
            Ok(me) => Ok(Self { telegram, id: UserId(me.id), name: format!("@{}", me.username) }),
            Err(Failure::Refused(_)) => Err(Diagnosis::failed("Telegram refused it", TOKEN_FIX)),
            Err(other) => Err(unanswered(&other)),
        }
    }

    /// Whether updates can get to the service: by polling, or else at `webhook_url`.
    pub async fn updates(&self, webhook_url: Option<&Url>) -> Diagnosis {
        let info = self.telegram.api.call(GetWebhookInfo::new(), CALL_TIMEOUT).await;
        info.map_or_else(|failure| unanswered(&failure), |info| delivery(&info, webhook_url))
    }

    pub async fn channel(&self, at: &Address) -> Diagnosis {
        following(at, async |at| {
            let id = ChatId(at.chat.parse().map_err(|_| Failure::Refused("chat not found".into()))?);
            let chat = self.telegram.api.call(GetChat::new(id), CALL_TIMEOUT).await?;
            if chat["type"] == "private" {
                return Ok(Diagnosis::ok(format!("{id} has started a private chat with the bot")));
            }
            let member = self.telegram.api.call(GetChatMember::new(id, self.id), CALL_TIMEOUT).await?;
            Ok(membership(at, &chat, &member))
        })
        .await
    }

    pub async fn post(&self, at: &Address, card: &Message) -> Diagnosis {
        following(at, async |at| {
            self.telegram.post(at, card, None).await.map(|_| Diagnosis::ok(format!("a test card is in {}", at.chat)))
        })
        .await
    }
}

/// Follows a group to its new id, as the service does.
async fn following(at: &Address, check: impl AsyncFn(&Address) -> Result<Diagnosis, Failure>) -> Diagnosis {
    let moved = match check(at).await {
        Err(Failure::Moved(chat)) => Address { chat, ..at.clone() },
        other => return other.unwrap_or_else(|failure| refused(at, &failure)),
    };
    match check(&moved).await.unwrap_or_else(|failure| refused(&moved, &failure)) {
        Diagnosis { status: Status::Ok, detail, .. } => Diagnosis::warning(
            format!("{} has become a supergroup; {detail}", at.chat),
            format!("Set `telegram = {}` for this channel.", moved.chat),
        ),
        other => other,
    }
}

/// Judges whether updates can be delivered. It never shows a webhook's address, which may hold a secret.
fn delivery(info: &Value, wanted: Option<&Url>) -> Diagnosis {
    let set = info["url"].as_str().filter(|url| !url.is_empty());
    let stuck = info["last_error_message"].as_str().filter(|_| info["pending_update_count"] != 0);
    match (wanted, set, stuck) {
        (None, None, _) => Diagnosis::ok("no webhook is in the way of polling"),
        (None, Some(_), _) => Diagnosis::failed(
            "this bot has a webhook, and Telegram allows no polling beside one",
            "If nothing needs it: `curl https://api.telegram.org/bot$TELEGRAM_BOT_TOKEN/deleteWebhook`",
        ),
        (Some(_), None, _) => Diagnosis::not_checked("no webhook is set yet", "Start `loopbot serve`, which sets it."),
        (Some(wanted), Some(set), _) if Url::parse(set).as_ref() != Ok(wanted) => Diagnosis::failed(
            "this bot's webhook is not `webhook_url`",
            "Stop any other program that uses this token, and restart the service.",
        ),
        (.., Some(error)) => Diagnosis::failed(
            format!("they do not get through to `webhook_url` ({error})"),
            "See that the service runs, and that this address leads to its /chat/telegram.",
        ),
        (.., None) => Diagnosis::ok("the webhook is set, and no update is stuck"),
    }
}

fn membership(at: &Address, chat: &Value, member: &Value) -> Diagnosis {
    let name = chat["title"].as_str().map_or(at.chat.clone(), |title| format!("{title} ({})", at.chat));
    // A group's permissions bind all but its admins.
    let is_denied = |right: &str| member[right] == false || chat["permissions"][right] == false;
    let is_admin = match member["status"].as_str() {
        Some("creator" | "administrator") => true,
        Some("member") => false,
        Some("restricted") if member["is_member"] == true => false,
        _ => return Diagnosis::failed(format!("the bot is not in {name}"), ADD),
    };
    if chat["type"] == "channel" && member["can_post_messages"] != true {
        Diagnosis::failed(format!("the bot may not post in {name}"), "Make it an admin that may post, or use a group.")
    } else if !is_admin && is_denied("can_send_messages") {
        Diagnosis::failed(format!("the bot may not write in {name}"), ALLOW)
    } else if !is_admin && is_denied("can_send_documents") {
        Diagnosis::warning(format!("the bot may not send files in {name}, so reports will not arrive"), ALLOW)
    } else if let Some(topic) = at.topic {
        Diagnosis::not_checked(
            format!("the bot is in {name}, but only a post can tell whether topic {topic} is open"),
            "Use `--send-card`.",
        )
    } else {
        Diagnosis::ok(format!("the bot is in {name}"))
    }
}

fn refused(at: &Address, failure: &Failure) -> Diagnosis {
    let (Failure::Refused(why) | Failure::Invalid(why)) = failure else { return unanswered(failure) };
    let says = |words: &[&str]| words.iter().any(|word| why.to_lowercase().contains(word));
    let fix = if says(&["kicked", "not a member"]) {
        ADD
    } else if says(&["blocked", "initiate"]) {
        "That person must open their chat with the bot, and press Start."
    } else if says(&["thread", "topic"]) {
        "Reopen the topic, or correct `telegram_topic`."
    } else if says(&["rights", "restricted"]) {
        ALLOW
    } else {
        "Add the bot to that chat, and check the id: a group's is negative."
    };
    Diagnosis::failed(format!("Telegram refuses {} ({why})", at.chat), fix)
}

fn unanswered(failure: &Failure) -> Diagnosis {
    match failure {
        Failure::Throttled(wait) => {
            Diagnosis::not_checked("Telegram asks for fewer calls", format!("Try again in {} s.", wait.as_secs()))
        }
        other => Diagnosis::failed(
            format!("Telegram cannot be reached: {other}"),
            "Allow HTTPS to Telegram, install ca-certificates, and look at `api_url` under `[telegram]`.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_webhook_must_be_the_bots_own_and_get_through() {
        let own = "https://bot.example.com/chat/telegram";
        let status = |(url, pending): (&str, u32)| {
            let info = json!({"url": url, "pending_update_count": pending, "last_error_message": "Bad Gateway"});
            delivery(&info, Some(&own.parse().unwrap())).status.as_str()
        };
        let cases = [(own, 0), (own, 2), ("https://other.example.com/", 0), ("", 0)];
        assert_eq!(cases.map(status), ["ok", "failed", "failed", "not_checked"]);
    }

    #[test]
    fn being_in_a_chat_is_not_yet_being_able_to_post_there() {
        let group = json!({"type": "supergroup", "title": "Ops"});
        let muted = json!({"type": "supergroup", "title": "Ops", "permissions": {"can_send_messages": false}});
        let cases = [
            (&group, json!({"status": "member"}), None),
            (&group, json!({"status": "member"}), Some(12)),
            (&group, json!({"status": "left"}), None),
            (&group, json!({"status": "restricted", "is_member": false}), None),
            (&group, json!({"status": "restricted", "is_member": true, "can_send_documents": false}), None),
            (&muted, json!({"status": "member"}), None),
            (&muted, json!({"status": "administrator"}), None),
            (&json!({"type": "channel"}), json!({"status": "administrator", "can_post_messages": false}), None),
        ];
        let said = cases.map(|(chat, member, topic)| {
            let Diagnosis { status, detail, .. } = membership(&Address { chat: "-5".into(), topic }, chat, &member);
            format!("{status}: {detail}")
        });
        insta::assert_snapshot!(said.join("\n"), @r"
        ok: the bot is in Ops (-5)
        not_checked: the bot is in Ops (-5), but only a post can tell whether topic 12 is open
        failed: the bot is not in Ops (-5)
        failed: the bot is not in Ops (-5)
        warning: the bot may not send files in Ops (-5), so reports will not arrive
        failed: the bot may not write in Ops (-5)
        ok: the bot is in Ops (-5)
        failed: the bot may not post in -5
        ");
    }
}
