//! The format that an answer must have, and what is stripped from it before it is checked.

use loopbot_model::{AgentWork, Findings, NoPlan, OutputKind, Plan, Ran};
use schemars::JsonSchema;

use crate::secrets::mask::Secrets;

const ONLY_JSON: &str = "Your final answer must be one JSON value, with no words before or after it.";

pub(super) struct Answer {
    pub text: String,
    /// The model reached its limit of tokens.
    pub cut_off: bool,
}

/// Returns the agent's instructions, with the format of its answer. The schema is only described to the model, because
/// each provider's structured-output mode refuses or ignores some schemas.
pub(super) fn instructions(work: &AgentWork) -> String {
    let Some(kind) = work.output else { return work.instructions.clone() };
    let mut parts = vec![work.instructions.clone(), ONLY_JSON.into()];
    match kind {
        OutputKind::Json => {}
        OutputKind::Findings => parts.push(format!("It must match this JSON Schema:\n{}", schema::<Findings>())),
        OutputKind::Plan => parts.extend([
            format!("A plan must match this JSON Schema:\n{}", schema::<Plan>()),
            format!("If you have no plan to offer, say why, to this JSON Schema instead:\n{}", schema::<NoPlan>()),
        ]),
    }
    parts.extend(work.schema.iter().map(|own| format!("The answer must match this step's JSON Schema:\n{own}")));
    parts.join("\n\n")
}

fn schema<T: JsonSchema>() -> String {
    let mut schema = schemars::schema_for!(T);
    // These are about the Rust type, and a small model copies them into its answer.
    for key in ["$schema", "title", "description"] {
        schema.remove(key);
    }
    schema.to_value().to_string()
}

impl Answer {
    /// Returns the text to check and keep, and a problem if the answer is too long, cut off or empty.
    pub fn into_stdout(self, work: &AgentWork, secrets: &Secrets) -> (String, Option<String>) {
        let text = if work.output.is_some() { bare(&self.text) } else { without_thoughts(self.text.trim()) };
        let masked = secrets.mask(text);
        if masked.len() > Ran::MOST_STDOUT {
            let problem = format!("its answer is longer than {} KiB; give a shorter one", Ran::MOST_STDOUT / 1024);
            return (masked[..masked.floor_char_boundary(Ran::MOST_STDOUT)].to_owned(), Some(problem));
        }
        let problem = match text {
            _ if self.cut_off => Some("its answer was cut off at the model's limit of tokens; give a shorter one"),
            "" => Some("its answer is empty; end with the answer itself, as text"),
            _ => None,
        };
        // The unmasked text is returned, because the check must see that a plan held a secret.
        let text = if text.is_empty() || masked.len() == Ran::MOST_STDOUT { text.into() } else { format!("{text}\n") };
        (text, problem.map(Into::into))
    }
}

/// Strips the model's thoughts and a code fence from an answer that should be JSON.
pub(crate) fn bare(text: &str) -> &str {
    let text = without_thoughts(text.trim());
    inside_a_fence(text).unwrap_or(text)
}

/// Strips the `<think>` block that local reasoning models start with. If the block never ends, no answer is left.
fn without_thoughts(text: &str) -> &str {
    let Some(thoughts) = text.strip_prefix("<think>") else { return text };
    thoughts.split_once("</think>").map_or("", |(_, answer)| answer.trim_start())
}

/// Returns the content of a code fence, but only if the fence is the whole text. JSON amid prose may be an example, or
/// a quote from a host.
fn inside_a_fence(text: &str) -> Option<&str> {
    let (language, inside) = text.strip_prefix("```")?.strip_suffix("```")?.split_once('\n')?;
    let is_one = !inside.lines().any(|line| line.trim_start().starts_with("```"));
    (is_one && language.trim().chars().all(char::is_alphanumeric)).then(|| inside.trim())
}
