//! People and the service, through the real Slack and Telegram clients and a real store.

mod commands;
mod config;
mod crash;
mod deciding;
mod escalations;
mod outbox;
mod presses;
mod rights;
mod serving;
mod store;
mod team;
mod text;
