//! Checks rotas and pagers. With `--send-page`, it also sends a test through every hop that is not a chat message.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use loopbot_model::{
    Cause, Closure, Config, Diagnosis, Escalation, EscalationStatus, Loop, Over, Pager, PagerKind, PersonName, Target,
    Trouble, short_id, text, time,
};
use loopbot_service::{Setup, call_pager, read_rota};

use super::report::{Area, Check};

/// Every hop of the config's chain and of the loops' own.
pub fn hops<'a>(settings: &'a Config, loops: &'a [Loop]) -> impl Iterator<Item = &'a Target> {
    let chains = loops.iter().filter_map(|each| each.escalate_to.as_ref()).chain(&settings.defaults.escalate_to);
    chains.flatten().map(|hop| &hop.to)
}

/// Reads each calendar. Returns the checks, and everyone whom a chain would now tell directly.
pub async fn rotas(settings: &Config, loops: &[Loop], setup: &Setup) -> (Vec<Check>, BTreeSet<PersonName>) {
    let (now, shared) = (setup.clock.now(), Arc::new(settings.clone()));
    let mut filled = settings.clone();
    let mut checks = Vec::new();
    for (role, calendar) in &settings.calendars {
        let diagnosis = match read_rota(calendar, shared.clone(), now).await {
            Err(why) => {
                Diagnosis::failed(why.trim_end_matches('.'), format!("Check `calendar` under `[roles.{role}]`."))
            }
            Ok(rota) => {
                let people = filled.on_call.entry(role.clone()).or_insert(rota.on_call(now));
                let covered = time::in_words(time::between(now, rota.next_gap(now).0));
                match people.is_empty() {
                    false => Diagnosis::ok(format!("on call now: {}; no gap for {covered}", text::list(&*people, 5))),
                    true => Diagnosis::warning(
                        "nobody is on call now",
                        "Add a shift. Its title or an attendee must be a name in `[people]`, or one of that person's `aliases`.",
                    ),
                }
            }
        };
        checks.push(Area::OnCall.check(format!("rota {role}"), diagnosis));
    }
    let name = |hop: &Target| match hop {
        Target::Person(name) => Some(name.to_string()),
        Target::Role(name) => Some(name.clone()),
        _ => None,
    };
    (checks, filled.people_in(&hops(settings, loops).filter_map(name).collect::<Vec<_>>()))
}

pub async fn pagers(settings: &Config, loops: &[Loop], setup: &Setup, sends: bool) -> Vec<Check> {
    let addresses: BTreeSet<_> =
        hops(settings, loops).filter_map(|hop| if let Target::Webhook(url) = hop { Some(url) } else { None }).collect();
    let webhooks = addresses.into_iter().filter(|_| sends).map(|url| {
        let statuses = EscalationStatus::ALL.iter().copied().collect();
        let kind = PagerKind::Webhook { headers: Default::default(), body: None, statuses };
        (format!("webhook at {}", url.host_str().unwrap_or_default()), Pager { url: url.clone(), key_env: None, kind })
    });
    let named = settings.pagers.iter().map(|(name, pager)| (format!("pager {name}"), pager.clone()));
    let each = named
        .chain(webhooks)
        .map(async |(name, pager)| Area::OnCall.check(name, examine(&pager, settings, setup, sends).await));
    join_all(each).await
}

async fn examine(pager: &Pager, settings: &Config, setup: &Setup, sends: bool) -> Diagnosis {
    if let Some(name) = &pager.key_env
        && let Err(why) = (setup.read_token)(name).and_then(|key| key.ok_or(format!("{name} is not set")))
    {
        return Diagnosis::failed(why, format!("Put its key in {name}, or in a file that {name}_FILE names."));
    }
    if !sends {
        return Diagnosis::not_checked(
            "only a page can tell whether it works",
            "Use `--send-page`, which really pages.",
        );
    }
    let now = setup.clock.now();
    let id = short_id(&loopbot_model::Sha256::of(setup.ids.draw().as_bytes()));
    let trouble = Trouble::new(Cause::Test, "Nothing is wrong.");
    let firing = Escalation::new(id.into(), None, trouble, now);
    let over = Escalation { over: Some(Over { how: Closure::Handled, at: now }), ..firing.clone() };
    for escalation in [firing, over] {
        if let Err(why) = call_pager(pager, &escalation, settings, setup).await {
            return Diagnosis::failed(why.to_string(), "Check its address and its key.");
        }
    }
    Diagnosis::ok("it took a test page, and then its resolution")
}
