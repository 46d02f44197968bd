//! A loop's files in the CKS layout. Each is a view of the store, and none is ever read back.

use loopbot_model::{
    Autonomy, Config, Finding, Finish, Gate, Loop, LoopName, LoopState, OpenFinding, Run, Sink, redacted, text,
};
use serde_json::json;

use crate::triage::literal;

/// This limit keeps `STATE.md` under 50 lines.
pub const MOST_IN_A_LIST: usize = 8;

/// A loop, as it stands.
pub struct LoopStatus<'a> {
    pub manifest: &'a Loop,
    pub config: &'a Config,
    pub state: &'a LoopState,
    /// The level in force.
    pub autonomy: Autonomy,
    pub open: &'a [OpenFinding],
    /// The loop's latest finished runs, newest first.
    pub latest: &'a [Finish],
}

fn outcome(finish: &Finish) -> &'static str {
    if finish.reason.state().is_success() { "pass" } else { "fail" }
}

fn time(finish: &Finish) -> String {
    finish.at.format("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn list(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut lines: Vec<_> = items.into_iter().map(|item| format!("- {item}")).collect();
    let more = lines.len().saturating_sub(most);
    lines.truncate(most);
    lines.extend((more > 0).then(|| format!("- and {more} more")));
    if lines.is_empty() { "None.".into() } else { lines.join("\n") }
}

fn headline(finding: &Finding) -> String {
    literal(&finding.headline())
}

/// A line of `health.jsonl`.
pub fn health_line(name: &LoopName, finish: &Finish) -> String {
    let line = json!({
        "schema_version": 1, "loop_slug": name, "run_id": finish.run, "ts": time(finish), "outcome": outcome(finish),
        "summary": redacted(&finish.summary), "iteration": finish.iteration, "state": finish.reason.state(), "reason": finish.reason,
    });
    format!("{line}\n")
}

/// Renders `output/RUN.md`.
pub fn output(run: &Run, finish: &Finish) -> String {
    let gate = |gate: &Gate| {
        let decided = gate.decisions.last().map_or("Not decided".into(), ToString::to_string);
        let result = gate.result().map(|result| format!(" {result}")).unwrap_or_default();
        format!("Gate {}: {}", gate.id, literal(&format!("{} — {decided}.{result}", text::one_line(gate.title(), 120))))
    };
    let gates = if run.gates.is_empty() { String::new() } else { format!("\n\n{}", list(run.cards().map(gate), 100)) };
    let findings = run
        .findings
        .iter()
        .map(|each| format!("{} ({})", headline(&each.finding), if each.open { "open" } else { "resolved" }));
    let next = match (run.open_findings().count(), finish.reason.is_escalated()) {
        (0, false) => "Nothing is carried over.".into(),
        (0, true) => format!("It was escalated: see `loopbot show {}`.", run.id.short()),
        (open, _) => format!("{} still open, as listed above.", text::count(open, "finding")),
    };
    format!(
        "# Run Output: {}\n\n**Iteration:** {}  \n**Run ID:** {}  \n**Time:** {}  \n**Outcome:** {} ({})\n\n\
         ## Summary\n\n{}{gates}\n\n## Findings\n\n{}\n\n## Next Run Context\n\n{next}\n",
        run.loop_name,
        finish.iteration,
        run.id,
        time(finish),
        outcome(finish),
        finish.reason.state(),
        literal(&finish.summary),
        list(findings, 500),
    )
}

impl LoopStatus<'_> {
    /// Renders `STATE.md`.
    pub fn state(&self) -> String {
        let mut open: Vec<_> = self.open.iter().collect();
        open.sort_by(|a, b| a.order().cmp(&b.order()));
        let is_snoozed = |open: &OpenFinding| self.state.snoozes.iter().any(|snooze| snooze.of.covers(open));
        let (deferred, next): (Vec<_>, Vec<_>) =
            open.into_iter().partition(|open| is_snoozed(open) || open.history.deferral.is_some());
        let headlines =
            |all: Vec<&OpenFinding>| list(all.into_iter().map(|open| headline(&open.finding)), MOST_IN_A_LIST);
        let done =
            self.latest.iter().map(|each| format!("{} at {}: {}", each.iteration, time(each), literal(&each.summary)));
        let pause = self.state.pause.iter().map(|pause| format!("\n\nIt is {}.", literal(&pause.to_string())));
        let notes = match &self.state.memory[..] {
            "" => String::new(),
            notes => format!("\n## Notes\n\n{}\n", literal(&redacted(notes).replace('\n', " · "))),
        };
        format!(
            "# State: {}\n\nIterations: {}{}\n\n## Done\n\n{}\n\n## Next Focus\n\n{}\n\n## Deferred\n\n{}\n{notes}",
            self.manifest.name,
            self.latest.first().map_or(0, |finish| finish.iteration),
            pause.collect::<String>(),
            list(done, MOST_IN_A_LIST),
            headlines(next),
            headlines(deferred),
        )
    }

    /// Renders `state.json`.
    pub fn state_json(&self) -> String {
        let level = match self.autonomy {
            Autonomy::Suggest => 1,
            Autonomy::Draft => 2,
            Autonomy::Apply => 3,
            Autonomy::Autonomous => 4,
        };
        let mut state = json!({"slug": self.manifest.name, "autonomy_level": level});
        for sink in Sink::CHOSEN {
            if let Some(setting) = self.config.setting(sink, Some(self.manifest)) {
                state[sink.key()] = setting.into();
            }
        }
        format!("{state:#}\n")
    }

    /// Renders `LOOP-DESIGN.md`, which holds the loop's contract.
    pub fn design(&self) -> String {
        let section = |(field, answer): (&str, String)| {
            let (initial, rest) = field.split_at(1);
            let heading = if field == "exit" { "Stop Condition".into() } else { initial.to_uppercase() + rest };
            format!("\n## {heading}\n\n{}\n", literal(&answer))
        };
        let sections: String = self.manifest.contract(Some(self.config)).into_iter().map(section).collect();
        format!(
            "# Loop Design: {}\n\nMade from the manifest. An edit here changes nothing.\n{sections}",
            self.manifest.name
        )
    }
}
