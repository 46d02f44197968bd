//! Notices that a server has dropped part of a conversation to fit it into the model's context.
//!
//! Ollama does that without a word, and the task goes first. Its context cannot be set through OpenAI's API.

use serde_json::Value;

/// Logs and code come to about this. Prose comes to twice as many.
const FEWEST_BYTES_A_TOKEN: u64 = 2;
/// Ollama's smallest default, in tokens.
const SMALL_CONTEXT: u64 = 4096;
const FIX: &str = "give the model a larger context: for Ollama, start it with OLLAMA_CONTEXT_LENGTH=32768";

/// The size of some text.
#[derive(Default, Clone, Copy)]
struct Size {
    bytes: u64,
    /// A tokenizer gives each word and each number at least one token.
    words: u64,
}

/// What is known of one conversation's length.
#[derive(Default)]
pub(super) struct Context {
    /// In tokens, if the server has told it.
    pub limit: Option<u64>,
    pub is_ollama: bool,
    bytes: u64,
    /// Since the last reply.
    added: Size,
    /// The tokens that the last request was counted as, and its reply.
    last: Option<(u64, u64)>,
    /// The tokens of all replies. A server may leave out the reasoning in them.
    written: u64,
}

impl Context {
    /// Takes text that the next request adds.
    pub fn add(&mut self, text: &str) {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).count();
        self.added = Size { bytes: self.added.bytes + text.len() as u64, words: self.added.words + words as u64 };
        self.bytes += text.len() as u64;
    }

    /// Before a request. An error says why it should not be sent.
    pub fn check_room(&self) -> Result<(), String> {
        let Some((limit, (input, output))) = self.limit.zip(self.last) else { return Ok(()) };
        if input.saturating_add(output).saturating_add(self.added.bytes / FEWEST_BYTES_A_TOKEN) < limit {
            return Ok(());
        }
        Err(format!("its tools' results may not fit its context of {limit} tokens, and it would lose its task; {FIX}"))
    }

    /// Takes the server's count for a request and its reply. An error says that the model did not see all of it.
    pub fn check_count(&mut self, input: u64, output: u64) -> Result<(), String> {
        let added = std::mem::take(&mut self.added);
        let last = self.last.take();
        if input == 0 {
            return Ok(());
        }
        let most = self.bytes / FEWEST_BYTES_A_TOKEN;
        // One message that is too long is cut to the whole context or, by later versions, to half of it.
        let is_cut =
            |limit: u64| input.saturating_add(output) >= limit || (most > limit && input.abs_diff(limit / 2) <= 4);
        let is_short = match last {
            None => self.is_ollama && most > SMALL_CONTEXT && input < added.words,
            // A number that never changes, or is more than was sent, is no count.
            Some((before, _)) if !self.is_ollama && (input == before || before > self.bytes) => false,
            Some((before, _)) => {
                most > SMALL_CONTEXT && input.saturating_add(self.written) < before.saturating_add(added.words / 2)
            }
        };
        self.written = self.written.saturating_add(last.map_or(0, |(_, output)| output));
        self.last = Some((input, output));
        if is_short || self.limit.is_some_and(is_cut) {
            let kib = self.bytes.div_ceil(1024);
            return Err(format!(
                "the server dropped part of the conversation, and read {input} tokens of {kib} KiB; {FIX}"
            ));
        }
        Ok(())
    }
}

/// The context of a loaded model, from Ollama's `/api/ps`.
pub(super) fn limit_in(loaded: &Value, model: &str) -> Option<u64> {
    let names = [model.to_owned(), format!("{model}:latest")];
    let is_it =
        |each: &&Value| names.iter().any(|name| each["name"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    loaded["models"].as_array()?.iter().find(is_it)?["context_length"].as_u64().filter(|limit| *limit > 0)
}
