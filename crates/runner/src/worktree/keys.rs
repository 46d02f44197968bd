//! Finds the private keys in a file or a patch. Once its lines are numbered or paged, nothing could.

use std::borrow::Cow;
use std::sync::LazyLock;

use loopbot_model::MASK;
use regex::{Captures, Regex};

/// Its group is the key's own lines. A patch may show only one of the two markers around them.
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    // Indentation, quotes, or a patch's sign.
    let margin = r"[^A-Za-z0-9\n]*";
    let line = |length| format!(r"(?:{margin}[A-Za-z0-9+/]{length}=*(?:\\[rn])*{margin}(?:\n|\z))");
    let body = format!("({}+{}{{0,2}})", line("{40,}"), line("+"));
    let headers = format!(r"(?:{margin}(?:[A-Za-z-]+: .*)?\n)*");
    let marker = |word| format!("-----{word} [A-Z0-9 ]*PRIVATE KEY");
    let pattern = format!(r"(?m){}.*\n{headers}{body}|^{body}{margin}{}", marker("BEGIN"), marker("END"));
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Line for line, so that the others keep their numbers.
pub(super) fn mask(text: &str) -> Cow<'_, str> {
    if !text.contains("PRIVATE KEY") {
        return text.into();
    }
    KEY.replace_all(text, |found: &Captures| {
        let body = found.get(1).or(found.get(2)).map_or("", |body| body.as_str());
        found[0].replacen(body, &format!("{MASK}\n").repeat(body.lines().count()), 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> String {
        let marker = |word| format!("-----{word} RSA {} KEY-----", "PRIVATE");
        text.replace('<', &marker("BEGIN")).replace('>', &marker("END")).replace('@', &"bm90".repeat(16))
    }

    #[test]
    fn a_key_is_found_however_it_is_laid_out() {
        for (text, masked) in [
            ("key: |\r\n  <\r\n  @\r\n  YQ==\r\n  >\r\nb", "key: |\r\n  <\r\n[secret]\n[secret]\n  >\r\nb"),
            ("<\nProc-Type: 4,ENCRYPTED\n\n@\n>", "<\nProc-Type: 4,ENCRYPTED\n\n[secret]\n>"),
            ("k = \"<\\n\" +\n  \"@\\n\" +\n  \">\"", "k = \"<\\n\" +\n[secret]\n  \">\""),
            ("-<\n-@", "-<\n[secret]\n"),
            (" @\n >\n-a", "[secret]\n >\n-a"),
        ] {
            assert_eq!(mask(&filled(text)), filled(masked));
        }
    }

    #[test]
    fn code_that_only_names_the_markers_stays() {
        let code = filled("if line == \"<\" {\n    read()\n}\n@\nlet end = \">\";\n");
        assert_eq!(mask(&code), code);
    }
}
