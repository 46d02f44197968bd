//! Asking Sentry and LangSmith what they know of a loop.

use std::time::Duration;

use loopbot_model::{Dsn, LoopName, MonitorStatus, Sink};
use reqwest::header::{AUTHORIZATION, LINK};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use url::Url;

use crate::http::below;
use crate::{Call, Client, Failure};

const A_DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Deserialize)]
struct Issue {
    title: String,
}

#[derive(Deserialize)]
struct Project {
    id: String,
    name: String,
}

#[derive(Deserialize)]
struct Stats {
    run_count: u64,
    error_rate: Option<f64>,
    total_tokens: Option<u64>,
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|_| Failure::for_now("its answer is not that of its API; check `api_url`"))
}

async fn fetch<T: DeserializeOwned>(call: &Call<'_>, request: RequestBuilder) -> Result<T, Failure> {
    parse(&call.perform(request).await?.body)
}

/// Derives the API's address and the organization from a DSN's host, if that is at sentry.io.
fn hosted(host: &str) -> Option<(String, &str)> {
    let (organization, rest) = host.strip_prefix('o')?.split_once(".ingest.")?;
    let is_hosted = rest == "sentry.io" || rest.ends_with(".sentry.io");
    (is_hosted && organization.parse::<u64>().is_ok()).then(|| (format!("https://{rest}"), organization))
}

impl Client {
    pub async fn ask(&self, call: &Call<'_>, name: &LoopName) -> MonitorStatus {
        let word = match (&call.token, call.sink) {
            (Err(why), _) => return MonitorStatus::NotChecked(why.clone()),
            (Ok(_), Sink::Sentry) => self.issues(call, name).await,
            (Ok(_), _) => self.traces(call, name).await,
        };
        word.unwrap_or_else(|failure| MonitorStatus::NotChecked(failure.why))
    }

    /// Whether LangSmith takes the key. It reads only, and a project need not exist before its first trace.
    pub async fn try_langsmith(&self, call: &Call<'_>) -> Result<(), Failure> {
        self.projects(call).await.map(drop)
    }

    async fn projects(&self, call: &Call<'_>) -> Result<Vec<Project>, Failure> {
        fetch(call, self.to_langsmith(call, Method::GET, &["sessions"])?.query(&[("name", call.setting)])).await
    }

    async fn issues(&self, call: &Call<'_>, name: &LoopName) -> Result<MonitorStatus, Failure> {
        let dsn = Dsn::parse(call.setting).ok_or_else(|| Failure::for_now("its DSN is wrong"))?;
        let (config, (usual_api, usual_organization)) = (&call.config.telemetry, hosted(&dsn.host).unzip());
        // The address is never guessed, or the token of a self-hosted Sentry would go to sentry.io.
        let api = config.sentry_api.as_ref().map(Url::to_string).or(usual_api);
        let Some((api, organization)) = api.zip(config.sentry_organization.as_deref().or(usual_organization)) else {
            return Err(Failure::for_now("this DSN needs `api_url` and `organization` under `[sentry]`"));
        };
        let url = below(&api, &["api", "0", "organizations", organization, "issues", ""])?;
        let project = dsn.project.to_string();
        let search = format!("is:unresolved loop:{name}");
        let query = [("project", &*project), ("query", &*search), ("statsPeriod", "14d"), ("limit", "100")];
        let request = self.request(Method::GET, url)?.query(&query).header(AUTHORIZATION, call.credential("Bearer ")?);
        let reply = call.perform(request).await?;
        let issues: Vec<Issue> = parse(&reply.body)?;
        let links = reply.headers.get(LINK).and_then(|links| links.to_str().ok()).unwrap_or_default();
        let has_more =
            links.split(',').any(|link| link.contains(r#"rel="next""#) && link.contains(r#"results="true""#));
        Ok(MonitorStatus::Issues {
            count: issues.len(),
            has_more,
            latest: issues.first().map(|issue| call.quote(&issue.title)),
        })
    }

    async fn traces(&self, call: &Call<'_>, name: &LoopName) -> Result<MonitorStatus, Failure> {
        let Some(project) = self.projects(call).await?.into_iter().find(|project| project.name == call.setting) else {
            return Err(Failure::for_now(format!("it has no project “{}” yet", call.quote(call.setting))));
        };
        // A trace's root is named after its loop.
        let filter = format!("eq(name, \"{name}\")");
        let since = call.now - A_DAY;
        let body = json!({"session": [project.id], "is_root": true, "start_time": since, "filter": filter});
        let stats: Stats = fetch(call, self.to_langsmith(call, Method::POST, &["runs", "stats"])?.json(&body)).await?;
        let failed = stats.error_rate.map(|rate| (rate * stats.run_count as f64).round() as u64);
        Ok(MonitorStatus::Traces { count: stats.run_count, failed, tokens: stats.total_tokens })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dsn_at_sentry_io_implies_where_its_token_may_go() {
        assert_eq!(hosted("o42.ingest.sentry.io"), Some(("https://sentry.io".into(), "42")));
        assert_eq!(hosted("o42.ingest.de.sentry.io"), Some(("https://de.sentry.io".into(), "42")));
        for own in ["errors.example.com", "o42.ingest.example.com", "o42.ingest.notsentry.io", "ops.ingest.sentry.io"] {
            assert_eq!(hosted(own), None, "{own}");
        }
    }
}
