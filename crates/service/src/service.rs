//! Wires the parts together. It has no work of its own.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use loopbot_store::Store;

use crate::base::Base;
use crate::base::setup::Setup;
use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::cluster::replicas::Replicas;
use crate::cluster::single::SingleNode;
use crate::commands::Commands;
use crate::inbound::chat::ChatInputs;
use crate::inbound::reload::Reloader;
use crate::inbound::webhooks::Webhooks;
use crate::observe::cks::CksFiles;
use crate::observe::monitors::Monitors;
use crate::outbox::Outbox;
use crate::queries::Queries;
use crate::scheduler::Scheduler;
use crate::scheduler::retention::Sweeper;
use crate::transaction::Transactions;

pub struct Service {
    pub base: Arc<Base>,
    pub cluster: Arc<dyn Cluster>,
    pub transactions: Arc<Transactions>,
    pub commands: Arc<Commands>,
    pub queries: Arc<Queries>,
    pub chats: Arc<ChatInputs>,
    pub reloader: Arc<Reloader>,
    pub scheduler: Arc<Scheduler>,
    pub sweeper: Arc<Sweeper>,
    pub outbox: Arc<Outbox>,
    pub cks: Arc<CksFiles>,
    pub monitors: Arc<Monitors>,
    /// Where the service listens for HTTP, once it does. With port 0 in the config, only this knows.
    pub address: OnceLock<SocketAddr>,
    /// The same object as `cluster`, if this process is one of several replicas.
    pub(crate) replicas: Option<Arc<Replicas>>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) webhooks: Arc<Webhooks>,
}

impl Service {
    pub fn new(setup: Setup, store: Store) -> Arc<Self> {
        let base = Arc::new(Base::new(setup, store));
        let replicas = base.store.is_shared().then(|| Arc::new(Replicas::new(base.clone())));
        let cluster: Arc<dyn Cluster> = match &replicas {
            Some(replicas) => replicas.clone(),
            None => Arc::new(SingleNode(base.clone())),
        };
        let catalog = Arc::new(Catalog::new(base.clone(), cluster.clone()));
        let transactions = Arc::new(Transactions::new(base.clone(), cluster.clone(), catalog.clone()));

        let cks = Arc::new(CksFiles { base: base.clone(), cluster: cluster.clone(), catalog: catalog.clone() });
        let monitors = Arc::new(Monitors { base: base.clone(), client: Default::default() });
        let outbox = Arc::new(Outbox {
            base: base.clone(),
            cluster: cluster.clone(),
            transactions: transactions.clone(),
            in_flight: Default::default(),
        });
        let queries = Arc::new(Queries {
            base: base.clone(),
            cluster: cluster.clone(),
            catalog: catalog.clone(),
            monitors: monitors.clone(),
            monitors_were_slow: Default::default(),
        });
        let commands = Arc::new(Commands {
            base: base.clone(),
            cluster: cluster.clone(),
            catalog: catalog.clone(),
            transactions: transactions.clone(),
        });
        let webhooks = Arc::new(Webhooks { base: base.clone(), transactions: transactions.clone() });
        let chats = Arc::new(ChatInputs {
            base: base.clone(),
            transactions: transactions.clone(),
            commands: commands.clone(),
            queries: queries.clone(),
            outbox: outbox.clone(),
            rates: Default::default(),
        });
        let reloader = Arc::new(Reloader {
            base: base.clone(),
            cluster: cluster.clone(),
            catalog: catalog.clone(),
            transactions: transactions.clone(),
            webhooks: webhooks.clone(),
            registry: Default::default(),
        });
        Arc::new(Self {
            scheduler: Arc::new(Scheduler::new(transactions.clone(), queries.clone())),
            sweeper: Arc::new(Sweeper { base: base.clone(), cks: cks.clone() }),
            address: OnceLock::new(),
            base,
            cluster,
            transactions,
            commands,
            queries,
            chats,
            reloader,
            outbox,
            cks,
            monitors,
            replicas,
            catalog,
            webhooks,
        })
    }
}
