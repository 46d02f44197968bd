//! What a promoted loop may run without asking.

use loopbot_model::{Allowed, Autonomy, Config, Grant, Loop, Trust};

/// The level in force. A manifest alone gets no further than `draft`.
pub fn autonomy(trust: &Trust, manifest: &Loop, config: &Config) -> Autonomy {
    grant(trust, manifest, config).map_or(manifest.autonomy.min(Autonomy::Draft), |grant| grant.level)
}

/// A promotion holds only for the version that was promoted, and only while its giver is an admin.
pub fn grant<'t>(trust: &'t Trust, manifest: &Loop, config: &Config) -> Option<&'t Grant> {
    trust
        .grant
        .as_ref()
        .filter(|grant| grant.version == config.version_of(manifest) && config.admins().contains(&grant.by))
}

/// Whether an entry of `allow` matches a whole command.
pub(crate) fn is_allowed(entry: &Allowed, command: &str) -> bool {
    let literals = entry.literals();
    let pattern = literals.iter().map(|literal| regex::escape(literal)).collect::<Vec<_>>();
    // A wildcard matches nothing that a shell would split, expand or redirect.
    let pattern = format!(r"\A{}\z", pattern.join("([A-Za-z0-9_./:@%+,-]+)"));
    let Some(found) = regex::Regex::new(&pattern).ok().and_then(|pattern| pattern.captures(command)) else {
        return false;
    };
    found.iter().skip(1).flatten().all(|wild| {
        // Quotes vanish before a program sees its arguments, so they separate nothing.
        let bare = |text: &str| text.replace(['\'', '"', '\\'], "");
        let before = bare(&command[..wild.start()]);
        let after = bare(&command[wild.end()..]);
        let around: String = before.chars().last().into_iter().chain(wild.as_str().chars()).collect();
        let climbs = around.contains("..") || (around.ends_with('.') && after.starts_with('.'));
        let is_an_option = wild.as_str().starts_with('-') && before.chars().last().is_none_or(char::is_whitespace);
        !climbs && !is_an_option
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(pattern: &str, command: &str) -> bool {
        is_allowed(&Allowed(pattern.into()), command)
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
