//! `loopbot serve`, as a process.

mod failing_closed;

use loopbot_model::Platform;
use nix::sys::signal::Signal;

use super::desk::Desk;
use crate::fakes::{FakeChat, TELEGRAM_BOT_TOKEN, until};

#[tokio::test]
async fn sigterm_lets_a_command_finish_and_the_next_start_goes_on_from_there() {
    let desk = Desk::new();
    let first = "echo began >> ~/ledger; until [ -e ~/go ] || [ ! -d ~ ]; do sleep .1; done; echo ended >> ~/ledger";
    desk.add_plan("trim", "low", &[first, "echo second >> ~/ledger"]);
    let service = desk.start("serve");
    service.says("serving").await;
    desk.run("serve").exits(1).with("another `loopbot serve` is already using");

    let id = desk.run("run trim --detach").exits(0).stdout;
    assert_eq!(desk.json("runs")[0]["id"], id.trim());
    desk.run(&format!("approve {}", until("a gate", || desk.open_gate()).await)).exits(0);
    until("the command", || (desk.read("ledger") == "began\n").then_some(())).await;
    service.signal(Signal::SIGTERM);
    service.says("stopping").await;
    desk.write("go", "");
    service.wait().exits(0);
    assert_eq!(desk.read("ledger"), "began\nended\n");

    let _service = desk.start("serve");
    until("the run to end", || (desk.ending() == "completed steps_passed").then_some(())).await;
    assert_eq!(desk.read("ledger"), "began\nended\nsecond\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn serve_names_a_token_that_is_missing_or_refused_and_takes_one_from_a_file() {
    let mut desk = Desk::new();
    let telegram = FakeChat::start(Platform::Telegram).await;
    desk.configure(&format!("[telegram]\napi_url = '{}'", telegram.api_url()));
    desk.run("serve").exits(1).with("set TELEGRAM_BOT_TOKEN");

    desk.env.extend([("TELEGRAM_BOT_TOKEN_FILE", "token".into()), ("RUST_LOG", "trace".into())]);
    desk.write("token", "7000000001:a-wrong-token\n");
    let refused = desk.run("serve").exits(1).with("Telegram refused TELEGRAM_BOT_TOKEN");
    assert!(!refused.stderr.contains("a-wrong-token"));

    desk.write("token", &format!("{TELEGRAM_BOT_TOKEN}\n"));
    let service = desk.start("serve");
    telegram.connected().await;
    service.signal(Signal::SIGTERM);
    assert!(!service.wait().exits(0).stderr.contains("fake-telegram-token"));
}
