//! What only a terminal gets: a progress line, colour and completions.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::json;

use super::desk::Desk;

const ERASE: &str = "\r\x1b[K";

/// All that `run slow` prints to a terminal. Its step ends once `awaited` has been shown.
fn at_a_terminal(term: &str, awaited: &str) -> String {
    let desk = Desk::new();
    let step = "for _ in $(seq 300); do [ -e ~/go ] && sleep 1 && exit; sleep .1; done; exit 1";
    desk.add_loop("slow", json!([{"id": "dawdle", "run": step}]));
    let pty = nix::pty::openpty(None, None).expect("a pty");
    let mut child = Command::new(env!("CARGO_BIN_EXE_loopbot"))
        .args(["run", "slow"])
        .current_dir(desk.path(""))
        .env_clear()
        .envs([("TERM", term), ("PATH", "/usr/bin:/bin")])
        .env("HOME", desk.path(""))
        .stdin(Stdio::null())
        .stdout(pty.slave.try_clone().expect("a second handle"))
        .stderr(pty.slave)
        .spawn()
        .expect("the binary");
    let mut master = File::from(pty.master);
    let mut shown = Vec::new();
    let mut chunk = [0; 4096];
    // A pty ends with an error.
    while let Ok(count @ 1..) = master.read(&mut chunk) {
        shown.extend(&chunk[..count]);
        if String::from_utf8_lossy(&shown).contains(awaited) {
            desk.write("go", "");
        }
    }
    let shown = String::from_utf8_lossy(&shown).into_owned();
    assert!(child.wait().expect("an exit").success(), "{shown}");
    shown
}

#[test]
fn a_progress_line_names_the_step_and_is_erased_before_anything_else_prints() {
    let shown = at_a_terminal("xterm", "slow #1 · dawdle");
    let lines: Vec<_> = shown.split(ERASE).filter(|piece| piece.contains("· dawdle")).collect();
    assert!(!lines.is_empty() && lines.iter().all(|line| !line.contains('\n')), "{shown:?}");
    assert!(shown.rsplit(ERASE).next().unwrap().contains("\x1b[1m"), "the result follows, in bold: {shown:?}");
}

#[test]
fn neither_a_dumb_terminal_nor_a_file_gets_an_escape() {
    assert!(!at_a_terminal("dumb", "slow").contains('\x1b'));
    let mut desk = Desk::new();
    desk.env.push(("TERM", "xterm".into()));
    desk.add_loop("slow", json!([{"id": "dawdle", "run": "sleep 1"}]));
    let said = desk.run("run slow").exits(0);
    assert!(!said.stdout.contains('\x1b') && said.stderr.is_empty());
}

#[test]
fn bash_completes_verbs_and_their_flags() {
    let desk = Desk::empty();
    desk.write("loopbot.bash", &desk.run("completions bash").exits(0).stdout);
    let complete = |words: &str| {
        let script = format!(
            ". ./loopbot.bash; COMP_WORDS=(loopbot {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _loopbot loopbot ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let output = Command::new("bash").args(["-c", &script]).current_dir(desk.path("")).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(
        ["doc", "doctor --se", "push-back --j"].map(complete),
        ["doctor\n", "--send-card --send-page\n", "--json\n"]
    );
    desk.run("completions cmd").exits(2).with("zsh");
}
