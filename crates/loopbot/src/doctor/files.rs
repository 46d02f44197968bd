//! Checks the config and the manifests as `loopbot check` does, and also what they need from the environment.

use std::os::unix::fs::MetadataExt;

use loopbot_manifest::Problem;
use loopbot_model::{Diagnosis, Loop, Webhook, text};
use loopbot_runner::Runner;
use loopbot_service::Setup;

use super::report::{Area, Check};
use crate::config::{ConfigFile, DEFAULT_FILE, Error, Token};
use crate::init;

pub fn unusable_config(error: Error) -> Vec<Check> {
    let fix = "Write one with `loopbot init`, or name one that this user can read with `--config`.";
    let why = match error {
        Error::Mistakes(problems) => return problems.iter().map(mistake).collect(),
        Error::Missing => "there is none in this folder".to_owned(),
        unreadable => unreadable.to_string(),
    };
    vec![Area::Config.check(DEFAULT_FILE, Diagnosis::failed(why, fix))]
}

/// Returns the results of the checks, and the loops that can run.
pub fn examine(config: &ConfigFile, setup: &Setup, runner: &Runner) -> (Vec<Check>, Vec<Loop>) {
    let mut checks = vec![Area::Config.check(config.file.display().to_string(), summary(config))];
    checks.extend(config.warnings.iter().map(mistake));
    let unused = |why| Diagnosis::warning(why, "Or unset the variable.");
    checks.extend(Token::unused(config).map(|why| Area::Config.check("tokens", unused(why))));
    if config.fixed.platforms.is_empty() {
        let diagnosis =
            Diagnosis::warning("only a terminal can reach this bot", "Add `[slack]` or `[telegram]` to the config.");
        checks.push(Area::Config.check("chats", diagnosis));
    }
    let found = match loopbot_manifest::find(&config.fixed.manifests) {
        Ok(found) => found,
        Err(problem) => return ([checks, vec![mistake(&problem)]].concat(), Vec::new()),
    };
    let mut good = Vec::new();
    for each in &found {
        match each.load(Some(&config.settings)) {
            Ok(checked) => {
                checks.extend(checked.warnings.iter().map(mistake));
                checks.extend(webhook(&checked.snapshot.manifest, setup));
                checks.extend(secrets(&checked.snapshot.manifest, &config.settings, runner));
                good.push(checked.snapshot.manifest);
            }
            Err(problems) => checks.extend(problems.iter().map(mistake)),
        }
    }
    checks.extend(init::upgrade_warnings(config, &found).iter().map(mistake));
    if found.is_empty() {
        checks.push(Area::Config.check("loops", Diagnosis::warning("there are none", "Add one with `loopbot init`.")));
    } else if !good.is_empty() {
        checks.push(
            Area::Config.check("loops", Diagnosis::ok(text::list(good.iter().map(|each| each.name.as_str()), 8))),
        );
    }
    (checks, good)
}

fn summary(config: &ConfigFile) -> Diagnosis {
    if config.file.metadata().is_ok_and(|file| file.mode() & 0o002 != 0) {
        let fix = format!("Run `chmod o-w {}`.", config.file.display());
        return Diagnosis::failed("every user of this machine can edit it, and so approve anything", fix);
    }
    let settings = &config.settings;
    let counts =
        [(settings.channels.len(), "channel"), (settings.hosts.len(), "host"), (settings.agents.len(), "agent")];
    Diagnosis::ok(text::list(counts.map(|(count, noun)| text::count(count, noun)), 3))
}

fn mistake(problem: &Problem) -> Check {
    let line = problem.line.map(|line| format!(":{line}")).unwrap_or_default();
    let diagnosis = match problem.is_error() {
        true => Diagnosis::failed(&problem.message, &problem.help),
        false => Diagnosis::warning(&problem.message, &problem.help),
    };
    Area::Config.check(format!("{}{line}", problem.file.display()), diagnosis)
}

fn secrets(manifest: &Loop, settings: &loopbot_model::Config, runner: &Runner) -> Option<Check> {
    let diagnosis = match (manifest.secrets(), runner.learn_secrets_of(manifest)) {
        (names, _) if names.is_empty() => return None,
        (names, wrong) if wrong.is_empty() => Diagnosis::ok(format!("set: {}", text::list(names, 8))),
        (_, wrong) if settings.uses_workers(manifest) => {
            Diagnosis::not_checked(wrong.join("; "), "Set each on the workers, or here if its step runs here.")
        }
        (_, wrong) => Diagnosis::failed(wrong.join("; "), "Set each in the service's environment."),
    };
    Some(Area::Config.check(format!("{} secrets", manifest.name), diagnosis))
}

/// Checks a loop's webhook. A problem is only a warning, as the loop still runs when a person or a schedule starts it.
fn webhook(manifest: &Loop, setup: &Setup) -> Option<Check> {
    let Webhook { token_env, .. } = manifest.webhook.as_ref()?;
    let fix = format!("Put a long random token in {token_env}, or in a file that {token_env}_FILE names.");
    let diagnosis = match (&setup.listen, (setup.read_token)(token_env)) {
        (None, _) => Diagnosis::warning("the bot has no HTTP port", "Set `listen` under `[http]`."),
        (_, Ok(Some(_))) => Diagnosis::ok(format!("{token_env} is set")),
        (_, Ok(None)) => Diagnosis::warning(format!("{token_env} is not set"), fix),
        (_, Err(why)) => Diagnosis::warning(why.trim_end_matches('.'), fix),
    };
    Some(Area::Config.check(format!("{} webhook", manifest.name), diagnosis))
}
