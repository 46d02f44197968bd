//! `loopbot init`. The loops themselves are run by `tests/library`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::desk::Desk;

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests");

/// Every loop in the repository's `manifests`.
fn shipped() -> Vec<String> {
    let found = loopbot_manifest::find(Path::new(MANIFESTS)).expect("the manifests");
    assert!(found.len() >= 9, "{found:?}");
    found.into_iter().map(|found| found.name.to_string()).collect()
}

fn lacks(desk: &Desk, name: &str) -> String {
    desk.json(&format!("init --loop {name}"))["loops"][0]["lacks"].to_string()
}

fn files_in(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).expect("a folder").map(|entry| entry.expect("an entry"));
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).expect("a file"))).collect()
}

/// A desk with the first version of `cert-expiry` that the library had.
pub fn with_an_old_loop() -> Desk {
    let desk = Desk::new();
    desk.write("manifests/cert-expiry/loop.yaml", include_str!("old-cert-expiry/loop.yaml"));
    desk.write("manifests/cert-expiry/inspect.sh", include_str!("old-cert-expiry/inspect.sh"));
    desk.write("manifests/cert-expiry/plan.sh", include_str!("old-cert-expiry/plan.sh"));
    desk
}

#[test]
fn an_empty_folder_gets_as_far_as_an_approved_plan() {
    let desk = Desk::empty();
    desk.run("init").exits(0).with("Wrote loopbot.toml").with("    loopbot run hello\n").with("https://api.slack.com/");
    desk.run("check").exits(0).with("No mistakes.");
    desk.answer("run hello", "approve\n").exits(0);
    assert_eq!(desk.ending(), "verified-complete plan_verified");
}

#[test]
fn every_shipped_loop_is_copied_whole_and_passes_check() {
    for name in shipped() {
        let desk = Desk::empty();
        desk.run(&format!("init --loop {name}")).exits(0).with(&format!("loopbot run {name}"));
        let checked = desk.json("check");
        // The starter config has one person, and one-off takes two.
        let warnings = checked["problems"].as_array().unwrap().len();
        assert_eq!((&checked["loops"], warnings), (&json!([name]), usize::from(name == "one-off")), "{checked}");
        let source = Path::new(MANIFESTS).join(&name);
        if source.is_dir() {
            assert_eq!(files_in(&desk.path(&format!("manifests/{name}"))), files_in(&source));
        }
    }
}

#[test]
fn the_whole_library_suits_a_config_with_chats_and_no_agent() {
    let desk = Desk::empty();
    let config = "manifests = 'loops'\n[slack]\n[channels.ops]\nslack = 'C0123456789'\n\
                  [people.ana]\nslack = 'U0123456789'\n[hosts.here]\nlocal = true\ngroups = ['fleet']\n\
                  [defaults]\nchannel = 'ops'\napprovers = ['ana']\n";
    desk.write("loopbot.toml", config);
    let all: String = shipped().iter().map(|name| format!(" --loop {name}")).collect();
    desk.run(&format!("init{all}{all}")).exits(0).with("Kept loopbot.toml").with("Wrote loops/hello.yaml");
    assert_eq!(desk.json("check")["loops"], json!(shipped()));
    assert_eq!(desk.read("loopbot.toml"), config);
}

#[test]
fn the_starter_configs_commented_lines_are_right_too() {
    let desk = Desk::empty();
    desk.run("init").exits(0);
    let config = desk.read("loopbot.toml");
    let is_a_setting = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let lines: Vec<_> =
        config.lines().map(|line| line.strip_prefix("# ").filter(is_a_setting).unwrap_or(line)).collect();
    assert!(lines.iter().any(|line| line.starts_with("[telegram]")));
    desk.write("loopbot.toml", &lines.join("\n"));
    desk.run("check").exits(0).with("No mistakes.");
}

#[test]
fn nothing_is_overwritten() {
    let desk = Desk::new();
    desk.write("manifests/commit-digest/loop.yaml", "mine");
    desk.write("manifests/cert-expiry.yml", "mine");
    desk.write("manifests/fix-tests/test.sh", "mine");
    let done = desk.json("init --loop commit-digest --loop cert-expiry --loop backup-verify");
    let written: Value = done["loops"].as_array().unwrap().iter().map(|each| each["written"].clone()).collect();
    assert_eq!((written, &done["config"]["written"]), (json!([false, false, true]), &json!(false)));
    desk.run("init --loop fix-tests").exits(1).with("manifests/fix-tests is in the way");

    assert!(!desk.path("manifests/cert-expiry").exists());
    assert_eq!(desk.read("manifests/cert-expiry.yml"), "mine");
    for (folder, file) in [("commit-digest", "loop.yaml"), ("fix-tests", "test.sh")] {
        assert_eq!(files_in(&desk.path(&format!("manifests/{folder}"))), [(file.into(), b"mine".into())].into());
    }
}

#[test]
fn an_unknown_name_lists_the_library_and_writes_nothing() {
    let desk = Desk::empty();
    let said = desk.run("init --loop hello --loop cert-expiri").exits(1).with("Did you mean `cert-expiry`?");
    shipped().iter().fold(said, |said, name| said.with(&format!("  {name} ")));
    desk.run("init --loop ../hello").exits(1).with("no loop `../hello`");
    assert!(!desk.path("loopbot.toml").exists() && !desk.path("manifests").exists());
}

#[test]
fn a_broken_config_is_named_and_left_alone() {
    let desk = Desk::empty();
    desk.write("loopbot.toml", "manifest = 'loops'\n");
    desk.run("init").exits(1).with("loopbot.toml:1").with("No loop was copied.");
    assert!(!desk.path("manifests").exists());
}

#[test]
fn what_the_config_lacks_is_named_until_it_is_there() {
    let mut desk = Desk::empty();
    desk.write("loopbot.toml", "");
    let said = desk.run("init --loop cert-expiry").exits(0);
    said.with("To do: ").with("`here`").with("no approvers").with("`os_user = ");

    assert!(lacks(&desk, "fix-tests").contains("Add `[agents.default]`"));
    desk.configure(
        "[agents.default]\nkind = 'openai'\nmodel = 'm'\nbase_url = 'http://127.0.0.1:1/v1'\napi_key_env = 'KEY'",
    );
    assert!(lacks(&desk, "fix-tests").contains("Set KEY to"));
    let webhook = lacks(&desk, "alert-triage");
    assert!(webhook.contains("`[http]`") && webhook.contains("ALERTS_TOKEN"), "{webhook}");

    desk.configure("[http]\nlisten = '127.0.0.1:8080'");
    desk.env = vec![("KEY", "made-up".into()), ("ALERTS_TOKEN_FILE", "token".into())];
    assert!(!lacks(&desk, "fix-tests").contains("agent") && !lacks(&desk, "alert-triage").contains("webhook"));
}

#[test]
fn a_config_elsewhere_takes_its_loops_with_it() {
    let desk = Desk::empty();
    let next = &desk.json("init --config etc/bot.toml")["next"];
    assert_eq!(*next, json!(["loopbot --config etc/bot.toml check", "loopbot --config etc/bot.toml run hello"]));
    assert!(desk.path("etc/manifests/hello.yaml").exists());
    desk.run("--config etc/bot.toml check").exits(0).with("ok: hello");
}

#[test]
fn the_slack_link_carries_the_apps_manifest() {
    let link = url::Url::parse(Desk::empty().json("init")["slack_app_url"].as_str().unwrap()).unwrap();
    assert!(
        link.as_str().starts_with("https://api.slack.com/apps?new_app=1&manifest_yaml=display_information%3A%0A%20")
    );
    let (_, carried) = link.query_pairs().last().unwrap();
    let read = |yaml: &str| serde_saphyr::from_str::<Value>(yaml).unwrap();
    assert_eq!(read(&carried), read(include_str!("../../deploy/slack-app-manifest.yaml")));
}

#[test]
fn an_old_copy_is_warned_of_until_it_is_upgraded() {
    let desk = with_an_old_loop();
    let message = "`cert-expiry` is older than";
    let command = "Run `loopbot init --upgrade --loop cert-expiry`.";
    for line in ["check", "check manifests/cert-expiry", "check ./manifests/cert-expiry/loop.yaml"] {
        desk.run(line).exits(0).with(message).with(command).with("No errors, 1 warning.");
    }
    desk.run("check manifests/hello.yaml").exits(0).with("No mistakes.");
    desk.run("init --loop cert-expiry").exits(0).with(command);
    let checked = desk.json("check");
    assert_eq!((&checked["ok"], &checked["problems"][0]["severity"]), (&json!(true), &json!("warning")));
    assert!(checked["problems"][0]["help"].as_str().unwrap().starts_with(command));

    let said =
        desk.run("init --upgrade").exits(0).with("cert-expiry: upgraded").with("Added manifests/hello.tests.yaml");
    said.with("Removed manifests/cert-expiry/plan.sh").with("Added manifests/loop.schema.json");
    assert_eq!(files_in(&desk.path("manifests/cert-expiry")), files_in(&Path::new(MANIFESTS).join("cert-expiry")));
    desk.run("check").exits(0).with("No mistakes.");
    assert_eq!(desk.run("init --upgrade").exits(0).stdout, "cert-expiry: up to date\nhello: up to date\n");
}

#[test]
fn an_upgrade_keeps_an_edited_file_and_shows_its_diff() {
    let desk = with_an_old_loop();
    let edited = desk.read("manifests/cert-expiry/loop.yaml").replace("0 8 * * *", "0 6 * * *");
    desk.write("manifests/cert-expiry/loop.yaml", &edited);
    let done = desk.json("init --upgrade --loop cert-expiry");
    let [upgraded] = done["loops"].as_array().unwrap().as_slice() else { panic!("only one loop was named: {done}") };
    assert_eq!((&done["ok"], &upgraded["state"]), (&json!(true), &json!("needs_merge")));
    let file = |name: &str| {
        let path = format!("manifests/cert-expiry/{name}");
        upgraded["files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap()
    };
    assert_eq!((&file("inspect.sh")["action"], &file("loop.yaml")["action"]), (&json!("replaced"), &json!("kept")));
    assert_eq!(file("plan.sh")["action"], "kept", "the edited manifest still needs it");
    let diff = file("loop.yaml")["diff"].as_str().unwrap();
    assert!(diff.starts_with("--- manifests/cert-expiry/loop.yaml\n+++ "), "{diff}");
    assert!(diff.contains("\n-schedule: \"0 6 * * *\"\n") && diff.contains("\n+schedule: \"0 8 * * *\"\n"), "{diff}");
    desk.run("init --upgrade").exits(0).with("has edited files to merge by hand").with(diff);
    assert_eq!(desk.read("manifests/cert-expiry/loop.yaml"), edited);

    let merged = include_str!("../../manifests/cert-expiry/loop.yaml").replace("0 8 * * *", "0 6 * * *");
    desk.write("manifests/cert-expiry/loop.yaml", &merged);
    let said = desk.run("init --upgrade").exits(0).with("Removed manifests/cert-expiry/plan.sh");
    said.with("\n-schedule: \"0 6 * * *\"\n").with("keep your own settings");
    assert_eq!(desk.read("manifests/cert-expiry/loop.yaml"), merged);
}

#[test]
fn an_edited_manifest_is_known_to_be_old_by_its_revision() {
    let desk = Desk::new();
    let hello = desk.read("manifests/hello.yaml");
    desk.write("manifests/hello.yaml", &format!("{hello}# Our note.\n"));
    desk.run("check").exits(0).with("No mistakes.");
    desk.write("manifests/hello.yaml", &format!("# Library revision: 0\n{hello}"));
    desk.run("check").exits(0).with("`hello` is older than").with("it is at revision 0");
    desk.write("manifests/hello.yaml", &format!("# Library revision: two\n{hello}"));
    let cause = "`# Library revision: two` does not give a whole number";
    let fix = "Write it like";
    desk.run("check").exits(0).with(cause).with(fix);
    desk.run("init --upgrade").exits(1).with(cause).with(fix);
}

#[test]
fn your_own_loop_with_a_library_name_is_neither_warned_of_nor_upgraded() {
    let desk = Desk::new();
    desk.add_loop("cert-expiry", json!([{"id": "mine", "run": "true"}]));
    let own = desk.read("manifests/cert-expiry.yaml");
    desk.run("check").exits(0).with("No mistakes.");
    assert!(!desk.run("init --upgrade").exits(0).stdout.contains("cert-expiry"));
    desk.run("init --upgrade --loop cert-expiry").exits(1).with("it is your own loop");
    assert_eq!(desk.read("manifests/cert-expiry.yaml"), own);
    assert!(!desk.path("manifests/cert-expiry").exists());
}

#[test]
fn an_upgrade_writes_no_config_and_installs_no_loop() {
    let empty = Desk::empty();
    empty.run("init --upgrade").exits(1).with("there is no loopbot.toml");
    assert!(!empty.path("loopbot.toml").exists() && !empty.path("manifests").exists());

    let desk = with_an_old_loop();
    desk.run("init --upgrade --loop cert-expiri").exits(1).with("Did you mean `cert-expiry`?");
    let said = desk.run("init --upgrade --loop alerts --loop cert-expiry").exits(1);
    said.with("it is not installed. Run `loopbot init --loop alerts`.").with("cert-expiry: upgraded");
    assert!(!desk.path("manifests/alerts.yaml").exists());
}

#[test]
fn the_upgrade_command_names_its_config_and_the_upgrade_says_what_that_lacks() {
    let desk = with_an_old_loop();
    desk.write("bot.toml", "");
    desk.run("check --config bot.toml").exits(1).with("`loopbot --config bot.toml init --upgrade --loop cert-expiry`");
    let to_do = desk.json("--config bot.toml init --upgrade --loop cert-expiry")["loops"][0]["to_do"].to_string();
    assert!(to_do.contains("`here`"), "{to_do}");
}
