//! A run's steps share one connection to each host. An approved plan never uses it, and after a command the steps connect
//! afresh: an old connection would hide that a fix has locked everyone out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use loopbot_model::{RunId, Sha256};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::Client;

/// An idle connection closes by itself after this long, so even a crash leaves none for good.
pub(super) const IDLE: Duration = Duration::from_secs(10 * 60);
/// A socket's path must stay under 104 bytes, and ssh adds 57 to ours.
const LONGEST_TEMPORARY_FOLDER: usize = 12;

#[derive(Clone, Default)]
pub(super) struct Sharing(Arc<Mutex<HashMap<RunId, Sockets>>>);

struct Sockets {
    /// Only the bot's user can enter it.
    folder: TempDir,
    /// How often each target's connection has been given up.
    renewals: HashMap<String, u32>,
    last_used: Instant,
}

pub(super) struct Socket {
    /// The value for ssh's `ControlPath`.
    pub pattern: String,
    /// Whether a connection is there already. It may have died unnoticed.
    pub is_warm: bool,
}

fn sockets_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn new_folder() -> std::io::Result<TempDir> {
    let is_plain = |path: &str| path.chars().all(|c| c.is_ascii_alphanumeric() || c == '/');
    let usual = std::env::temp_dir();
    let fits = usual.to_str().is_some_and(|path| path.len() <= LONGEST_TEMPORARY_FOLDER && is_plain(path));
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().prefix("loopbot-").permissions(private).tempdir_in(if fits {
        usual
    } else {
        "/tmp".into()
    })
}

impl Sockets {
    /// How the paths of this target's sockets begin.
    fn start_of(&mut self, target: &str) -> String {
        let name = Sha256::of(format!("{} {target}", self.renewals.entry(target.to_owned()).or_default()));
        format!("{}/{:.8}", self.folder.path().display(), name.to_string())
    }

    fn open(&mut self, target: &str) -> Vec<PathBuf> {
        let start = self.start_of(target);
        sockets_in(self.folder.path()).filter(|socket| socket.to_string_lossy().starts_with(&start)).collect()
    }
}

impl Sharing {
    fn all(&self) -> MutexGuard<'_, HashMap<RunId, Sockets>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the socket that the run shares for this target. It is `None` if the socket's folder cannot be made, and
    /// the step then has a connection of its own.
    pub fn socket(&self, run: RunId, target: &str) -> Option<Socket> {
        let mut all = self.all();
        if !all.contains_key(&run) {
            all.retain(|_, old| old.last_used.elapsed() < IDLE || sockets_in(old.folder.path()).next().is_some());
            let folder =
                new_folder().inspect_err(|error| tracing::warn!(%error, "ssh connections cannot be shared")).ok()?;
            all.insert(run, Sockets { folder, renewals: HashMap::new(), last_used: Instant::now() });
        }
        let own = all.get_mut(&run)?;
        own.last_used = Instant::now();
        let start = own.start_of(target);
        let is_warm = !own.open(target).is_empty();
        // With `%C`, a name that the ssh config now sends elsewhere gets a new connection.
        Some(Socket { pattern: format!("{start}%C"), is_warm })
    }

    /// Closes a run's connection to this target, so that its next one is new.
    pub async fn close(&self, run: RunId, target: &str) {
        let open = self.all().get_mut(&run).map(|own| own.open(target)).unwrap_or_default();
        self.renew(target);
        for socket in open {
            close(&socket).await;
        }
    }

    /// Makes every run connect to this target afresh. Work that is under way on the old connection goes on.
    pub fn renew(&self, target: &str) {
        self.all().values_mut().filter_map(|own| own.renewals.get_mut(target)).for_each(|times| *times += 1);
    }
}

impl Client {
    pub async fn close_connections(&self, run: Option<RunId>) {
        let over: Vec<_> = self.sharing.all().extract_if(|own, _| run.is_none_or(|run| run == *own)).collect();
        for socket in over.iter().flat_map(|(_, own)| sockets_in(own.folder.path())) {
            close(&socket).await;
        }
    }
}

async fn close(socket: &Path) {
    if !matches!(tokio::time::timeout(Duration::from_secs(2), ask_to_exit(socket)).await, Ok(Ok(()))) {
        tracing::debug!(socket = %socket.display(), "this connection is left to close by itself");
    }
}

/// Sends the request that `ssh -O exit` would, following OpenSSH's PROTOCOL.mux. Starting that command for each of a
/// hundred hosts takes most of a second.
async fn ask_to_exit(socket: &Path) -> std::io::Result<()> {
    const HELLO: [u32; 3] = [8, 1, 4];
    const TERMINATE: [u32; 3] = [8, 0x1000_0005, 0];
    let mut link = UnixStream::connect(socket).await?;
    link.write_all(&HELLO.into_iter().chain(TERMINATE).flat_map(u32::to_be_bytes).collect::<Vec<_>>()).await?;
    // Wait for ssh's hello and the start of its answer, because ssh drops a request whose sender has already gone.
    link.read_exact(&mut [0; 16]).await.map(drop)
}
