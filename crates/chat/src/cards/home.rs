//! One person's page: what waits for them, and how each loop stands. It leads to cards, and decides nothing itself.

use loopbot_model::message::{Message, Span};
use loopbot_model::{Escalation, Gate, GateId, LoopName, RunName, RunState, RunSummary, Timestamp, VotingRight, text};

use super::{Audience, icon};

const MOST_TROUBLES: usize = 5;

#[derive(Debug, Clone)]
pub struct Home {
    /// What is wrong with the bot itself, as sentences.
    pub troubles: Vec<String>,
    pub gates: Top<HomeGate>,
    pub escalations: Top<HomeEscalation>,
    pub loops: Top<HomeLoop>,
}

/// With every line clipped, these keep a page well within what Slack takes.
impl Home {
    pub const MOST_GATES: usize = 20;
    pub const MOST_ESCALATIONS: usize = 10;
    pub const MOST_LOOPS: usize = 40;
}

/// The first few of a list.
#[derive(Debug, Clone)]
pub struct Top<T> {
    pub shown: Vec<T>,
    pub total: usize,
}

impl<T> Top<T> {
    pub fn of(mut all: Vec<T>, most: usize) -> Self {
        let total = all.len();
        all.truncate(most);
        Self { shown: all, total }
    }

    /// `rest` is the command that lists them all.
    fn write(&self, page: &mut Message, rest: &str, line: impl Fn(&T) -> Vec<Span>) {
        self.shown.iter().for_each(|each| _ = page.spans(line(each)));
        if self.total > self.shown.len() {
            page.prose(format!("and {} more: see `{rest}`.", self.total - self.shown.len()));
        }
    }
}

/// A gate on the page. It holds only what its line shows, because thousands of gates may be open.
#[derive(Debug, Clone)]
pub struct HomeGate {
    id: GateId,
    about: String,
    say: VotingRight,
    runs_unless_vetoed: bool,
    expires_at: Timestamp,
}

impl HomeGate {
    pub fn new(run: &RunName, gate: &Gate, say: VotingRight) -> Self {
        let host = gate.place().map(|place| format!("{place} · ")).unwrap_or_default();
        let about = text::one_line(&format!("{run} · {host}{}", text::one_line(gate.title(), 120)), 200);
        Self { id: gate.id.clone(), about, say, runs_unless_vetoed: gate.awaits_a_veto(), expires_at: gate.expires_at }
    }

    /// Returns a sort key that puts the most pressing gate first.
    pub fn order(&self) -> (bool, VotingRight, Timestamp) {
        (!self.runs_unless_vetoed, self.say, self.expires_at)
    }
}

#[derive(Debug, Clone)]
pub struct HomeEscalation {
    pub escalation: Escalation,
    /// The address of a copy of the escalation that this person can open.
    pub url: Option<String>,
}

#[derive(Debug, Clone)]
pub struct HomeLoop {
    pub name: LoopName,
    /// Why its manifest cannot be used.
    pub mistake: Option<String>,
    pub is_escalated: bool,
    pub is_paused: bool,
    /// The newest active run, or else the newest run.
    pub run: Option<RunSummary>,
    pub open_findings: usize,
    pub next_run: Option<Timestamp>,
}

impl HomeLoop {
    /// Returns a sort key that puts loops in trouble first, then those that are not simply done.
    pub fn order(&self) -> (bool, bool) {
        let is_done = self.run.as_ref().is_none_or(|run| run.state.is_success() || run.state == RunState::Cancelled);
        (!self.is_escalated && self.mistake.is_none(), is_done && !self.is_paused && self.open_findings == 0)
    }
}

pub fn home(Home { troubles, gates, escalations, loops }: &Home, audience: Audience) -> Message {
    let mut page = Message::default();
    super::some_of(&mut page, troubles, MOST_TROUBLES, |page, trouble| {
        page.prose(format!("⚠️ {}", text::one_line(trouble, 400)));
    });
    if gates.total + escalations.total == 0 {
        page.gap().title("Nothing waits for you");
    }
    if escalations.total > 0 {
        page.gap().title(format!("{} to acknowledge", text::count(escalations.total, "escalation")));
        escalations.write(&mut page, "/loop status", |each| escalation_line(each, audience));
    }
    if gates.total > 0 {
        page.gap().title(format!("{} that you may decide", text::count(gates.total, "gate")));
        gates.write(&mut page, "/loop pending", |each| gate_line(each, audience));
    }
    page.gap().title(text::count(loops.total, "loop"));
    loops.write(&mut page, "/loop status LOOP", |each| loop_line(each, audience));
    let now = audience.now.with_timezone(&audience.zone).format("%-d %b %H:%M %Z");
    page.note(format!("As of {now}. Open this tab again to bring it up to date."));
    page
}

fn gate_line(gate: &HomeGate, audience: Audience) -> Vec<Span> {
    let remark = match gate.say {
        _ if gate.runs_unless_vetoed => " · runs unless vetoed",
        VotingRight::Decides => "",
        VotingRight::HasApproved => " · you have approved",
        VotingRight::OwnRun => " · your own run: you can only reject it",
    };
    let expires = audience.time(gate.expires_at);
    vec![Span::to_card(&gate.id), Span::plain(format!(" · {}{remark} · expires {expires}", gate.about))]
}

fn escalation_line(HomeEscalation { escalation, url }: &HomeEscalation, audience: Audience) -> Vec<Span> {
    let about = text::one_line(&format!("{} · {}", escalation.who(), escalation.trouble.cause.in_words()), 200);
    vec![
        Span::Link { text: format!("escalation {}", escalation.id), gate: None, url: url.clone() },
        Span::plain(format!(" · {about} · since {}", audience.time(escalation.raised_at))),
    ]
}

fn loop_line(each: &HomeLoop, audience: Audience) -> Vec<Span> {
    let run = each.run.as_ref().map(|run| {
        let state = run.reason.map_or(run.state.to_string(), |reason| reason.in_words_if(run.is_judged));
        format!("{} {state}, {}", icon(run.state, run.reason), audience.time(run.ended_at.unwrap_or(run.started_at)))
    });
    let facts = [
        each.mistake.as_ref().map(|mistake| format!("❌ {}", text::one_line(mistake, 80))),
        each.is_escalated.then(|| "🚨 escalated".to_owned()),
        each.is_paused.then(|| "⏸️ paused".to_owned()),
        run.or_else(|| Some("has not run yet".to_owned())),
        (each.open_findings > 0).then(|| format!("{} open", text::count(each.open_findings, "finding"))),
        each.next_run.filter(|_| !each.is_paused).map(|at| format!("next {}", audience.time(at))),
    ];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    vec![Span::bold(text::one_line(each.name.as_str(), 64)), Span::plain(format!(" · {}", text::clip(&facts, 150)))]
}
