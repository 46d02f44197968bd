//! Manifests that many conversations need.

use serde_json::{Value, json};

/// A manifest with these steps, and any top-level keys after them. `$HERE` stands for the team's folder.
pub fn manifest(name: &str, steps: &str) -> String {
    format!("version: 1\nname: {name}\nobjective: All is well.\nautonomy: draft\nhosts: [web1]\nsteps:\n{steps}\n")
}

/// A command that leaves a line in [`super::Team::ledger`].
pub fn mark(word: &str) -> String {
    format!("echo {word} >>'$HERE/ledger'")
}

/// A command that marks `began`, waits for [`super::Team::release`] or the end of the test, and marks `finished`.
pub fn slow_command() -> String {
    let wait = "while [ -d '$HERE' ] && [ ! -e '$HERE/released' ]; do sleep 0.05; done";
    format!("{}; {wait}; {}", mark("began"), mark("finished"))
}

/// The loop `fix`, whose plan marks `fixed`.
pub fn fix() -> String {
    fix_with(json!({}))
}

/// The same, with these fields of its plan replaced.
pub fn fix_with(changes: Value) -> String {
    let mut plan =
        json!({"title": "Trim the log", "host": "web1", "risk": "low", "commands": [mark("fixed")], "verify": "true"});
    for (field, value) in changes.as_object().expect("an object") {
        plan[field] = value.clone();
    }
    let steps = format!(
        "  - id: plan
    output: plan
    run: |
      cat <<'END'
      {plan}
      END
  - id: review
    gate: {{ plan: plan, expires: 4h }}
  - id: execute
    apply: review"
    );
    manifest("fix", &steps)
}
