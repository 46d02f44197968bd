//! Undoes what Slack does to the text of a slash command: entities, and `<...>` around links and names.

pub(super) fn decode(mut encoded: &str) -> String {
    let mut typed = String::new();
    while let Some((before, after)) = encoded.split_once('<') {
        typed.push_str(before);
        let wrapped = after.split_once('>').and_then(|(inside, rest)| Some((unwrap_link(inside)?, rest)));
        let (text, rest) = wrapped.unwrap_or(("<".into(), after));
        typed.push_str(&text);
        encoded = rest;
    }
    typed.push_str(encoded);
    // `&amp;` goes last, or a typed `&lt;` would be decoded twice.
    typed.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// Returns what the person typed, or `None` if they typed the brackets themselves.
fn unwrap_link(inside: &str) -> Option<String> {
    let (target, label) = inside.split_once('|').unwrap_or((inside, ""));
    if target.contains(['<', ' ', '\n']) {
        return None;
    }
    let shown = |bare: &str| if label.is_empty() { bare.to_owned() } else { label.to_owned() };
    let named = |sign: char, id: &str| format!("{sign}{}", shown(id).trim_start_matches(sign));
    if let Some(id) = target.strip_prefix(['@', '!']) {
        Some(named('@', id))
    } else if let Some(id) = target.strip_prefix('#') {
        Some(named('#', id))
    } else if let Some(address) = target.strip_prefix("mailto:").or(target.strip_prefix("tel:")) {
        Some(shown(address))
    } else {
        target.contains("://").then(|| shown(target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parser_gets_what_was_typed() {
        for (encoded, typed) in [
            ("run x note=“a &amp; b &lt;c&gt;”", "run x note=“a & b <c>”"),
            ("&amp;lt; &lt;@U1&gt;", "&lt; <@U1>"),
            ("host=<http://web1.example.com|web1.example.com>", "host=web1.example.com"),
            ("<https://example.com/?a=1&amp;b=2>", "https://example.com/?a=1&b=2"),
            ("<mailto:a@example.com|a@example.com> <tel:5550100|555-0100>", "a@example.com 555-0100"),
            ("<@U1|ana> <@U2> <#C1|ops> <#C2|> <!here> <!subteam^S1|@sre>", "@ana @U2 #ops #C2 @here @sre"),
            ("keep <7> days, a < b <http://h|h> <", "keep <7> days, a < b h <"),
        ] {
            assert_eq!(decode(encoded), typed);
        }
    }
}
