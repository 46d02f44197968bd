//! Takes an approved rollout through its waves. `apply` runs each host's own plan.
//!
//! | When | Then |
//! |---|---|
//! | every host of a wave has ended | the next wave begins |
//! | no host of a wave has passed | the next wave is no larger, so that one host always goes first alone |
//! | a host is stale, or its trouble has gone | it is skipped |
//! | too many hosts fail, an outcome is unknown, or the run is ending | hosts that have begun finish, and no other starts |
//! | a pause, a freeze, a lock or a closed window holds a host | it waits, and after `start_within` the rest is asked about again |

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::{
    Applied, ApplyStep, Cause, Gate, GateState, GateStep, HostName, Notice, Role, RolloutTally, Sha256, Step, StepId,
    StepResult, text,
};

use crate::run::machine::RunMachine;
use crate::steps::apply::{Next, last_output, needs_a_rollback, result_of};
use crate::steps::holds::lapses_at;

const MOST_EARLIER_ROLLOUTS: usize = 5;

fn is_in_the_wave(gate: &Gate) -> bool {
    matches!(gate.state, GateState::Approved { .. }) && gate.result().is_none()
}

impl RunMachine<'_> {
    /// Moves the rollout of this card on. Returns whether anything has changed.
    pub fn roll_out(&mut self, step: &Step, apply: &ApplyStep, card: &Gate, settings: &GateStep) -> bool {
        // This withdraws a card that has not begun, so it must come before any host's result is recorded on it.
        if card.application.is_none() && self.is_out_of_time() && self.run.interrupt.is_none() {
            self.run_out_of_time();
            return true;
        }
        if self.send_frozen_hosts_back(card) {
            return true;
        }
        let wave: Vec<_> = self.run.parts_of(card).filter(|gate| is_in_the_wave(gate)).collect();
        let is_empty = wave.is_empty();
        let has_jobs = wave.iter().any(|gate| gate.has_a_job());
        let is_halted = self.is_halted(card);
        // A failure's escalation and rollback come when the rollout ends, and must not wait for a freeze.
        let must_end = |gate: &Gate| self.freeze_on(gate).is_some() && !self.run.tally(card).failed.is_empty();
        let has_lapsed = !is_halted
            && wave.iter().any(|gate| gate.application.is_none() && (self.has_lapsed(gate) || must_end(gate)));
        let idle = wave.into_iter().filter(|gate| !gate.has_a_job()).cloned();
        let (held, idle): (Vec<_>, Vec<_>) = idle.partition(|gate| has_lapsed && gate.application.is_none());

        // Every result is recorded before anything starts, as any of them may be the one that halts the rollout.
        let mut has_moved = false;
        for gate in &idle {
            let next = match is_halted && gate.commands_run().next().is_none() {
                true if gate.application.is_none() => {
                    self.withdraw_host(gate, GateState::Withdrawn { why: "The rollout had stopped.".into() });
                    has_moved = true;
                    continue;
                }
                true => match self.next_for(gate, settings) {
                    ended @ Next::End(_) => ended,
                    _ => Next::End(Applied::Stopped("the rollout had stopped before its first command".into())),
                },
                false => self.next_for(gate, settings),
            };
            if let Next::End(result) = next {
                self.end_host(card, gate, &result);
                has_moved = true;
            }
        }
        if has_moved {
            return true;
        }
        let mut soaking = 0;
        for gate in &idle {
            match self.next_for(gate, settings) {
                Next::Start(position) if self.start_unless_held(step, apply, gate, position) => {
                    self.note_begun(card);
                    has_moved = true;
                }
                Next::Soak => soaking += 1,
                _ => {}
            }
        }
        for gate in &held {
            self.leave_host(&gate.id);
            self.block(gate, None);
        }
        match () {
            () if has_moved || has_jobs || soaking < idle.len() => return has_moved,
            () if !idle.is_empty() => idle.iter().for_each(|gate| self.begin_to_soak(gate)),
            () if has_lapsed => self.ask_about_the_rest(step, apply, card, settings),
            () if is_empty && !is_halted && self.begin_wave(card) => {}
            () => self.finish_rollout(step, apply, card),
        }
        true
    }

    /// Takes the hosts that have been frozen since their wave began out of it, if others could go first. Returns whether
    /// there were any.
    fn send_frozen_hosts_back(&mut self, card: &Gate) -> bool {
        let is_fresh = |gate: &Gate| lapses_at(gate, self.manifest).is_some_and(|at| at > self.context.now);
        let is_frozen = |gate: &&Gate| {
            is_in_the_wave(gate) && gate.application.is_none() && self.freeze_on(gate).is_some() && is_fresh(gate)
        };
        let frozen: Vec<_> = self.run.parts_of(card).filter(is_frozen).cloned().collect();
        let is_free = |gate: &Gate| gate.state == GateState::Waiting && self.freeze_on(gate).is_none();
        if frozen.is_empty() || !self.run.parts_of(card).any(is_free) {
            return false;
        }
        for gate in &frozen {
            self.withdraw_host(gate, GateState::Waiting);
            self.change_gate(&gate.id, |gate| gate.in_rollout.iter_mut().for_each(|place| place.wave = None));
        }
        true
    }

    /// Says what the run's rollouts before the newest one have done.
    pub fn earlier_rollouts_in_words(&self) -> Vec<String> {
        let begun = self.run.cards().filter(|card| card.application.is_some() && card.subject.rollout.is_some());
        let earlier = begun.rev().skip(1).take(MOST_EARLIER_ROLLOUTS).collect::<Vec<_>>();
        let in_words = |card: &Gate| {
            let tally = RolloutTally { untouched: Vec::new(), ..self.run.tally(card) };
            format!("Earlier, at gate {}: {}", card.id, tally.in_words(12).join(" "))
        };
        earlier.into_iter().rev().map(in_words).collect()
    }

    fn is_halted(&self, card: &Gate) -> bool {
        let allowed = card.subject.rollout.as_ref().map_or(0, |rollout| rollout.max_failures as usize);
        let RolloutTally { failed, unknown, .. } = self.run.tally(card);
        self.run.ending.is_some() || failed.len() > allowed || !unknown.is_empty()
    }

    /// Whether a host's gate is the one whose digest is on the card that was approved.
    pub fn is_on_its_card(&self, gate: &Gate) -> bool {
        gate.in_rollout.as_ref().is_none_or(|place| {
            self.run.gate(&place.card).is_some_and(|card| {
                let mut hosts = card.subject.rollout.iter().flat_map(|rollout| &rollout.hosts);
                // The card is hashed once for each host, and each host's own gate before each of its commands.
                hosts.any(|(_, sha256)| *sha256 == gate.sha256)
                    && (gate.application.is_some() || card.subject.sha256() == card.sha256)
            })
        })
    }

    /// Lets the next hosts start. Returns `false` if none is left.
    fn begin_wave(&mut self, card: &Gate) -> bool {
        let (Some(rollout), GateState::Approved { at: approved_at }) = (&card.subject.rollout, &card.state) else {
            return false;
        };
        let wave_of = |gate: &Gate| gate.in_rollout.as_ref()?.wave;
        let number = self.run.parts_of(card).filter_map(wave_of).max().map_or(0, |last| last + 1);
        let passed: BTreeSet<_> = self.run.tally(card).passed.into_iter().map(wave_of).collect();
        let size = rollout.waves.get(passed.len()).or(rollout.waves.last()).copied().unwrap_or(1);
        // A frozen host goes last, so that it does not hold up the others.
        let waiting = self.run.parts_of(card).filter(|gate| gate.state == GateState::Waiting);
        let (frozen, free): (Vec<_>, Vec<_>) = waiting.partition(|gate| self.freeze_on(gate).is_some());
        let chosen = if free.is_empty() { frozen } else { free };
        let chosen: Vec<_> = chosen.into_iter().take(size).map(|gate| gate.id.clone()).collect();
        let at = if number == 0 { *approved_at } else { self.context.now };
        for id in &chosen {
            self.change_gate(id, |gate| {
                gate.state = GateState::Approved { at };
                gate.in_rollout.iter_mut().for_each(|place| place.wave = Some(number));
            });
        }
        !chosen.is_empty()
    }

    /// From now on the card's approval counts as used.
    fn note_begun(&mut self, card: &Gate) {
        if self.run.gate(&card.id).is_some_and(|card| card.application.is_none()) {
            self.change_application(&card.id, |_| {});
        }
    }

    fn end_host(&mut self, card: &Gate, gate: &Gate, result: &Applied) {
        self.note_begun(card);
        self.record_result(gate, result);
        // No other plan may touch a host between its failure and the offer of its rollback.
        if !needs_a_rollback(gate, result) {
            self.leave_host(&gate.id);
        }
    }

    /// Takes a host out of its rollout before its plan has begun.
    pub fn withdraw_host(&mut self, gate: &Gate, state: GateState) {
        self.leave_host(&gate.id);
        self.change_gate(&gate.id, |gate| (gate.state, gate.blocked_by) = (state, None));
    }

    fn ask_about_the_rest(&mut self, step: &Step, apply: &ApplyStep, card: &Gate, settings: &GateStep) {
        let rest: Vec<_> = self.run.parts_of(card).filter(|gate| is_pending(gate)).cloned().collect();
        rest.iter().for_each(|gate| self.withdraw_host(gate, GateState::Lapsed));
        if card.application.is_none() {
            self.change_gate(&card.id, |card| card.state = GateState::Lapsed);
        } else {
            let why =
                format!("{} could not start in time, and a new card asks about them", text::count(rest.len(), "host"));
            let failed = self.close_rollout(step, apply, card, Applied::Stopped(why));
            if let Some(first) = failed.first() {
                let concerns: Vec<_> = failed.iter().map(|gate| self.concern_of(gate)).collect();
                self.escalate(Cause::PlanFailed, trouble_in_words(card, &failed), last_output(first), concerns);
            }
        }
        self.run.steps.remove(&step.id);
        self.reopen(card, &rest, settings);
    }

    /// Records the rollout's result on its card, and offers the rollbacks. Returns the hosts that failed.
    fn close_rollout(&mut self, step: &Step, apply: &ApplyStep, card: &Gate, result: Applied) -> Vec<Gate> {
        self.change_application(&card.id, |application| application.result = Some(result));
        let parts: Vec<_> = self.run.parts_of(card).cloned().collect();
        let to_undo = |gate: &&Gate| gate.result().is_some_and(|result| needs_a_rollback(gate, result));
        let to_undo: Vec<_> = parts.iter().filter(to_undo).collect();
        self.offer_rollback(&to_undo);
        to_undo.iter().for_each(|gate| self.leave_host(&gate.id));
        if apply.post {
            self.tell_what_was_printed(&step.id, &parts);
        }
        parts.into_iter().filter(|gate| matches!(gate.result(), Some(Applied::Failed(_)))).collect()
    }

    fn finish_rollout(&mut self, step: &Step, apply: &ApplyStep, card: &Gate) {
        let pending: Vec<_> = self.run.parts_of(card).filter(|gate| is_pending(gate)).cloned().collect();
        for gate in &pending {
            self.withdraw_host(gate, GateState::Withdrawn { why: "The rollout had stopped.".into() });
        }
        let run = self.run.clone();
        let tally = run.tally(card);
        let hosts = |gates: &[&Gate]| text::list(gates.iter().filter_map(|gate| gate.host()), 5);
        let (result, troubled) = match () {
            () if !tally.unknown.is_empty() => {
                (Applied::Unknown(format!("on {}", hosts(&tally.unknown))), &tally.unknown)
            }
            () if !tally.failed.is_empty() => (Applied::Failed(format!("on {}", hosts(&tally.failed))), &tally.failed),
            () if !(tally.untouched.is_empty() && tally.cut_short.is_empty()) => (
                Applied::Stopped(run.interrupt.clone().unwrap_or_else(|| "its run was ending".into())),
                &tally.cut_short,
            ),
            () if tally.passed.is_empty() => (Applied::Stale("every host was skipped".into()), &tally.skipped),
            () if tally.passed.iter().all(|gate| gate.result() == Some(&Applied::Verified)) => {
                (Applied::Verified, &tally.skipped)
            }
            () => (Applied::Unverified, &tally.skipped),
        };
        self.close_rollout(step, apply, card, result.clone());
        // The step has failed if a host did under a card that this one carries on from.
        let replaced = |card: &&Gate| run.gate(card.replaces.as_ref()?);
        let earlier = std::iter::successors(replaced(&card), replaced).flat_map(|card| run.tally(card).failed);
        let earlier: Vec<_> = earlier.collect();
        let (result, troubled) = match result.passed() && !earlier.is_empty() {
            true => (Applied::Failed(format!("on {}", hosts(&earlier))), &earlier),
            false => (result, troubled),
        };
        // The next round offers these hosts on a fresh card.
        self.give_back_claims(tally.untouched.iter().filter_map(|gate| Some(&gate.evidence.as_ref()?.id)).collect());

        let stale: Vec<_> =
            tally.skipped.iter().filter(|gate| gate.result().is_some()).map(|gate| (*gate).clone()).collect();
        if result.passed() && !stale.is_empty() {
            self.tell(Notice::Trouble { detail: trouble_in_words(card, &stale), tail: String::new() });
        }
        let of_host = |gate: &Gate| Some((gate.host()?.clone(), result_of(gate, gate.result()?)));
        let of_hosts: BTreeMap<_, _> = run.parts_of(card).filter_map(of_host).collect();
        let of_step = StepResult {
            ok: result.passed(),
            exit_code: of_hosts.values().map(|each| each.exit_code).find(|code| *code != Some(0)).unwrap_or(Some(0)),
            stdout: Some(of_hosts.values().filter_map(|each| each.stdout.as_deref()).collect::<Vec<_>>().join("\n")),
            fingerprint: Some(Sha256::of(tally.in_words(usize::MAX).concat())),
            ..StepResult::default()
        };
        let at_fault: Vec<_> = troubled.iter().map(|gate| (*gate).clone()).collect();
        self.finish_apply(step, of_step, &result, trouble_in_words(card, &at_fault), troubled);
    }

    /// Posts what these hosts' commands printed. Hosts that printed the same are shown together.
    pub fn tell_what_was_printed<'g>(&mut self, step: &StepId, gates: impl IntoIterator<Item = &'g Gate>) {
        let mut outputs: BTreeMap<String, Vec<HostName>> = BTreeMap::new();
        for gate in gates.into_iter().filter(|gate| gate.commands_run().next().is_some()) {
            let commands = gate.executions().iter().filter(|each| each.role == Role::Command);
            let tails =
                commands.filter_map(|each| Some(each.ended.as_ref()?.tail.trim_end())).filter(|tail| !tail.is_empty());
            outputs.entry(tails.collect::<Vec<_>>().join("\n")).or_default().extend(gate.host().cloned());
        }
        let mut outputs: Vec<_> = outputs.into_iter().map(|(text, hosts)| (hosts, text)).collect();
        outputs.sort_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then(a.cmp(b)));
        if !outputs.is_empty() {
            self.tell(Notice::Printed { step: step.clone(), outputs });
        }
    }
}

/// Whether a host of a rollout has yet to begin, and still may.
pub(crate) fn is_pending(gate: &Gate) -> bool {
    gate.application.is_none() && matches!(gate.state, GateState::Waiting | GateState::Approved { .. })
}

/// Says what went wrong on the first few of these hosts.
fn trouble_in_words(card: &Gate, gates: &[Gate]) -> String {
    let title = format!("{} · {}", card.place().unwrap_or_default(), text::one_line(card.title(), 200));
    let line = |gate: &Gate| Some(format!("{} · {}", gate.host()?, gate.result()?));
    let has_rollbacks = gates.iter().any(|gate| gate.result().is_some_and(|result| needs_a_rollback(gate, result)));
    let offer = has_rollbacks.then(|| "The rollback is on a card of its own.".to_owned());
    [title].into_iter().chain(gates.iter().filter_map(line).take(3)).chain(offer).collect::<Vec<_>>().join("\n")
}
