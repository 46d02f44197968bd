//! Seeing what really runs, without asking the bot: the programs that host-health's plans call keep a ledger.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::conversations::team::Team;

/// Each line of the two plans calls just one of these, or the scratch service's script.
const WATCHED: [&str; 3] = ["gzip", "truncate", "du"];
const IS_WATCHED: &str = "LOOPBOT_TEST_IS_WATCHED";

/// Steps call the same programs, but only they get `LOOP_RUN_DIR`. A command starts in its run's folder.
fn note_the_call(name: &str) -> String {
    format!("#!/bin/sh\n[ -n \"${{LOOP_RUN_DIR:-}}\" ] || echo \"{name} $*\" >>\"${{PWD%/data/*}}/ledger\"\n")
}

pub fn is_watching() -> bool {
    env::var_os(IS_WATCHED).is_some()
}

/// Commands inherit the PATH of the process, which a test cannot change. So the test runs again, in one of its own.
pub fn run_this_test_watched() {
    let bin = tempfile::tempdir().expect("a temporary folder");
    let path = env::var_os("PATH").expect("a PATH");
    for name in WATCHED {
        let Some(real) = env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file()) else {
            continue;
        };
        let wrapper = bin.path().join(name);
        fs::write(&wrapper, format!("{}exec '{}' \"$@\"\n", note_the_call(name), real.display())).expect("a wrapper");
        fs::set_permissions(wrapper, fs::Permissions::from_mode(0o700)).expect("an executable wrapper");
    }
    let path = env::join_paths([bin.path().to_owned()].into_iter().chain(env::split_paths(&path))).expect("a PATH");
    let mut test = Command::new(env::current_exe().expect("the test binary"));
    test.args(["--exact", std::thread::current().name().expect("a test's thread has its name"), "--nocapture"]);
    // The fakes speak plain HTTP, and each of some two hundred bots would read all the system's certificates.
    test.env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR");
    let output = test.env("PATH", path).env(IS_WATCHED, "1").output().expect("the test binary starts");
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    println!("{said}");
}

pub fn watch_the_service(team: &Team) {
    let script = team.path("bin/webapp");
    let text = fs::read_to_string(&script).expect("the scratch service");
    fs::write(script, note_the_call("$0") + &text).expect("the scratch service");
}

/// Whether any process works in this folder. Without `/proc`, none is seen.
pub fn is_in_use(folder: &Path) -> bool {
    let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.any(|process| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder)))
}
