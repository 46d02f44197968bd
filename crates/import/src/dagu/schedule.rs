//! When a workflow starts by itself, and what happens if a run is due while another is active.

use loopbot_model::Schedule;

use super::cron::Cron;
use super::policy::YEAR;
use super::value::{duration, parse_duration};
use crate::read::{Field, Keys, Unknown};
use crate::write::Map;

/// Returns the manifest's `schedule`, `timezone` and `grace`, or `None` if the workflow has no usable schedule.
pub fn read(root: &Keys<'_>) -> Option<Map> {
    let grace = root.get("catchup_window").and_then(catchup_window);
    let field = root.get("schedule").filter(|field| field.spelled() != Some(""))?;
    let keys = field.is_map().then(|| field.keys("`schedule`", Unknown::Matters)).flatten();
    let start = keys.as_ref().map_or(Some(field), |keys| keys.require("start"));
    keys.inspect(Keys::finish);
    let entries: Vec<_> = start?.one_or_many().into_iter().map(entry).collect();
    let mut crons = joined(entries.into_iter().collect::<Option<_>>()?);
    let cron = crons.pop()?;
    if !crons.is_empty() {
        let help = "Only schedules that differ in one field can be joined. Import the file once for each.";
        field.refuse("a loop has one `schedule`, and these cannot be written as one", help);
        return None;
    }
    let expression = cron.expression();
    if let Err(why) = Schedule::parse(&expression) {
        field.refuse(why.message, why.help);
    }
    let missed = match grace {
        Some(_) => "makes up only for the latest time missed within `catchup_window`, which is its `grace`",
        None => "makes up for a time missed within the hour",
    };
    let zone = if cron.zone.is_some() { "" } else { " It is read in the config's `timezone`." };
    field.differs(format!("The schedule runs while `loopbot serve` does, and {missed}.{zone}"));
    Some(Map::new().with("schedule", &expression).maybe("timezone", cron.zone).maybe("grace", grace))
}

/// Reads a cron expression, which is written alone or as `{ expression: ... }`.
fn entry(field: Field) -> Option<Cron> {
    let keys = field.is_map().then(|| field.keys("a schedule", Unknown::Matters)).flatten();
    let written = keys.map_or(Some(field), |keys| {
        keys.get("kind").and_then(|kind| kind.one_of(&["cron"]));
        let expression = keys.get("cron").or_else(|| keys.require("expression"));
        keys.finish();
        expression
    })?;
    Cron::parse(written.words()?).map_err(|(message, help)| written.refuse(message, help)).ok()
}

/// Joins schedules two at a time, for as long as any two can be joined.
fn joined(crons: Vec<Cron>) -> Vec<Cron> {
    let mut all: Vec<Cron> = Vec::new();
    for mut cron in crons {
        while let Some((at, both)) = all.iter().enumerate().find_map(|(at, known)| Some((at, known.join(&cron)?))) {
            all.remove(at);
            cron = both;
        }
        all.push(cron);
    }
    all
}

fn catchup_window(field: Field) -> Option<String> {
    let seconds = parse_duration(field.text()?).filter(|seconds| (1..=YEAR).contains(seconds));
    seconds.map(duration).or_else(|| field.must_be("a time of up to a year, such as `6h` or `2d12h`"))
}

/// Reads the keys that limit how many runs are active at once. A loop has one at a time, which is also Dagu's default.
pub fn read_limits_on_runs(root: &Keys<'_>) {
    // A manifest's `queue` is another thing: it chooses the workers that run the steps.
    if let Some(queue) = root.get("queue").filter(|queue| queue.text().is_some_and(|name| !name.is_empty())) {
        queue.differs(
            "`queue` is left out. This loop does not wait for the queue's other workflows, and a run that is due while \
             its own last run is active is skipped, not queued.",
        );
    }
    if let Some(most) = root.get("max_active_runs")
        && most.number().is_some_and(|most| !(0.0..=1.0).contains(&most))
    {
        most.differs(
            "`max_active_runs` is left out, so one run is active at a time, as in Dagu 2. To let any number overlap, \
             set `overlap: allow`.",
        );
    }
    if let Some(policy) = root.get("overlap_policy")
        && policy.one_of(&["skip", "all", "latest"]).is_some_and(|policy| policy != "skip")
    {
        policy.differs("`overlap_policy` is left out: a run that is due while another is active is skipped.");
    }
}
