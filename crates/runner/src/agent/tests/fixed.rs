use loopbot_model::{FixedCommand, Param, ParamKind, Reach};

use super::*;

/// Adds the tool `echo`, which takes `text`, and may take `count` and `flag`.
pub(super) fn with_echo(mut work: AgentWork, run: &str) -> AgentWork {
    let param = |kind, default, choices| Param {
        kind,
        default,
        is_optional: false,
        description: None,
        choices,
        limits: Default::default(),
        typed: Default::default(),
    };
    let args = [
        ("text".into(), param(ParamKind::String, None, vec![])),
        ("count".into(), param(ParamKind::Integer, Some(json!(3)), vec![])),
        ("flag".into(), param(ParamKind::String, Some(json!("-a")), vec![json!("-a"), json!("-b")])),
    ];
    let command = FixedCommand { description: "Echoes.".into(), run: run.into(), args: args.into() };
    work.tools.commands.insert("echo".into(), command);
    work
}

#[tokio::test]
async fn arguments_arrive_as_data_with_their_defaults() {
    let text = "a'; touch ran; $(touch ran)";
    for (hosts, host) in [(vec![], ""), (vec![("web1".into(), Reach::Ssh("web1".into()))], "web1")] {
        let world = World::new();
        let run = r#"echo "$LOOP_HOST|$text|$count|$flag|$MODEL_KEY"; : >here"#;
        let work = AgentWork { hosts: hosts.into_iter().collect(), ..with_echo(work(Provider::OpenAi), run) };
        let seen = try_tools(&world, work, &[("echo", json!({"text": text, "flag": "-b"}))]).await;
        assert_eq!(seen[0].0, format!("{host}|{text}|3|-b|"));
        assert!(world.file("here").exists() && !world.file("ran").exists());
    }
}

#[tokio::test]
async fn an_argument_that_could_be_an_option_runs_nothing() {
    let world = World::new();
    let wanted = [
        json!({"text": "-rf"}),
        json!({"text": "a --delete"}),
        json!({"text": "a\nb"}),
        json!({"text": "a", "flag": "-c"}),
        json!({"text": "a", "count": "1"}),
        json!({"text": "a", "PATH": "."}),
        json!({}),
    ];
    let work = with_echo(work(Provider::OpenAi), ": >ran");
    let seen = try_tools(&world, work, &wanted.map(|arguments| ("echo", arguments))).await;
    assert!(seen.iter().all(|(_, look)| look.problem.is_some()) && !world.file("ran").exists(), "{seen:?}");
}

#[tokio::test]
async fn an_argument_keeps_to_its_limits_and_an_optional_one_may_be_left_out() {
    let mut work = with_echo(work(Provider::OpenAi), r#"echo "[$text] $count""#);
    let args = &mut work.tools.commands.values_mut().next().unwrap().args;
    args.get_mut("count").unwrap().limits.maximum = Some(5.0);
    args.get_mut("text").unwrap().limits.pattern = Some("^[a-z]+$".into());
    args.get_mut("text").unwrap().is_optional = true;

    let wanted = [json!({"text": "/etc/shadow"}), json!({"count": 6}), json!({"count": 5})];
    let seen = try_tools(&World::new(), work, &wanted.map(|arguments| ("echo", arguments))).await;
    assert!(seen[0].0.contains("`text` must be text, matching ^[a-z]+$"), "{seen:?}");
    assert!(seen[1].0.contains("`count` must be a whole number, at most 5"), "{seen:?}");
    assert_eq!(seen[2].0, "[] 5");
}

#[tokio::test]
async fn a_failure_comes_with_its_output_and_one_call_has_one_digest() {
    let wanted = [json!({"text": "a", "count": 1}), json!({"count": 1.0, "text": "a"}), json!({"text": "b"})];
    let work = with_echo(work(Provider::OpenAi), "echo no >&2; exit 3");
    let seen = try_tools(&World::new(), work, &wanted.map(|arguments| ("echo", arguments))).await;
    assert_eq!(seen[0].0, "no\nThe call failed: it exited with 3");
    assert!(seen[0].1.sha256 == seen[1].1.sha256 && seen[0].1.sha256 != seen[2].1.sha256);
}

#[tokio::test]
async fn a_tool_ends_with_its_job() {
    let world = World::new();
    let model = Model::start([calls(&[("echo", json!({"text": "a"}))])]).await;
    let running = Engine::lenient().start(&world, with_echo(model.work(), "echo $$ >tool; sleep 60"));
    world.pid("tool").await;
    assert_eq!(running.cancel().await.exit, Exit::Cancelled);
    world.gone("tool").await;
    assert_eq!(model.requests().len(), 1);
}
