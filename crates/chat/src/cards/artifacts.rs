//! Shows a gate's frozen files in full.

use loopbot_model::message::Message;
use loopbot_model::{Artifact, text};

use crate::markdown;

pub(super) fn show(card: &mut Message, artifact: &Artifact) {
    let name = text::one_line(&artifact.name, 200);
    card.gap();
    match artifact.text.as_deref() {
        None => _ = card.title(format!("⚠️ {name} is missing: there was no such file.")),
        Some(text) if text.trim().is_empty() => _ = card.title(format!("📄 {name} is empty.")),
        Some(text) if artifact.is_markdown() => {
            card.title(format!("📄 {name}")).gap().blocks.extend(markdown::render(text));
            // Mark the end, because rendered Markdown looks like the bot's own lines.
            card.note(format!("End of {name}"));
        }
        Some(text) => _ = card.title(format!("📄 {name}")).verbatim(markdown::literal(text).trim_end_matches('\n')),
    }
    card.gap();
}
