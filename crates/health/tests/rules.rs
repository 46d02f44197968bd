//! What holds across checks and across runs, shown on the fixtures with one thing changed.

use std::time::Duration;

use loopbot_health::Evaluation;
use loopbot_model::{Builtin, Finding, PastFinding, Risk, Severity, Trend};
use serde_json::{Value, json};

use crate::fixtures::Fixture;
use crate::session::{Session, input};

const MINUTE: Duration = Duration::from_secs(60);

fn keys(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.key.as_str()).collect()
}

fn only_finding(fixture: &Fixture) -> Finding {
    let mut findings = fixture.session().inspect();
    assert_eq!(findings.len(), 1, "{findings:?}");
    findings.remove(0)
}

/// A session on a host of which an earlier run knows this.
fn after<'a>(
    fixture: &'a Fixture,
    finding: &Finding,
    open_for: Option<Duration>,
    since_fix: Option<Duration>,
) -> Session<'a> {
    let mut session = fixture.session();
    session.input.history.push(PastFinding { finding: finding.clone(), open_for, since_fix });
    session
}

fn with_var<'a>(fixture: &'a Fixture, name: &str, value: Value) -> Session<'a> {
    let mut session = fixture.session();
    session.input.configured.insert(name.into(), value);
    session
}

/// The host of `disks/uploads`, with /srv this full.
fn srv_at(percent: u64) -> Fixture {
    let usage = format!("/srv 0 1024 60000 {0} {0} 4096 4000", 60_000 - percent * 600);
    Fixture::named("disks/uploads").answering("local_usage", &usage, 0)
}

#[test]
fn a_healthy_host_takes_one_session() {
    let fixture = Fixture::named("all/healthy");
    let mut session = fixture.session();
    assert_eq!((session.inspect(), session.scripts), (Vec::new(), 1));
}

#[test]
fn a_disk_at_its_limit_does_not_flap() {
    assert!(srv_at(90).session().inspect().is_empty());
    let full = only_finding(&srv_at(91));
    let later = |percent| after(&srv_at(percent), &full, Some(30 * MINUTE), None).inspect();
    assert_eq!(keys(&later(89)), ["disk:/srv"]);
    assert!(later(89)[0].detail.as_ref().unwrap().contains("clears at 87%"));
    assert!(later(87).is_empty());
}

#[test]
fn a_fix_need_only_bring_a_disk_within_its_limit() {
    let full = only_finding(&srv_at(95));
    assert!(after(&srv_at(89), &full, Some(30 * MINUTE), Some(MINUTE)).inspect().is_empty());
}

#[test]
fn a_hung_mount_is_not_healthy_and_hides_nothing_else() {
    let fixture =
        Fixture::named("disks/uploads").answering("local_usage", "/var 124 \n/srv 0 1024 60000 600 600 4096 4000", 0);
    let findings = fixture.session().inspect();
    assert_eq!(keys(&findings), ["disk:/var", "disk:/srv"]);
    assert_eq!(findings[0].title, "Could not check disk /var");
    assert!(fixture.session().plan(&findings[0], 0).unwrap_err().contains("may be hung"));
}

#[test]
fn a_check_that_cannot_run_says_so_and_keeps_its_open_findings() {
    let crashed = only_finding(&Fixture::named("services/crashed"));
    let fixture =
        Fixture::named("all/healthy").answering("units shop", "Failed to connect to bus: Connection refused", 1);
    let findings = after(&fixture, &crashed, Some(MINUTE), None).inspect();
    let titles: Vec<_> = findings.iter().map(|finding| finding.title.as_str()).collect();
    assert_eq!(titles, ["Could not check services", &crashed.title, "Could not check web addresses"]);
    assert!(findings[0].detail.as_ref().unwrap().contains("Failed to connect to bus"));
}

#[test]
fn output_that_is_cut_off_or_garbled_is_never_healthy() {
    for printed in ["", "$ about_host\n time=1\n", "Welcome to web1\n= 0\n"] {
        let fixture = Fixture::named("all/healthy");
        let findings = fixture.session_on(|_| printed.to_owned()).inspect();
        assert!(
            findings.len() >= 15 && findings.iter().all(|each| each.title.starts_with("Could not check")),
            "{findings:#?}"
        );
    }
}

/// Each number of each fixture is replaced in turn by extremes, as a broken or hostile host might print them.
#[test]
fn no_number_from_a_host_makes_a_rule_panic() {
    let number = regex::Regex::new(r"\b\d+\b").unwrap();
    for fixture in Fixture::all() {
        for extreme in ["0", "1", "18446744073709551615", "9223372036854775807", "-1"] {
            for garbled in fixture.facts.keys() {
                let answer = |call: &str| match fixture.facts.get(call) {
                    Some(printed) if call == garbled => {
                        let line = |line: &str| {
                            if line.starts_with(' ') {
                                number.replace_all(line, extreme).into_owned()
                            } else {
                                line.to_owned()
                            }
                        };
                        printed.split_inclusive('\n').map(line).collect()
                    }
                    printed => printed.cloned().unwrap_or_default(),
                };
                let report = fixture.session_on(|script| script.calls().map(answer).collect()).report();
                assert!(report.ends_with('\n'));
            }
        }
    }
}

#[test]
fn a_service_that_dies_soon_after_its_fix_is_a_crash_loop_and_gets_no_second_start() {
    let fixture = Fixture::named("services/crashed");
    let crashed = only_finding(&fixture);
    let mut soon = after(&fixture, &crashed, None, Some(20 * MINUTE));
    let again = soon.inspect().remove(0);
    assert!(
        again.title.starts_with("shop keeps crashing") && again.detail.as_ref().unwrap().contains("crash loop"),
        "{again:?}"
    );
    assert!(soon.plan(&again, 0).unwrap_err().contains("not offered again"));

    let mut much_later = after(&fixture, &crashed, None, Some(90 * MINUTE));
    assert_eq!(much_later.inspect()[0].title, crashed.title);
    assert_eq!(much_later.plan(&crashed, 0).unwrap().title, "Start shop");
}

#[test]
fn a_service_that_someone_stops_after_its_fix_is_no_crash_loop() {
    let fixture = Fixture::named("services/stopped");
    let stopped = only_finding(&fixture);
    assert_eq!(after(&fixture, &stopped, None, Some(5 * MINUTE)).plan(&stopped, 0).unwrap().title, "Start nginx");
}

#[test]
fn a_service_that_hangs_again_gets_no_second_restart() {
    let fixture = Fixture::named("urls/hung");
    let hung = only_finding(&fixture);
    assert!(
        after(&fixture, &hung, Some(MINUTE), Some(20 * MINUTE))
            .plan(&hung, 0)
            .unwrap_err()
            .contains("not offered again")
    );
}

#[test]
fn an_address_that_answers_the_second_try_is_healthy() {
    let fixture = Fixture::named("urls/hung").answering("ask_url http://127.0.0.1:8000/", "curl 28 000\ncurl 0 200", 0);
    assert!(fixture.session().inspect().is_empty());
}

#[test]
fn secrets_in_a_journal_are_not_quoted() {
    let leak = "cannot open postgres://shop:hunter2@db/shop, token=hunter2, with password 'hunter2'";
    let fixture = Fixture::named("services/job_failed").with("cannot stat", leak);
    let report = fixture.session().report();
    assert!(report.contains("postgres://shop:[secret]@db/shop") && !report.contains("hunter2"), "{report}");
}

#[test]
fn ignored_keys_are_not_reported_or_looked_into() {
    let fixture = Fixture::named("services/crashed");
    for pattern in ["service:shop", "service:s*", "*"] {
        let mut session = with_var(&fixture, "ignore", json!([pattern]));
        assert_eq!((session.inspect(), session.scripts), (Vec::new(), 1), "{pattern}");
    }
    assert_eq!(
        keys(&with_var(&fixture, "ignore", json!(["service:sho", "service:s[a-z]op"])).inspect()),
        ["service:shop"]
    );
}

#[test]
fn a_sandbox_that_makes_every_mount_read_only_hides_no_full_disk() {
    let sandboxed = Fixture::named("disks/uploads").with(" / /srv rw,", " / /srv ro,");
    assert_eq!(only_finding(&sandboxed).key, "disk:/srv");
    let without_process_1 = sandboxed.with(" init ", " unseen ");
    assert_eq!(only_finding(&without_process_1).key, "disk:/srv");
}

#[test]
fn a_typed_value_wins_over_a_hosts_var() {
    let fixture = srv_at(80);
    let mut session = with_var(&fixture, "disk_percent", json!(95));
    session.input.typed.insert("disk_percent".into(), json!(70));
    assert_eq!(keys(&session.inspect()), ["disk:/srv"]);
}

#[test]
fn a_mount_that_was_only_typed_is_measured_and_never_cleaned() {
    let fixture = Fixture::named("disks/live_log").answering("usage /var", "1024 240000 2400 2400 16384 14000", 0);
    let mut session = with_var(&fixture, "mounts", json!([]));
    session.input.typed.insert("mounts".into(), json!(["/var"]));
    let full = session.inspect().remove(0);
    assert!(session.plan(&full, 0).unwrap_err().contains("this one was typed"));
}

#[test]
fn programs_and_paths_to_clean_cannot_be_typed_whatever_the_manifest_allows() {
    for (name, value) in [("services", json!(["nginx", "/srv/reset.sh"])), ("log_dirs", json!(["/srv/results"]))] {
        let mut input = input(json!({}));
        input.typed.insert(name.into(), value);
        let refusal = Evaluation::new(Builtin::InspectHost, input).err().unwrap();
        assert!(refusal.contains(&format!("`{name}` cannot be typed")), "{refusal}");
    }
}

#[test]
fn a_setting_that_makes_no_sense_is_refused_by_its_name() {
    for (name, values) in [
        ("disk_percent", json!([0, 101, "9x", -1, 90.5, [90], true])),
        ("log_dir_mb", json!([0, 1e20])),
        ("load_per_core", json!([0, "many", "NaN", "inf"])),
        ("discover", json!(["maybe"])),
        ("mounts", json!([["var"], 7, [7]])),
        ("log_dirs", json!([["logs"], ["/"], ["/a\nb"]])),
        ("services", json!([["-H"], ["a b"], ["x;y"], ["bin/x"]])),
        (
            "urls",
            json!(["http://a/", {"a": "localhost:80"}, {"a": "file:///etc/shadow"}, {"a b": "http://a/"}, {"a": 7}]),
        ),
        ("urls", json!([{"a": "http://ana:hunter2@a/"}, {"a": "http://a/?token=hunter2"}])),
    ] {
        for value in values.as_array().unwrap() {
            let refusal = Evaluation::new(Builtin::InspectHost, input(json!({name: value}))).err();
            let refusal = refusal.unwrap_or_else(|| panic!("{name} = {value} was taken"));
            assert!(refusal.contains(name) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
    let as_people_write =
        json!({"disk_percent": "85", "services": "nginx", "mounts": "auto\n/mnt/nfs", "load_per_core": 1.5});
    assert!(Evaluation::new(Builtin::InspectHost, input(as_people_write)).is_ok());
}

#[test]
fn no_plan_that_loses_anything_is_low_risk_and_every_plan_is_pinned() {
    let mut plans = 0;
    for fixture in Fixture::all() {
        let mut session = fixture.session();
        for finding in session.inspect() {
            for plan in (0..).map_while(|push_backs| session.plan(&finding, push_backs).ok()) {
                assert!(plan.losses().is_empty() || plan.risk != Risk::Low, "{plan:?}");
                let conditions = [&plan.precheck, &plan.precheck_in_words, &plan.verify, &plan.verify_in_words];
                assert!(conditions.iter().all(|text| text.as_ref().is_some_and(|text| !text.is_empty())), "{plan:?}");
                assert!(plan.rollback.is_empty() && plan.loses.is_some(), "{plan:?}");
                plans += 1;
            }
        }
    }
    assert!(plans >= 20, "{plans}");
}

#[test]
fn what_is_no_longer_there_to_look_at_is_skipped_and_not_resolved() {
    let skipped = |fixture: &str, key: &str| {
        let fixture = Fixture::named(fixture);
        let open = Finding::new(key, loopbot_model::Severity::High, "It is unwell");
        let inspection = after(&fixture, &open, Some(30 * MINUTE), None).inspection();
        assert!(!keys(&inspection.findings).contains(&key), "{key}");
        inspection.skipped == [key]
    };
    let cases = [
        ("all/healthy", "disk:/mnt/usb", "disk:/srv"),
        ("all/healthy", "inodes:/mnt/usb", "inodes:/srv"),
        ("all/healthy", "readonly:/mnt/usb", "readonly:/srv"),
        ("all/healthy", "service:removed", "service:ssh"),
        ("raid/md_healthy", "raid:md9", "raid:md0"),
    ];
    for (fixture, gone, still_there) in cases {
        assert!(skipped(fixture, gone) && !skipped(fixture, still_there), "{gone}");
    }
    assert!(skipped("clock/no_daemon", "clock") && !skipped("clock/in_sync", "clock"));
    assert!(skipped("containers/engine_is_stopped", "container:web"));
}

/// /srv has grown by two points an hour for twelve hours, and was flat before.
fn filling(fixture: &Fixture, percent: f64) -> Session<'_> {
    let mut session = fixture.session();
    let points = (1..=30).rev().map(|age: u32| (MINUTE * 60 * age, percent - 2.0 * f64::from(age.min(12))));
    session.input.trends.push(Trend { key: "disk:/srv".into(), points: points.collect() });
    session
}

#[test]
fn a_disk_that_will_be_full_within_a_day_is_a_medium_finding_that_names_what_fills_it() {
    assert!(filling(&srv_at(50), 50.0).inspect().is_empty(), "that takes 25 hours");
    let finding = filling(&srv_at(82), 82.0).inspect().remove(0);
    assert_eq!(
        (&*finding.title, finding.severity),
        ("/srv is 82% full, and will be full in about 9 hours", Severity::Medium)
    );
    assert!(finding.detail.as_ref().is_some_and(|detail| detail.contains("/srv/")), "{finding:?}");
    let over = filling(&srv_at(94), 94.0).inspect().remove(0);
    assert_eq!((over.key, over.severity), (finding.key, Severity::High), "it is the same finding, and worse");
}
