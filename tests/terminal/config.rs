use super::desk::Desk;

#[test]
fn every_mistake_in_a_config_is_found_in_one_pass() {
    let desk = Desk::empty();
    desk.write("loopbot.toml", include_str!("mistakes.toml"));
    let said = desk.run("check").exits(1);
    assert!(!said.stdout.contains("xoxb-"), "a token is not repeated");
    insta::assert_snapshot!(said.stdout);
    desk.run("list").exits(1).with("error: loopbot.toml:1: unknown key `datadir`. Did you mean `data_dir`?");
}

#[test]
fn the_example_config_fits_the_shipped_loops() {
    let desk = Desk::empty();
    let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests");
    std::os::unix::fs::symlink(shipped, desk.path("manifests")).unwrap();
    // As an editor on Windows saves it.
    desk.write("loopbot.toml", &format!("\u{feff}{}", include_str!("../../deploy/loopbot.toml").replace('\n', "\r\n")));
    desk.run("check").exits(0).with("ok: hello").with("ok: host-health").with("No mistakes.");
}

#[test]
fn paths_are_relative_to_the_config_wherever_it_is_named() {
    let (desk, mut elsewhere) = (Desk::new(), Desk::empty());
    elsewhere.run("list").exits(1).with("there is no loopbot.toml in this folder");
    elsewhere.run("list --config nope.toml").exits(1).with("cannot read the config nope.toml");
    elsewhere.env.push(("LOOPBOT_CONFIG", desk.path("loopbot.toml").display().to_string()));
    elsewhere.run("list").exits(0).with("hello");
    assert!(desk.path("data/loopbot.db").exists() && !elsewhere.path("data").exists());
}

#[test]
fn a_loop_runs_only_under_the_name_of_its_file() {
    let desk = Desk::new();
    desk.write("manifests/copy.yaml", &desk.read("manifests/hello.yaml"));
    desk.run("check").exits(1).with("the loop is named `hello`, but its file is named `copy`");
    desk.run("run copy").exits(1).with("copy cannot run");
    desk.answer("run hello", "approve\n").exits(0);
}

#[test]
fn wrong_usage_exits_with_2_and_a_refusal_with_1() {
    let desk = Desk::new();
    desk.run("aprove k3f9x").exits(2).with("approve");
    desk.run("push-back k3f9x").exits(2).with("push-back GATE NOTES");
    desk.run("run helo").exits(1).with("Did you mean `hello`?");
    desk.run("approve k3f9x").exits(1).with("There is no gate `k3f9x`");
}

#[test]
fn a_user_group_passes_the_check_with_no_token_and_a_wrong_one_does_not() {
    let desk = Desk::new();
    desk.configure("[slack]\napi_url = 'http://127.0.0.1:9/api'\n[roles.sre]\nslack_group = 'S0123'");
    for approvers in ["sre", "S0456"] {
        let gate = serde_json::json!({ "prompt": "Go?", "approvers": [approvers], "quorum": 3 });
        desk.add_loop("ask", serde_json::json!([{ "id": "ask", "gate": gate }]));
        desk.run("check").exits(0).with("ok: ask");
    }
    desk.configure("[roles.admin]\nslack_group = '@sre'");
    desk.run("check").exits(1).with("`admin` cannot come from a user group").with("takes an id, not a name");
}

#[test]
fn a_chat_that_calls_the_bot_needs_a_port_an_address_and_its_secret() {
    let desk = Desk::new();
    let good = desk.read("loopbot.toml");
    desk.configure("[slack]\nmode = 'http'\n[telegram]\nwebhook_url = 'http://bot.example/chat/telegram'");
    desk.run("check").exits(1).with("Slack has no port to call the bot on").with("Telegram cannot call this address");

    let over_http = "[slack]\nmode = 'http'\napi_url = 'http://127.0.0.1:9/api'\n[http]\nlisten = '127.0.0.1:0'\n";
    desk.write("loopbot.toml", &(good + over_http));
    let said = desk.run("serve").exits(1);
    assert!(said.stderr.contains("set SLACK_SIGNING_SECRET") && !said.stderr.contains("SLACK_APP_TOKEN"), "{said:?}");
}

#[test]
fn mistakes_in_the_keys_for_several_machines_are_named_and_show_no_password() {
    let mistakes = [
        ("database = 'mysql://bot:hunter2@db/bot'", "`database` on line 1 is not the address of a PostgreSQL database"),
        ("queues.dc2.hosts = ['here']", "there is no Temporal server for this queue"),
        ("queues.dc2.hosts = ['hear']", "Did you mean `here`?"),
        ("queues.loopbot-closed.hosts = ['here']", "cannot be a queue's name"),
        ("queues = { one.hosts = ['here'], two.hosts = ['here'] }", "here already has the queue one"),
        ("temporal.address = 'localhost:7233'", "this is not an address"),
        ("temporal = { address = 'http://a:7233', ca_file = 'ca.pem' }", "`ca_file` is for TLS"),
        ("database = 'postgres:///bot'\ntelegram.webhook_url = 'https://a.example'", "cannot share Telegram's webhook"),
    ];
    for (keys, words) in mistakes {
        let desk = Desk::new();
        desk.write("loopbot.toml", &format!("{keys}\n{}", desk.read("loopbot.toml")));
        let said = desk.run("list").exits(1).with(words);
        assert!(!said.stderr.contains("hunter2"), "{}", said.stderr);
    }
}

#[test]
fn a_database_that_is_not_there_is_named_and_sqlite_does_not_stand_in() {
    let (desk, closed) = (Desk::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    desk.write(
        "loopbot.toml",
        &format!("database = 'postgres://bot:hunter2@{closed}/bot'\n{}", desk.read("loopbot.toml")),
    );
    for verb in ["serve", "run hello", "audit", "doctor"] {
        let said = desk.run(verb).exits(1).with("cannot connect to the database").with("Check `database`");
        assert!(!format!("{said:?}").contains("hunter2") && !desk.path("data/loopbot.db").exists());
    }
}
