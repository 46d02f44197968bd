//! The line that notifies people by name.

use loopbot_engine::policy::Mentions;
use loopbot_model::message::{Message, Span};
use loopbot_model::{Config, PersonName, Platform};

/// Telegram notifies only the first few people that a message mentions, and a longer line would help nobody.
const MOST_MENTIONED: usize = 20;

/// Ends a message with those of these people who have an account on this platform.
pub fn mention(message: &mut Message, Mentions { people, groups }: &Mentions, platform: Platform, config: &Config) {
    let span = |text: String, id: String| Span::Mention { text, platform, id };
    let person = |name: &PersonName| {
        let account = config.people.get(name)?.accounts.iter().find(|account| account.via == platform.via())?;
        Some(span(name.to_string(), account.id.clone()))
    };
    let of_groups = groups.iter().flat_map(|(group, members)| match platform {
        Platform::Slack => vec![span(group.to_string(), group.to_string())],
        Platform::Telegram => members.iter().filter_map(person).collect(),
    });
    let all = of_groups.chain(people.iter().filter_map(person)).take(MOST_MENTIONED);
    let separators = std::iter::once("For ").chain(std::iter::repeat(", ")).map(Span::plain);
    message.spans(separators.zip(all).flat_map(<[_; 2]>::from));
}
