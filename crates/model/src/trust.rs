//! Earned autonomy: the evidence that a loop has gathered, and the level that an admin has granted it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Autonomy, Directory, FindingId, Gate, GateId, HostName, Loop, PersonName, Sha256, Timestamp};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    pub grant: Option<Grant>,
    /// Since the last failure or change of level. Oldest first, and only the latest few.
    pub proofs: Vec<Proof>,
    /// Plans that have passed, and wait for the next inspection.
    pub unproven: Vec<Proof>,
    /// The findings, or else the gates, whose last plan was rejected. Each waits for a person's approval.
    pub vetoed: BTreeSet<String>,
    /// Where the last plan for each host went.
    pub addresses: BTreeMap<HostName, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub level: Autonomy,
    pub by: PersonName,
    pub at: Timestamp,
    /// Of the loop's files and hosts. The grant covers no other.
    pub version: Sha256,
}

/// An approved plan whose finding was gone at the next inspection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    pub gate: GateId,
    pub title: String,
    pub host: HostName,
    pub finding: FindingId,
    /// Empty if it was applied unasked.
    pub approved_by: Vec<PersonName>,
    pub at: Timestamp,
    pub version: Sha256,
}

/// How far a gate has got on its way to being approved with nobody pressing anything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Veto {
    /// Its card is on its way.
    Announced,
    /// Every chat has had its card since then.
    Delivered(Timestamp),
    /// It is an ordinary card after all, for this reason.
    Off(String),
}

/// An entry of `allow`. It matches a whole command. `*` stands for part of one word, and `\*` for a star.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Allowed(pub String);

impl Gate {
    pub fn awaits_a_veto(&self) -> bool {
        self.is_open() && matches!(self.veto, Some(Veto::Announced | Veto::Delivered(_)))
    }
}

impl Trust {
    pub const MOST_PROOFS: usize = 100;

    /// The level in force: a manifest alone gets no further than `draft`.
    pub fn level(&self, manifest: &Loop, directory: &Directory) -> Autonomy {
        self.grant_for(manifest, directory).map_or(manifest.autonomy.min(Autonomy::Draft), |grant| grant.level)
    }

    /// The promotion that covers this version, by today's config.
    pub fn grant_for(&self, manifest: &Loop, directory: &Directory) -> Option<&Grant> {
        let holds =
            |grant: &&Grant| grant.version == directory.version_of(manifest) && directory.admins().contains(&grant.by);
        self.grant.as_ref().filter(holds)
    }
}

impl Allowed {
    pub fn matches(&self, command: &str) -> bool {
        let literals = self.literals();
        let pattern = literals.iter().map(|literal| regex::escape(literal)).collect::<Vec<_>>();
        // Nothing that a shell would split, expand or redirect.
        let pattern = format!(r"\A{}\z", pattern.join("([A-Za-z0-9_./:@%+,-]+)"));
        let Some(found) = regex::Regex::new(&pattern).ok().and_then(|pattern| pattern.captures(command)) else {
            return false;
        };
        found.iter().skip(1).flatten().all(|wild| {
            // Quotes vanish before a program sees its arguments, so they separate nothing.
            let bare = |text: &str| text.replace(['\'', '"', '\\'], "");
            let (before, after) = (bare(&command[..wild.start()]), bare(&command[wild.end()..]));
            let around: String = before.chars().last().into_iter().chain(wild.as_str().chars()).collect();
            let climbs = around.contains("..") || (around.ends_with('.') && after.starts_with('.'));
            let is_an_option = wild.as_str().starts_with('-') && before.chars().last().is_none_or(char::is_whitespace);
            !climbs && !is_an_option
        })
    }

    /// The text around its wildcards.
    pub fn literals(&self) -> Vec<String> {
        let pieces = self.0.replace(r"\*", "\0");
        pieces.split('*').map(|piece| piece.replace('\0', "*")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(pattern: &str, command: &str) -> bool {
        Allowed(pattern.into()).matches(command)
    }

    #[test]
    fn a_pattern_matches_a_whole_command() {
        assert!(allows("truncate -s 0 /var/log/*.log", "truncate -s 0 /var/log/app/app.1.log"));
        for command in
            ["truncate -s 0 /var/log/a.log ", "sudo truncate -s 0 /var/log/a.log", "truncate -s 0 /var/log/.log"]
        {
            assert!(!allows("truncate -s 0 /var/log/*.log", command), "{command}");
        }
        assert!(!allows("true", "true\nreboot") && !allows("true", "true\n") && !allows("a.c", "abc"));
    }

    #[test]
    fn a_wildcard_matches_no_shell_syntax() {
        for odd in [
            ";", "&", "|", " ", "\n", "$x", "`", "(", ")", "<", ">", "'", "\"", "\\", "*", "?", "[", "{", "~", "#",
            "=", "é",
        ] {
            assert!(!allows("rm /tmp/*", &format!("rm /tmp/a{odd}b")), "{odd}");
        }
    }

    #[test]
    fn a_wildcard_neither_climbs_nor_becomes_an_option() {
        let all = [
            ("rm /tmp/*", "rm /tmp/../etc/passwd"),
            ("rm /tmp/.*", "rm /tmp/../etc"),
            ("rm /tmp/*./x", "rm /tmp/../x"),
            ("rm /tmp/**", "rm /tmp/.."),
            ("rm /tmp/.'*'", "rm /tmp/.'./etc'"),
            ("systemctl restart *", "systemctl restart --all"),
            ("systemctl restart '*'", "systemctl restart '-Hother'"),
        ];
        for (pattern, command) in all {
            assert!(!allows(pattern, command), "{command}");
        }
        assert!(allows("systemctl restart app*", "systemctl restart app-web"));
    }

    #[test]
    fn a_star_can_be_meant_as_it_is() {
        assert!(allows(r"rm /tmp/cache/\*", "rm /tmp/cache/*") && !allows(r"rm /tmp/cache/\*", "rm /tmp/cache/a"));
    }
}
