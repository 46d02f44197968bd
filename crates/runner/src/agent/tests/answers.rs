use loopbot_model::{Output, OutputKind};

use super::*;

async fn as_a_plan(reply: Reply) -> (Ran, World) {
    let world = World::new();
    let model = Model::start([reply]).await;
    let work = AgentWork { output: Some(OutputKind::Plan), artifact: Some("plan.json".into()), ..model.work() };
    (ask(&world, work).await.0, world)
}

#[tokio::test]
async fn a_plan_may_come_bare_in_a_fence_or_after_thoughts() {
    let plan = plan().to_string();
    for text in [plan.clone(), format!("```json\n{plan}\n```\n"), format!("<think>{{}}</think>\n```\n{plan}\n```")] {
        let (ran, world) = as_a_plan(says(&text)).await;
        assert!(matches!(ran.output, Some(Output::Plan(_))), "{ran:?}");
        assert_eq!(ran.stdout.as_ref(), Some(&plan));
        assert_eq!(world.line("plan.json").await, plan);
    }
}

#[tokio::test]
async fn an_invalid_answer_is_kept_with_a_reason_that_a_model_can_use() {
    let plan = plan().to_string();
    for (text, reason) in [
        (format!("For example:\n{plan}"), "text before the JSON"),
        (format!("Here:\n```json\n{plan}\n```"), "answer with the JSON alone"),
        (format!("```\n{plan}\n```\n```\n{plan}\n```"), "answer with the JSON alone"),
        (plan.replace("low", "spicy"), "`risk` is \"spicy\""),
        (String::new(), "is empty"),
    ] {
        let (ran, world) = as_a_plan(says(&text)).await;
        let problem = ran.problem.unwrap();
        assert!(problem.contains(reason) && !problem.contains("stdout"), "{problem}");
        assert_eq!((ran.exit, ran.stdout, ran.output), (Exit::Code(0), Some(text), None));
        assert!(!world.file("plan.json").exists());
    }
}

#[tokio::test]
async fn an_answer_that_was_cut_off_fails_even_if_it_parses() {
    let (ran, world) = as_a_plan(chat(json!({"content": plan().to_string()}), "length")).await;
    assert!(ran.problem.unwrap().contains("cut off"));
    assert!(ran.output.is_none() && !world.file("plan.json").exists());
}

#[tokio::test]
async fn too_long_an_answer_keeps_its_start() {
    let (ran, _) = as_a_plan(says(&"日".repeat(Ran::MOST_STDOUT))).await;
    assert!(ran.problem.unwrap().contains("longer than 64 KiB"));
    assert_eq!(ran.stdout.unwrap(), "日".repeat(Ran::MOST_STDOUT / 3));
}

#[tokio::test]
async fn a_plan_that_holds_the_key_is_refused_and_masked() {
    let (ran, world) = as_a_plan(says(&plan().to_string().replace("true", MODEL_KEY))).await;
    assert!(ran.problem.as_ref().unwrap().contains("holds a secret"));
    assert!(!format!("{ran:?}{}", world.last_log()).contains(MODEL_KEY));
}

#[tokio::test]
async fn the_model_is_told_each_schema_and_no_secret() {
    let model = Model::start([says(r#"{"no_plan": "nothing to trim"}"#)]).await;
    let output = Some(OutputKind::Plan);
    let schema = Some(json!({"required": ["site"]}));
    let (ran, _) = ask(&World::new(), AgentWork { output, schema, prompt: SECRET.into(), ..model.work() }).await;
    assert!(ran.problem.unwrap().contains("`site` is missing"));
    let messages = &model.requests()[0].body["messages"];
    for part in ["You investigate.", "\"rollback\"", "\"no_plan\"", "\"site\""] {
        assert!(messages[0]["content"].as_str().unwrap().contains(part), "{part}");
    }
    assert_eq!(messages[1]["content"], "[secret]");
}

#[tokio::test]
async fn a_placeholder_for_a_key_is_not_masked() {
    let plan = plan().to_string().replace("true", "systemctl restart ollama");
    let mut world = World::new();
    let model = Model::start([says(&plan)]).await;
    world.runner.read_token = |_| Ok(Some("ollama".into()));
    let prompt = "Why is ollama down?".to_owned();
    let (ran, _) = ask(&world, AgentWork { output: Some(OutputKind::Plan), prompt, ..model.work() }).await;
    assert!(ran.passed() && ran.stdout == Some(plan), "{ran:?}");
    assert_eq!(model.requests()[0].body["messages"][1]["content"], "Why is ollama down?");
}
