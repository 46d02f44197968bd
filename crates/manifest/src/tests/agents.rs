//! Agent steps, their files, and the contract.

use loopbot_model::Platform;

use super::*;

pub(super) const EVERY_KEY: &str = include_str!("every-agent-key.yaml");

fn with_prompt(prompt: &str) -> Result<Checked, Vec<Problem>> {
    let scratch = Scratch::new();
    for (name, text) in [("x.yaml", EVERY_KEY), ("survey.md", prompt), ("skill.md", "Logs rotate at {{ noon }}.")] {
        scratch.write(name, text);
    }
    scratch.load("x.yaml")
}

#[test]
fn every_key_reaches_the_loop_and_its_contract() {
    let Checked { snapshot, warnings } = with_prompt("What ails {{ host.name }}?").unwrap();
    assert_eq!((warnings, snapshot.files.len()), (Vec::new(), 3));
    let mut manifest = snapshot.manifest;
    manifest.worktree.as_mut().unwrap().repo = "/srv/app".into();
    let contract = manifest.contract(Some(&config())).map(|(field, answer)| format!("{field}: {answer}\n"));
    insta::assert_snapshot!(contract.concat() + &serde_json::to_string_pretty(&manifest).unwrap());
}

#[test]
fn a_prompt_file_is_checked_like_a_prompt() {
    for (prompt, mistake) in
        [("{{ params.nope }}", "no param `nope`"), ("{{ oops", "not a valid template"), ("\n", "is empty")]
    {
        assert!(said(&with_prompt(prompt).unwrap_err()).contains(mistake), "{prompt}");
    }
}

#[test]
fn a_change_to_any_file_is_another_version() {
    let version = |prompt| with_prompt(prompt).unwrap().snapshot.manifest.sha256;
    assert!(version("Why?") == version("Why?") && version("Why?") != version("Why not?"));
}

#[test]
fn a_loop_that_runs_unasked_must_have_somewhere_to_escalate() {
    let scratch = Scratch::new();
    let chatty = Config { platforms: [Platform::Slack].into(), ..config() };
    let text = format!("{HEAD}schedule: '0 3 * * *'\nintake: none\nsteps: [{{ id: a, run: x }}]\n");
    assert!(said(&load(&scratch.write("x.yaml", &text), Some(&chatty)).unwrap_err()).contains("has no `escalation`"));
    assert!(load(&scratch.write("x.yaml", text + "escalate_to: ops"), Some(&chatty)).is_ok());
}
