//! `loopbot run --dry-run`: inspects and plans for real, and prints the cards. It applies, posts and stores nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use loopbot_chat::cards::{self, RunView};
use loopbot_chat::command::as_meant;
use loopbot_engine::{RunRequest, policy};
use loopbot_model::expr::Condition;
use loopbot_model::message::{Block, Message};
use loopbot_model::{
    Account, AgentReport, Autonomy, Effect, Event, Exit, Gate, GateState, Job, JobResult, Loop, LoopState, MASK,
    Notice, OutputKind, Reason, Run, Series, Sha256, SharedState, Snapshot, Step, StepId, StepKind, Timestamp, Trend,
    Trigger, Via, Work, downstream, text,
};
use loopbot_runner::{JobControl, Runner};
use loopbot_service::Setup;
use loopbot_store::Store;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::driver::Driver;
use crate::config::ConfigFile;
use crate::signals;
use crate::terminal::{Screen, os_user};

pub struct DryRun {
    pub name: String,
    pub hosts: Option<Vec<String>>,
    pub params: Vec<(String, String)>,
}

pub async fn perform(config: Option<&Path>, json: bool, DryRun { name, hosts, params }: DryRun) -> Result<bool> {
    let file = ConfigFile::find(config)?;
    let setup = file.setup()?;
    crate::logging::start(tracing::Level::ERROR, &setup.secrets);
    let screen = if json { Screen::Stderr } else { Screen::Stdout };
    let by = policy::identify(&Account { via: Via::Cli, id: os_user() }, &file.settings)?;
    let mut snapshot = load(&file, &name)?;
    let (runs, passed_over) = sort_steps(&snapshot.manifest);
    hold_back(&mut snapshot.manifest.steps, &passed_over)?;
    // At `suggest`, each finding gets its card, and no gate lets anything through.
    snapshot.manifest.autonomy = Autonomy::Suggest;

    let scratch =
        tempfile::Builder::new().prefix("loopbot-dry-run-").tempdir().context("cannot make a scratch folder")?;
    let runner = setup.runner(scratch.path());
    runner.learn_secrets_of(&snapshot.manifest);
    let meant = |(key, value): (String, String)| {
        let pair = format!("{key}={value}");
        if runner.secrets().redact_code(&pair) != pair || value.contains(MASK) {
            bail!("the param `{key}` holds a secret, which a real run would refuse. Give it to the step in `secrets`.");
        }
        Ok((
            key.clone(),
            as_meant(&key, &value, snapshot.manifest.params.get(&key), Via::Cli).map_err(|why| anyhow!(why))?,
        ))
    };
    let params = params.into_iter().map(meant).collect::<Result<_>>()?;
    let spelt = |name: String| file.settings.spelling_of(&name).map_or(name, str::to_owned);
    let kept_to = hosts.map(|names| names.into_iter().map(spelt).collect());

    let store = open_store(&setup).await?;
    let known = what_is_known(store.as_ref(), &snapshot.manifest).await?;
    let settings = loopbot_model::Config { data_dir: scratch.path().to_owned(), ..file.settings.clone() };
    let mut driver = Driver::new(settings, known, setup.clock.now(), Sha256::of(setup.ids.draw().as_bytes()));
    let run =
        driver.begin(&snapshot.manifest, RunRequest { params, kept_to, ..RunRequest::new(Trigger::Person(by)) })?;
    screen.show(&announcement(&snapshot.manifest, &runs, &passed_over))?;

    let worked = work(&mut driver, (&runner, &snapshot), &setup, store.as_ref()).await;
    runner.close_connections(None).await;
    if snapshot.manifest.worktree.is_some() {
        runner.remove_worktree(run).await.context("cannot remove the dry run's worktree")?;
    }
    worked?;
    let (run, _) = &driver.runs[0];
    for message in results(&driver, run, &snapshot.manifest) {
        screen.text("").and_then(|()| screen.show(&message))?;
    }
    let ending = run.ending.as_ref().context("the dry run has not ended")?;
    let went_well = ending.reason.state().is_success()
        || matches!(ending.reason, Reason::SuggestOnly | Reason::NothingLeftToTry | Reason::Snoozed);
    if json {
        let plans: Vec<_> = run.gates.iter().filter_map(Gate::plan).collect();
        let findings: Vec<_> = run.open_findings().map(|each| &each.finding).collect();
        let mut all =
            json!({"ok": went_well, "runs": runs, "passes_over": passed_over, "findings": findings, "plans": plans});
        all["problem"] = json!((!went_well).then_some(&ending.detail));
        Screen::Stdout.json(&all)?;
    }
    let mut last = Message::default();
    if !went_well {
        last.title(format!("The dry run did not get to its end: {}.", ending.reason.in_words()))
            .line(&ending.detail)
            .code(&ending.tail);
    }
    let cards = text::count(run.cards().count(), "card");
    last.line(format!("The dry run made {cards}. Nothing was applied, posted or stored."));
    screen.text("").and_then(|()| screen.show(&last))?;
    Ok(went_well)
}

fn load(file: &ConfigFile, name: &str) -> Result<Snapshot> {
    let all = loopbot_manifest::find(&file.fixed.manifests).map_err(|why| anyhow!("{why}"))?;
    let Some(found) = all.iter().find(|found| found.name.as_str() == name) else {
        bail!(
            "there is no loop `{}`. {}",
            text::one_line(name, 60),
            text::suggest(name, all.iter().map(|found| &found.name))
        );
    };
    let mistakes = |problems: Vec<loopbot_manifest::Problem>| {
        anyhow!("{name} cannot run.\n{}", problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
    };
    found.load(Some(&file.settings)).map(|checked| checked.snapshot).map_err(mistakes)
}

/// Returns the tasks that a dry run really runs, and then those that it passes over.
fn sort_steps(manifest: &Loop) -> (Vec<StepId>, Vec<StepId>) {
    let steps = manifest.all_steps();
    let only_looks = |step: &Step| {
        step.as_task().is_some_and(|task| {
            matches!(task.output, Some(OutputKind::Findings | OutputKind::Plan))
                || (task.idempotent && !is_behind_a_gate(manifest, step))
        })
    };
    let tasks = steps.iter().filter(|step| step.as_task().is_some() || matches!(step.action, StepKind::Apply(_)));
    let (runs, others): (Vec<&&Step>, Vec<_>) = tasks.partition(|step| only_looks(step) && !step.edits());
    [runs, others].map(|steps| steps.into_iter().map(|step| step.id.clone()).collect()).into()
}

fn is_behind_a_gate(manifest: &Loop, step: &Step) -> bool {
    let gates = manifest.all_steps().into_iter().filter(|step| step.as_gate().is_some());
    let behind: BTreeSet<_> = gates.flat_map(|gate| downstream(manifest.siblings(&gate.id), &gate.id)).collect();
    std::iter::successors(Some(step), |step| manifest.repeat_around(&step.id)).any(|step| behind.contains(&step.id))
}

fn hold_back(steps: &mut [Step], passed_over: &[StepId]) -> Result<()> {
    for step in steps {
        match &mut step.action {
            StepKind::Repeat(repeat) => hold_back(&mut repeat.steps, passed_over)?,
            _ if passed_over.contains(&step.id) => {
                step.condition = Some(Condition::parse("false").map_err(|why| anyhow!(why))?)
            }
            _ => {}
        }
    }
    Ok(())
}

fn announcement(manifest: &Loop, runs: &[StepId], passed_over: &[StepId]) -> Message {
    let mut message = Message::default();
    message.title(format!("Dry run of {}", manifest.name));
    let listed = |steps: &[StepId]| if steps.is_empty() { "no step".to_owned() } else { text::list(steps, usize::MAX) };
    let (later, first): (Vec<_>, Vec<_>) =
        runs.iter().cloned().partition(|id| manifest.step(id).is_some_and(|step| is_behind_a_gate(manifest, step)));
    message.line(format!("It really runs: {}.", listed(&first)));
    if !later.is_empty() {
        message.line(format!("Unless a gate stops it first, it also runs: {}.", listed(&later)));
    }
    message.line(format!("It passes over: {}.", listed(passed_over)));
    for step in first.iter().filter_map(|id| manifest.step(id)) {
        let read = step.inputs();
        for other in passed_over.iter().filter(|other| read.touch(&format!("steps.{other}"))) {
            message.line(format!(
                "{} reads the result of {other}, so it may differ from a real run. If {other} changes nothing, give it `idempotent: true`.",
                step.id
            ));
        }
    }
    if runs.iter().filter_map(|id| manifest.step(id)).any(|step| step.as_agent().is_some()) {
        message.line("A step that asks a model is paid for as usual, and does not count toward the daily caps.");
    }
    message
}

/// Opens the store, if there is one, without making or migrating it.
async fn open_store(setup: &Setup) -> Result<Option<Store>> {
    let store = match &setup.database {
        Some(url) => Store::open_server_as_it_is(url.expose_secret()).await?,
        None if setup.store_file().try_exists()? => Store::open_as_it_is(&setup.store_file()).await?,
        None => return Ok(None),
    };
    if store.is_new().await? {
        return Ok(None);
    } else if store.is_behind().await? {
        bail!("the store is from an older loopbot, and a dry run does not upgrade it. Start `loopbot serve` first.");
    }
    Ok(Some(store))
}

/// Reads what a real run would start from: open findings, snoozes, the intake and the notes.
async fn what_is_known(store: Option<&Store>, manifest: &Loop) -> Result<SharedState> {
    let Some(store) = store else { return Ok(SharedState::default()) };
    let mut tx = store.read().await?;
    let mut findings = tx.findings(&manifest.name).await?;
    // A finding that has a card in chat gets one here too.
    findings.iter_mut().for_each(|open| open.claimed_by = None);
    let state = LoopState { pause: None, ..tx.loop_state(&manifest.name).await?.unwrap_or_default() };
    Ok(SharedState { findings: findings.into_iter().collect(), state, ..SharedState::default() })
}

/// Passes an agent's reports to the engine, so that the run's budget holds.
struct Reports(loopbot_model::JobId, mpsc::UnboundedSender<(Event, oneshot::Sender<bool>)>);

#[async_trait::async_trait]
impl JobControl for Reports {
    async fn report(&self, report: AgentReport) -> bool {
        let (answer, answered) = oneshot::channel();
        self.1.send((Event::Reported { job: self.0, report }, answer)).is_ok() && answered.await.unwrap_or(false)
    }
}

/// Runs the jobs that the engine asks for, until the run has ended.
async fn work(
    driver: &mut Driver,
    (runner, snapshot): (&Runner, &Snapshot),
    setup: &Setup,
    store: Option<&Store>,
) -> Result<()> {
    let run = driver.runs[0].0.id;
    let mut signals = signals::listen()?;
    let (reports, mut reported) = mpsc::unbounded_channel();
    let cancel = CancellationToken::new();
    let mut running = FuturesUnordered::new();
    driver.send(run, Event::Wake)?;
    while driver.runs[0].0.ended_at.is_none() {
        while running.len() < driver.config.most_steps()
            && let Some(job) = driver.jobs.pop_front()
        {
            let job = with_trends(job, store, driver.now).await?;
            let control = Arc::new(Reports(job.id, reports.clone()));
            let is_final = snapshot.manifest.step(&job.step).is_some_and(|step| step.is_final);
            let cancel = if is_final { CancellationToken::new() } else { cancel.clone() };
            running.push(async move {
                let refusal = |why: &str| JobResult::silent(Exit::NotStarted(why.into()));
                let result = match &job.work {
                    Work::Command(_) => refusal("a dry run applies nothing"),
                    _ if job.queue.is_some() => refusal("a dry run does not use workers"),
                    _ => runner.run(&job, snapshot, control, cancel).await,
                };
                Event::Finished { job: job.id, result }
            });
        }
        let wait = driver.next_timer().map(|(at, _)| loopbot_model::time::between(setup.clock.now(), at));
        let (event, answer) = tokio::select! {
            Some(finished) = running.next() => (finished, None),
            Some((report, answer)) = reported.recv() => (report, Some(answer)),
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => (Event::Wake, None),
            _ = signals.recv() => {
                cancel.cancel();
                reported.close();
                while running.next().await.is_some() {}
                bail!("the dry run was interrupted. Nothing was applied, posted or stored.");
            }
        };
        driver.now = setup.clock.now();
        let receipt = driver.send(run, event)?;
        answer.map(|answer| answer.send(receipt == loopbot_model::Receipt::GoOn));
        if driver.runs[0].0.ending.is_some() {
            cancel.cancel();
        }
    }
    Ok(())
}

/// Gives a built-in inspection its host's recent measurements, as the service does.
async fn with_trends(mut job: Job, store: Option<&Store>, now: Timestamp) -> Result<Job> {
    if let (Work::Step(step), Some(store)) = (&mut job.work, store)
        && let Some(input) = &mut step.builtin_input
    {
        let series: Vec<Series> = store.read().await?.series(&input.host, now - Trend::REACH).await?;
        input.trends = series.into_iter().map(|each| Trend::of(each, now)).collect();
    }
    Ok(job)
}

/// The findings, and then each card and notice in order.
fn results(Driver { posts, config, .. }: &Driver, run: &Run, manifest: &Loop) -> Vec<Message> {
    let view = RunView { run, manifest, config };
    let mut shown = BTreeSet::new();
    let message = |(_, effect): &(usize, Effect)| match effect {
        Effect::ShowCard(id) if shown.insert(id.clone()) => {
            // Nobody can decide this card, so it shows no state, id or expiry.
            let mut card = cards::card(view, &Gate { state: GateState::Rejected, ..run.gate(id)?.clone() });
            card.blocks.truncate(card.blocks.iter().rposition(|block| matches!(block, Block::Note(_)))?);
            Some(card)
        }
        Effect::Tell(notice) if !matches!(notice, Notice::Changes { .. }) => Some(cards::notice(view, notice)),
        _ => None,
    };
    let mut found = Message::default();
    if manifest.has_findings() {
        found.title(format!("{} open", text::count(run.open_findings().count(), "finding")));
        run.open_findings().for_each(|each| _ = found.line(each.finding.headline()));
    }
    Some(found).filter(|found| !found.blocks.is_empty()).into_iter().chain(posts.iter().filter_map(message)).collect()
}
