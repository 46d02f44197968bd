//! Everything that comes in from outside: chats, webhooks, edits of manifests, rotas, and changes of Slack's user groups.

pub(crate) mod chat;
pub(crate) mod http;
pub(crate) mod rate;
pub(crate) mod reload;
pub(crate) mod rotas;
pub(crate) mod user_groups;
mod watcher;
pub(crate) mod webhooks;
