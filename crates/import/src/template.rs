//! Writes Jinja, so that text stays text whatever braces it holds.

/// A template, put together from text and expressions.
#[derive(Debug, Default, Clone)]
pub struct Template {
    written: String,
    /// Pending text. It is escaped only once it is complete, because a `{{` can arrive in two halves.
    text: String,
}

impl Template {
    pub fn text(&mut self, text: &str) {
        self.text += text;
    }

    pub fn value(&mut self, expression: &str) {
        self.jinja(&format!("{{{{ {expression} }}}}"));
    }

    /// Adds Jinja as it is, such as `{% if x %}`.
    pub fn jinja(&mut self, jinja: &str) {
        self.written += &literal(&std::mem::take(&mut self.text));
        self.written += jinja;
    }

    pub fn finish(self) -> String {
        self.written + &literal(&self.text)
    }
}

/// A template that renders as `text`, whatever Jinja follows it.
pub fn literal(text: &str) -> String {
    let raw = |text: &str| format!("{{% raw %}}{text}{{% endraw %}}");
    let opens = |(at, _): &(usize, &str)| text[at + 1..].chars().next().is_none_or(|next| "{%#".contains(next));
    let openers: Vec<_> = text.match_indices('{').filter(opens).map(|(at, _)| at).collect();
    let (Some(&first), Some(&last)) = (openers.first(), openers.last()) else { return text.into() };
    if text.contains("endraw") {
        return text.replace('{', &raw("{"));
    }
    let end = text[last..].find("}}").map_or(text.len().min(last + 2), |close| last + close + 2);
    format!("{}{}{}", &text[..first], raw(&text[first..end]), &text[end..])
}

/// `text` as a string in an expression.
pub fn string(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        '\n' => "\\n".into(),
        c => c.to_string(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// Builds `owner.name`, or `owner['a-b']` if the name is not an identifier.
pub fn member(owner: &str, name: &str) -> String {
    if is_identifier(name) { format!("{owner}.{name}") } else { format!("{owner}[{}]", string(name)) }
}

/// Whether a shell, or an expression, takes this as one name.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use loopbot_model::expr::{self, Scope};

    use super::*;

    #[test]
    fn text_stays_text_around_a_value() {
        let parts = ["", "{", "{{", "}}", "{%", "{#", " a ", "\n", "{% endraw %}", "'\\"];
        let pairs = parts.iter().flat_map(|a| parts.map(|b| format!("{a}{b}")));
        for text in pairs.flat_map(|pair| parts.map(|c| format!("{pair}{c}"))) {
            let mut template = Template::default();
            template.text(&text);
            template.value(&string(&text));
            template.text(&text);
            let rendered = expr::Template::parse(&template.finish()).and_then(|it| it.render(&Scope::new(&().into())));
            assert_eq!(rendered, Ok(text.repeat(3)));
        }
    }
}
