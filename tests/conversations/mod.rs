//! People and the service, through the real Slack and Telegram clients and a real store.
