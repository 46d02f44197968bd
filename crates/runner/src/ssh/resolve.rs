//! Asks OpenSSH where a destination leads, without connecting.

use std::process::Stdio;
use std::time::Duration;

use loopbot_model::{JobId, Sha256, time};
use nix::sys::signal::Signal;

use super::Client;
use super::complaint::SshError;
use crate::exec::process::{Process, Stream};
use crate::output::log::Recent;

/// `ssh -G` needs a timeout, because a config can make it look up names and run commands.
const PATIENCE: Duration = Duration::from_secs(20);

impl Client {
    /// Resolves a target to `user@hostname:port`, followed by any proxy. Dropping the future ends ssh.
    pub async fn resolve(&self, job: JobId, target: &str) -> Result<String, String> {
        let ConfigQuery(ssh) = &mut ConfigQuery(self.spawn(job, &["-G", "--", target], Stdio::null())?);
        let mut config = Recent::new(1024 * 1024);
        let mut complaints = Recent::new(4096);
        let reading = async {
            while let Some((stream, bytes)) = ssh.next().await {
                if stream == Stream::Out { config.push(&bytes) } else { complaints.push(&bytes) }
            }
        };
        let failed = |why: &str| format!("ssh cannot tell where `{target}` leads: {why}");
        if tokio::time::timeout(PATIENCE, reading).await.is_err() {
            return Err(failed(&format!("it gave no answer in {}", time::in_words(PATIENCE))));
        }
        let passed = matches!(ssh.exit(), Some(Ok(status)) if status.success());
        let resolved = destination(&config.text()).filter(|_| passed);
        let said = SshError::read(&complaints.text()).map(|complaint| complaint.words);
        resolved.ok_or_else(|| failed(said.as_deref().unwrap_or("`ssh -G` named no host")))
    }

    /// The first host of a target's `ProxyJump`. It is `None` too if ssh cannot say, as that only costs a grouping.
    pub async fn jump_host(&self, job: JobId, target: &str) -> Option<String> {
        let resolved = self.resolve(job, target).await.ok()?;
        let (_, via) = resolved.split_once(" via ")?;
        (!via.starts_with("ProxyCommand ")).then(|| first_sshd(&resolved).to_owned())
    }
}

struct ConfigQuery(Process);

impl Drop for ConfigQuery {
    fn drop(&mut self) {
        if self.0.exit().is_none() {
            self.0.group.signal(Signal::SIGKILL);
        }
    }
}

fn destination(config: &str) -> Option<String> {
    let setting = |name: &str| config.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let proxy = |name| setting(name).filter(|proxy| *proxy != "none");
    let via = match (proxy("proxyjump"), proxy("proxycommand")) {
        (Some(jump), _) => format!(" via {jump}"),
        // Only a hash is used, because the command may hold a secret and this text is shown on a card.
        (None, Some(command)) => format!(" via ProxyCommand {:.12}", Sha256::of(command).to_string()),
        (None, None) => String::new(),
    };
    Some(format!("{}@{}:{}{via}", setting("user")?, setting("hostname")?, setting("port")?))
}

/// What a login to this destination reaches first: its first jump host, its proxy, or else its own address.
pub(super) fn first_sshd(resolved: &str) -> &str {
    let first = resolved.split_once(" via ").map_or(resolved, |(_, via)| via.split(',').next().unwrap_or(via));
    first.rsplit_once('@').map_or(first, |(_, address)| address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_part_of_the_destination_and_its_command_is_not_shown() {
        let with = |line: &str| destination(&format!("userknownhostsfile x\nuser ops\nhostname db\nport 22\n{line}\n"));
        assert_eq!(with("proxycommand none").unwrap(), "ops@db:22");
        assert_eq!(with("proxyjump ana@gate:2222").unwrap(), "ops@db:22 via ana@gate:2222");
        let hashed = with("proxycommand tunnel --key hunter2").unwrap();
        assert!(hashed.starts_with("ops@db:22 via ProxyCommand ") && !hashed.contains("hunter2"));
        assert_ne!(hashed, with("proxycommand tunnel --key other").unwrap());
        assert_eq!(destination("user ops\n"), None);
    }

    #[test]
    fn hosts_behind_one_jump_host_have_the_same_first_sshd() {
        let resolved = ["ops@db:22", "ops@db:22 via ana@gate:2222", "root@web:22 via gate:2222,inner"];
        assert_eq!(resolved.map(first_sshd), ["db:22", "gate:2222", "gate:2222"]);
    }
}
