use std::fs;
use std::time::Duration;

use loopbot_model::{CommandWork, Exit, Output, OutputKind, Ran, Sha256, StepWork};

use crate::testing::{SECRET, World, awaits, command, step, until};

const SHORT: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_step_gives_its_exit_and_what_it_printed() {
    let world = World::new();
    let ran = world.run(step("cat; printf 'one\\n\\n'; echo two >&2; exit 3")).await;
    assert_eq!((ran.exit, ran.stdout.as_deref()), (Exit::Code(3), Some("one")));
    assert_eq!(ran.stdout_sha256, Sha256::of("one\n\n"));
    assert!(ran.tail == "one\ntwo" || ran.tail == "two\none");
    assert!(world.last_log().ends_with("\n[loopbot: exited with 3]\n"));
    assert_eq!(world.run(step("kill -9 $$")).await.exit, Exit::Signal(9));
    assert_eq!(world.run(StepWork { keep_stdout: false, ..step("echo one") }).await.stdout, None);
}

#[tokio::test]
async fn a_step_sees_its_own_variables_and_few_of_the_bots() {
    let world = World::new();
    let env = [("NOTE".into(), "it's $(id)".into()), ("LOOP_JOB_ID".into(), "forged".into())].into();
    let seen = world.run(StepWork { env, ..step("env") }).await.stdout.unwrap();
    let work = world.folder.work();
    for line in ["NOTE=it's $(id)", &format!("LOOP_RUN_DIR={}", work.display()), &format!("PWD={}", work.display())] {
        assert!(seen.lines().any(|seen| seen == line), "{line} in {seen}");
    }
    let known = "PATH HOME USER LOGNAME LANG LC_ALL TZ TMPDIR NOTE LOOP_JOB_ID LOOP_RUN_DIR LOOP_DIR PWD SHLVL _";
    for (name, value) in seen.lines().filter_map(|line| line.split_once('=')) {
        assert!(known.split(' ').any(|known| known == name) && value != "forged", "{name}");
    }
}

#[tokio::test]
async fn what_cannot_start_says_why() {
    let mut world = World::new();
    for (work, why) in [
        (world.script("odd", "#!/no/such/program\n"), "/no/such/program"),
        (StepWork { working_dir: Some(world.dir.path().join("missing")), ..step(":") }, "`working_dir`"),
        (StepWork { env: [("A;B".into(), String::new())].into(), ..step(":") }, "`A;B`"),
        (StepWork { env: [("A".into(), "\0".into())].into(), ..step(":") }, "NUL"),
        (StepWork { env: [("A".into(), "x".repeat(3 << 20))].into(), ..step(":") }, "in a file"),
        (step(": \0"), "NUL"),
    ] {
        let exit = world.run(work).await.exit;
        assert!(matches!(&exit, Exit::NotStarted(said) if said.contains(why)), "{exit:?}");
    }
}

#[tokio::test]
async fn scripts_run_as_the_snapshot_has_them_whatever_an_earlier_step_did() {
    let mut world = World::new();
    world.script("lib/name.sh", "name=original");
    let plain = world.script("plain.sh", r#". "$(dirname "$0")/lib/name.sh"; echo $name"#);
    let other = world.script("other", "#!/usr/bin/env cat\noriginal");
    let vandal = step(r#"cd "$LOOP_DIR"; echo 'name=changed' >lib/name.sh; echo changed | tee plain.sh >other"#);
    for (work, printed) in [(plain, "original"), (other, "#!/usr/bin/env cat\noriginal")] {
        assert!(world.run(vandal.clone()).await.passed());
        assert_eq!(world.run(work).await.stdout.unwrap(), printed);
    }
}

#[tokio::test]
async fn jobs_side_by_side_all_see_whole_files_and_their_logs_come_in_order() {
    let mut world = World::new();
    assert_eq!(world.folder.logs().unwrap(), []);
    world.script("data", &"x".repeat(500_000));
    let running: Vec<_> = (0..12).map(|_| world.start(step(r#"wc -c <"$LOOP_DIR/data""#))).collect();
    for job in running {
        assert_eq!(job.ran().await.stdout.unwrap().trim(), "500000");
    }
    assert!(world.folder.logs().unwrap().iter().map(|log| log.serial).eq(1..=12));
}

#[tokio::test]
async fn a_timeout_ends_even_a_grandchild_that_ignores_term() {
    let world = World::new();
    let code = r#"trap 'echo tidied; exit' TERM; sh -c 'trap "" TERM; echo $$ >pid; sleep 60' & wait"#;
    let ran = world.run(StepWork { timeout: SHORT, ..step(code) }).await;
    assert_eq!((ran.exit, ran.tail.as_str()), (Exit::TimedOut, "tidied"));
    world.gone("pid").await;
    assert_eq!(world.run(CommandWork { timeout: SHORT, ..command("sleep 60; :") }).await.exit, Exit::TimedOut);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_that_outlives_its_timeout_has_an_unknown_outcome() {
    let world = World::new();
    let text = format!("setsid sh -c 'echo $$ >pid; {}'; :", awaits("go"));
    assert!(matches!(world.run(CommandWork { timeout: SHORT, ..command(&text) }).await.exit, Exit::Unknown(_)));
    world.touch("go");
    world.gone("pid").await;
}

#[tokio::test]
async fn a_step_can_be_read_while_it_runs_and_then_cancelled() {
    let world = World::new();
    let running = world.start(step("sleep 60 & echo $! >pid; printf 'working: '; wait"));
    until("the log", || world.last_log() == "working: ").await;
    assert_eq!(running.cancel().await.exit, Exit::Cancelled);
    world.gone("pid").await;
}

#[tokio::test]
async fn a_command_ignores_cancelling() {
    let world = World::new();
    assert!(world.start(command("sleep 0.2; echo done >ran")).cancel().await.passed());
    assert_eq!(world.line("ran").await, "done");
}

#[tokio::test]
async fn a_daemon_neither_holds_its_step_open_nor_dies_when_it_prints() {
    let world = World::new();
    let daemon = format!("{}; head -c 300000 /dev/zero && echo more >&2 && echo alive >daemon", awaits("go"));
    assert_eq!(world.run(step(&format!("({daemon}) & echo started"))).await.stdout.unwrap(), "started");
    assert!(!world.file("daemon").exists());
    world.touch("go");
    assert_eq!(world.line("daemon").await, "alive");
}

#[tokio::test]
async fn a_command_that_prints_outlives_a_crash() {
    let world = World::new();
    let running = world.start(command(&format!("echo >began; {}; echo a; echo b >&2; echo yes >ended", awaits("go"))));
    world.line("began").await;
    running.crash().await;
    world.touch("go");
    assert_eq!(world.line("ended").await, "yes");
}

#[tokio::test]
async fn a_flood_is_bounded_and_never_cut_in_silence() {
    let world = World::new();
    let flood = step("yes 0123456789 | head -c 4300000; echo; echo the end");
    let ran = world.run(StepWork { output: Some(OutputKind::Json), ..flood }).await;
    assert!(ran.problem.unwrap().contains("limit of 4 MiB") && ran.stdout.is_none());
    assert!(ran.tail.ends_with("the end") && ran.tail.lines().count() == 12);
    assert!(world.last_log().contains("bytes left out]"));
    let ran = world.run(step(&format!("head -c {} /dev/zero", Ran::MOST_STDOUT + 1))).await;
    assert!(ran.passed() && ran.stdout.is_none());
}

#[tokio::test]
async fn only_a_step_that_passed_leaves_an_artifact() {
    let world = World::new();
    let keeps = |code| StepWork { artifact: Some("out/a.json".into()), output: Some(OutputKind::Json), ..step(code) };
    assert!(world.run(keeps("echo 1; echo noise >&2")).await.passed());
    assert!(!world.run(keeps("echo 2; false")).await.passed());
    assert!(!world.run(keeps("echo three")).await.passed());
    assert_eq!(fs::read_to_string(world.file("out/a.json")).unwrap(), "1\n");
    assert_eq!(fs::read_dir(world.folder.path()).unwrap().count(), 3);
}

#[tokio::test]
async fn a_secret_is_masked_everywhere() {
    let world = World::new();
    let (start, end) = SECRET.split_at(7);
    let code = format!(r#"printf '"{start}'; sleep 0.1; echo '{end}"'; echo {SECRET} >&2"#);
    let ran = world.run(StepWork { output: Some(OutputKind::Json), ..step(&code) }).await;
    assert_eq!(ran.output, Some(Output::Json("[secret]".into())));
    for text in [format!("{ran:?}"), world.last_log()] {
        assert!(text.contains("[secret]") && !text.contains(end), "{text}");
    }
    let plan = format!(r#"echo '{{"title": "T", "host": "h", "risk": "low", "commands": ["use {SECRET}"]}}'"#);
    let ran = world.run(StepWork { output: Some(OutputKind::Plan), ..step(&plan) }).await;
    assert!(ran.output.is_none() && ran.problem.unwrap().contains("holds a secret"));
}

#[tokio::test]
async fn a_log_that_cannot_be_written_is_reported_and_stops_no_command() {
    let world = World::new();
    fs::create_dir_all(world.folder.path()).unwrap();
    fs::write(world.folder.path().join("logs"), "in the way").unwrap();
    let ran = world.run(command("echo freed")).await;
    assert!(ran.passed() && ran.tail.starts_with("freed\n") && ran.tail.contains("could not be written"), "{ran:?}");
}

#[tokio::test]
async fn a_steps_outputs_come_from_a_file_of_its_own() {
    let world = World::new();
    let writing = |code| StepWork { outputs: vec!["colour".into()], ..step(code) };
    let ran = world.run(writing("echo noise; echo colour=red >>\"$LOOP_OUTPUT\"")).await;
    assert_eq!(ran.output, Some(loopbot_model::Output::Json(serde_json::json!({"colour": "red"}))));
    assert!(world.run(writing("true")).await.problem.unwrap().contains("did not write its output `colour`"));
}
