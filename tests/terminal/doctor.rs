//! `loopbot doctor`, against chats that are set up well or badly.

mod proxy;

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{HeaderMap, Uri};
use loopbot_model::Platform;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::desk::{Desk, Ended};
use crate::fakes::model::{FakeModel, MODEL_KEY, Reply};
use crate::fakes::{FakeChat, SLACK_APP_TOKEN, SLACK_BOT_TOKEN, TELEGRAM_BOT_TOKEN, until};

const ALL_SCOPES: &str = "commands,chat:write,files:write,im:history,im:write";

/// Both platforms' answers to what doctor asks, by the channel that it asks about.
fn reply(method: &str, body: &str, webhook: &str, own: SocketAddr) -> Value {
    let result = |result: Value| json!({"ok": true, "result": result});
    let error = |code: &str| json!({"ok": false, "error": code});
    match method {
        "auth.test" => json!({"ok": true, "user": "loopbot", "team": "Acme", "enterprise_id": "E1", "bot_id": "B1"}),
        "apps.connections.open" => json!({"ok": true, "url": format!("ws://{own}/")}),
        "conversations.info" if body.contains("C0SHY") => error("missing_scope"),
        "conversations.info" if body.contains("C0TYPO") => error("channel_not_found"),
        "conversations.info" => json!({"ok": true, "channel": {"name": "ops", "is_member": !body.contains("C0OUT")}}),
        "usergroups.users.list" if body.contains("S0ONCALL") => json!({"ok": true, "users": ["U1", "U2"]}),
        "usergroups.users.list" => error("no_such_subteam"),
        "getme" => result(json!({"id": 7, "username": "loop_bot"})),
        "getwebhookinfo" => result(json!({"url": webhook})),
        "getchat" if body.contains("-403") => {
            json!({"ok": false, "error_code": 403, "description": "Forbidden: bot was kicked from the supergroup chat"})
        }
        "getchat" if body.contains("-400") => {
            json!({"ok": false, "error_code": 400, "description": "upgraded", "parameters": {"migrate_to_chat_id": -1009}})
        }
        "getchat" => result(json!({"type": "supergroup", "title": "Ops"})),
        "getchatmember" => result(json!({"status": "member"})),
        _ => error("unknown_method"),
    }
}

/// Points both platforms at those answers, and gives the methods that are called.
async fn with_chats(desk: &mut Desk, scopes: &'static str, webhook: &'static str) -> Arc<Mutex<Vec<String>>> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let own = listener.local_addr().expect("an address");
    let url = format!("http://{own}");
    let calls = Arc::<Mutex<Vec<_>>>::default();
    let heard = calls.clone();
    let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
        let method = uri.path().rsplit('/').next().unwrap_or_default().to_lowercase();
        heard.lock().expect("no panic").push(method.clone());
        let reply = match headers.get("authorization").and_then(|value| value.to_str().ok()) {
            // As a careless proxy might.
            Some(token) if token.contains("revoked") => json!({"ok": false, "error": format!("invalid_auth: {token}")}),
            _ => reply(&method, &body, webhook, own),
        };
        ([("x-oauth-scopes", scopes)], Json(reply))
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    point_at(desk, &url, &url);
    calls
}

fn point_at(desk: &mut Desk, slack: &str, telegram: &str) {
    desk.configure(&format!("[slack]\napi_url = '{slack}'\n[telegram]\napi_url = '{telegram}'"));
    desk.configure("[channels.ops]\nslack = 'C0OPS'\ntelegram = -1001");
    desk.write("loopbot.toml", &desk.read("loopbot.toml").replace("[defaults]", "[defaults]\nchannel = 'ops'"));
    desk.env.extend([
        ("SLACK_BOT_TOKEN", SLACK_BOT_TOKEN.into()),
        ("SLACK_APP_TOKEN", SLACK_APP_TOKEN.into()),
        ("TELEGRAM_BOT_TOKEN", TELEGRAM_BOT_TOKEN.into()),
    ]);
}

/// The checks of these areas, a line each, and another for a fix.
fn checks(kind: &Ended, areas: &[&str]) -> String {
    let report: Value = serde_json::from_str(&kind.stdout).expect("JSON on stdout");
    assert_eq!(report["ok"], kind.code == 0);
    let line = |check: &Value| {
        let [area, subject, status, detail, fix] =
            ["area", "subject", "status", "detail", "fix"].map(|key| check[key].as_str().unwrap_or_default());
        assert_eq!(fix.is_empty(), status == "ok", "all but what is ok names a fix: {check}");
        areas.contains(&area).then(|| format!("{status} {area} {subject}: {detail}\n    {fix}").trim_end().to_owned())
    };
    report["checks"].as_array().expect("a list").iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_good_set_up_passes_and_nothing_is_posted_polled_or_made() {
    let mut desk = Desk::new();
    let calls = with_chats(&mut desk, ALL_SCOPES, "").await;
    let kind = desk.run("doctor").exits(0).with("the bot is in #ops (C0OPS)").with("the bot is in Ops (-1001)");
    let kind = kind.with("here shell: runs commands on this machine").with("not checked  database: there is none yet");
    assert!(!kind.stdout.contains('\x1b') && kind.stderr.is_empty());
    let mut calls = calls.lock().unwrap().clone();
    calls.sort();
    let only_looks = "apps.connections.open auth.test conversations.info getchat getchatmember getme getwebhookinfo";
    assert_eq!(calls.join(" "), only_looks);
    assert!(!desk.path("data").exists());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_thing_that_is_wrong_in_a_chat_names_its_fix() {
    let mut desk = Desk::new();
    with_chats(&mut desk, "chat:write", "https://example.com/a-secret-path").await;
    desk.configure(
        "[channels.out]\nslack = 'C0OUT'\ntelegram = -403\n[channels.shy]\nslack = 'C0SHY'\ntelegram = -400",
    );
    desk.configure("[channels.typo]\nslack = 'C0TYPO'\n[people.bo]\nslack = 'T0OTHER/U0BO'");
    desk.env.push(("HTTPS_PROXY", "ftp://127.0.0.1:1".into()));
    insta::assert_snapshot!(checks(&desk.run("doctor --json").exits(1), &["slack", "telegram"]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_token_that_is_refused_of_the_wrong_kind_or_missing_is_named_and_never_shown() {
    let mut desk = Desk::new();
    with_chats(&mut desk, ALL_SCOPES, "").await;
    desk.env = vec![("SLACK_BOT_TOKEN", "xoxb-long-revoked".into()), ("SLACK_APP_TOKEN", SLACK_BOT_TOKEN.into())];
    let kind = desk.run("doctor --json").exits(1);
    assert!(!kind.stdout.contains("long-revoked") && !kind.stdout.contains(SLACK_BOT_TOKEN));
    insta::assert_snapshot!(checks(&kind, &["slack", "telegram"]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_test_card_reaches_each_chat_and_its_button_decides_nothing() {
    let slack = FakeChat::start(Platform::Slack).await;
    let telegram = FakeChat::start(Platform::Telegram).await;
    let mut desk = Desk::new();
    point_at(&mut desk, slack.api_url().as_str(), telegram.api_url().as_str());
    desk.configure("[people.bo]\nslack = 'U0BO'\ntelegram = 42");
    let service = desk.start("serve");
    tokio::join!(slack.connected(), telegram.connected(), service.says("serving"));
    desk.run("doctor --send-card").with("a test card is in C0OPS").with("`loopbot serve` is running");
    for (chat, bo) in [(&slack, "U0BO"), (&telegram, "42")] {
        let [card] = &chat.messages()[..] else { panic!("one card, not {:?}", chat.messages()) };
        assert!(card.text.contains("decides nothing"));
        chat.press(bo, card, "Test").await;
        until("an answer", || chat.messages().into_iter().find(|seen| seen.text.contains("I know you as bo"))).await;
    }
    assert_eq!(desk.json("runs"), json!([]));
    slack.refuse("C0OPS", true);
    desk.run("doctor --send-card").exits(1).with("Slack refuses C0OPS (not_in_channel)").with("/invite");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_agent_is_called_only_on_request() {
    let mut desk = Desk::new();
    let model = FakeModel::start([Reply::Text("ready".into()), Reply::Status(401)]).await;
    desk.configure(&model.config("default"));
    desk.run("doctor --ask-agents").exits(1).with("MODEL_KEY is not set");
    desk.env.push(("MODEL_KEY", MODEL_KEY.into()));
    desk.run("doctor").exits(0).with("not checked  default call");
    assert!(model.requests().is_empty());
    desk.run("doctor --ask-agents").exits(0).with("default call: it answered");
    desk.run("doctor --ask-agents").exits(1).with("HTTP 401");
    assert!(model.requests().len() == 2 && !desk.path("data").exists());
    desk.configure("[agents.other]\nkind = 'command'\ncommand = ['no-such-agent']");
    desk.run("doctor").exits(1).with("there is no program `no-such-agent`");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn links_over_http_and_user_groups_have_checks_of_their_own() {
    let mut desk = Desk::new();
    let calls = with_chats(&mut desk, ALL_SCOPES, "https://bot.example.com/chat/telegram").await;
    let config = desk.read("loopbot.toml").replace("[slack]", "[slack]\nmode = 'http'");
    let config = config.replace("[telegram]", "[telegram]\nwebhook_url = 'https://bot.example.com/chat/telegram'");
    desk.write("loopbot.toml", &config.replace("['ana']", "['S0ONCALL']"));
    desk.configure("[http]\nlisten = '127.0.0.1:0'");
    desk.run("doctor").exits(1).with("SLACK_SIGNING_SECRET: it is not set");
    desk.env.push(("SLACK_SIGNING_SECRET", "made-up-signing-secret".into()));
    let kind = desk.run("doctor").exits(0).with("not checked  SLACK_SIGNING_SECRET");
    kind.with("the webhook is set").with("group S0ONCALL: 2 members");
    assert!(!calls.lock().unwrap().contains(&"apps.connections.open".to_owned()));
    desk.write("loopbot.toml", &desk.read("loopbot.toml").replace("S0ONCALL", "S0TYPO"));
    desk.run("doctor").exits(1).with("no_such_subteam");
}

#[test]
fn a_store_that_is_open_to_all_or_damaged_fails() {
    let desk = Desk::new();
    desk.run("list").exits(0);
    desk.run("doctor").exits(0).with("passes SQLite's integrity check").with("service: none is running");
    fs::set_permissions(desk.path("data"), Permissions::from_mode(0o777)).unwrap();
    desk.run("doctor").exits(1).with("chmod o=");
    fs::remove_dir_all(desk.path("data")).unwrap();
    desk.write("data/loopbot.db", &"This is no database. ".repeat(100));
    desk.run("doctor").exits(1).with("restore a backup");
}

#[test]
fn a_broken_config_or_manifest_fails_and_what_depends_on_it_is_not_checked() {
    assert!(checks(&Desk::empty().run("doctor --json").exits(1), &["config"]).contains("loopbot init"));
    let desk = Desk::new();
    desk.add_loop("odd", json!([{"id": "a", "rnu": "true"}]));
    desk.run("doctor").exits(1).with("odd.yaml:1").with("Did you mean `run`?").with("loops: hello");
    desk.add_loop("odd", json!([{"id": "a", "run": "true", "secrets": ["DB_PASSWORD"]}]));
    desk.run("doctor").exits(1).with("odd secrets: the secret `DB_PASSWORD` is not set");
    desk.configure("[hots.web]");
    desk.run("doctor").exits(1).with("loopbot.toml:").with("not checked  loops, chats, hosts");
}

#[tokio::test]
async fn a_signal_ends_it_while_an_agent_hangs_and_leaves_nothing_running() {
    let desk = Desk::new();
    let script = format!("echo $$ >'{}'; exec sleep 600", desk.path("pid").display());
    desk.configure(&format!("[agents.slow]\nkind = 'command'\ncommand = ['sh', '-c', {script:?}]"));
    let doctor = desk.start("doctor --ask-agents");
    let pid: u32 = until("the agent to start", || desk.read("pid").trim().parse().ok()).await;
    doctor.signal(Signal::SIGINT);
    doctor.wait().exits(1).with("interrupted");
    until("the agent to end", || (!fs::exists(format!("/proc/{pid}")).unwrap()).then_some(())).await;
}

#[test]
fn an_old_copy_of_a_library_loop_is_a_warning_until_it_is_upgraded() {
    let desk = super::init::with_an_old_loop();
    let config_checks = || checks(&desk.run("doctor --json").exits(0), &["config"]);
    let before = config_checks();
    assert!(before.contains("warning config manifests/cert-expiry/loop.yaml: `cert-expiry` is older than"), "{before}");
    assert!(before.contains("\n    Run `loopbot init --upgrade --loop cert-expiry`."), "{before}");
    desk.run("init --upgrade").exits(0);
    assert!(!config_checks().contains("older"));
}
