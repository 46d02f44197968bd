//! The config keys for agents: which models there are, what they may spend in a day, and how their code is sandboxed.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use loopbot_model::{Agent, Cap, OpenAiApi, Price, Provider, Sandbox, text, web_address};
use toml::Spanned;

use super::keys::{name, warn_if_unencrypted};
use super::table::Table;

/// The name prefixes of the models that Anthropic's API has retired.
const RETIRED: [&str; 8] = [
    "claude-2",
    "claude-3",
    "claude-opus-4-0",
    "claude-opus-4-1",
    "claude-opus-4-2025",
    "claude-sonnet-4-0",
    "claude-sonnet-4-2025",
    "claude-sonnet-4-5",
];

/// `extra_body` may not set these parameters, because they carry the conversation or change the form of a reply.
const SET_BY_THE_BOT: [&str; 8] =
    ["model", "messages", "input", "system", "instructions", "tools", "stream", "background"];

/// Reads one `[agents.NAME]` section. `folder` is the folder that holds the config.
pub(super) fn agent(mut table: Table, folder: &Path) -> Option<Agent> {
    let name = name(&table);
    let kind = kind(&mut table);
    let needs = |table: &Table, key: &str, example: &str| {
        if !table.has(key) {
            table.error(table.span, format!("this agent needs `{key}`"), format!("Add it, as in `{key} = {example}`."));
        }
    };
    match kind {
        Some(Provider::Command) => needs(&table, "command", "[\"prog\", \"arg\"]"),
        // Without a `model`, Claude Code switches models when one fails, so a card could not say which one answered.
        Some(_) => needs(&table, "model", example_model(kind)),
        None => {}
    }
    let model = table.take::<String>("model", example_model(kind));
    let base_url = table.take::<String>("base_url", "\"http://127.0.0.1:11434/v1\"").and_then(|written| {
        let url = web_address(written.get_ref());
        match &url {
            Some(url) => warn_if_unencrypted(&table, url, written.span()),
            None => table.error(written.span(), "`base_url` is not a web address", "Start it with `https://`."),
        }
        url
    });
    if let Some(model) = model.as_ref().filter(|_| base_url.is_none()) {
        warn_if_not_served(&table, kind, model);
    }
    let api = api(&mut table, kind);
    let extra_body = extra_body(&mut table, kind);
    let own_key = variable(&mut table, "api_key_env", "ANTHROPIC_API_KEY");
    let command = command(&mut table, kind, folder);
    let price = price(&mut table);
    table.finish();
    let usual_key = match kind? {
        Provider::Claude | Provider::Anthropic => Some("ANTHROPIC_API_KEY"),
        // OpenAI's key is not sent to another server unless the config asks for it, and a local server needs no key.
        Provider::Codex | Provider::OpenAi => base_url.is_none().then_some("OPENAI_API_KEY"),
        Provider::Command => None,
    };
    Some(Agent {
        name: name.into(),
        kind: kind?,
        model: model.map(Spanned::into_inner),
        base_url,
        api_key_env: own_key.or(usual_key.map(Into::into)),
        command,
        price,
        api,
        extra_body,
    })
}

fn example_model(kind: Option<Provider>) -> &'static str {
    match kind {
        Some(Provider::Anthropic) => "\"claude-sonnet-5-6\"",
        Some(Provider::OpenAi | Provider::Codex) => "\"gpt-6.2-sol\"",
        _ => "\"sonnet\"",
    }
}

fn warn_if_not_served(table: &Table, kind: Option<Provider>, model: &Spanned<String>) {
    let name = model.get_ref();
    let message = match kind {
        Some(Provider::Anthropic | Provider::Claude) if RETIRED.iter().any(|start| name.starts_with(start)) => {
            format!("Anthropic no longer lists `{name}`")
        }
        Some(Provider::Anthropic) if !name.starts_with("claude-") => {
            format!("Anthropic's API has no model `{name}`; only Claude Code takes short names")
        }
        _ => return,
    };
    table.warning(model.span(), message, format!("Name a current one, as in `model = {}`.", example_model(kind)));
}

fn api(table: &mut Table, kind: Option<Provider>) -> Option<OpenAiApi> {
    let written = table.take::<String>("api", "\"responses\"")?;
    let api = OpenAiApi::from_word(written.get_ref());
    if kind.is_some_and(|kind| kind != Provider::OpenAi) {
        table.error(written.span(), "only an `openai` agent has a choice of `api`", "Remove it.");
    } else if api.is_none() {
        let help = text::suggest(written.get_ref(), OpenAiApi::ALL.iter().map(|api| api.as_str()));
        table.error(written.span(), format!("there is no API `{}`", written.get_ref()), help);
    }
    api
}

fn extra_body(table: &mut Table, kind: Option<Provider>) -> BTreeMap<String, serde_json::Value> {
    let Some(written) = table.take::<BTreeMap<String, serde_json::Value>>("extra_body", "{ temperature = 0 }") else {
        return BTreeMap::new();
    };
    if matches!(kind, Some(Provider::Claude | Provider::Codex | Provider::Command)) {
        table.error(
            written.span(),
            "a program has no `extra_body`",
            "Remove it, and give the program flags in `command`.",
        );
    }
    for name in SET_BY_THE_BOT.iter().filter(|name| written.get_ref().contains_key(**name)) {
        table.error(
            written.span(),
            format!("`extra_body` cannot set `{name}`"),
            "Remove it. The bot chooses that one.",
        );
    }
    written.into_inner()
}

fn kind(table: &mut Table) -> Option<Provider> {
    let kinds = || Provider::ALL.iter().map(|kind| kind.as_str());
    if !table.has("kind") {
        table.error(table.span, "this agent needs a `kind`", text::suggest("", kinds()));
    }
    let written = table.take::<String>("kind", "\"claude\"")?;
    let kind = Provider::from_word(written.get_ref());
    if kind.is_none() {
        let help = format!("{} Ollama, llama.cpp and vLLM are `openai`.", text::suggest(written.get_ref(), kinds()));
        table.error(written.span(), format!("there is no kind of agent `{}`", written.get_ref()), help);
    }
    kind
}

/// Reads the name of a variable that holds a key.
pub(super) fn variable(table: &mut Table, key: &'static str, example: &str) -> Option<String> {
    let written = table.take::<String>(key, &format!("\"{example}\""))?;
    let name = written.get_ref();
    let is_a_name = (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_a_name || loopbot_model::looks_generated(name) {
        table.refuse_value(
            key,
            written.span().into(),
            "It takes the name of a variable. Keep the key itself in the environment.",
        );
    }
    Some(written.into_inner())
}

fn command(table: &mut Table, kind: Option<Provider>, folder: &Path) -> Vec<String> {
    let Some(written) = table.take::<Vec<String>>("command", "[\"prog\", \"arg\"]") else {
        return kind
            .filter(|kind| matches!(kind, Provider::Claude | Provider::Codex))
            .map(|kind| kind.to_string())
            .into_iter()
            .collect();
    };
    let span = written.span();
    let mut words = written.into_inner();
    match words.first_mut().filter(|program| !program.is_empty()) {
        _ if matches!(kind, Some(Provider::Anthropic | Provider::OpenAi)) => {
            table.error(span, "an API has no `command`", "Remove it, or use `kind = \"command\"`.");
        }
        None => table.error(span, "`command` names no program", "Write it like `command = [\"prog\", \"arg\"]`."),
        // The program runs in an empty folder of its own, so a relative path would not find it.
        Some(program) if program.contains('/') => {
            *program = absolute(folder, Path::new(program)).to_string_lossy().into()
        }
        Some(_) => {}
    }
    words
}

pub(super) fn absolute(folder: &Path, path: &Path) -> PathBuf {
    std::path::absolute(folder.join(path)).unwrap_or_else(|_| folder.join(path))
}

fn price(table: &mut Table) -> Option<Price> {
    let written = table.take::<Price>("price", "{ input = 3.0, output = 15.0 }")?;
    if ![written.get_ref().input, written.get_ref().output].iter().all(|usd| (0.0..1e6).contains(usd)) {
        table.error(
            written.span(),
            "this cannot be a price",
            "Give US dollars for a million tokens, or 0 for a local model.",
        );
    }
    Some(written.into_inner())
}

pub(super) fn daily_cap(mut table: Table) -> Cap {
    let cap = super::ask::cap(&mut table, ["daily_tokens", "daily_spend_usd"], Cap::DAILY_FOR_THE_BOT);
    table.finish();
    cap
}

pub(super) fn sandbox(mut table: Table, folder: &Path) -> Sandbox {
    let required = table.take::<bool>("required", "false").is_none_or(Spanned::into_inner);
    let network = table.take::<bool>("network", "true").is_some_and(Spanned::into_inner);
    let written = table.take::<Vec<Spanned<PathBuf>>>("read", "[\"/home/loopbot/.cargo\"]").map(Spanned::into_inner);
    let resolve = |written: Spanned<PathBuf>| {
        let path = absolute(folder, written.get_ref());
        if !path.exists() {
            let help = "The path is relative to the config, and `~` is not expanded.";
            table.warning(written.span(), format!("there is no `{}`", path.display()), help);
        }
        path
    };
    let read = written.into_iter().flatten().map(resolve).collect();
    table.finish();
    Sandbox { required, read, network }
}

pub(super) fn evidence(mut table: Table) -> Option<usize> {
    let written = table.take::<NonZeroUsize>("evidence", "5");
    if let Some(written) = written.as_ref().filter(|count| count.get_ref().get() > loopbot_model::Trust::MOST_PROOFS) {
        table.error(
            written.span(),
            "`evidence` is more than is kept",
            format!("The most is {}.", loopbot_model::Trust::MOST_PROOFS),
        );
    }
    table.finish();
    written.map(|count| count.into_inner().get())
}
