use std::fs;
use std::time::Duration;

use loopbot_model::{CommandWork, Connection, Destination, Exit, JobResult, Reach, Sha256, StepWork, Work};
use nix::sys::signal::Signal;

use crate::exec::process::Group;
use crate::testing::{World, awaits, command, step, until};

const SHORT: Duration = Duration::from_secs(1);

fn on(target: &str, step: StepWork) -> StepWork {
    StepWork { reach: Reach::Ssh(target.into()), ..step }
}

fn destination(target: &str) -> Destination {
    Destination::Ssh { target: target.into(), resolved: format!("ops@{target}.test:22") }
}

fn command_on(target: &str, text: &str) -> CommandWork {
    CommandWork { destination: destination(target), ..command(text) }
}

async fn cut_the_link(world: &World) {
    Group::new(world.pid("client").await).signal(Signal::SIGKILL);
}

#[tokio::test]
async fn only_the_jobs_own_output_comes_back() {
    let world = World::new();
    let ran = world.run(on("chatty", step("cat; printf 'no line break'"))).await;
    assert_eq!((ran.exit, ran.stdout_sha256), (Exit::Code(0), Sha256::of("no line break")));
    assert_eq!(world.last_log(), "no line break");
    assert_eq!(world.run(on("chatty", step("echo oops >&2"))).await.tail, "oops");
}

#[tokio::test]
async fn an_exit_code_is_the_jobs_own_even_if_ssh_or_timeout_use_it() {
    let world = World::new();
    for code in [1, 124, 137, 255] {
        assert_eq!(world.run(command_on("web1", &format!("exit {code}"))).await.exit, Exit::Code(code));
    }
}

#[tokio::test]
async fn code_and_values_arrive_byte_for_byte() {
    let world = World::new();
    let odd = "it's \"$(id)\" `id` \\ \\n %s ! größe\n}\n'";
    let code = format!("# {}\nprintf %s \"$ODD\" '\\'\"'\"", "long ".repeat(60_000));
    let ran = world.run(StepWork { env: [("ODD".into(), odd.into())].into(), ..on("web1", step(&code)) }).await;
    assert_eq!(ran.stdout.unwrap(), format!("{odd}\\'"));
}

#[tokio::test]
async fn a_script_runs_with_its_interpreter() {
    let mut world = World::new();
    let script = world.script("show", "#!/usr/bin/env cat\nit's text");
    assert_eq!(world.run(on("web1", script)).await.stdout.unwrap(), "#!/usr/bin/env cat\nit's text");
    let strict = world.script("strict.sh", "#!/bin/sh -e\ncat; echo one; false; echo two");
    let ran = world.run(on("web1", strict)).await;
    assert_eq!((ran.exit, ran.stdout.as_deref()), (Exit::Code(1), Some("one")));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_process_has_the_code_or_a_value_in_its_arguments() {
    let world = World::new();
    let word = uuid::Uuid::new_v4().to_string();
    let probe = step(&format!("echo $$ >pid; sleep 60; : {word}"));
    let running = world.start(StepWork { env: [("WORD".into(), word.clone())].into(), ..on("web1", probe) });
    world.pid("pid").await;
    for process in crate::exec::procfs::living().unwrap() {
        let arguments = fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&arguments).contains(&word));
    }
    running.cancel().await;
}

#[tokio::test]
async fn a_target_cannot_be_an_option() {
    let world = World::new();
    world.run(on("-V", step(":"))).await;
    let arguments = world.line("arguments").await;
    assert!(arguments.ends_with("\n--\n-V\nexec sh -s") && arguments.contains("BatchMode=yes"));
    assert!(!arguments.contains("HostKey") && !arguments.contains("KnownHosts"));
}

#[tokio::test]
async fn steps_share_a_connection_until_a_command_has_touched_the_host() {
    let world = World::new();
    let socket_of = async |work: Work| {
        world.run(work).await;
        world.line("arguments").await.lines().find_map(|line| line.strip_prefix("ControlPath=")).unwrap().to_owned()
    };
    let look = |host| Work::Step(Box::new(on(host, step(":"))));
    let web1 = socket_of(look("web1")).await;
    let web2 = socket_of(look("web2")).await;
    assert!(web1 != web2 && web1.len() + 55 < 104 && socket_of(look("web1")).await == web1);

    assert_eq!(socket_of(Work::Command(command_on("web1", ":"))).await, "none");
    assert!(socket_of(look("web1")).await != web1 && socket_of(look("web2")).await == web2);

    world.runner.close_connections(Some(world.run)).await;
    assert!(!std::path::Path::new(&web1).parent().unwrap().exists());
}

#[tokio::test]
async fn only_the_command_after_a_precheck_uses_its_connection() {
    let world = World::new();
    let socket_of = async |connection| {
        world.run(CommandWork { connection, ..command_on("web1", ":") }).await;
        world.line("arguments").await.lines().find_map(|line| line.strip_prefix("ControlPath=")).unwrap().to_owned()
    };
    let older = socket_of(Connection::Kept).await;
    let kept = socket_of(Connection::Kept).await;
    assert!(kept != older && kept != "none");
    // The stand-in for ssh makes no socket.
    fs::write(&kept, "").unwrap();
    assert_eq!(socket_of(Connection::Own).await, "none");
    assert_eq!(socket_of(Connection::OfThePrecheck).await, kept);
    assert_eq!(socket_of(Connection::OfThePrecheck).await, "none");
}

#[tokio::test]
async fn a_host_that_refuses_is_unreachable_in_sshs_words() {
    let exit = World::new().run(command_on("refuses", ":")).await.exit;
    assert_eq!(exit, Exit::Unreachable("ssh: connect to host refuses port 22: Connection refused".into()));
}

#[tokio::test]
async fn a_login_that_is_dropped_is_tried_again_and_its_command_runs_once() {
    let world = World::new();
    assert!(world.run(command_on("crowded", "echo once >>ran")).await.passed());
    assert_eq!((world.line("ran").await.as_str(), fs::read(world.file("logins")).unwrap().len()), ("once", 3));
}

#[tokio::test]
async fn a_link_that_is_dropped_after_the_start_is_not_tried_again() {
    let world = World::new();
    let running = world.start(command_on("crowded", &format!("echo once >>ran; {}", awaits("go"))));
    world.line("ran").await;
    cut_the_link(&world).await;
    assert!(matches!(running.ran().await.exit, Exit::Unknown(_)));
    assert_eq!(fs::read(world.file("logins")).unwrap().len(), 3);
    world.touch("go");
}

#[tokio::test]
async fn a_command_goes_nowhere_else_on_a_later_try() {
    let world = World::new();
    world.folder.make_work().unwrap();
    world.touch("moves");
    assert_eq!(world.run(command_on("crowded", ":")).await.exit, Exit::Moved("ops@elsewhere.test:22".into()));
}

#[tokio::test]
async fn a_login_script_may_end_by_starting_another_shell() {
    let world = World::new();
    let is_installed = |shell: &&str| std::process::Command::new(shell).args(["-c", "exit"]).status().is_ok();
    for shell in ["bash"].into_iter().chain(["zsh", "tcsh"].into_iter().filter(is_installed)) {
        let ran = world.run(on(&format!("bashrc-execs-{shell}"), step("echo ran; exit 3"))).await;
        assert_eq!((ran.exit, ran.tail.as_str()), (Exit::Code(3), "ran"), "{shell}");
    }
}

#[tokio::test]
async fn a_command_is_not_sent_before_the_host_answers() {
    let world = World::new();
    let running = world.start(command_on("mute", "echo the-fix"));
    world.line("heard").await;
    cut_the_link(&world).await;
    assert!(matches!(running.ran().await.exit, Exit::Unreachable(_)));
    assert!(!world.line("heard").await.contains("the-fix"));
}

#[tokio::test]
async fn a_missing_ssh_names_the_fix() {
    let mut world = World::new();
    world.runner.ssh.program = world.dir.path().join("missing").into();
    for ran in [world.run(on("web1", step(":"))).await, world.run(command_on("web1", ":")).await] {
        assert!(matches!(&ran.exit, Exit::NotStarted(why) if why.contains("install the OpenSSH client")), "{ran:?}");
    }
}

#[tokio::test]
async fn a_destination_is_resolved_and_a_command_goes_nowhere_else() {
    let world = World::new();
    let resolve = |target: &str| world.start(Work::Resolve { target: target.into() });
    assert_eq!(resolve("web1").result().await, JobResult::Resolved(Ok(destination("web1"))));
    assert!(matches!(resolve("bad").result().await, JobResult::Resolved(Err(why)) if why.ends_with("option: prot")));

    let destination = Destination::Ssh { target: "web2".into(), resolved: "ops@web1.test:22".into() };
    let ran = world.run(CommandWork { destination, ..command("echo >ran") }).await;
    assert_eq!(ran.exit, Exit::Moved("ops@web2.test:22".into()));
    assert!(!world.file("ran").exists());
}

#[tokio::test]
async fn a_resolve_can_be_cancelled() {
    let world = World::new();
    let running = world.start(Work::Resolve { target: "slow".into() });
    world.pid("client").await;
    assert_eq!(running.cancel().await.exit, Exit::Cancelled);
    world.gone("client").await;
}

#[tokio::test]
async fn the_host_ends_a_job_at_its_timeout() {
    let world = World::new();
    let text = r#"sh -c 'trap "" TERM; echo $$ >pid; sleep 60' & echo waiting; wait"#;
    let ran = world.run(CommandWork { timeout: SHORT, ..command_on("web1", text) }).await;
    assert_eq!((ran.exit, ran.tail.as_str()), (Exit::TimedOut, "waiting"));
    world.gone("pid").await;
}

#[tokio::test]
async fn a_cancelled_step_is_ended_on_the_host() {
    let world = World::new();
    let running = world.start(on("web1", step("sleep 60 & echo $! >pid; wait")));
    world.pid("pid").await;
    let ran = running.cancel().await;
    assert_eq!((ran.exit, ran.tail.as_str()), (Exit::Cancelled, ""));
    world.gone("pid").await;
}

/// These need the stand-in's host to outlive its client, which takes `setsid`.
#[cfg(target_os = "linux")]
mod beyond_the_link {
    use super::*;

    #[tokio::test]
    async fn a_lost_link_ends_a_step() {
        let world = World::new();
        let running = world.start(on("web1", step("sleep 60 & echo $! >pid; wait")));
        world.pid("pid").await;
        cut_the_link(&world).await;
        assert!(matches!(running.ran().await.exit, Exit::Unknown(_)));
        world.gone("pid").await;
    }

    #[tokio::test]
    async fn a_lost_link_leaves_a_command_to_finish_even_if_it_prints() {
        let world = World::new();
        let prints = "head -c 300000 /dev/zero && head -c 300000 /dev/zero >&2";
        let running =
            world.start(command_on("web1", &format!("echo began; {}; {prints} && echo yes >ended", awaits("go"))));
        until("the log", || world.last_log() == "began\n").await;
        cut_the_link(&world).await;
        assert!(matches!(running.ran().await.exit, Exit::Unknown(_)));
        world.touch("go");
        assert_eq!(world.line("ended").await, "yes");
    }

    #[tokio::test]
    async fn a_daemon_neither_holds_its_step_open_nor_dies_with_the_link() {
        let world = World::new();
        let daemon = format!("{}; head -c 300000 /dev/zero && echo alive >daemon", awaits("go"));
        assert!(world.run(on("web1", step(&format!("({daemon}) &")))).await.passed());
        assert!(!world.file("daemon").exists());
        world.gone("client").await;
        world.touch("go");
        assert_eq!(world.line("daemon").await, "alive");
    }

    #[tokio::test]
    async fn a_command_that_outlives_its_timeout_has_an_unknown_outcome() {
        let world = World::new();
        let text = format!("setsid sh -c 'echo $$ >pid; {}'; :", awaits("go"));
        let ran = world.run(CommandWork { timeout: SHORT, ..command_on("web1", &text) }).await;
        assert!(matches!(ran.exit, Exit::Unknown(_)), "{ran:?}");
        world.touch("go");
        world.gone("pid").await;
    }
}
