//! A folder with a config and loops, and the binary run in it with a clean environment.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Desk {
    folder: TempDir,
    pub env: Vec<(&'static str, String)>,
}

/// A process that has ended.
#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Ended when dropped, so that a failed test leaves nothing behind.
pub struct Running(Child, [PathBuf; 2]);

impl Desk {
    pub fn empty() -> Self {
        Self {
            folder: tempfile::Builder::new().prefix("a desk ").tempdir().expect("a scratch folder"),
            env: Vec::new(),
        }
    }

    /// Ana is at this terminal, and may approve.
    pub fn new() -> Self {
        let desk = Self::empty();
        let uid = Uid::current();
        let me = User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name);
        let config =
            format!("[people.ana]\nos_user = '{me}'\n[hosts.here]\nlocal = true\n[defaults]\napprovers = ['ana']\n");
        desk.write("loopbot.toml", &config);
        desk.write("manifests/hello.yaml", include_str!("../../manifests/hello.yaml"));
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().expect("a folder")).expect("a writable folder");
        std::fs::write(self.path(name), text).expect("a writable file");
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn configure(&self, more: &str) {
        self.write("loopbot.toml", &(self.read("loopbot.toml") + more + "\n"));
    }

    /// Its steps and commands find this folder as `$HOME`.
    pub fn add_loop(&self, name: &str, steps: Value) {
        let manifest = json!({"version": 1, "name": name, "objective": "Done.", "autonomy": "draft", "hosts": ["here"], "steps": steps});
        self.write(&format!("manifests/{name}.yaml"), &manifest.to_string());
    }

    /// A loop that offers these commands, and applies them.
    pub fn add_plan(&self, name: &str, risk: &str, commands: &[&str]) {
        self.write(
            &format!("{name}.json"),
            &json!({"title": "Trim", "host": "here", "risk": risk, "commands": commands}).to_string(),
        );
        self.add_loop(
            name,
            json!([
                {"id": "plan", "run": format!("cat ~/{name}.json"), "output": "plan"},
                {"id": "review", "gate": {"plan": "plan"}},
                {"id": "execute", "apply": "review"},
            ]),
        );
    }

    /// With its stdin left open.
    pub fn start(&self, line: &str) -> Running {
        self.start_with(line, &self.env)
    }

    pub fn start_with(&self, line: &str, env: &[(&str, String)]) -> Running {
        let output = || tempfile::NamedTempFile::new_in(self.path("")).expect("a file").keep().expect("a kept file");
        let ((stdout, stdout_path), (stderr, stderr_path)) = (output(), output());
        let mut command = Command::new(env!("CARGO_BIN_EXE_loopbot"));
        command.args(line.split_whitespace()).current_dir(self.path("")).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").expect("a PATH"))
            .env("HOME", self.path(""))
            .env("TMPDIR", self.path(""))
            .envs(env.to_vec());
        let child = command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().expect("the binary");
        Running(child, [stdout_path, stderr_path])
    }

    pub fn answer(&self, line: &str, answers: &str) -> Ended {
        let mut running = self.start(line);
        running.types(answers);
        running.wait()
    }

    pub fn run(&self, line: &str) -> Ended {
        self.answer(line, "")
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).exits(0).stdout).expect("JSON on stdout")
    }

    /// The state and reason of the newest run.
    pub fn ending(&self) -> String {
        let run = &self.json("runs")[0];
        [&run["state"], &run["reason"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    }

    pub fn open_gate(&self) -> Option<String> {
        self.json("pending")[0]["id"].as_str().map(str::to_owned)
    }
}

impl Running {
    pub fn types(&mut self, text: &str) {
        self.0.stdin.as_mut().expect("an open stdin").write_all(text.as_bytes()).expect("a reader");
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).expect("a live process");
    }

    #[cfg(feature = "temporal")]
    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().expect("a child of this process").is_some()
    }

    fn output(&self) -> [String; 2] {
        self.1.each_ref().map(|path| std::fs::read_to_string(path).expect("its output"))
    }

    pub fn log(&self) -> String {
        self.output().concat()
    }

    pub async fn says(&self, words: &str) {
        crate::fakes::until(words, || self.output().concat().contains(words).then_some(())).await;
    }

    /// Closes its stdin first.
    pub fn wait(mut self) -> Ended {
        let code = self.0.wait().expect("an exit").code().unwrap_or(-1);
        let [stdout, stderr] = self.output();
        Ended { code, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn with(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no {words:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}
