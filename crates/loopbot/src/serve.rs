//! `loopbot serve`.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use loopbot_chat::{Chat, slack, telegram};
use loopbot_model::Platform;
use loopbot_service::Service;

use crate::config::{ConfigFile, Token};
use crate::{logging, signals};

pub async fn serve(config: ConfigFile) -> Result<()> {
    let setup = config.setup()?;
    logging::start_without_waiting(&setup.secrets);
    let chats = chats(&config)?;
    for warning in config.warnings.iter().map(ToString::to_string).chain(Token::unused(&config)) {
        tracing::warn!("{warning}");
    }
    if chats.is_empty() {
        tracing::warn!("the config has neither `[slack]` nor `[telegram]`, so only a terminal can reach this bot");
    }
    let stop = signals::stop()?;
    let service = Service::open(setup).await?;
    service.serve(chats, stop).await?;
    tracing::info!("stopped");
    Ok(())
}

/// A platform with no section in the config is never contacted.
fn chats(config: &ConfigFile) -> Result<Vec<Arc<dyn Chat>>> {
    Token::all_present(config)?;
    let connect = |(platform, api_url): (&Platform, &url::Url)| -> Result<Arc<dyn Chat>> {
        let api_url = api_url.clone();
        Ok(match platform {
            Platform::Slack if config.fixed.calls.from_slack => {
                let bot_token = Token::SLACK_BOT.require()?;
                let signing_secret = Token::SLACK_SIGNING.require()?;
                let settings = slack::HttpSettings { api_url, bot_token, signing_secret };
                Arc::new(slack::Slack::over_http(settings).map_err(|why| anyhow!(why))?)
            }
            Platform::Slack => {
                let bot_token = Token::SLACK_BOT.require()?;
                let app_token = Token::SLACK_APP.require()?;
                Arc::new(
                    slack::Slack::new(slack::Settings { api_url, bot_token, app_token }).map_err(|why| anyhow!(why))?,
                )
            }
            Platform::Telegram => {
                let settings = telegram::Settings { api_url, token: Token::TELEGRAM.require()? };
                let telegram = telegram::Telegram::new(settings).map_err(|why| anyhow!(why))?;
                Arc::new(match config.fixed.calls.from_telegram.clone() {
                    Some(url) => telegram.with_webhook(url),
                    None => telegram,
                })
            }
        })
    };
    config.fixed.platforms.iter().map(connect).collect()
}
