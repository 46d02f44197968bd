//! Steps' secrets, from the bot's environment to the step and to nowhere else.

use serde_json::json;

use super::desk::Desk;

const VALUE: &str = "correct horse battery";

fn everything_in(folder: &std::path::Path) -> String {
    let read = |entry: std::fs::DirEntry| match entry.path() {
        path if path.is_dir() => everything_in(&path),
        path => String::from_utf8_lossy(&std::fs::read(path).expect("a readable file")).into_owned(),
    };
    std::fs::read_dir(folder).expect("a folder").flatten().map(read).collect()
}

#[test]
fn a_plan_uses_a_secret_by_name_and_no_value_or_token_is_shown_or_stored() {
    let mut desk = Desk::new();
    let token = format!("ghp_{}", "k".repeat(36));
    desk.write("password", &format!("{VALUE}\n"));
    desk.write("token", &token);
    desk.env.push(("DB_PASSWORD_FILE", desk.path("password").display().to_string()));
    desk.add_plan("fix", "low", &[r#"echo "$DB_PASSWORD" | tee ~/got"#]);
    desk.add_loop(
        "fix",
        json!([
            {"id": "look", "run": "test -z \"$DB_PASSWORD\" && cat ~/password ~/token", "post": true},
            {"id": "plan", "run": "cat ~/fix.json", "output": "plan"},
            {"id": "review", "gate": {"plan": "plan"}},
            {"id": "execute", "apply": "review", "secrets": ["DB_PASSWORD"]},
        ]),
    );
    let said = desk.answer("run fix", &format!("push-back not {VALUE}\napprove\n")).exits(0);
    let said = said.with("given these secrets: DB_PASSWORD").with("not [secret]");
    assert_eq!(desk.read("got").trim(), VALUE);
    let all = said.stdout + &said.stderr + &everything_in(&desk.path("data"));
    assert!(!all.contains(VALUE) && !all.contains(&token), "{}", &all[..all.floor_char_boundary(3000)]);
}

#[test]
fn a_webhooks_token_is_masked_in_what_its_loop_prints() {
    let mut desk = Desk::new();
    desk.env.push(("HOOK_TOKEN", "made-up-hook-token".into()));
    desk.write("found", "made-up-hook-token");
    let top = "version: 1\nname: leak\nobjective: Done.\nwebhook: { token_env: HOOK_TOKEN }\nintake: none\n";
    desk.write("manifests/leak.yaml", &format!("{top}steps: [{{ id: show, run: cat ~/found }}]"));
    desk.run("run leak").exits(0);
    let log = desk.json("logs leak")[0]["path"].as_str().unwrap().to_owned();
    assert_eq!(std::fs::read_to_string(log).unwrap(), "[secret]");
}

#[test]
fn a_later_step_gets_the_true_bytes_or_fails() {
    let mut desk = Desk::new();
    desk.env.push(("PGPASSWORD", "shop2026".into()));
    let reads = [
        (json!({"run": "cat ~/source"}), "steps.first.stdout"),
        (json!({"run": r#"printf '{"code": "%s"}' "$(cat ~/source)""#, "output": "json"}), "steps.first.output.code"),
        (
            json!({"run": r#"echo "code=$(cat ~/source)" >"$LOOP_OUTPUT""#, "outputs": ["code"]}),
            "steps.first.output.code",
        ),
    ];
    for (mut first, name) in reads {
        (first["id"], first["secrets"]) = (json!("first"), json!(["PGPASSWORD"]));
        let second =
            json!({"id": "second", "run": r#"echo "$DATA" >~/got"#, "env": {"DATA": format!("{{{{ {name} }}}}")}});
        desk.add_loop("pass-on", json!([first, second]));
        desk.write("source", "pg://app:hunter2@db");
        desk.run("run pass-on").exits(0);
        desk.write("source", "workshop2026");
        desk.run("run pass-on").exits(1).with(&format!("`{name}` holds a secret"));
        assert_eq!(desk.read("got"), "pg://app:hunter2@db\n");
    }
    assert!(!everything_in(&desk.path("data")).contains("shop2026"));
}

#[test]
fn a_terminal_masks_the_secrets_of_other_loops_in_any_spelling() {
    let mut desk = Desk::new();
    desk.env.push(("API_PASS", VALUE.into()));
    desk.write("found", VALUE);
    desk.add_loop("other", json!([{"id": "call", "run": "true", "secrets": ["API_PASS"]}]));
    desk.add_loop("leak", json!([{"id": "show", "run": "base64 <~/found; sed 's/ /%20/g' ~/found"}]));
    desk.run("run leak").exits(0);
    assert_eq!(desk.json("logs leak")[0]["text"].as_str().unwrap().trim(), "[secret]\n[secret]");
}

#[test]
fn a_password_that_nobody_has_named_is_shown_nowhere() {
    let desk = Desk::new();
    desk.write("said", "cannot connect to pg://app:made-up-1@db with DB_PASSWORD=made-up-2\n");
    desk.add_loop(
        "sync",
        json!([
            {"id": "look", "run": "cat ~/said", "post": true, "memory": true},
            {"id": "review", "gate": {"prompt": "Go on after {{ steps.look.stdout }}"}},
            {"id": "fail", "run": "cat ~/said; exit 1"},
        ]),
    );
    let mut all = vec![desk.answer("run sync", "approve\n").exits(1)];
    all.extend(["logs sync", "show sync --json", "status sync", "status --json"].map(|line| desk.run(line).exits(0)));
    let all: String = all.into_iter().map(|said| said.stdout + &said.stderr).collect();
    let all = all + &everything_in(&desk.path("data/.loops")) + &everything_in(&desk.path("data/runs"));
    assert!(all.contains("pg://app:[secret]@db") && !all.contains("made-up"), "{all}");
}

#[test]
fn a_step_that_prints_the_config_does_not_show_an_address_that_is_a_key() {
    let desk = Desk::new();
    desk.configure(
        "escalate_to = [{ webhook = 'http://127.0.0.1:9/?k=made-up' }, { webhook = 'http://127.0.0.1:9/alerts' }]
        [pulse]\nurl = 'http://127.0.0.1:9/made-up-0f3c-4b1e-9a77-52d0'
        [roles.primary]\ncalendar = 'http://127.0.0.1:9/made-up.ics'",
    );
    desk.add_loop("show", json!([{"id": "print", "run": "cat ~/loopbot.toml"}]));
    desk.run("run show").exits(0);
    let said = desk.run("logs show").exits(0).with("calendar = '[secret]'").with("http://127.0.0.1:9/alerts");
    assert!(!said.stdout.contains("made-up"), "{said:?}");
}

#[test]
fn nor_does_it_show_one_that_was_added_after_loopbot_had_started() {
    let desk = Desk::new();
    desk.write("more.toml", "[pulse]\nurl = 'http://127.0.0.1:9/?k=made-up'\n");
    desk.add_loop(
        "show",
        json!([
            {"id": "edit", "run": "cat ~/more.toml >>~/loopbot.toml"},
            {"id": "print", "needs": ["edit"], "run": "cat ~/loopbot.toml"},
        ]),
    );
    desk.run("run show").exits(0);
    let logs = everything_in(&desk.path("data/runs"));
    assert!(logs.contains("url = '[secret]'") && !logs.contains("made-up"), "{logs}");
}

#[test]
fn a_password_typed_as_a_param_is_refused() {
    let desk = Desk::new();
    let params = "params: { url: { type: string, default: '' }, password: { type: string, default: '' } }";
    desk.write(
        "manifests/sync.yaml",
        &format!("version: 1\nname: sync\nobjective: Done.\n{params}\nsteps: [{{ id: a, run: 'true' }}]"),
    );
    for param in ["url=pg://app:swordfish@db", "password=swordfish"] {
        desk.run(&format!("run sync {param}")).exits(1).with("A param holds a secret");
    }
    desk.run("run sync url=pg://app@db").exits(0);
    assert!(!everything_in(&desk.path("data")).contains("swordfish"));
}
