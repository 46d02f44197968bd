//! Slack from a network in which everything goes through a proxy.

use loopbot_model::Platform;

use crate::fakes::proxy::{FakeProxy, PASSWORD};
use crate::fakes::{FakeChat, SLACK_APP_TOKEN, SLACK_BOT_TOKEN, until};
use crate::terminal::desk::Desk;

/// The proxy lets the Web API through, and not yet the host of the socket.
async fn behind_a_proxy() -> (Desk, FakeChat, FakeProxy) {
    let mut desk = Desk::new();
    let slack = FakeChat::start(Platform::Slack).await;
    slack.go_by("wss.slack.test");
    let proxy = FakeProxy::start(&desk.path(""), slack.api_url().socket_addrs(|| None).expect("an address")[0]).await;
    proxy.allow("slack.test");
    desk.configure("channel = 'ops'\n[slack]\napi_url = 'https://slack.test/api'\n[channels.ops]\nslack = 'C0OPS'");
    desk.write("loopbot.toml", &desk.read("loopbot.toml").replace("[people.ana]", "[people.ana]\nslack = 'U0ANA'"));
    desk.env = vec![
        ("SLACK_BOT_TOKEN", SLACK_BOT_TOKEN.into()),
        ("SLACK_APP_TOKEN", SLACK_APP_TOKEN.into()),
        ("SSL_CERT_FILE", desk.path("proxy.pem").display().to_string()),
        ("HTTPS_PROXY", proxy.url(PASSWORD)),
    ];
    (desk, slack, proxy)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn calls_files_and_the_socket_all_go_through_it() {
    let (desk, slack, proxy) = behind_a_proxy().await;
    desk.add_plan("trim", "low", &["true", "pwd"]);
    let service = desk.start("serve");
    service.says("wss.slack.test cannot be reached: the proxy at 127.0.0.1 failed").await;
    proxy.allow("wss.slack.test");
    slack.command("U0ANA", "C0OPS", "run trim").await;
    slack.press("U0ANA", &until("a card", || slack.with_button("Approve").pop()).await, "Approve").await;
    until("the report", || slack.messages().into_iter().find(|seen| seen.is_file)).await;
    assert!(!service.log().contains(PASSWORD) && !service.log().contains("fake-ticket"));
    assert_eq!(slack.faults(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn doctor_takes_the_same_route_and_says_what_is_blocked() {
    let (mut desk, slack, proxy) = behind_a_proxy().await;
    desk.run("doctor --send-card").exits(1).with("a test card is in C0OPS").with("wss.slack.test cannot be reached");
    proxy.allow("wss.slack.test");
    desk.run("doctor --send-card").exits(0);
    assert_eq!(slack.sockets(), 0);

    desk.env.push(("HTTPS_PROXY", proxy.url("made-up-wrong")));
    let said = desk.run("doctor").exits(1).with("proxy authorization required").with("HTTPS_PROXY");
    assert!(!said.stdout.contains("made-up-wrong"));
}
