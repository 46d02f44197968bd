//! How a loop earns autonomy, and how it loses it.

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_model::{
    Actor, Announcement, Audit, Autonomy, Effect, Event, FindingId, Grant, HostName, Level, Loop, Proof, Refusal,
    Trust, Verb, Webhook, text, time,
};

use super::{LoopMachine, Seen};

/// A fix has not held if its finding is back within this time. It is short enough that a log which fills a disk each
/// day does not count against the fix.
const MUST_HOLD: Duration = Duration::from_secs(6 * 3600);

impl LoopMachine<'_> {
    /// Raises the loop by one level. Returns that level and the evidence, which is then used up.
    pub fn promote(&mut self, by: &Actor) -> Result<(Autonomy, Vec<Proof>), Refusal> {
        self.authorize(Verb::Promote, by)?;
        let config = self.context.config;
        let name = self.loop_name();
        let refuse = |why: String| Refusal::BadInput(format!("{name} cannot be promoted. {why}"));
        let manifest =
            self.manifest.ok_or_else(|| refuse("Its manifest has a mistake: see `loopbot check`.".into()))?;
        let to = self.next_level(manifest).map_err(refuse)?;
        let version = config.version_of(manifest);
        let evidence = std::mem::take(&mut self.shared.state.trust.proofs);
        self.shared.state.trust.grant = Some(Grant { level: to, by: by.name.clone(), at: self.context.now, version });
        let gates = evidence.iter().map(|proof| proof.gate.clone()).collect();
        let entry = Audit::Promoted { loop_name: name, to, by: by.clone(), evidence: gates };
        self.effects.extend([Effect::Audit(entry), Effect::Announce(Announcement::Promoted { to, by: by.clone() })]);
        Ok((to, evidence))
    }

    fn next_level(&self, manifest: &Loop) -> Result<Autonomy, String> {
        let config = self.context.config;
        let trust = &self.shared.state.trust;
        let to = match crate::policy::autonomy(trust, manifest, config) {
            Autonomy::Suggest => {
                return Err("It only suggests. Set `autonomy: draft`, and approve its plans first.".into());
            }
            Autonomy::Draft => Autonomy::Apply,
            Autonomy::Apply => Autonomy::Autonomous,
            Autonomy::Autonomous => return Err("It is `autonomous`, the highest level.".into()),
        };
        let mut inspections = manifest.all_steps().into_iter().filter(|step| step.inspects());
        let only_models_look = manifest.inspects() && inspections.all(|step| step.as_agent().is_some());
        if only_models_look || manifest.verification().level == Level::Judgement {
            return Err("Only a model judges its goal. Rest the goal on a script's inspection.".into());
        }
        let has = trust.proofs.len();
        let needs = config.proofs_needed();
        let lacks = [
            (has < needs).then(|| {
                format!(
                    "It needs evidence: {} whose finding was gone at the next inspection and did not soon return, \
                     since its last failure or change of level. It has {has}.",
                    text::count(needs, "approved plan")
                )
            }),
            (manifest.autonomy < to).then(|| format!("Its manifest must say `autonomy: {to}`.")),
            manifest.allow.is_empty().then(|| "Its manifest must list what may run unasked, under `allow`.".into()),
        ];
        let unsaid = config.unset_monitoring_keys(manifest).into_iter().map(|key| {
            format!("Set `{key}` in its manifest or under `[defaults]`, to a value or to `\"\"` to opt out.")
        });
        let lacks: Vec<_> = lacks.into_iter().flatten().chain(unsaid).collect();
        if lacks.is_empty() { Ok(to) } else { Err(lacks.join(" ")) }
    }

    /// Puts the loop back to `draft`. Returns whether it had been promoted.
    pub fn demote(&mut self, why: String) -> bool {
        let Some(Grant { level: from, .. }) = self.shared.state.trust.grant.take() else { return false };
        self.forget_evidence();
        self.effects.push(Effect::Audit(Audit::Demoted { loop_name: self.loop_name(), from, why: why.clone() }));
        self.effects.extend([Effect::Announce(Announcement::Demoted { from, why }), Effect::Broadcast(Event::Wake)]);
        true
    }

    fn forget_evidence(&mut self) {
        self.shared.state.trust.proofs.clear();
        self.shared.state.trust.unproven.clear();
    }

    /// Demotes the loop if it differs from the version that was promoted, or if its promoter is no longer an admin.
    pub fn see_version(&mut self, seen: &Seen) {
        let (Some(grant), config) = (&self.shared.state.trust.grant, self.context.config) else { return };
        let is_same = self.manifest.is_some_and(|manifest| config.version_of(manifest) == grant.version);
        if !is_same || !matches!(seen, Seen::Good { .. }) {
            self.demote("Its manifest, its files or its hosts have changed.".into());
        } else if !config.admins().contains(&grant.by) {
            self.demote(format!("{}, who promoted it, is no longer an admin.", grant.by));
        }
    }

    /// Demotes the loop if a host's address has changed. ssh's own config can move a host without any change to the
    /// bot's config.
    pub(crate) fn see_address(&mut self, host: &HostName, address: &str) {
        let earlier = self.shared.state.trust.addresses.insert(host.clone(), address.to_owned());
        if let Some(earlier) = earlier.filter(|earlier| earlier != address) {
            self.demote(format!("Its host {host} has moved from {earlier} to {address}."));
        }
    }

    pub(crate) fn plan_failed(&mut self, why: String) {
        self.forget_evidence();
        self.demote(why);
    }

    /// Keeps a plan that passed for the next inspection to judge. The plan's own `verify` proves nothing, as a planner
    /// can write `true`.
    pub(crate) fn plan_passed(&mut self, claim: Proof) {
        let unproven = &mut self.shared.state.trust.unproven;
        unproven.retain(|earlier| earlier.finding != claim.finding);
        // Every host of a rollout is judged, however many there are.
        let others = unproven.iter().filter(|earlier| earlier.gate != claim.gate).count();
        unproven.drain(..(others + 1).saturating_sub(Trust::MOST_PROOFS));
        unproven.push(claim);
    }

    pub(crate) fn finding_returned(&mut self, finding: &FindingId) {
        let now = self.context.now;
        let has_held = |proof: &Proof| proof.finding != *finding || time::between(proof.at, now) >= MUST_HOLD;
        self.shared.state.trust.proofs.retain(has_held);
    }

    /// Judges the unproven plans after an inspection that reported the findings in `seen`.
    pub(crate) fn judge_applied_plans(&mut self, seen: &BTreeSet<FindingId>) {
        let open = &self.shared.findings;
        let trust = &mut self.shared.state.trust;
        let wait = self.manifest.map(Loop::resolve_within).unwrap_or_default();
        let may_yet_resolve =
            |proof: &Proof| proof.finding.source == Webhook::SOURCE && self.context.now < time::after(proof.at, wait);
        let in_vain = trust.unproven.iter().filter(|each| seen.contains(&each.finding) && !may_yet_resolve(each));
        if let Some(plan) = in_vain.min_by_key(|each| each.approved_by.len()).cloned() {
            self.forget_evidence();
            // A plan that a person approved may have been meant as a first step, so it does not demote the loop.
            if plan.approved_by.is_empty() {
                self.demote(format!("“{}” ran unasked on {}, and its finding is still there.", plan.title, plan.host));
            }
            return;
        }
        let gone = trust.unproven.extract_if(.., |each| !open.iter().any(|open| open.is(&each.finding)));
        let is_dropped = |proof: &Proof| {
            self.shared.resolved.iter().any(|each| each.is(&proof.finding) && each.history.dropped.is_some())
        };
        // One approval is one piece of evidence, however many hosts it was for.
        for proof in gone.filter(|proof| !is_dropped(proof)) {
            if trust.proofs.iter().all(|earlier| earlier.gate != proof.gate) {
                trust.proofs.push(proof);
            }
        }
        trust.proofs.drain(..trust.proofs.len().saturating_sub(Trust::MOST_PROOFS));
    }
}
