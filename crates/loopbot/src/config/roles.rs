//! `[roles.NAME]`: a role that the members of a Slack user group have too.

use std::collections::BTreeMap;

use loopbot_model::{GroupId, Platform};

use super::table::Table;
use super::{StartupSettings, keys};

pub(super) fn read(top: &mut Table, fixed: &StartupSettings) -> BTreeMap<String, GroupId> {
    top.tables("roles").into_iter().filter_map(|table| role(table, fixed)).collect()
}

fn role(mut table: Table, fixed: &StartupSettings) -> Option<(String, GroupId)> {
    let name = keys::name(&table);
    if !table.has("slack_group") {
        let help = "Give it `slack_group = \"S0123456789\"`. A role that people have by name needs no section.";
        table.error(table.span, format!("the role `{name}` names no user group"), help);
    }
    // A promotion lasts only while the person who gave it is an admin, so each Slack outage would demote every loop.
    if name == "admin" {
        table.error(table.span, "`admin` cannot come from a user group", "Give it by name, under `[people]`.");
    }
    let group = table.take::<String>("slack_group", "\"S0123456789\"").and_then(|written| {
        let group = GroupId::read(written.get_ref());
        if group.is_none() {
            let help = "It looks like `S0123456789`. In Slack, open the group and choose Copy group ID.";
            table.error(written.span(), "`slack_group` takes an id, not a name", help);
        } else if !fixed.platforms.contains_key(&Platform::Slack) {
            let help = "Add a line `[slack]` to switch it on.";
            table.warning(written.span(), "nobody gets this role from the group, as Slack is off", help);
        }
        group
    });
    table.finish();
    Some((name, group?))
}
