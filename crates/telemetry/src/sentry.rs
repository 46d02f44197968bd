//! An escalation as a Sentry event.

use loopbot_model::{Escalation, LoopName, Sha256, text};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use sentry_types::protocol::v7::{Envelope, Event, Level};
use sentry_types::{Dsn, Uuid};

use crate::{Call, Client, Failure};
use loopbot_http::USER_AGENT;

impl Client {
    pub(crate) async fn send_failure(&self, call: &Call<'_>, escalation: &Escalation) -> Result<(), Failure> {
        let dsn: Dsn = call.setting.parse().map_err(|why| Failure::for_now(format!("its DSN is wrong: {why}")))?;
        let mut body = Vec::new();
        let written = Envelope::from(event(call, escalation)).to_writer(&mut body);
        written.map_err(|why| Failure::for_good(why.to_string()))?;
        let request = self.request(Method::POST, dsn.envelope_api_url())?.body(body);
        let request = request.header("x-sentry-auth", dsn.to_auth(Some(USER_AGENT)).to_string());
        call.perform(request.header(CONTENT_TYPE, "application/x-sentry-envelope")).await.map(drop)
    }
}

fn event(Call { mask, .. }: &Call, escalation: &Escalation) -> Event<'static> {
    let Escalation { id, loop_name, trouble, count, last_at, .. } = escalation;
    let name = loop_name.as_ref().map(LoopName::as_str);
    let cause = trouble.cause.key();
    let who = name.unwrap_or("loopbot");
    // The event's id is the same at each try, so that Sentry drops a second copy.
    let seed = Sha256::of(format!("{id} {count} {last_at}"));
    let tags = [
        ("loop", name.map(str::to_owned)),
        ("cause", Some(cause.clone())),
        ("escalation", Some(id.to_string())),
        ("run_id", trouble.run.as_ref().map(|run| run.id.to_string())),
    ];
    let extra = [("detail", text::clip(&mask(&trouble.detail), 2000).into()), ("count", (*count).into())];
    Event {
        event_id: Uuid::from_bytes(std::array::from_fn(|at| seed.bytes()[at])),
        level: Level::Error,
        message: Some(mask(&format!("{who}: {}", trouble.cause.in_words()))),
        // Sentry gets one issue for each cause on each loop, just as the bot has one escalation.
        fingerprint: vec![mask(who).into(), mask(&cause).into()].into(),
        logger: Some("loopbot".into()),
        release: Some(concat!("loopbot@", env!("CARGO_PKG_VERSION")).into()),
        timestamp: (*last_at).into(),
        tags: tags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), mask(&value?)))).collect(),
        extra: extra.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        ..Event::default()
    }
}
