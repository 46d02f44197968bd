//! The level of the check that a goal rests on.

use loopbot_model::Level;

use super::props::*;

fn level(until: &str) -> Level {
    let steps = "[{ id: test, run: x }, { id: data, run: x, output: json }, { id: probe, run: x, host: web1 },
      { id: judge, agent: { prompt: x, check: y }, output: json }, { id: bare, agent: { prompt: x } }, { id: ask, gate: { prompt: x } }]";
    load(&format!("steps: [{{ id: go, repeat: {{ until: \"{until}\", steps: {steps} }} }}]"), &config())
        .verification()
        .level
}

#[test]
fn a_goal_has_the_level_of_what_it_reads() {
    let all = [
        ("steps.test.ok", Level::Assertion),
        ("steps.judge.ok", Level::Assertion),
        ("steps.data.output.count == 0", Level::Rule),
        ("steps.probe.ok and steps.test.ok", Level::Probe),
        ("steps.judge.output.done", Level::Judgement),
        ("steps.bare.ok", Level::Judgement),
        ("steps.ask.ok", Level::Person),
    ];
    for (until, expected) in all {
        assert_eq!(level(until), expected, "{until}");
    }
    assert_eq!(load(&agent_health(""), &config()).verification().level, Level::Probe, "who plans does not matter");
}

#[test]
fn a_models_word_counts_as_the_check_wherever_it_could_be_enough() {
    assert_eq!(level("steps.test.ok and steps.judge.output.done"), Level::Assertion);
    assert_eq!(level("steps.test.ok or steps.judge.output.done"), Level::Judgement);
    assert_eq!(level("steps.judge.output.done and round > 1"), Level::Judgement);
}
