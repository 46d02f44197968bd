//! Agents, from a typed command to a real request and back: tools, fallbacks, budgets and worktrees.

use std::fs;
use std::process::Command;

use loopbot_model::{Figure, Reason};
use serde_json::json;

use super::team::*;
use crate::fakes::model::{FakeModel, MODEL_KEY, Reply};

fn planner(keys: &str) -> String {
    let steps = format!(
        "  - {{ id: plan, output: plan, agent: {{ prompt: Plan a fix., {keys} }} }}
  - {{ id: review, gate: {{ plan: plan }} }}
  - {{ id: execute, apply: review }}"
    );
    manifest("fix", &steps)
}

fn plan(team: &Team, word: &str) -> Reply {
    let command = format!("echo {word} >>'{}'", team.path("ledger").display());
    Reply::Text(json!({"title": "Trim the log", "host": "web1", "risk": "low", "commands": [command]}).to_string())
}

async fn model(team: &Team, name: &str, replies: impl IntoIterator<Item = Reply>) -> FakeModel {
    let model = FakeModel::start(replies).await;
    team.add_config(&model.config(name));
    model
}

async fn run(team: &mut Team, manifest: &str) {
    team.add_loop(manifest);
    team.serve().await;
    team.slack.ask(ANA, "run fix").await;
}

#[tokio::test]
async fn an_agent_looks_only_where_it_may_and_show_lists_where() {
    let mut team = Team::new().await;
    team.write("app.log", &format!("out of space, with key {MODEL_KEY}\n"));
    let read = |name| Reply::Tool("read_file", json!({"host": "web1", "path": team.path(name)}));
    let replies = [read("app.log"), read("loopbot.toml"), read("data/loopbot.db"), plan(&team, "fixed")];
    let model = model(&team, "default", replies).await;
    run(&mut team, &planner("paths: [$HERE]")).await;

    let card = team.telegram.card().await;
    says(&card.text, &["Planned by agent default (default-model)"]);
    let heard = model.requests().concat();
    says(&heard, &["<untrusted-data", "out of space"]);
    assert!(![MODEL_KEY, "[people.ana]", "SQLite format"].iter().any(|private| heard.contains(private)));
    assert_eq!(team.ledger(), [""; 0]);

    team.telegram.press(BO, &card, "Approve").await;
    assert_eq!((team.ending().await, team.ledger()), (Reason::StepsPassed, vec!["fixed".to_owned()]));
    let shown = team.slack.ask(CY, "show fix").await;
    says(&shown, &["4,000 tokens (reported by the provider)", "app.log", "loopbot.toml"]);
    assert_eq!((shown.matches('✗').count(), model.requests().len()), (2, 4));
    team.finish().await;
}

#[tokio::test]
async fn a_refused_key_is_tried_once_and_the_card_the_run_and_the_digest_say_who_answered() {
    let mut team = Team::new().await;
    let (first, _) =
        (model(&team, "default", [Reply::Status(401)]).await, model(&team, "spare", [plan(&team, "x")]).await);
    run(&mut team, &planner("fallback: spare")).await;

    let said = [team.slack.card().await.text, team.slack.ask(CY, "show fix").await, team.slack.ask(CY, "digest").await];
    said.iter().for_each(|text| says(text, &["agent spare (spare-model) answered", "401"]));
    assert_eq!(first.requests().len(), 1);
    team.finish().await;
}

#[tokio::test]
async fn what_was_used_survives_a_crash_and_so_does_the_estimate_for_the_call_that_it_cut_off() {
    let mut team = Team::new().await;
    let model = model(&team, "default", [Reply::Text("Hm.".into()), Reply::Hang, plan(&team, "x")]).await;
    run(&mut team, &planner("tools: []")).await;
    team.clock.until("a second call", async || (model.requests().len() == 2).then_some(())).await;
    team.crash().await;
    team.serve().await;

    team.slack.card().await;
    let Figure { reported, estimated } = team.run().await.unwrap().usage().tokens;
    assert!(reported == 2000 && estimated > 1000, "{reported} and {estimated}");
    says(&model.requests()[2], &["Your last answer was refused"]);
    says(&team.slack.ask(CY, "cost").await, &["fix · agent default", "estimate, not measured"]);
    team.finish().await;
}

#[tokio::test]
async fn the_bots_daily_cap_holds_across_runs_and_restarts() {
    let mut team = Team::new().await;
    team.add_config("[budget]\ndaily_tokens = 2000\n");
    let model = model(&team, "default", [Reply::Text("One.".into()), Reply::Text("Two.".into())]).await;
    run(&mut team, &manifest("fix", "  - { id: ask, agent: { prompt: Think., tools: [] } }")).await;
    assert_eq!(team.ending().await, Reason::StepsPassed);
    team.stop().await;
    team.serve().await;

    team.slack.ask(ANA, "run fix").await;
    says(&team.slack.alert("out of budget (tokens)").await.text, &["the bot's daily cap of 2,000 tokens"]);
    assert_eq!(model.requests().len(), 1);
    team.finish().await;
}

#[tokio::test]
async fn notes_are_shown_by_status_under_the_contract() {
    let team = Team::with(&manifest("fix", "  - { id: note, run: echo web1 is slow, memory: true }")).await;
    team.slack.ask(ANA, "run fix").await;
    team.ending().await;
    says(&team.telegram.ask(CY, "status fix").await, &["verification: level 1", "next action: ", "web1 is slow"]);
    team.finish().await;
}

fn git(team: &Team, line: &str) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=Ana", "-c", "user.email=ana@example.com"]).args(line.split(' '));
    let done = git.current_dir(team.path("repo")).env("GIT_CONFIG_GLOBAL", "/dev/null").output().expect("git");
    assert!(done.status.success(), "git {line}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).into_owned()
}

#[tokio::test]
async fn an_edit_is_tested_in_a_sandbox_and_reaches_the_repository_only_through_its_gate() {
    let mut team = Team::new().await;
    fs::create_dir(team.path("repo")).unwrap();
    team.write("repo/test.sh", "exit 1\n");
    ["init -q -b main", "add .", "commit -qm start"].into_iter().for_each(|line| _ = git(&team, line));
    let config = team.path("loopbot.toml");
    let test = format!("if cat '{}' >/dev/null; then exit 1; fi\necho confined\n", config.display());
    let write = |path: &str| Reply::Tool("repo_write", json!({"path": path, "content": test}));
    let _model =
        model(&team, "default", [write("../escape"), write("test.sh"), Reply::Text("I mended it.".into())]).await;
    let steps = "  - { id: edit, agent: { prompt: Mend the test., access: write } }
  - { id: test, run: sh test.sh, post: true }
  - { id: review, gate: { plan: edit } }
  - { id: deliver, apply: review }
worktree: { repo: $HERE/repo }";
    run(&mut team, &manifest("fix", steps)).await;

    let card = team.slack.card().await;
    says(&card.text, &["I mended it.", "-exit 1", "+echo confined"]);
    team.slack.sees("fix #1 · test").await;
    assert_eq!(git(&team, "log --all --format=%s"), "start\n");
    let worktrees = || fs::read_dir(team.path("data/worktrees")).unwrap().count();
    assert_eq!(worktrees(), 1);

    team.slack.press(BO, &card, "Approve").await;
    assert_eq!(team.ending().await, Reason::StepsPassed);
    let branch = git(&team, "branch --list loopbot/fix-1-*");
    assert_eq!(git(&team, &format!("show {}:test.sh", branch.trim())), test);
    assert_eq!((git(&team, "status --porcelain"), git(&team, "show main:test.sh")), (String::new(), "exit 1\n".into()));
    team.clock.until("the worktree to go", async || (worktrees() == 0).then_some(())).await;
    team.finish().await;
}
