//! The answer to `help`, and the words with which the command line and Telegram's menu describe each verb.

use loopbot_engine::policy::{self, Who};
use loopbot_model::Verb;
use loopbot_model::message::{Message, Span};

const LOOK: &str = "See how things stand";
const DECIDE: &str = "Decide";
const STEER: &str = "Start, stop and silence";
const MANAGE: &str = "Manage loops";

const GATE: &str = "GATE is the short id in a card's small print.";
const RUN: &str = "RUN is a run's id, a name such as `host-health #12`, or a loop's name for its newest run.";

struct Entry {
    group: &'static str,
    arguments: &'static str,
    /// The arguments of an example.
    example: &'static str,
    summary: &'static str,
    details: &'static str,
}

#[rustfmt::skip]
fn entry(verb: Verb) -> Entry {
    let (group, arguments, example, summary, details) = match verb {
        Verb::Status => (LOOK, "[LOOP|HOST]", "", "Show what is running, waiting or in trouble",
            "It says who is on call. With a loop's name, it also shows what that loop does, and its params."),
        Verb::Pending => (LOOK, "", "", "List the cards that wait for a decision", "The oldest comes first."),
        Verb::Findings => (LOOK, "[LOOP|HOST]", "", "List the open findings, worst first",
            "Each has an id that `why`, `ack` and `snooze` take."),
        Verb::Why => (LOOK, "GATE|FINDING", "k3f9x", "Show the evidence behind a card or a finding",
            "It says since when, what was tried before, and what else changed on that host."),
        Verb::Hosts => (LOOK, "", "", "List the hosts, worst first", "Each line has the worst finding, and the last check."),
        Verb::Host => (LOOK, "NAME", "web1", "Show a host's findings, measurements and fixes", "In a chat, a chart follows."),
        Verb::Timeline => (LOOK, "[HOST|LOOP] [since TIME]", "web1 since 8h", "Show what was found, decided and run, in order",
            "TIME is such as `8h`, `22:00` or `2026-03-02`. With none, it goes back 24 hours."),
        Verb::Ask => (DECIDE, "QUESTION", "why is web1 slow?", "Ask the agent",
            "You can also mention the bot under one of its messages in Slack, or reply to one in Telegram. \
             The agent can only look. A fix that it proposes comes as a card."),
        Verb::Digest => (LOOK, "", "", "Show everything that needs a person", "The bot also posts this each morning."),
        Verb::Health => (LOOK, "[LOOP]", "", "Show whether the bot works, and when each loop runs",
            "It includes missed runs, failures and snoozes."),
        Verb::List => (LOOK, "", "", "List the loops", "A loop whose manifest has a mistake says so here."),
        Verb::Runs => (LOOK, "[LOOP|HOST]", "host-health", "List recent runs", "The newest comes first."),
        Verb::Show => (LOOK, "RUN", "host-health", "Show a run's steps, plans and decisions",
            "The start of a run's id is enough."),
        Verb::Logs => (LOOK, "RUN", "host-health", "Show what a run's steps and commands printed",
            "A chat shows the end of the last few, and a terminal shows them all."),
        Verb::Cost => (LOOK, "[LOOP]", "", "Show what models have used", "It covers today and the last 30 days."),
        Verb::Approve => (DECIDE, "GATE [confirm] [key=value ...]", "k3f9x", "Approve a card",
            "Its commands then run once. A high-risk plan needs `confirm`, and `key=value` answers a card's questions."),
        Verb::Reject => (DECIDE, "GATE [why]", "k3f9x not during the sale", "Reject a card", "Nothing on the card runs."),
        Verb::PushBack => (DECIDE, "GATE NOTES", "k3f9x keep the logs", "Ask for another plan",
            "The loop plans again with your notes, and posts a new card."),
        Verb::Ack => (DECIDE, "ID|all", "p7w2m", "Acknowledge an escalation or a finding",
            "Nobody else is woken for it. If it has locked a host, that host is unlocked, so check the host first. \
             `all` unlocks no host."),
        Verb::Run => (STEER, "LOOP [on HOSTS] [key=value ...]", "host-health", "Start a loop",
            "`on web1,db` keeps it to those hosts and groups. `key=value` sets a param for this run only. `status LOOP` lists a loop's params."),
        Verb::Stop => (STEER, "RUN", "host-health", "End a run",
            "A command that is in progress finishes first, and no other starts."),
        Verb::Extend => (STEER, "RUN", "host-health", "Give a run that is out of budget the same again",
            "It inspects afresh, and asks again before it changes anything."),
        Verb::Snooze => (STEER, "WHAT [TIME|off] [why]", "web1 2h kernel upgrade", "Silence a finding, a host, a group or a loop",
            "The loop goes on inspecting, but posts and plans nothing for it. With no time, a snooze lasts 24 hours."),
        Verb::Pause => (STEER, "LOOP|all [TIME] [why]", "all 2h", "Hold back scheduled runs and approved commands",
            "Cards stay open, and webhooks' events wait, until the time is up or someone resumes the loop."),
        Verb::Resume => (STEER, "LOOP|all", "all", "End a pause",
            "A plan that was approved too long ago is asked about again."),
        Verb::Freeze => (STEER, "WHAT TIME|off [why]", "web 3d sale", "Hold back approved commands for a time",
            "WHAT is `all`, a loop, a group or a host. Inspections, cards and escalations go on. \
             Only an approver can end a freeze early, with `off`."),
        Verb::Promote => (MANAGE, "LOOP", "host-health", "Let a loop apply some fixes by itself",
            "It takes a record of fixes that worked, and covers only the commands that the manifest lists under `allow`."),
        Verb::Demote => (MANAGE, "LOOP", "host-health", "Make every plan wait for approval again",
            "The loop must earn a new promotion from the start."),
        Verb::Retire => (MANAGE, "LOOP", "old-backup", "Say that a loop is meant to stop running",
            "Otherwise, the bot escalates a loop whose manifest or schedule has gone."),
        Verb::Help => (MANAGE, "[VERB]", "snooze", "Explain a command", "With no verb, it lists them all."),
    };
    Entry { group, arguments, example, summary, details }
}

pub fn usage(verb: Verb) -> String {
    format!("{verb} {}", entry(verb).arguments).trim_end().to_owned()
}

pub fn summary(verb: Verb) -> &'static str {
    entry(verb).summary
}

fn example(verb: Verb) -> String {
    format!("{verb} {}", entry(verb).example).trim_end().to_owned()
}

pub fn help(about: Option<Verb>) -> Message {
    let mut message = Message::default();
    let Some(verb) = about else {
        message
            .title("loopbot")
            .prose("Type `/loop` and a command, as in these examples. `help snooze` explains that one.");
        for group in [LOOK, DECIDE, STEER, MANAGE] {
            message.gap().title(group);
            for &verb in Verb::ALL.iter().filter(|verb| entry(**verb).group == group && **verb != Verb::Help) {
                message.spans([Span::code(example(verb)), Span::plain(format!(" {}", summary(verb)))]);
            }
        }
        return message;
    };
    message.spans([Span::code(usage(verb))]).line(format!("{}.", summary(verb)));
    message.blocks.extend(details(verb, "/loop").blocks);
    message
}

/// `program` is what people type before the verb.
pub fn details(verb: Verb, program: &str) -> Message {
    let Entry { arguments, details, .. } = entry(verb);
    let mut message = Message::saying(details);
    for meaning in [GATE, RUN].into_iter().filter(|meaning| meaning.split(' ').next() == arguments.split(' ').next()) {
        message.prose(meaning);
    }
    message.prose(format!("For example: `{program} {}`", example(verb))).prose(match policy::rule(verb).who {
        Who::Reader => "Anyone in `[people]` can use it.",
        Who::Anyone => "Anyone in `[people]` can use it, unless they are `read_only`.",
        Who::Approver | Who::ApproverIfAny => "Only an approver can use it.",
        Who::Admin => "Only someone with the role `admin` can use it.",
    });
    message
}
