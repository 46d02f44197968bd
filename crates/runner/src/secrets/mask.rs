//! Takes the values of known secrets out of text, before the patterns of [`loopbot_model::redact`] look for others.

use std::sync::{Arc, PoisonError, RwLock};

use loopbot_model::{MASK, also_in_utf_16, mask_tokens, redact, redact_code, spellings_of, text};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

/// For each value of a byte, the spellings that start with it.
#[derive(Clone)]
struct Spellings([Vec<Vec<u8>>; 256]);

impl Default for Spellings {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Vec::new()))
    }
}

/// The known secrets. Clones share them, so a secret that one clone learns is masked by all. It is deliberately not
/// `Debug`.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Arc<Spellings>>>);

impl Secrets {
    pub fn new(secrets: &[SecretString]) -> Self {
        Self::default().and(secrets)
    }

    fn spellings(&self) -> Arc<Spellings> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn learn(&self, secrets: &[SecretString]) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let secrets = secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| !secret.is_empty());
        for spelling in secrets.flat_map(spellings_of).map(String::into_bytes) {
            let first = usize::from(spelling[0]);
            if !known.0[first].contains(&spelling) {
                Arc::make_mut(&mut known).0[first].push(spelling);
            }
        }
    }

    /// Returns an independent copy that also knows `more`, for use by one job.
    pub(crate) fn and(&self, more: &[SecretString]) -> Self {
        let own = Self(Arc::new(self.spellings().into()));
        own.learn(more);
        own
    }

    /// Masks data that is stored. It hides known values, and what [`mask_tokens`] finds.
    pub fn mask(&self, text: &str) -> String {
        self.mask_then(text, mask_tokens)
    }

    /// Masks commands and source code. It hides known values, and what [`redact_code`] finds.
    pub fn redact_code(&self, code: &str) -> String {
        self.mask_then(code, redact_code)
    }

    /// Masks any other text that is shown. It hides known values, and what [`redact`] finds.
    pub fn redact(&self, text: &str) -> String {
        also_in_utf_16(text, |text| self.mask_then(text, redact))
    }

    fn mask_then(&self, text: &str, patterns: fn(&str) -> String) -> String {
        let once = |text: &str| patterns(&String::from_utf8_lossy(&self.masker().pass(text.as_bytes(), true)));
        if !text.contains('\x1b') {
            return once(text);
        }
        // Colour codes are taken out before text is shown, which can put a secret back together.
        let known = String::from_utf8_lossy(&self.masker().pass(text.as_bytes(), true)).into_owned();
        let plain = text::without_escapes(&known);
        Some(once(&plain)).filter(|masked| *masked != plain).unwrap_or_else(|| patterns(&known))
    }

    /// Masks parsed JSON, since JSON text can spell a secret in many ways. Returns whether anything was masked.
    pub fn mask_json(&self, value: &mut Value) -> bool {
        let mask = |text: &mut String| {
            let masked = self.mask(text);
            std::mem::replace(text, masked) != *text
        };
        let mut changed = false;
        match value {
            Value::String(text) => changed = mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| changed |= self.mask_json(item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    changed |= mask(&mut key) | self.mask_json(&mut field);
                    fields.insert(key, field);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        changed
    }

    pub(crate) fn masker(&self) -> Masker {
        Masker { spellings: self.spellings(), held: Vec::new(), hiding: 0, masked: false }
    }
}

/// Masks one stream, which may be cut anywhere.
pub(crate) struct Masker {
    spellings: Arc<Spellings>,
    /// The end of the stream so far, if it could be the start of a secret.
    held: Vec<u8>,
    /// How many more bytes belong to a secret. Counting them off one by one also finds secrets that overlap.
    hiding: usize,
    pub masked: bool,
}

impl Masker {
    pub fn pass(&mut self, bytes: &[u8], last: bool) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        let mut shown = Vec::with_capacity(self.held.len());
        let mut rest = &self.held[..];
        while let [byte, after @ ..] = rest {
            let secrets = &self.spellings.0[usize::from(*byte)];
            if !secrets.is_empty() {
                if !last && secrets.iter().any(|secret| secret.len() > rest.len() && secret.starts_with(rest)) {
                    break;
                }
                if let Some(length) = secrets.iter().filter(|secret| rest.starts_with(secret)).map(Vec::len).max() {
                    if self.hiding == 0 {
                        shown.extend_from_slice(MASK.as_bytes());
                    }
                    (self.hiding, self.masked) = (self.hiding.max(length), true);
                }
            }
            match self.hiding {
                0 => shown.push(*byte),
                _ => self.hiding -= 1,
            }
            rest = after;
        }
        self.held = rest.to_vec();
        shown
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secrets(values: &[&str]) -> Secrets {
        Secrets::new(&values.iter().map(|value| SecretString::from(*value)).collect::<Vec<_>>())
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let secrets = secrets(&["tok", "token-1", "1-more", ""]);
        let text = b"a totoken-1 b token-1-more c tok d to";
        for size in 1..=text.len() {
            let mut masker = secrets.masker();
            let mut shown: Vec<u8> = text.chunks(size).flat_map(|chunk| masker.pass(chunk, false)).collect();
            shown.extend(masker.pass(b"", true));
            assert_eq!(String::from_utf8(shown).unwrap(), "a to[secret] b [secret] c [secret] d to", "{size}");
        }
    }

    #[test]
    fn ordinary_output_is_not_held_back() {
        assert_eq!(secrets(&["token-1"]).masker().pass(b"working...", false), b"working...");
    }

    #[test]
    fn a_secret_is_known_in_a_url_and_in_base64() {
        let secrets = secrets(&["made up/Pw?4410"]);
        for spelling in ["made%20up%2FPw%3F4410", "made+up%2FPw%3F4410", "made%20up%2fPw%3f4410", "made%20up/Pw%3F4410"]
        {
            assert_eq!(secrets.mask(&format!("q={spelling}&")), "q=[secret]&");
        }
        // These encode the value alone, and the value after `a:`, `bo:` and `bot:`.
        for (encoded, shown) in [
            ("bWFkZSB1cC9Qdz80NDEw", "[secret]"),
            ("YTptYWRlIHVwL1B3PzQ0MTA=", "YTp[secret]A="),
            ("Ym86bWFkZSB1cC9Qdz80NDEw", "Ym86[secret]"),
            ("Ym90Om1hZGUgdXAvUHc/NDQxMA==", "Ym90Om[secret]A=="),
        ] {
            assert_eq!(secrets.mask(encoded), shown);
        }
    }

    #[test]
    fn colour_codes_hide_neither_a_value_nor_a_name() {
        let secrets = secrets(&["known"]);
        assert_eq!(secrets.redact("kno\x1b[0mwn \x1b[1mpassword\x1b[0m=\x1b[2mhunter2"), "[secret] password=[secret]");
        assert_eq!(secrets.redact("k\0n\0o\0w\0n\0"), "[secret]");
        assert_eq!(secrets.redact("\x1b[1mfine\x1b[0m"), "\x1b[1mfine\x1b[0m");
    }

    #[test]
    fn json_hides_no_secret() {
        let secrets = secrets(&["a\"b"]);
        assert_eq!(secrets.mask(r#"{"x": "a\"b"}"#), r#"{"x": "[secret]"}"#);
        let mut value = json!({"a\"b": [1, "is a\"b"]});
        assert!(secrets.mask_json(&mut value));
        assert_eq!(value, json!({"[secret]": [1, "is [secret]"]}));
        assert!(!secrets.mask_json(&mut value));
    }
}
