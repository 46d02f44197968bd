//! The servers that `with-servers.sh` has started.

use std::path::Path;

use loopbot_store::{Error, Store};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

pub fn address(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this by tests/scale/with-servers.sh"))
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}

/// The address of a new, empty one.
pub async fn database() -> String {
    sqlx::any::install_default_drivers();
    let server = address("LOOPBOT_TEST_POSTGRES");
    let name = unique("test_");
    let mut admin = AnyConnection::connect(&format!("{server}/postgres")).await.expect("PostgreSQL");
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut admin).await.expect("a new database");
    admin.close().await.expect("a clean end");
    format!("{server}/{name}?sslmode=disable")
}

/// With `LOOPBOT_TEST_STORE=postgres`, the store's tests and the conversations each get a database there.
pub async fn chosen() -> Option<String> {
    if std::env::var("LOOPBOT_TEST_STORE").is_ok_and(|store| store == "postgres") {
        Some(database().await)
    } else {
        None
    }
}

pub async fn open(server: Option<&str>, file: &Path) -> Result<Store, Error> {
    match server {
        Some(url) => Store::open_server(url).await,
        None => Store::open(file).await,
    }
}
