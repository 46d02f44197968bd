//! The answers to `list`, `status`, `runs`, `pending` and `findings`.

use chrono_tz::Tz;
use loopbot_engine::policy;
use loopbot_model::message::{Message, Span};
use loopbot_model::{
    Attention, Autonomy, Config, Escalation, Freeze, Gate, HostClaim, Loop, LoopName, OpenFinding, Pause, PersonName,
    RunName, RunSummary, Snooze, Timestamp, Trust, as_typed, text,
};

use super::{icon, some_of};

/// Who is reading, and when.
#[derive(Debug, Clone, Copy)]
pub struct Audience {
    pub now: Timestamp,
    pub zone: Tz,
    /// How many lines of a list to show.
    pub most: usize,
}

impl Audience {
    pub fn time(&self, at: Timestamp) -> String {
        super::time(at, self.now, self.zone)
    }
}

/// A loop as it stands today.
#[derive(Debug, Clone)]
pub struct Listed {
    pub name: LoopName,
    /// The loop's manifest, or the first mistake in it.
    pub manifest: Result<Loop, String>,
    pub active: Vec<RunSummary>,
    pub last_ended: Option<RunSummary>,
    pub open_findings: usize,
    pub pause: Option<Pause>,
    /// Whether the loop's triggers go on running its last good version if its manifest has a mistake.
    pub goes_on: bool,
    pub trust: Trust,
    pub memory: String,
    /// The level in force.
    pub autonomy: Option<Autonomy>,
}

/// What needs a person, apart from gates.
#[derive(Debug, Default, Clone)]
pub struct Troubles {
    pub escalations: Vec<Escalation>,
    pub locked: Vec<HostClaim>,
    pub freezes: Vec<Freeze>,
    pub on_call: Vec<OnCall>,
    /// What is wrong with the bot itself, as sentences.
    pub own: Vec<String>,
}

/// Who has a role that follows a rota, and when that next changes.
#[derive(Debug, Clone)]
pub struct OnCall {
    pub role: String,
    pub people: Vec<PersonName>,
    pub until: Option<Timestamp>,
}

pub fn loops(loops: &[Listed], audience: Audience) -> Message {
    if loops.is_empty() {
        return Message::saying("There are no loops yet. Add `NAME.yaml` to the manifests folder.");
    }
    let mut message = Message::default();
    some_of(&mut message, loops, audience.most, |message, each| {
        let about = match &each.manifest {
            Ok(manifest) => {
                format!(" · {} · {}", each.autonomy.unwrap_or_default(), text::one_line(&manifest.objective, 200))
            }
            Err(mistake) if each.goes_on => {
                format!(" · ⚠️ runs its last good version: {}", text::one_line(mistake, 300))
            }
            Err(mistake) => format!(" · ❌ cannot run: {}", text::one_line(mistake, 300)),
        };
        let paused = if each.pause.is_some() { " · ⏸️ paused" } else { "" };
        message.spans([Span::bold(&each.name), Span::plain(format!("{paused}{about}"))]);
    });
    message
}

/// Builds the answer to `status`. With `detailed`, it also shows each loop's contract, notes and params.
pub fn overview(loops: &[Listed], troubles: &Troubles, detailed: Option<&Config>, audience: Audience) -> Message {
    let mut message = Message::default();
    for trouble in &troubles.own {
        message.prose(format!("⚠️ {trouble}"));
    }
    for OnCall { role, people, until } in &troubles.on_call {
        let who = if people.is_empty() { "nobody".into() } else { text::list(people, 10) };
        let until = until.map(|until| format!(", until {}", audience.time(until))).unwrap_or_default();
        message.line(format!("📟 On call as {role}: {who}{until}."));
    }
    for freeze in &troubles.freezes {
        message.line(format!("🧊 Until {}, approved commands are held back by {freeze}.", audience.time(freeze.until)));
    }
    for claim in &troubles.locked {
        let host = &claim.host;
        let run = &claim.run;
        let id = claim.run.id.short();
        message.prose(format!("🔒 {host} is locked by an unknown outcome in {run}. Check it, then `ack {id}`."));
    }
    some_of(&mut message, &troubles.escalations, 5, |message, each| {
        message.prose(format!("🚨 {} · `ack {}`", each.summary().replace('`', "'"), each.id));
    });
    some_of(&mut message, loops, audience.most, |message, each| {
        message.gap().title(&each.name);
        match &each.manifest {
            Err(mistake) if each.goes_on => {
                _ = message.line(format!("⚠️ Runs its last good version: {}", text::one_line(mistake, 300)))
            }
            Err(mistake) => _ = message.line(format!("❌ Cannot run: {}", text::one_line(mistake, 300))),
            Ok(manifest) => detailed.into_iter().for_each(|config| describe(message, manifest, each, config)),
        }
        if let Some(pause) = &each.pause {
            let ends = pause.until.map(|until| format!(" That ends at {}.", audience.time(until))).unwrap_or_default();
            message.line(format!("⏸️ It is {pause}.{ends}"));
        }
        let runs: Vec<_> = each.active.iter().chain(&each.last_ended).collect();
        some_of(message, &runs, 5, |message, run| _ = message.line(run_line(run, audience)));
        if runs.is_empty() {
            message.line("Has not run yet.");
        }
        if each.open_findings > 0 {
            message.prose(format!("{} open: see `findings`.", text::count(each.open_findings, "finding")));
        }
    });
    if loops.is_empty() {
        message.blocks.extend(self::loops(loops, audience).blocks);
    }
    message
}

fn describe(message: &mut Message, manifest: &Loop, each: &Listed, config: &Config) {
    for (field, answer) in manifest.contract(Some(config)) {
        message.spans([Span::bold(format!("{field}: ")), Span::plain(answer)]);
    }
    let level = each.autonomy.unwrap_or_default();
    let trust = &each.trust;
    let by =
        policy::grant(trust, manifest, config).map(|grant| format!(", promoted by {}", grant.by)).unwrap_or_default();
    let next = match level < manifest.autonomy || (level == Autonomy::Draft && !trust.proofs.is_empty()) {
        true => format!(" Evidence for `promote`: {} of {}.", trust.proofs.len(), config.proofs_needed()),
        false => String::new(),
    };
    message.gap().prose(format!("Autonomy: {level}{by}.{next}"));
    if manifest.keeps_notes() {
        message.line(if each.memory.is_empty() { "Memory: no notes yet." } else { "Memory:" }).code(&each.memory);
    }
    for (name, param) in &manifest.params {
        let default = param.default.as_ref().map(|default| loopbot_model::redact_value(name, &as_typed(default)));
        let usage = format!("{name}={}", default.as_deref().unwrap_or("(required)"));
        let about = param.description.as_deref().unwrap_or(param.kind.example());
        message.spans([Span::code(usage), Span::plain(format!(" {}", about.trim()))]);
    }
}

pub(super) fn run_line(run: &RunSummary, audience: Audience) -> String {
    let state = run.reason.map_or(run.state.to_string(), |reason| reason.in_words_if(run.is_judged));
    let kind = if run.is_rollback { " (rollback)" } else { "" };
    format!(
        "{} {}{kind} · {state} · {} · {}",
        icon(run.state, run.reason),
        run.name,
        audience.time(run.started_at),
        run.name.id.short()
    )
}

pub fn runs(runs: &[RunSummary], audience: Audience) -> Message {
    let mut message = Message::default();
    for run in runs.iter().take(audience.most) {
        message.line(run_line(run, audience));
    }
    match runs.len() {
        0 => _ = message.prose("No runs yet. Start one with `run LOOP`."),
        count if count > audience.most => _ = message.note("These are the newest. loopbot runs --json lists them all."),
        _ => {}
    }
    message
}

pub fn pending(gates: &[(RunName, Gate)], audience: Audience) -> Message {
    if gates.is_empty() {
        return Message::saying("Nothing is waiting for a decision.");
    }
    let mut message = Message::default();
    message.title(format!("{} waiting", text::count(gates.len(), "gate")));
    some_of(&mut message, gates, audience.most, |message, (run, gate)| {
        let host = gate.place().map(|place| format!("{place} · ")).unwrap_or_default();
        let title = text::one_line(gate.title(), 120);
        let expires = audience.time(gate.expires_at);
        message.spans([Span::code(&gate.id), Span::plain(format!(" {run} · {host}{title} · expires {expires}"))]);
    });
    message
}

/// Builds the answer to `findings`. The caller sorts `findings`, worst first.
pub fn findings(findings: &[(LoopName, OpenFinding, Option<Snooze>)], audience: Audience) -> Message {
    if findings.is_empty() {
        return Message::saying("No findings are open. `health` says when each loop last looked.");
    }
    let mut message = Message::default();
    message.title(format!("{} open", text::count(findings.len(), "finding")));
    some_of(&mut message, findings, audience.most, |message, each| finding_line(message, each, audience));
    message
}

pub(super) fn finding_line(
    message: &mut Message,
    (name, open, snooze): &(LoopName, OpenFinding, Option<Snooze>),
    audience: Audience,
) {
    let seen = format!("seen in {} since {}", text::count(open.seen as usize, "run"), audience.time(open.first_seen));
    let answer = match (snooze, &open.history.attention) {
        (Some(snooze), _) => format!(", snoozed until {}", audience.time(snooze.until)),
        (_, Some(Attention::Taken(taken))) => format!(", {} is on it", taken.by.name),
        _ => String::new(),
    };
    message.spans([
        Span::code(open.id().tag()),
        Span::plain(format!(" {} ({name}, {seen}{answer})", open.finding.headline())),
    ]);
}
