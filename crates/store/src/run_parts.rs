//! Keeps the large parts of a run in rows of their own, so that the cost of an event does not grow with the fleet.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::{CowList, CowValue, Progress, Run, RunId, StepResult};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{query, query_as};

use crate::batch::Column;
use crate::codec::{damaged, decode, encode};
use crate::{Result, Tx};

/// A part with at most this many entries stays in its run's own row, which saves statements.
const SMALL: usize = 8;

/// The names of the parts that have rows of their own, each with its number of rows.
pub(crate) type Layout = BTreeMap<String, usize>;

/// A field of a run that can be stored apart from it.
trait Part: Any + Send {
    /// How many rows it takes, or `None` if it is too small to be stored apart.
    fn rows(&self) -> Option<usize>;
    /// Encodes the rows that differ from those of `old`, and leaves the field empty.
    fn take_changes(&mut self, old: Option<&dyn Any>) -> Result<Vec<(usize, String)>>;
    fn decode(&mut self, rows: &[String]) -> Result<()>;
    fn copy_from(&mut self, other: &dyn Any);
}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Part for CowList<T> {
    fn rows(&self) -> Option<usize> {
        Some(self.len()).filter(|count| *count > SMALL)
    }

    fn take_changes(&mut self, old: Option<&dyn Any>) -> Result<Vec<(usize, String)>> {
        let new = std::mem::take(self);
        let changed = new.changed_since(old.and_then(|old| old.downcast_ref()).unwrap_or(self));
        changed.into_iter().map(|(at, item)| Ok((at, encode(item)?))).collect()
    }

    fn decode(&mut self, rows: &[String]) -> Result<()> {
        rows.iter().map(|row| decode(row)).collect::<Result<_>>().map(|all| *self = all)
    }

    fn copy_from(&mut self, other: &dyn Any) {
        other.downcast_ref().into_iter().for_each(|other| self.clone_from(other));
    }
}

impl<T: Entries + Default + Serialize + DeserializeOwned + Send + Sync + 'static> Part for CowValue<T> {
    fn rows(&self) -> Option<usize> {
        (self.entries() > SMALL).then_some(1)
    }

    fn take_changes(&mut self, old: Option<&dyn Any>) -> Result<Vec<(usize, String)>> {
        let new = std::mem::take(self);
        let is_same = old.and_then(|old| old.downcast_ref()).is_some_and(|old| new.is_same(old));
        Ok(if is_same { Vec::new() } else { vec![(0, encode(&new)?)] })
    }

    fn decode(&mut self, rows: &[String]) -> Result<()> {
        decode(rows.first().map_or("", String::as_str)).map(|value| *self = value)
    }

    fn copy_from(&mut self, other: &dyn Any) {
        other.downcast_ref().into_iter().for_each(|other| self.clone_from(other));
    }
}

trait Entries {
    fn entries(&self) -> usize;
}

impl<T> Entries for Vec<T> {
    fn entries(&self) -> usize {
        self.len()
    }
}

impl<T> Entries for BTreeSet<T> {
    fn entries(&self) -> usize {
        self.len()
    }
}

impl<K, V> Entries for BTreeMap<K, V> {
    fn entries(&self) -> usize {
        self.len()
    }
}

impl Entries for StepResult {
    fn entries(&self) -> usize {
        let findings =
            if let Some(loopbot_model::Output::Findings(found)) = &self.output { found.findings.len() } else { 0 };
        self.hosts.len() + self.items.as_ref().map_or(0, Vec::len) + findings
    }
}

/// These names are stored, so they never change.
fn parts(run: &mut Run) -> BTreeMap<String, &mut dyn Part> {
    let fields: [(&str, &mut dyn Part); 5] = [
        ("hosts", &mut run.hosts),
        ("gates", &mut run.gates),
        ("checked", &mut run.checked),
        ("findings", &mut run.findings),
        ("cleared", &mut run.cleared),
    ];
    let mut parts: BTreeMap<_, _> = fields.into_iter().map(|(name, part)| (name.to_owned(), part)).collect();
    for (step, progress) in &mut run.steps {
        match progress {
            Progress::Working(attempts) => _ = parts.insert(format!("attempts:{step}"), attempts),
            Progress::LookingUp(lookups) => _ = parts.insert(format!("lookups:{step}"), lookups),
            _ => {}
        }
    }
    parts.extend(run.results.iter_mut().map(|(step, result)| (format!("result:{step}"), result as &mut dyn Part)));
    parts
}

impl Tx {
    /// Writes the large parts that have changed. Returns the rest of the run, and the new layout.
    pub(crate) async fn save_parts(&mut self, (old, old_layout): (&Run, &Layout), new: &Run) -> Result<(Run, Layout)> {
        let id = new.id.to_string();
        let mut old = old.clone();
        let old = parts(&mut old);
        let mut rest = new.clone();
        let mut layout = Layout::new();
        let mut rows = Vec::new();
        for (name, part) in parts(&mut rest) {
            let Some(count) = part.rows() else { continue };
            let stored = old.get(&name).filter(|_| old_layout.contains_key(&name));
            for (at, body) in part.take_changes(stored.map(|stored| &**stored as &dyn Any))? {
                rows.push([
                    Column::Text(id.clone()),
                    Column::Text(name.clone()),
                    Column::count(at),
                    Column::Text(body),
                ]);
            }
            layout.insert(name, count);
        }
        for (name, before) in old_layout {
            let kept = layout.get(name).copied().unwrap_or(0);
            if kept < *before {
                let delete = query("DELETE FROM run_parts WHERE run_id = $1 AND name = $2 AND position >= $3");
                delete.bind(&id).bind(name).bind(i64::try_from(kept).map_err(damaged)?).execute(self.db()).await?;
            }
        }
        let on_conflict = "ON CONFLICT (run_id, name, position) DO UPDATE SET body = excluded.body";
        self.insert_rows("run_parts (run_id, name, position, body)", on_conflict, rows).await?;
        Ok((rest, layout))
    }

    /// Puts a run's large parts back into it. Every part that can be read is put back, even if another is damaged.
    pub(crate) async fn load_parts(&mut self, run: &mut Run, layout: &Layout, revision: i64) -> Result<()> {
        if layout.is_empty() {
            return Ok(());
        }
        let id = run.id;
        let mut fields = parts(run);
        if let Some(mut known) = self.cached_run(id, revision) {
            for (name, part) in parts(&mut known).into_iter().filter(|(name, _)| layout.contains_key(name)) {
                fields.get_mut(&name).into_iter().for_each(|field| field.copy_from(&*part as &dyn Any));
            }
            return Ok(());
        }
        let mut stored = self.part_rows(id).await?;
        let mut outcome = Ok(());
        for (name, count) in layout {
            let read = match (fields.get_mut(name), stored.remove(name)) {
                (Some(field), Some(rows)) if rows.len() == *count => field.decode(&rows),
                _ => Err(damaged(format!("its part `{name}` is not whole"))),
            };
            outcome = outcome.and(read);
        }
        outcome
    }

    async fn part_rows(&mut self, id: RunId) -> Result<BTreeMap<String, Vec<String>>> {
        let select = query_as("SELECT name, body FROM run_parts WHERE run_id = $1 ORDER BY name, position");
        let rows: Vec<(String, String)> = select.bind(id.to_string()).fetch_all(self.db()).await?;
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        rows.into_iter().for_each(|(name, body)| parts.entry(name).or_default().push(body));
        Ok(parts)
    }
}
