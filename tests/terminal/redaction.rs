//! Passwords that nobody has named: hidden wherever text is shown, while what people approve or type stays exact.

use serde_json::json;

use super::desk::Desk;

fn add_reviewed_plan(desk: &Desk, command: &str) {
    desk.add_plan("fix", "low", &[command]);
    desk.add_loop(
        "fix",
        json!([
            {"id": "plan", "run": r#"echo "${LOOP_FEEDBACK-}" >> ~/notes; cat ~/fix.json"#, "output": "plan"},
            {"id": "review", "gate": {"plan": "plan", "push_back": "plan"}},
            {"id": "execute", "apply": "review"},
        ]),
    );
}

#[test]
fn a_finding_is_redacted_wherever_it_is_shown() {
    let desk = Desk::new();
    // Long enough for each list to cut it before its `@`.
    let url = format!("pg://app:{}@db", "made-up-".repeat(50));
    let finding = json!({"key": url, "severity": "high", "title": url, "detail": url, "members": [url]});
    desk.write("found", &json!({"findings": [finding]}).to_string());
    let params = format!("params: {{ dsn: {{ type: string, default: '{url}' }} }}");
    let steps = "steps: [{ id: inspect, run: cat ~/found, output: findings }]";
    desk.write("manifests/scan.yaml", &format!("version: 1\nname: scan\nobjective: Done.\n{params}\n{steps}"));
    let mut all = vec![desk.run("run scan"), desk.run("audit").exits(0)];
    for look in ["findings", "digest", "show scan", "status scan", "health"] {
        all.extend([look.to_owned(), format!("{look} --json")].map(|line| desk.run(&line)));
    }
    let all: String = all.into_iter().map(|said| said.stdout + &said.stderr).collect();
    assert!(!all.contains("made-up"), "{all}");
    assert_eq!(desk.json("findings")[0]["members"], json!(["pg://app:[secret]@db"]));
    assert_eq!(desk.json("show scan")["params"]["dsn"], "pg://app:[secret]@db");
}

#[test]
fn a_command_that_only_names_a_secret_is_shown_as_it_will_run() {
    let desk = Desk::new();
    let command = "echo --set auth.existingSecret=pg-auth";
    add_reviewed_plan(&desk, command);
    desk.run("run fix").with(command);
    assert_eq!(desk.json("pending")[0]["plan"]["commands"][0], command);
    assert_eq!(desk.json("show fix")["gates"][0]["plan"]["commands"][0], command);
}

#[test]
fn notes_reach_their_step_unchanged_or_are_refused() {
    let desk = Desk::new();
    add_reviewed_plan(&desk, "true");
    desk.run("run fix");
    let gate = desk.open_gate().unwrap();
    desk.run(&format!("push-back {gate} use DB_PASSWORD=swordfish")).exits(1).with("Your notes hold a secret");
    let notes = "use sort_key=created_at and tls_secret=shop-tls";
    desk.run(&format!("push-back {gate} {notes}")).exits(0);
    assert_eq!(desk.read("notes").trim(), notes);
    desk.run("show fix").with("use sort_key=created_at and tls_secret=[secret]");
}

#[test]
fn an_artifact_that_is_refused_names_the_line() {
    let desk = Desk::new();
    desk.write("draft", "feat: add --token option to the CLI\nDB_PASSWORD=swordfish\n");
    desk.add_loop(
        "notes",
        json!([
            {"id": "write", "run": r#"cp ~/draft "$LOOP_RUN_DIR/notes.md""#},
            {"id": "review", "gate": {"prompt": "Publish?", "artifacts": ["notes.md"]}},
        ]),
    );
    desk.run("run notes").exits(1).with("its artifact `notes.md` holds a secret on line 2");
}
