//! Picks a job's own output out of one of ssh's streams.
//!
//! ssh's exit code cannot tell a refused login from `exit 255` or from a link lost after the work, so the host prints
//! markers: `NONCE:start`, perhaps `NONCE:timeout`, and `NONCE:end STATUS`, each up to a line break.

use crate::output::log::Recent;

const LONGEST_WORD: usize = 16;

pub(super) struct Markers {
    prefix: Vec<u8>,
    /// The end of the stream so far, if it could be the start of a marker.
    held: Vec<u8>,
    /// What came before the start: a banner, or why ssh gave up.
    pub preamble: Recent,
    pub started: bool,
    pub timed_out: bool,
    pub status: Option<i32>,
}

impl Markers {
    pub fn new(nonce: &str) -> Self {
        let prefix = format!("{nonce}:").into_bytes();
        let preamble = Recent::new(4096);
        Self { prefix, held: Vec::new(), preamble, started: false, timed_out: false, status: None }
    }

    /// The part of `bytes` that the job printed.
    pub fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        let all = [&self.held, bytes].concat();
        let mut printed = Vec::new();
        let mut rest = &all[..];
        while !rest.is_empty() {
            let (text, marker) = rest.split_at(self.next_marker(rest));
            self.sort(text, &mut printed);
            rest = marker;
            let word = marker.get(self.prefix.len()..).unwrap_or_default();
            match word.iter().take(LONGEST_WORD).position(|byte| *byte == b'\n') {
                Some(end) => {
                    self.note(String::from_utf8_lossy(&word[..end]).trim_end());
                    rest = &word[end + 1..];
                }
                None if word.len() < LONGEST_WORD => break,
                None => {
                    self.sort(&self.prefix.clone(), &mut printed);
                    rest = word;
                }
            }
        }
        self.held = rest.to_vec();
        printed
    }

    /// Returns the output that was held back. Call this when the stream has ended.
    pub fn flush(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        let mut printed = Vec::new();
        if !held.starts_with(&self.prefix) {
            self.sort(&held, &mut printed);
        }
        printed
    }

    /// Returns the position where the next marker starts or might start, or else the length of `bytes`.
    fn next_marker(&self, bytes: &[u8]) -> usize {
        let fits = |at: &usize| bytes[*at..].iter().zip(&self.prefix).all(|(found, wanted)| found == wanted);
        (0..bytes.len()).filter(|at| bytes[*at] == self.prefix[0]).find(fits).unwrap_or(bytes.len())
    }

    fn sort(&mut self, text: &[u8], printed: &mut Vec<u8>) {
        if !self.started {
            self.preamble.push(text);
        } else if self.status.is_none() {
            printed.extend_from_slice(text);
        }
    }

    fn note(&mut self, word: &str) {
        match word {
            _ if self.status.is_some() => {}
            "start" => self.started = true,
            "timeout" => self.timed_out = true,
            _ => self.status = word.strip_prefix("end ").and_then(|status| status.parse().ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_found_wherever_the_stream_is_cut() {
        let stream = b"Welcome n0n0nce:start\nn0 one\nn0nce: is not a marker at all\ntwon0nce:end 255\nlogout\n";
        for size in 1..=stream.len() {
            let mut markers = Markers::new("n0nce");
            let printed: Vec<u8> = stream.chunks(size).flat_map(|chunk| markers.pass(chunk)).collect();
            assert_eq!(String::from_utf8(printed).unwrap(), "n0 one\nn0nce: is not a marker at all\ntwo", "{size}");
            assert_eq!((markers.preamble.text().as_str(), markers.status), ("Welcome n0", Some(255)));
        }
    }

    #[test]
    fn half_an_end_marker_is_no_end() {
        let mut markers = Markers::new("n0nce");
        assert_eq!(markers.pass(b"n0nce:start\nworkn0nce:end 1"), b"work");
        assert_eq!((markers.flush(), markers.status), (Vec::new(), None));
    }
}
