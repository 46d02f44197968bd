//! Slack's Web API and Socket Mode.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{self, Path};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use axum::{Json, Router};
use loopbot_chat::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::state::{self, Shared, bad_gateway, cut_off};
use super::{SLACK_APP_TOKEN, SLACK_BOT_TOKEN, Seen, blockkit, calls, until};

const TEAM: &str = "T0TEAM";
const MOST_BYTES_IN_A_FRAME: usize = 20_480;

#[derive(Default)]
pub struct State {
    /// Dropping a sender cuts its socket. Sending null leaves it open, and answering nothing.
    pub sockets: BTreeMap<u32, mpsc::UnboundedSender<Value>>,
    /// Each envelope goes to any socket, as it does in Slack, and not to the newest.
    pub spreads: bool,
    pub acks: HashMap<String, Value>,
    /// Makes triggers and response URLs fail, as they do when the bot is slow.
    pub handles_expired: bool,
    pub modals: HashMap<String, Value>,
    /// Each Home tab that was published, with its user.
    pub homes: Vec<(String, Seen)>,
    pub groups: HashMap<String, Result<Value, String>>,
    pub most_characters: Option<usize>,
    pub public_name: Option<String>,
    /// Its Enterprise Grid org.
    pub org: Option<&'static str>,
    interactions: HashMap<String, Interaction>,
    uploads: HashMap<String, Bytes>,
}

/// One thing that a person did. Its id is both its trigger and the end of its response URL.
struct Interaction {
    user: String,
    chat: String,
    is_press: bool,
    at: Instant,
    triggers_used: u32,
    responses: u32,
}

pub async fn command(shared: &Shared, user: &str, chat: &str, text: &str) {
    let mut payload = interaction(shared, user, chat, false);
    let typed = json!({ "team_id": TEAM, "channel_id": chat, "user_id": user, "command": "/loop", "text": blockkit::escape(text) });
    extend(&mut payload, typed);
    if let Some(answer) = deliver(shared, "slash_commands", payload).await.get("payload") {
        let shown = add(&mut shared.lock(), chat, Some(user), answer);
        shown.expect("the acknowledgement holds a valid message");
    }
}

pub async fn press(shared: &Shared, user: &str, on: &Seen, data: &str) {
    deliver(shared, "interactive", press_payload(shared, user, on, data)).await;
}

pub fn press_payload(shared: &Shared, user: &str, on: &Seen, data: &str) -> Value {
    let mut payload = interaction(shared, user, &on.chat, true);
    let press = json!({
        "type": "block_actions", "user": { "id": user, "team_id": TEAM }, "team": { "id": TEAM }, "enterprise": null,
        "container": { "type": "message", "message_ts": on.id, "channel_id": on.chat }, "channel": { "id": on.chat },
        "actions": [{ "type": "button", "value": data }],
    });
    extend(&mut payload, press);
    payload
}

pub fn visit_payload(shared: &Shared, user: &str, tab: &str) -> Value {
    let id = shared.lock().next_id();
    let event = json!({ "type": "app_home_opened", "user": user, "tab": tab });
    json!({ "type": "event_callback", "team_id": TEAM, "event_id": format!("Ev{id}"), "event": event })
}

pub async fn say(shared: &Shared, user: &str, chat: &str, text: &str) {
    let id = shared.lock().next_id();
    let event = json!({ "type": "message", "channel_type": "im", "channel": chat, "user": user, "text": text });
    let payload = json!({ "type": "event_callback", "team_id": TEAM, "event_id": format!("Ev{id}"), "event": event });
    deliver(shared, "events_api", payload).await;
}

pub async fn mention(shared: &Shared, user: &str, under: &Seen, text: &str) {
    let id = shared.lock().next_id();
    let event = json!({
        "type": "app_mention", "channel": under.chat, "user": user, "text": format!("<@UBOT> {text}"),
        "ts": format!("9.{id}"), "thread_ts": under.under.as_ref().unwrap_or(&under.id),
    });
    let payload = json!({ "type": "event_callback", "team_id": TEAM, "event_id": format!("Ev{id}"), "event": event });
    deliver(shared, "events_api", payload).await;
}

pub async fn home(shared: &Shared, user: &str) -> Seen {
    let before = shared.lock().slack.homes.len();
    deliver(shared, "events_api", visit_payload(shared, user, "home")).await;
    until("a Home tab", || shared.lock().slack.homes[before..].iter().find(|(own, _)| own == user).cloned()).await.1
}

pub async fn notes(shared: &Shared, user: &str, text: &str) {
    for (_, text) in submit(shared, user, &[("notes", text)]).await {
        shared.lock().messages.push(Seen { text, private_to: Some(user.into()), ..Seen::default() });
    }
}

pub async fn modal(shared: &Shared, user: &str) -> String {
    let view = until("a modal", || shared.lock().slack.modals.get(user).cloned()).await;
    blockkit::check_modal(&view).expect("it was checked when it opened")
}

pub async fn submit(shared: &Shared, user: &str, changes: &[(&str, &str)]) -> Vec<(String, String)> {
    let mut view = until("a modal", || shared.lock().slack.modals.remove(user)).await;
    let mut values = json!({});
    for input in view["blocks"].as_array().into_iter().flatten().filter(|block| block["type"] == "input") {
        let id = string(&input["block_id"]);
        let element = &input["element"];
        let change = changes.iter().find(|(field, _)| *field == id).map(|(_, text)| *text);
        let (key, value) = match (element["options"].as_array(), change) {
            (None, None) => ("value", element["initial_value"].clone()),
            (None, Some(text)) => ("value", json!(Some(text).filter(|text| !text.is_empty()))),
            (Some(_), None) => ("selected_option", element["initial_option"].clone()),
            (Some(options), Some(label)) => {
                ("selected_option", options.iter().find(|each| each["text"]["text"] == label).expect(label).clone())
            }
        };
        assert!(input["optional"] == true || !value.is_null(), "Slack would not submit this without {id}");
        values[id] = json!({ string(&element["action_id"]): { "type": element["type"], key: value } });
    }
    view["state"] = json!({ "values": values });
    let payload = json!({
        "type": "view_submission", "user": { "id": user, "team_id": TEAM }, "team": { "id": TEAM }, "view": view,
        "trigger_id": interaction(shared, user, "", false)["trigger_id"],
    });
    let ack = deliver(shared, "interactive", payload).await;
    let Some(errors) = ack["payload"]["errors"].as_object().filter(|_| ack["payload"]["response_action"] == "errors")
    else {
        return Vec::new();
    };
    assert!(errors.keys().all(|id| values.get(id).is_some()), "Slack shows no error that names no input: {errors:?}");
    shared.lock().slack.modals.insert(user.into(), view);
    errors.iter().map(|(id, why)| (id.clone(), string(why))).collect()
}

fn interaction(shared: &Shared, user: &str, chat: &str, is_press: bool) -> Value {
    let mut state = shared.lock();
    let id = format!("trigger-{}", state.next_id());
    let new = Interaction {
        user: user.into(),
        chat: chat.into(),
        is_press,
        at: Instant::now(),
        triggers_used: 0,
        responses: 0,
    };
    state.slack.interactions.insert(id.clone(), new);
    json!({ "trigger_id": id, "response_url": url(&state, "http", &format!("respond/{id}")) })
}

/// Sends one envelope on the newest socket or over HTTP, and returns its id. Slack never sends a press or a command twice.
pub async fn send(shared: &Shared, kind: &str, payload: Value) -> String {
    let id = format!("envelope-{}", shared.lock().next_id());
    if shared.lock().bot_port.is_some() {
        tokio::spawn(calls::from_slack(shared.clone(), id.clone(), calls::slack_body(kind, &payload)));
        return id;
    }
    let envelope = json!({ "envelope_id": id, "type": kind, "payload": payload });
    let send = || {
        let State { sockets, spreads, .. } = &shared.lock().slack;
        let socket = if *spreads { fastrand::choice(sockets.values()) } else { sockets.values().next_back() };
        socket?.send(envelope.clone()).ok()
    };
    until("a socket", send).await;
    id
}

pub async fn deliver(shared: &Shared, kind: &str, payload: Value) -> Value {
    let id = send(shared, kind, payload).await;
    until("Slack's acknowledgement", || shared.lock().slack.acks.remove(&id)).await
}

pub fn routes() -> Router<Shared> {
    let link = async |extract::State(shared): extract::State<Shared>, upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(|socket| serve_socket(shared, socket))
    };
    let upload = async |extract::State(shared): extract::State<Shared>, Path(id): Path<String>, bytes: Bytes| {
        shared.lock().slack.uploads.insert(id, bytes);
        "OK"
    };
    Router::new()
        .route("/api/{method}", any(api))
        .route("/respond/{id}", post(respond))
        .route("/upload/{id}", post(upload))
        .route("/link", any(link))
        .layer(extract::DefaultBodyLimit::disable())
}

async fn serve_socket(shared: Shared, mut socket: WebSocket) {
    let (frames, mut to_send) = mpsc::unbounded_channel();
    frames.send(json!({ "type": "hello", "num_connections": 1 })).expect("the receiver is here");
    let id = shared.lock().next_id();
    shared.lock().slack.sockets.insert(id, frames);
    loop {
        tokio::select! {
            frame = to_send.recv() => match frame {
                Some(Value::Null) => std::future::pending().await,
                Some(frame) if socket.send(Message::text(frame.to_string())).await.is_ok() => {}
                _ => break,
            },
            frame = socket.recv() => match frame {
                Some(Ok(Message::Text(ack))) if ack.len() > MOST_BYTES_IN_A_FRAME => {
                    shared.lock().fault("Max frame length of 20480 has been exceeded", ack.len());
                    break;
                }
                Some(Ok(Message::Text(ack))) => {
                    let ack: Value = serde_json::from_str(&ack).expect("an acknowledgement is JSON");
                    shared.lock().slack.acks.insert(string(&ack["envelope_id"]), ack);
                }
                Some(Ok(Message::Close(_)) | Err(_)) | None => break,
                Some(Ok(_)) => {}
            },
        }
    }
    shared.lock().slack.sockets.remove(&id);
}

async fn api(
    extract::State(shared): extract::State<Shared>,
    Path(method): Path<String>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut state = shared.lock();
    let authorization = headers.get("authorization").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_post = method == "chat.postMessage";
    state.posts_attempted += usize::from(is_post);
    if state.down {
        return bad_gateway(&uri, authorization);
    }
    let token = if method == "apps.connections.open" { SLACK_APP_TOKEN } else { SLACK_BOT_TOKEN };
    if authorization != format!("Bearer {token}") {
        return reply(Err("invalid_auth".into()));
    }
    let methods = [
        ("chat.postMessage", Method::Post),
        ("chat.update", Method::Edit),
        ("files.getUploadURLExternal", Method::Upload),
    ];
    if let Some(seconds) = state.retry_after(HashMap::from(methods).remove(method.as_str()), &method) {
        let headers = [("retry-after", seconds.to_string())];
        return (StatusCode::TOO_MANY_REQUESTS, headers, reply(Err("ratelimited".into()))).into_response();
    }
    // It takes no JSON.
    if method == "usergroups.users.list" {
        let group = uri.query().and_then(|query| query.strip_prefix("usergroup=")).unwrap_or_default();
        return reply(state.slack.groups.get(group).cloned().unwrap_or(Err("no_such_subteam".into())));
    }
    let result = call(&mut state, &method, &serde_json::from_slice(&body).unwrap_or_default());
    if is_post && result.is_ok() && std::mem::take(&mut state.lose_next_reply) { cut_off() } else { reply(result) }
}

fn call(state: &mut state::State, method: &str, args: &Value) -> Result<Value, String> {
    let chat = string(args.get("channel").unwrap_or(&args["channel_id"]));
    if state.refused.contains(&chat) {
        return Err("not_in_channel".into());
    }
    match method {
        "auth.test" => {
            Ok(json!({ "team_id": TEAM, "enterprise_id": state.slack.org, "user_id": "U0BOT", "bot_id": "B0BOT" }))
        }
        "conversations.open" => Ok(json!({ "channel": { "id": conversation(&string(&args["users"])) } })),
        "apps.connections.open" => Ok(json!({ "url": url(state, "ws", "link?ticket=fake-ticket") })),
        "chat.postMessage" if args["unfurl_links"] != false || args["unfurl_media"] != false => {
            Err(state.fault("invalid_arguments", "Slack would fetch this message's links"))
        }
        "chat.postMessage" => {
            let chat = conversation(&chat);
            Ok(json!({ "channel": chat, "ts": add(state, &chat, None, args)? }))
        }
        "chat.postEphemeral" => Ok(json!({ "message_ts": add(state, &chat, args["user"].as_str(), args)? })),
        "chat.update" => {
            let old = state.find(&chat, &string(&args["ts"])).ok_or("message_not_found")?.clone();
            let new = show(state, Seen { edits: old.edits + 1, ..old.clone() }, args)?;
            *state.find(&chat, &old.id).expect("it was just found") = new;
            Ok(json!({}))
        }
        "views.open" => {
            blockkit::check_modal(&args["view"]).map_err(|rule| state.fault("invalid_arguments", rule))?;
            let trigger = state.slack.interactions.get_mut(&string(&args["trigger_id"])).ok_or("invalid_trigger_id")?;
            trigger.triggers_used += 1;
            if state.slack.handles_expired || trigger.triggers_used > 1 || trigger.at.elapsed() > Duration::from_secs(3)
            {
                return Err("expired_trigger_id".into());
            }
            state.slack.modals.insert(trigger.user.clone(), args["view"].clone());
            Ok(json!({}))
        }
        "views.publish" => {
            let seen = blockkit::check_home(&args["view"]).map_err(|rule| state.fault("invalid_arguments", rule))?;
            state.slack.homes.push((string(&args["user_id"]), seen));
            Ok(json!({}))
        }
        "files.getUploadURLExternal" => {
            let id = format!("F{}", state.next_id());
            Ok(json!({ "file_id": id, "upload_url": url(state, "http", &format!("upload/{id}")) }))
        }
        "files.completeUploadExternal" if chat.starts_with(['U', 'W']) => {
            Err(state.fault("invalid_arguments", "channel_id takes no person's id"))
        }
        "files.completeUploadExternal" => {
            let id = string(&args["files"][0]["id"]);
            let bytes = state.slack.uploads.remove(&id).ok_or("file_not_found")?;
            let caption = blockkit::unescape(string(&args["initial_comment"]).trim_matches('`'));
            let text = format!("{caption}\n{}", String::from_utf8_lossy(&bytes));
            let under = args["thread_ts"].as_str().map(String::from);
            state.messages.push(Seen { chat, id, text, under, is_file: true, ..Seen::default() });
            Ok(json!({}))
        }
        _ => Err(state.fault("unknown_method", method)),
    }
}

async fn respond(
    extract::State(shared): extract::State<Shared>,
    Path(id): Path<String>,
    uri: Uri,
    args: Json<Value>,
) -> Response {
    let mut state = shared.lock();
    if state.down {
        return bad_gateway(&uri, "");
    }
    let expired = state.slack.handles_expired;
    let Some(interaction) = state.slack.interactions.get_mut(&id).filter(|_| !expired) else {
        return (StatusCode::NOT_FOUND, "expired_url").into_response();
    };
    interaction.responses += 1;
    let user = interaction.user.clone();
    let chat = interaction.chat.clone();
    reply(if interaction.responses > 5 {
        Err(state.fault("used_url", "a response URL works 5 times"))
    } else if interaction.is_press && args["replace_original"] != false {
        Err(state.fault("invalid_arguments", "this answer would replace the card"))
    } else {
        add(&mut state, &chat, (args["response_type"] != "in_channel").then_some(&user), &args).map(|_| json!({}))
    })
}

/// Returns the new message's id.
fn add(state: &mut state::State, chat: &str, private_to: Option<&str>, args: &Value) -> Result<String, String> {
    let id = format!("1790000000.{:06}", state.next_id());
    let under = args["thread_ts"].as_str().map(String::from);
    let private_to = private_to.map(String::from);
    let seen = show(state, Seen { chat: chat.into(), id: id.clone(), under, private_to, ..Seen::default() }, args)?;
    state.messages.push(seen);
    Ok(id)
}

fn url(state: &state::State, scheme: &str, path: &str) -> String {
    match &state.slack.public_name {
        Some(name) => format!("{scheme}s://{name}/{path}"),
        None => format!("{scheme}://{}/{path}", state.address),
    }
}

/// A message to a person lands in their conversation with the bot.
pub fn conversation(chat: &str) -> String {
    chat.strip_prefix(['U', 'W']).map_or(chat.into(), |rest| format!("D{rest}"))
}

/// As [`blockkit::show`], with the error that Slack gives.
fn show(state: &mut state::State, mut seen: Seen, args: &Value) -> Result<Seen, String> {
    blockkit::show(&mut seen, args).map_err(|rule| state.fault("invalid_blocks", rule))?;
    match seen.text.chars().count() {
        11_001.. => Err(state.fault("msg_blocks_too_long", "users report refusals from 11,000 characters on")),
        length if state.slack.most_characters.is_some_and(|most| length > most) => Err("msg_blocks_too_long".into()),
        _ => Ok(seen),
    }
}

fn reply(result: Result<Value, String>) -> Response {
    let mut body = json!({ "ok": result.is_ok() });
    extend(&mut body, result.unwrap_or_else(|error| json!({ "error": error })));
    Json(body).into_response()
}

fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
