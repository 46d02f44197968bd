//! Tries hosts and agents the way that a job would, and names the fix for what goes wrong.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use loopbot_model::{
    Access, Agent, AgentReport, AgentWork, Diagnosis, Exit, FixedCommand, Job, JobId, Ran, Reach, RunId, Snapshot,
    Tools, Usage, Work, text, time,
};
use nix::unistd::{AccessFlags, access};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::exec::environment;
use crate::exec::local;
use crate::exec::process::Bounds;
use crate::exec::shell::ShellCall;
use crate::output::capture::Capture;
use crate::{JobControl, RunFolder, Runner};

/// This is a little over ssh's `ConnectTimeout`, so that ssh gets to say what is wrong.
const FOR_A_HOST: Duration = Duration::from_secs(15);
const FOR_AN_AGENT: Duration = Duration::from_secs(60);
const MOST_TOOL_CALLS: usize = 2;
/// The smallest context that is useful, in tokens. One tool result can take half of it.
const USEFUL_CONTEXT: u64 = 16_384;

/// Prints the user, and then what sudo says. It lists rights rather than trying one, as a refusal is mailed to root.
const PROBE: &str = r#"id -un 2>/dev/null || id -u
if [ "$(id -u)" = 0 ]; then echo root
elif ! command -v sudo >/dev/null; then echo absent
elif said=$(LC_ALL=C COLUMNS=1000 sudo -n -l 2>&1); then printf 'listed\n%s\n' "$said"
else printf 'refused\n%s\n' "$said"
fi"#;

pub struct HostDiagnosis {
    pub shell: Diagnosis,
    pub sudo: Diagnosis,
}

impl Runner {
    /// Checks a host's shell and its sudo rights. It changes nothing, on the host or on the bot's machine.
    pub fn examine_host<'f>(&'f self, reach: &'f Reach, cancel: &'f CancellationToken) -> BoxFuture<'f, HostDiagnosis> {
        Box::pin(async move {
            let ran = self.probe(reach, cancel).await;
            let late = time::in_words(FOR_A_HOST);
            let mut lines = ran.stdout.as_deref().unwrap_or_default().lines();
            let user = lines.next().filter(|user| !user.is_empty());
            let verdict = lines.next();
            let shell = |user| match reach {
                Reach::Local => Diagnosis::ok(format!("runs commands on this machine, as {user}")),
                Reach::Ssh(target) => Diagnosis::ok(format!("logs in to {target}, as {user}")),
            };
            let trouble = match (&ran.exit, user, reach) {
                (Exit::Code(0), Some(user), _) => {
                    let said: Vec<_> = lines.collect();
                    return HostDiagnosis { shell: shell(user), sudo: sudo(user, verdict.unwrap_or_default(), &said) };
                }
                (Exit::Cancelled | Exit::TimedOut, Some(user), _) => {
                    let fix = "See that the host can look up its own name, and reach any directory that sudo asks.";
                    let sudo = Diagnosis::failed(format!("`sudo -n -l` gave no answer in {late}"), fix);
                    return HostDiagnosis { shell: shell(user), sudo };
                }
                (Exit::Unreachable(why), _, Reach::Ssh(target)) => unreachable(why, &self.by_hand(target)),
                (Exit::NotStarted(why), ..) => {
                    Diagnosis::failed(why, "See that `ssh` and `/bin/sh` start on this machine.")
                }
                (exit, ..) => Diagnosis::failed(
                    format!("a test command {exit}: {}", ran.tail),
                    "The user needs a POSIX `sh`, and `id` on its PATH.",
                ),
            };
            HostDiagnosis { shell: trouble, sudo: Diagnosis::blocked("no command runs there") }
        })
    }

    async fn probe(&self, reach: &Reach, cancel: &CancellationToken) -> Ran {
        let job = job_id();
        let mut ssh = self.ssh.clone();
        ssh.login_limit = FOR_A_HOST;
        let mut capture = Capture::unlogged(&RunFolder::new(&self.data_dir, job.run), &self.secrets);
        let bounds = Bounds { timeout: FOR_A_HOST, cancel: Some(cancel), control: None };
        let attempt = async {
            let env = environment::of_job(job, &BTreeMap::new())?;
            let call = ShellCall::new(PROBE.as_bytes(), "sh")?;
            match reach {
                Reach::Local => local::run(call.into_command(), Path::new("/"), &env, bounds, &mut capture).await,
                Reach::Ssh(target) => ssh.run(job, target, &call, &env, bounds, &mut capture).await,
            }
        };
        let exit = attempt.await.unwrap_or_else(Exit::NotStarted);
        self.close_connections(Some(job.run)).await;
        capture.finish(exit).await
    }

    /// What a person would type to log in as the bot does.
    fn by_hand(&self, target: &str) -> String {
        let words: Vec<_> = self.ssh.leading.iter().map(|word| word.to_string_lossy()).chain([target.into()]).collect();
        format!("ssh {}", shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_else(|_| words.join(" ")))
    }

    /// Checks that the agent's key and program are there. It calls no model, so it costs nothing.
    pub fn examine_agent(&self, agent: &Agent) -> Diagnosis {
        let mut found = Vec::new();
        if let Some(program) = agent.command.first() {
            let path = std::env::var_os("PATH").unwrap_or_default();
            // A program that is written with a folder is absolute, so joining leaves it as it is.
            let mut places = std::env::split_paths(&path).map(|folder| folder.join(program));
            let Some(place) = places.find(|place| place.is_file() && access(place, AccessFlags::X_OK).is_ok()) else {
                let fix = format!("Install it, or give its path as `command` under `[agents.{}]`.", agent.name);
                return Diagnosis::failed(format!("there is no program `{program}` that can be run"), fix);
            };
            found.push(format!("its program is {}", place.display()));
        }
        found.push(match agent.api_key_env.as_ref().map(|name| (name, (self.read_token)(name))) {
            None => "it needs no key".to_owned(),
            Some((name, Ok(Some(_)))) => format!("{name} is set"),
            Some((name, read)) => {
                let why = read.err().unwrap_or_else(|| format!("{name} is not set"));
                let fix = format!("Put the key in {name}, or in a file that {name}_FILE names.");
                return Diagnosis::failed(why.trim_end_matches('.'), fix);
            }
        });
        Diagnosis::ok(found.join(", and "))
    }

    /// Asks for one call of a tool, as a model may take a prompt and refuse tools. This costs money, and leaves a log
    /// in `data_dir`.
    pub fn try_agent<'f>(
        &'f self,
        agent: &'f Agent,
        snapshot: &'f Snapshot,
        cancel: &'f CancellationToken,
    ) -> BoxFuture<'f, Diagnosis> {
        Box::pin(async move {
            let ping =
                FixedCommand { description: "Gives one word.".into(), run: "echo ready".into(), args: BTreeMap::new() };
            let work = AgentWork {
                agent: agent.clone(),
                instructions: "This is a test of the connection.".into(),
                prompt: "Call the tool `ping` once, if you have it. Then answer with the one word: ready".into(),
                timeout: FOR_AN_AGENT,
                output: None,
                schema: None,
                artifact: None,
                hosts: BTreeMap::new(),
                tools: Tools { commands: [("ping".into(), ping)].into(), ..Tools::default() },
                env: BTreeMap::new(),
                secrets: Vec::new(),
                checkout: None,
                access: Access::Read,
            };
            let job = Job {
                id: job_id(),
                step: "doctor".into(),
                host: None,
                queue: None,
                work: Work::Agent(Box::new(work.clone())),
            };
            let meter = Arc::new(Meter::default());
            let ran = self.agent(&job, &work, snapshot, meter.clone(), cancel).await;
            let Recorded { used, tool_calls, context } = *meter.0.lock().unwrap_or_else(PoisonError::into_inner);
            let settings =
                format!("Look at the settings under `[agents.{}]`, and at the provider's status.", agent.name);
            match (ran.exit, ran.problem) {
                (Exit::Code(0), None) => match context.filter(|tokens| *tokens < USEFUL_CONTEXT) {
                    Some(tokens) => Diagnosis::warning(
                        format!(
                            "it answered, but its context of {tokens} tokens is too small for most results of its tools"
                        ),
                        "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768, or set `num_ctx` in the model's Modelfile.",
                    ),
                    None if tool_calls == 0 => {
                        Diagnosis::ok(format!("it answered, without calling its tool, for {used}"))
                    }
                    None => Diagnosis::ok(format!("it answered, after a call of its tool, for {used}")),
                },
                (Exit::Cancelled, _) if tool_calls > MOST_TOOL_CALLS => Diagnosis::failed(
                    "it keeps calling its tool, and gives no answer",
                    "Choose a model that is trained to use tools.",
                ),
                (Exit::Code(0), Some(problem)) => {
                    Diagnosis::failed(format!("its answer is no use: {problem}"), settings)
                }
                (Exit::Denied(why), _) => Diagnosis::failed(why, "Get a new key from the provider."),
                (Exit::TimedOut, _) => {
                    Diagnosis::failed(format!("no answer in {}", time::in_words(FOR_AN_AGENT)), settings)
                }
                (exit, _) => Diagnosis::failed(format!("it {exit}"), settings),
            }
        })
    }
}

#[derive(Default)]
struct Meter(Mutex<Recorded>);

#[derive(Default, Clone, Copy)]
struct Recorded {
    used: Usage,
    tool_calls: usize,
    /// The size of the model's context, in tokens.
    context: Option<u64>,
}

#[async_trait]
impl JobControl for Meter {
    /// No budget counts these calls, so a model that keeps calling its tool is stopped here.
    async fn report(&self, report: AgentReport) -> bool {
        let mut heard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match report {
            AgentReport::Meter { used, .. } => heard.used = used,
            _ => heard.tool_calls += 1,
        }
        heard.tool_calls <= MOST_TOOL_CALLS
    }

    fn learns_the_context(&self, tokens: u64) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).context = Some(tokens);
    }
}

fn job_id() -> JobId {
    JobId { run: RunId(Uuid::new_v4()), serial: 1 }
}

/// Diagnoses a failed login. `said` is OpenSSH's last output, and `ssh` is the command that logs in.
fn unreachable(said: &str, ssh: &str) -> Diagnosis {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    let (what, fix) = if says(&["has changed", "HAS CHANGED", "Offending"]) {
        let fix =
            format!("Find out why. If the host was rebuilt, `{ssh}` prints the command that removes the old key.");
        ("its host key has changed", fix)
    } else if says(&["Host key verification failed"]) {
        let fix = format!(
            "As the bot's user, run `{ssh} -o BatchMode=no -o StrictHostKeyChecking=ask true`, and accept the key \
             if its fingerprint is the host's."
        );
        ("its host key is unknown", fix)
    } else if says(&["Permission denied (", "Too many authentication failures"]) {
        let fix = format!(
            "Add the bot's public key to that user's ~/.ssh/authorized_keys. `{ssh} -v` shows which keys it offers; \
             one with a passphrase needs an ssh-agent."
        );
        ("it refused the bot's key", fix)
    } else if says(&["administratively prohibited"]) {
        (
            "its jump host does not forward to it",
            "See `AllowTcpForwarding` and `PermitOpen` in that sshd's config.".into(),
        )
    } else if says(&["Could not resolve hostname", "Name or service not known"]) {
        ("its name is not known", "Correct `ssh` for this host, or `HostName` in the ssh config.".into())
    } else if says(&["Connection refused"]) {
        ("nothing listens on its ssh port", "Start sshd on the host, or correct the port.".into())
    } else if says(&["no shell started"]) {
        let fix = format!(
            "See where `{ssh} -v true` stops. A login script that waits, or that starts fish or tmux, should do so only \
             in an interactive shell."
        );
        ("its login hangs", fix)
    } else if says(&["(tried "]) {
        let fix =
            "Read sshd's log, on the host and on any jump host. `MaxStartups`, a ban or a proxy can be the cause.";
        ("every login is dropped", fix.into())
    } else if says(&["banner exchange"]) {
        (
            "no sshd greets it",
            format!("Check the port, any proxy and the host's load. `{ssh} -v` shows where it stops."),
        )
    } else if says(&["No route to host", "Network is unreachable", "timed out"]) {
        ("there is no route to it", "See that the host is up, and that firewalls let this machine reach it.".into())
    } else {
        ("ssh failed", format!("Run `{ssh} -v` as the bot's user, and see where it stops."))
    };
    Diagnosis::failed(format!("{what} ({})", said.trim().trim_end_matches('.')), fix)
}

/// Diagnoses a host's sudo rights. A lack of them is only a warning: inspections need none, and a team may have chosen
/// to give none.
fn sudo(user: &str, verdict: &str, said: &[&str]) -> Diagnosis {
    let lacks = |what: &str, fix: &str| Diagnosis::warning(format!("{what}, so no plan there can use root"), fix);
    let grant =
        format!("With visudo, add a line such as `{user} ALL=(root) NOPASSWD: /usr/bin/systemctl start nginx`.");
    let free: Vec<_> = said.iter().filter_map(|line| Some(line.split_once("NOPASSWD:")?.1.trim())).collect();
    let says = |phrase| said.iter().any(|line| line.contains(phrase));
    match verdict {
        "root" => Diagnosis::ok("the user is root, and needs no sudo"),
        "absent" => lacks("sudo is not installed", &format!("Install it. {grant}")),
        "listed" if !free.is_empty() => Diagnosis::ok(format!("with no password: {}", text::list(free, 4))),
        "listed" if says("!authenticate") => Diagnosis::ok("sudo asks this user for no password"),
        "listed" => lacks(&format!("{user} has no NOPASSWD rule"), &grant),
        _ if says("no new privileges") => {
            lacks("a service unit or a container forbids sudo", "Reach this machine by ssh, like any other host.")
        }
        _ if says("must have a tty") => lacks("sudo wants a terminal", "With visudo, remove `requiretty`."),
        _ => lacks(&format!("`sudo -n` is refused ({})", said.join(" ")), &grant),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_that_ssh_fails_has_its_own_fix() {
        let said = [
            "Host key verification failed.",
            "Host key for db has changed and you have requested strict checking. Host key verification failed.",
            "ops@db: Permission denied (publickey).",
            "ssh: Could not resolve hostname db: Name or service not known",
            "ssh: connect to host db port 22: Connection refused",
            "ssh: connect to host db port 22: No route to host",
            "Connection timed out during banner exchange",
            "Connection closed by 10.0.0.1 port 22 (tried 6 times)",
            "channel 0: open failed: administratively prohibited: open failed",
            "no shell started within 15s",
            "ssh ended without a word",
        ];
        let shown =
            said.map(|said| unreachable(said, "ssh db")).map(|it| format!("{}\n  {}", it.detail, it.fix.unwrap()));
        insta::assert_snapshot!(shown.join("\n"));
    }

    #[test]
    fn only_a_rule_that_needs_no_password_counts() {
        let status = |verdict, said: &str| sudo("ops", verdict, &[said]).status.as_str();
        assert_eq!(status("listed", "    (root) NOPASSWD: /usr/bin/truncate"), "ok");
        assert_eq!(status("listed", "    (ALL : ALL) ALL"), "warning");
        assert_eq!(status("refused", "sudo: a password is required"), "warning");
        assert_eq!(status("absent", ""), "warning");
    }
}
