//! Hosts that stop answering behind one jump host are one finding, which names that jump host.

use std::collections::BTreeSet;

use loopbot_model::{Dropped, Finding, FindingId, HostName, OpenFinding, text};

use crate::findings::inspection::{InspectionResult, failed_check};
use crate::findings::resolution::Absence;
use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// Replaces these hosts' own findings in a report. A host keeps its own if that is open already or is snoozed.
    pub fn join_hosts_behind(&self, jump_host: &str, mut hosts: Vec<&HostName>, report: &mut InspectionResult) {
        let source = report.source.clone();
        let id = |host: Option<&HostName>, key: &str| FindingId {
            source: source.clone(),
            host: host.cloned(),
            key: key.into(),
        };
        hosts.retain(|host| {
            self.open_finding(&id(Some(host), Finding::UNREACHABLE)).is_none()
                && !self.shared.state.is_in_maintenance(Some(host), self.context.now)
        });
        let key = format!("{}{jump_host}", Finding::UNREACHABLE_VIA);
        let open = self.open_finding(&id(None, &key));
        if open.is_none() && hosts.len() < 2 {
            return;
        }
        let own: Vec<_> =
            hosts.iter().filter_map(|host| report.seen.remove(&id(Some(host), Finding::UNREACHABLE))).collect();
        let Some(first) = own.first() else { return };
        let earlier = open.into_iter().flat_map(|open| self.still_silent(open, report));
        let members: BTreeSet<_> = earlier.chain(hosts.into_iter().cloned()).map(|host| host.to_string()).collect();
        let verb = if members.len() == 1 { "does" } else { "do" };
        let title =
            format!("{} behind the jump host {jump_host} {verb} not answer", text::count(members.len(), "host"));
        let why = format!("{}. {}", text::list(&members, 20), first.finding.detail.as_deref().unwrap_or_default());
        report.add(0, Finding { members, ..failed_check(&key, &title, None, &why) }, first.by);
    }

    /// The members of a jump host's finding that have not answered, and have not left the loop.
    fn still_silent(&self, open: &OpenFinding, report: &InspectionResult) -> Vec<HostName> {
        let has_answered =
            |host: &_| report.answered.get(host).is_some_and(|answer| answer.by.number >= open.basis.inspection);
        let silent = open.finding.machines().into_iter().filter(|host| !has_answered(host)).flatten();
        silent.filter(|host| self.run.kept_to.is_some() || self.run.hosts.contains(host)).collect()
    }

    /// A jump host's finding is over only when none of its hosts is silent any more.
    pub fn absence_of_a_jump_host(&self, open: &OpenFinding, report: &InspectionResult) -> Absence {
        match open.finding.machines().iter().find_map(|host| report.answered.get(host)) {
            _ if !self.still_silent(open, report).is_empty() => Absence::Unchanged,
            Some(answer) => Absence::Resolved(answer.by.number),
            None => self.dropped(open, Dropped::HostLeft),
        }
    }
}
