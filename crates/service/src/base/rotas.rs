//! Keeps the last good copy of each rota, and adds to the config who is on call.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loopbot_chat::cards::{Audience, OnCall};
use loopbot_model::{Config, Rota, Timestamp, time};
use loopbot_store::{StoredValue, Tx};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::locked;

/// A gap is warned of this long before it begins.
const NOTICE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Each role that has a calendar. This is stored, so that terminals, replicas and the next start can use it.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownRotas(pub BTreeMap<String, KnownRota>);

impl StoredValue for KnownRotas {
    const NAME: &str = "rotas";
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownRota {
    /// This is `None` if the calendar has never been read.
    pub last_good: Option<Rota>,
    /// Why the last attempt failed.
    pub failing: Option<String>,
}

impl KnownRota {
    pub fn failure_in_words(&self, role: &str) -> Option<String> {
        let meanwhile = if self.last_good.is_some() { "its last good copy applies" } else { "nobody is on call" };
        self.failing.as_ref().map(|why| format!("The calendar of {role} cannot be read, so {meanwhile}. {why}"))
    }
}

#[derive(Default)]
pub(crate) struct RotaCache(Mutex<State>);

#[derive(Default)]
struct State {
    rotas: KnownRotas,
    /// The config that was last passed to `fill_in`, and the result.
    filled: Option<(Arc<Config>, Arc<Config>)>,
}

impl RotaCache {
    pub fn fill_in(&self, config: Arc<Config>, now: Timestamp) -> Arc<Config> {
        if config.calendars.is_empty() {
            return config;
        }
        let State { rotas, filled } = &mut *locked(&self.0);
        let of_role = |role: &String| Some((role.clone(), rotas.0.get(role)?.last_good.as_ref()?.on_call(now)));
        let on_call = config.calendars.keys().filter_map(of_role).collect();
        match filled {
            Some((from, whole)) if Arc::ptr_eq(from, &config) && whole.on_call == on_call => whole.clone(),
            _ => filled.insert((config.clone(), Arc::new(Config { on_call, ..Config::clone(&config) }))).1.clone(),
        }
    }

    pub fn set(&self, rotas: KnownRotas) {
        locked(&self.0).rotas = rotas;
    }

    pub async fn load(&self, tx: &mut Tx, config: &Config) -> Result<()> {
        if !config.calendars.is_empty() {
            self.set(tx.stored().await?.unwrap_or_default());
        }
        Ok(())
    }

    pub fn on_call(&self, config: &Config, now: Timestamp) -> Vec<OnCall> {
        let state = locked(&self.0);
        let of_role = |role: &String| OnCall {
            role: role.clone(),
            people: config.people_in(std::slice::from_ref(role)).into_iter().collect(),
            until: state.rotas.0.get(role).and_then(|known| known.last_good.as_ref()?.next_change(now)),
        };
        config.calendars.keys().map(of_role).collect()
    }

    /// Returns a sentence for each calendar that cannot be read, and for the next gap in each if that is near.
    pub fn troubles(&self, config: &Config, audience: Audience) -> Vec<String> {
        let state = locked(&self.0);
        let gap = |role: &String, rota: &Rota| {
            let (from, to) = rota.next_gap(audience.now);
            let start = if from > audience.now { format!("from {}", audience.time(from)) } else { "now".into() };
            let end = to.map_or(", and no later shift names anyone in `[people]`".into(), |to| {
                format!(" until {}", audience.time(to))
            });
            (time::between(audience.now, from) < NOTICE).then(|| format!("Nobody is on call as {role} {start}{end}."))
        };
        let known = config.calendars.keys().filter_map(|role| Some((role, state.rotas.0.get(role)?)));
        let each =
            known.map(|(role, it)| [it.failure_in_words(role), it.last_good.as_ref().and_then(|rota| gap(role, rota))]);
        each.flatten().flatten().collect()
    }
}
