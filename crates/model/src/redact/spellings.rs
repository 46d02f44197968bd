//! The ways in which programs write a secret's value.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde_json::Value;

/// A line of a secret is masked by itself only if it is this long. A shorter one would turn up in other text by chance.
const SHORTEST_LINE: usize = 16;
const SHORTEST_IN_BASE64: usize = 8;

/// What is not escaped in a URL besides letters and digits: by curl, by Python, and by JavaScript.
const UNESCAPED: [&str; 3] = ["-._~", "-._~/", "-._~!*'()"];

/// Returns the secret as it is, and as it is written in JSON, in a URL and in base64. The list may hold duplicates.
pub fn spellings_of(secret: &str) -> Vec<String> {
    let in_json = Value::from(secret).to_string();
    let in_json = &in_json[1..in_json.len() - 1];
    let mut all = vec![secret.to_owned(), in_json.to_owned(), in_json.replace('/', r"\/")];
    // A program may print one line of a key file, or indent them all.
    all.extend(secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE).map(String::from));
    all.extend(in_a_url(secret));
    all.extend(in_base64(secret));
    all
}

fn in_a_url(secret: &str) -> impl Iterator<Item = String> {
    UNESCAPED.into_iter().flat_map(|unescaped| {
        let escaped = |escape: fn(u8) -> String| -> String {
            let stays = |byte: u8| byte.is_ascii_alphanumeric() || unescaped.contains(char::from(byte));
            secret.bytes().map(|byte| if stays(byte) { char::from(byte).into() } else { escape(byte) }).collect()
        };
        let upper_case = escaped(|byte| format!("%{byte:02X}"));
        [upper_case.replace("%20", "+"), upper_case, escaped(|byte| format!("%{byte:02x}"))]
    })
}

fn in_base64(secret: &str) -> Vec<String> {
    let alone = [STANDARD.encode(secret), STANDARD.encode(format!("{secret}\n"))];
    // `base64` breaks its lines after 76 characters, and `openssl` after 64.
    let lines = [76, 64].into_iter().flat_map(|width| alone.iter().flat_map(move |it| it.as_bytes().chunks(width)));
    let lines = lines.filter(|line| line.len() >= SHORTEST_LINE).map(|line| String::from_utf8_lossy(line).into_owned());
    // Within longer text, as in `user:password`, the secret's encoding depends on how many bytes come before it.
    let within = (0..3_usize).map(|before| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..before], secret.as_bytes()].concat());
        // The characters at either end are cut off, because they also hold bits of the neighbouring bytes.
        encoded.get((before * 8).div_ceil(6)..(before + secret.len()) * 8 / 6).unwrap_or_default().to_owned()
    });
    let all = lines.chain(within).chain(alone.clone()).filter(|spelling| spelling.len() >= SHORTEST_IN_BASE64);
    all.flat_map(|spelling| [spelling.replace('+', "-").replace('/', "_"), spelling]).collect()
}
