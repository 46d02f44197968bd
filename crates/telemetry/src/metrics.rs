//! What `/metrics` says. A label is a name from the config or a manifest, or one of a few fixed words.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use loopbot_model::{
    Audit, Cap, Cost, Escalation, EscalationStatus, Exit, Figure, LoopName, OpenFinding, Platform, RunState, Sink,
    Verdict, Via,
};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

type Labels = Vec<(&'static str, String)>;
type Level = Gauge<f64, AtomicU64>;

/// What has happened since the service started.
#[derive(Default)]
pub struct Counters {
    runs: Family<Labels, Counter>,
    decisions: Family<Labels, Counter>,
    commands: Family<Labels, Counter>,
    refusals: Counter,
}

/// How things stand at a scrape.
pub struct Levels {
    pub loops: Vec<LoopName>,
    pub open_gates: u64,
    pub oldest_gate: Duration,
    pub findings: Vec<(LoopName, OpenFinding)>,
    pub escalations: Vec<Escalation>,
    pub outbox: BTreeMap<Platform, u64>,
    /// Whether the link to each platform is up.
    pub links: BTreeMap<Platform, bool>,
    pub since_last_beat: Duration,
    pub costs_today: Vec<Cost>,
    pub daily_cap: Cap,
    pub exports: BTreeMap<Sink, u64>,
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key, value.to_owned())).collect()
}

impl Counters {
    /// Counts one row of the audit log. `of` is the loop of the row's run.
    pub fn count(&self, of: Option<&LoopName>, row: &Audit) {
        _ = match row {
            Audit::RunEnded { reason } => self.run(of.map_or("", LoopName::as_str), reason.state()).inc(),
            Audit::Decision { decision, .. } => self.decision(decision.verdict, decision.by.via).inc(),
            Audit::CommandEnded { exit, .. } => self.command(exit.word()).inc(),
            Audit::Refusal { .. } => self.refusals.inc(),
            _ => 0,
        };
    }

    fn run(&self, name: &str, state: RunState) -> Counter {
        self.runs.get_or_create_owned(&labels([("loop", name), ("state", state.as_str())]))
    }

    fn decision(&self, verdict: Verdict, via: Via) -> Counter {
        self.decisions.get_or_create_owned(&labels([("verdict", verdict.as_str()), ("via", via.as_str())]))
    }

    fn command(&self, result: &str) -> Counter {
        self.commands.get_or_create_owned(&labels([("result", result)]))
    }

    /// Creates every series at zero, because Prometheus sees no increase in a series that first appears at 1.
    fn start_at_zero(&self, loops: &[LoopName]) {
        for state in RunState::ALL.iter().filter(|state| state.is_over()) {
            loops.iter().for_each(|name| _ = self.run(name.as_str(), *state));
        }
        for verdict in Verdict::ALL {
            Via::ALL.iter().for_each(|via| _ = self.decision(*verdict, *via));
        }
        Exit::WORDS.iter().for_each(|result| _ = self.command(result));
    }

    pub fn page(&self, levels: &Levels) -> Result<String, std::fmt::Error> {
        self.start_at_zero(&levels.loops);
        let mut page = Page(Registry::with_prefix("loopbot"));
        page.0.register("runs", "Runs that have ended", self.runs.clone());
        page.0.register("decisions", "Decisions at gates", self.decisions.clone());
        page.0.register("commands", "Commands of approved plans that have ended", self.commands.clone());
        page.0.register("refusals", "Presses and typed commands that were refused", self.refusals.clone());
        page.add_levels(levels);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &page.0).map(|()| text)
    }
}

struct Page(Registry);

impl Page {
    fn one(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Level::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }

    /// Values with the same labels add up.
    fn many(&mut self, name: &str, help: &str, values: impl Iterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Level>::default();
        values.for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    fn add_levels(&mut self, all: &Levels) {
        self.one("gates_open", "Gates that wait for people", all.open_gates as f64);
        self.one("oldest_gate_age_seconds", "How long the oldest of them has waited", all.oldest_gate.as_secs_f64());
        self.one("last_beat_age_seconds", "Time since the scheduler last worked", all.since_last_beat.as_secs_f64());

        let findings = all
            .findings
            .iter()
            .map(|(name, open)| (labels([("loop", name.as_str()), ("severity", open.finding.severity.as_str())]), 1.0));
        self.many("findings_open", "Open findings, snoozed or not", findings);
        let live = all.escalations.iter().filter(|each| each.status() != EscalationStatus::Resolved).map(|each| {
            let name = each.loop_name.as_ref().map_or("", LoopName::as_str);
            (labels([("loop", name), ("status", each.status().as_str())]), 1.0)
        });
        self.many("escalations_live", "Escalations that are firing or acknowledged", live);

        let on = |platform: &Platform| labels([("platform", platform.as_str())]);
        let outbox = all.outbox.iter().map(|(platform, count)| (on(platform), *count as f64));
        let outbox = outbox.chain(all.links.keys().map(|platform| (on(platform), 0.0)));
        self.many("outbox_pending", "Messages not yet delivered", outbox);
        let links = all.links.iter().map(|(platform, is_up)| (on(platform), f64::from(*is_up)));
        self.many("link_up", "Whether the link to a chat works", links);
        let exports = all.exports.iter().map(|(sink, count)| (labels([("sink", sink.as_str())]), *count as f64));
        self.many("exports_pending", "Traces and failures not yet sent", exports);

        let costs = |figure: fn(&Cost) -> Figure, per_unit: f64| {
            all.costs_today.iter().flat_map(move |cost| {
                [("reported", figure(cost).reported), ("estimated", figure(cost).estimated)].map(|(basis, amount)| {
                    let pairs = [("loop", cost.loop_name.as_str()), ("agent", cost.agent.as_str()), ("basis", basis)];
                    (labels(pairs), amount as f64 / per_unit)
                })
            })
        };
        self.many("tokens_today", "Tokens used since midnight", costs(|cost| cost.usage.tokens, 1.0));
        self.many("spend_today_usd", "US dollars spent since midnight", costs(|cost| cost.usage.spend, 1e6));
        self.one("daily_cap_tokens", "The tokens that all loops may use in a day", all.daily_cap.tokens as f64);
        self.one("daily_cap_usd", "The US dollars that all loops may spend in a day", all.daily_cap.spend_usd);
    }
}
