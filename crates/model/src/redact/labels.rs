//! Passwords that are known by what stands around them: a name, an option, a header or the rest of a URL.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::bytes::{Captures, Regex};

use super::{MASK, compile};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    Unlikely,
    Likely,
    Sure,
}

use Certainty::{Likely, Sure, Unlikely};

/// The end of a name whose value is a secret.
const LABEL: &str = r"(?:password|passwd|passphrase|(?:\b|_)pass|[_;-]pwd|_pw|secret|token|(?:api|access|secret|private|_)[_-]?key)(?:_?\d+|_(?:base|prod|dev|old|new|value))?";
/// The groups that may hold the secret. The first three are within quotes.
const VALUE_GROUPS: [&str; 4] = ["escaped", "double", "single", "value"];
const QUOTED: &str = r#"\\"(?<escaped>[^"\\\n]*)\\"|"(?<double>(?:[^"\\\n]|\\.)*)"|'(?<single>[^'\n]*)'"#;
const WORD: &str = r#"(?<value>(?:[^\s"'\\]|["'][A-Za-z0-9])+)"#;

/// Every rule below needs one of these.
static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
    let names =
        "pass|pwd|_pw|secret|token|(?:api|access|private|_)[_-]?key|authorization|cookie|bearer|basic |identified";
    compile(&format!(r"(?i){names}|://\S*@|@(?:tcp\(|unix\(|//)|mysql|mariadb|curl|redis-cli|login "))
});

struct Rule {
    pattern: Regex,
    judge: fn(&Captures, &str) -> Certainty,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let value = format!("(?:{QUOTED}|{WORD})");
    let rule = |pattern: &str, judge| Rule { pattern: compile(pattern), judge };
    let (quote, arguments) = (r#"(?:\\?["'])?"#, r"(?: [^\n|;&]*?)??");
    vec![
        rule(r#"://[^\s/:"'\[]*:(?<value>[^\s/"]+)@(?<digest>sha256:)?"#, in_a_url),
        rule(r#"://[^\s/:@"'\[]*:(?<value>[^\s"@]+)@(?<digest>sha256:)?"#, in_a_url),
        // A token in the place of a user's name.
        rule(r"://(?<value>[A-Za-z0-9_-]{24,})@", |_, value| by_its_look(value)),
        // The address of a database, as Go's MySQL driver and Oracle's write it.
        rule(r"\w[:/](?<value>[^\s/:]+)@(?:tcp\(|unix\(|//)", |_, _| Sure),
        rule(
            &format!(
                r#"(?i)(?:authorization|cookie){quote} *[:=] *{quote}(?<scheme>(?:basic|bearer|token|digest) +)?(?<value>[^\n"'\\]+)"#
            ),
            |found, value| if found.name("scheme").is_some() { Sure } else { by_its_look(value.trim_end()) },
        ),
        rule(r"(?i)\bbearer +(?<value>[a-z0-9._~+/=-]{8,})", |_, value| by_its_look(value)),
        rule(r"(?i)\bbasic +(?<value>[a-z0-9+/]{6,}=*)", |_, value| {
            let pair = STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            if pair.is_some_and(|pair| pair.contains(':')) { Sure } else { Unlikely }
        }),
        rule(&format!(r"(?i)(?<name>[\w./-]*{LABEL}){quote}(?<sign>[ \t]*(?:=>|:=|[:=])[ \t]*){value}"), named),
        rule(&format!(r"(?i)(?<name>--[a-z-]*{LABEL})(?<sign> +){value}"), named),
        rule(r"(?i)<\w*(?:password|passphrase|secret|token)>(?<value>[^<\n]+)</", |_, _| Sure),
        rule(&format!(r"(?i)\b(?:password|passphrase|identified by) +(?:{QUOTED})"), |_, _| Sure),
        rule(&format!(r"(?i)\btoken +(?:{QUOTED})"), |_, value| by_its_look(value)),
        rule(&format!(r"(?i)\b(?:with|using) (?:the )?(?:password|token) +{WORD}"), |_, value| by_its_look(value)),
        rule(&format!(r"(?i)(?:^|[^\w-])(?:password|requirepass)(?: is)? +{WORD}"), |_, value| {
            if by_its_look(value) == Sure { Likely } else { Unlikely }
        }),
        rule(&format!(r"\b(?:sshpass|docker login|podman login){arguments} -p *{value}"), |_, _| Sure),
        rule(&format!(r"\bredis-cli{arguments} -a +{value}"), |_, _| Sure),
        rule(&format!(r#"\bcurl{arguments} (?:-[a-zA-Z]*u|--user)[ =]*["']?[^\s:"']*:{WORD}"#), |_, _| Sure),
        // With no user before it, it may be another program's option, as in `find /var/lib/mysql -print`.
        rule(
            &format!(r"(?:^|[^/]|bin/)(?:mysql|mariadb)[\w-]*{arguments} (?<user>--?u[^\n|;&]*? )?-p{value}"),
            |found, value| {
                if found.name("user").is_some() { Sure } else { by_its_look(value) }
            },
        ),
    ]
});

/// The places of the secrets that are at least this certain.
pub(super) fn find(text: &str, least: Certainty) -> Vec<Range<usize>> {
    let (bytes, mut places) = (text.as_bytes(), Vec::new());
    if !SIGNS.is_match(bytes) {
        return places;
    }
    for Rule { pattern, judge } in RULES.iter() {
        let mut from = 0;
        while let Some(found) = pattern.captures_at(bytes, from) {
            let Some(place) = VALUE_GROUPS.iter().find_map(|group| found.name(group)) else { break };
            let value = text.get(place.range()).unwrap_or_default();
            let value = if is_quoted(&found) { value } else { value.trim_end_matches([',', ';', ')', '}', '.', '\r']) };
            let is_secret = !stands_for_something(value) && judge(&found, value) >= least;
            places.extend(is_secret.then(|| place.start()..place.start() + value.len()));
            // A value that is harmless may hold another name.
            from = if is_secret { place.end() } else { place.start() };
        }
    }
    places
}

fn is_quoted(found: &Captures) -> bool {
    found.name("value").is_none()
}

/// A variable, a file, a pattern, a placeholder or a setting: whatever is written where a secret could be, and is none.
fn stands_for_something(value: &str) -> bool {
    const OPENINGS: [&str; 15] =
        [MASK, " ", "${", "$(", "`", "{", "[", "(", "<", "%s", "%(", ".*", "::", "file:", "env:"];
    // The last few start a complaint, as in `DB_PASSWORD: unbound variable`.
    const SETTINGS: [&str; 15] = [
        "true",
        "false",
        "yes",
        "no",
        "on",
        "off",
        "none",
        "null",
        "nil",
        "not",
        "unset",
        "missing",
        "required",
        "unbound",
        "parameter",
    ];
    let has = |text: &str, kind: fn(&char) -> bool| text.chars().any(|c| kind(&c));
    let is_variable = value.strip_prefix('$').is_some_and(|rest| {
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
        !has(name, char::is_ascii_lowercase)
            || !(has(name, char::is_ascii_uppercase) || has(name, char::is_ascii_digit))
    });
    // A key in base64 can start with a slash too.
    let is_path = ["/", "./", "../", "~/", "@"].iter().any(|start| value.starts_with(start))
        && !(has(value, char::is_ascii_uppercase) && has(value, char::is_ascii_digit));
    let is_count = value.len() < 4 && value.chars().all(|c| c.is_ascii_digit());
    !value.contains(char::is_alphanumeric)
        || OPENINGS.iter().any(|opening| value.starts_with(opening))
        || SETTINGS.iter().any(|setting| value.eq_ignore_ascii_case(setting))
        || is_variable
        || is_path
        || is_count
}

/// For a label that ordinary sentences and code use too, as in "invalid token: expired" or `token = next_token`.
fn by_its_look(value: &str) -> Certainty {
    let has_both = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    let is_word = |word: &str| {
        let word = word.trim_end_matches([':', ',', '.']);
        word.len() <= 15 && (word.chars().skip(1).all(char::is_lowercase) || word.chars().all(char::is_uppercase))
    };
    if has_both && value.len() >= 7 && !value.contains([' ', '(', '<', '[']) {
        Sure
    } else if value.split(' ').all(is_word) {
        Unlikely
    } else {
        Likely
    }
}

/// What follows the host's colon may be a port or an image's tag, with an `@` further on.
fn in_a_url(found: &Captures, value: &str) -> Certainty {
    let after_digits = value.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_port = after_digits.len() < value.len() && after_digits.starts_with(['/', '?', '#', ',']);
    if is_port || found.name("digest").is_some() { Unlikely } else { Sure }
}

/// `NAME=value`, `name: value`, `"name": "value"` and `--name value`.
fn named(found: &Captures, value: &str) -> Certainty {
    let group = |group| found.name(group).map(|it| String::from_utf8_lossy(it.as_bytes())).unwrap_or_default();
    let (written, sign) = (group("name"), group("sign"));
    let name = written.to_lowercase().replace('-', "_");
    let (is_option, name) = (name.starts_with("__"), name.trim_start_matches('_'));
    let holds = |words: &[&str]| words.iter().any(|word| name.contains(word));

    let is_a_file = name.contains('/') && sign.trim() == ":";
    let is_a_cursor = name.ends_with("token") && holds(&["page", "next", "continuation"]);
    let is_a_switch = sign.trim().is_empty() && (value.starts_with('-') || holds(&["no_pass", "ask_"]));
    // As in `${TOKEN:?is missing}`, `Token::new` and `token == other`.
    let is_an_operator = sign == ":" && value.starts_with([':', '?', '-', '+']) || value.starts_with('=');
    if is_a_file || is_a_cursor || is_a_switch || is_an_operator || (name == "pass" && sign.starts_with(':')) {
        return Unlikely;
    }

    let is_upper_case = !written.contains(char::is_lowercase);
    let is_assigned = sign == "=" || is_option || is_quoted(found);
    // Such names often hold the name of a secret, or a key that is none: `--secret tls-2026`, `CACHE_KEY=v2`.
    let is_vague =
        name == "secret" && !is_upper_case || name.ends_with("_key") && !holds(&["api", "access", "secret", "private"]);
    let is_plain = ["token", "pass"].contains(&name) && !is_upper_case && !is_option;
    // As in `connect(password=password)`, `api_key=settings.key` and `password=read()`.
    let is_expression = !is_upper_case
        && !is_option
        && !is_quoted(found)
        && (value.contains(['(', '[', '.']) || value.eq_ignore_ascii_case(name));
    let look = if is_assigned || holds(&["password", "passphrase"]) {
        by_its_look(value).max(Likely)
    } else {
        by_its_look(value)
    };
    if is_vague {
        look.min(Likely)
    } else if is_assigned && !is_plain && !is_expression {
        Sure
    } else {
        look
    }
}
