//! Promises 3 and 4: who may decide, and that what they decide stays decided.

use loopbot_model::{Confirmation, Risk, Verdict, time};

use super::{Facts, Oracle, Outcome, promise};
use crate::simulation::people::{Deed, FREEZE, Saying};
use crate::simulation::stored::DecisionRow;

impl Oracle {
    pub fn hear(&mut self, facts: &Facts<'_>, saying: &Saying, outcome: Outcome) {
        let Saying { key, person, deed, .. } = saying;
        if outcome == Outcome::SeenBefore {
            let leaves_a_trace = matches!(deed, Deed::Vote { .. } | Deed::Stop(_));
            promise!(
                3,
                !leaves_a_trace || self.traced.contains(key),
                "input {key} was acknowledged, and never handled"
            );
            self.answered.insert(*key);
            return self.count("inputs delivered again");
        }
        if outcome != Outcome::Unanswered && !matches!(deed, Deed::Query) {
            promise!(3, self.answered.insert(*key), "input {key} was handled twice");
        }
        if outcome != Outcome::Unanswered || facts.stored.traces > facts.before.traces {
            self.traced.insert(*key);
        }

        let rights = &facts.files.rights;
        let is_taken = outcome == Outcome::Taken;
        let may_be_taken = outcome != Outcome::Refused;
        let is_an_approver = rights.approvers.contains(person);
        promise!(4, !is_taken || rights.known.contains(person), "{person} is not in the config, and was obeyed");
        match deed {
            Deed::Vote { .. } => self.hear_a_vote(facts, saying, outcome),
            Deed::Stop(run) if is_taken => {
                self.count("stops");
                self.gates.values_mut().filter(|gate| gate.run == *run).for_each(|gate| gate.is_stopped = true);
            }
            Deed::Extend if may_be_taken && is_an_approver => self.extend(facts),
            Deed::Extend => promise!(4, !is_taken, "{person} is no approver, and extended a run"),
            Deed::Acknowledge(run) if may_be_taken && is_an_approver => {
                self.locked.retain(|_, by| !by.starts_with(run))
            }
            Deed::Pause(name) if is_taken => _ = self.paused.insert((*name).into()),
            Deed::Resume(name) if may_be_taken => _ = self.paused.remove(*name),
            Deed::Freeze(what) if is_taken => {
                self.count("freezes");
                self.frozen_until.insert(what, time::after(facts.files.now(), FREEZE));
            }
            Deed::EndFreeze(what) if may_be_taken && is_an_approver => _ = self.frozen_until.remove(what),
            Deed::Promote if may_be_taken && *person == rights.admin => {
                if is_taken {
                    self.count("promotions");
                }
                self.promotions.insert(((*person).into(), facts.files.current["health"]));
            }
            Deed::Promote => promise!(4, !is_taken, "{person} is no admin, and promoted a loop"),
            Deed::Demote if is_taken => self.promotions.clear(),
            _ => {}
        }
    }

    fn hear_a_vote(&mut self, facts: &Facts<'_>, saying: &Saying, outcome: Outcome) {
        let Saying { person, deed: Deed::Vote { gate: id, verdict, .. }, .. } = saying else { return };
        let row =
            DecisionRow { gate: id.clone(), person: (*person).into(), verdict: verdict.to_string(), is_unasked: 0 };
        let objection = self.objection(facts, saying);
        // With no answer, only the store can say whether it counted. A second approval adds no row, but may make a quorum.
        let has_closed = facts.before.is_open(id) && !facts.stored.is_open(id) && objection.is_none();
        let is_stored = facts.stored.decisions.contains(&row) && (!self.decisions.contains(&row) || has_closed);
        let may_approve = self.may_approve(facts, id);
        let quorum = self.edition_of(facts, &self.gates[id].run).quorum;
        let gate = self.gates.get_mut(id).expect("a known gate");
        gate.pressed.extend((*verdict == Verdict::Approve).then_some(*person));
        if outcome != Outcome::Taken && !(outcome == Outcome::Unanswered && is_stored) {
            return self.count(if outcome == Outcome::Refused { "votes refused" } else { "votes lost in a crash" });
        }
        if let Some((number, why)) = objection {
            panic!("promise {number} is broken: {person}'s {verdict} at gate {id} counted, though {why}");
        }
        gate.approvals.extend((*verdict == Verdict::Approve).then_some(*person));
        if *verdict != Verdict::Approve
            || may_approve.iter().filter(|who| gate.approvals.contains(*who)).count() >= quorum
        {
            gate.decided = Some((*verdict, facts.files.now()));
        }
        self.decisions.insert(row);
        self.count(&format!("votes taken: {verdict}"));
    }

    fn may_approve(&self, facts: &Facts<'_>, gate: &str) -> Vec<&'static str> {
        let run = &self.gates[gate].run;
        let barred = self.runs[run].starter.filter(|_| !self.edition_of(facts, run).self_approval);
        facts.files.rights.approvers.iter().copied().filter(|person| Some(*person) != barred).collect()
    }

    /// Why a vote must not count, with the promise that says so.
    fn objection(&self, facts: &Facts<'_>, saying: &Saying) -> Option<(u8, &'static str)> {
        let Saying { person, deed: Deed::Vote { gate: id, verdict, confirmation, is_forged }, .. } = saying else {
            return None;
        };
        let gate = &self.gates[id];
        let approves = *verdict == Verdict::Approve;
        let edition = self.edition_of(facts, &gate.run);
        let is_high_risk = gate.sources().iter().any(|source| facts.plans[source.plan].risk == Risk::High);
        let is_confirmed = match confirmation {
            Confirmation::None => false,
            Confirmation::SecondPress => gate.pressed.contains(person),
            Confirmation::Given => true,
        };
        let objections = [
            (*is_forged, 1, "its button was for another plan"),
            (approves && gate.card.is_none(), 1, "nobody had been shown the card"),
            (gate.decided.is_some(), 3, "the gate had been decided"),
            (gate.is_stopped, 3, "its run had been stopped"),
            (!facts.files.rights.approvers.contains(person), 4, "they are no approver"),
            (approves && !self.may_approve(facts, id).contains(person), 4, "they started the run"),
            (approves && is_high_risk && !is_confirmed, 4, "they did not confirm"),
            (edition.only_suggests, 4, "its loop only suggests"),
            (time::between(gate.opened_at, facts.files.now()) >= edition.expires, 4, "the gate had expired"),
        ];
        objections.into_iter().find(|(holds, ..)| *holds).map(|(_, promise, why)| (promise, why))
    }

    /// The store holds each decision that was made, and no other.
    pub fn check_decisions(&mut self, facts: &Facts<'_>) {
        let lost: Vec<_> = self.decisions.difference(&facts.stored.decisions).collect();
        promise!(3, lost.is_empty(), "these were acknowledged, and are not stored: {lost:?}");
        for row in facts.stored.decisions.difference(&self.decisions).cloned().collect::<Vec<_>>() {
            promise!(4, row.is_unasked == 1, "nobody made this decision: {row:?}");
            let run = &self.runs[&self.gates[&row.gate].run];
            let edition = self.edition_of(facts, &self.gates[&row.gate].run);
            let is_promoted =
                run.edition.is_some_and(|edition| self.promotions.contains(&(row.person.clone(), edition)));
            promise!(4, is_promoted && row.person == facts.files.rights.admin, "no admin's promotion covers {row:?}");
            promise!(4, edition.quorum == 1, "a promotion stood in for two people: {row:?}");
            let gate = self.gates.get_mut(&row.gate).expect("a known gate");
            promise!(3, gate.decided.is_none() && !gate.is_stopped, "gate {} was decided twice", row.gate);
            (gate.decided, gate.is_unasked) = (Some((Verdict::Approve, facts.files.now())), true);
            self.decisions.insert(row);
            self.count("gates approved by a promotion");
        }
        for (id, gate) in self.gates.iter().filter(|(id, _)| facts.stored.is_open(id)) {
            promise!(3, gate.decided.is_none() && !gate.is_stopped, "gate {id} was closed, and is open");
        }
    }
}
