//! The part of a unit's journal that tells of its last run.

/// If a signal killed a process, lines that it logged more than this long before are taken to be unrelated.
const LOG_WINDOW_SECONDS: f64 = 60.0;

pub struct Line<'a> {
    /// When the line was logged, in seconds since 1970.
    pub time: f64,
    is_from_systemd: bool,
    pub text: &'a str,
}

/// The lines that the unit's last run printed, and systemd's own if they give an error of the system.
pub fn last_run(log: &str, was_killed: bool) -> Vec<Line<'_>> {
    let mut lines: Vec<Line> = Vec::new();
    for raw in log.lines() {
        match (pattern!(r"^(\d+\.\d+) \S+ (\S+?): (.*)$").captures(raw), lines.last()) {
            (Some(found), _) => {
                let text = found.get(3).map_or("", |text| text.as_str());
                lines.push(Line {
                    time: found[1].parse().unwrap_or(0.0),
                    is_from_systemd: &found[2] == "systemd[1]",
                    text,
                });
            }
            (None, Some(last)) if raw.starts_with(' ') => lines.push(Line { text: raw.trim_start(), ..*last }),
            (None, _) => {}
        }
    }
    let last_of = |lines: &[Line], words: &regex::Regex| {
        lines.iter().rposition(|line| line.is_from_systemd && words.is_match(line.text))
    };
    let end = last_of(&lines, pattern!("exited, code=")).or_else(|| last_of(&lines, pattern!("Failed with result")));
    let before_the_end = &lines[..end.map_or(lines.len(), |end| end + 1)];
    // A process's first lines can reach the journal just before systemd's "Started".
    let mut since = last_of(before_the_end, pattern!("^Start(ing|ed) ")).map_or(0.0, |start| lines[start].time - 0.2);
    if was_killed {
        since = since.max(before_the_end.last().map_or(0.0, |end| end.time - LOG_WINDOW_SECONDS));
    }
    let is_a_cause = |text: &str| {
        let is_an_error =
            pattern!("No such file|Permission denied|Address already in use|No space left|Read-only file");
        // "Failed to run" only repeats the line before it.
        is_an_error.is_match(text) && !text.contains("Failed to run '")
    };
    lines.retain(|line| line.time >= since && (!line.is_from_systemd || is_a_cause(line.text)));
    lines
}
