//! The evidence behind a card or a finding. No model writes it.

use loopbot_model::message::{Message, Span};
use loopbot_model::{
    Attention, Finding, Gate, HostName, LoopName, OpenFinding, Plan, Series, Snooze, TimelineEntry, redacted, text,
    time,
};

use super::{Audience, hosts, some_of, timeline};

const MOST_EARLIER: usize = 5;

#[derive(Debug, Default, Clone)]
pub struct Background {
    /// A card, with its first plan.
    pub gate: Option<(Gate, Option<Plan>)>,
    /// The first few findings, and how many more there are.
    pub findings: Vec<FindingBackground>,
    pub more: usize,
    /// Every host that it is about.
    pub hosts: Vec<HostName>,
    /// What else has happened on the first host, since a day before the trouble began.
    pub changes: Vec<TimelineEntry>,
    /// The other findings that are open there.
    pub others: Vec<Finding>,
}

#[derive(Debug, Clone)]
pub struct FindingBackground {
    pub loop_name: LoopName,
    pub finding: Finding,
    /// This is `None` if the finding is no longer open.
    pub open: Option<OpenFinding>,
    pub snooze: Option<Snooze>,
    pub series: Option<Series>,
    /// The decisions on plans for it, and how those plans went.
    pub tried: Vec<TimelineEntry>,
}

pub fn why(Background { gate, findings, more, hosts, changes, others }: &Background, audience: Audience) -> Message {
    let mut message = Message::default();
    let few = Audience { most: if audience.most == usize::MAX { usize::MAX } else { MOST_EARLIER }, ..audience };
    findings.iter().for_each(|each| finding(message.gap(), each, few));
    if *more > 0 {
        message.prose(format!("The same goes for {}: see `findings`.", text::count(*more, "more finding")));
    }
    if let Some((gate, plan)) = gate {
        let place = gate.place().map(|place| format!(" on {place}")).unwrap_or_default();
        message
            .gap()
            .spans([Span::bold(format!("{}{place} · ", text::one_line(gate.title(), 200))), Span::to_card(&gate.id)]);
        let reason = plan.as_ref().and_then(|plan| plan.why.as_deref());
        let is_new = |why: &&str| findings.iter().all(|each| each.finding.detail.as_deref() != Some(why));
        message.line(reason.filter(is_new).unwrap_or_default());
        if findings.is_empty() && reason.is_none() {
            message.line("It is for no finding, and gives no reason.");
        }
        let rule = plan.as_ref().and_then(|plan| plan.rule.as_ref()).map(|rule| format!("rule {rule}"));
        let author = gate.attribution.as_ref().filter(|by| by.author.is_a_model()).map(ToString::to_string).or(rule);
        let author = author.map(|author| format!(" Planned by {author}.")).unwrap_or_default();
        message.line(format!("Asked at {}.{author}", audience.time(gate.opened_at)));
    }
    let Some(host) = hosts.first() else { return message };
    message.gap();
    if changes.is_empty() {
        message.line(format!("The bot has seen no other change on {host} since a day before."));
    } else {
        timeline::entries(message.title(format!("What else changed on {host}")), changes, false, few);
    }
    some_of(&mut message, others, few.most, |message, other| {
        _ = message.line(format!("Also open: {}", other.headline()))
    });
    message
}

fn finding(message: &mut Message, background: &FindingBackground, audience: Audience) {
    let FindingBackground { loop_name, finding, open, snooze, series, tried } = background;
    message.title(finding.headline()).line(text::clip(&redacted(finding.detail.as_deref().unwrap_or_default()), 1600));
    super::links::add(message, finding);
    series.iter().for_each(|series| hosts::measurement(message, series, audience));
    let Some(open) = open else {
        message.line("It is no longer open.");
        return timeline::entries(message, tried, false, audience);
    };
    let began = finding.since.filter(|since| *since < open.first_seen);
    let began = began.map(|since| format!("It began at {}. ", audience.time(since))).unwrap_or_default();
    let returns = match open.history.returns.len() {
        0 => String::new(),
        1 => " It has come back once in 30 days.".into(),
        count => format!(" It has come back {count} times in 30 days."),
    };
    message.line(format!(
        "{began}{loop_name} found it at {}, {} ago, and last saw it at {}.{returns}",
        audience.time(open.first_seen),
        time::roughly(time::between(open.first_seen, audience.now)),
        audience.time(open.last_seen),
    ));
    message.line(match (snooze, &open.history.attention) {
        (Some(snooze), _) => format!("{} has snoozed it until {}.", snooze.by.name, audience.time(snooze.until)),
        (_, Some(Attention::Taken(taken))) => format!("{} is on it, since {}.", taken.by.name, audience.time(taken.at)),
        (_, Some(Attention::PagesAt(at))) => {
            format!("Unless someone answers it, it is escalated at {}.", audience.time(*at))
        }
        _ => String::new(),
    });
    if tried.is_empty() {
        message.line("No plan for it has been tried before.");
    } else {
        timeline::entries(message.title("Tried before"), tried, false, audience);
    }
}
