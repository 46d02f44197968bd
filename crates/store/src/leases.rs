//! The leases of the processes that share a PostgreSQL database. Each commit renews its process's lease, and fails once
//! another process has ended that lease.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use loopbot_model::{LoopName, Replica, Timestamp};
use sqlx::{query, query_as};

use crate::codec::{decode, encode};
use crate::{Cache, Error, Result, Store, Tx};

macro_rules! with_the_time {
    ($before:literal, $after:literal) => {
        concat!($before, " CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT) ", $after)
    };
}

#[derive(Debug, Clone)]
pub struct Lease {
    pub epoch: i64,
    /// The time of the last renewal. It is only compared with its own earlier values, so no two clocks need agree.
    pub beat: i64,
    /// The time since this process last committed, by the database's clock.
    pub age: Duration,
    pub is_over: bool,
    pub leads: bool,
    pub replica: Replica,
}

impl Lease {
    /// How long a process may still start things after its last commit began.
    pub const TERM: Duration = Duration::from_secs(5);
    /// How long a peer must see no commit from a process before it ends that process's lease.
    pub const EXPIRY: Duration = Duration::from_secs(7);

    pub fn is_serving(&self) -> bool {
        self.replica.serves && !self.is_over && self.age < Self::EXPIRY
    }
}

/// The lease that this process holds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Held {
    epoch: i64,
    renewed: Instant,
}

impl Cache {
    fn lease(&self) -> MutexGuard<'_, Option<Held>> {
        self.lease.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records a renewal, unless the lease has been given up meanwhile.
    pub(crate) fn note_renewal(&self, renewed: Held) {
        self.lease().iter_mut().filter(|held| held.epoch == renewed.epoch).for_each(|held| *held = renewed);
    }
}

impl Store {
    /// Takes a new lease, and gives its epoch.
    pub async fn join(&self, replica: &Replica, now: Timestamp) -> Result<i64> {
        let mut tx = self.write_unfenced().await?;
        let renewed = Instant::now();
        let epoch = tx.take_over(&replica.name, now).await?;
        let insert = query(with_the_time!(
            "INSERT INTO leases (epoch, is_over, leads, body, beat_at) VALUES ($1, 0, 0, $2,",
            ")"
        ));
        insert.bind(epoch).bind(encode(replica)?).execute(tx.db()).await?;
        tx.commit().await?;
        *self.cache.lease() = Some(Held { epoch, renewed });
        Ok(epoch)
    }

    /// Gives up this process's lease, so that the others need not wait to take over.
    pub async fn leave(&self) -> Result<()> {
        let Some(Held { epoch, .. }) = self.cache.lease().take() else { return Ok(()) };
        let mut tx = self.write_unfenced().await?;
        tx.end_lease(epoch).await?;
        tx.commit().await
    }

    /// Whether no other process can have taken this one's place. This is always true for a process that holds no lease.
    pub fn is_sure_of_its_lease(&self) -> bool {
        self.cache.lease().is_none_or(|held| held.renewed.elapsed() < Lease::TERM)
    }
}

impl Tx {
    /// Renews the lease. This runs under the write lock, so no other process can end the lease meanwhile.
    pub(crate) async fn renew(&mut self) -> Result<()> {
        let Some(Held { epoch, .. }) = *self.cache.lease() else { return Ok(()) };
        let renewed = Instant::now();
        let update = query(with_the_time!("UPDATE leases SET beat_at =", "WHERE epoch = $1 AND is_over = 0"));
        if update.bind(epoch).execute(self.db()).await?.rows_affected() == 0 {
            return Err(Error::Fenced);
        }
        self.renewed = Some(Held { epoch, renewed });
        Ok(())
    }

    /// Lists the leases, oldest first, including those that have lately ended. SQLite has none.
    pub async fn leases(&mut self) -> Result<Vec<Lease>> {
        if !self.is_a_server {
            return Ok(Vec::new());
        }
        let select = query_as(with_the_time!(
            "SELECT epoch, is_over, leads, body, beat_at,",
            "- beat_at FROM leases ORDER BY epoch"
        ));
        let lease = |(epoch, is_over, leads, body, beat, age): (i64, i64, i64, String, i64, i64)| {
            let age = Duration::from_millis(age.try_into().unwrap_or_default());
            Ok(Lease { epoch, beat, age, is_over: is_over == 1, leads: leads == 1, replica: decode(&body)? })
        };
        select.fetch_all(self.db()).await?.into_iter().map(lease).collect()
    }

    pub async fn is_served(&mut self) -> Result<bool> {
        Ok(self.leases().await?.iter().any(Lease::is_serving))
    }

    pub async fn describe(&mut self, epoch: i64, replica: &Replica) -> Result<()> {
        let update = query("UPDATE leases SET body = $2 WHERE epoch = $1");
        Ok(update.bind(epoch).bind(encode(replica)?).execute(self.db()).await.map(drop)?)
    }

    pub async fn set_leader(&mut self, epoch: i64, leads: bool) -> Result<()> {
        let update = query("UPDATE leases SET leads = $2 WHERE epoch = $1");
        Ok(update.bind(epoch).bind(i64::from(leads)).execute(self.db()).await.map(drop)?)
    }

    pub async fn end_lease(&mut self, epoch: i64) -> Result<()> {
        let update = query("UPDATE leases SET is_over = 1, leads = 0 WHERE epoch = $1");
        Ok(update.bind(epoch).execute(self.db()).await.map(drop)?)
    }

    pub async fn forget_lease(&mut self, epoch: i64) -> Result<()> {
        Ok(query("DELETE FROM leases WHERE epoch = $1").bind(epoch).execute(self.db()).await.map(drop)?)
    }

    pub async fn list_loops(&mut self, epoch: i64, names: &BTreeSet<LoopName>) -> Result<()> {
        let update = query("UPDATE leases SET loops = $2 WHERE epoch = $1");
        Ok(update.bind(epoch).bind(encode(names)?).execute(self.db()).await.map(drop)?)
    }

    /// Returns the loops of each replica that has listed its own, by epoch.
    pub async fn listed_loops(&mut self) -> Result<BTreeMap<i64, BTreeSet<LoopName>>> {
        let select = query_as("SELECT epoch, loops FROM leases WHERE loops IS NOT NULL");
        let rows: Vec<(i64, String)> = select.fetch_all(self.db()).await?;
        rows.into_iter().map(|(epoch, names)| Ok((epoch, decode(&names)?))).collect()
    }
}
