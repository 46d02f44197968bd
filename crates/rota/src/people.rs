//! Whom an event puts on call. That gives approval rights, so a doubtful title names nobody.

use unicode_normalization::UnicodeNormalization;

use crate::Event;

/// These divide a title into parts, as in "On Call - Ana Silva - Primary". The last is Opsgenie's.
const PARTS: &[&str] = &[" - ", " – ", " — ", ":", "|", "[", "]", " (user) is on call for schedule"];
/// These divide a part into names, as in "ana & bo".
const NAMES: &[&str] = &[",", ";", "&", " / ", " + ", " and "];
/// A title with one of these as a part, as in "ana - off", says who is not on call.
const ABSENT_PARTS: &[&str] = &["off", "out"];
/// So does a title with one of these anywhere, as in "Annual leave: ana".
const ABSENCES: &str = "absent,away,day off,days off,holiday,holidays,leave,not,ooo,out of office,out of the office,pto,sick,time off,unavailable,vacation";

#[derive(Debug, Clone, Copy)]
pub struct Person<'a> {
    /// The key in the config, such as "ana".
    pub name: &'a str,
    /// Other names, such as "ana@example.com" or "Ana Silva".
    pub aliases: &'a [String],
}

impl Person<'_> {
    fn is_called(&self, text: &str) -> bool {
        !text.is_empty() && (normalize(self.name) == text || self.aliases.iter().any(|alias| normalize(alias) == text))
    }

    fn is_attendee(&self, attendee: &str) -> bool {
        let has_address = self.aliases.iter().any(|alias| alias.contains('@'));
        let has_mailbox = attendee.rsplit_once('@').is_some_and(|(mailbox, _)| mailbox == normalize(self.name));
        self.is_called(attendee) || (has_mailbox && !has_address)
    }
}

impl Event {
    /// Returns the names of those whom the title or the attendees put on call, in the order of `people`.
    pub fn people<'a>(&self, people: &[Person<'a>]) -> Vec<&'a str> {
        let known = |text: &str| people.iter().any(|person| person.is_called(text));
        let title = normalize(&self.title);
        let parts = split(&title, PARTS);
        let mut names = Vec::new();
        let others =
            parts.iter().filter(|part| !known(part)).flat_map(|part| part.split(|c: char| !c.is_alphanumeric()));
        let words = format!(" {} ", others.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "));
        if parts.iter().any(|part| ABSENT_PARTS.contains(part))
            || ABSENCES.split(',').any(|absence| words.contains(&format!(" {absence} ")))
        {
            return Vec::new();
        }
        for part in parts {
            let list = if known(part) { vec![part] } else { split(part, NAMES) };
            // Several words that name nobody make the part a sentence, as in "ana & bo at a conference".
            if list.iter().all(|name| known(name) || !(name.contains(' ') || ABSENT_PARTS.contains(name))) {
                names.extend(list);
            }
        }
        let on_call = |person: &&Person| {
            names.iter().any(|name| person.is_called(name))
                || self.attendees.iter().any(|attendee| person.is_attendee(&normalize(attendee)))
        };
        people.iter().filter(on_call).map(|person| person.name).collect()
    }
}

fn normalize(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase().nfc().collect()
}

fn split<'a>(text: &'a str, separators: &[&str]) -> Vec<&'a str> {
    let mut parts = vec![text];
    for separator in separators {
        parts = parts.into_iter().flat_map(|part| part.split(separator)).collect();
    }
    parts.into_iter().map(str::trim).collect()
}
