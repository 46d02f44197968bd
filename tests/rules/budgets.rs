//! Tokens and spend, for a run, a loop's day and the bot's; and the brake on tool calls.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

fn asking(budget: &str) -> String {
    format!("budget: {{ {budget} }}\nsteps: [{{ id: ask, agent: {{ prompt: Think. }} }}]")
}

#[test]
fn corrections_reviews_and_fallbacks_all_count() {
    let keys = "tries: 2, fallback: spare, review: { rules: Be kind., use: judge }";
    let mut s = Stage::new(&format!("budget: {{ tokens: 9500 }}{}", agent_fix(keys)));
    assert!(s.calls("plan:default", 3000));
    assert!(s.finish("plan:default", planned(plan("web1", &["trim"]))).calls("plan:judge", 3000));
    assert!(s.finish("plan:judge", verdict(false, "Unkind.")).calls("plan:default", 3000));
    assert!(!s.exit("plan:default", Exit::TimedOut).calls("plan:spare", 1));

    assert_eq!((s.state().as_str(), s.run().usage().tokens), ("budget-exhausted tokens", Figure::reported(9000)));
    assert_says(&s.escalation().trouble.detail, "One more call would pass its budget of 9,500 tokens.");
}

#[test]
fn spend_is_a_budget_of_its_own_and_extend_gives_it_again() {
    let mut s = Stage::new(&asking("spend_usd: 1"));
    assert!(s.calls("ask:default", 99_500));
    s.finish("ask:default", Ran { problem: Some("it is empty".into()), ..printed("") });
    assert!(!s.calls("ask:default", 1));
    assert_eq!(s.state(), "budget-exhausted spend");
    s.extend("bo").unwrap();
    assert!(s.calls("ask:default", 1));
}

#[test]
fn a_call_that_a_crash_cuts_off_stays_charged_as_an_estimate() {
    let mut s = Stage::new(&asking("tokens: 2500"));
    let calling = AgentReport::Meter { used: Usage::default(), next: Some(Usage::guessed(0, None, None)) };
    for _ in 0..2 {
        assert!(s.reports("ask:default", calling.clone()));
        s.crash("1m");
    }
    assert!(!s.reports("ask:default", calling));
    assert_eq!(s.run().usage().tokens, Figure::estimated(2002));
}

#[test]
fn calls_that_run_side_by_side_cannot_each_take_what_is_left() {
    let mut s =
        Stage::new("budget: { tokens: 1500 }\nsteps: [{ id: ask, each_host: true, agent: { prompt: Think. } }]");
    let calling = AgentReport::Meter { used: Usage::default(), next: Some(Usage::guessed(0, None, None)) };
    assert!(s.reports("ask@web1:default", calling.clone()) && !s.reports("ask@web2:default", calling));
}

#[test]
fn a_loops_daily_cap_spans_its_runs_until_midnight_and_extend_does_not_lift_it() {
    let yaml = asking("daily_tokens: 5000");
    let mut s = Stage::new(&yaml);
    s.config.timezone = "Europe/Berlin".parse().unwrap();
    assert!(s.calls("ask:default", 4500));
    assert!(!s.finish("ask:default", printed("Hm.")).start(&yaml).calls("ask:default", 1));
    assert_says(s.detail(), "One more call would pass its daily cap of 5,000 tokens.");
    s.extend("ana").unwrap();
    assert!(!s.calls("ask:default", 1));

    assert!(s.start(&format!("name: other\n{yaml}")).calls("ask:default", 1), "another loop has its own");
    s.finish("ask:default", printed("Hm."));
    assert!(!s.wait("19h 59m").start(&yaml).calls("ask:default", 1));
    assert!(s.wait("1m").start(&yaml).calls("ask:default", 1));
}

#[test]
fn the_bots_daily_cap_spans_its_loops() {
    let mut s = Stage::new(&asking(""));
    s.config.daily = Some(Cap { tokens: 1_000_000, spend_usd: 0.5 });
    assert!(s.calls("ask:default", 50_000));
    assert!(
        !s.finish("ask:default", printed("Hm.")).start(&format!("name: other\n{}", asking(""))).calls("ask:default", 1)
    );
    assert_eq!(s.state(), "budget-exhausted spend");
    assert_says(s.detail(), "the bot's daily cap of $0.50");
}

#[test]
fn the_same_tool_call_three_times_running_ends_the_run() {
    let mut s = Stage::new(&agent_fix("fallback: spare"));
    for call in ["df", "df", "ps", "df", "df"] {
        assert!(s.tool_calls("plan:default", call, None));
    }
    assert!(!s.tool_calls("plan:default", "df", None));
    assert_eq!(
        (s.state().as_str(), &s.escalation().trouble.cause),
        ("blocked-needs-human repetition", &Cause::Ended(Reason::Repetition))
    );
    assert_eq!(s.audit.iter().filter(|row| row.kind() == "looked").count(), 6);

    let mut s = Stage::new(&format!("brakes: {{ repetition: off }}{}", agent_fix("")));
    assert!((0..5).all(|_| s.tool_calls("plan:default", "df", None)));
}
