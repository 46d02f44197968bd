//! Runs, with their snapshots, events, timers and executors.

use std::sync::{Arc, PoisonError};

use loopbot_model::message::Message;
use loopbot_model::{
    Event, LoopName, Reason, Run, RunId, RunName, RunState, RunSummary, Sha256, Snapshot, Timestamp, redact, text,
};
use sqlx::{query, query_as, query_scalar};

use crate::codec::{damaged, decode, decode_all, encode, millis, prefix_range, run_id, run_ids, timestamp};
use crate::run_parts::Layout;
use crate::unreadable::salvage;
use crate::{Error, Result, Tx};

const MOST_CACHED_SNAPSHOTS: usize = 64;

#[derive(Debug, Clone)]
pub struct StoredRun {
    pub run: Run,
    pub snapshot: Arc<Snapshot>,
    /// How many events it has had.
    pub revision: i64,
    /// The epoch of the process that has its jobs, while it has any.
    pub owner: Option<i64>,
    /// Why the run's row cannot be read. `run` then holds only what was salvaged, and `snapshot` may be the loop's
    /// latest.
    pub damage: Option<String>,
    layout: Layout,
}

type SummaryRow = (String, String, i64, Option<String>, String, Option<String>, i64, i64, Option<i64>);

macro_rules! summaries {
    ($rest:literal) => {
        query_as::<_, SummaryRow>(concat!(
            "SELECT id, loop_name, number, parent_id, state, reason, is_judged, started_at, ended_at FROM runs ",
            $rest
        ))
    };
}

fn summaries(rows: Vec<SummaryRow>) -> Result<Vec<RunSummary>> {
    let summary = |(id, loop_name, number, parent, state, reason, is_judged, started_at, ended_at): SummaryRow| {
        Ok(RunSummary {
            name: RunName {
                id: run_id(&id)?,
                loop_name: loop_name.into(),
                number: number.try_into().map_err(damaged)?,
            },
            is_rollback: parent.is_some(),
            state: RunState::from_word(&state).ok_or_else(|| damaged(state))?,
            reason: reason.map(|word| Reason::from_word(&word).ok_or_else(|| damaged(word))).transpose()?,
            is_judged: is_judged == 1,
            started_at: timestamp(started_at)?,
            ended_at: ended_at.map(timestamp).transpose()?,
        })
    };
    rows.into_iter().map(summary).collect()
}

impl Tx {
    pub async fn next_run_number(&mut self, name: &LoopName) -> Result<u32> {
        let newest = query_scalar("SELECT COALESCE(MAX(number), 0) FROM runs WHERE loop_name = $1");
        let newest: i64 = newest.bind(name.as_str()).fetch_one(self.db()).await?;
        (newest + 1).try_into().map_err(damaged)
    }

    /// Stores a snapshot, and returns its key.
    pub(crate) async fn add_snapshot(&mut self, snapshot: &Snapshot) -> Result<String> {
        let frozen = encode(snapshot)?;
        let sha256 = Sha256::of(&frozen).to_string();
        // A copy that differs from its key has been damaged, and this mends it.
        let insert = query(
            "INSERT INTO snapshots (sha256, body) VALUES ($1, $2)
             ON CONFLICT (sha256) DO UPDATE SET body = excluded.body WHERE snapshots.body <> excluded.body",
        );
        insert.bind(&sha256).bind(frozen).execute(self.db()).await?;
        Ok(sha256)
    }

    pub async fn add_run(&mut self, run: &Run, snapshot: &Snapshot) -> Result<()> {
        let sha256 = self.add_snapshot(snapshot).await?;
        query(
            "INSERT INTO runs (id, seq, loop_name, number, parent_id, snapshot, state, started_at, revision, body)
             VALUES ($1, (SELECT COALESCE(MAX(seq), 0) + 1 FROM runs), $2, $3, $4, $5, $6, $7, 0, $8)",
        )
        .bind(run.id.to_string())
        .bind(run.loop_name.as_str())
        .bind(i64::from(run.number))
        .bind(run.parent.as_ref().map(|parent| parent.id.to_string()))
        .bind(sha256)
        .bind(run.state().as_str())
        .bind(millis(run.started_at))
        .bind(encode(run)?)
        .execute(self.db())
        .await?;
        Ok(())
    }

    pub async fn has_run(&mut self, id: RunId) -> Result<bool> {
        let select = query_scalar("SELECT seq FROM runs WHERE id = $1").bind(id.to_string());
        Ok(select.fetch_optional(self.db()).await?.is_some_and(|_: i64| true))
    }

    pub async fn run(&mut self, id: RunId) -> Result<StoredRun> {
        let select = query_as("SELECT body, parts, snapshot, revision, owner_epoch FROM runs WHERE id = $1")
            .bind(id.to_string());
        self.note_reading(id, false);
        let (body, parts, sha256, revision, owner): (String, Option<String>, String, i64, Option<i64>) =
            select.fetch_optional(self.db()).await?.ok_or(Error::RunGone(id))?;
        let layout = || parts.as_deref().map_or(Ok(Layout::new()), decode);
        let whole = async {
            let mut run = decode(&body)?;
            let layout = layout()?;
            self.load_parts(&mut run, &layout, revision).await.map(|()| (run, layout))
        };
        let (why, own) = match (whole.await, self.snapshot(sha256).await) {
            (Ok((run, layout)), Ok(snapshot)) => {
                return Ok(StoredRun { run, snapshot, revision, owner, damage: None, layout });
            }
            (Err(Error::Damaged(why)), Ok(snapshot)) => (why, Some(snapshot)),
            (_, Err(Error::Damaged(why))) => (why, None),
            (Err(other), _) | (_, Err(other)) => return Err(other),
        };
        let row = summaries!("WHERE id = $1").bind(id.to_string()).fetch_all(self.db()).await?;
        // The error may quote any part of the row, so it is redacted.
        let why = text::one_line(&redact(&why), 200);
        let mut run = salvage(summaries(row)?.pop().ok_or(Error::RunGone(id))?, &body, &why);
        let mut essential = layout().unwrap_or_default();
        essential.retain(|name, _| name == "gates" || name == "hosts");
        match self.load_parts(&mut run, &essential, revision).await {
            Ok(()) | Err(Error::Damaged(_)) => {}
            Err(other) => return Err(other),
        }
        let snapshot = match own {
            Some(own) => own,
            None => self.last_good(&run.loop_name).await?.ok_or_else(|| damaged(&why))?,
        };
        self.note_reading(id, true);
        Ok(StoredRun { run, snapshot, revision, owner, damage: Some(why), layout: Layout::new() })
    }

    /// The keys of each loop's last good version, and of any older one that a run still has.
    pub async fn versions_in_use(&mut self) -> Result<Vec<String>> {
        let select =
            query_scalar("SELECT snapshot FROM last_good UNION SELECT snapshot FROM runs WHERE ended_at IS NULL");
        Ok(select.fetch_all(self.db()).await?)
    }

    pub async fn snapshot(&mut self, sha256: String) -> Result<Arc<Snapshot>> {
        if let Some(cached) = self.cache.snapshots.lock().unwrap_or_else(PoisonError::into_inner).get(&sha256) {
            return Ok(cached.clone());
        }
        let select = query_scalar("SELECT body FROM snapshots WHERE sha256 = $1").bind(&sha256);
        let body: String = select.fetch_one(self.db()).await?;
        let snapshot = Arc::new(decode(&body)?);
        let mut cache = self.cache.snapshots.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= MOST_CACHED_SNAPSHOTS {
            cache.clear();
        }
        cache.insert(sha256, Arc::clone(&snapshot));
        Ok(snapshot)
    }

    /// Replaces the run in `stored` with the state that `event` led to, and stores that. `epoch` is `None` for a process that may not run its steps.
    pub async fn save_run(
        &mut self,
        stored: &mut StoredRun,
        run: Run,
        (event, at): (&Event, Timestamp),
        wake_at: Option<Timestamp>,
        epoch: Option<i64>,
    ) -> Result<()> {
        let old = std::mem::replace(&mut stored.run, run);
        let run = &stored.run;
        let revision = stored.revision + 1;
        self.moves_a_run = true;
        if stored.damage.is_some() {
            let snapshot = self.add_snapshot(&stored.snapshot).await?;
            self.set_aside(run.id, &snapshot).await?;
        }
        // The primary key of `events` also rejects a second decision that started from the same state.
        let insert = query("INSERT INTO events (run_id, revision, at, body) VALUES ($1, $2, $3, $4)");
        insert.bind(run.id.to_string()).bind(revision).bind(millis(at)).bind(encode(event)?).execute(self.db()).await?;
        let (rest, layout) = self.save_parts((&old, &stored.layout), run).await?;
        let is_worth_keeping = !layout.is_empty() && run.ended_at.is_none();
        self.decoded.runs.insert(run.id, is_worth_keeping.then(|| (revision, run.clone())));
        // A run that has just had a slot goes to the back of the queue, so that the runs take turns.
        let write = query(
            "UPDATE runs SET state = $2, reason = $3, ended_at = $4, wake_at = $5, revision = $6, body = $7,
                 owner_epoch = CASE WHEN $8 = 1 THEN COALESCE($9, owner_epoch) END,
                 queued_at = CASE WHEN $10 = 0 THEN NULL WHEN $14 = 1 THEN $11 ELSE COALESCE(queued_at, $11) END,
                 is_judged = $12, parts = $13
             WHERE id = $1",
        )
        .bind(run.id.to_string())
        .bind(run.state().as_str())
        .bind(run.reason().map(Reason::as_str))
        .bind(run.ended_at.map(millis))
        .bind(wake_at.map(millis))
        .bind(revision)
        .bind(encode(&rest)?)
        .bind(i64::from(run.has_jobs()))
        .bind(epoch)
        .bind(i64::from(run.queued))
        .bind(millis(at))
        .bind(i64::from(run.summary().is_judged))
        .bind((!layout.is_empty()).then(|| encode(&layout)).transpose()?)
        .bind(i64::from(run.jobs > old.jobs));
        write.execute(self.db()).await?;
        (stored.revision, stored.layout) = (revision, layout);
        Ok(())
    }

    /// Lists runs, newest first.
    pub async fn runs(&mut self, of: Option<&LoopName>, most: u32) -> Result<Vec<RunSummary>> {
        let select = match of {
            Some(name) => summaries!("WHERE loop_name = $2 ORDER BY number DESC LIMIT $1")
                .bind(i64::from(most))
                .bind(name.as_str()),
            None => summaries!("ORDER BY seq DESC LIMIT $1").bind(i64::from(most)),
        };
        summaries(select.fetch_all(self.db()).await?)
    }

    /// Lists a loop's runs that have not ended, oldest first.
    pub async fn active_runs(&mut self, of: &LoopName) -> Result<Vec<RunSummary>> {
        let select = summaries!("WHERE loop_name = $1 AND ended_at IS NULL ORDER BY number").bind(of.as_str());
        summaries(select.fetch_all(self.db()).await?)
    }

    pub async fn runs_starting_with(&mut self, prefix: &str) -> Result<Vec<RunSummary>> {
        let (from, to) = prefix_range(prefix);
        let select = summaries!("WHERE id >= $1 AND id <= $2 ORDER BY id LIMIT 5").bind(from).bind(to);
        summaries(select.fetch_all(self.db()).await?)
    }

    pub async fn run_numbered(&mut self, name: &LoopName, number: u32) -> Result<Option<RunSummary>> {
        let select = summaries!("WHERE loop_name = $1 AND number = $2").bind(name.as_str()).bind(i64::from(number));
        Ok(summaries(select.fetch_all(self.db()).await?)?.pop())
    }

    pub async fn children(&mut self, of: RunId) -> Result<Vec<RunId>> {
        let select = query_scalar("SELECT id FROM runs WHERE parent_id = $1 ORDER BY seq").bind(of.to_string());
        run_ids(select.fetch_all(self.db()).await?)
    }

    /// Lists the runs whose timers are due, longest overdue first. A run that has jobs is listed only for their
    /// executor.
    pub async fn due_runs(&mut self, now: Timestamp, epoch: Option<i64>) -> Result<Vec<(RunId, LoopName)>> {
        let select = query_as(
            "SELECT id, loop_name FROM runs WHERE wake_at <= $1 AND (owner_epoch IS NULL OR owner_epoch = $2)
             ORDER BY wake_at LIMIT 1000",
        );
        let rows: Vec<(String, String)> = select.bind(now.timestamp_millis()).bind(epoch).fetch_all(self.db()).await?;
        rows.into_iter().map(|(id, name)| Ok((run_id(&id)?, name.into()))).collect()
    }

    /// Whether [`Self::due_runs`] would still give this one.
    pub async fn is_due(&mut self, id: RunId, now: Timestamp, epoch: i64) -> Result<bool> {
        let select =
            query_scalar("SELECT seq FROM runs WHERE id = $1 AND wake_at <= $2 AND COALESCE(owner_epoch, $3) = $3");
        let select = select.bind(id.to_string()).bind(now.timestamp_millis()).bind(epoch);
        Ok(select.fetch_optional(self.db()).await?.is_some_and(|_: i64| true))
    }

    /// Lists the runs with a step that waits for a free slot, longest waiting first.
    pub async fn queued_runs(&mut self, most: usize, epoch: Option<i64>) -> Result<Vec<RunId>> {
        let select = query_scalar(
            "SELECT id FROM runs WHERE queued_at IS NOT NULL AND (owner_epoch IS NULL OR owner_epoch = $2)
             ORDER BY queued_at, seq LIMIT $1",
        );
        run_ids(select.bind(i64::try_from(most).unwrap_or(i64::MAX)).bind(epoch).fetch_all(self.db()).await?)
    }

    /// Returns when the longest-waiting step was queued.
    pub async fn queued_since(&mut self) -> Result<Option<Timestamp>> {
        let select = query_scalar("SELECT queued_at FROM runs WHERE queued_at IS NOT NULL ORDER BY queued_at LIMIT 1");
        select.fetch_optional(self.db()).await?.map(timestamp).transpose()
    }

    /// Returns the reason of each of a loop's runs that ended at or after `since`, apart from rollbacks.
    pub async fn endings_since(&mut self, of: &LoopName, since: Timestamp) -> Result<Vec<Reason>> {
        let select =
            query_scalar("SELECT reason FROM runs WHERE loop_name = $1 AND ended_at >= $2 AND parent_id IS NULL");
        let words: Vec<String> = select.bind(of.as_str()).bind(millis(since)).fetch_all(self.db()).await?;
        words.into_iter().map(|word| Reason::from_word(&word).ok_or_else(|| damaged(word))).collect()
    }

    /// Whether any run is running, or has a timer that has come.
    pub async fn has_work(&mut self, now: Timestamp) -> Result<bool> {
        let select = query_scalar("SELECT COUNT(*) FROM runs WHERE ended_at IS NULL AND (state = $1 OR wake_at <= $2)");
        let select = select.bind(RunState::Running.as_str()).bind(now.timestamp_millis());
        Ok(select.fetch_one(self.db()).await.map(|count: i64| count > 0)?)
    }

    /// Records that this process now runs the steps, and gives its epoch.
    pub async fn take_over(&mut self, name: &str, now: Timestamp) -> Result<i64> {
        let insert = query_scalar(
            "INSERT INTO owners (epoch, name, since) VALUES ((SELECT COALESCE(MAX(epoch), 0) + 1 FROM owners), $1, $2)
             RETURNING epoch",
        );
        Ok(insert.bind(name).bind(millis(now)).fetch_one(self.db()).await?)
    }

    /// Lists the runs whose jobs belong to another epoch that has no live lease.
    pub async fn orphaned_runs(&mut self, epoch: i64) -> Result<Vec<RunId>> {
        let select = query_scalar(
            "SELECT id FROM runs WHERE owner_epoch IS NOT NULL AND owner_epoch <> $1
             AND owner_epoch NOT IN (SELECT epoch FROM leases WHERE is_over = 0)",
        );
        run_ids(select.bind(epoch).fetch_all(self.db()).await?)
    }

    /// Stores a notice, and returns its number within its run.
    pub async fn add_notice(&mut self, run: RunId, message: &Message) -> Result<i64> {
        let insert = query_scalar(
            "INSERT INTO notices (run_id, seq, body)
             VALUES ($1, (SELECT COALESCE(MAX(seq), 0) + 1 FROM notices WHERE run_id = $1), $2) RETURNING seq",
        );
        Ok(insert.bind(run.to_string()).bind(encode(message)?).fetch_one(self.db()).await?)
    }

    pub async fn notices(&mut self, run: RunId) -> Result<Vec<Message>> {
        let select = query_scalar("SELECT body FROM notices WHERE run_id = $1 ORDER BY seq").bind(run.to_string());
        decode_all(select.fetch_all(self.db()).await?)
    }
}
