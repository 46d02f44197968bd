//! The variables that a job gets, and how a process can tell from them that a job started it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use loopbot_model::JobId;
use tokio::process::Command;

use crate::exec::procfs;

pub(crate) const JOB_ID: &str = "LOOP_JOB_ID";
const JOB_VARIABLES: [&str; 2] = [JOB_ID, "LOOP_RUN_ID"];

/// A job inherits only these variables, because the bot's environment holds the chat tokens.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// The ssh client also gets these, to find its keys and tickets and to run a `ProxyCommand`.
const FOR_SSH: [&str; 7] =
    ["SSH_AUTH_SOCK", "SSH_AGENT_PID", "SSH_SK_PROVIDER", "KRB5CCNAME", "KRB5_CONFIG", "XDG_RUNTIME_DIR", "SHELL"];

/// An agent's program inherits only these, which are enough to start and to reach its provider through a proxy.
const FOR_AGENTS: [&str; 14] = [
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
];

/// A job's variables. Every name in it is safe to write into shell code.
pub(crate) type Env = BTreeMap<String, OsString>;

pub(crate) fn of_job(job: JobId, given: &BTreeMap<String, String>) -> Result<Env, String> {
    let mut env = Env::new();
    for (name, value) in given {
        let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!("`{name}` cannot be a variable's name; use letters, digits and `_`"));
        }
        if value.contains('\0') {
            return Err(format!("the value of `{name}` holds a NUL character, which no variable can"));
        }
        env.insert(name.clone(), value.into());
    }
    env.insert(JOB_ID.into(), job.to_string().into());
    Ok(env)
}

/// A command that sees none of the bot's secrets.
pub(crate) fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(from_the_bot(&INHERITED));
    command
}

pub(crate) fn for_ssh(job: JobId) -> impl Iterator<Item = (&'static str, OsString)> {
    from_the_bot(&FOR_SSH).chain([(JOB_ID, job.to_string().into())])
}

/// Returns the variables for an agent's program. Loopback bypasses any proxy, since the tools' token must not go there.
pub(crate) fn for_an_agent() -> impl Iterator<Item = (&'static str, OsString)> {
    let mut direct = OsString::from("127.0.0.1,localhost");
    if let Some((_, more)) = from_the_bot(&["no_proxy", "NO_PROXY"]).next() {
        direct.extend([",".into(), more]);
    }
    from_the_bot(&FOR_AGENTS).chain([("NO_PROXY", direct.clone()), ("no_proxy", direct)])
}

fn from_the_bot(names: &'static [&'static str]) -> impl Iterator<Item = (&'static str, OsString)> {
    names.iter().filter_map(|name| Some((*name, std::env::var_os(name)?)))
}

/// Whether this process was started, however indirectly, by a step or an approved command.
pub fn inside_a_step() -> bool {
    JOB_VARIABLES.iter().any(|name| std::env::var_os(name).is_some())
        || descends_from_a_job(nix::unistd::getpid().as_raw())
}

/// Checks the process, its ancestors and their group leaders. `env -i` clears only a process's own variables, and an
/// orphan loses its ancestors but stays in its group.
fn descends_from_a_job(pid: i32) -> bool {
    let marked = |pid| JOB_VARIABLES.iter().any(|name| procfs::variable(pid, name).is_some());
    std::iter::successors(procfs::process(pid), |process| procfs::process(process.parent))
        .take(1000)
        .any(|process| marked(process.pid) || marked(process.group))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::testing::{World, step};

    #[tokio::test]
    async fn neither_an_empty_environment_nor_a_lost_parent_hides_a_step() {
        let world = World::new();
        let hidden = |name| format!("env -i /bin/sh -c 'echo $$ >{name}; sleep 60'");
        let running = world.start(step(&format!("({} &); {}; :", hidden("orphan"), hidden("child"))));
        assert!(descends_from_a_job(world.pid("child").await));
        assert!(descends_from_a_job(world.pid("orphan").await));
        running.cancel().await;
    }

    #[test]
    fn the_first_process_is_inside_no_step() {
        assert!(!descends_from_a_job(1));
    }
}
