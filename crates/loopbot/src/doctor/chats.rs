//! Checks each platform's tokens, and the bot's access to each channel.

use std::collections::BTreeSet;

use futures::future::join_all;
use loopbot_chat::{slack, telegram};
use loopbot_model::message::{Action, Button, Message};
use loopbot_model::{Address, ChannelName, Diagnosis, GroupId, PersonName, Platform, Via};
use secrecy::SecretString;
use url::Url;

use super::report::{Area, Check};
use crate::config::{ConfigFile, Token};

/// Where a test message is to be posted.
pub struct Tests {
    pub channels: BTreeSet<ChannelName>,
    pub people: BTreeSet<PersonName>,
}

struct Channels<'a> {
    config: &'a ConfigFile,
    platform: Platform,
    area: Area,
    tests: &'a Tests,
}

/// A platform with no section in the config is never contacted.
pub async fn examine(config: &ConfigFile, groups: &BTreeSet<GroupId>, tests: &Tests) -> Vec<Check> {
    let each = config.fixed.platforms.iter().map(async |(&platform, api_url)| match platform {
        Platform::Slack => {
            let proxy = slack::doctor::proxy().map(|diagnosis| Area::Slack.check("HTTPS_PROXY", diagnosis));
            let channels = Channels { config, platform, area: Area::Slack, tests };
            proxy.into_iter().chain(in_slack(api_url, groups, channels).await).collect()
        }
        Platform::Telegram => in_telegram(api_url, Channels { config, platform, area: Area::Telegram, tests }).await,
    });
    join_all(each).await.concat()
}

async fn in_slack(api_url: &Url, groups: &BTreeSet<GroupId>, channels: Channels<'_>) -> Vec<Check> {
    let doctor = match slack::doctor::Doctor::new(api_url.clone()) {
        Ok(doctor) => doctor,
        Err(diagnosis) => return vec![Area::Slack.check("HTTPS", diagnosis), channels.blocked()],
    };
    let link = if channels.config.fixed.calls.from_slack { Token::SLACK_SIGNING } else { Token::SLACK_APP };
    let (bot, app) = tokio::join!(
        async {
            let token = read(Token::SLACK_BOT)?;
            doctor.bot_token(&token).await.map(|bot| (bot, token))
        },
        async {
            let token = read(link)?;
            if link == Token::SLACK_APP {
                return doctor.app_token(&token).await;
            }
            let fix = "While `loopbot serve` runs, use `--send-card` and press Test.";
            Ok(Diagnosis::not_checked("it is set, but only a call from Slack can tell whether it is right", fix))
        },
    );
    let app = Area::Slack.check(link.variable, app.unwrap_or_else(|diagnosis| diagnosis));
    let (bot, token) = match bot {
        Ok(accepted) => accepted,
        Err(diagnosis) => {
            let scopes = Area::Slack.check("scopes", Diagnosis::blocked("they take a bot token that works"));
            return vec![Area::Slack.check(Token::SLACK_BOT.variable, diagnosis), app, scopes, channels.blocked()];
        }
    };
    let mut own = vec![
        Area::Slack.check(Token::SLACK_BOT.variable, Diagnosis::ok(format!("the bot is {}", bot.name))),
        app,
        Area::Slack.check("scopes", bot.has_scopes(&slack::doctor::SCOPES)),
    ];
    own.extend(bot.takes_direct_messages().map(|diagnosis| Area::Slack.check("direct messages", diagnosis)));
    let mentions = channels.config.settings.ask.as_ref().map(|_| bot.has_scopes(&["app_mentions:read"]));
    own.extend(mentions.map(|diagnosis| Area::Slack.check("mentions", diagnosis)));
    for (name, person) in &channels.config.settings.people {
        let ids = person.accounts.iter().filter(|account| account.via == Via::Slack);
        let doubts = ids.filter_map(|account| bot.doubts(&account.id));
        own.extend(doubts.map(|diagnosis| Area::Slack.check(format!("person {name}"), diagnosis)));
    }
    let each = channels.examine(async |at, card| match card {
        Some(card) => doctor.post(&token, at, &card).await,
        None => doctor.channel(&token, at).await,
    });
    let groups = groups.iter().map(async |id| Area::Slack.check(format!("group {id}"), doctor.group(&token, id).await));
    let (each, groups) = tokio::join!(each, join_all(groups));
    [own, each, groups].concat()
}

async fn in_telegram(api_url: &Url, channels: Channels<'_>) -> Vec<Check> {
    let sign_in = async {
        let settings = telegram::Settings { api_url: api_url.clone(), token: read(Token::TELEGRAM)? };
        telegram::doctor::Doctor::sign_in(settings).await
    };
    let doctor = match sign_in.await {
        Ok(doctor) => doctor,
        Err(diagnosis) => return vec![Area::Telegram.check(Token::TELEGRAM.variable, diagnosis), channels.blocked()],
    };
    let each = channels.examine(async |at, card| match card {
        Some(card) => doctor.post(at, &card).await,
        None => doctor.channel(at).await,
    });
    let (updates, each) = tokio::join!(doctor.updates(channels.config.fixed.calls.from_telegram.as_ref()), each);
    let token = Area::Telegram.check(Token::TELEGRAM.variable, Diagnosis::ok(format!("the bot is {}", doctor.name)));
    [vec![token, Area::Telegram.check("updates", updates)], each].concat()
}

fn read(token: Token) -> Result<SecretString, Diagnosis> {
    let Token { variable, what, .. } = token;
    let fix = format!("Put {what} in {variable}, or in a file that {variable}_FILE names.");
    match token.read() {
        Ok(Some(value)) => Ok(value),
        Ok(None) => Err(Diagnosis::failed("it is not set", fix)),
        Err(why) => Err(Diagnosis::failed(format!("{why:#}").trim_end_matches('.'), fix)),
    }
}

impl Channels<'_> {
    /// Runs `check` on each channel of this platform, and each person who is to get a test. It is passed the
    /// message to post, if there is one.
    async fn examine(&self, check: impl AsyncFn(&Address, Option<Message>) -> Diagnosis) -> Vec<Check> {
        let all = self.config.settings.channels.iter();
        let here = all.filter_map(|(name, channel)| Some((name, channel.get(&self.platform)?)));
        let each = here.map(async |(name, at)| {
            self.area.check(
                format!("channel {name}"),
                check(at, self.tests.channels.contains(name).then(|| test_card(name))).await,
            )
        });
        let mut checks = join_all(each).await;
        if checks.is_empty() {
            let fix = format!("Give a channel its id, as `{} = ...` under `[channels.NAME]`.", self.platform);
            checks.push(self.area.check("channels", Diagnosis::warning("the bot has nowhere to post", fix)));
        }
        for name in &self.tests.people {
            if let Some(at) = self.config.settings.direct_channel(name).get(&self.platform) {
                let page =
                    Message::saying("This is a test page from `loopbot doctor`. Escalations for you arrive here.");
                checks.push(self.area.check(format!("person {name}"), check(at, Some(page)).await));
            }
        }
        checks
    }

    fn blocked(&self) -> Check {
        self.area.check("channels", Diagnosis::blocked("they take a bot token that works"))
    }
}

fn test_card(channel: &ChannelName) -> Message {
    let mut card = Message { buttons: vec![Button::new("Test", Action::Test)], ..Message::default() };
    card.title("Test card from loopbot doctor")
        .prose(format!("Cards for `{channel}` arrive here. This one decides nothing."))
        .prose("While `loopbot serve` runs, press Test to see that presses reach it, and that it knows you.");
    card
}
