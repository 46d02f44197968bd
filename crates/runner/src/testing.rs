//! A runner in a scratch folder, with a stand-in for ssh.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use loopbot_model::{
    Code, CommandWork, Destination, Job, JobId, JobResult, Loop, Ran, Reach, RunId, Snapshot, SnapshotFile, StepWork,
    Work,
};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::exec::procfs;
use crate::{JobControl, RunFolder, Runner, Settings};

pub const SECRET: &str = "xoxb-not-a-real-token";
/// What the variable `MODEL_KEY` holds.
pub const MODEL_KEY: &str = "made-up-model-key";
/// What the secret `PASSWORD` holds.
pub const PASSWORD: &str = "it's \"open\" $esame";

/// A stand-in for ssh. It runs the remote command in `work/`, where local jobs run too, and the target's name says how
/// the host behaves. Like sshd it starts a new session, and its pipes break when the client goes.
const SSH: &str = r#"
mkdir -p "$1" && cd "$1" || exit
printf '%s\n' "$@" >arguments
echo $$ >client
while [ "$1" != -- ]; do [ "$1" = -G ] && resolve=1; shift; done
if [ "$resolve" ]; then
  case $2 in
    slow) sleep 60 ;;
    bad) echo 'Bad configuration option: prot' >&2; exit 255 ;;
  esac
  [ -e logins ] && [ -e moves ] && set -- -- elsewhere
  printf 'user ops\nhostname %s.test\nport 22\n' "$2"
  exit
fi
case $2 in
  refuses) echo 'ssh: connect to host refuses port 22: Connection refused' >&2; exit 255 ;;
  mute) exec cat >heard ;;
  crowded) echo >>logins; [ "$(wc -l <logins)" -gt 2 ] || { echo 'Connection reset by 10.0.0.1 port 22' >&2; exit 255; } ;;
  bashrc-execs-*) set -- "$1" "$2" "exec ${2##*-}" ;;
  chatty) printf 'Welcome!\nNo line break'; echo 'Authorised use only' >&2 ;;
esac
{ $(command -v setsid) sh -c "$3" 2>&1 >&4 4>&- | cat >&2; } 4>&1 | cat
"#;

pub struct World {
    pub dir: TempDir,
    pub runner: Runner,
    pub folder: RunFolder,
    pub snapshot: Snapshot,
    pub run: RunId,
    serial: AtomicU32,
}

struct Lenient;

#[async_trait::async_trait]
impl JobControl for Lenient {
    async fn report(&self, _: loopbot_model::AgentReport) -> bool {
        true
    }
}

pub trait IntoWork {
    fn into_work(self) -> Work;
}

impl IntoWork for Work {
    fn into_work(self) -> Work {
        self
    }
}

impl IntoWork for StepWork {
    fn into_work(self) -> Work {
        Work::Step(Box::new(self))
    }
}

impl IntoWork for CommandWork {
    fn into_work(self) -> Work {
        Work::Command(self)
    }
}

impl World {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let data_dir = dir.path().canonicalize().unwrap().join("data");
        let run = RunId(uuid::Uuid::new_v4());
        let folder = RunFolder::new(&data_dir, run);
        let private = vec![data_dir.with_file_name("loopbot.toml")];
        let read_token = |name: &str| Ok((name == "MODEL_KEY").then(|| MODEL_KEY.into()));
        let secrets = vec![SECRET.into()];
        let read_secret = |name: &str| Ok((name == "PASSWORD").then(|| PASSWORD.into()));
        let mut runner =
            Runner::new(Settings { data_dir, ssh_config: None, secrets, private, read_token, read_secret });
        let ssh = dir.path().join("ssh");
        fs::write(&ssh, SSH).unwrap();
        (runner.ssh.program, runner.ssh.leading) = ("/bin/sh".into(), vec![ssh.into(), folder.work().into()]);
        let snapshot = Snapshot { manifest: manifest(), files: BTreeMap::new() };
        Self { dir, runner, folder, snapshot, run, serial: AtomicU32::new(1) }
    }

    /// Adds a file to the snapshot, and gives a step that runs it.
    pub fn script(&mut self, name: &str, text: &str) -> StepWork {
        self.snapshot.files.insert(name.into(), SnapshotFile { bytes: text.into(), executable: false });
        StepWork { code: Code::File(name.into()), ..step("") }
    }

    pub fn job(&self, work: impl IntoWork) -> Job {
        let id = JobId { run: self.run, serial: self.serial.fetch_add(1, Ordering::Relaxed) };
        Job { id, step: "step".into(), host: None, queue: None, work: work.into_work() }
    }

    pub fn start(&self, work: impl IntoWork) -> Running {
        self.start_under(Arc::new(Lenient), work)
    }

    pub fn start_under(&self, control: Arc<dyn JobControl>, work: impl IntoWork) -> Running {
        let job = self.job(work);
        let token = CancellationToken::new();
        let id = job.id;
        let runner = self.runner.clone();
        let snapshot = self.snapshot.clone();
        let cancel = token.clone();
        Running { id, token, task: tokio::spawn(async move { runner.run(&job, &snapshot, control, cancel).await }) }
    }

    pub async fn run(&self, work: impl IntoWork) -> Ran {
        self.start(work).ran().await
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.work().join(name)
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.file(name), "").unwrap();
    }

    /// Waits for a job to write a line to a file.
    pub async fn line(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.file(name)).unwrap_or_default();
        until(name, || read().ends_with('\n')).await;
        read().trim_end().to_owned()
    }

    pub async fn pid(&self, name: &str) -> i32 {
        self.line(name).await.parse().unwrap()
    }

    pub async fn gone(&self, name: &str) {
        let pid = self.pid(name).await;
        until("a process to end", || !alive(pid)).await;
    }

    pub fn last_log(&self) -> String {
        self.folder.logs().unwrap().last().map(|log| log.tail(u64::MAX).unwrap()).unwrap_or_default()
    }
}

pub struct Running {
    id: JobId,
    pub token: CancellationToken,
    task: JoinHandle<JobResult>,
}

impl Running {
    pub async fn result(self) -> JobResult {
        tokio::time::timeout(Duration::from_secs(40), self.task).await.expect("the job ends").unwrap()
    }

    pub async fn ran(self) -> Ran {
        match self.result().await {
            JobResult::Ran(ran) => *ran,
            other => panic!("{other:?}"),
        }
    }

    pub async fn cancel(self) -> Ran {
        self.token.cancel();
        self.ran().await
    }

    /// Lets go of the job as a dying bot would.
    pub async fn crash(self) -> JobId {
        self.task.abort();
        assert!(self.task.await.is_err());
        self.id
    }
}

pub fn step(code: &str) -> StepWork {
    StepWork {
        code: Code::Text(code.into()),
        builtin_input: None,
        reach: Reach::Local,
        env: BTreeMap::new(),
        timeout: Duration::from_secs(60),
        working_dir: None,
        output: None,
        outputs: Vec::new(),
        secrets: Vec::new(),
        schema: None,
        artifact: None,
        keep_stdout: true,
        watch_files: false,
        checkout: None,
        sandbox: None,
    }
}

pub fn command(text: &str) -> CommandWork {
    let timeout = Duration::from_secs(60);
    CommandWork {
        text: text.into(),
        destination: Destination::Local,
        env: BTreeMap::new(),
        secrets: Vec::new(),
        timeout,
        approval_proof: None,
        connection: Default::default(),
    }
}

/// Shell code that waits for [`World::touch`], but not for ever.
pub fn awaits(name: &str) -> String {
    format!("n=0; until [ -e {name} ] || [ $((n += 1)) = 600 ]; do sleep 0.05; done")
}

pub fn alive(pid: i32) -> bool {
    let exists = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None).is_ok();
    exists && procfs::process(pid).is_none_or(|process| process.alive)
}

pub async fn until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(30), "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn manifest() -> Loop {
    Loop {
        allow: Vec::new(),
        worktree: None,
        sha256: loopbot_model::Sha256::of(""),
        name: "test".into(),
        objective: String::new(),
        autonomy: Default::default(),
        schedule: None,
        grace: Loop::DEFAULT_GRACE,
        webhook: None,
        intake: None,
        stop: Default::default(),
        stall_after: Loop::DEFAULT_STALL_AFTER,
        timezone: None,
        overlap: Default::default(),
        hosts: Vec::new(),
        params: BTreeMap::new(),
        env: BTreeMap::new(),
        budget: Default::default(),
        brakes: Default::default(),
        channel: None,
        escalate_to: None,
        page_after: None,
        approvers: None,
        monitoring: Default::default(),
        queue: None,
        working_dir: None,
        steps: Vec::new(),
    }
}
