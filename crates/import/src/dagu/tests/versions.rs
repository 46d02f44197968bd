//! Workflows for each version of Dagu: their keys, their order, their params and their schedules.

use loopbot_model::Schedule;

use super::{import, mistakes};
use crate::MANIFEST;

/// Returns the manifest, which must pass its check, and the differences and warnings as one text.
fn imported(text: &str) -> (String, String) {
    let imported = import(text).unwrap_or_else(|problems| panic!("{text}\n{problems:#?}"));
    assert_eq!(mistakes(&imported), [], "{text}");
    let differences = imported.differences.iter().map(|it| format!("{}\n", it.text));
    let said = differences.chain(imported.warnings.iter().map(|it| format!("{it}\n"))).collect();
    (imported.files[MANIFEST].clone(), said)
}

fn refusal(text: &str) -> String {
    import(text).map(drop).unwrap_err().iter().map(|problem| format!("{problem}\n")).collect()
}

#[test]
fn steps_keep_their_order_unless_the_file_shows_that_it_is_a_graph() {
    let in_order = "run one after another";
    let at_once = "start at the same time";
    let cases = [
        ("", "{ id: a, command: x }, { id: b, command: x }", "a b", Some(in_order)),
        ("", "{ id: a, run: x y }, { id: b, run: x y }", "a b", Some(in_order)),
        ("", "{ id: a, command: x }, { id: b, command: x, depends: a }", "a b", None),
        ("", "{ id: a, command: x }, { id: b, command: x, depends: [] }", "a b []", None),
        (
            "",
            "{ id: a, command: x }, { id: b, command: x }, { id: c, command: x, depends: a }",
            "a b c [a, b]",
            Some(in_order),
        ),
        ("", "{ id: a, run: x y }, { id: b, run: x y }, { id: c, run: x y, depends: b }", "a b [] c", Some(at_once)),
        (
            "",
            "{ id: a, command: x, depends: c }, { id: b, command: x }, { id: c, command: x }",
            "b c [] a",
            Some(at_once),
        ),
        ("type: graph", "{ id: a, command: x }, { id: b, command: x }", "a b []", None),
        ("type: chain\ntimeoutSec: 9", "{ id: a, command: x }, { id: b, command: x, depends: a }", "a b", None),
    ];
    for (top, steps, order, hint) in cases {
        let (manifest, said) = imported(&format!("{top}\nsteps: [{steps}]"));
        let keys =
            manifest.lines().filter_map(|line| line.strip_prefix("  - id: ").or(line.strip_prefix("    needs: ")));
        assert_eq!(keys.collect::<Vec<_>>().join(" "), order, "{steps}");
        assert_eq!([in_order, at_once].into_iter().find(|words| said.contains(words)), hint, "{steps}");
    }
}

#[test]
fn a_skip_holds_back_the_next_step_only_where_a_chain_may_have_been_meant() {
    for (key, holds_back) in [("command", true), ("run", false)] {
        let (manifest, said) =
            imported(&format!("steps: [{{ id: a, {key}: x y, preconditions: z }}, {{ {key}: x y }}]"));
        assert_eq!(manifest.contains("if: not steps.a.skipped"), holds_back, "{manifest}");
        assert_eq!(said.contains("so are those after it"), holds_back, "{said}");
    }
}

#[test]
fn the_keys_of_dagu_1_give_the_same_loop_and_the_authors_own_keys_stay() {
    let new = "type: chain\nworking_dir: /srv/dags\ntimeout_sec: 60\nmax_active_runs: 1\nhist_retention_days: 3\n\
               params: { timeoutSec: 1 }\nenv: { logDir: a }\npreconditions: [{ condition: open }]\n\
               handler_on: { abort: { command: ring, timeout_sec: 5 } }\n\
               steps:\n- command: bake\n  working_dir: oven\n  preconditions: warm\n  \
               retry_policy: { limit: 1, interval_sec: 2, backoff: true, max_interval_sec: 3, exit_code: [4] }\n  \
               repeat_policy: { repeat: while, exit_code: [5], interval_sec: 6 }\n  \
               continue_on: { exit_code: [7], mark_success: true }";
    let old = "type: chain\nTimeoutSec: 60\nmaxActiveRuns: 1\nhistRetentionDays: 3\n\
               params: { timeoutSec: 1 }\nenv: { logDir: a }\nprecondition: [{ command: open }]\n\
               handlerOn: { cancel: { command: ring, timeoutSec: 5 } }\n\
               steps:\n- command: bake\n  dir: oven\n  precondition: warm\n  \
               retryPolicy: { limit: 1, intervalSec: 2, backoff: true, maxIntervalSec: 3, exitCode: [4] }\n  \
               repeatPolicy: { repeat: while, exitCode: [5], intervalSec: 6 }\n  \
               continueOn: { exitCode: [7], markSuccess: true }";
    let (manifest, said) = imported(old);
    assert_eq!(manifest, imported(new).0);
    assert!(manifest.contains("  timeoutSec: {") && manifest.contains("  logDir: a"), "{manifest}");
    assert!(said.contains("in the workflow's folder, as in Dagu 1"), "{said}");
}

#[test]
fn what_meant_something_else_in_dagu_1_is_not_guessed() {
    for (text, words) in [
        ("timeoutSec: 1\nsteps: [{ run: tidy }]", "`run` starts another workflow"),
        ("steps: [{ command: [rm, -r, crumbs] }]", "read this list as one command"),
        ("timeoutSec: 1\ntimeout_sec: 2\nsteps: [bake]", "both are given"),
        ("mailOn: { failure: true }\nsteps: [bake]", "`mailOn` in the workflow cannot be translated"),
        ("type: graph\nmaxActiveSteps: 1\nsteps: [mix, bake]", "how many of its steps run at once"),
    ] {
        assert!(refusal(text).contains(words), "{}", refusal(text));
    }
    assert!(imported("steps: [{ command: bake }, { run: tidy }]").1.contains("it started another workflow"));
    assert!(imported("steps: [{ command: [make dough, make bread] }]").0.contains("(make bread"));
    assert!(imported("maxActiveSteps: 1\nsteps: [mix, bake]").1.contains("one after another"));
}

#[test]
fn a_queue_is_not_taken_for_a_queue_of_workers() {
    let (manifest, said) = imported("queue: ovens\nmax_active_runs: 1\nsteps: [bake]");
    assert!(!manifest.contains("queue") && !manifest.contains("overlap"), "{manifest}");
    assert!(said.contains("`queue` is left out") && !said.contains("max_active_runs"), "{said}");
    for most in [3, -1] {
        assert!(imported(&format!("max_active_runs: {most}\nsteps: [bake]")).1.contains("`overlap: allow`"));
    }
}

#[test]
fn a_command_in_a_default_is_run_unless_it_may_be_prose() {
    for (params, key, is_run) in [
        ("'DAY=`date +%a` N=1'", "command", true),
        ("['DAY=\"on `date +%a`\"']", "command", true),
        ("{ DAY: '`date +%a`' }", "run", true),
        ("{ DAY: 'what `date +%a` prints' }", "run", false),
    ] {
        let (manifest, said) =
            imported(&format!("schedule: '@daily'\nparams: {params}\nsteps: [{{ {key}: bake it }}]"));
        assert_eq!(manifest.contains("id: eval_day"), is_run, "{manifest}");
        assert!(manifest.contains("date +%a"), "{manifest}");
        assert!(said.contains(if is_run { "works out a default" } else { "stays text" }), "{said}");
    }
}

#[test]
fn variables_from_dagus_own_environment_become_secrets_or_are_named() {
    let (manifest, said) = imported(
        "secrets: [{ name: OVEN, provider: file, key: /run/oven }]\nenv: { MILL_TOKEN: '${MILL_TOKEN}' }\n\
         steps: [\"for TRAY in a; do HEAT=1; bake -e SHELF=$SHELF $TRAY $HEAT $HOME $RANDOM '${OVEN}'; done\"]",
    );
    assert!(manifest.contains("secrets: [MILL_TOKEN, OVEN]") && !manifest.contains("MILL_TOKEN:"), "{manifest}");
    assert!(!manifest.contains("'${OVEN}'"), "{manifest}");
    assert!(said.contains("does not set: `SHELF`."), "{said}");
}

/// Returns the first times after the start of 2026, a Thursday, at which the imported schedule fires.
fn times(schedule: &str) -> String {
    let (manifest, _) = imported(&format!("schedule: {schedule}\nsteps: [bake]"));
    let line = manifest.lines().find_map(|line| line.strip_prefix("schedule: ")).unwrap();
    let schedule = Schedule::parse(line.trim_matches(['"', '\''])).unwrap();
    let times = schedule.after("2026-01-01T00:00:00Z".parse().unwrap(), "UTC".parse().unwrap());
    times.take(4).map(|at| at.format("%m-%d %H:%M").to_string()).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_schedule_fires_when_it_does_in_dagu() {
    for (schedule, expected) in [
        ("'5/20 * * * *'", "01-01 00:05, 01-01 00:25, 01-01 00:45, 01-01 01:05"),
        ("'*/90 * * * *'", "01-01 01:00, 01-01 02:00, 01-01 03:00, 01-01 04:00"),
        ("'0 */24 ? * ?'", "01-02 00:00, 01-03 00:00, 01-04 00:00, 01-05 00:00"),
        ("'0 3 * * Wed/2'", "01-02 03:00, 01-07 03:00, 01-09 03:00, 01-14 03:00"),
        ("'0 3 1 feb/4 *'", "02-01 03:00, 06-01 03:00, 10-01 03:00, 02-01 03:00"),
        ("'0 3 1-2 * */7'", "01-01 03:00, 01-02 03:00, 01-04 03:00, 01-11 03:00"),
        ("'0 3 */9 * MON'", "01-01 03:00, 01-05 03:00, 01-10 03:00, 01-12 03:00"),
        ("'0 3 1,* * MON'", "01-05 03:00, 01-12 03:00, 01-19 03:00, 01-26 03:00"),
        ("'0 3 */9 * *'", "01-01 03:00, 01-10 03:00, 01-19 03:00, 01-28 03:00"),
        ("'@weekly'", "01-04 00:00, 01-11 00:00, 01-18 00:00, 01-25 00:00"),
        ("'@every 20m'", "01-01 00:20, 01-01 00:40, 01-01 01:00, 01-01 01:20"),
        ("'@every 8h0m'", "01-01 08:00, 01-01 16:00, 01-02 00:00, 01-02 08:00"),
        ("['0 3 * * *', { expression: '0 9 * * *' }]", "01-01 03:00, 01-01 09:00, 01-02 03:00, 01-02 09:00"),
        ("['0 3 * * *', '5 9 * * *', '5 3 * * *', '0 9 * * *']", "01-01 03:00, 01-01 03:05, 01-01 09:00, 01-01 09:05"),
    ] {
        assert_eq!(times(schedule), expected, "{schedule}");
    }
    let (manifest, _) = imported("schedule: '@every 2h'\ncatchup_window: 1d12h\nsteps: [bake]");
    assert!(manifest.contains("timezone: UTC\ngrace: 36h"), "{manifest}");
}

#[test]
fn a_schedule_that_dagu_or_a_loop_cannot_keep_is_refused() {
    for (schedule, words) in [
        ("'0 0 3 * * *'", "not a schedule that Dagu reads"),
        ("'0 3 L * *'", "`L` as a day from 1 to 31"),
        ("'0 3 * * 5-1'", "`5-1` as a weekday"),
        ("'*/0 3 * * *'", "`*/0` as a minute"),
        ("'0 3 30 2 *'", "never fires"),
        ("'@every 7m'", "no cron expression fires every `7m`"),
        ("['0 3 * * MON', '0 3 1 * MON']", "cannot be written as one"),
        ("['TZ=UTC 0 3 * * *', '0 4 * * *']", "cannot be written as one"),
        ("[{ at: '2030-01-01T00:00:00Z' }]", "`at` in a schedule cannot be translated"),
    ] {
        let said = refusal(&format!("schedule: {schedule}\nsteps: [bake]"));
        assert!(said.contains(words), "{said}");
    }
}
