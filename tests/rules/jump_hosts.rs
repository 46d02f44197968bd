//! Hosts that stop answering behind one jump host are one finding.

use loopbot_model::*;

use super::props::*;
use super::rollouts::{fleet, plan_each};
use super::stage::Stage;

fn next_run_without<'s>(s: &'s mut Stage, silent: &[&str]) -> &'s mut Stage {
    let behind = || Ran { jump_host: Some("bastion".into()), ..Ran::silent(refused()) };
    plan_each(s.next_run(), |host| if silent.contains(&host) { behind() } else { found(&[]) })
}

#[test]
fn it_names_the_jump_host_and_is_over_only_when_all_of_them_answer() {
    let mut s = fleet();
    s.install(LOOK);
    next_run_without(&mut s, &["web1", "web2", "web3"]).hears(&["3 hosts behind the jump host bastion do not answer"]);
    assert_says(s.detail(), "could not check everything on web1, web2");
    next_run_without(&mut s, &["web2"]).hears(&[]);
    assert_eq!(s.open_findings(), ["- unreachable:via:bastion"]);
    next_run_without(&mut s, &["web2", "web6"]).hears(&["Now also web6"]);
    next_run_without(&mut s, &[]).hears(&["Resolved"]);
}

#[test]
fn one_silent_host_keeps_its_own_finding() {
    let mut s = fleet();
    s.install(LOOK);
    assert_eq!(next_run_without(&mut s, &["web4"]).open_findings(), ["web4 unreachable"]);
}
