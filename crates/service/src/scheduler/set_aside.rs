//! Sets aside the rows that cannot be read, makes up for each as far as can be, and tells people.

use std::collections::BTreeMap;

use loopbot_engine::LoopEvent;
use loopbot_model::{Cause, ClaimKind, LoopName, RunId, Trouble, text};
use loopbot_store::{SetAside, Table};

use crate::Result;
use crate::base::locked;
use crate::scheduler::Scheduler;
use crate::transaction::Transaction;
use crate::transaction::messages::{escalation_of, gate_of};

impl Scheduler {
    pub(crate) async fn set_unreadable_rows_aside(&self) -> Result<()> {
        if !self.base.store.has_unreadable_rows() {
            return Ok(());
        }
        let mut transaction = self.transactions.begin().await?;
        let rows = transaction.tx.set_rows_aside(transaction.now).await?;
        let mut counts = BTreeMap::<Option<&LoopName>, BTreeMap<Table, usize>>::new();
        for SetAside { table, key, loop_name, run } in &rows {
            tracing::error!(?table, key, "this row of the store cannot be read, and has been set aside");
            *counts.entry(loop_name.as_ref()).or_default().entry(*table).or_default() += 1;
            match (table, run) {
                (Table::Loops, _) => _ = transaction.loop_event(loop_name.as_ref(), LoopEvent::StateLost).await?,
                (Table::Escalations, Some(run)) => transaction.escalate_locks_again(*run).await?,
                (Table::Outbox, _) => transaction.post_again(key).await?,
                _ => {}
            }
        }
        for (name, counts) in counts {
            let detail: Vec<_> = counts.into_iter().map(|(table, count)| what_was_lost(table, count)).collect();
            let trouble = Trouble::new(Cause::RowUnreadable, detail.join("\n"));
            transaction.loop_event(name, LoopEvent::Trouble(trouble)).await?;
        }
        transaction.commit().await?;
        // A loop's timetable was lost with its state, so the loop must be read again.
        for row in rows.iter().filter(|row| row.table == Table::Loops) {
            locked(&self.catalog.to_read_afresh).insert(row.key.as_str().into());
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// Replaces a lost escalation that had locked hosts, because only acknowledging an escalation unlocks a host.
    async fn escalate_locks_again(&mut self, run: RunId) -> Result<()> {
        let mut locks = self.tx.host_claims().await?;
        locks.retain(|claim| claim.run.id == run && claim.kind == ClaimKind::Unknown);
        let others = self.tx.escalations_of(run).await?;
        let is_told = others.iter().any(|other| other.over.is_none() && !other.trouble.locked.is_empty());
        let Some(run) = locks.first().map(|claim| claim.run.clone()).filter(|_| !is_told) else { return Ok(()) };
        let detail = "The outcome of this run's plan is unknown, and the escalation that said so cannot be read.";
        let name = run.loop_name.clone();
        let locked = locks.into_iter().map(|claim| claim.host).collect();
        let trouble = Trouble { run: Some(run), locked, ..Trouble::new(Cause::RowUnreadable, detail) };
        self.loop_event(Some(&name), LoopEvent::Trouble(trouble)).await.map(drop)
    }

    /// Rebuilds a lost card or escalation message from its gate or escalation. If that is settled, nothing is posted.
    async fn post_again(&mut self, key: &str) -> Result<()> {
        if let Some(gate) = gate_of(key)
            && let Some(run) = self.tx.run_of_gate(&gate).await?
            && self.tx.has_run(run).await?
        {
            let stored = self.tx.run(run).await?;
            self.post_card(&stored, &gate).await?;
        } else if let Some(id) = escalation_of(key)
            && let Some(escalation) = self.tx.escalations_starting_with(id).await?.pop()
        {
            self.post_escalation(&escalation, None).await?;
        }
        Ok(())
    }
}

fn what_was_lost(table: Table, count: usize) -> String {
    let (what, consequence) = match table {
        Table::Loops => {
            return "I have set aside this loop's state, and paused the loop. Its snoozes, any promotion and its record \
                    of the items that it has handled are gone. Once you `resume` it, it may take up such items again."
                .into();
        }
        Table::Escalations => ("escalation", "Trouble that happens again is escalated again."),
        Table::Findings => ("finding", "The next inspection reports again whatever is still wrong."),
        Table::Hooks => ("webhook event", "No run starts for such an event, so have it sent again."),
        Table::Exports => ("record", "Each was a trace or a failure that had yet to reach a monitoring service."),
        Table::Outbox => ("message", "Open cards and escalations are posted again, and other messages are not."),
    };
    format!("I have set aside {}. {consequence}", text::count(count, what))
}
