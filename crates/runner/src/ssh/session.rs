//! One job on one host: greet it, send the job, follow it, and say only what is known of its end.

use std::process::Stdio;
use std::time::Duration;

use loopbot_model::{Connection, Exit, JobId, time};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::complaint::SshError;
use super::drops::DroppedLogins;
use super::markers::Markers;
use super::resolve::first_sshd;
use super::wrapper::{self, BACKSTOP};
use super::{Client, Socket};
use crate::exec::environment::Env;
use crate::exec::jitter::jittered;
use crate::exec::process::{Bounds, DRAIN, GRACE, OUTLIVED, Process, Stream};
use crate::exec::shell::ShellCall;
use crate::output::capture::Capture;

/// This command means the same to every login shell, including csh and fish.
const REMOTE_COMMAND: &str = "exec sh -s";
/// How long to allow for output from the host to arrive.
const LAG: Duration = Duration::from_secs(3);
const NO_WORD: &str = "ssh ended without a word";
const KILLED: i32 = 128 + 9;

/// A job, and where it goes.
#[derive(Clone, Copy)]
struct Request<'a> {
    job: JobId,
    target: &'a str,
    /// Where the target must lead, for an approved command.
    approved: Option<&'a str>,
    call: &'a ShellCall,
    env: &'a Env,
    bounds: Bounds<'a>,
}

/// How one connection ended.
enum Attempt {
    Ended(Exit),
    /// The connection was closed during the login, with this message and no real reason. Nothing has run.
    Dropped(String),
}

impl Client {
    /// Runs a call on a host. An error says why ssh itself did not start.
    pub async fn run(
        &self,
        job: JobId,
        target: &str,
        call: &ShellCall,
        env: &Env,
        bounds: Bounds<'_>,
        capture: &mut Capture,
    ) -> Result<Exit, String> {
        let socket = self.sharing.socket(job.run, target);
        self.send(Request { job, target, approved: None, call, env, bounds }, socket, capture).await
    }

    /// Works like `run`, but runs nothing unless `target` still resolves to `resolved`.
    pub async fn run_approved(
        &self,
        job: JobId,
        (target, resolved, connection): (&str, &str, Connection),
        call: &ShellCall,
        env: &Env,
        bounds: Bounds<'_>,
        capture: &mut Capture,
    ) -> Result<Exit, String> {
        // No target has a space in it, so no step uses this connection.
        let name = format!("{target} approved");
        if connection == Connection::Kept {
            self.sharing.close(job.run, &name).await;
        }
        let socket = match connection {
            Connection::Own => None,
            Connection::Kept => self.sharing.socket(job.run, &name),
            Connection::OfThePrecheck => self.sharing.socket(job.run, &name).filter(|socket| socket.is_warm),
        };
        let exit =
            self.send(Request { job, target, approved: Some(resolved), call, env, bounds }, socket, capture).await;
        if connection == Connection::OfThePrecheck || (connection == Connection::Kept && exit != Ok(Exit::Code(0))) {
            self.sharing.close(job.run, &name).await;
        }
        exit
    }

    /// Sends the job. It connects again only if the host has not answered, and so has not been sent the job.
    async fn send(
        &self,
        request: Request<'_>,
        mut socket: Option<Socket>,
        capture: &mut Capture,
    ) -> Result<Exit, String> {
        let Request { job, target, bounds, .. } = request;
        let mut drops = DroppedLogins::default();
        let exit = loop {
            // Only the first try is shared. On a shared connection, ssh hides what a jump host has to say.
            let socket = socket.take();
            let began = Instant::now();
            let is_warm = socket.as_ref().is_some_and(|socket| socket.is_warm);
            let said = match self.attempt(request, socket.as_ref(), drops.count, capture).await? {
                Attempt::Dropped(said) => said,
                // The old connection may have died while the host is well.
                Attempt::Ended(Exit::Unreachable(why))
                    if is_warm
                        && (why.contains("mux_client") || why == NO_WORD)
                        && began.elapsed() < self.login_limit =>
                {
                    self.sharing.renew(target);
                    continue;
                }
                Attempt::Ended(exit) => break exit,
            };
            tracing::debug!(ssh = target, said, "a login was dropped");
            let Some(pause) = drops.add(Instant::now(), self.logins.other_logins_at(target)) else {
                break Exit::Unreachable(format!("{said} (tried {} times)", drops.count));
            };
            let prepare = async {
                if drops.count == 1 {
                    self.logins.queue_at(first_sshd(&self.resolve(job, target).await?), target);
                }
                sleep(jittered(pause)).await;
                Ok::<_, String>(())
            };
            tokio::select! {
                prepared = prepare => prepared?,
                () = bounds.cancelled() => break Exit::Cancelled,
            }
        };
        if bounds.is_command() || matches!(exit, Exit::Unreachable(_) | Exit::Unknown(_)) {
            self.sharing.renew(target);
        }
        Ok(exit)
    }

    async fn attempt(
        &self,
        Request { job, target, approved, call, env, bounds }: Request<'_>,
        socket: Option<&Socket>,
        drops: u32,
        capture: &mut Capture,
    ) -> Result<Attempt, String> {
        let login = match socket {
            Some(Socket { is_warm: true, .. }) => None,
            _ => tokio::select! {
                login = self.logins.begin(target, drops) => Some(login),
                () = bounds.cancelled() => return Ok(Attempt::Ended(Exit::Cancelled)),
            },
        };
        if let Some(approved) = approved {
            let now = self.resolve(job, target).await?;
            if now != approved {
                return Ok(Attempt::Ended(Exit::Moved(now)));
            }
        }
        let nonce = format!("loopbot-{}", Uuid::new_v4().simple());
        let mut ssh = self.spawn_through(socket, job, &["--", target, REMOTE_COMMAND], Stdio::piped())?;
        capture.begin();
        let stdin = ssh.take_stdin();
        let out = Markers::new(&nonce);
        let err = Markers::new(&nonce);
        let mut session = Session { ssh, stdin, unsent: wrapper::greeting(&nonce), out, err, capture };
        // The job is sent only to a host that has answered, so "unreachable" is certain to mean that nothing ran.
        let logged_in = session.log_in(Bounds { timeout: self.login_limit, ..bounds }).await;
        if let Some(login) = login.filter(|_| logged_in.is_ok()) {
            login.succeeded();
        }
        let attempt = match logged_in {
            Ok(()) => Attempt::Ended(session.follow(wrapper::job(&nonce, call, env, bounds), bounds).await),
            Err(attempt) => attempt,
        };
        session.close(socket.is_some()).await;
        Ok(attempt)
    }
}

struct Session<'a> {
    ssh: Process,
    /// This stays open until the job is over, because the host ends a step when it closes.
    stdin: Option<ChildStdin>,
    unsent: Vec<u8>,
    out: Markers,
    err: Markers,
    capture: &'a mut Capture,
}

/// Why a wait is over.
#[derive(PartialEq)]
enum WakeReason {
    Ready,
    /// ssh has exited.
    Closed,
    Late,
    Cancelled,
}

impl Session<'_> {
    async fn log_in(&mut self, bounds: Bounds<'_>) -> Result<(), Attempt> {
        let exit = match self.wait(|session| session.out.started, bounds).await {
            _ if bounds.is_cancelled() => Exit::Cancelled,
            WakeReason::Ready => return bounds.may_start().await.map_err(|why| Attempt::Ended(Exit::NotStarted(why))),
            WakeReason::Cancelled => Exit::Cancelled,
            WakeReason::Late => {
                Exit::Unreachable(format!("no shell started within {}", time::in_words(bounds.timeout)))
            }
            WakeReason::Closed => {
                self.flush().await;
                match [&self.err, &self.out].into_iter().find_map(|stream| SshError::read(&stream.preamble.text())) {
                    Some(SshError { words, is_a_drop: true }) => return Err(Attempt::Dropped(words)),
                    said => Exit::Unreachable(said.map_or_else(|| NO_WORD.into(), |said| said.words)),
                }
            }
        };
        Err(Attempt::Ended(exit))
    }

    async fn follow(&mut self, job: Vec<u8>, bounds: Bounds<'_>) -> Exit {
        self.unsent.extend(job);
        let began = Instant::now();
        let limit = wrapper::limit(bounds.timeout);
        let over = |session: &Self| session.out.status.is_some() || session.out.timed_out;
        match self.wait(over, Bounds { timeout: limit + BACKSTOP + LAG, ..bounds }).await {
            WakeReason::Cancelled => self.cancel().await,
            WakeReason::Closed => Exit::Unknown("the link to the host closed before its end was seen".into()),
            WakeReason::Late => Exit::Unknown("its timeout passed, and the host did not say that it had ended".into()),
            WakeReason::Ready => match self.out.status {
                Some(KILLED) if began.elapsed() >= limit + BACKSTOP => self.time_out(bounds).await,
                Some(status) if !self.out.timed_out => {
                    self.wait_for(|session| session.err.status.is_some(), LAG).await;
                    Exit::Code(status)
                }
                _ => self.time_out(bounds).await,
            },
        }
    }

    async fn cancel(&mut self) -> Exit {
        self.stdin = None;
        if self.wait_for(|session| session.out.status.is_some(), GRACE + LAG).await != WakeReason::Ready {
            let doubt = "\n[loopbot: the host did not confirm that the step has ended]\n";
            self.capture.write(Stream::Err, doubt.into()).await;
        }
        Exit::Cancelled
    }

    /// Works out the exit after a timeout. The link closes by itself once all that the job started is gone, but a
    /// process under sudo may survive our signals.
    async fn time_out(&mut self, bounds: Bounds<'_>) -> Exit {
        let closed = self.wait_for(|_| false, GRACE + LAG).await == WakeReason::Closed;
        let gone = closed && self.out.status.is_some();
        if gone || !bounds.is_command() { Exit::TimedOut } else { Exit::Unknown(OUTLIVED.into()) }
    }

    /// Closes the session, and ends ssh if need be, since a background child on the host would keep it waiting for
    /// ever.
    async fn close(mut self, is_shared: bool) {
        self.stdin = None;
        let closed = self.wait_for(|_| false, DRAIN).await == WakeReason::Closed;
        self.flush().await;
        match (closed, is_shared && self.out.started) {
            (true, _) => {}
            // Only ssh is killed, as its group may hold the link to a jump host, which other steps are using.
            (false, true) => self.ssh.kill().await,
            (false, false) => self.ssh.end().await,
        }
    }

    async fn flush(&mut self) {
        self.capture.write(Stream::Out, self.out.flush()).await;
        self.capture.write(Stream::Err, self.err.flush()).await;
    }

    async fn wait_for(&mut self, ready: impl Fn(&Self) -> bool, timeout: Duration) -> WakeReason {
        self.wait(ready, Bounds { timeout, cancel: None, control: None }).await
    }

    /// Waits until `ready` holds, and meanwhile sends input and captures output.
    async fn wait(&mut self, ready: impl Fn(&Self) -> bool, bounds: Bounds<'_>) -> WakeReason {
        let mut late = std::pin::pin!(sleep(bounds.timeout));
        while !ready(self) {
            let output = tokio::select! {
                output = self.ssh.next() => output,
                () = send(&mut self.stdin, &mut self.unsent) => continue,
                () = &mut late => return WakeReason::Late,
                () = bounds.cancelled() => return WakeReason::Cancelled,
            };
            let Some((stream, bytes)) = output else { return WakeReason::Closed };
            let markers = if stream == Stream::Out { &mut self.out } else { &mut self.err };
            self.capture.write(stream, markers.pass(&bytes)).await;
        }
        WakeReason::Ready
    }
}

/// Sends some of `unsent`. It never completes if there is nothing to send, and is cancel safe.
async fn send(stdin: &mut Option<ChildStdin>, unsent: &mut Vec<u8>) {
    let Some(pipe) = stdin.as_mut().filter(|_| !unsent.is_empty()) else { return std::future::pending().await };
    match pipe.write(unsent).await {
        Ok(sent) => drop(unsent.drain(..sent)),
        Err(error) => {
            tracing::debug!(%error, "ssh has stopped reading; its exit will say why");
            *stdin = None;
        }
    }
}
