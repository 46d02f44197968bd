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
    let (mut desk, token) = (Desk::new(), format!("ghp_{}", "k".repeat(36)));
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
