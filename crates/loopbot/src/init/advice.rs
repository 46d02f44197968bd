//! What a loop needs that the config, or this machine, does not have.

use loopbot_manifest::{Checked, Problem};
use loopbot_model::{Account, AgentStep, Loop, Via};

use super::library::Entry;
use crate::config::ConfigFile;

pub struct Machine<'a> {
    pub user: &'a str,
    /// Whether the environment has this variable, or the same name followed by `_FILE`.
    pub has_variable: fn(&str) -> bool,
    pub has_program: fn(&str) -> bool,
}

/// Lists what the loop still needs. Each item is a sentence or two that says what to do.
pub fn lacks(
    entry: &Entry,
    loaded: &Result<Checked, Vec<Problem>>,
    config: &ConfigFile,
    machine: &Machine,
) -> Vec<String> {
    let (Ok(Checked { warnings: problems, .. }) | Err(problems)) = loaded;
    let mut lacks: Vec<_> = problems.iter().map(Problem::to_string).collect();
    lacks.extend(loaded.iter().flat_map(|checked| webhook(&checked.snapshot.manifest, config, machine)));
    lacks.extend(entry.needs_agent.then(|| agent(config, machine)).flatten());
    let missing = entry.programs.iter().filter(|program| !(machine.has_program)(program));
    lacks.extend(missing.map(|program| format!("Install {program}.")));
    if config.settings.identify(&Account { via: Via::Cli, id: machine.user.to_owned() }).is_none() {
        let user = toml::Value::from(machine.user);
        lacks.push(format!("To run it at this terminal, add `os_user = {user}` to your `[people.NAME]`."));
    }
    lacks
}

fn webhook(manifest: &Loop, config: &ConfigFile, machine: &Machine) -> Vec<String> {
    let Some(webhook) = &manifest.webhook else { return Vec::new() };
    let port = "For its webhook, add `[http]` to the config, with `listen = \"127.0.0.1:8080\"`.".to_owned();
    let token =
        format!("For its webhook, set {} to a long random token, and give the sender the same.", webhook.token_env);
    let all = [(config.fixed.listen.is_some(), port), ((machine.has_variable)(&webhook.token_env), token)];
    all.into_iter().filter(|(has, _)| !has).map(|(_, lack)| lack).collect()
}

fn agent(config: &ConfigFile, machine: &Machine) -> Option<String> {
    let agents = &config.settings.agents;
    match agents.get(AgentStep::DEFAULT_AGENT) {
        Some(agent) => {
            let key = agent.api_key_env.as_ref().filter(|key| !(machine.has_variable)(key))?;
            Some(format!("Set {key} to the agent's key."))
        }
        None if agents.is_empty() => Some(
            "Add `[agents.default]` to the config, with `kind = \"anthropic\"` and `model = \"claude-sonnet-5-6\"`, \
             and set ANTHROPIC_API_KEY. Any other kind of agent does too."
                .into(),
        ),
        None => {
            let names = loopbot_model::text::list(agents.keys().map(|name| name.as_str()), 5);
            Some(format!("The config has no agent `default`, so give the param `agent` one of: {names}."))
        }
    }
}
