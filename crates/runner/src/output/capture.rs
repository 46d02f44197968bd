//! Everything that is done with what a job prints, on a thread of its own so that a slow disk holds up nothing else.

use std::io;
use std::path::PathBuf;

use loopbot_model::{AgentWork, Exit, Job, OutputKind, Ran, StepWork, text};
use serde_json::Value;
use sha2::Digest;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::RunFolder;
use crate::exec::process::Stream;
use crate::output::artifact::Artifact;
use crate::output::json;
use crate::output::json::Writer;
use crate::output::log::{LogWriter, Recent, Unfinished};
use crate::secrets::mask::{Masker, Secrets};

const MOST_OUTPUT_MIB: usize = 4;
pub(crate) const MOST_FACTS_MIB: usize = 16;
const TAIL_LINES: usize = 12;
const TAIL_CHARACTERS: usize = 1200;

/// What a job's stdout is needed for.
#[derive(Clone, Default)]
pub(crate) struct StdoutUse {
    stdout: bool,
    output: Option<OutputKind>,
    schema: Option<Value>,
    artifact: Option<String>,
    writer: Writer,
    /// Whether to keep the start of a stdout that is too long, instead of dropping all of it.
    clipped: bool,
    /// Whether stdout holds a built-in step's facts, which have a higher size limit.
    is_facts: bool,
}

impl StdoutUse {
    pub fn by(step: &StepWork) -> Self {
        let schema = step.schema.clone();
        let artifact = step.artifact.clone();
        Self { stdout: step.keep_stdout, output: step.output, schema, artifact, ..Self::default() }
    }

    pub fn answer(work: &AgentWork) -> Self {
        let schema = work.schema.clone();
        let artifact = work.artifact.clone();
        Self { stdout: true, output: work.output, schema, artifact, writer: Writer::Model, ..Self::default() }
    }

    /// How much of stdout the job's result may hold.
    fn most_stdout(&self) -> usize {
        if self.is_facts { MOST_FACTS_MIB << 20 } else { Ran::MOST_STDOUT }
    }
}

#[derive(Clone)]
struct Setup {
    folder: RunFolder,
    log: Option<PathBuf>,
    secrets: Secrets,
    wanted: StdoutUse,
}

pub(crate) struct Capture {
    setup: Setup,
    thread: Option<Thread>,
}

struct Thread {
    /// The channel is bounded, so a job that prints faster than the disk can write has to wait.
    printed: mpsc::Sender<(Stream, Vec<u8>)>,
    recorder: JoinHandle<Recorder>,
}

impl Capture {
    /// Creates no file or thread yet, so that the job can start first.
    pub fn new(folder: &RunFolder, job: &Job, secrets: &Secrets, wanted: StdoutUse) -> Self {
        let setup =
            Setup { folder: folder.clone(), log: Some(folder.log_of(job).path), secrets: secrets.clone(), wanted };
        Self { setup, thread: None }
    }

    /// Builds the capture for an agent's tool. It keeps the start of stdout and logs nothing, as that output has yet to
    /// be redacted.
    pub fn unlogged(folder: &RunFolder, secrets: &Secrets) -> Self {
        let wanted = StdoutUse { stdout: true, clipped: true, ..StdoutUse::default() };
        Self { setup: Setup { folder: folder.clone(), log: None, secrets: secrets.clone(), wanted }, thread: None }
    }

    /// Builds the capture for a built-in step's collectors. It logs nothing, as the facts hold lines from the hosts'
    /// own logs.
    pub fn facts(folder: &RunFolder, secrets: &Secrets) -> Self {
        let wanted = StdoutUse { stdout: true, is_facts: true, ..StdoutUse::default() };
        Self { setup: Setup { folder: folder.clone(), log: None, secrets: secrets.clone(), wanted }, thread: None }
    }

    /// Opens the log.
    pub fn begin(&mut self) {
        self.thread.get_or_insert_with(|| Thread::start(self.setup.clone()));
    }

    pub async fn write(&mut self, stream: Stream, bytes: Vec<u8>) {
        let thread = self.thread.get_or_insert_with(|| Thread::start(self.setup.clone()));
        if thread.printed.send((stream, bytes)).await.is_err() {
            tracing::debug!("a job's recorder has stopped, which its result will say");
        }
    }

    pub async fn finish(self, exit: Exit) -> Ran {
        self.finish_with(exit, None).await
    }

    /// With a `problem` that is already known, neither the output nor the artifact is delivered.
    pub async fn finish_with(self, exit: Exit, problem: Option<String>) -> Ran {
        let exit = masked(exit, &self.setup.secrets);
        let Thread { printed, recorder } = self.thread.unwrap_or_else(|| Thread::start(self.setup));
        drop(printed);
        let known = exit.clone();
        let finishing = async {
            let recorder = recorder.await?;
            let span = tracing::Span::current();
            tokio::task::spawn_blocking(move || span.in_scope(|| recorder.finish(exit, problem))).await
        };
        finishing.await.unwrap_or_else(|error| {
            tracing::error!(%error, "a job's output was lost");
            Ran { problem: Some(format!("its output was lost: {error}")), ..Ran::silent(known) }
        })
    }
}

impl Thread {
    fn start(setup: Setup) -> Self {
        let (printed, mut inbox) = mpsc::channel::<(Stream, Vec<u8>)>(8);
        let span = tracing::Span::current();
        let recorder = tokio::task::spawn_blocking(move || {
            let _within = span.enter();
            let mut recorder = Recorder::new(setup);
            while let Some((stream, bytes)) = inbox.blocking_recv() {
                recorder.record(stream, &bytes, false);
            }
            recorder
        });
        Self { printed, recorder }
    }
}

fn masked(mut exit: Exit, secrets: &Secrets) -> Exit {
    if let Exit::NotStarted(why)
    | Exit::Unreachable(why)
    | Exit::Moved(why)
    | Exit::NoAnswer(why)
    | Exit::Denied(why)
    | Exit::Unknown(why) = &mut exit
    {
        *why = secrets.redact(why);
    }
    exit
}

/// Records a job's output. It all passes through the maskers first, so no other field ever holds a known secret.
struct Recorder {
    setup: Setup,
    out: (Masker, Unfinished),
    err: (Masker, Unfinished),
    /// If the log cannot be written, the job goes on without it, since the job may be the command that frees the disk.
    log: io::Result<Option<LogWriter>>,
    recent: Recent,
    hash: sha2::Sha256,
    /// This is `None` if stdout is not needed, or once it is too long.
    stdout: Option<Vec<u8>>,
    artifact: Option<Artifact>,
}

impl Recorder {
    fn new(setup: Setup) -> Self {
        let Setup { folder, log, secrets, wanted } = &setup;
        Self {
            out: (secrets.masker(), Unfinished::default()),
            err: (secrets.masker(), Unfinished::default()),
            log: log.as_deref().map(LogWriter::create).transpose(),
            recent: Recent::new(32 * 1024),
            hash: sha2::Sha256::new(),
            stdout: (wanted.stdout || wanted.output.is_some()).then(Vec::new),
            artifact: wanted.artifact.as_ref().map(|name| Artifact::begin(folder, name)),
            setup,
        }
    }

    fn record(&mut self, stream: Stream, bytes: &[u8], last: bool) {
        let (masker, unfinished) = if stream == Stream::Out { &mut self.out } else { &mut self.err };
        let bytes = masker.pass(bytes, last);
        self.recent.push(&bytes);
        if matches!(self.log, Ok(Some(_))) {
            let lines = unfinished.finish(&bytes, last);
            let redacted = |bytes: &[u8]| self.setup.secrets.redact(&String::from_utf8_lossy(bytes));
            let lines = redacted(&lines);
            let rest = redacted(self.out.1.bytes()) + &redacted(self.err.1.bytes());
            self.log(|log| log.write(lines.as_bytes()).and_then(|()| log.preview(rest.as_bytes())));
        }
        if stream == Stream::Err {
            return;
        }
        self.artifact.iter_mut().for_each(|artifact| artifact.write(&bytes));
        self.hash.update(&bytes);
        let wanted = &self.setup.wanted;
        let most = if wanted.output.is_some() { MOST_OUTPUT_MIB << 20 } else { wanted.most_stdout() };
        match &mut self.stdout {
            Some(stdout) if stdout.len() + bytes.len() <= most => stdout.extend(bytes),
            Some(stdout) if self.setup.wanted.clipped => stdout.extend(&bytes[..most - stdout.len()]),
            stdout => *stdout = None,
        }
    }

    fn log(&mut self, write: impl FnOnce(&mut LogWriter) -> io::Result<()>) {
        if let Ok(Some(log)) = &mut self.log
            && let Err(error) = write(log)
        {
            self.log = Err(error);
        }
    }

    fn finish(mut self, exit: Exit, problem: Option<String>) -> Ran {
        self.record(Stream::Out, b"", true);
        self.record(Stream::Err, b"", true);
        let mut ran = Ran::silent(exit);
        if ran.passed() {
            let problem = problem.or_else(|| self.deliver(&mut ran).err());
            ran.problem = problem.map(|problem| self.setup.secrets.redact(&problem));
        }
        if !ran.passed() {
            let note = ran.problem.clone().unwrap_or_else(|| ran.exit.to_string());
            self.log(|log| log.note(&note));
        }
        ran.tail = self.tail();
        ran.stdout_sha256 = <[u8; 32]>::from(self.hash.finalize()).into();
        let stdout =
            self.stdout.filter(|stdout| self.setup.wanted.stdout && stdout.len() <= self.setup.wanted.most_stdout());
        // Stdout is masked again, because a secret in UTF-16 shows only after decoding. The engine lets no step read
        // what has been masked.
        let stdout = stdout.map(|stdout| self.setup.secrets.mask(&text::decode_lossy(&stdout)));
        ran.stdout = stdout.map(|stdout| stdout.trim_end_matches('\n').to_owned());
        ran
    }

    /// Delivers the output and the artifact of a step that exited with 0. Either both are delivered, or neither is.
    fn deliver(&mut self, ran: &mut Ran) -> Result<(), String> {
        let Setup { wanted, secrets, .. } = &self.setup;
        let read = |kind| {
            let too_long = || format!("its output is longer than the limit of {MOST_OUTPUT_MIB} MiB");
            let stdout = self.stdout.as_deref().ok_or_else(too_long)?;
            json::read(stdout, kind, wanted.schema.as_ref(), secrets, wanted.writer)
        };
        let output = wanted.output.map(read).transpose()?;
        if self.artifact.is_some() && self.out.0.masked {
            return Err("its artifact holds a secret's value, and masking that would change it; \
                        have the step write the file itself, or give that secret a value that no other text holds"
                .into());
        }
        self.artifact.take().map(Artifact::keep).transpose()?;
        ran.output = output;
        Ok(())
    }

    fn tail(&self) -> String {
        let mut tail = self.setup.secrets.redact(&text::showable(&self.recent.text()));
        if let (Err(error), Some(path)) = (&self.log, &self.setup.log) {
            let path = path.display();
            tracing::error!(%path, %error, "could not write a job's log");
            tail += &format!("\n[loopbot: the log {path} could not be written: {error}]");
        }
        text::last_lines(&tail, TAIL_LINES, TAIL_CHARACTERS)
    }
}
