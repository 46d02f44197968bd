//! `[ask]`.

use std::num::NonZeroU64;

use loopbot_model::{AskSettings, Cap, Config, text};
use toml::Spanned;

use super::table::Table;

const USUAL: Cap = Cap { tokens: 200_000, spend_usd: 1.0 };
/// By default, a day's questions may use as much as this many of the largest.
const QUESTIONS_A_DAY: u32 = 10;

pub(super) fn read(mut table: Table, settings: &Config) -> Option<AskSettings> {
    if !table.has("agent") {
        table.error(table.span, "`[ask]` needs an `agent`", "Name one from `[agents]`, or remove the section.");
    }
    let agent = table.take::<String>("agent", "\"default\"");
    if let Some(name) = agent.as_ref().filter(|name| !settings.agents.contains_key(name.get_ref().as_str())) {
        let help =
            format!("{} A section `[agents.NAME]` adds one.", text::suggest(name.get_ref(), settings.agents.keys()));
        table.error(name.span(), format!("there is no agent `{}`", name.get_ref()), help);
    }
    let mut list = |key, example: &str, problem: &dyn Fn(&String) -> Option<(&'static str, &'static str)>| {
        let all = table.take::<Vec<Spanned<String>>>(key, &format!("[\"{example}\"]"))?.into_inner();
        for (each, (what, help)) in all.iter().filter_map(|each| Some((each, problem(each.get_ref())?))) {
            table.error(each.span(), format!("`{}` is {what}", each.get_ref()), help);
        }
        Some(all.into_iter().map(Spanned::into_inner).collect::<Vec<_>>())
    };
    let hosts = list("hosts", "fleet", &|name| {
        let is_unknown = settings.hosts_in(std::slice::from_ref(name)).is_empty();
        is_unknown.then_some(("no host and no group", "Name one from `[hosts]`."))
    });
    let paths = list("paths", "/var/log", &|path| {
        (!path.starts_with('/') || path.contains(".."))
            .then_some(("not an absolute path", "Write one like `/var/log`."))
    });
    let approvers = list("approvers", "oncall", &|_| None);
    let (each, daily) = table.table("budget").map_or((USUAL, USUAL.times(QUESTIONS_A_DAY)), |mut budget| {
        let each = cap(&mut budget, ["tokens", "spend_usd"], USUAL);
        let daily = cap(&mut budget, ["daily_tokens", "daily_spend_usd"], each.times(QUESTIONS_A_DAY));
        budget.finish();
        (each, daily)
    });
    table.finish();
    Some(AskSettings {
        agent: agent?.into_inner().into(),
        hosts: hosts.unwrap_or_else(|| settings.hosts.keys().map(ToString::to_string).collect()),
        paths: paths.unwrap_or_else(|| vec!["/var/log".into()]),
        approvers,
        each,
        daily,
    })
}

/// Reads a limit on tokens and one on money.
pub(super) fn cap(table: &mut Table, [of_tokens, of_spend]: [&'static str; 2], usual: Cap) -> Cap {
    let tokens = table.take::<NonZeroU64>(of_tokens, "20000000").map(|tokens| tokens.into_inner().get());
    let spend = table.take::<f64>(of_spend, "100");
    if let Some(spend) = spend.as_ref().filter(|usd| !(usd.get_ref().is_finite() && *usd.get_ref() > 0.0)) {
        table.error(spend.span(), format!("`{of_spend}` must be a number above 0"), "Write one like `100` or `2.50`.");
    }
    Cap { tokens: tokens.unwrap_or(usual.tokens), spend_usd: spend.map_or(usual.spend_usd, Spanned::into_inner) }
}
