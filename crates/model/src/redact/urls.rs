//! Passwords in addresses.

use std::sync::LazyLock;

use super::rule::Certainty::{self, Likely, Sure, Unlikely};
use super::rule::{Found, Rule, rule};
use super::values::by_appearance;

pub(super) const SIGNS: &str = r"(?i):\\?/\\?/\S*@|@(?:tcp\(|unix\(|//)|%2F%2F|[?&][\w-]*(?:key|sig|signature)=";

pub(super) static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    // JSON may escape a slash.
    let slashes = r":\\?/\\?/";
    vec![
        rule(&format!(r#"{slashes}[^\s/:"'\[]*:(?<value>[^\s/"]+)@(?<digest>sha256:)?"#), after_a_user),
        rule(&format!(r#"{slashes}[^\s/:@"'\[]*:(?<value>[^\s"@]+)@(?<digest>sha256:)?"#), after_a_user),
        rule(r#"(?i)%3A%2F%2F[\w.-]*%3A(?<value>[^\s&"]+)%40"#, after_a_user),
        // A token in the place of a user's name.
        rule(&format!(r"{slashes}(?<value>[A-Za-z0-9_-]{{24,}})@"), |found| by_appearance(found.value)),
        // The address of a database, as Go's MySQL driver and Oracle's write it.
        rule(r"\w[:/](?<value>[^\s/:]+)@(?:tcp\(|unix\(|//)", |_| Sure),
        rule(r#"(?i)[?&](?:key|sig|[\w-]*signature)=(?<value>[^\s&"'\\]+)"#, |found| {
            by_appearance(found.value).min(Likely)
        }),
    ]
});

/// What follows a host's colon may be a port or an image's tag, with an `@` further on.
fn after_a_user(found: &Found) -> Certainty {
    let after_digits = found.value.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_port = after_digits != found.value
        && ["/", r"\/", "%2F", "%2f", "?", ","].iter().any(|next| after_digits.starts_with(next));
    if is_port || !found.group("digest").is_empty() { Unlikely } else { Sure }
}
