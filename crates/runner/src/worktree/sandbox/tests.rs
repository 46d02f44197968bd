use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::time::Duration;

use landlock::ABI;
use loopbot_model::{Exit, Ran, Sandbox, StepWork};

use super::linux::{NEWEST, abi};
use crate::testing::{alive, awaits, until};
use crate::worktree::fixture::{Project, sh};

const PYTHON: &str = "/usr/bin/python3";

impl Project {
    async fn confined(&self, sandbox: &Sandbox, code: &str) -> Ran {
        self.world.run(StepWork { sandbox: Some(sandbox.clone()), ..self.step(code) }).await
    }

    /// Asserts that the code is denied in the sandbox, and passes outside it.
    async fn denies(&self, sandbox: &Sandbox, code: &str) {
        let ran = self.confined(sandbox, code).await;
        let denied = ["Permission denied", "not permitted", "cross-device"].iter().any(|why| ran.tail.contains(why));
        assert!(matches!(ran.exit, Exit::Code(1..)) && denied, "{code}: {ran:?}");
        let ran = self.run(code).await;
        assert!(ran.passed(), "{code}: {ran:?}");
    }
}

#[tokio::test]
async fn ordinary_work_goes_on_inside() {
    let mut project = Project::new();
    sh(&project.repo, "git clone -q --shared . ../borrower");
    project.checkout.worktree.repo = project.outside("borrower");
    let python = "import os, tempfile; os.rename(tempfile.mkstemp()[1], 'src/moved'); print('python')";
    let script = project.world.script("check.py", &format!("#!{PYTHON}\n{python}"));
    let work = StepWork { code: script.code, sandbox: Some(Sandbox::default()), ..project.step("") };
    let ran = project.world.run(work).await;
    assert_eq!(ran.stdout.as_deref(), Some("python"), "{ran:?}");

    project.world.touch("artifact");
    let code = r#"set -e; cat; echo two >a.txt; git status -s; git diff | tail -1; git log --format=%s >/dev/stdout
        cat "$LOOP_RUN_DIR/artifact" /proc/self/status /etc/passwd >/dev/null; test "$HOME" = "$TMPDIR"
        printf '#!/bin/sh\npython3 -V' >~/own; chmod +x ~/own; ~/own >/dev/null"#;
    let ran = project.confined(&Sandbox::default(), code).await;
    assert!(ran.passed(), "{ran:?}");
    assert_eq!(ran.stdout.as_deref(), Some(" M a.txt\n?? src/moved\n+two\nfirst"));
}

#[tokio::test]
async fn only_the_tree_and_its_home_can_be_written() {
    let project = Project::new();
    sh(&project.outside(""), "echo hush >file");
    let file = project.outside("file");
    let repo = project.repo.display();
    let file = file.display();
    for code in [
        &format!("cat {file}"),
        &format!("ln -sf {file} link; cat link"),
        &format!("ln {file} hard"),
        &format!("{PYTHON} -c 'import os; os.truncate(\"{file}\", 0)'"),
        &format!("rm {file}"),
        &format!("cat '{repo}/.git/config'"),
        &format!("touch '{repo}/.git/objects/new'"),
        r#"touch "$LOOP_RUN_DIR/new""#,
        r#"touch "$LOOP_DIR/new""#,
        r#"ls "$LOOP_RUN_DIR/../logs""#,
        "git config core.pager cat",
        "touch ../beside",
    ] {
        project.denies(&Sandbox::default(), code).await;
    }
}

#[tokio::test]
async fn what_is_private_stays_so_inside_a_readable_folder() {
    let mut project = Project::new();
    let files = "mkdir -p data .ssh etc/bot keys; ln -s etc/bot/real token; ln -s ../keys/linked .ssh/linked
        touch data/loopbot.db loopbot.toml .ssh/id etc/bot/real etc/bot/open keys/linked; ln -s data alias";
    sh(&project.outside(""), files);
    project.world.runner.private.extend([project.world.dir.path().join("token")]);
    let top = project.outside("");
    let sandbox = Sandbox { read: vec![top.clone(), top.join("alias"), top.join("missing")], ..Sandbox::default() };
    let cat = |name| format!("cat {}", top.join(name).display());
    assert!(project.confined(&sandbox, &cat("etc/bot/open")).await.passed());
    for name in
        ["data/loopbot.db", "alias/loopbot.db", "loopbot.toml", ".ssh/id", "keys/linked", "token", "etc/bot/real"]
    {
        project.denies(&sandbox, &cat(name)).await;
    }
    project.denies(&sandbox, &format!("echo >{}", top.join("etc/bot/open").display())).await;
}

#[tokio::test]
async fn the_bots_process_is_out_of_reach() {
    let project = Project::new();
    let sandbox = Sandbox::default();
    let bot = std::process::id();
    project.denies(&sandbox, &format!("true </proc/{bot}/environ")).await;
    let every_thread = format!(
        "for file in /proc/{bot}/task/*/mem /proc/{bot}/task/*/environ; do
        if true <$file; then echo $file; fi; done; grep CapPrm /proc/self/status"
    );
    let ran = project.confined(&sandbox, &every_thread).await;
    assert_eq!(ran.stdout.as_deref(), Some("CapPrm:\t0000000000000000"));
    if abi() >= ABI::V6 {
        project.denies(&sandbox, &format!("kill -0 {bot}")).await;
    }
}

#[tokio::test]
async fn sockets_outside_are_closed_on_any_kernel() {
    let project = Project::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let path = project.outside("agent");
    let name = project.world.run.to_string();
    let _named = UnixListener::bind(&path).unwrap();
    let _nameless = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let open = Sandbox { network: true, ..Sandbox::default() };
    let _datagrams = UnixDatagram::bind(project.outside("log")).unwrap();
    let all = [
        (true, "socket()", format!("('127.0.0.1', {})", tcp.local_addr().unwrap().port())),
        (true, "socket(type=SOCK_DGRAM)", format!("('127.0.0.1', {})", udp.local_addr().unwrap().port())),
        (false, "socket(AF_UNIX)", format!("chr(0) + '{name}'")),
        (false, "socket(AF_UNIX)", format!("'{}'", path.display())),
        (false, "socketpair(type=SOCK_DGRAM)[0]", format!("'{}'", project.outside("log").display())),
    ];
    for newest in [ABI::V9, ABI::V3] {
        NEWEST.set(newest);
        for (is_network, socket, address) in &all {
            let code = format!("{PYTHON} -c \"from socket import *; {socket}.connect({address})\"");
            project.denies(&Sandbox::default(), &code).await;
            assert_eq!(project.confined(&open, &code).await.passed(), *is_network, "{code}");
        }
        let own_pipe = format!("{PYTHON} -c 'import asyncio; asyncio.run(asyncio.sleep(0))'");
        assert!(project.confined(&Sandbox::default(), &own_pipe).await.passed());
    }
}

#[tokio::test]
async fn nothing_outlives_its_step() {
    let project = Project::new();
    let bystander = project
        .world
        .start(StepWork { sandbox: Some(Sandbox::default()), ..project.step("echo $$ >bystander; sleep 60") });
    let pid = async |name: &str| sh(project.tree().await.path(), &format!("{}; cat {name}", awaits(name)));
    for (newest, prefix) in [(ABI::V9, "setsid env -i"), (ABI::V3, "setsid"), (ABI::V3, "env -i")] {
        NEWEST.set(newest);
        if newest == ABI::V3 || abi() >= ABI::V6 {
            let code =
                format!("rm -f pid; {prefix} /bin/sh -c 'echo $$ >new; mv new pid; exec sleep 60' & {}", awaits("pid"));
            assert!(project.confined(&Sandbox::default(), &code).await.passed());
            let left = pid("pid").await.parse().unwrap();
            until("what it left to end", || !alive(left)).await;
        }
    }
    assert!(alive(pid("bystander").await.parse().unwrap()));
    assert_eq!(bystander.cancel().await.exit, Exit::Cancelled);
}

#[tokio::test]
async fn git_waits_for_a_sandboxed_step() {
    let project = Project::new();
    let tree = project.tree().await;
    let running = project.world.start(StepWork { sandbox: Some(Sandbox::default()), ..project.step(">up; sleep 60") });
    until("the step", || tree.path().join("up").exists()).await;
    assert!(tokio::time::timeout(Duration::from_millis(500), tree.reset()).await.is_err());
    running.cancel().await;
    tree.reset().await.unwrap();
}

#[tokio::test]
async fn with_too_old_a_kernel_nothing_runs_unless_the_config_opts_out() {
    let project = Project::new();
    let code = r#"touch "$LOOP_RUN_DIR/ran""#;
    let optional = Sandbox { required: false, ..Sandbox::default() };
    assert_eq!(project.confined(&optional, code).await.exit, Exit::Code(1));
    NEWEST.set(ABI::V3);
    assert_eq!(project.confined(&Sandbox::default(), code).await.exit, Exit::Code(1));

    for newest in [ABI::V2, ABI::Unsupported] {
        NEWEST.set(newest);
        let exit = project.confined(&Sandbox::default(), code).await.exit;
        assert!(matches!(&exit, Exit::NotStarted(why) if why.contains("`required = false` under `[sandbox]`")));
    }
    assert!(!project.world.file("ran").exists());
    assert!(project.confined(&optional, code).await.passed());
    assert!(project.world.last_log().contains("runs with no sandbox"));
}
