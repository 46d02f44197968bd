//! `sentry_dsn` and `langsmith_project`.

use loopbot_model::Sink;

use super::Context;
use crate::problem::Problems;

pub(super) fn check(context: &Context, problems: &mut Problems) {
    let manifest = context.manifest;
    for (sink, field) in [(Sink::Sentry, &manifest.sentry_dsn), (Sink::LangSmith, &manifest.langsmith_project)] {
        let Some(written) = field.get() else { continue };
        if let Some((message, help)) = sink.mistake_in(&written.0) {
            problems.error(written.span, message, help);
        } else if let Some((message, help)) = context.config.and_then(|all| all.telemetry.unbuilt(sink, &written.0)) {
            problems.warning(written.span, message, help);
        }
    }
}
