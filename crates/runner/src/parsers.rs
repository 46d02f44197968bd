//! The fuzzer's entry point. It runs every parser of what models, programs and hosts say, without starting a process.

use loopbot_model::{OutputKind, text};

use crate::agent;
use crate::output::json::{self, Writer};
use crate::output::log::Unfinished;
use crate::output::named;
use crate::secrets::mask::Secrets;

const SECRET: &str = "s3cr";

/// Panics if a known secret gets through.
pub fn read_in_every_way(said: &[u8]) {
    let secrets = Secrets::new(&[SECRET.into()]);
    let words = text::decode_lossy(said);
    for kind in OutputKind::ALL {
        if let Ok(read) = json::read(agent::bare_answer(&words).as_bytes(), *kind, None, &secrets, Writer::Model) {
            assert!(!format!("{read:?}").contains(SECRET), "{read:?}");
        }
    }
    _ = named::parse(&words, &["a".into()]);
    agent::read_as_a_provider(&words, &secrets);

    let mut masker = secrets.masker();
    let mut lines = Unfinished::default();
    let pieces = said.chunks(said.first().map_or(1, |size| usize::from(*size) + 1));
    let mut shown: Vec<_> = pieces.flat_map(|piece| lines.finish(&masker.pass(piece, false), false)).collect();
    shown.extend(lines.finish(&masker.pass(b"", true), true));
    assert!(!secrets.redact(&String::from_utf8_lossy(&shown)).contains(SECRET));
}
