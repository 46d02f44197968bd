//! Checks the services that monitor the bot. Otherwise a mistake in their settings would show only when they are
//! needed.

use loopbot_model::{Config, Diagnosis, Loop, Sink};
use loopbot_service::Setup;
use url::Url;

use super::report::{Area, Check};

pub async fn examine(settings: &Config, loops: &[Loop], setup: &Setup) -> Vec<Check> {
    let dead_man = async {
        let diagnosis = dead_man(&settings.dead_man.as_ref()?.url).await;
        Some(Area::Monitoring.check("dead-man ping", diagnosis))
    };
    let langsmith = async {
        let project = loops.iter().find_map(|each| settings.sends_to(Sink::LangSmith, Some(each)))?;
        let diagnosis = match loopbot_service::try_langsmith(setup, settings, project).await {
            Ok(()) => Diagnosis::ok("it takes the key"),
            Err(why) => Diagnosis::failed(why, "Check LANGSMITH_API_KEY, and the settings under `[langsmith]`."),
        };
        Some(Area::Monitoring.check("LangSmith", diagnosis))
    };
    <[_; 2]>::from(tokio::join!(dead_man, langsmith)).into_iter().flatten().collect()
}

async fn dead_man(url: &Url) -> Diagnosis {
    let Some(log) = log_address(url) else {
        return Diagnosis::not_checked(
            "a call would say that the bot is well",
            "Read `loopbot health` while the bot serves.",
        );
    };
    match loopbot_service::ping(&log).await {
        Ok(()) => Diagnosis::ok("Healthchecks knows this check"),
        Err(why) => Diagnosis::failed(why, "Copy the check's ping address into `url` under `[pulse]`."),
    }
}

/// If `url` is a Healthchecks check (hosted or self-hosted), returns its `/log` address, where a call does not count as
/// a ping.
fn log_address(url: &Url) -> Option<Url> {
    let is_a_uuid = |word: &str| word.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let path = url.path().trim_matches('/');
    if url.host_str() != Some("hc-ping.com") && !is_a_uuid(path.strip_prefix("ping/").unwrap_or(path)) {
        return None;
    }
    let mut log = url.clone();
    log.set_path(&format!("{path}/log"));
    Some(log)
}
