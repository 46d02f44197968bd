//! A loop's contract: twelve questions, each answered from its manifest and the current config.

use std::collections::BTreeSet;

use crate::config::is_named;
use crate::{
    AgentStep, Autonomy, Cap, Config, Fallback, Hop, Intake, Loop, Step, StepKind, Target, dollars, text, time,
    tokens_in_words,
};

impl Loop {
    /// Returns each field's name and answer. With no config, answers that depend on it are given in general terms.
    pub fn contract(&self, config: Option<&Config>) -> [(&'static str, String); 12] {
        let verification = self.verification();
        [
            ("objective", text::one_line(&self.objective, 300)),
            ("trigger", self.trigger()),
            ("intake", self.intake_in_words()),
            ("workspace", self.workspace()),
            ("context", self.context()),
            ("delegation", self.delegation(config)),
            ("verification", format!("{}: {}", verification.level, text::one_line(&verification.by, 200))),
            ("state", self.state()),
            ("budget", self.budget_in_words()),
            ("escalation", self.escalation(config)),
            ("exit", self.exit()),
            ("next action", self.next_action(config)),
        ]
    }

    pub fn contract_as_json(&self, config: Option<&Config>) -> serde_json::Value {
        self.contract(config).into_iter().map(|(field, answer)| (field.replace(' ', "_"), answer)).collect()
    }

    fn trigger(&self) -> String {
        let schedule = self.schedule.as_ref().map(|schedule| format!("{} ({schedule})", schedule.in_words()));
        let webhook = self.webhook.as_ref().map(|_| format!("POST /hooks/{}", self.name));
        joined([schedule, webhook], "a person runs it")
    }

    fn intake_in_words(&self) -> String {
        let own = self.intake.as_ref().map(|intake| match intake {
            Intake::Watermark { step } => format!("what step {step} lists after its watermark"),
            Intake::Keys { step, .. } => format!("what step {step} lists and no run has handled"),
        });
        joined([own, self.has_findings().then(|| "its open findings".into())], "none: each run starts afresh")
    }

    fn workspace(&self) -> String {
        let folder = match (&self.worktree, &self.working_dir) {
            (Some(tree), _) => format!("its own worktree of {} at {}", tree.repo.display(), tree.start),
            (None, Some(dir)) => dir.display().to_string(),
            (None, None) => "the run's own folder".into(),
        };
        joined([(!self.hosts.is_empty()).then(|| format!("hosts {}", text::list(&self.hosts, 8))), Some(folder)], "")
    }

    fn agents(&self) -> impl Iterator<Item = &AgentStep> {
        self.all_steps().into_iter().filter_map(Step::as_agent)
    }

    fn context(&self) -> String {
        let listed =
            |what: &str, names: BTreeSet<&str>| (!names.is_empty()).then(|| format!("{what} {}", text::list(names, 5)));
        let tools = || self.agents().map(|agent| &agent.tools);
        let has_host_tools = !self.hosts.is_empty() && tools().any(|tools| !tools.built_in.is_empty());
        let parts = [
            (!self.params.is_empty()).then(|| text::count(self.params.len(), "param")),
            listed("skills", self.agents().flat_map(|agent| &agent.skills).map(|skill| skill.file.as_str()).collect()),
            has_host_tools.then(|| "agents have read-only tools".into()),
            listed("they may read", tools().flat_map(|tools| &tools.paths).map(String::as_str).collect()),
            listed("they may call", tools().flat_map(|tools| tools.commands.keys()).map(String::as_str).collect()),
        ];
        joined(parts, "its manifest alone")
    }

    fn delegation(&self, config: Option<&Config>) -> String {
        let who = |one: &Fallback| match (one, config.and_then(|known| known.agents.get(one.name()))) {
            (Fallback::Script { name, .. }, _) => format!("script {name}"),
            (Fallback::Agent(_), Some(agent)) => crate::Author::from(agent).to_string(),
            (Fallback::Agent(name), None) => format!("agent {name}"),
        };
        let of_step = |step: &Step| {
            let agent = step.as_agent()?;
            let line = self.default_fallback_order(agent).iter().map(who).collect::<Vec<_>>().join(", then ");
            let chosen_by = text::list(agent.first.references().0, 3);
            let unless = if chosen_by.is_empty() { chosen_by } else { format!(", unless {chosen_by} picks another") };
            let review = agent
                .review
                .as_ref()
                .map(|review| format!(", reviewed by {}", who(&Fallback::Agent(review.agent.clone()))));
            Some(format!("{}: {line}{unless}{}", step.id, review.unwrap_or_default()))
        };
        joined(self.all_steps().into_iter().map(of_step), "none: no model takes part")
    }

    /// Who a step asks when the params are the defaults.
    pub fn default_fallback_order(&self, agent: &AgentStep) -> Vec<Fallback> {
        let defaults = self.params.iter().filter_map(|(name, param)| Some((name.clone(), param.default.clone()?)));
        let scope = crate::expr::Scope::new(&serde_json::json!({"params": defaults.collect::<crate::Params>()}));
        agent.line(agent.first.render(&scope).unwrap_or_else(|_| agent.first.source().to_owned()).trim())
    }

    fn state(&self) -> String {
        let kept = [
            Some("runs and decisions"),
            self.has_findings().then_some("findings"),
            self.intake.as_ref().map(|_| "what it has handled"),
            self.keeps_notes().then_some("its notes"),
        ];
        format!("{}, in the store", text::list(kept.into_iter().flatten(), 4))
    }

    fn budget_in_words(&self) -> String {
        let budget = self.budget;
        let cap = |cap: Cap| format!("{} and {}", tokens_in_words(cap.tokens), dollars(cap.spend_usd));
        let run = format!("{}, {}", text::count(budget.rounds as usize, "round"), time::in_words(budget.wall_clock));
        match self.has_agents() {
            true => format!("a run: {run}, {}; a day: {}", cap(budget.models), cap(budget.daily)),
            false => format!("a run: {run}"),
        }
    }

    fn escalation(&self, config: Option<&Config>) -> String {
        let hop = |Hop { to, after }: &Hop| {
            let to = match to {
                Target::Channel(name) => format!("channel {name}"),
                Target::Person(name) => name.to_string(),
                Target::Role(name) => format!("the role {name}"),
                Target::Pager(name) => format!("the pager {name}"),
                Target::Webhook(url) => format!("a webhook at {}", url.host_str().unwrap_or_default()),
            };
            if after.is_zero() { to } else { format!("{to} after {}", time::in_words(*after)) }
        };
        let chain = self.escalate_to.as_ref().or(config.and_then(|known| known.defaults.escalate_to.as_ref()));
        match (chain, config.map(|known| known.channel_of(self))) {
            (Some(chain), _) => chain.iter().map(hop).collect::<Vec<_>>().join(", then "),
            (None, Some(Some(channel))) => format!("channel {channel}"),
            (None, Some(None)) => "the log and `loopbot status`, as there is no channel".into(),
            (None, None) => "as the config's defaults say".into(),
        }
    }

    fn exit(&self) -> String {
        let repeats = self.all_steps().iter().any(|step| !step.body().is_empty());
        let brakes = [("repetition", self.brakes.repetition), ("idleness", self.brakes.idle)];
        let brakes = brakes.into_iter().filter(|(_, rounds)| repeats && rounds.is_some()).map(|(name, _)| name);
        let early = text::list(["a failure", "its budget"].into_iter().chain(brakes), 4);
        let pauses = if self.stop == crate::StopRules::default() { "" } else { "; its stop rules pause the loop" };
        format!("{}; early on {early}{pauses}", if repeats { "when its goal holds" } else { "after its last step" })
    }

    /// A user group is shown by its id, because its members change and `check` does not know them.
    fn approvers_in_words(&self, config: &Config) -> String {
        let names = config.loop_approver_names(self);
        let groups = config.groups_in(&names).into_iter().map(|group| format!("the user group {group}"));
        let people = config.people.iter().filter(|(name, person)| is_named(name.as_str(), &person.roles, &names));
        text::list(groups.chain(people.map(|(name, _)| name.to_string())), 5)
    }

    fn next_action(&self, config: Option<&Config>) -> String {
        let steps = self.all_steps();
        let approvers = config.map_or_else(|| "its approvers".into(), |known| self.approvers_in_words(known));
        let applies = steps.iter().any(|step| matches!(step.action, StepKind::Apply(_)));
        let gate = steps.iter().any(|step| step.as_gate().is_some()).then(|| match self.autonomy {
            Autonomy::Suggest => "suggests, and applies nothing".into(),
            _ if !applies => format!("asks {approvers}"),
            Autonomy::Draft => format!("asks {approvers}, then applies"),
            level => format!("asks {approvers}, then applies; an admin may promote it as far as {level}"),
        });
        let posts = self.has_findings() || steps.iter().filter_map(|step| step.as_task()).any(|task| task.post);
        joined([posts.then(|| "posts what it finds".into()), gate], "records how the run ended")
    }
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, if_none: &str) -> String {
    let all = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    if all.is_empty() { if_none.to_owned() } else { all }
}
