//! Takes the built-in steps through their rounds, with facts from a recording or from a real shell.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use loopbot_health::{Evaluation, Next, Script};
use loopbot_model::{Builtin, BuiltinInput, Finding, Findings, NoPlan, Plan};
use serde_json::Value;

/// Each probe's call, and all that was printed for it.
pub type Recording = BTreeMap<String, String>;

pub fn read_recording(printed: &str) -> Recording {
    let mut recording = Recording::new();
    let mut call = String::new();
    for line in printed.split_inclusive('\n') {
        if let Some(next) = line.strip_prefix("$ ") {
            call = next.trim_end_matches('\n').to_owned();
        }
        recording.entry(call.clone()).or_default().push_str(line);
    }
    recording
}

/// Runs a script in a shell that reads it from stdin, and gives what that prints.
pub fn run_in(mut shell: Command, script: &str) -> String {
    let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a shell");
    // In braces, the shell reads all of it first, so no command can take the rest as its input.
    let whole = format!("{{\n{script}\n}} </dev/null\n");
    child.stdin.take().expect("a pipe").write_all(whole.as_bytes()).expect("a shell that reads");
    let output = child.wait_with_output().expect("a shell that ends");
    assert!(output.status.success(), "the collectors ended with {}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn input(vars: Value) -> BuiltinInput {
    BuiltinInput {
        host: "web1".into(),
        timezone: Default::default(),
        configured: serde_json::from_value(vars).expect("a table of vars"),
        typed: BTreeMap::new(),
        trends: Vec::new(),
        history: Vec::new(),
        target: None,
        push_backs: 0,
    }
}

pub struct Session<'a> {
    pub input: BuiltinInput,
    /// With none, every check runs.
    pub check: Option<&'a str>,
    /// Gives what the host prints for a script.
    pub host: Box<dyn FnMut(&Script) -> String + 'a>,
    /// How many scripts have been run.
    pub scripts: usize,
}

impl Session<'_> {
    fn answer(&mut self, builtin: Builtin, input: BuiltinInput) -> Value {
        let mut evaluation = Evaluation::new(builtin, input).expect("valid settings");
        if let Some(check) = self.check {
            evaluation = evaluation.only(check).expect("a check of that name");
        }
        loop {
            match evaluation.next().expect("an evaluation") {
                Next::Answer(answer) => return answer,
                Next::Collect(script) => {
                    self.scripts += 1;
                    assert!(script.calls().next().is_some(), "a rule waits, and asks for nothing");
                    evaluation.learn(&script, &(self.host)(&script));
                }
            }
        }
    }

    pub fn inspection(&mut self) -> Findings {
        serde_json::from_value(self.answer(Builtin::InspectHost, self.input.clone())).expect("findings")
    }

    pub fn inspect(&mut self) -> Vec<Finding> {
        self.inspection().findings
    }

    /// The plan after this many push-backs, or why there is none.
    pub fn plan(&mut self, finding: &Finding, push_backs: u32) -> Result<Plan, String> {
        let input = BuiltinInput { target: Some(finding.clone()), push_backs, ..self.input.clone() };
        let answer = self.answer(Builtin::PlanFix, input);
        match serde_json::from_value::<NoPlan>(answer.clone()) {
            Ok(none) => Err(none.no_plan),
            Err(_) => Ok(serde_json::from_value(answer).expect("a plan")),
        }
    }

    /// Every finding, and every plan that push-backs lead to.
    pub fn report(&mut self) -> String {
        let mut lines = Vec::new();
        for finding in self.inspect() {
            let detail = finding.detail.clone().unwrap_or_default();
            lines.push(format!("{} [{}]\n  {detail}", finding.headline(), finding.key));
            for push_backs in 0.. {
                match self.plan(&finding, push_backs) {
                    Ok(plan) => lines.push(describe(&plan).replace(&detail, "…")),
                    Err(why) => {
                        lines.extend((push_backs == 0).then(|| format!("  No plan: {}", why.replace(&detail, "…"))));
                        break;
                    }
                }
            }
        }
        if lines.is_empty() { "No findings.\n".into() } else { lines.join("\n") + "\n" }
    }
}

fn describe(plan: &Plan) -> String {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let shell = |code: &str| code.lines().map(|line| format!("      {line}")).collect::<Vec<_>>().join("\n");
    let loses = if plan.losses().is_empty() { "nothing".into() } else { plan.losses().join("; ") };
    [
        format!("  Plan: {} (rule {}, risk {})", plan.title, text(&plan.rule), plan.risk),
        format!("    {}", text(&plan.why).replace('\n', "\n    ")),
        shell(&plan.commands.join("\n")),
        format!("    Loses: {loses}"),
        format!("    Only if: {}", text(&plan.precheck_in_words)),
        shell(&text(&plan.precheck)),
        format!("    Passes if: {}", text(&plan.verify_in_words)),
        shell(&text(&plan.verify)),
    ]
    .join("\n")
}
