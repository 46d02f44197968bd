//! The collectors and the plans that come of them, on real files in a scratch folder.
//!
//! Each test runs with the system's `sh` and tools, and again with busybox's alone if that is installed.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use loopbot_model::{Finding, Plan, Risk};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::session::{Session, input, run_in};

/// A host whose log folder, `$LOGS`, may hold 1 MB. Nothing else of this machine is looked at.
struct Scratch {
    root: TempDir,
    logs: PathBuf,
    path: String,
    services: Value,
}

fn with_each_shell(test: impl Fn(&mut Scratch)) {
    let path = env::var("PATH").expect("a PATH");
    let busybox = env::split_paths(&path).map(|folder| folder.join("busybox")).find(|file| file.is_file());
    for busybox in [None].into_iter().chain(busybox.map(Some)) {
        let root = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir().expect("a folder");
        let logs = root.path().canonicalize().expect("a folder").join("my logs");
        let bin = root.path().join("bin");
        [&logs, &bin].into_iter().try_for_each(fs::create_dir).expect("new folders");
        if let Some(busybox) = &busybox {
            let applets = Command::new(busybox).arg("--list").output().expect("busybox runs").stdout;
            String::from_utf8_lossy(&applets)
                .lines()
                .try_for_each(|name| symlink(busybox, bin.join(name)))
                .expect("links");
        }
        // No test may reach this machine's sudo.
        fs::write(bin.join("sudo"), "#!/bin/sh\nexit 1\n").expect("a file");
        fs::set_permissions(bin.join("sudo"), fs::Permissions::from_mode(0o700)).expect("a mode");
        println!("with {}", if busybox.is_some() { "busybox" } else { "the system's tools" });
        let path = if busybox.is_some() { bin.display().to_string() } else { format!("{}:{path}", bin.display()) };
        test(&mut Scratch { root, logs, path, services: json!([]) });
    }
}

/// `text FILE KB`, `noise FILE KB` and `aged DAYS FILE...` make the files of a test.
const HELPERS: &str = r#"set -e; umask 022
text() { yes 'GET /index.html 200 "a line of an ordinary log"' | head -c $(($2 * 1024)) >"./$1"; }
noise() { head -c $(($2 * 1024)) /dev/urandom >"./$1"; }
aged() { at=$(($(date +%s) - $1 * 86400)); shift; touch -d "@$at" "$@"; }
"#;

impl Scratch {
    fn shell(&self) -> Command {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", &self.path).current_dir(&self.logs);
        shell
    }

    fn passes(&self, code: &str) -> bool {
        self.shell().args(["-ec", code]).stdin(Stdio::null()).status().expect("a shell").success()
    }

    fn sh(&self, code: &str) {
        assert!(self.passes(&format!("{HELPERS}{code}")), "{code}");
    }

    fn session(&self) -> Session<'_> {
        let vars = json!({
            "discover": false, "mounts": [], "memory_percent": 100, "load_per_core": 1000,
            "log_dirs": [self.logs], "log_dir_mb": 1, "services": self.services,
        });
        Session {
            input: input(vars),
            check: None,
            host: Box::new(|script| run_in(self.shell(), &script.text())),
            scripts: 0,
        }
    }

    fn finding(&self) -> Finding {
        self.session().inspect().pop().expect("a finding")
    }

    fn plan(&self, push_backs: u32) -> Result<Plan, String> {
        self.session().plan(&self.finding(), push_backs)
    }

    fn may_run(&self, plan: &Plan) -> bool {
        self.passes(plan.precheck.as_ref().expect("a precheck"))
    }

    /// Runs a plan as the bot does, and shows that it is what makes the host healthy.
    fn apply(&self, plan: &Plan) {
        let verify = plan.verify.as_ref().expect("a verify");
        assert!(self.may_run(plan) && !self.passes(verify), "{plan:#?}");
        plan.commands.iter().for_each(|command| assert!(self.passes(command), "{command}"));
        assert!(self.passes(verify) && !self.may_run(plan), "{plan:#?}");
        assert_eq!(self.session().inspect(), []);
    }
}

#[test]
fn looking_and_planning_change_nothing() {
    with_each_shell(|host| {
        let listing = "find . -exec stat -c '%n %s %Y %Z %a' {} + | sort";
        host.sh(&format!("text app.log 1500; noise app.log.1.gz 900; aged 2 app.log.1.gz; {listing} >../before"));
        assert!(host.session().report().contains("Plan:"));
        host.sh(&format!("{listing} | cmp - ../before"));
    });
}

#[test]
fn a_live_log_is_compressed_first_and_truncated_after_a_push_back() {
    with_each_shell(|host| {
        host.sh("text app.log 3000; cp app.log ../copy");
        let first = host.plan(0).unwrap();
        let second = host.plan(1).unwrap();
        assert_eq!((first.title.as_str(), first.risk), ("Compress app.log", Risk::Medium));
        assert_eq!(
            (second.title.as_str(), second.losses()),
            ("Truncate app.log", &["everything in app.log".to_owned()][..])
        );
        assert!(host.plan(2).unwrap_err().contains("no other fix"));
        host.apply(&first);
        host.sh("gzip -dc app.log.gz | cmp - ../copy; test -e app.log");
    });
}

#[test]
fn an_earlier_archive_is_not_overwritten() {
    with_each_shell(|host| {
        host.sh("text app.log 3000; echo earlier >app.log.gz");
        host.apply(&host.plan(0).unwrap());
        host.sh("grep -qx earlier app.log.gz");
    });
}

#[test]
fn compressing_a_rotated_log_loses_nothing_and_is_low_risk() {
    with_each_shell(|host| {
        host.sh("text syslog-20260131 3000; aged 2 syslog-20260131");
        let plan = host.plan(0).unwrap();
        assert_eq!((plan.risk, plan.loses.as_deref()), (Risk::Low, Some(&[][..])));
        host.apply(&plan);
        host.sh("test $(gzip -dc syslog-20260131.gz | wc -c) = 3072000");
    });
}

#[test]
fn the_oldest_of_many_rotated_logs_go_and_the_newest_stay() {
    with_each_shell(|host| {
        host.sh("echo live >app.log; for n in $(seq 40); do noise app.log.$n.gz 48; aged $n app.log.$n.gz; done");
        host.apply(&host.plan(0).unwrap());
        host.sh("test -s app.log; for n in $(seq 15); do test -s app.log.$n.gz; done; test ! -e app.log.22.gz");
    });
}

#[test]
fn a_log_that_is_rotated_or_swapped_while_the_card_waits_stops_the_plan() {
    for change in
        ["mv app.log app.log.1; : >app.log", "mv app.log.1 ../moved; ln -s ../moved app.log.1; text other 3000"]
    {
        with_each_shell(|host| {
            host.sh("head -c 1500k /dev/urandom | base64 | tee app.log >app.log.1; aged 3 app.log.1");
            let plans: Vec<_> = (0..).map_while(|push_backs| host.plan(push_backs).ok()).collect();
            assert!(!plans.is_empty() && plans.iter().all(|plan| host.may_run(plan)));
            host.sh(change);
            assert!(plans.iter().all(|plan| !host.may_run(plan)), "{plans:#?}");
        });
    }
}

#[test]
fn a_rotated_log_that_is_still_open_is_not_removed() {
    with_each_shell(|host| {
        host.sh("text app.log.1 3000; aged 2 app.log.1");
        let _open = fs::OpenOptions::new().append(true).open(host.logs.join("app.log.1")).unwrap();
        let plans: Vec<_> = (0..).map_while(|push_backs| host.plan(push_backs).ok()).collect();
        assert!(
            plans.len() == 2 && plans.iter().all(|plan| plan.commands.last().unwrap().starts_with("truncate")),
            "{plans:#?}"
        );
    });
}

#[test]
fn only_plain_logs_are_touched() {
    with_each_shell(|host| {
        host.sh(
            "mkdir audit kafka db; for name in wtmp.1 data.csv audit/audit.log mysql-bin.000001 kafka/00000000.log db/orders.log table
             do text $name 300; done
             echo 15 >db/PG_VERSION; noise binary.log 900; ln table hard.log; text ../precious 900; ln -s ../precious link.log
             { printf 'SQLite format 3'; cat table; } >queue.log; find . -type f | while read -r file; do aged 2 \"$file\"; done",
        );
        let why = host.plan(0).unwrap_err();
        assert!(
            why.contains("No rule can safely free")
                && why.contains("binary.log is named like a log, but holds other data"),
            "{why}"
        );
    });
}

#[test]
fn awkward_names_are_quoted_and_never_evaluated() {
    with_each_shell(|host| {
        for name in ["a b", "it's", r#"q"\n"#, "$(touch evaluated)", "`touch evaluated`;*", "-rf", "журнал-é"] {
            fs::write(host.logs.join(format!("{name}.log")), "a line of a log\n".repeat(100_000)).unwrap();
            host.apply(&host.plan(0).unwrap());
            assert!(host.logs.join(format!("{name}.log.gz")).exists(), "{name}");
        }
        host.sh("test ! -e evaluated");
    });
}

#[test]
fn names_that_hide_something_are_never_offered() {
    with_each_shell(|host| {
        let forged = "x\n81a4 9999 512 1:1 1 0 0 1536000 /outside";
        for name in
            ["a\tb", "a\x1b[2K", "a\u{200b}b", "a\u{202e}b", "a\nb", "x\n= 0\n$ about_host", &forged.replace('/', "")]
        {
            let file = host.logs.join(format!("{name}.log"));
            fs::write(&file, "a line of a log\n".repeat(100_000)).unwrap();
            let why = host.plan(0).unwrap_err();
            assert!(
                why.contains("No rule can safely free") && loopbot_model::text::first_hidden(&why).is_none(),
                "{why:?}"
            );
            fs::remove_file(file).unwrap();
        }
    });
}

#[test]
fn a_plan_that_is_not_enough_says_so() {
    with_each_shell(|host| {
        host.sh("noise data 2000; text app.log 400");
        assert!(host.plan(0).unwrap().why.unwrap().contains("which is not enough"));
    });
}

#[test]
fn a_log_under_a_folder_that_anyone_can_write_to_is_left_alone() {
    with_each_shell(|host| {
        host.sh("mkdir app; text app/app.log 3000; chmod 777 .");
        assert!(host.plan(0).unwrap_err().contains("could swap it for a symbolic link"));
        host.sh("chmod 1777 .");
        host.apply(&host.plan(0).unwrap());
    });
}

#[test]
fn a_control_script_has_three_answers_and_is_started() {
    with_each_shell(|host| {
        let script = host.root.path().join("bin/web app");
        host.services = json!([script]);
        assert!(host.finding().title.starts_with("Could not check service web app"));
        let body = "case $1 in start) : >../up ;; status) [ -e ../up ] || exit $(cat ../status) ;; esac";
        fs::write(&script, format!("#!/bin/sh\n{body}\n")).unwrap();
        host.sh("chmod +x '../bin/web app'; echo 4 >../status");
        assert!(host.plan(0).unwrap_err().contains("not started blindly"));
        host.sh("echo 3 >../status");
        assert_eq!(host.finding().title, "web app is not running");
        host.apply(&host.plan(0).unwrap());
    });
}

#[test]
fn a_missing_log_folder_is_not_healthy() {
    with_each_shell(|host| {
        let mut session = host.session();
        session.input.configured.insert("log_dirs".into(), json!([host.logs.join("none")]));
        assert!(session.inspect()[0].title.starts_with("Could not check log folder"));
    });
}
