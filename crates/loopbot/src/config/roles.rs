//! `[roles.NAME]`: a role that the members of a Slack user group have too, or whoever a calendar puts on call.

use std::path::Path;

use loopbot_model::{Calendar, Config, GroupId, Platform, web_address};

use super::table::Table;
use super::{StartupSettings, keys};

pub(super) fn read(mut table: Table, fixed: &StartupSettings, folder: &Path, settings: &mut Config) {
    let name = keys::name(&table);
    if !table.has("slack_group") && !table.has("calendar") {
        let help = "Give it `slack_group = \"S0123456789\"`, or a `calendar`. A role that people have by name needs no section.";
        table.error(table.span, format!("the role `{name}` names no user group and no calendar"), help);
    }
    // A promotion lasts only while the person who gave it is an admin, so each outage or hand-over would demote every loop.
    if name == "admin" {
        let help = "Give it by name, under `[people]`.";
        table.error(table.span, "`admin` cannot come from a user group or a calendar", help);
    }
    settings.groups.of_role.extend(group(&mut table, fixed).map(|group| (name.clone(), group)));
    settings.calendars.extend(calendar(&mut table, folder).map(|calendar| (name, calendar)));
    table.finish();
}

fn group(table: &mut Table, fixed: &StartupSettings) -> Option<GroupId> {
    let written = table.take::<String>("slack_group", "\"S0123456789\"")?;
    let group = GroupId::read(written.get_ref());
    if group.is_none() {
        let help = "It looks like `S0123456789`. In Slack, open the group and choose Copy group ID.";
        table.error(written.span(), "`slack_group` takes an id, not a name", help);
    } else if !fixed.platforms.contains_key(&Platform::Slack) {
        let help = "Add a line `[slack]` to switch it on.";
        table.warning(written.span(), "nobody gets this role from the group, as Slack is off", help);
    }
    group
}

fn calendar(table: &mut Table, folder: &Path) -> Option<Calendar> {
    let written = table.take::<String>("calendar", "\"https://example.com/rota.ics\"")?;
    let place = written.get_ref().trim();
    if !place.contains("://") {
        return Some(Calendar::File(super::agents::absolute(folder, Path::new(place))));
    }
    // PagerDuty and Opsgenie give a feed's address with this scheme.
    let url = web_address(&place.replacen("webcal://", "https://", 1));
    if url.is_none() {
        table.unquoted_error("calendar", written.span(), "is not a web address", "Start it with `https://`.");
    }
    url.map(Calendar::Feed)
}
