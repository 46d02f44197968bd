//! The shell code that is sent to a host, in two parts.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use crate::exec::environment::Env;
use crate::exec::process::{Bounds, GRACE};
use crate::exec::shell::{SHELL, ShellCall, quote, words};

/// How long after the job's timeout the host's own `timeout` kills it.
pub(super) const BACKSTOP: Duration = Duration::from_secs(5);

/// Builds the first part, which runs nothing of the job and only prints the start marker on both streams.
///
/// A login script that ends in `exec zsh` leaves that shell reading the link. So this line means the same to any shell,
/// and hands the link to `sh`.
pub(super) fn greeting(nonce: &str) -> Vec<u8> {
    let mark = format!(r#"printf "%s:start\n" {nonce}"#);
    format!("exec sh -c '{mark} >&2; {mark}; exec sh -s'\n").into_bytes()
}

/// Rounds a timeout up to whole seconds, since a shell's `sleep` may not take fractions.
pub(super) fn limit(timeout: Duration) -> Duration {
    Duration::from_secs(timeout.as_millis().div_ceil(1000).clamp(1, 1_000_000_000) as u64)
}

/// Builds the second part as one compound command, which a shell runs only once it has read all of it.
pub(super) fn job(nonce: &str, call: &ShellCall, env: &Env, bounds: Bounds) -> Vec<u8> {
    let limit = limit(bounds.timeout);
    let [limit, grace, backstop] = [limit, GRACE, limit + BACKSTOP].map(|time| time.as_secs());
    let tied = u8::from(!bounds.is_command());
    let settings = format!("nonce={nonce} limit={limit} grace={grace} backstop={backstop} tied={tied}");
    let mut code = format!("{{\n{settings}\nlaunch() {{\n").into_bytes();
    for (name, value) in env.iter().chain(call.variables.iter().map(|(name, value)| (name, value))) {
        code.extend([b"export ", name.as_bytes(), b"=", &quote(value.as_bytes()), b"\n"].concat());
    }
    code.extend([b"exec \"$@\" ", SHELL.as_bytes(), &words(&call.arguments), b"\n}\n"].concat());
    code.extend(include_bytes!("wrapper.sh"));
    code.extend(b"}\n");
    code
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_half_sent_command_never_runs() {
        let dir = tempfile::tempdir().unwrap();
        let call = ShellCall::new(b"echo 'a' >ran\n}\n: >ran", "sh").unwrap();
        let code =
            job("nonce", &call, &Env::new(), Bounds { timeout: Duration::from_secs(9), cancel: None, control: None });
        let ran_after = |sent: usize| {
            let mut shell = Command::new(SHELL);
            shell.arg("-s").current_dir(&dir).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            let mut shell = shell.spawn().unwrap();
            shell.stdin.take().unwrap().write_all(&code[..sent]).unwrap();
            shell.wait().unwrap();
            dir.path().join("ran").exists()
        };
        for sent in (0..code.len() - 1).filter(|at| code[*at] == b'\n' || at % 29 == 0) {
            assert!(!ran_after(sent), "{sent}");
        }
        assert!(ran_after(code.len()));
    }
}
