//! Finds the one run, gate or escalation that someone has typed. It never guesses between two.
//!
//! A command that changes something needs the whole id, as messages show it, so that `approve 2` or `stop a` cannot
//! match by chance.

use loopbot_model::{Escalation, EscalationStatus, GateId, LoopName, Reason, Refusal, RunId, RunSummary, text};
use loopbot_store::Tx;

use crate::{Error, Result};

const NEWEST_RUNS: u32 = 20;

fn only<T>(mut found: Vec<T>, typed: &str, name: impl Fn(&T) -> String) -> Result<Option<T>> {
    match found.len() {
        _ if typed.is_empty() => Ok(None),
        0 | 1 => Ok(found.pop()),
        _ => {
            let names = text::list(found.iter().map(name), 4);
            Err(Refusal::BadInput(format!("`{typed}` could be {names}. Give the whole id.")).into())
        }
    }
}

fn missing(what: &str, typed: &str, see: &str) -> Error {
    Refusal::BadInput(format!("There is no {what} `{}`. See `{see}`.", text::one_line(typed, 60))).into()
}

fn only_the_start(typed: &str, see: &str) -> Error {
    Refusal::BadInput(format!(
        "`{typed}` is only the start of an id, so nothing was done. Give the whole id: see `{see}`."
    ))
    .into()
}

pub(crate) async fn gate(tx: &mut Tx, typed: &str) -> Result<(GateId, RunId)> {
    if let Some(run) = tx.run_of_gate(&typed.into()).await? {
        return Ok((typed.into(), run));
    }
    if !typed.is_empty() && !tx.gates_starting_with(typed).await?.is_empty() {
        return Err(only_the_start(typed, "pending"));
    }
    let open = tx.open_gates().await?;
    match text::closest(typed, open.iter().map(|(id, _)| id.as_str())) {
        Some(meant) => {
            let typed = text::one_line(typed, 60);
            Err(Refusal::BadInput(format!("There is no gate `{typed}`. Did you mean `{meant}`? Check it on the card."))
                .into())
        }
        None => Err(missing("gate", typed, "pending")),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Id {
    Whole,
    OrItsStart,
}

/// Takes `loop#12`, a loop's name, a gate's id, or a run's id.
pub(crate) async fn run(tx: &mut Tx, typed: &str) -> Result<RunId> {
    find_run(tx, typed, Id::Whole).await?.ok_or_else(|| missing("run", typed, "runs"))
}

/// Like `run`, but the start of a run's id is enough.
pub(crate) async fn run_to_look_at(tx: &mut Tx, typed: &str) -> Result<RunId> {
    find_run(tx, typed, Id::OrItsStart).await?.ok_or_else(|| missing("run", typed, "runs"))
}

/// Like `run`, but a loop's name means its one active run.
pub(crate) async fn active_run(tx: &mut Tx, typed: &str) -> Result<RunId> {
    match only(tx.active_runs(&LoopName::from(typed)).await?, typed, describe)? {
        Some(active) => Ok(active.name.id),
        None => run(tx, typed).await,
    }
}

async fn find_run(tx: &mut Tx, typed: &str, id: Id) -> Result<Option<RunId>> {
    if let Some((name, Ok(number))) = typed.split_once('#').map(|(name, number)| (name.trim(), number.parse())) {
        return Ok(tx.run_numbered(&name.into(), number).await?.map(|run| run.name.id));
    }
    let newest = tx.runs(Some(&typed.into()), NEWEST_RUNS).await?;
    // A rollback that nobody has approved has printed nothing, and the run that offered it is the one of interest.
    let passes_over = |run: &&RunSummary| {
        id == Id::OrItsStart && run.is_rollback && !run.state.is_success() && run.reason != Some(Reason::ApplyFailed)
    };
    if let Some(run) = newest.iter().find(|run| !passes_over(run)).or(newest.first()) {
        return Ok(Some(run.name.id));
    }
    if let Some(run) = tx.run_of_gate(&typed.into()).await? {
        return Ok(Some(run));
    }
    match only(tx.runs_starting_with(typed).await?, typed, describe)?.map(|run| run.name.id) {
        Some(run) if id == Id::Whole && typed.len() < run.short().len() => Err(only_the_start(typed, "runs")),
        found => Ok(found),
    }
}

fn describe(run: &RunSummary) -> String {
    format!("{} ({})", run.name.id.short(), run.name)
}

/// Finds an escalation by its id. Given a run or a loop, it finds the newest escalation of that which is still open.
pub(crate) async fn escalation(tx: &mut Tx, typed: &str) -> Result<Escalation> {
    let alike = tx.escalations_starting_with(typed).await?;
    if let Some(whole) = alike.iter().find(|each| each.id.as_str() == typed) {
        return Ok(whole.clone());
    }
    let mut of_run = match find_run(tx, typed, Id::Whole).await? {
        Some(run) => tx.escalations_of(run).await?,
        None => Vec::new(),
    };
    let mut of_loop = tx.live_escalations().await?;
    of_loop.retain(|each| each.loop_name.as_ref().is_some_and(|name| name.as_str() == typed));
    let is_firing = |each: &&Escalation| each.status() == EscalationStatus::Firing;
    // Acknowledging the wrong escalation would silence it, or unlock its host.
    let locking = of_run.iter().filter(is_firing).filter(|each| !each.trouble.locked.is_empty());
    for rivals in [of_loop.iter().filter(is_firing).collect::<Vec<_>>(), locking.collect()] {
        only(rivals, typed, |each| format!("{} ({})", each.id, each.trouble.cause.in_words()))?;
    }
    of_run.extend(of_loop.into_iter().rev());
    of_run.sort_by_key(|each| (each.status() == EscalationStatus::Firing, !each.trouble.locked.is_empty()));
    of_run.pop().ok_or_else(|| match alike.is_empty() || typed.is_empty() {
        true => missing("escalation", typed, "status"),
        false => only_the_start(typed, "status"),
    })
}
