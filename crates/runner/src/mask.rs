//! Takes secrets out of what a job prints.

use std::sync::{Arc, PoisonError, RwLock};

use loopbot_model::MASK;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::shapes;

type Spellings = Arc<[Vec<u8>]>;

/// What one copy learns, all know. Deliberately not `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<RwLock<Spellings>>);

impl Secrets {
    pub fn new(secrets: &[SecretString]) -> Self {
        Self::default().and(secrets)
    }

    fn spellings(&self) -> Spellings {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn learn(&self, secrets: &[SecretString]) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let mut spellings = known.to_vec();
        for secret in secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| !secret.is_empty()) {
            let in_json = Value::from(secret).to_string().into_bytes();
            spellings.extend([secret.as_bytes().to_vec(), in_json[1..in_json.len() - 1].to_vec()]);
            // A program may print one line of a key file, or indent them all. Short ones would garble other text.
            spellings.extend(secret.lines().map(str::trim).filter(|line| line.len() >= 16).map(Vec::from));
        }
        spellings.sort();
        spellings.dedup();
        *known = spellings.into();
    }

    /// With more, for one job.
    pub fn and(&self, more: &[SecretString]) -> Self {
        let own = Self(Arc::new(self.spellings().into()));
        own.learn(more);
        own
    }

    /// Also whatever has the shape of a token.
    pub fn mask(&self, text: &str) -> String {
        let once = |text: &str| {
            String::from_utf8_lossy(&shapes::mask(&self.masker().pass(text.as_bytes(), true))).into_owned()
        };
        let masked = once(text);
        if !masked.contains('\x1b') {
            return masked;
        }
        // Colour codes are taken out before text is shown, which can put a secret back together.
        let plain = loopbot_model::text::without_escapes(&masked).into_owned();
        Some(once(&plain)).filter(|again| *again != plain).unwrap_or(masked)
    }

    /// JSON can spell a secret in many ways, so it is masked again once parsed. Says whether anything was.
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

    pub fn masker(&self) -> Masker {
        let (secrets, mut starts) = (self.spellings(), [false; 256]);
        secrets.iter().for_each(|secret| starts[usize::from(secret[0])] = true);
        Masker { secrets, starts, held: Vec::new(), hiding: 0, masked: false }
    }
}

/// Masks one stream, which may be cut anywhere.
pub(crate) struct Masker {
    secrets: Spellings,
    /// Which bytes a secret starts with.
    starts: [bool; 256],
    /// The end of the stream so far, if it could be the start of a secret.
    held: Vec<u8>,
    /// How many more bytes belong to a secret. Counting them off one by one also finds secrets that overlap.
    hiding: usize,
    pub masked: bool,
}

impl Masker {
    pub fn pass(&mut self, bytes: &[u8], last: bool) -> Vec<u8> {
        let secrets = &self.secrets;
        if secrets.is_empty() {
            return bytes.to_vec();
        }
        self.held.extend_from_slice(bytes);
        let mut shown = Vec::with_capacity(self.held.len());
        let mut rest = &self.held[..];
        while let [byte, after @ ..] = rest {
            if self.starts[usize::from(*byte)] {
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
    fn json_hides_no_secret() {
        let secrets = secrets(&["a\"b"]);
        assert_eq!(secrets.mask(r#"{"x": "a\"b"}"#), r#"{"x": "[secret]"}"#);
        let mut value = json!({"a\"b": [1, "is a\"b"]});
        assert!(secrets.mask_json(&mut value));
        assert_eq!(value, json!({"[secret]": [1, "is [secret]"]}));
        assert!(!secrets.mask_json(&mut value));
    }
}
