//! Checks `data_dir`, the database, and whether a service is using them. Nothing is created or migrated.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use loopbot_model::{Diagnosis, text, time};
use loopbot_service::Setup;
use loopbot_store::{Error, Examined, Lease, Store};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, Uid, User, access};
use secrecy::ExposeSecret;

use super::report::{Area, Check};

const MIB: u64 = 1024 * 1024;
/// Less free space than this is a failure, since a single step's log may need more.
const NO_ROOM: u64 = 16 * MIB;
const LITTLE_ROOM: u64 = 256 * MIB;
const FOR_INTEGRITY: Duration = Duration::from_secs(30);

pub async fn examine(setup: &Setup) -> Vec<Check> {
    let data_dir = &setup.data_dir;
    let (database, service) = match &setup.database {
        Some(url) => server(url.expose_secret()).await,
        None => (database(&setup.store_file()).await, service(data_dir)),
    };
    let database = match loopbot_service::ensure_store_is_not_lost(setup).await {
        Err(gone @ loopbot_service::Error::StoreGone { .. }) => {
            let said = gone.to_string();
            let (detail, fix) = said.split_once(". ").unwrap_or((&said, "Restore a backup."));
            Diagnosis::failed(detail, fix)
        }
        _ => database,
    };
    // If `data_dir` does not exist yet, its nearest existing parent is checked.
    let nearest = data_dir.ancestors().find(|folder| folder.try_exists().unwrap_or(true)).unwrap_or(data_dir);
    vec![
        Area::Store.check("data_dir", permissions(data_dir, nearest)),
        Area::Store.check("room", room(nearest)),
        Area::Store.check("database", database),
        Area::Store.check("service", service),
    ]
}

fn permissions(data_dir: &Path, nearest: &Path) -> Diagnosis {
    let shown = data_dir.display();
    let elsewhere = "Run doctor as the bot's user, or set `data_dir` to a folder of theirs.";
    let folder = match nearest.metadata() {
        Ok(folder) if folder.is_dir() => folder,
        Ok(_) => return Diagnosis::failed(format!("{} is not a folder", nearest.display()), "Correct `data_dir`."),
        Err(error) => return Diagnosis::failed(format!("{shown}: {error}"), elsewhere),
    };
    if let Err(error) = access(nearest, AccessFlags::W_OK | AccessFlags::X_OK) {
        return Diagnosis::failed(format!("cannot write in {}: {}", nearest.display(), error.desc()), elsewhere);
    }
    if nearest != data_dir {
        return Diagnosis::ok(format!("{shown} can be made"));
    }
    let is_locked =
        |name: &&str| data_dir.join(name).exists() && access(&data_dir.join(name), AccessFlags::W_OK).is_err();
    if let Some(name) = ["loopbot.db", "loopbot.db-wal", "loopbot.db-shm", "runs"].into_iter().find(is_locked) {
        let fix = format!("If another user has run loopbot here, run `chown -R {} {shown}`.", name_of(Uid::current()));
        return Diagnosis::failed(format!("cannot write {name} in {shown}"), fix);
    }
    let exposed: Vec<_> = match loopbot_service::exposed_in(data_dir) {
        Ok(all) => all.iter().filter_map(|(path, _)| Some(path.file_name()?.to_string_lossy().into_owned())).collect(),
        Err(error) => return Diagnosis::failed(error.to_string(), elsewhere),
    };
    let close = format!("Run `chmod o= {shown}`.");
    let owner = Uid::from_raw(folder.uid());
    if folder.mode() & 0o002 != 0 {
        Diagnosis::failed(format!("every user of this machine can write in {shown}, and so approve anything"), close)
    } else if folder.mode() & 0o011 != 0 && !exposed.is_empty() {
        let fix = "Restart the service, which closes them to others.";
        Diagnosis::failed(format!("other users can read {} in {shown}", text::list(exposed, 12)), fix)
    } else if owner != Uid::current() {
        let fix = format!("Run doctor as {}, whose keys and rights are the ones that count.", name_of(owner));
        Diagnosis::warning(format!("{shown} belongs to another user"), fix)
    } else {
        Diagnosis::ok(format!("{shown} is writable and private"))
    }
}

fn name_of(uid: Uid) -> String {
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

fn room(folder: &Path) -> Diagnosis {
    match statvfs(folder) {
        // Some filesystems do not count their files, and say that they have none.
        Ok(disk) if disk.files() > 0 && disk.files_available() == 0 => {
            Diagnosis::failed("its disk has no inodes left", "Remove files from that disk, or move `data_dir`.")
        }
        #[allow(clippy::useless_conversion, reason = "these are narrower on 32-bit systems")]
        Ok(disk) => judge_room(u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into())),
        Err(error) => Diagnosis::not_checked(error.desc(), format!("Run `df {}`.", folder.display())),
    }
}

fn judge_room(bytes: u64) -> Diagnosis {
    let free = format!("{} MiB free", bytes / MIB);
    let fix = "Make room on that disk, or move `data_dir`.";
    match bytes {
        ..NO_ROOM => Diagnosis::failed(free, fix),
        NO_ROOM..LITTLE_ROOM => Diagnosis::warning(free, fix),
        _ => Diagnosis::ok(free),
    }
}

async fn database(file: &Path) -> Diagnosis {
    if let Err(error) = file.metadata() {
        return match error.kind() {
            ErrorKind::NotFound => Diagnosis::not_checked("there is none yet", "The first run or `serve` makes it."),
            _ => Diagnosis::blocked(format!("{}: {error}", file.display())),
        };
    }
    let restore = format!("Stop the service, move {}* aside, and restore a backup.", file.display());
    match tokio::time::timeout(FOR_INTEGRITY, loopbot_store::examine(file)).await {
        Ok(Ok(Examined { damage, .. })) if !damage.is_empty() => {
            Diagnosis::failed(format!("it is damaged: {}", damage.join("; ")), restore)
        }
        Ok(Ok(Examined { is_behind: true, .. })) => {
            Diagnosis::warning("it is whole, but from an older loopbot", "Restart the service, which updates it.")
        }
        Ok(Ok(_)) => Diagnosis::ok("it opens, and passes SQLite's integrity check"),
        Ok(Err(Error::Newer)) => Diagnosis::failed("a newer loopbot has written it", "Upgrade this one."),
        Ok(Err(error)) => {
            Diagnosis::failed(error.to_string(), format!("If this user may read it, it is damaged. {restore}"))
        }
        Err(_) => Diagnosis::not_checked(
            format!("its integrity check took over {}", time::in_words(FOR_INTEGRITY)),
            format!("Run `sqlite3 -readonly {} 'PRAGMA integrity_check'`.", file.display()),
        ),
    }
}

/// Checks the PostgreSQL database, and the replicas that use it.
async fn server(url: &str) -> (Diagnosis, Diagnosis) {
    let look = async {
        let store = Store::open_server_as_it_is(url).await?;
        if store.is_new().await? {
            let fix = "The first run or `serve` makes them, and so does `copy-store`.";
            return Ok((Diagnosis::not_checked("it answers, and has no tables yet", fix), unserved()));
        }
        let database = match store.is_behind().await? {
            true => Diagnosis::warning("it is from an older loopbot", "Stop every replica, and start the new version."),
            false => Diagnosis::ok("PostgreSQL answers, and is up to date"),
        };
        let replicas = match store.read().await?.leases().await?.iter().filter(|each| Lease::is_serving(each)).count() {
            0 => unserved(),
            1 => Diagnosis::warning("one replica is serving, so nothing can take over from it", "Start a second."),
            count => Diagnosis::ok(format!("{count} replicas are serving; `loopbot status` names them")),
        };
        Ok::<_, Error>((database, replicas))
    };
    look.await.unwrap_or_else(|error| {
        let said = error.to_string();
        let (detail, fix) = said.rsplit_once(". ").unwrap_or((&said, "Check `database` in the config."));
        (Diagnosis::failed(detail, fix), Diagnosis::blocked("the database cannot be asked"))
    })
}

fn unserved() -> Diagnosis {
    Diagnosis::warning("none is running, so chats and schedules go unheard", "Start `loopbot serve`.")
}

fn service(data_dir: &Path) -> Diagnosis {
    match loopbot_service::is_serving(data_dir) {
        Ok(true) => Diagnosis::ok("`loopbot serve` is running; `loopbot health` says how it is doing"),
        Ok(false) => unserved(),
        Err(error) => Diagnosis::blocked(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_fills_is_a_warning_and_then_a_failure() {
        assert_eq!([300, 100, 1].map(|mib| judge_room(mib * MIB).status.as_str()), ["ok", "warning", "failed"]);
    }
}
