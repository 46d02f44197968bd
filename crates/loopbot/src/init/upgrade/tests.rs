//! Upgrades on disk, with a made-up library. Its loop `health` had two scripts at revision 1, and has none at revision 2.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const OLD_MANIFEST: &str = "version: 1\nname: health\nobjective: Hosts are well.\nsteps:\n  \
                            - { id: look, script: inspect.sh }\n  - { id: plan, script: plan.sh }\n";
const NEW_MANIFEST: &str = "# Library revision: 2\n# This replaces inspect.sh. See prompt.md.\nversion: 1\n\
                            name: health\nobjective: No host is ill.\nsteps:\n  - { id: look, run: 'true' }\n";
const OLD: &[(&str, &str)] = &[
    ("health/loop.yaml", OLD_MANIFEST),
    ("health/inspect.sh", ". ./common.sh\n"),
    ("health/common.sh", "set -eu\n"),
    ("health/plan.sh", "echo plan\n"),
    ("health/prompt.md", "Old prompt.\n"),
    (SCHEMA, "{}\n"),
];
const NEW: &[(&str, &str)] = &[
    ("health/loop.yaml", NEW_MANIFEST),
    ("health/prompt.md", "New prompt.\n"),
    ("health/cases/tests.yaml", "cases: []\n"),
    (SCHEMA, "{\"new\": true}\n"),
];

fn files(pairs: &[(&str, &str)]) -> Files {
    pairs.iter().map(|(path, text)| ((*path).to_owned(), (*text).to_owned())).collect()
}

fn library() -> Library {
    Library::new(files(NEW), &library::hash_lines(&files(OLD)).join("\n")).unwrap()
}

/// A config and a manifests folder.
struct Site(TempDir);

impl Site {
    fn with(pairs: &[(&str, &str)]) -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::write(site.0.path().join("loopbot.toml"), "").unwrap();
        pairs.iter().for_each(|(path, text)| site.write(path, text));
        site
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join("manifests").join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    /// Every file under the manifests folder, hidden ones too.
    fn files(&self) -> Files {
        let paths = walkdir::WalkDir::new(self.path("")).into_iter().map(|entry| entry.unwrap().into_path());
        let name = |path: &Path| path.strip_prefix(self.path("")).unwrap().display().to_string();
        paths.filter(|path| path.is_file()).map(|path| (name(&path), fs::read_to_string(path).unwrap())).collect()
    }

    fn upgrade(&self) -> Report {
        upgrade(&library(), &ConfigFile::find(Some(&self.0.path().join("loopbot.toml"))).unwrap(), &[]).unwrap()
    }

    fn age(&self) -> Result<Age, BadRevision> {
        let found = loopbot_manifest::find(&self.path("")).unwrap();
        compare::age(&library().loops["health"], &Installed::read(&found[0]).unwrap().files)
    }
}

/// What happened to each file of the first loop, in order.
fn outcomes(report: &Report) -> Value {
    let files = report.loops[0].changes.files.iter();
    files.map(|file| format!("{:?} {}", file.action, file.path.file_name().unwrap().display())).collect()
}

fn note_on<'a>(report: &'a Report, file: &str) -> &'a str {
    report.loops[0].changes.files.iter().find(|each| each.path.ends_with(file)).unwrap().note.as_ref().unwrap()
}

#[test]
fn an_unedited_copy_becomes_the_new_library_and_a_second_run_does_nothing() {
    let site = Site::with(OLD);
    assert_eq!(site.age(), Ok(Age::OlderRevision { installed: 1, library: 2 }));
    let report = site.upgrade();
    let in_a_safe_order = json!([
        "Added tests.yaml",
        "Replaced prompt.md",
        "Replaced loop.yaml",
        "Removed common.sh",
        "Removed inspect.sh",
        "Removed plan.sh"
    ]);
    assert_eq!((outcomes(&report), report.loops[0].state), (in_a_safe_order, State::Upgraded));
    assert_eq!((site.files(), site.age()), (files(NEW), Ok(Age::Current)));
    assert_eq!(site.upgrade().in_words(), "health: up to date");
}

#[test]
fn line_ends_and_a_byte_order_mark_are_not_edits() {
    let site = Site::with(&[]);
    OLD.iter().for_each(|(path, text)| site.write(path, &format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    site.upgrade();
    assert_eq!(site.files(), files(NEW));
}

#[test]
fn an_edited_manifest_keeps_the_dropped_scripts_that_it_needs_until_it_is_merged() {
    let site = Site::with(OLD);
    let edited = OLD_MANIFEST.replace("script: plan.sh", "run: echo replan.sh");
    site.write("health/loop.yaml", &edited);
    let report = site.upgrade();
    let expected = json!([
        "Added tests.yaml",
        "Replaced prompt.md",
        "Removed plan.sh",
        "Kept common.sh",
        "Kept inspect.sh",
        "Kept loop.yaml"
    ]);
    assert_eq!((outcomes(&report), report.loops[0].state, report.ok), (expected, State::NeedsMerge, true));
    assert_eq!(note_on(&report, "common.sh"), "The library has dropped it, but inspect.sh still refers to it.");
    let words = report.in_words();
    assert!(
        words.contains("\n-  - { id: plan, run: echo replan.sh }\n") && words.contains("\n+# Library revision: 2\n")
    );
    assert!(words.contains("give it the line `# Library revision: 2`") && words.contains("before the next run"));
    assert_eq!(site.files()["health/loop.yaml"], edited);
    assert!(loopbot_manifest::load(&site.path("health"), None).is_ok());
    assert_eq!(site.age(), Ok(Age::OlderRevision { installed: 1, library: 2 }));

    site.write("health/loop.yaml", &NEW_MANIFEST.replace("This replaces inspect.sh.", "Ours."));
    assert_eq!(site.age(), Ok(Age::Current));
    assert_eq!(outcomes(&site.upgrade()), json!(["Removed common.sh", "Removed inspect.sh", "Kept loop.yaml"]));
}

#[test]
fn an_edited_script_that_the_loop_no_longer_uses_is_kept_with_what_it_names() {
    let site = Site::with(OLD);
    site.write("health/inspect.sh", ". ./common.sh\necho mine\n");
    site.write("health/loop.yaml.bak", "script: inspect.sh");
    let report = site.upgrade();
    assert!(
        note_on(&report, "inspect.sh").contains("the loop no longer uses it, so your changes to it have no effect")
    );
    let left = site.files();
    assert_eq!(left["health/inspect.sh"], ". ./common.sh\necho mine\n");
    assert!(left.contains_key("health/common.sh") && left.contains_key("health/loop.yaml.bak"));
    assert!(!left.contains_key("health/plan.sh"));
    assert_eq!(site.age(), Ok(Age::Current));
}

#[test]
fn a_dropped_script_stays_while_another_loop_names_it_or_links_to_it() {
    let site = Site::with(OLD);
    site.write("mine.yaml", "script: health/inspect.sh");
    site.write("other/loop.yaml", "script: linked.sh");
    symlink("../health/plan.sh", site.path("other/linked.sh")).unwrap();
    let report = site.upgrade();
    assert!(note_on(&report, "inspect.sh").contains("manifests/mine.yaml still refers to it"));
    assert!(note_on(&report, "plan.sh").contains("other/linked.sh still refers to it"));
    assert!(["inspect.sh", "common.sh", "plan.sh"].iter().all(|file| site.path("health").join(file).exists()));
}

#[test]
fn a_copy_is_known_by_its_revision_one_of_its_files_or_any_objective_that_it_has_had() {
    let older = Ok(Age::OlderRevision { installed: 1, library: 2 });
    let age = |pairs| Site::with(pairs).age();
    assert_eq!(age(&[("health.yaml", "#library revision:  1 \nobjective: Mine.")]), older);
    assert_eq!(age(&[("health/loop.yml", "not: [yaml"), ("health/plan.sh", "echo plan\n")]), older);
    assert_eq!(age(&[("health/loop.yaml", "objective: 'Hosts are well.' # ours")]), older);
    let stale_prompt = [("health/loop.yaml", NEW_MANIFEST), ("health/prompt.md", "Old prompt.\n")];
    assert_eq!(age(&stale_prompt), Ok(Age::OlderFiles(vec!["prompt.md".into()])));
}

#[test]
fn an_unrelated_loop_and_a_newer_copy_are_not_touched() {
    let own = [("health/loop.yaml", "objective: Mine.\n"), ("health/plan.sh", "echo mine\n"), (SCHEMA, "{}\n")];
    let site = Site::with(&own);
    assert!(site.upgrade().loops.is_empty());
    assert_eq!((site.age(), site.files()), (Ok(Age::Unrelated), files(&own)));

    let newer = [("health/loop.yaml", "# Library revision: 3\n"), ("health/prompt.md", "Old prompt.\n")];
    let site = Site::with(&newer);
    assert_eq!(site.upgrade().loops[0].state, State::Newer);
    assert_eq!(site.files(), files(&newer));
}

#[test]
fn links_and_modes_are_kept() {
    let site = Site::with(OLD);
    let outside = |file: &str| site.0.path().join(file);
    for file in ["prompt.md", "plan.sh"] {
        fs::rename(site.path("health").join(file), outside(file)).unwrap();
        symlink(outside(file), site.path("health").join(file)).unwrap();
    }
    fs::rename(site.path("health/loop.yaml"), site.path("health/loop.yml")).unwrap();
    fs::set_permissions(outside("prompt.md"), Permissions::from_mode(0o750)).unwrap();
    fs::set_permissions(site.path("health/loop.yml"), Permissions::from_mode(0o640)).unwrap();
    assert!(site.upgrade().ok);

    let mode = |file| site.path(file).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["health/prompt.md", "health/loop.yml", "health/cases/tests.yaml"].map(mode), [0o750, 0o640, 0o640]);
    assert!(site.path("health/prompt.md").is_symlink() && !site.path("health/loop.yaml").exists());
    assert_eq!(fs::read_to_string(outside("prompt.md")).unwrap(), "New prompt.\n");
    assert!(outside("plan.sh").exists() && !site.path("health/plan.sh").is_symlink());
}

#[test]
fn a_file_that_cannot_be_written_leaves_the_whole_loop_as_it_was() {
    let site = Site::with(OLD);
    fs::remove_file(site.path("health/prompt.md")).unwrap();
    symlink("nowhere", site.path("health/prompt.md")).unwrap();
    let before = site.files();
    let report = site.upgrade();
    assert!(!report.ok && report.in_words().contains("prompt.md is a broken link, or is not a file. Move it aside."));
    assert_eq!((outcomes(&report), site.files()), (json!([]), before));
}

#[test]
fn an_edit_that_is_saved_during_the_upgrade_is_not_overwritten() {
    let site = Site::with(OLD);
    let path = site.path("health/prompt.md");
    let loaded = || loopbot_manifest::load(&site.path("health"), None).unwrap().snapshot.manifest.sha256;
    let before = loaded();
    let staged =
        [Staged::replace(&path, "New prompt.\n", "Old prompt.\n").unwrap(), Staged::remove(&path, "Old prompt.\n")];
    assert_eq!(loaded(), before, "a service does not see a staged file");
    site.write("health/prompt.md", "Mine.\n");
    for change in staged {
        assert!(change.commit().unwrap_err().to_string().contains("changed during the upgrade"));
    }
    assert_eq!(site.files()["health/prompt.md"], "Mine.\n");
}

#[test]
fn a_loop_in_one_file_is_not_given_scripts_beside_the_other_loops() {
    let site = Site::with(&[("health.yaml", OLD_MANIFEST)]);
    let report = site.upgrade();
    assert!(!report.ok && report.in_words().contains("so it needs a folder. Move "));
    assert_eq!(site.files(), files(&[("health.yaml", OLD_MANIFEST)]));
}

#[test]
fn an_edited_schema_is_kept() {
    let site = Site::with(OLD);
    site.write(SCHEMA, "{\"mine\": true}\n");
    assert!(site.upgrade().in_words().contains("-{\"mine\": true}\n+{\"new\": true}\n"));
    assert_eq!(site.files()[SCHEMA], "{\"mine\": true}\n");
}
