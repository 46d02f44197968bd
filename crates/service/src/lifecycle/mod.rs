//! Opens the service, serves, and stops without losing anything. A single node and a replica start differently.

mod leader;
mod lease;
mod replica;
mod restore;
mod single;

use crate::observe::report::write_report;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::BoxFuture;
use loopbot_chat::Chat;
use loopbot_model::{Event, RunId};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::base::Base;
use crate::base::setup::Setup;
use crate::base::timing::TICK;
use crate::data_dir::store::open_store;
use crate::inbound::http::{routes, serve_http};
use crate::jobs::JobPool;
use crate::lifecycle::lease::LeaseRenewer;
use crate::observe::metrics::Metrics;
use crate::service::Service;
use crate::transaction::Transactions;
use crate::{Error, Result};

/// While it lives, this process runs steps. Dropping it without [`Self::end`] is a crash.
pub struct ExecutorGuard {
    base: Arc<Base>,
    transactions: Arc<Transactions>,
    pool: Arc<JobPool>,
    right: Option<StepPermit>,
}

/// What entitles this process to run steps.
pub(crate) enum StepPermit {
    Lock {
        _held: File,
    },
    /// The task gives the lease up once the guard is dropped.
    Lease(Arc<LeaseRenewer>, JoinHandle<()>, DropGuard),
}

impl Service {
    /// Opens the store, and makes it and `data_dir` if need be.
    pub fn open(setup: Setup) -> BoxFuture<'static, Result<Arc<Self>>> {
        Box::pin(async move {
            let store = open_store(&setup).await?;
            let service = Self::new(setup, store);
            service.notice_a_restore().await.map(|()| service)
        })
    }

    /// Serves until `stop`, and then lets what is running finish.
    pub fn serve(self: &Arc<Self>, chats: Vec<Arc<dyn Chat>>, stop: CancellationToken) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let _lock = self.begin_serving().await?;
            self.notice_a_restore().await?;
            let port = self.open_port().await?;
            let checks = futures::future::try_join_all(chats.iter().map(|chat| chat.check_tokens()));
            stop.run_until_cancelled(checks).await.transpose()?;
            let metrics = Arc::new(Metrics::new(self.base.clone()));
            metrics.start_counting().await?;
            let Some(executor) = self.wait_to_run_steps(&stop).await? else { return Ok(()) };

            self.base.health.beat();
            let serving = Serving { service: self.clone(), chats, stop, tasks: TaskTracker::new(), metrics };
            match &executor.right {
                Some(StepPermit::Lease(renewer, ..)) => {
                    Box::pin(serving.serve_as_a_replica(renewer.clone(), executor, port)).await
                }
                _ => Box::pin(serving.alone(executor, port)).await,
            }
        })
    }

    /// Marks this process as the service. A single node holds the returned lock for as long as it serves.
    pub async fn begin_serving(&self) -> Result<Option<File>> {
        self.base.serves.store(true, Ordering::Relaxed);
        if self.replicas.is_some() { Ok(None) } else { self.lock_for_serving().await.map(Some) }
    }

    /// Takes on the running of steps, unless another process has that to itself. `name` says what this process is.
    pub fn try_to_run_steps<'f>(&'f self, name: &'f str) -> BoxFuture<'f, Result<Option<ExecutorGuard>>> {
        Box::pin(async move {
            let pool = JobPool::new(self.base.clone(), self.cluster.clone(), self.transactions.clone()).await?;
            let right = match &self.replicas {
                Some(replicas) => Some(self.take_lease(replicas, &pool).await?),
                None => self.take_lock(name, &pool).await?,
            };
            if right.is_none() {
                return Ok(None);
            }
            let guard = ExecutorGuard { base: self.base.clone(), transactions: self.transactions.clone(), pool, right };
            self.catalog.learn_every_secret();
            guard.pool.start().await;
            Ok(Some(guard))
        })
    }

    /// Whether any run needs a process to move it on.
    pub async fn has_work(&self) -> Result<bool> {
        Ok(self.base.store.read().await?.has_work(self.base.now()).await?)
    }

    /// If no service is running, this records the crashes and timers that nobody has seen. It starts nothing.
    pub fn catch_up(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            match &self.replicas {
                _ if self.cluster.is_served().await? => Ok(()),
                // One check from one machine cannot tell whether a replica or a loop has gone.
                Some(_) => self.wake_due_runs().await,
                None => self.catch_up_alone().await,
            }
        })
    }

    pub async fn write_report(&self, run: RunId) -> Result<PathBuf> {
        write_report(&self.base, run).await
    }

    async fn wake_due_runs(&self) -> Result<()> {
        let due = self.base.store.read().await?.due_runs(self.base.now(), None).await?;
        for (run, name) in due {
            self.transactions.deliver_for(&name, run, Event::Wake).await?;
        }
        Ok(())
    }

    async fn wait_to_run_steps(&self, stop: &CancellationToken) -> Result<Option<ExecutorGuard>> {
        let mut has_said = false;
        while !stop.is_cancelled() {
            if let Some(executor) = self.try_to_run_steps("serve").await? {
                return Ok(Some(executor));
            }
            if !std::mem::replace(&mut has_said, true) {
                tracing::info!("a terminal is running steps; waiting for it to hand over");
            }
            sleep(TICK).await;
        }
        Ok(None)
    }

    async fn open_port(&self) -> Result<Option<TcpListener>> {
        let Some(address) = &self.base.setup.listen else { return Ok(None) };
        let trouble = |error| Error::Port { address: address.clone(), error };
        let port = TcpListener::bind(address).await.map_err(trouble)?;
        let address = port.local_addr().map_err(trouble)?;
        tracing::info!(%address, "listening");
        _ = self.address.set(address);
        Ok(Some(port))
    }
}

/// What a single node and a replica have in common while they serve.
pub(crate) struct Serving {
    service: Arc<Service>,
    chats: Vec<Arc<dyn Chat>>,
    stop: CancellationToken,
    tasks: TaskTracker,
    metrics: Arc<Metrics>,
}

impl Serving {
    /// Reads the manifests, awaits `lead`, opens the HTTP port, and waits to be stopped.
    async fn until_stopped(
        &self,
        executor: &ExecutorGuard,
        port: Option<TcpListener>,
        lead: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Self { service, stop, tasks, metrics, .. } = self;
        // The folder is read first, so that a loop which has gone does not catch up.
        let start = async {
            service.base.store.check_rows().await?;
            Box::pin(service.scheduler.set_unreadable_rows_aside()).await?;
            let loops = service.reloader.reload().await?;
            lead.await.map(|()| tracing::info!(loops, "serving"))
        };
        let started = stop.run_until_cancelled(Box::pin(start)).await.unwrap_or(Ok(()));
        if started.is_ok() {
            tasks.spawn(service.reloader.clone().keep_reloading(stop.clone()));
            if let Some(port) = port {
                let routes =
                    routes(service.base.clone(), metrics.clone(), service.webhooks.clone(), self.chats.clone());
                tasks.spawn(metrics.clone().keep_counting(stop.clone()));
                tasks.spawn(serve_http(port, routes, stop.clone()));
            }
            stop.cancelled().await;
        }
        stop.cancel();
        service.base.health.stopping();
        tracing::info!(jobs = executor.jobs(), "stopping, once what cannot be cut off has finished");
        tasks.close();
        started
    }
}

impl ExecutorGuard {
    /// Returns how many jobs this process is running.
    pub fn jobs(&self) -> usize {
        self.pool.executor().map_or(0, |executor| executor.running_jobs())
    }

    /// Starts nothing more, ends the steps that can run again, and waits until all else is finished and recorded.
    /// What workers have is left for the next executor.
    pub async fn end(mut self) {
        self.pool.draining.cancel();
        self.pool.tasks.close();
        self.pool.tasks.wait().await;
        if let Some(StepPermit::Lease(_, task, guard)) =
            self.right.take_if(|right| matches!(right, StepPermit::Lease(..)))
        {
            drop(guard);
            task.await.unwrap_or_else(|error| tracing::error!(%error, "this replica's lease is left to expire"));
        }
        self.transactions.set_executor(None);
        self.base.runner.close_connections(None).await;
    }
}

impl Drop for ExecutorGuard {
    fn drop(&mut self) {
        self.transactions.set_executor(None);
    }
}
