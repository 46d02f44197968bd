//! What ssh says when it gives up.

use loopbot_model::text;

/// ssh prints these whenever its jump host or proxy exits. The real cause, if any, comes before them.
const AFTER_A_PROXY_FAILS: [&str; 3] = [
    "stdio forwarding failed",
    "kex_exchange_identification: Connection closed by remote host",
    "Connection closed by UNKNOWN port 65535",
];

/// In various versions of ssh, a message that starts like this means that the other side closed the connection during
/// the login.
const DROPPED: [&str; 4] =
    ["Connection closed by ", "Connection reset by ", "kex_exchange_identification: ", "banner exchange: "];

pub(super) struct SshError {
    /// ssh's message, on one line.
    pub words: String,
    /// The connection was closed, and no reason was given.
    pub is_a_drop: bool,
}

impl SshError {
    pub fn read(said: &str) -> Option<Self> {
        let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let causes: Vec<_> = lines.iter().copied().filter(|line| !AFTER_A_PROXY_FAILS.contains(line)).collect();
        let lines = if causes.is_empty() { lines } else { causes };
        let last = lines.last()?;
        let is_a_drop = DROPPED.iter().any(|start| last.starts_with(start)) && !last.contains("timed out");
        Some(Self { words: text::last_lines(&lines.join("\n"), 3, 400).replace('\n', " "), is_a_drop })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROXY_GONE: &str =
        "kex_exchange_identification: Connection closed by remote host\r\nConnection closed by UNKNOWN port 65535\r\n";

    #[test]
    fn a_connection_that_is_closed_with_no_reason_is_a_drop() {
        for said in [
            "",
            "kex_exchange_identification: read: Connection reset by peer\r\nConnection reset by 10.0.0.1 port 22\r\n",
            "kex_exchange_identification: Connection closed by remote host\r\nConnection closed by 10.0.0.1 port 22\r\n",
            "banner exchange: Connection to 10.0.0.1 port 22: Broken pipe\r\n",
        ] {
            assert!(SshError::read(&format!("{said}{PROXY_GONE}")).unwrap().is_a_drop, "{said}");
        }
    }

    #[test]
    fn a_reason_is_shown_and_is_no_drop_even_from_behind_a_jump_host() {
        for (reason, then) in [
            ("channel 0: open failed: connect failed: Connection refused", "stdio forwarding failed\r\n"),
            ("ssh: connect to host gate port 22: No route to host", ""),
            ("ops@gate: Permission denied (publickey).", ""),
            ("Host key verification failed.", ""),
        ] {
            let complaint = SshError::read(&format!("{reason}\r\n{then}{PROXY_GONE}")).unwrap();
            assert_eq!((complaint.words.as_str(), complaint.is_a_drop), (reason, false));
        }
        let late = "Connection timed out during banner exchange\r\nConnection to UNKNOWN port 65535 timed out\r\n";
        assert!(!SshError::read(late).unwrap().is_a_drop);
    }
}
