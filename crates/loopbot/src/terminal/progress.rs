//! One line on stderr that says what is under way. Only a terminal gets it, and whatever prints next erases it first.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use loopbot_model::{text, time};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::screen::{FAINT, Screen};

const SPINNER: [char; 4] = ['|', '/', '-', '\\'];
const SPINNER_FRAME: Duration = Duration::from_millis(200);
/// The line appears only after this long, since it would just flicker for quicker work.
const WORTH_SHOWING: Duration = Duration::from_millis(300);
const ERASE: &str = "\r\x1b[K";
/// A line that has wrapped cannot be erased, so the terminal is told to cut it off instead.
const NO_WRAP: (&str, &str) = ("\x1b[?7l", "\x1b[?7h");

static IS_SHOWN: Mutex<bool> = Mutex::new(false);

/// The progress line, which is erased when this value is dropped.
pub struct ProgressLine {
    is_wanted: bool,
    /// When the work that the line shows began.
    began: Option<Instant>,
}

impl ProgressLine {
    pub fn new() -> Self {
        let is_capable = std::env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb");
        Self { is_wanted: is_capable && io::stderr().is_terminal(), began: None }
    }

    /// Draws the line. Call this several times a second.
    pub fn show(&mut self, words: &str) {
        let elapsed = self.began.get_or_insert_with(Instant::now).elapsed();
        if !self.is_wanted || elapsed < WORTH_SHOWING || is_in_the_background() {
            return;
        }
        let spinner = SPINNER[(elapsed.as_millis() / SPINNER_FRAME.as_millis()) as usize % SPINNER.len()];
        let since = time::in_words(Duration::from_secs(elapsed.as_secs()));
        let line = Screen::Stderr.paint(FAINT, &format!("{spinner} {since} · {}", text::one_line(words, 200)));
        replace_with(Some(&format!("{}{line}{}", NO_WRAP.0, NO_WRAP.1)));
    }

    /// Erases the line and resets its timer, for when nothing is under way.
    pub fn rest(&mut self) {
        self.began = None;
        erase();
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        erase();
    }
}

pub fn erase() {
    replace_with(None);
}

fn replace_with(line: Option<&str>) {
    let mut is_shown = IS_SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if *is_shown || line.is_some() {
        // If the terminal has gone, the next real output notices that.
        _ = io::stderr().write_all(format!("{ERASE}{}", line.unwrap_or_default()).as_bytes());
    }
    *is_shown = line.is_some();
}

/// Whether this process is a background job, in which case the line belongs to the shell's prompt.
fn is_in_the_background() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp())
}
