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
mod forms;
mod limits;
mod manifests;
mod month;
mod outbox;
mod presses;
mod pulse;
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
