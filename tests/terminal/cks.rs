//! The CKS files.

use serde_json::{Value, json};

use super::desk::Desk;

const HEALTH: &str = "data/.loops/tick/health.jsonl";

/// With one run that passed, and one that failed.
fn ticked() -> Desk {
    let desk = Desk::new();
    let found = json!({"findings": [{"key": "a", "severity": "high", "title": "*Disk* is full"}]});
    let is_its_folder = json!({"id": "b", "run": r#"test "$DIR" = "$LOOP_RUN_DIR" && test ! -e ~/broken"#, "env": {"DIR": "{{ run.dir }}"}});
    desk.add_loop("tick", json!([{"id": "a", "run": format!("echo '{found}'"), "output": "findings"}, is_its_folder]));
    desk.run("run tick").exits(0);
    desk.write("broken", "");
    desk.run("run tick").exits(1);
    desk
}

fn outcomes(desk: &Desk) -> Vec<String> {
    let line = |line| serde_json::from_str::<Value>(line).expect("a whole line");
    desk.read(HEALTH)
        .lines()
        .map(line)
        .map(|each| format!("{} {}", each["iteration"], each["outcome"].as_str().expect("a word")))
        .collect()
}

#[test]
fn each_run_leaves_a_line_and_a_page_and_the_loop_its_state() {
    let desk = ticked();
    assert_eq!(outcomes(&desk), ["1 pass", "2 fail"]);
    let run = desk.json("runs")[0]["id"].as_str().unwrap().to_owned();
    let files = [&format!("output/{run}.md"), "STATE.md", "state.json", "LOOP-DESIGN.md"];
    let all = files.map(|file| desk.read(&format!("data/.loops/tick/{file}"))).join("----\n").replace(&run, "RUN");
    let times = regex::Regex::new(r"\d{4}-[\d-]+T[\d:]+Z").unwrap();
    insta::assert_snapshot!(times.replace_all(&all, "TIME"));
}

#[test]
fn a_line_that_a_crash_has_torn_lost_or_written_early_is_put_right() {
    let damages: [fn(&str) -> String; 3] = [
        |whole| whole[..whole.len() - 20].into(),
        |whole| whole.split_inclusive('\n').take(1).collect(),
        |whole| format!("{whole}{{\"iteration\":3}}\n"),
    ];
    for damage in damages {
        let desk = ticked();
        desk.write(HEALTH, &damage(&desk.read(HEALTH)));
        desk.run("run tick").exits(1);
        assert_eq!(outcomes(&desk), ["1 pass", "2 fail", "3 fail"]);
    }
}

#[test]
fn export_rebuilds_them_as_they_were() {
    let desk = ticked();
    let read = || [HEALTH, "data/.loops/tick/STATE.md"].map(|file| desk.read(file));
    let before = read();
    std::fs::remove_dir_all(desk.path("data/.loops")).unwrap();
    desk.run("export").exits(0).with(".loops/tick");
    assert_eq!(read(), before);
    assert_eq!(std::fs::read_dir(desk.path("data/.loops/tick/output")).unwrap().count(), 2);
    desk.run("export tock").exits(1).with("Did you mean `tick`?");
}
