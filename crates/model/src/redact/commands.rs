//! Passwords on the command lines of programs whose options do not name them.

use std::sync::LazyLock;

use super::rule::Certainty::{self, Likely, Sure, Unlikely};
use super::rule::{Found, GAP, QUOTE, QUOTED, Rule, WORD, rule};
use super::values::by_appearance;

pub(super) const SIGNS: &str =
    "mysql|mariadb|mongo|redis-cli|sqlcmd|sqlplus|curl|sshpass|login|ldap|ipmitool|smbclient|pass:";

pub(super) static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let value = format!("(?:{QUOTED}|{WORD})");
    // This matches from the end of a program's name to the start of any of its arguments.
    let any = format!(r"(?:{GAP}[^\n|;&]*?)??{GAP}{QUOTE}");
    let next = format!("{GAP}{QUOTE}");
    let user = r#"[^\s:%/"']*"#;
    let options = [
        // Only the first options belong to `sshpass`. Later ones belong to the program that it runs.
        format!(r"sshpass(?:{next}-v)?{next}-p"),
        format!(r"(?:docker|podman|registry){next}login{any}-p"),
        format!(r"redis-cli{any}-a"),
        format!(r"ldap(?:search|add|modify|delete|passwd|whoami){any}-w"),
        format!(r"(?:sqlcmd|ipmitool){any}-P"),
    ];
    let with_a_user = [
        format!(r"curl{any}(?:-[a-zA-Z]*[uU]|--user|--proxy-user)(?:{GAP}|=)?{QUOTE}{user}:"),
        format!(r"smbclient{any}(?:-U|--user)(?:{GAP}|=)?{QUOTE}{user}%"),
        format!(r"pass(?:in|out|word)?{next}pass:"),
    ];
    vec![
        rule(&format!(r"\b(?:{}){GAP}?{value}", options.join("|")), |found| unless_an_option(found, Sure)),
        rule(&format!(r"\b(?:{}){WORD}", with_a_user.join("|")), |_| Sure),
        rule(&format!(r#"\bcurl{any}(?:-x|--proxy){next}{user}:(?<value>[^\s/"']+)@"#), |_| Sure),
        rule(&format!(r#"\bsqlplus(?:{next}-\w+)*{next}\w+/(?:{QUOTED}|(?<value>[^\s@"']+))"#), |_| Sure),
        // With no user option before it, `-p` may be another program's option, as in `find /var/lib/mysql -print`.
        rule(
            &format!(r"(?:^|[^/]|bin/)(?:mysql|mariadb)[\w-]*{any}(?<user>--?u[^\n|;&]*?{next})?-p{value}"),
            |found| if found.group("user").is_empty() { by_appearance(found.value) } else { Sure },
        ),
        rule(&format!(r"\bmongo(?:sh|dump|restore|export|import|stat)?{any}-p{GAP}{value}"), |found| {
            unless_an_option(found, by_appearance(found.value).max(Likely))
        }),
    ]
});

/// If an option follows where the password would be, no password was given and the program asks for one.
fn unless_an_option(found: &Found, certainty: Certainty) -> Certainty {
    if found.value.starts_with('-') { Unlikely } else { certainty }
}
