//! The language of a manifest: every key, declared once.
//!
//! To add a key, declare it here, use it in `build`, and regenerate the JSON Schema.

use chrono_tz::Tz;
use loopbot_model::expr::{Condition, Template};
use loopbot_model::{
    Access, Autonomy, Builtin, OutputKind, Overlap, PageAfter, ParamKind, Risk, Schedule, Typed, WaveSize,
};

use crate::read::{Shape, mapping};
use crate::values::{
    AnyNumber, Brake, Chain, Count, Delay, Dollars, Each, Fallback, IntakeOrNone, Items, List, Map, Names, Number,
    OneOrMore, OrOptOut, Pattern, SchemaSource, Version, Wait,
};

const ANY: u32 = u32::MAX;

mapping! {
    /// A loop for loopbot.
    Manifest, "a manifest" {
        /// The version of the manifest language.
        version: Version = "1",
        /// What people type after `run`: lower-case letters, digits, `-` and `_`. The same as its file or folder.
        name: String = "host-health",
        /// What is true when the loop has done its job.
        objective: String = "No disk is over 90% full.",
        /// How far the loop may go. The default is `suggest`. Beyond `draft`, it takes `promote` too.
        autonomy: Autonomy,
        /// The whole commands that a promoted loop may run unasked. `*` stands for part of one word.
        allow: List<Pattern>,
        /// Cron: 5 fields, or 6 with seconds first.
        schedule: Schedule,
        /// How late a scheduled run may still start, as after downtime. The default is 1h.
        grace: Wait,
        /// Lets `POST /hooks/NAME` start the loop.
        webhook: Webhook,
        /// How a triggered loop avoids redoing old work. Findings imply one; `none` says that it needs none.
        intake: IntakeOrNone,
        /// When to pause the loop, across runs.
        stop: Stop,
        /// How long a step or command may print nothing before that is escalated. The default is 10m.
        stall_after: Wait,
        /// An IANA time zone, such as `Europe/Berlin`. The default is the config's.
        timezone: Tz,
        /// Whether a run may start while another is active. The default is `skip`.
        overlap: Overlap,
        /// Hosts or groups from the config: the only ones that the loop's steps and plans may touch.
        hosts: Names,
        /// What `run LOOP key=value` may set.
        params: Map<Param>,
        /// Environment variables for every `run` and `script` step. Each value is a template.
        env: Map<Template>,
        /// What one run may use.
        budget: Budget,
        /// When to end a repeat that is going nowhere.
        brakes: Brakes,
        /// The channel that the loop posts to. The default is the config's.
        channel: String,
        /// The channel that hears of trouble, or a chain of hops. The default is the config's.
        escalate_to: Chain,
        /// How long a high finding may go unanswered before it climbs the chain, or `never`. The default is the config's.
        page_after: PageAfter,
        /// The people or roles who decide the loop's gates. The default is the config's.
        approvers: Names,
        /// The Sentry DSN that its failures go to, or `""` for none. The default is the config's.
        sentry_dsn: OrOptOut,
        /// The LangSmith project that its traces go to, or `""` for none. The default is the config's.
        langsmith_project: OrOptOut,
        /// A task queue, whose workers run its steps instead of the bot. A host's own queue comes first.
        queue: String,
        /// Where steps on the bot's machine run, relative to the manifest. The default is the run's own folder.
        working_dir: String,
        /// Gives each run its own git worktree, in which its steps work.
        worktree: Worktree,
        /// What the loop does. Each step waits for the one before, unless it has `needs`.
        steps: List<Step>,
    }

    /// Lets `POST /hooks/NAME` start the loop.
    Webhook, "`webhook`" {
        /// The environment variable that holds its bearer token.
        token_env: String = "HOOK_TOKEN",
        /// Whether bodies are Alertmanager's or Grafana's, and their alerts become findings. The default is false.
        findings: bool,
        /// How long an alert stays open after its sender last repeated it. The default is 26h.
        expire_after: Wait,
        /// How long an alert may go on firing after its fix has passed, before that is a failure. The default is 15m.
        resolve_within: Wait,
    }

    /// Names the step that lists the loop's work, as JSON.
    Intake, "`intake`" {
        /// This step gets `LOOP_WATERMARK`, and prints the `items` after it and a new `watermark`.
        watermark: String,
        /// This step prints all `items`, and those that have been handled are taken out.
        keys: String,
        /// With `keys`, the most items for one run.
        limit: Count<1, ANY>,
    }

    /// Each rule pauses the loop. They count triggered runs.
    Stop, "`stop`" {
        /// After this many runs.
        runs: Count<1, ANY>,
        /// When too many of the latest runs have ended in trouble.
        error_rate: ErrorRate,
        /// After this many runs in a row with nothing to do or say.
        quiet_runs: Count<1, ANY>,
    }

    /// When too many of the latest runs have ended in trouble.
    ErrorRate, "`error_rate`" {
        /// This share, or more.
        percent: Count<1, 100> = "50",
        /// Of this many runs.
        over: Count<1, 1000> = "10",
    }

    /// One of `channel`, `person` and `webhook`.
    Hop, "a hop" {
        /// A channel from the config.
        channel: String,
        /// A person from the config, who is told directly.
        person: String,
        /// A role from the config. Whoever has it at the time, as by its rota, is told directly.
        role: String,
        /// A pager from the config.
        pager: String,
        /// An address that gets a POST.
        webhook: String,
        /// From when the trouble is raised, if nobody has acknowledged it. The default is at once.
        after: Delay,
    }

    /// A value that a run, a form or a command can be given.
    Param, "a param" {
        /// The kind of value.
        kind: ParamKind as "type" = "string",
        /// Its value when nobody gives one.
        default: serde_json::Value,
        /// Whether it must be given. The default is true if it has no `default`.
        required: bool,
        /// What it is for.
        description: String,
        /// The only values allowed.
        choices: List<serde_json::Value> as "enum",
        /// The least number allowed.
        minimum: Number,
        /// The greatest number allowed.
        maximum: Number,
        /// The fewest characters allowed.
        min_length: Count<0, ANY>,
        /// The most characters allowed.
        max_length: Count<0, ANY>,
        /// A regular expression that must be found in it.
        pattern: String,
        /// For a loop's param, what people may type: `false` for nothing, or a regular expression. The default is true.
        typed: Typed,
    }

    /// What one run may use.
    Budget, "a budget" {
        /// Rounds of its repeats. The default is 50.
        rounds: Count<1, ANY>,
        /// Model tokens. The default is 1000000.
        tokens: Count<1, ANY>,
        /// Model spend, in US dollars. The default is 5.
        spend_usd: Dollars,
        /// Model tokens, for all of the loop's runs in a day. The default is four times `tokens`.
        daily_tokens: Count<1, ANY>,
        /// Model spend, for all of the loop's runs in a day. The default is four times `spend_usd`.
        daily_spend_usd: Dollars,
        /// Time, not counting waits for people. The default is 20m.
        wall_clock: Wait,
    }

    /// When to end a repeat that is going nowhere.
    Brakes, "`brakes`" {
        /// After this many rounds in a row with the same outputs, or `off`. The default is 3.
        repetition: Brake,
        /// After this many rounds in a row that change nothing, or `off`. The default is 3.
        idle: Brake,
    }

    /// Gives each run its own git worktree.
    Worktree, "`worktree`" {
        /// A repository on the bot's machine, relative to the manifest.
        repo: String = "/srv/app",
        /// The branch, tag or commit to start from. The default is `HEAD`.
        start: String as "ref",
        /// The folders, files or globs that a change may touch. The default is all.
        paths: OneOrMore<String>,
        /// How many files a change may touch. The default is 8.
        max_files: Count<1, 1000>,
        /// A remote of that repository, to push an approved branch to. The default is none.
        push: String,
    }

    /// A step has one of `run`, `script`, `builtin`, `agent`, `plan`, `gate`, `apply` and `repeat`.
    Step, "a step" {
        /// Letters, digits, `_` and `-`. Unique in the whole loop.
        id: String = "inspect",
        /// Shell text. It is never a template: values arrive through `env`.
        run: String,
        /// A script in the loop's folder.
        script: String,
        /// A step whose code is part of loopbot. It runs on a host.
        builtin: Builtin,
        /// Asks a model, which may look and propose.
        agent: Agent,
        /// A plan for a gate. Of a list of plans, the first whose `if` holds is taken.
        plan: OneOrMore<Plan>,
        /// Waits for people to decide.
        gate: Gate,
        /// The id of a gate in the same list of steps. Runs the plan that was approved there.
        apply: String,
        /// Runs its steps in rounds until a goal holds.
        repeat: Repeat,
        /// An expression. The step is skipped if it is false.
        condition: Condition as "if",
        /// Steps of the same list to wait for. The default is the step before; `[]` starts at once.
        needs: Names,
        /// Environment variables, on top of the loop's. Each value is a template.
        env: Map<Template>,
        /// Variables that it gets from the bot's own environment, as `NAME` or `NAME_FILE`. Their values are masked.
        secrets: Names,
        /// Does the step once for each `item`: a list, an expression that gives one, or a mapping with `items`.
        for_each: Each,
        /// How long the step may take. For an agent, each answer (5m by default); for an `apply`, each command (10m).
        timeout: Wait,
        /// Tries again after a failure.
        retry: Retry,
        /// Whether the run goes on if this step fails: true, or an expression. The default is false.
        allow_failure: Condition,
        /// Whether it runs once the run's ending is decided, whatever that is. The default is false.
        finally: bool,
        /// Whether it may run again after a crash. The default is true for agents, findings and plans.
        idempotent: bool,
        /// Keeps stdout in this file, in the run's folder.
        artifact: String,
        /// Whether to send stdout, or what an `apply`'s commands print, to the loop's channel. The default is false.
        post: bool,
        /// Whether stdout replaces the loop's notes for its next run, `memory`. The default is false.
        memory: bool,
        /// What to read stdout as.
        output: OutputKind,
        /// The names that it writes to the file `$LOOP_OUTPUT`, as lines of `NAME=VALUE`. They are its `output`.
        outputs: Names,
        /// A JSON Schema that the output must meet: inline, or a JSON or YAML file in the loop's folder.
        schema: SchemaSource,
        /// Names the inspection that the findings belong to. Needed once a loop has two different ones.
        source: String,
        /// Whether to run on each of the loop's hosts. The default is false: on the bot's machine.
        each_host: bool,
        /// For an `apply`, how many hosts each wave has, as numbers or percentages. The last repeats. The default is [1, 25%].
        waves: OneOrMore<WaveSize>,
        /// For an `apply`, how long to wait after a wave, before `verify` runs again on it. The default is no second check.
        soak: Wait,
        /// For an `apply`, how many hosts may fail before no further host starts. The default is 0.
        max_failures: Count<0, ANY>,
        /// The one host to run on. A template.
        host: Template,
    }

    /// The exact commands of a fix. It needs `title`, `risk` and `commands`, or else `no_plan`.
    Plan, "a plan" {
        /// An expression. In a list, the next plan is tried if it is false. It can read `host`.
        condition: Condition as "if",
        /// Why there is nothing to offer. A template.
        no_plan: Template,
        /// What the plan does, in a few words. A template.
        title: Template,
        /// High risk takes a confirmation, and only low risk may ever run unasked.
        risk: Risk,
        /// Why this is the right fix. A template.
        why: Template,
        /// Environment variables for its commands and checks, which the card shows. Each value is a template.
        env: Map<Template>,
        /// A command that must pass first. If it fails, the plan is out of date and nothing runs.
        precheck: Template,
        /// What the precheck makes sure of. It completes "Only if: ...".
        precheck_in_words: Template,
        /// What to run, in order. Each `{{ value }}` becomes exactly one shell word, so put no quotes around it.
        commands: OneOrMore<Template>,
        /// A command that passes if the fix has worked.
        verify: Template,
        /// What `verify` measures. It completes "Passes if: ...".
        verify_in_words: Template,
        /// Commands that undo the plan. They are offered if it fails.
        rollback: OneOrMore<Template>,
        /// Each thing that is lost for good if it runs. `[]` says that nothing is.
        loses: AnyNumber<Template>,
        /// Whether the last command may reboot the host. The default is false.
        reboot: bool,
    }

    /// Does a step once for each `item`.
    ForEach, "`for_each`" {
        /// A list, or an expression that gives one.
        items: Items = "steps.list.output",
        /// How many may run at once. The default is 4.
        at_once: Count<1, 100>,
    }

    /// Asks a model, which may look and propose.
    Agent, "an agent" {
        /// What to ask. A template, whose values arrive in blocks that mark them as data.
        prompt: Template,
        /// The same, from a file in the loop's folder.
        prompt_file: String,
        /// Files of project knowledge, in the loop's folder.
        skills: Names,
        /// An agent from the config, or a name from `fallback`. A template over `params`. The default is `default`.
        first: Template as "use",
        /// Who to ask next, in order: agents, or scripts.
        fallback: OneOrMore<Fallback>,
        /// How often each agent may answer, if its answers are sent back. The default is 3.
        tries: Count<1, 20>,
        /// Shell text that gets the answer on stdin. If it fails, its output goes back to the model.
        check: String,
        /// Has an agent with a fresh context judge each answer.
        review: Review,
        /// What it may do in the loop's `worktree`. The default is `read`.
        access: Access,
        /// The built-in tools that it may use on the loop's hosts. The default is all; `[]` is none.
        tools: Names,
        /// The files and folders that it may list and read: on the hosts or, with none, the bot's machine. The default is none.
        paths: Names,
        /// More tools, by name. Each runs without approval, so it must change nothing.
        commands: Map<Command>,
    }

    /// A script that answers in an agent's place. It runs where its step says, with the step's `env`.
    Script, "a script in `fallback`" {
        /// What cards and `use` call it. The default is its file.
        name: String,
        /// Shell text.
        run: String,
        /// A script in the loop's folder.
        script: String,
        /// Code that is part of loopbot.
        builtin: Builtin,
    }

    /// Has an agent with a fresh context judge each answer.
    Review, "a review" {
        /// What an answer must meet, in plain words.
        rules: OneOrMore<String> = "[No command deletes data.]",
        /// An agent from the config. The default is `default`.
        agent: String as "use",
        /// Whether an answer that does not pass is stopped. If not, its card says so. The default is true.
        blocking: bool,
    }

    /// A fixed command that an agent may call.
    Command, "a command" {
        /// Tells the model what it is for.
        description: String = "Shows the mail queue.",
        /// Shell text. It is never a template: each argument arrives as a variable of its name.
        run: String = "mailq",
        /// What the model may choose.
        args: Map<Param>,
    }

    /// Tries again after a failure.
    Retry, "`retry`" {
        /// Tries after the first.
        limit: Count<0, 100> = "2",
        /// The pause between tries. The default is none.
        delay: Delay,
        /// Each pause is this many times the one before. The default is 1.
        backoff: Number,
        /// The longest pause.
        max_delay: Wait,
        /// The only exit codes that are tried again. The default is any failure.
        exit_codes: OneOrMore<Count<1, 255>>,
    }

    /// Waits for people to decide on a plan, a prompt, or both.
    Gate, "a gate" {
        /// The id of an earlier step with `output: plan`, or with `access: write`.
        plan: String,
        /// What to ask. A template.
        prompt: Template,
        /// Files in the run's folder, which are frozen and shown on the card.
        artifacts: Names,
        /// What an approver fills in, by name. The answers are the gate's `output`.
        form: Map<Param>,
        /// The people or roles who decide. The default is the loop's, and then the config's.
        approvers: Names,
        /// Whether later steps go on when its `if` is false or there is no plan. The default is false: they are skipped.
        optional: bool,
        /// How many people must approve. The default is 1.
        quorum: Count<1, ANY>,
        /// Whether whoever started the run may approve. The default is true.
        self_approval: bool,
        /// How long to wait for a decision. The default is 24h.
        expires: Wait,
        /// The time between reminders, of which there are three at most. The default is half of `expires`, up to 4h.
        remind: Wait,
        /// How old an approval may be when its plan starts; an older one is asked for again. The default is 15m.
        start_within: Wait,
        /// The step that Push back rewinds to. The default is the plan's.
        push_back: String,
        /// How often people may push back. The default is 5.
        max_push_backs: Count<0, 100>,
        /// At autonomy `apply`, how long people have to say no. The default is 5m.
        veto_window: Wait,
        /// The name of a window in the config. It can be approved at any time, and starts only while that window is open.
        window: String,
    }

    /// Runs its steps in rounds until a goal holds.
    Repeat, "a repeat" {
        /// The goal: an expression, checked after each round, and before the first unless it names one of these steps.
        until: Condition = "findings.open | length == 0",
        /// One round.
        steps: List<Step> = "[{ id: hello, run: echo hello }]",
        /// A cap for this repeat. The loop's `budget.rounds` applies too.
        max_rounds: Count<1, ANY>,
    }
}

/// The mappings to search when a key is valid but is written in the wrong place.
pub(crate) const SHAPES: &[Shape] = &[
    Step::SHAPE,
    Gate::SHAPE,
    Agent::SHAPE,
    Plan::SHAPE,
    Repeat::SHAPE,
    Manifest::SHAPE,
    Budget::SHAPE,
    Brakes::SHAPE,
    Retry::SHAPE,
    Param::SHAPE,
    Webhook::SHAPE,
    Stop::SHAPE,
    Worktree::SHAPE,
];

/// The names that other tools use for our keys. A spelling check would never suggest these.
pub(crate) const OTHER_TOOLS: &[(&[&str], &str)] = &[
    (&["name"], "id"),
    (&["command", "cmd", "shell"], "run"),
    (&["command", "cmd", "run"], "commands"),
    (&["depends", "depends_on", "dependsOn", "after", "requires"], "needs"),
    (&["when", "condition"], "if"),
    (&["retries"], "retry"),
    (&["attempts", "count", "max"], "limit"),
    (&["continue-on-error", "continue_on_error", "ignore_errors"], "allow_failure"),
    (&["environment", "variables"], "env"),
    (&["description", "goal"], "objective"),
    (&["cron"], "schedule"),
    (&["parameters", "inputs"], "params"),
    (&["tasks", "jobs"], "steps"),
    (&["choices", "options"], "enum"),
    (&["message", "question"], "prompt"),
    (&["timeout"], "expires"),
    (&["max_iterations"], "max_rounds"),
    (&["loop", "with_items", "foreach", "parallel"], "for_each"),
    (&["limit", "max_parallel", "max_concurrent", "concurrency"], "at_once"),
    (&["model", "provider"], "use"),
    (&["max_tries", "attempts", "retries"], "tries"),
    (&["branch"], "ref"),
];
