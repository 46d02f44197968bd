//! The checks' results, for a person and for a program.

use loopbot_model::{Diagnosis, Status, text};
use serde::Serialize;
use serde_json::{Value, json};

use crate::terminal::screen::{BOLD, BOLD_RED, FAINT, GREEN, Screen, YELLOW};

const WIDEST_STATUS: usize = "not checked".len();

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Area {
    Config,
    Slack,
    Telegram,
    Hosts,
    Agents,
    Workers,
    OnCall,
    Monitoring,
    Store,
}

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    area: Area,
    subject: String,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

impl Area {
    pub fn check(self, subject: impl Into<String>, diagnosis: Diagnosis) -> Check {
        Check { area: self, subject: subject.into(), diagnosis }
    }
}

pub struct Report(Vec<Check>);

impl Report {
    /// Masks each check's text and cuts it to one line, because hosts and servers wrote parts of it.
    pub fn new(mut checks: Vec<Check>, mask: impl Fn(&str) -> String) -> Self {
        for Check { subject, diagnosis: Diagnosis { detail, fix, .. }, .. } in &mut checks {
            for words in [subject, detail].into_iter().chain(fix) {
                *words = text::one_line(&mask(words), 600);
            }
        }
        Self(checks)
    }

    pub fn is_ok(&self) -> bool {
        self.count(Status::Failed) == 0
    }

    fn count(&self, status: Status) -> usize {
        self.0.iter().filter(|check| check.diagnosis.status == status).count()
    }

    pub fn json(&self) -> Value {
        json!({"ok": self.is_ok(), "checks": self.0})
    }

    pub fn in_words(&self, screen: Screen) -> String {
        let mut lines = Vec::new();
        for checks in self.0.chunk_by(|one, next| one.area == next.area) {
            lines.push(screen.paint(BOLD, &format!("{:?}", checks[0].area)));
            for Check { subject, diagnosis: Diagnosis { status, detail, fix }, .. } in checks {
                let (word, style) = match status {
                    Status::Ok => ("ok", GREEN),
                    Status::Warning => ("warning", YELLOW),
                    Status::Failed => ("FAILED", BOLD_RED),
                    Status::NotChecked => ("not checked", FAINT),
                };
                lines
                    .push(format!("  {}  {subject}: {detail}", screen.paint(style, &format!("{word:WIDEST_STATUS$}"))));
                lines.extend(fix.iter().map(|fix| format!("  {:WIDEST_STATUS$}  → {fix}", "")));
            }
        }
        let tally = [
            (Status::Failed, format!("{} failed", self.count(Status::Failed))),
            (Status::Warning, text::count(self.count(Status::Warning), "warning")),
            (Status::NotChecked, format!("{} not checked", self.count(Status::NotChecked))),
            (Status::Ok, format!("{} ok", self.count(Status::Ok))),
        ];
        let tally = tally.into_iter().filter(|(status, _)| self.count(*status) > 0).map(|(_, words)| words);
        lines.push(format!("\n{}.", text::list(tally, 4)));
        lines.join("\n")
    }
}
