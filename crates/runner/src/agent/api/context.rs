//! Detects that a server has dropped part of a conversation to fit it into the model's context.
//!
//! Ollama does that silently, and drops the task first. Its context size cannot be set through OpenAI's API.

use serde_json::Value;

/// Logs and code take about this many bytes for each token. Prose takes twice as many.
const FEWEST_BYTES_A_TOKEN: u64 = 2;
/// Ollama's smallest default context, in tokens.
const SMALL_CONTEXT: u64 = 4096;
const FIX: &str = "give the model a larger context: for Ollama, start it with OLLAMA_CONTEXT_LENGTH=32768";

#[derive(Default, Clone, Copy)]
struct Size {
    bytes: u64,
    /// A tokenizer gives each word and each number at least one token.
    words: u64,
}

/// What is known of one conversation's length.
#[derive(Default)]
pub(super) struct Context {
    /// The size of the context in tokens, if the server has reported it.
    pub limit: Option<u64>,
    pub is_ollama: bool,
    bytes: u64,
    /// The text that has been added since the last reply.
    added: Size,
    /// The server's token counts for the last request and for its reply.
    last: Option<(u64, u64)>,
    /// The total tokens of the replies. A server may leave their reasoning out of its later counts.
    written: u64,
}

impl Context {
    /// Records text that the next request adds.
    pub fn add(&mut self, text: &str) {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).count();
        self.added = Size { bytes: self.added.bytes + text.len() as u64, words: self.added.words + words as u64 };
        self.bytes += text.len() as u64;
    }

    /// Checks that the next request will fit. An error says why it should not be sent.
    pub fn check_room(&self) -> Result<(), String> {
        let Some((limit, (input, output))) = self.limit.zip(self.last) else { return Ok(()) };
        if input.saturating_add(output).saturating_add(self.added.bytes / FEWEST_BYTES_A_TOKEN) < limit {
            return Ok(());
        }
        Err(format!("its tools' results may not fit its context of {limit} tokens, and it would lose its task; {FIX}"))
    }

    /// Checks the server's token counts for a request and its reply. An error means that the model did not see the
    /// whole request.
    pub fn check_count(&mut self, input: u64, output: u64) -> Result<(), String> {
        let added = std::mem::take(&mut self.added);
        let last = self.last.take();
        if input == 0 {
            return Ok(());
        }
        let most = self.bytes / FEWEST_BYTES_A_TOKEN;
        // Ollama cuts an overlong message to the size of the context, and later versions cut it to half of that.
        let is_cut =
            |limit: u64| input.saturating_add(output) >= limit || (most > limit && input.abs_diff(limit / 2) <= 4);
        let is_short = match last {
            None => self.is_ollama && most > SMALL_CONTEXT && input < added.words,
            // A count that never changes, or that exceeds the bytes sent, is not a real count.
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

/// Finds a loaded model's context size in the reply from Ollama's `/api/ps`.
pub(super) fn limit_in(loaded: &Value, model: &str) -> Option<u64> {
    let names = [model.to_owned(), format!("{model}:latest")];
    let is_it =
        |each: &&Value| names.iter().any(|name| each["name"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    loaded["models"].as_array()?.iter().find(is_it)?["context_length"].as_u64().filter(|limit| *limit > 0)
}
