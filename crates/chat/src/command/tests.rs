use super::*;

fn params(typed: &str) -> Vec<(String, String)> {
    match Command::from_text(typed) {
        Ok(Command::Run { hosts: None, params, .. }) => params,
        other => panic!("{typed:?} gave {other:?}"),
    }
}

fn mistake(typed: &str) -> String {
    Command::from_text(typed).unwrap_err().0
}

#[test]
fn a_value_arrives_as_meant_whichever_quotes_the_phone_chose() {
    for quoted in ["\"it's $(id) #3\"", "“it's $(id) #3”", "„it's $(id) #3“", "«it's $(id) #3»", "'it's $(id) #3'"]
    {
        assert_eq!(params(&format!("run x note={quoted} n=1"))[0], ("note".into(), "it's $(id) #3".into()), "{quoted}");
    }
    assert_eq!(
        params("run x “a=b c” d=e=f g=\"\""),
        [("a", "b c"), ("d", "e=f"), ("g", "")].map(|(k, v)| (k.into(), v.into()))
    );
}

#[test]
fn a_value_may_hold_pairs_of_its_own_quotes() {
    for (typed, value) in [
        (r#""echo "a b" done""#, r#"echo "a b" done"#),
        ("“echo “a b” ‘c d’ done”", "echo “a b” ‘c d’ done"),
        ("„echo „a b“ done“", "echo „a b“ done"),
        (r#""awk -F" " '{print $1}' "my file"""#, r#"awk -F" " '{print $1}' "my file""#),
        (r#""grep -c "" x=1""#, r#"grep -c "" x=1"#),
        (r#""mysql -e"show tables" db""#, r#"mysql -e"show tables" db"#),
        (r#""grep " status=500" log""#, r#"grep " status=500" log"#),
        (r#""grep -c " on " h1""#, r#"grep -c " on " h1"#),
        ("'echo 'a b' it's'", "echo 'a b' it's"),
        (r#""tr -d '"'""#, r#"tr -d '"'"#),
    ] {
        let both = [("command".into(), value.into()), ("n".into(), "1".into())];
        assert_eq!(params(&format!("run x command={typed} n=1")), both, "{typed}");
    }
}

#[test]
fn a_dry_run_in_chat_is_refused_and_never_a_real_run() {
    for typed in ["run x --dry-run", "run x —dry-run", "run x on web1 --dry-run"] {
        assert!(Command::from_text(typed).unwrap_err().0.contains("only at a terminal"), "{typed}");
    }
}

#[test]
fn capitals_and_stray_punctuation_are_forgiven_but_values_are_left_alone() {
    let run = Command::Run { hosts: None, name: "host-health".into(), params: vec![("Path".into(), "/Var.".into())] };
    assert_eq!(Command::from_text(" Run\u{a0}Host-Health  Path=/Var."), Ok(run));
    assert_eq!(
        Command::from_text("APPROVE `K3f9x` Confirm."),
        Ok(Command::Approve { gate: "k3f9x".into(), confirmed: true, answers: Vec::new() })
    );
    assert_eq!(Command::from_text("stop host-health #3"), Ok(Command::Stop { run: "host-health#3".into() }));
    assert_eq!(Command::from_text(""), Ok(Command::Query(Query::Help(None))));
}

#[test]
fn notes_are_kept_as_written() {
    let notes = "don't touch \"app.log\"\n  keep <7> days";
    for verb in ["push-back", "Push back", "pushback", "push_back"] {
        let expected = Command::PushBack { gate: "k3f9x".into(), notes: notes.into() };
        assert_eq!(Command::from_text(&format!("{verb} k3f9x {notes}")), Ok(expected));
    }
    assert_eq!(
        Command::from_text("reject k “too risky”"),
        Ok(Command::Reject { gate: "k".into(), why: Some("too risky".into()) })
    );
}

#[test]
fn a_mistake_is_answered_with_its_fix() {
    assert_eq!(mistake("aprove k3f9x"), "There is no command `aprove`. Did you mean `approve`?");
    assert_eq!(mistake("frobnicate"), "There is no command `frobnicate`. See `help`.");
    assert_eq!(mistake("push-back k3f9x"), "Write it as `push-back GATE NOTES`. `help push-back` has an example.");
    for typed in ["approve k3f9x but not yet", "approve k3f9x note=two words", "approve size=3"] {
        assert!(mistake(typed).starts_with("Write it as `approve GATE [confirm] [key=value ...]`"), "{typed}");
    }
    assert!(mistake("run x note=“open").starts_with("A quote is not closed"));
    assert!(mistake("run x fast").starts_with("`fast` is not a param"));
}

#[test]
fn a_snooze_takes_its_time_as_people_say_it() {
    for (typed, meant) in [
        ("Snooze Web1", "snooze web1 86400s"),
        ("snooze web1 2H.", "snooze web1 7200s"),
        ("snooze web1 for 2 hours", "snooze web1 7200s"),
        ("snooze `kskb3` 1h 30m", "snooze kskb3 5400s"),
        ("snooze web1 disk:/var/log 3 days, it's being moved", "snooze web1 disk:/var/log 259200s it's being moved"),
        ("snooze web1 1d 2 disks to swap", "snooze web1 86400s 2 disks to swap"),
        ("snooze host-health Off", "snooze host-health 0s"),
        ("snooze host 10.0.0.7 2h", "snooze host 10.0.0.7 7200s"),
        ("snooze web1 5xx-rate 2h", "snooze web1 5xx-rate 7200s"),
    ] {
        assert_eq!(Command::from_text(typed).map(|command| command.to_string()), Ok(meant.into()), "{typed}");
    }
}

#[test]
fn a_snooze_never_guesses_a_time() {
    for time in ["2", "2 horus", "for ever", "for", "5y"] {
        assert!(mistake(&format!("snooze web1 {time}")).contains("like `"), "{time}");
    }
    assert!(mistake("snooze web1 until next week").starts_with("Write it as `snooze WHAT TIME [why]`"));
}

#[test]
fn the_verbs_that_steer_a_loop_read_as_phones_type_them() {
    for (typed, meant) in [
        ("Pause All.", "pause all"),
        ("pause backup: 'til Bo’s back", "pause backup 'til Bo’s back"),
        ("pause backup “moving racks”", "pause backup moving racks"),
        ("pause all 2h", "pause all 7200s"),
        ("pause backup for 90 min moving racks", "pause backup 5400s moving racks"),
        ("pause backup 2 disks died", "pause backup 2 disks died"),
        ("Freeze Web 3d it's the sale", "freeze web 259200s it's the sale"),
        ("freeze all off", "freeze all 0s"),
        ("run roll on Web1, db unit=nginx", "run roll on web1,db unit=\"nginx\""),
        ("Resume Backup!", "resume backup"),
        ("retire `backup`", "retire backup"),
        ("Extend backup #12", "extend backup#12"),
        ("Acknowledge K3f9x", "ack k3f9x"),
        ("Digest.", "digest"),
    ] {
        assert_eq!(Command::from_text(typed).map(|command| command.to_string()), Ok(meant.into()), "{typed}");
    }
    assert_eq!(Command::from_text("Health Backup?"), Ok(Command::Query(Query::Health { name: Some("backup".into()) })));
    assert_eq!(mistake("pause"), "Write it as `pause LOOP|all [TIME] [why]`. `help pause` has an example.");
    assert!(mistake("freeze all sale").starts_with("Write it as `freeze WHAT TIME|off [why]`"));
    assert!(mistake("run roll on ,").starts_with("Name some hosts or groups"), "no hosts must never mean all hosts");
    assert_eq!(mistake("retire backup certs"), "Write it as `retire LOOP`. `help retire` has an example.");
}
