//! Opens the store. If it has gone, nothing starts on an empty one by accident.

use std::io::ErrorKind;
use std::path::Path;

use loopbot_store::{Moved, Store};
use secrecy::ExposeSecret;

use crate::base::setup::Setup;
use crate::data_dir::lock;
use crate::data_dir::private::{close_to_others, make_private};
use crate::error::file_error;
use crate::{Error, Result};

/// Files that show that a store has been opened here. Neither a worker nor a STOP file creates any of them.
const TRACES: [&str; 5] = ["runs", lock::SERVE, lock::STEPS, lock::CKS, "loopbot.db-wal"];
/// A person makes this file to allow one new store.
const START_AFRESH: &str = "START-AFRESH";

/// Opens the store, and creates it and `data_dir` if need be.
pub(crate) async fn open_store(setup: &Setup) -> Result<Store> {
    make_private(&setup.data_dir)?;
    close_to_others(&setup.data_dir)?;
    ensure_store_is_not_lost(setup).await?;
    let file = setup.store_file();
    let store = match &setup.database {
        Some(url) => Store::open_server(url.expose_secret()).await?,
        None if lock::is_serving(&setup.data_dir)? => Store::open_as_it_is(&file).await?,
        None => Store::open(&file).await?,
    };
    if store.is_behind().await? {
        return Err(Error::OlderService(setup.data_dir.clone()));
    }
    if store.read().await?.stored::<Moved>().await?.is_some() {
        return Err(Error::Moved(file));
    }
    let is_beside_a_file = setup.database.is_some() && file.try_exists().map_err(file_error(&file))?;
    if is_beside_a_file && store.read().await?.audit_head().await?.rows == 0 {
        return Err(Error::NotCopied(file));
    }
    forget_fresh_start(&setup.data_dir).map(|()| store)
}

/// Fails if `data_dir` has been used with a store, and opening one now would make a new one.
pub async fn ensure_store_is_not_lost(setup: &Setup) -> Result<()> {
    // Look for traces before the store's file, since another process may be creating the first store right now.
    let Some(trace) = TRACES.iter().map(|name| setup.data_dir.join(name)).find(|path| path.exists()) else {
        return Ok(());
    };
    let consent = setup.data_dir.join(START_AFRESH);
    let file = setup.store_file();
    if consent.exists() {
        return Ok(());
    }
    let what = match (file.metadata(), &setup.database) {
        // If `database` is set, this file has yet to be copied there, or has been copied and may be copied again.
        (Ok(found), _) if found.len() > 0 => return Ok(()),
        (Err(error), _) if error.kind() != ErrorKind::NotFound => return Err(file_error(&file)(error)),
        (Ok(_), None) => format!("{} is empty", file.display()),
        (Err(_), None) => format!("there is no {}", file.display()),
        (_, Some(url)) => {
            let store = Store::open_server_as_it_is(url.expose_secret()).await?;
            let is_new = store.is_new().await;
            store.close().await;
            if !is_new? {
                return Ok(());
            }
            "the config's `database` is empty".into()
        }
    };
    Err(Error::StoreGone { what, trace, consent })
}

/// Removes the `START-AFRESH` file once a store is open. If the file stayed, it would hide the next loss.
fn forget_fresh_start(data_dir: &Path) -> Result<()> {
    let consent = data_dir.join(START_AFRESH);
    match std::fs::remove_file(&consent) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(file_error(&consent)(error)),
        _ => Ok(()),
    }
}
