//! Values whose names call them secret: in variables, fields, options, headers and sentences.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::rule::Certainty::{self, Likely, Sure, Unlikely};
use super::rule::{Found, GAP, QUOTE, QUOTED, Rule, WORD, rule};
use super::values::by_appearance;

pub(super) const SIGNS: &str = concat!(
    r"(?i)password|passphrase|requirepass|secret|token|credential|authorization|cookie|bearer|basic |identified",
    r#"|(?:pass|pw|key|auth)[\w-]*[\\"' \t]*[:=]|(?:--|name\W+)[\w-]*(?:pass|pw|key|auth)"#,
);

/// Matches a name that may be a secret's. [`Name::read`] decides whether it is.
const NAME: &str = r"[\w./-]*(?:pass|pw|secret|token|key|auth|credential)[\w-]*";

/// After a word such as `PASSWORD`, these endings mean that the value only describes the secret.
const HARMLESS_ENDINGS: &str = "file path dir name ref url uri endpoint sock stdin env command type method policy \
    encryption length count ttl expiry expires";
/// These endings only tell several secrets apart. After any other ending, the value may be a setting.
const NEUTRAL_ENDINGS: [&str; 6] = ["base", "prod", "dev", "old", "new", "value"];
/// Before `KEY`, these words show that it is a secret, and not the key of a table or a cache.
const KINDS_OF_KEY: [&str; 7] = ["api", "access", "secret", "private", "account", "master", "encryption"];

pub(super) static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    // A quoted value may be the first item of a list, or one of Python's byte strings.
    let value = format!(r"(?:\[?b?(?:{QUOTED})|{WORD})");
    let sign = r"(?<sign>[ \t]*(?:=>|:=|[:=])[ \t]*)";
    let scheme = "(?<scheme>(?:basic|bearer|token|digest) +)?";
    vec![
        rule(&format!(r"(?i)(?<name>{NAME}){QUOTE}{sign}{value}"), assigned),
        // This is how Kubernetes lists a container's variables.
        rule(
            &format!(r"(?i)name{QUOTE}: *{QUOTE}(?<name>{NAME}){QUOTE},?\s*{QUOTE}value{QUOTE}{sign}{value}"),
            assigned,
        ),
        rule(&format!(r"(?im)(?<name>{NAME})(?<sign>:)[ |>-]*\r?\n[ \t]+(?<value>\S*[^\s:])\r?$"), |found| {
            assigned(found).min(Likely)
        }),
        // This matches a line of a list of variables whose value is several words.
        rule(r"(?m)^(?<name>[A-Z_]*PASS(?:WORD|PHRASE))=(?<value>[A-Za-z]+(?: [A-Za-z0-9]+){2,})\r?$", |_| Likely),
        rule(&format!(r"(?i)--(?<name>{NAME}){GAP}{value}"), after_an_option),
        rule(
            &format!(r#"(?i)(?:authorization|cookie)(?:{QUOTE} *[:=]|["'],) *\[?{QUOTE}{scheme}(?<value>[^\n"'\\]+)"#),
            |found| match found.value.trim_end() {
                value if !found.group("scheme").is_empty() && !value.contains(' ') => Sure,
                value => by_appearance(value),
            },
        ),
        rule(r"(?i)\bbearer +(?<value>[a-z0-9._~+/=-]{8,})", |found| by_appearance(found.value)),
        rule(r"(?i)\bbasic +(?<value>[a-z0-9+/]{6,}=*)", |found| {
            let pair = STANDARD.decode(found.value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            if pair.is_some_and(|pair| pair.contains(':')) { Sure } else { Unlikely }
        }),
        rule(r"(?i)<\w*(?:password|passphrase|secret|token)>(?<value>[^<\n]+)</", |_| Sure),
        rule(&format!(r"(?i)(?:^|[^\w-])(?:password|passphrase|identified by) +(?:{QUOTED})"), |_| Sure),
        rule(&format!(r"(?i)\btoken +(?:{QUOTED})"), |found| by_appearance(found.value)),
        rule(&format!(r"(?i)\b(?:with|using) (?:the )?(?:password|token) +{WORD}"), |found| by_appearance(found.value)),
        rule(&format!(r"(?i)(?:^|[^\w-])(?:password|requirepass)(?: is)? +{WORD}"), |found| {
            if by_appearance(found.value) == Sure { Likely } else { Unlikely }
        }),
    ]
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// `DB_PASSWORD`, `PGPASS`: people choose these, so any word may be one.
    Password,
    /// `GITHUB_TOKEN`, `api_key`: programs make these.
    Token,
    /// `client_secret`, `DB_CREDENTIALS`: just as often, the value is the name of a secret.
    Secret,
    /// `sort_key`, `auth`: mostly no secret at all.
    Vague,
}

struct Name {
    kind: Kind,
    /// More words follow the one that gives its kind, as in `DB_PASSWORD_PRIMARY`.
    has_an_ending: bool,
    is_one_word: bool,
    is_upper_case: bool,
}

impl Name {
    fn read(written: &str) -> Option<Self> {
        let words = words_of(written);
        let is_upper_case = !written.contains(char::is_lowercase);
        let kind_at = |at: usize| {
            let word = words[at].as_str();
            let before = at.checked_sub(1).map_or("", |at| &words[at]);
            // The qualifying word may be joined to this one, as in `APIKEY`.
            let follows = |label: &str, others: &[&str]| {
                word.strip_suffix(label).is_some_and(|it| others.contains(if it.is_empty() { &before } else { &it }))
            };
            let ends_in = |labels: &[&str]| labels.iter().any(|label| word.ends_with(label));
            let is_a_switch = ["password", "passwd", "pass"].iter().any(|it| follows(it, &["no", "ask", "by", "ssh"]));
            match word {
                _ if is_a_switch || follows("token", &["page", "next", "continuation"]) => None,
                _ if follows("key", &["public"]) || follows("pass", &["proxy", "fastcgi"]) => None,
                _ if ends_in(&["password", "passwd", "passphrase", "pwd"]) => Some(Kind::Password),
                "pass" | "pw" if at + 1 < words.len() && !is_upper_case => None,
                _ if ends_in(&["pass", "pw"]) => Some(Kind::Password),
                _ if ends_in(&["token"]) || follows("key", &KINDS_OF_KEY) => Some(Kind::Token),
                _ if ends_in(&["secret", "credential", "credentials"]) => Some(Kind::Secret),
                "key" | "auth" if at + 1 < words.len() => is_upper_case.then_some(Kind::Vague),
                "key" if at == 0 => None,
                "key" | "auth" => Some(if is_upper_case { Kind::Secret } else { Kind::Vague }),
                _ => None,
            }
        };
        let (at, kind) = (0..words.len()).rev().find_map(|at| Some((at, kind_at(at)?)))?;
        let ending = &words[at + 1..];
        let is_harmless = ending.iter().any(|word| HARMLESS_ENDINGS.split(' ').any(|it| it == word));
        let has_an_ending = ending.iter().any(|word| !NEUTRAL_ENDINGS.contains(&word.as_str()));
        let is_one_word = words.len() == 1;
        (!is_harmless).then_some(Self { kind, has_an_ending, is_one_word, is_upper_case })
    }
}

/// Splits a name into lower-case words without digits: `auth.existingSecret2` gives `auth`, `existing` and `secret`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut before = ' ';
    for c in name.chars() {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        before = c;
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Judges `NAME=value`, `"name": "value"`, `name = value` and `name: value`.
fn assigned(found: &Found) -> Certainty {
    let written = found.group("name");
    let sign = found.group("sign");
    let value = found.value;
    let Some(name) = Name::read(written) else { return Unlikely };
    let has_a_colon = sign.trim() == ":";
    // As in `/etc/passwd: denied` and a test's `PASS: TestDisk`.
    let is_a_heading = has_a_colon && (written.contains('/') || written == "PASS");
    // As in `${TOKEN:?is missing}`, `Token::new` and `token == other`.
    let is_an_operator = sign == ":" && value.starts_with([':', '?', '-', '+']) || value.starts_with('=');
    // As in `pass=1204` and `TOKEN_LIFETIME=3600`.
    let is_a_count = (name.has_an_ending || written.eq_ignore_ascii_case("pass")) && value.parse::<u32>().is_ok();
    if is_a_heading || is_an_operator || is_a_count {
        return Unlikely;
    }

    let look = by_appearance(value);
    let is_a_setting = name.is_upper_case || written.starts_with("--");
    let is_exact = sign == "=" || found.is_quoted();
    // As in `connect(password=password)`, `api_key=settings.key` and `password=read()`.
    let may_be_code =
        !is_a_setting && !found.is_quoted() && (value.contains(['(', '[', '.']) || value.eq_ignore_ascii_case(written));
    let is_an_everyday_word = !is_a_setting && ["token", "pass"].contains(&written);
    match name.kind {
        Kind::Vague => look.min(Likely),
        Kind::Token | Kind::Secret if name.has_an_ending && !name.is_upper_case => look.min(Likely),
        Kind::Password | Kind::Token if is_exact && !name.has_an_ending && !may_be_code && !is_an_everyday_word => Sure,
        // As in `CLIENT_SECRET=swordfish` and `DB_PASSWORD_PRIMARY=swordfish`, but not `SORT_KEY=name`.
        Kind::Password if is_exact && name.is_upper_case => Sure,
        Kind::Secret if is_exact && written.ends_with("SECRET") => Sure,
        _ if is_exact => look.max(Likely),
        _ if has_a_colon && !name.is_upper_case && starts_a_sentence(found) => look,
        // As in `second_pass: 12s` and `password_reset: done`.
        _ if !name.is_upper_case
            && (name.has_an_ending || written.ends_with("pass") && value.starts_with(char::is_numeric)) =>
        {
            look
        }
        Kind::Password => look.max(Likely),
        // With no space after the colon, the text is more often an id, as in `api_key:billing`.
        Kind::Token if !name.is_one_word && sign != ":" => look.max(Likely),
        Kind::Token | Kind::Secret => look,
    }
}

/// Whether the value starts a sentence, as in `cannot read password: Permission denied` and `cannot get token: x509:
/// expired`.
fn starts_a_sentence(found: &Found) -> bool {
    let next = found.after.strip_prefix(' ').and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    found.value.ends_with(':') || next.starts_with(char::is_alphanumeric) && !next.contains('=') && !next.ends_with(':')
}

/// Judges `--name value`. After `--secret`, the value is as often the name of a secret, so only a random one counts.
fn after_an_option(found: &Found) -> Certainty {
    let look = by_appearance(found.value);
    match Name::read(found.group("name")).filter(|_| !found.value.starts_with('-')) {
        None => Unlikely,
        Some(Name { kind: Kind::Vague, .. } | Name { has_an_ending: true, .. }) => look.min(Likely),
        Some(Name { kind: Kind::Password | Kind::Token, .. }) => Sure,
        Some(_) => look,
    }
}
