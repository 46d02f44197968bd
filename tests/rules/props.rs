//! The people, hosts, loops, plans and findings that most tests share.

use loopbot_model::*;
use serde_json::json;

use super::stage::Stage;

pub const NOTHING: [&str; 0] = [];

/// One plan, one gate, one apply.
pub const FIX: &str = "
steps:
  - { id: plan, run: ./plan, output: plan }
  - { id: review, gate: { plan: plan } }
  - { id: execute, apply: review }
";

/// The shape of the shipped host-health loop.
pub const HEALTH: &str = "
name: host-health
objective: No host has an open finding.
params: { percent: { type: integer, default: 90 } }
steps:
  - { id: inspect, run: ./inspect, each_host: true, output: findings }
  - id: fix
    repeat:
      until: findings.open | length == 0
      steps:
        - { id: plan, run: ./plan, host: '{{ findings.next.host }}', env: { KEY: '{{ findings.next.key }}' }, output: plan }
        - { id: review, gate: { plan: plan, expires: 4h } }
        - { id: execute, apply: review }
        - { id: reinspect, run: ./inspect, each_host: true, output: findings }
";

/// Only looks, each hour.
pub const LOOK: &str = "
name: look
schedule: '0 * * * *'
steps: [{ id: inspect, run: ./inspect, each_host: true, output: findings }]
";

/// One step, each hour.
pub const BACKUP: &str = "
name: backup
schedule: '0 * * * *'
intake: none
steps: [{ id: dump, run: ./dump }]
";

pub fn hourly(yaml: &str) -> String {
    format!("schedule: '0 * * * *'{yaml}")
}

/// [`FIX`], with more keys on its gate.
pub fn fix_with(gate_keys: &str) -> String {
    FIX.replace("{ plan: plan }", &format!("{{ plan: plan, {gate_keys} }}"))
}

/// [`FIX`], planned by an agent with these keys.
pub fn agent_fix(keys: &str) -> String {
    FIX.replace("run: ./plan", &format!("agent: {{ prompt: Plan a fix., {keys} }}"))
}

/// [`HEALTH`], planned by an agent with these keys.
pub fn agent_health(keys: &str) -> String {
    HEALTH.replace(
        "run: ./plan",
        &format!("agent: {{ prompt: 'On {{{{ host.name }}}}, fix{{{{ findings.next.title }}}}', {keys} }}"),
    )
}

/// Of every agent.
pub const PRICE: Price = Price { input: 10.0, output: 10.0 };

fn agent((name, model): (&str, &str)) -> (AgentName, Agent) {
    let kind = Provider::OpenAi;
    let model = Some(model.into());
    let price = Some(PRICE);
    (
        name.into(),
        Agent {
            name: name.into(),
            kind,
            model,
            base_url: None,
            api_key_env: None,
            command: Vec::new(),
            price,
            api: None,
            extra_body: Default::default(),
        },
    )
}

pub fn verdict(pass: bool, reason: &str) -> Ran {
    output(Output::Json(json!({"pass": pass, "reason": reason})))
}

pub fn denied() -> Exit {
    Exit::Denied("HTTP 401".into())
}

/// Ana and Bo are on call, and Cy, the admin, is not. web1 and web2 are the fleet, `www` is web1 again, and `bot` is local.
pub fn config() -> Config {
    let with_role = |role: &str| Person { roles: vec![role.into()], ..Person::default() };
    let host = |reach, group: &str| Host { reach, groups: vec![group.into()], vars: [].into() };
    let ssh = |target: &str, group| host(Reach::Ssh(target.into()), group);
    let admin = Person { roles: vec!["dev".into(), "admin".into()], ..Person::default() };
    let people = [("ana", with_role("oncall")), ("bo", with_role("oncall")), ("cy", admin)];
    let hosts = [
        ("web1", Host { vars: [("percent".into(), json!(80))].into(), ..ssh("web1.test", "fleet") }),
        ("web2", ssh("web2.test", "fleet")),
        ("www", ssh("web1.test", "aliases")),
        ("db1", ssh("db1.test", "databases")),
        ("bot", host(Reach::Local, "own")),
    ];
    Config {
        people: people.map(|(name, person)| (name.into(), person)).into(),
        hosts: hosts.map(|(name, host)| (name.into(), host)).into(),
        channels: ["ops", "alerts", "dba"].map(|name| (name.into(), Channel::new())).into(),
        agents: [("default", "big"), ("spare", "small"), ("judge", "wise")].map(agent).into(),
        defaults: Defaults {
            channel: Some("ops".into()),
            escalate_to: Some(vec![Hop::at_once("alerts".into())]),
            approvers: vec!["oncall".into()],
            // Most tests let hours pass over a high finding. Those of `paging` set a time.
            page_after: Some(PageAfter::Never),
        },
        ..Config::default()
    }
}

/// Ana speaks in Slack, and the others in Telegram.
pub fn person(name: &str) -> Actor {
    Actor { name: name.into(), via: if name == "ana" { Via::Slack } else { Via::Telegram } }
}

/// Loads a manifest as the bot would, with the top-level keys that the test leaves out filled in.
pub fn load(yaml: &str, config: &Config) -> Loop {
    let margin = yaml.lines().filter(|line| !line.trim().is_empty()).map(|line| line.len() - line.trim_start().len());
    let margin = margin.min().unwrap_or_default();
    let mut lines: Vec<_> = yaml.lines().map(|line| line.get(margin..).unwrap_or_default()).collect();
    for usual in ["version: 1", "name: tidy", "objective: All is tidy.", "autonomy: draft", "hosts: [fleet]"] {
        let key = usual.split_inclusive(':').next().expect("a key");
        if !lines.iter().any(|line| line.starts_with(key)) {
            lines.push(usual);
        }
    }
    let folder = tempfile::tempdir().expect("a scratch folder");
    let path = folder.path().join("tidy.yaml");
    std::fs::write(&path, lines.join("\n")).expect("the manifest is written");
    match loopbot_manifest::load(&path, Some(config)) {
        Ok(checked) => checked.snapshot.manifest,
        Err(problems) => panic!("{}", problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")),
    }
}

/// A job that passed.
pub fn printed(stdout: &str) -> Ran {
    let tail = stdout.to_owned();
    let stdout_sha256 = Sha256::of(stdout);
    Ran { tail, stdout: Some(stdout.into()), stdout_sha256, ..Ran::silent(Exit::Code(0)) }
}

pub fn output(output: Output) -> Ran {
    Ran { output: Some(output.clone()), ..printed(&json!(output).to_string()) }
}

pub fn planned(plan: Plan) -> Ran {
    output(Output::Plan(Box::new(plan)))
}

pub fn no_plan(why: &str) -> Ran {
    output(Output::NoPlan(NoPlan { no_plan: why.into() }))
}

pub fn found(findings: &[Finding]) -> Ran {
    output(Output::Findings(Findings { findings: findings.to_vec(), ..Findings::default() }))
}

pub fn found_so_far(findings: &[Finding]) -> Ran {
    output(Output::Findings(Findings { findings: findings.to_vec(), partial: true, ..Findings::default() }))
}

pub fn refused() -> Exit {
    Exit::Unreachable("Connection refused".into())
}

/// With no precheck, verify or rollback.
pub fn plan(host: &str, commands: &[&str]) -> Plan {
    let plan = json!({"title": "Tidy up", "host": host, "risk": "low", "commands": commands});
    serde_json::from_value(plan).expect("a plan")
}

/// On web1: `before`, `one`, `two`, `after`, and `undo` as its rollback.
pub fn full_plan() -> Plan {
    let precheck = Some("before".into());
    let verify = Some("after".into());
    Plan { precheck, verify, rollback: vec!["undo".into()], ..plan("web1", &["one", "two"]) }
}

/// The fix for [`disk`] on web1, as a real planner would put it.
pub fn truncate() -> Plan {
    Plan {
        title: "Truncate app.log".into(),
        why: Some("app.log holds 5.4 GB and is open in app.".into()),
        finding: Some("disk".into()),
        rule: Some("disk-log".into()),
        precheck: Some("test -s /var/log/app.log".into()),
        verify: Some("test ! -s /var/log/app.log".into()),
        verify_in_words: Some("app.log is empty".into()),
        loses: Some(vec!["everything in app.log".into()]),
        ..plan("web1", &["truncate -s 0 /var/log/app.log"])
    }
}

pub fn finding(key: &str, severity: Severity, title: &str) -> Finding {
    Finding::new(key, severity, title)
}

pub fn disk() -> Finding {
    finding("disk", Severity::High, "/var/log is 93% full")
}

/// [`nginx`], at its worst.
pub fn nginx_worse() -> Finding {
    Finding { severity: Severity::High, ..nginx() }
}

pub fn nginx() -> Finding {
    finding("nginx", Severity::Medium, "nginx is not running")
}

impl Stage {
    /// A run of a loop like [`FIX`], at its gate.
    #[track_caller]
    pub fn offering(yaml: &str, plan: Plan) -> Self {
        let mut stage = Self::new(yaml);
        stage.finish("plan", planned(plan));
        stage
    }

    /// A run of [`HEALTH`], after its first inspection.
    #[track_caller]
    pub fn finding(web1: &[Finding], web2: &[Finding]) -> Self {
        let mut stage = Self::new(HEALTH);
        stage.report("inspect", web1, web2);
        stage
    }

    /// Both hosts answer an inspection.
    #[track_caller]
    pub fn report(&mut self, step: &str, web1: &[Finding], web2: &[Finding]) -> &mut Self {
        self.finish(&format!("{step}@web1"), found(web1)).finish(&format!("{step}@web2"), found(web2))
    }

    /// The next scheduled run finds this on web1, and nothing on web2.
    #[track_caller]
    pub fn next_finds(&mut self, web1: &[Finding]) -> &mut Self {
        self.next_run().report("inspect", web1, &[])
    }

    /// What Snooze on an open finding's message means.
    #[track_caller]
    pub fn this(&self, key: &str) -> Snoozed {
        let open = self.shared().findings.iter().find(|open| open.finding.key == key).expect("an open finding");
        Snoozed::Finding(open.id(), open.finding.severity)
    }

    /// Since the last such call, exactly these were posted: each is part of a first line.
    #[track_caller]
    pub fn hears(&mut self, parts: &[&str]) -> &mut Self {
        let heard = self.heard();
        let fits = heard.len() == parts.len() && heard.iter().zip(parts).all(|(line, part)| line.contains(part));
        assert!(fits, "expected {parts:?}, and heard {heard:#?}");
        self
    }

    #[track_caller]
    pub fn last_post(&self) -> message::Message {
        self.posts.last().expect("a post").clone()
    }

    /// The planner of [`HEALTH`] offers one command.
    #[track_caller]
    pub fn propose(&mut self, host: &str, command: &str) -> &mut Self {
        self.finish(&format!("plan@{host}"), planned(plan(host, &[command])))
    }

    /// Another loop like [`FIX`], whose one command Bo has just approved.
    #[track_caller]
    pub fn rival(&mut self, host: &str, command: &str) -> &mut Self {
        self.start(&format!("name: rival\noverlap: allow\nhosts: [fleet, aliases]{FIX}"));
        self.finish("plan", planned(plan(host, &[command]))).approve("bo")
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}
