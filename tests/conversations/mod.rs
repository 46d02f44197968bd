//! People and the service, through the real Slack and Telegram clients and a real store.

mod agents;
mod autonomy;
mod buttons;
mod chains;
mod commands;
mod config;
mod crash;
mod deciding;
mod digest;
mod escalations;
#[cfg(all(feature = "otlp", feature = "sentry"))]
mod exports;
mod forms;
mod groups;
mod home;
mod limits;
mod manifests;
mod metrics;
mod month;
mod outbox;
mod over_http;
mod presses;
mod pulse;
mod releases;
mod restores;
mod retention;
mod rights;
mod ringing;
mod schedules;
mod serving;
mod stalls;
mod steering;
mod store;
pub mod team;
mod text;
mod webhooks;
