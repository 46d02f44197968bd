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

/// The same with a second command, which makes its run worth a report.
pub fn longer_fix() -> String {
    fix_with(json!({"commands": [mark("fixed"), "true"]}))
}

/// The loop `fix`, with these fields of its plan replaced.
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

pub const HOURLY: &str = "schedule: \"0 * * * *\"\n";

/// A loop that runs one command at each full hour.
pub fn hourly(name: &str, command: &str) -> String {
    manifest(name, &format!("  - id: work\n    run: |\n      {command}")) + HOURLY + "intake: none\n"
}

/// Reports each [`super::Team::fault`] of its host, and fails while there is a file `blind`.
fn inspection(id: &str) -> String {
    format!(
        r#"  - id: {id}
    each_host: true
    output: findings
    allow_failure: true
    run: |
      if [ -e '$HERE/blind' ]; then echo 'df: I/O error' >&2; exit 1; fi
      all=
      for file in '$HERE'/faults/"$LOOP_HOST".*; do
        if [ -e "$file" ]; then read -r one <"$file"; all="${{all:+$all,}}$one"; fi
      done
      measured=
      if [ -e '$HERE'/"measured-$LOOP_HOST" ]; then read -r measured <'$HERE'/"measured-$LOOP_HOST"; fi
      echo "{{\"findings\": [$all], \"measurements\": [$measured]}}""#
    )
}

/// The loop `scan`, which inspects web1 each hour and fixes nothing.
pub fn scan() -> String {
    manifest("scan", &inspection("inspect")) + HOURLY
}

/// The loop `health`, shaped like host-health, for web1 and web2. It can fix any fault but `kernel`.
pub fn health() -> String {
    let round = format!(
        r#"  - id: plan
    host: "{{{{ findings.next.host }}}}"
    env: {{ FINDING: "{{{{ findings.next.key }}}}" }}
    output: plan
    run: |
      if [ "$FINDING" = kernel ]; then echo '{{"no_plan": "It takes a reboot."}}'; exit; fi
      cat <<END
      {{"title": "Fix $FINDING", "host": "$LOOP_HOST", "risk": "low", "finding": "$FINDING", "verify": "true",
       "commands": ["rm '$HERE/faults/$LOOP_HOST.$FINDING'; {}"]}}
      END
  - id: review
    gate: {{ plan: plan, expires: 4h }}
  - id: execute
    apply: review
{}"#,
        mark("$LOOP_HOST.$FINDING"),
        inspection("reinspect")
    );
    let round: String = round.lines().map(|line| format!("\n      {line}")).collect();
    let repeat = "  - id: fix\n    repeat:\n      until: findings.open | length == 0\n      steps:";
    manifest("health", &format!("{}\n{repeat}{round}", inspection("inspect"))).replace("[web1]", "[web1, web2]")
        + HOURLY
}
