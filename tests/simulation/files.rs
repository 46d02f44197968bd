//! The config and the manifests, which keep being edited, and the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use loopbot::config::ConfigFile;
use loopbot_model::{Config, Timestamp, time};
use loopbot_service::{Clock, ConfigSource, Setup};
use serde_json::json;
use tempfile::TempDir;

use crate::conversations::team::{MINUTE, utc};

/// Those whom the config may name. Each has an account in both chats and at the terminal.
pub const PEOPLE: [&str; 4] = ["ana", "bo", "cy", "di"];
pub const LOOPS: [&str; 4] = ["fix", "health", "release", "roll"];
/// The window `early` is open for this many minutes at the start of each hour.
pub const WINDOW_MINUTES: u32 = 40;

/// What the config last said, when it could be read.
#[derive(Debug, Clone)]
pub struct Rights {
    pub known: BTreeSet<&'static str>,
    pub approvers: BTreeSet<&'static str>,
    pub admin: &'static str,
    /// The ssh destination of web1. Every other host is the bot's own machine.
    pub web1: &'static str,
}

/// What one version of a manifest says. Its steps get its number as `EDITION`.
#[derive(Debug, Clone, Copy)]
pub struct Edition {
    pub only_suggests: bool,
    pub quorum: usize,
    pub self_approval: bool,
    pub expires: Duration,
    pub start_within: Duration,
    pub wall_clock: Duration,
    pub rounds: u32,
    pub has_a_window: bool,
    pub max_failures: usize,
}

pub struct Files {
    folder: TempDir,
    pub rights: Rights,
    pub editions: Vec<Edition>,
    /// The newest of each loop.
    pub current: BTreeMap<&'static str, usize>,
    today: Arc<Today>,
}

/// In place of the system's clock, and of the config's own reader, which sleeps while a file settles.
struct Today {
    now: Mutex<Timestamp>,
    last_good: Mutex<Option<(ConfigFile, Arc<Config>)>>,
    mistake: Mutex<Option<String>>,
}

impl Clock for Today {
    fn now(&self) -> Timestamp {
        *self.now.lock().expect("no panic")
    }
}

impl ConfigSource for Today {
    fn current(&self) -> (Arc<Config>, Option<String>) {
        let config = self.last_good.lock().expect("no panic").as_ref().expect("a config").1.clone();
        (config, self.mistake.lock().expect("no panic").clone())
    }
}

pub fn slack_id(person: &str) -> String {
    format!("U{:0>10}", person.to_uppercase())
}

pub fn telegram_id(person: &str) -> String {
    person.bytes().map(|byte| byte.to_string()).collect()
}

impl Files {
    pub fn new(rng: &mut Rng) -> Self {
        // In memory, an fsync costs nothing.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a scratch folder");
        for name in ["data", "manifests"] {
            fs::create_dir(folder.path().join(name)).expect("a new folder");
        }
        let today = Arc::new(Today {
            now: Mutex::new(utc("2026-06-01T08:05:00Z")),
            last_good: Mutex::default(),
            mistake: Mutex::default(),
        });
        let rights = Rights { known: PEOPLE.into(), approvers: ["ana", "bo", "cy"].into(), admin: "ana", web1: "old" };
        let mut files = Self { folder, rights, editions: Vec::new(), current: BTreeMap::new(), today };
        files.write_config(rng);
        LOOPS.into_iter().for_each(|name| files.write_manifest(name, rng));
        files
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn now(&self) -> Timestamp {
        self.today.now()
    }

    pub fn wait(&self, span: Duration) {
        let later = time::after(self.now(), span);
        *self.today.now.lock().expect("no panic") = later;
    }

    pub fn setup(&self) -> Setup {
        let setup = self.today.last_good.lock().expect("no panic").as_ref().expect("a config").0.setup();
        Setup { secrets: Vec::new(), clock: self.today.clone(), config: self.today.clone(), ..setup.expect("paths") }
    }

    pub fn edit_config(&mut self, rng: &mut Rng) -> String {
        let rights = &mut self.rights;
        let person = PEOPLE[rng.usize(..PEOPLE.len())];
        match rng.u8(..10) {
            0 => {
                *self.today.mistake.lock().expect("no panic") = Some("loopbot.toml has a mistake".into());
                return "the config is broken".into();
            }
            1..=3 => rights.web1 = if rights.web1 == "old" { "new" } else { "old" },
            4 => rights.admin = person,
            5 => rights.known = PEOPLE.into_iter().filter(|other| *other != person).collect(),
            _ => {
                rights.approvers = PEOPLE.into_iter().filter(|other| *other != person && rng.u8(..6) > 0).collect();
                rights.known = PEOPLE.into();
            }
        }
        // The config refuses a role that nobody has.
        rights.approvers.insert(rights.admin);
        rights.known.insert(rights.admin);
        rights.approvers.retain(|person| rights.known.contains(person));
        self.write_config(rng);
        format!("the config now says {:?}", self.rights)
    }

    fn write_config(&mut self, rng: &mut Rng) {
        let Rights { known, approvers, admin, web1 } = &self.rights;
        let person = |name: &&str| {
            let roles = [approvers.contains(name).then_some("oncall"), (name == admin).then_some("admin")];
            let slack = slack_id(name);
            let telegram = telegram_id(name);
            let roles = Vec::from_iter(roles.iter().flatten());
            format!("{name} = {{ slack = '{slack}', telegram = {telegram}, os_user = '{name}', roles = {roles:?} }}\n")
        };
        let people = known.iter().map(person).collect::<String>();
        let max_steps = [2, 64][rng.usize(..2)];
        let early: Vec<_> = (0..24).map(|hour| format!("{hour:02}:00-{hour:02}:{WINDOW_MINUTES}")).collect();
        let text = format!(
            "max_steps = {max_steps}
            slack = {{ api_url = 'http://127.0.0.1:1' }}
            telegram = {{ api_url = 'http://127.0.0.1:1' }}
            channels.ops = {{ slack = 'C0000000OPS', telegram = -1002000000001 }}
            hosts = {{ web1.ssh = '{web1}', web2.local = true, web3.local = true, web4.local = true }}
            windows.early.times = {early:?}
            defaults = {{ channel = 'ops', escalate_to = 'ops', approvers = ['oncall'] }}
            agents.default = {{ kind = 'command', command = ['false'] }}
            autonomy.evidence = 1
            [people]\n{people}"
        );
        fs::write(self.path("loopbot.toml"), text).expect("a writable file");
        let file = ConfigFile::find(Some(&self.path("loopbot.toml"))).unwrap_or_else(|error| panic!("{error}"));
        let config = Arc::new(file.settings.clone());
        *self.today.last_good.lock().expect("no panic") = Some((file, config));
        *self.today.mistake.lock().expect("no panic") = None;
    }

    pub fn edit_manifest(&mut self, rng: &mut Rng) -> String {
        let name = LOOPS[rng.usize(..LOOPS.len())];
        if rng.u8(..8) == 0 {
            fs::write(self.path(format!("manifests/{name}.yaml")), "steps: [").expect("a writable file");
            return format!("{name} is broken");
        }
        self.write_manifest(name, rng);
        format!("{name} is now edition {}: {:?}", self.current[name], self.editions[self.current[name]])
    }

    fn write_manifest(&mut self, name: &'static str, rng: &mut Rng) {
        let edition = Edition {
            only_suggests: rng.u8(..15) == 0,
            quorum: if rng.u8(..3) == 0 { 2 } else { 1 },
            self_approval: rng.u8(..4) > 0,
            expires: MINUTE * [30, 240][rng.usize(..2)],
            start_within: MINUTE * [3, 15][rng.usize(..2)],
            wall_clock: MINUTE * [5, 60, 180][rng.usize(..3)],
            rounds: rng.u32(1..=4),
            has_a_window: rng.u8(..3) == 0,
            max_failures: rng.usize(..3) / 2,
        };
        let gate = |mut gate: serde_json::Value| {
            (gate["quorum"], gate["self_approval"]) = (json!(edition.quorum), json!(edition.self_approval));
            gate["expires"] = json!(edition.expires.as_secs());
            gate["start_within"] = json!(edition.start_within.as_secs());
            if edition.has_a_window {
                gate["window"] = json!("early");
            }
            json!({"id": "review", "gate": gate})
        };
        let review = gate(json!({"plan": "plan"}));
        let execute = json!({"id": "execute", "apply": "review"});
        let roll_out =
            json!({"id": "execute", "apply": "review", "waves": [1, 2], "max_failures": edition.max_failures});
        let inspect =
            |id| json!({"id": id, "run": "inspect", "each_host": true, "output": "findings", "allow_failure": true});
        let mut manifest = match name {
            "fix" => {
                let mut plan = json!({"id": "plan", "output": "plan", "retry": {"limit": 1, "delay": "20s"}});
                let (key, how) =
                    if rng.bool() { ("run", json!("plan")) } else { ("agent", json!({"prompt": "Plan."})) };
                plan[key] = how;
                // An agent is not told the edition, so a shell step must come first.
                let look = json!({"id": "look", "run": "look", "idempotent": true, "allow_failure": true});
                json!({"overlap": "allow", "steps": [look, plan, review, execute]})
            }
            "health" => {
                let mut plan = json!({"id": "plan", "run": "plan", "output": "plan", "env": {"FINDING": "{{ findings.next.key }}"}});
                let (key, value, execute) = match rng.bool() {
                    true => ("host", json!("{{ findings.next.host }}"), execute),
                    false => ("each_host", json!(true), roll_out),
                };
                plan[key] = value;
                let round = json!([{"id": "round", "run": "note"}, plan, review, execute, inspect("again")]);
                let repeat =
                    json!({"id": "rounds", "repeat": {"until": "findings.open | length == 0", "steps": round}});
                json!({"schedule": "0 * * * *", "autonomy": "autonomous", "allow": ["check *", "do *", "verify *"],
                    "steps": [inspect("inspect"), repeat]})
            }
            "roll" => json!({"hosts": ["web1", "web2", "web3", "web4"], "steps": [
                {"id": "plan", "run": "plan", "output": "plan", "each_host": true, "allow_failure": true}, review, roll_out,
            ]}),
            _ => json!({"steps": [
                {"id": "draft", "run": "draft", "artifact": "notes"},
                gate(json!({"prompt": "Publish?", "artifacts": ["notes"], "push_back": "draft"})),
                {"id": "publish", "run": "publish"},
                {"id": "tidy", "run": "tidy", "finally": true},
            ]}),
        };
        let common = json!({
            "version": 1, "name": name, "objective": "All is well.", "hosts": ["web1", "web2"], "autonomy": "draft",
            "env": {"EDITION": self.editions.len()},
            "budget": {"rounds": edition.rounds, "wall_clock": edition.wall_clock.as_secs()},
        });
        for (key, value) in common.as_object().expect("an object") {
            manifest.as_object_mut().expect("an object").entry(key).or_insert(value.clone());
        }
        if edition.only_suggests {
            manifest["autonomy"] = json!("suggest");
        }
        fs::write(self.path(format!("manifests/{name}.yaml")), manifest.to_string()).expect("a writable file");
        self.current.insert(name, self.editions.len());
        self.editions.push(edition);
    }
}
