//! A gate that nobody answers gets reminders first, and an escalation last.

use super::props::*;
use super::stage::Stage;

fn asking(gate_keys: &str) -> Stage {
    let mut s = Stage::offering(&fix_with(gate_keys), truncate());
    s.so_far();
    s
}

#[test]
fn by_default_the_reminder_comes_half_way() {
    asking("expires: 4h").wait("119m").hears(&[]).wait("1m").hears(&["Reminder"]).wait("2h").hears(&["gate expired"]);
}

#[test]
fn there_are_three_at_most() {
    asking("expires: 7d").wait("12h").hears(&["Reminder"; 3]).wait("7d").hears(&["gate expired"]);
    asking("remind: 10m").wait("30m").hears(&["Reminder"; 3]).wait("23h").hears(&[]);
}

#[test]
fn those_that_came_due_in_downtime_make_one_or_none_if_it_has_expired() {
    asking("remind: 1h").crash("150m").hears(&["Reminder"]).wait("30m").hears(&["Reminder"]);
    asking("remind: 1h").crash("2d").hears(&["gate expired"]);
}

#[test]
fn a_decided_gate_gets_none() {
    asking("remind: 1m").approve("bo").wait("5m").hears(&[]);
}
