//! Earned autonomy: a promotion with its evidence, and what a promoted loop's cards say.

use loopbot_model::message::Message;
use loopbot_model::{Autonomy, Gate, GateStep, LoopName, Proof, Sha256, Veto, text, time};

use super::{Audience, RunView, some_of};

pub(super) fn what_it_means(level: Autonomy) -> &'static str {
    match level {
        Autonomy::Suggest => "Its plans are only posted.",
        Autonomy::Draft => "Every plan waits for approval.",
        Autonomy::Apply => "Low-risk plans on its allow list are announced, and run unless someone says no.",
        Autonomy::Autonomous => "Low-risk plans on its allow list run at once, and are posted afterwards.",
    }
}

/// Builds the answer to `promote`. `version` is the loop's current version.
pub fn promoted(name: &LoopName, to: Autonomy, (evidence, version): (&[Proof], Sha256), audience: Audience) -> Message {
    let mut message = Message::default();
    message.title(format!("{name} is promoted to {to}")).line(what_it_means(to));
    message.gap().line(format!(
        "The evidence: {} whose finding was gone at the next inspection.",
        text::count(evidence.len(), "plan")
    ));
    let newest_first: Vec<_> = evidence.iter().rev().collect();
    some_of(&mut message, &newest_first, audience.most, |message, proof| {
        let older = if proof.version == version { "" } else { " · under an earlier version of the loop" };
        let at = audience.time(proof.at);
        let who = approved_by(&proof.approved_by);
        message.line(format!("{at} · {} · {} · {who} · gate {}{older}", proof.host, proof.title, proof.gate));
    });
    message.gap().prose(format!("A failed plan, any change to the loop, or `demote {name}` takes it back to draft."));
    message
}

pub(super) fn approved_by(people: &[loopbot_model::PersonName]) -> String {
    if people.is_empty() { "applied unasked".into() } else { format!("approved by {}", text::list(people, 3)) }
}

/// Returns a prefix for a card's first line, so that even a notification shows that the plan runs without approval.
pub(super) fn title_prefix(gate: &Gate) -> &'static str {
    match gate.veto {
        Some(Veto::Announced | Veto::Delivered(_)) if gate.is_open() => "Will fix unless vetoed: ",
        _ if gate.is_unasked() => "Unasked: ",
        _ => "",
    }
}

pub(super) fn veto(card: &mut Message, view: RunView<'_>, gate: &Gate, settings: &GateStep) {
    let when = match &gate.veto {
        None => return,
        Some(Veto::Off(why)) => {
            card.line(format!("It waits for approval, as {why}."));
            return;
        }
        Some(Veto::Announced) => format!("within {}", time::in_words(settings.veto_window)),
        Some(Veto::Delivered(at)) => {
            format!("by {}", view.time(time::after(*at, settings.veto_window), gate.opened_at))
        }
    };
    card.title(format!("⏳ This runs by itself unless someone presses Reject {when}."));
}
