//! The table of verbs decides who may do what.

use std::time::Duration;

use loopbot_engine::policy;
use loopbot_model::*;

use super::stage::Stage;

/// The verbs that this person may use on a loop whose approvers are ana and bo.
fn allowed(person: &str, config: &Config) -> Vec<Verb> {
    let approvers = ["ana".to_owned(), "bo".to_owned()];
    let is_allowed = |verb: &Verb| policy::authorize(*verb, &person.into(), &approvers, config).is_ok();
    Verb::ALL.iter().copied().filter(is_allowed).collect()
}

fn names(verbs: impl IntoIterator<Item = Verb>) -> String {
    verbs.into_iter().map(Verb::as_str).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_admin_who_is_no_approver_can_look_start_hold_back_and_manage() {
    insta::assert_snapshot!(names(allowed("cy", &Stage::empty().config)), @"status pending findings why hosts host timeline digest health list runs show logs cost ask run stop pause freeze promote demote retire help");
}

#[test]
fn a_broken_config_stops_what_would_let_a_command_run() {
    let config = Stage::empty().config;
    let still = allowed("bo", &Config { is_stale: true, ..config.clone() });
    let lost = allowed("bo", &config).into_iter().filter(|verb| !still.contains(verb));
    insta::assert_snapshot!(names(lost), @"approve extend resume");
}

#[test]
fn an_order_that_arrives_an_hour_late_is_refused_unless_it_is_harmless() {
    let is_refused = |verb: &Verb| policy::refuse_if_late(*verb, Duration::from_secs(3600)).is_err();
    insta::assert_snapshot!(names(Verb::ALL.iter().copied().filter(is_refused)), @"ask approve ack run stop extend snooze resume promote retire");
}
