//! Telegram's Bot API, with long polling and webhooks.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{self, FromRequest, Multipart, Path, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use loopbot_chat::Method;
use serde_json::{Value, json};

use super::calls::{self, Webhook};
use super::state::{self, Shared, bad_gateway, cut_off};
use super::{GLANCE, Seen, TELEGRAM_BOT_TOKEN, until};

const BOT_ID: u64 = 7_000_000_001;
const USERNAME: &str = "fake_loop_bot";

#[derive(Default)]
pub struct State {
    /// The updates that the bot has not confirmed.
    pub pending: Vec<Value>,
    pub last_update_id: i64,
    /// The long poll that is open. Clearing it cuts that poll.
    pub waiting: Option<u32>,
    /// How many polls have pushed another out.
    pub clashes: usize,
    pub webhook: Option<Webhook>,
    /// When a call to the webhook last failed, and why.
    pub last_error: Option<(u64, String)>,
    pub is_hanging: bool,
    pub migrated: HashMap<String, i64>,
    /// Every poll is refused with this description.
    pub conflict: Option<&'static str>,
    /// The presses that await their answer, each as the toast that it may become.
    unanswered: HashMap<String, Seen>,
    /// The chat and id of each message from a person.
    typed: Vec<(String, String)>,
}

pub async fn command(shared: &Shared, user: &str, chat: &str, text: &str) {
    let message = typed(shared, user, chat, None, &format!("/loop@{USERNAME} {text}"));
    deliver(shared, json!({ "message": message })).await;
}

pub async fn press(shared: &Shared, user: &str, on: &Seen, data: &str) {
    let id = shared.lock().next_id().to_string();
    let toast = Seen { chat: on.chat.clone(), id: id.clone(), private_to: Some(user.into()), ..Seen::default() };
    shared.lock().telegram.unanswered.insert(id.clone(), toast);
    let press = json!({ "id": id, "from": person(user), "message": wire(on), "chat_instance": "1", "data": data });
    send(shared, json!({ "callback_query": press }));
    until("the answer to a press", || (!shared.lock().telegram.unanswered.contains_key(&id)).then_some(())).await;
}

pub async fn notes(shared: &Shared, user: &str, text: &str) {
    let is_prompt = |seen: &&Seen| seen.call["reply_markup"]["force_reply"] == true;
    let prompt = until("a prompt", || shared.lock().messages.iter().rfind(is_prompt).cloned()).await;
    reply(shared, "message", user, &prompt, text).await;
}

pub async fn reply(shared: &Shared, kind: &str, user: &str, to: &Seen, text: &str) {
    let mut message = typed(shared, user, &to.chat, to.topic, text);
    message["reply_to_message"] = wire(to);
    deliver(shared, json!({ kind: message })).await;
}

pub fn typed(shared: &Shared, user: &str, chat: &str, topic: Option<i32>, text: &str) -> Value {
    let mut state = shared.lock();
    let id = state.next_id().to_string();
    state.telegram.typed.push((chat.into(), id.clone()));
    let mut message = wire(&Seen { chat: chat.into(), id, topic, text: text.into(), ..Seen::default() });
    message["from"] = person(user);
    message
}

pub fn send(shared: &Shared, mut update: Value) -> Value {
    let telegram = &mut shared.lock().telegram;
    telegram.last_update_id += 1;
    update["update_id"] = json!(telegram.last_update_id);
    telegram.pending.push(update.clone());
    update
}

pub async fn deliver(shared: &Shared, update: Value) {
    let update = send(shared, update);
    until("an update to be confirmed", || (!shared.lock().telegram.pending.contains(&update)).then_some(())).await;
}

fn person(user: &str) -> Value {
    json!({ "id": number(user), "is_bot": false, "first_name": "Someone", "username": format!("user{user}") })
}

fn wire(seen: &Seen) -> Value {
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("a clock after 1970").as_secs();
    let kind = if seen.chat.starts_with('-') { "supergroup" } else { "private" };
    let mut message = json!({
        "message_id": number(&seen.id), "date": now, "text": seen.text, "chat": { "id": number(&seen.chat), "type": kind },
        "from": { "id": BOT_ID, "is_bot": true, "first_name": "Loop", "username": USERNAME },
    });
    if let Some(topic) = seen.topic {
        (message["message_thread_id"], message["is_topic_message"]) = (json!(topic), json!(true));
    }
    message
}

fn number(id: &str) -> i64 {
    id.parse().unwrap_or_else(|_| panic!("Telegram's ids are numbers, and {id:?} is not"))
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/{bot}/{method}", post(api)).layer(extract::DefaultBodyLimit::disable())
}

async fn api(
    extract::State(shared): extract::State<Shared>,
    Path(path): Path<(String, String)>,
    request: Request,
) -> Response {
    let uri = request.uri().clone();
    let method = path.1.to_lowercase();
    let Some(args) = arguments(&method, request).await else { return cut_off() };
    let is_post = method == "sendmessage";
    shared.lock().posts_attempted += usize::from(is_post);
    if shared.lock().down {
        return bad_gateway(&uri, "");
    }
    if path.0 != format!("bot{TELEGRAM_BOT_TOKEN}") {
        return error(401, "Unauthorized", None);
    }
    if method == "getupdates" {
        return get_updates(shared, &args).await;
    }
    if method == "setwebhook" {
        return set_webhook(shared, &args);
    }
    let mut state = shared.lock();
    let chat = args["chat_id"].to_string();
    let methods = [
        ("sendmessage", Method::Post),
        ("editmessagetext", Method::Edit),
        ("senddocument", Method::Upload),
        ("sendphoto", Method::Upload),
    ];
    if let Some(seconds) = state.retry_after(HashMap::from(methods).remove(method.as_str()), &chat) {
        return error(
            429,
            &format!("Too Many Requests: retry after {seconds}"),
            Some(json!({ "retry_after": seconds })),
        );
    }
    if let Some(to) = state.telegram.migrated.get(&chat) {
        let description = "Bad Request: group chat was upgraded to a supergroup chat";
        return error(400, description, Some(json!({ "migrate_to_chat_id": to })));
    }
    if state.refused.contains(&chat) {
        return error(403, "Forbidden: bot was kicked from the supergroup chat", None);
    }
    match call(&mut state, &method, &args) {
        Ok(_) if is_post && std::mem::take(&mut state.lose_next_reply) => cut_off(),
        Ok(result) => Json(json!({ "ok": true, "result": result })).into_response(),
        Err(description) => error(400, &format!("Bad Request: {description}"), None),
    }
}

/// `None` if the bot went away before it had sent them. A file's content arrives as `content`.
async fn arguments(method: &str, request: Request) -> Option<Value> {
    if !["senddocument", "sendphoto"].contains(&method) {
        return Some(Json::<Value>::from_request(request, &()).await.ok()?.0);
    }
    let mut form = Multipart::from_request(request, &()).await.ok()?;
    let mut args = json!({});
    while let Some(field) = form.next_field().await.ok()? {
        let name = if field.file_name().is_some() { "content" } else { field.name()? }.to_owned();
        let text = field.text().await.ok()?;
        let nested = serde_json::from_str(&text).ok().filter(|_| name != "content" && name != "caption");
        args[name] = nested.unwrap_or(Value::String(text));
    }
    Some(args)
}

fn set_webhook(shared: Shared, args: &Value) -> Response {
    let [url, secret] = ["url", "secret_token"].map(|name| args[name].as_str().unwrap_or_default().to_owned());
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if !(1..=256).contains(&secret.len()) || !secret.chars().all(is_allowed) || args["drop_pending_updates"] == true {
        return error(400, &shared.lock().fault("Bad Request", "no valid secret, or updates were dropped"), None);
    }
    let webhook = Webhook { url, secret };
    shared.lock().telegram.webhook = Some(webhook.clone());
    tokio::spawn(calls::from_telegram(shared, webhook));
    Json(json!({ "ok": true, "result": true })).into_response()
}

async fn get_updates(shared: Shared, args: &Value) -> Response {
    /// Ends with the request, also when the bot hangs up.
    struct Poll(Shared, u32);
    impl Drop for Poll {
        fn drop(&mut self) {
            self.0.lock().telegram.waiting.take_if(|id| *id == self.1);
        }
    }

    if let Some(description) = shared.lock().telegram.conflict {
        return error(409, description, None);
    }
    if shared.lock().telegram.webhook.is_some() {
        return error(409, "Conflict: can't use getUpdates method while webhook is active; use deleteWebhook", None);
    }
    let deadline = Instant::now() + Duration::from_secs(args["timeout"].as_u64().unwrap_or(0));
    let poll = Poll(shared.clone(), shared.lock().next_id());
    let rival = shared.lock().telegram.waiting.replace(poll.1);
    shared.lock().telegram.clashes += usize::from(rival.is_some());
    loop {
        {
            let telegram = &mut shared.lock().telegram;
            match telegram.waiting {
                Some(id) if id == poll.1 => {}
                Some(_) => return error(409, "Conflict: terminated by other getUpdates request", None),
                None => return cut_off(),
            }
            telegram.pending.retain(|update| update["update_id"].as_i64() >= args["offset"].as_i64());
            if let Some(wanted) = args["allowed_updates"].as_array() {
                let is_an_edit = |update: &Value| update.get("edited_message").is_some();
                telegram.pending.retain(|update| !is_an_edit(update) || wanted.contains(&json!("edited_message")));
            }
            if !telegram.pending.is_empty() || Instant::now() >= deadline {
                return Json(json!({ "ok": true, "result": telegram.pending })).into_response();
            }
        }
        tokio::time::sleep(GLANCE).await;
    }
}

fn call(state: &mut state::State, method: &str, args: &Value) -> Result<Value, String> {
    let chat = args["chat_id"].to_string();
    match method {
        "getme" => Ok(json!({ "id": BOT_ID, "is_bot": true, "first_name": "Loop", "username": USERNAME })),
        "setmycommands" => Ok(json!(true)),
        "getwebhookinfo" => {
            let State { webhook, pending, last_error, .. } = &state.telegram;
            let url = webhook.as_ref().map_or("", |webhook| &webhook.url);
            let mut info =
                json!({ "url": url, "has_custom_certificate": false, "pending_update_count": pending.len() });
            if let Some((at, why)) = last_error {
                (info["last_error_date"], info["last_error_message"]) = (json!(at), json!(why));
            }
            Ok(info)
        }
        "deletewebhook" if args["drop_pending_updates"] == true => Err(state.fault("updates were dropped", method)),
        "deletewebhook" => {
            state.telegram.webhook = None;
            Ok(json!(true))
        }
        "sendmessage" | "senddocument" | "sendphoto" => {
            let topic = args["message_thread_id"].as_i64().and_then(|topic| topic.try_into().ok());
            if topic == Some(1) {
                return Err(state.fault("message thread not found", "General has no number"));
            }
            let under = parent(state, &chat, &args["reply_parameters"])?;
            let id = state.next_id().to_string();
            let is_file = method != "sendmessage";
            let is_silent = args["disable_notification"] == true;
            let blank = Seen { chat, id, under, topic, is_file, is_silent, ..Seen::default() };
            let seen = show(state, blank, args)?;
            state.messages.push(seen.clone());
            Ok(wire(&seen))
        }
        "editmessagetext" => {
            let id = args["message_id"].to_string();
            let old = state.find(&chat, &id).ok_or("message to edit not found")?.clone();
            let new = show(state, Seen { edits: old.edits + 1, ..old.clone() }, args)?;
            if (&old.text, &old.data, &old.call["entities"]) == (&new.text, &new.data, &new.call["entities"]) {
                return Err("message is not modified: specified new message content and reply markup are exactly the \
                            same as a current content and reply markup of the message"
                    .into());
            }
            *state.find(&chat, &id).expect("it was just found") = new.clone();
            Ok(wire(&new))
        }
        "answercallbackquery" => {
            let text = args["text"].as_str().unwrap_or_default();
            if text.chars().count() > 200 {
                return Err(state.fault("MESSAGE_TOO_LONG", "an answer holds 200 characters"));
            }
            let toast = state.telegram.unanswered.remove(args["callback_query_id"].as_str().unwrap_or_default());
            let toast = toast.ok_or("query is too old and response timeout expired or query ID is invalid")?;
            state.messages.extend((!text.is_empty()).then(|| Seen { text: text.into(), call: args.clone(), ..toast }));
            Ok(json!(true))
        }
        _ => Err(state.fault("method not found", method)),
    }
}

fn parent(state: &mut state::State, chat: &str, reply: &Value) -> Result<Option<String>, String> {
    let Some(id) = reply["message_id"].as_i64().map(|id| id.to_string()) else { return Ok(None) };
    if state.find(chat, &id).is_some() || state.telegram.typed.contains(&(chat.into(), id.clone())) {
        Ok(Some(id))
    } else if reply["allow_sending_without_reply"] == true {
        Ok(None)
    } else {
        Err("message to be replied not found".into())
    }
}

/// `seen`, showing what `args` says.
fn show(state: &mut state::State, seen: Seen, args: &Value) -> Result<Seen, String> {
    let (text, entities, most) =
        if seen.is_file { ("caption", "caption_entities", 1024) } else { ("text", "entities", 4096) };
    let text = args[text].as_str().unwrap_or_default();
    if text.chars().count() > most || (text.trim().is_empty() && !seen.is_file) {
        return Err(state.fault("message is too long", format!("or empty: {} characters", text.chars().count())));
    }
    let Some(prose) = outside_code(text, &args[entities]) else {
        return Err(state.fault("can't parse entities", &args[entities]));
    };
    let pings = prose.split('@').skip(1).any(|name| name.starts_with(char::is_alphabetic));
    if pings && args["reply_markup"]["force_reply"] != true {
        state.fault("a ping", text);
    }
    if !seen.is_file && args["link_preview_options"]["is_disabled"] != true {
        state.fault("Telegram would fetch this message's links", text);
    }
    if args["reply_markup"]["input_field_placeholder"]
        .as_str()
        .is_some_and(|words| !(1..=64).contains(&words.chars().count()))
    {
        state.fault("a placeholder holds 1 to 64 characters", &args["reply_markup"]);
    }
    let rows = args["reply_markup"]["inline_keyboard"].as_array().into_iter().flatten();
    let field = |button: &Value, name: &str| button[name].as_str().unwrap_or_default().to_owned();
    let (buttons, data): (Vec<_>, Vec<_>) =
        rows.filter_map(Value::as_array).flatten().map(|key| (field(key, "text"), field(key, "callback_data"))).unzip();
    if data.iter().any(|data| !(1..=64).contains(&data.len())) {
        return Err(state.fault("BUTTON_DATA_INVALID", "callback data holds 1 to 64 bytes"));
    }
    let mut text = text.replace('\t', " ").trim().to_owned();
    if let Some(content) = args["content"].as_str() {
        text = format!("{text}\n{content}");
    }
    let links = args[entities].as_array().into_iter().flatten().filter_map(|entity| entity["url"].as_str());
    let links = links.filter(|url| !url.starts_with("tg://"));
    Ok(Seen { text, buttons, data, links: links.map(String::from).collect(), call: args.clone(), ..seen })
}

/// The text with its code blanked. `None` if an entity lies outside it, or cuts a character in two.
fn outside_code(text: &str, entities: &Value) -> Option<String> {
    let mut units: Vec<u16> = text.encode_utf16().collect();
    // Telegram ignores all but the first hundred.
    for entity in entities.as_array().into_iter().flatten().take(100) {
        let number = |name: &str| usize::try_from(entity[name].as_u64()?).ok();
        let covered = units.get_mut(number("offset")?..number("offset")? + number("length")?)?;
        String::from_utf16(covered).ok()?;
        if entity["type"] == "code" || entity["type"] == "pre" {
            covered.fill(u16::from(b' '));
        }
    }
    String::from_utf16(&units).ok()
}

fn error(code: u16, description: &str, parameters: Option<Value>) -> Response {
    let mut body = json!({ "ok": false, "error_code": code, "description": description });
    if let Some(parameters) = parameters {
        body["parameters"] = parameters;
    }
    (StatusCode::from_u16(code).expect("a valid status"), Json(body)).into_response()
}
