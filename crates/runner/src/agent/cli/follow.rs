//! Follows a running program: reads it, meters it, answers its calls of tools, and ends it.

use std::process::ExitStatus;
use std::time::Duration;

use loopbot_model::{Exit, text};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{Answer, Event, Program, Question, Supervisor, Tally, Toolbox};
use crate::agent::mcp::{Call, Server};
use crate::agent::retry::{Retries, check_wait_fits};
use crate::blocking;
use crate::exec::leftovers;
use crate::exec::process::{GRACE, Process, Stream};
use crate::output::log::Recent;

const POLL: Duration = Duration::from_millis(50);
const MOST_LINE_MIB: usize = 8;

pub(super) struct Follower<'a, 'b, P> {
    program: P,
    tally: Tally,
    question: &'a Question<'a>,
    tools: &'a mut Toolbox<'b>,
    supervisor: &'a mut Supervisor,
    retries: Retries,
    /// The unfinished last line of stdout.
    line: Vec<u8>,
    stderr: Recent,
}

impl<'a, 'b, P: Program> Follower<'a, 'b, P> {
    pub fn new(
        program: P,
        tally: Tally,
        question: &'a Question<'a>,
        tools: &'a mut Toolbox<'b>,
        supervisor: &'a mut Supervisor,
    ) -> Self {
        let retries = Retries::default();
        let line = Vec::new();
        let stderr = Recent::new(16 * 1024);
        Self { program, tally, question, tools, supervisor, retries, line, stderr }
    }

    /// Follows the program until it exits, or has to be ended.
    pub async fn follow(&mut self, process: &mut Process, server: &mut Server) -> Result<ExitStatus, Exit> {
        let mut tick = interval(POLL);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let events = tokio::select! {
                // Output that the program printed before a tool call is handled before that call.
                biased;
                () = self.supervisor.over.cancelled() => return Err(self.supervisor.why_over()),
                _ = tick.tick() => self.program.poll(&mut self.tally),
                output = process.next() => match output {
                    Some((stream, bytes)) => self.read(stream, bytes).await,
                    None => break,
                },
                Some(call) = server.calls.recv() => {
                    self.serve(call).await?;
                    continue;
                }
            };
            self.handle_control_event(events).await?;
        }
        // The program has finished, so its usage is only counted. A budget check now could discard an answer that has
        // already been paid for.
        let mut events = self.parse_pending_line();
        events.extend(self.program.poll(&mut self.tally));
        events.retain(|event| !matches!(event, Event::Replied));
        self.handle_control_event(events).await?;
        match process.exit() {
            Some(Ok(status)) => Ok(*status),
            Some(Err(error)) => Err(Exit::NoAnswer(format!("loopbot could not wait for it: {error}"))),
            None => Err(Exit::NoAnswer("the system did not say how it ended".into())),
        }
    }

    async fn read(&mut self, stream: Stream, bytes: Vec<u8>) -> Vec<Event> {
        if stream == Stream::Err {
            self.stderr.push(&bytes);
            let event = self.program.log_stderr(&String::from_utf8_lossy(&bytes));
            self.supervisor.log(bytes).await;
            return event.into_iter().collect();
        }
        let mut events = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                events.extend(self.parse_pending_line());
            } else if self.line.len() > MOST_LINE_MIB << 20 {
                self.line.clear();
                events.push(Event::Unfit(format!("it printed a line of more than {MOST_LINE_MIB} MiB")));
            }
        }
        events
    }

    fn parse_pending_line(&mut self) -> Vec<Event> {
        let line = std::mem::take(&mut self.line);
        self.program.parse_line(&String::from_utf8_lossy(&line), &mut self.tally)
    }

    async fn handle_control_event(&mut self, events: Vec<Event>) -> Result<(), Exit> {
        for event in events {
            match event {
                Event::Replied => {
                    self.retries = Retries::default();
                    self.supervisor.note(&format!("the model replied; so far {}", self.tally.used())).await;
                    self.meter().await?;
                }
                Event::Retrying(failed_call) => {
                    // The program does the waiting.
                    self.retries.after(failed_call, self.question, self.supervisor).await?;
                    self.meter().await?;
                    // The program will not announce its next try, so that call counts as under way already.
                    self.tally.under_way = true;
                }
                Event::Waiting(wait) => {
                    check_wait_fits(wait, "HTTP 429", self.supervisor).inspect_err(|_| self.tally.under_way = false)?
                }
                Event::Stray { tool, arguments } => self.tools.refuse(&tool, arguments, self.supervisor).await?,
                Event::Unfit(why) => return Err(Exit::NoAnswer(self.question.quote(&why))),
            }
        }
        Ok(())
    }

    async fn meter(&mut self) -> Result<(), Exit> {
        self.supervisor.used = self.tally.used();
        self.supervisor.meter(self.tally.next()).await
    }

    async fn serve(&mut self, Call { tool, arguments, reply }: Call) -> Result<(), Exit> {
        let events = self.program.poll(&mut self.tally);
        self.handle_control_event(events).await?;
        let shown = self.tools.call(&tool, arguments, self.supervisor).await?;
        self.tally.shown(shown.text.len());
        if reply.send(shown).is_err() {
            self.supervisor.note("the program did not wait for that result").await;
        }
        Ok(())
    }

    pub fn outcome(&mut self, status: ExitStatus) -> Option<Result<Answer, Exit>> {
        self.program.outcome(status, &mut self.tally, self.question)
    }

    pub fn stderr_tail(&self) -> String {
        let said = self.question.secrets.redact(&loopbot_model::text::showable(&self.stderr.text()));
        text::last_lines(&said, 3, 300).replace('\n', " ")
    }

    /// Ends the program and everything that it started, and counts what it used up to then.
    pub async fn end(mut self, mut process: Process) {
        let group = process.group;
        // Reading also reaps the program. Until it is reaped, its process group is never empty.
        let reading = async {
            while let Some((stream, bytes)) = process.next().await {
                self.read(stream, bytes).await;
            }
        };
        if tokio::join!(group.end(), timeout(GRACE * 2, reading)).1.is_err() {
            tracing::warn!("an agent's program did not exit when it was killed");
        }
        // A CLI starts its helpers in groups of their own.
        let job = self.question.job.id;
        if cfg!(target_os = "linux")
            && let Err(error) = blocking(move || leftovers::end(job)).await
        {
            self.supervisor.note(&format!("something that it started may still run: {error}")).await;
        }
        self.program.poll(&mut self.tally);
        self.tally.lose_call();
        self.supervisor.used = self.tally.used();
    }
}
