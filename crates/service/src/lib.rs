//! Ties the other crates together. An input becomes an event, one transaction stores what the engine decides, and only
//! then does anything happen. The service never knows a rule, or how a platform spells a message.
//!
//! The large entry points return a `BoxFuture`. An `async fn` is compiled again in each crate and module that awaits it,
//! and that would double the time and memory of a release build.
//!
//! The modules are listed from the top down, and each may import only those below it. `tests/layers.rs` checks that.
//!
//! | Module | Its job |
//! |---|---|
//! | `lifecycle` | Starts and stops everything, on one node or as a replica |
//! | `service` | Wires the parts together |
//! | `worker` | `loopbot worker`, which runs jobs and has no store |
//! | `inbound` | **In:** chats, webhooks, edits of manifests and changes of user groups |
//! | `scheduler` | **In:** whatever happens because time passes |
//! | `commands` | **Decide:** turns a person's request into events for the engine |
//! | `queries` | Answers the commands that change nothing |
//! | `jobs` | **Out:** runs steps and commands, and brings their results back in |
//! | `outbox` | **Out:** posts messages and calls pagers, and retries them |
//! | `observe` | **Out:** metrics, traces, reports and the files for other tools |
//! | `transaction` | **Commit:** reads the state, calls the engine, and stores the outcome |
//! | `catalog` | Reads manifests and STOP files |
//! | `cluster` | Hides whether there are other replicas |
//! | `data_dir` | The folder that holds the store, and its locks |
//! | `base` | What every part needs: the store, the clock, the config and the bot's own health |
//! | `error` | What can go wrong |

mod base;
mod catalog;
mod cluster;
mod commands;
mod data_dir;
mod error;
mod inbound;
mod jobs;
mod lifecycle;
mod observe;
mod outbox;
mod queries;
mod scheduler;
mod service;
mod transaction;
mod worker;

pub use loopbot_telemetry::BUILT;

pub use self::base::setup::{Clock, ConfigSource, IdSource, RandomIds, Setup, SystemClock};
pub use self::cluster::copy::{Copied, copy_store};
pub use self::cluster::replicas::machine_name;
pub use self::commands::{Accepted, Request};
pub use self::data_dir::lock::is_serving;
pub use self::data_dir::private::exposed_in;
pub use self::data_dir::store::ensure_store_is_not_lost;
pub use self::error::{Error, Result};
pub use self::inbound::rotas::read_rota;
pub use self::jobs::recovery::take_over;
pub use self::jobs::timers::{fire_timers, start_queued_steps};
pub use self::lifecycle::ExecutorGuard;
pub use self::observe::monitors::try_langsmith;
pub use self::outbox::calls::ping;
pub use self::outbox::pagers::{PAGE_FIELDS, PageError, call_pager, strings_in};
pub use self::outbox::sender::OutboxSender;
pub use self::queries::transcript::{Card, RunTranscript};
pub use self::queries::{Depth, Reply};
pub use self::service::Service;
pub use self::transaction::executor::{AfterCommit, Executor, PendingJob};
pub use self::worker::Worker;
