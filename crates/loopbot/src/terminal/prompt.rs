//! Taking a decision from stdin.

use std::io::{self, BufRead, IsTerminal};
use std::sync::mpsc;

use loopbot_chat::command::{Command, Usage};
use loopbot_model::GateId;
use loopbot_model::message::{Action, Message};
use nix::sys::termios::{FlushArg, tcflush};
use tokio::sync::oneshot;

/// The word to type in place of the button that opens a form.
const CHANGE: &str = "change";

type Line = io::Result<Option<String>>;

/// Reads a line only when one is wanted, so that nothing is taken for a card that has not been shown.
pub(super) struct Prompt {
    wanted: mpsc::Sender<oneshot::Sender<Line>>,
    coming: Option<oneshot::Receiver<Line>>,
    pub is_terminal: bool,
}

impl Prompt {
    pub fn new() -> Self {
        let (wanted, requests) = mpsc::channel::<oneshot::Sender<Line>>();
        // Reading has its own thread, since a read cannot be cancelled and must not keep the program from ending.
        std::thread::spawn(move || {
            for reply in requests {
                let mut bytes = Vec::new();
                let read = io::stdin().lock().read_until(b'\n', &mut bytes);
                _ = reply.send(read.map(|count| (count > 0).then(|| String::from_utf8_lossy(&bytes).into_owned())));
            }
        });
        Self { wanted, coming: None, is_terminal: io::stdin().is_terminal() }
    }

    /// Discards whatever was typed before a card appeared, since that cannot be an answer to the card.
    pub fn forget_typing(&mut self) -> io::Result<()> {
        if self.is_terminal {
            tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
            self.coming.take_if(|coming| coming.try_recv().is_ok());
        }
        Ok(())
    }

    /// Reads a line, or `None` at the end of the input. No line is lost if this is cancelled.
    pub async fn line(&mut self) -> Line {
        let coming = self.coming.get_or_insert_with(|| {
            let (reply, coming) = oneshot::channel();
            // If the thread has gone, so has `reply`, and that is reported below.
            _ = self.wanted.send(reply);
            coming
        });
        let line = coming.await.map_err(io::Error::other);
        self.coming = None;
        line?
    }
}

/// What to type, in place of a card's buttons.
pub(super) fn choices(card: &Message) -> String {
    let choice = |button: &loopbot_model::message::Button| match button.action {
        Action::Approve { .. } if button.confirm.is_some() => "approve confirm",
        Action::Approve { .. } => "approve",
        Action::FillIn { .. } => CHANGE,
        Action::Reject { .. } => "reject [why]",
        Action::PushBack { .. } => "push-back NOTES",
        _ => "",
    };
    card.buttons.iter().map(choice).filter(|words| !words.is_empty()).collect::<Vec<_>>().join(" | ")
}

/// The button that this line stands for, if it may lead to a form's questions.
pub(super) fn pressed(line: &str, gate: &GateId, card: &Message) -> Option<Action> {
    let is_change = line.trim().eq_ignore_ascii_case(CHANGE);
    let is_bare = matches!(answer(line, gate), Ok(Command::Approve { answers, .. }) if answers.is_empty());
    let button = card.buttons.iter().find(|button| match button.action {
        Action::Approve { .. } => is_bare,
        Action::FillIn { .. } => is_change,
        _ => false,
    });
    button.map(|button| button.action.clone())
}

/// Reads an answer about `gate`, whose id may be left out.
pub(super) fn answer(line: &str, gate: &GateId) -> Result<Command, Usage> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let (verb, rest) = Command::split_verb(line);
    let rest = rest.strip_prefix(gate.as_str()).filter(|rest| rest.is_empty() || rest.starts_with(' ')).unwrap_or(rest);
    let wrong = || Usage("That is not an answer. Type `approve`, `reject` or `push-back NOTES`.".into());
    match Command::from_text(&format!("{verb} {gate} {rest}")) {
        Ok(command @ (Command::Approve { .. } | Command::Reject { .. } | Command::PushBack { .. }))
            if !verb.is_empty() =>
        {
            Ok(command)
        }
        Err(usage) if rest.contains('=') => Err(usage),
        _ => Err(wrong()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_three_verbs_are_answers_and_only_about_the_card_on_the_screen() {
        let read = |line| answer(line, &"k3f9x".into()).map(|command| command.to_string()).ok();
        assert_eq!(read("Approve\r\n").as_deref(), Some("approve k3f9x"));
        assert_eq!(read("approve k3f9x confirm").as_deref(), Some("approve k3f9x confirm"));
        assert_eq!(read("push back it's too much").as_deref(), Some("push-back k3f9x it's too much"));
        for line in ["", "y", "yes", "aprove", "approve b2c3d", "approve not", "push-back", "stop", "help"] {
            assert_eq!(read(line), None, "{line}");
        }
    }
}
