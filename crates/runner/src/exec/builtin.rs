//! A built-in step: its rules say which facts they need, and this fetches them from the host until they have an answer.

use std::sync::Arc;

use loopbot_health::{Evaluation, Next};
use loopbot_model::{Builtin, BuiltinInput, Exit, JobId, Ran, Reach};
use tokio::time::Instant;

use crate::exec::environment::Env;
use crate::exec::local;
use crate::exec::process::{Bounds, Stream};
use crate::exec::shell::ShellCall;
use crate::output::capture::{Capture, MOST_FACTS_MIB};
use crate::{RunFolder, Runner, blocking};

/// Where a step's collectors run.
pub(crate) struct CollectorSite<'a> {
    pub job: JobId,
    pub reach: &'a Reach,
    pub env: &'a Env,
    /// The timeout covers all of the step's sessions together.
    pub bounds: Bounds<'a>,
    pub folder: &'a RunFolder,
}

impl Runner {
    /// Prints the step's answer to `capture`, as a script would print it.
    pub(crate) async fn builtin(
        &self,
        builtin: Builtin,
        input: &BuiltinInput,
        host: CollectorSite<'_>,
        capture: &mut Capture,
    ) -> Result<Exit, String> {
        let deadline = Instant::now() + host.bounds.timeout;
        let mut evaluation = Arc::new(Evaluation::new(builtin, input.clone())?);
        loop {
            let shared = evaluation.clone();
            let script = match blocking(move || Ok(shared.next())).await.map_err(|error| error.to_string())?? {
                Next::Collect(script) => script,
                Next::Answer(json) => {
                    capture.write(Stream::Out, format!("{json:#}\n").into_bytes()).await;
                    return Ok(Exit::Code(0));
                }
            };
            let timeout = deadline.saturating_duration_since(Instant::now());
            if timeout.is_zero() {
                return Ok(Exit::TimedOut);
            }
            let ran = self.collect(&script.text(), &host, Bounds { timeout, ..host.bounds }).await?;
            if !ran.passed() {
                // Keep only the shell's own errors. Facts are indented or start with `$` or `=`, and may quote a host's
                // log.
                let complaints = ran.tail.lines().skip(usize::from(ran.tail.starts_with('…')));
                let complaints: String = complaints
                    .filter(|line| !line.starts_with([' ', '$', '=']))
                    .flat_map(|line| [line, "\n"])
                    .collect();
                capture.write(Stream::Err, complaints.into_bytes()).await;
                return Ok(ran.exit);
            }
            let printed = ran.stdout.ok_or_else(|| format!("the host's facts are over {MOST_FACTS_MIB} MiB"))?;
            Arc::make_mut(&mut evaluation).learn(&script, &printed);
        }
    }

    async fn collect(&self, script: &str, host: &CollectorSite<'_>, bounds: Bounds<'_>) -> Result<Ran, String> {
        let call = ShellCall::new(script.as_bytes(), "sh")?;
        let mut capture = Capture::facts(host.folder, &self.secrets);
        let exit = match host.reach {
            Reach::Ssh(target) => self.ssh.run(host.job, target, &call, host.env, bounds, &mut capture).await?,
            Reach::Local => {
                local::run(call.into_command(), &host.folder.work(), host.env, bounds, &mut capture).await?
            }
        };
        Ok(capture.finish(exit).await)
    }
}
