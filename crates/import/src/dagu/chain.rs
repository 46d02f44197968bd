//! The loopbot steps that one Dagu step becomes: its checks, its work and its gate, each after the one before.

use std::collections::BTreeSet;

use super::value::all;
use crate::write::Map;

pub struct Link {
    pub id: String,
    /// The steps that this one waits for. `None` means the step before it.
    needs: Option<Vec<String>>,
    condition: Option<String>,
    pub keys: Map,
}

#[derive(Default)]
pub struct Chain {
    pub links: Vec<Link>,
    /// The steps that the chain's first step waits for.
    pub needs: Vec<String>,
    /// Conditions that must all hold for each step that is added after they are set.
    pub guards: Vec<String>,
}

impl Chain {
    pub fn add(&mut self, id: &str, keys: Map) {
        self.add_if(id, None, keys);
    }

    pub fn add_if(&mut self, id: &str, also: Option<String>, keys: Map) {
        let guards: Vec<_> = self.guards.iter().cloned().chain(also).collect();
        let needs = self.links.is_empty().then(|| self.needs.clone());
        self.links.push(Link { id: id.into(), needs, condition: all(&guards), keys });
    }

    /// Returns the ids that a step must wait for in order to run after this chain.
    pub fn end(&self) -> Vec<String> {
        self.links.last().map_or_else(|| self.needs.clone(), |last| vec![last.id.clone()])
    }
}

/// Writes the links as steps of the manifest, and leaves out each `needs` that names only the step before.
pub fn write(links: Vec<Link>, is_final: bool) -> Vec<Map> {
    let mut before = Vec::new();
    let write = |Link { id, needs, condition, keys }| {
        let usual = std::mem::replace(&mut before, vec![id.clone()]);
        let step = Map::new().with("id", id).maybe("needs", needs.filter(|needs| *needs != usual && !is_final));
        step.maybe("finally", is_final.then_some(true)).maybe("if", condition).and(keys)
    };
    links.into_iter().map(write).collect()
}

#[derive(Default)]
pub struct Ids(BTreeSet<String>);

impl Ids {
    /// Reserves and returns the id `wanted`, with a number added if that id is taken.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let mut id = wanted.to_owned();
        let mut number = 1;
        while !self.0.insert(id.clone()) {
            number += 1;
            id = format!("{wanted}_{number}");
        }
        id
    }
}
