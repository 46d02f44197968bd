#![cfg(test)]

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use loopbot_rota::{Error, Event, Person, events};

const WEEKLY: &str = "UID:a\nSUMMARY:ana\nDTSTART;TZID=Europe/Berlin:20260316T090000\n\
    DTEND;TZID=Europe/Berlin:20260323T090000\nRRULE:FREQ=WEEKLY;BYDAY=MO";
const HOUR: &str = "SUMMARY:ana\nDTSTART:20260320T090000Z\nDURATION:PT1H";

fn feed(events: &[&str]) -> String {
    let events: String = events.iter().map(|event| format!("BEGIN:VEVENT\n{event}\nEND:VEVENT\n")).collect();
    format!("BEGIN:VCALENDAR\nVERSION:2.0\n{events}END:VCALENDAR\n")
}

fn day(date: &str) -> DateTime<Utc> {
    format!("{date}T00:00:00Z").parse().unwrap()
}

/// Reads three weeks that include Europe's clock change on 29 March.
fn read(text: &str) -> Result<Vec<Event>, Error> {
    events(text, day("2026-03-16"), day("2026-04-06"), Tz::Asia__Tokyo)
}

fn shifts(text: &str) -> Vec<String> {
    let show = |it: &Event| format!("{} {} {}", it.start.format("%d/%H"), it.end.format("%d/%H"), it.title);
    read(text).unwrap().iter().map(show).collect()
}

fn who(title: &str, attendees: &[impl ToString]) -> String {
    let aliases = ["ana@example.com".to_owned(), "Ana Silva".to_owned(), "Ana Brandão".to_owned()];
    let people = [Person { name: "ana", aliases: &aliases }, Person { name: "bo", aliases: &[] }];
    let attendees = attendees.iter().map(ToString::to_string).collect();
    Event { start: day("2026-01-01"), end: day("2026-01-02"), title: title.into(), attendees }.people(&people).join(" ")
}

#[test]
fn a_shift_keeps_its_hour_across_a_clock_change() {
    let expected = ["16/08 23/08 ana", "23/08 30/07 ana", "30/07 06/07 ana"];
    assert_eq!(shifts(&feed(&[WEEKLY])), expected);
    assert_eq!(shifts(&feed(&[&WEEKLY.replace("Europe/Berlin", "W. Europe Standard Time")])), expected);
    let skipped = "DTSTART;TZID=Europe/Berlin:20260329T023000\nDURATION:PT2H";
    assert_eq!(shifts(&feed(&[skipped])), ["29/01 29/03 "]);
}

#[test]
fn a_rule_from_ten_years_ago_is_still_right() {
    let found = shifts(&feed(&["DTSTART;TZID=Europe/Berlin:20160101T090000\nDURATION:PT8H\nRRULE:FREQ=DAILY"]));
    assert_eq!((found.len(), &*found[0], &*found[20]), (21, "16/08 16/16 ", "05/07 05/15 "));
}

#[test]
fn rules_end_and_take_exceptions() {
    for (rest, count) in [
        (";COUNT=2", 2),
        (";UNTIL=20260323", 2),
        (";UNTIL=20260323T080000Z", 2),
        (";UNTIL=20260323T075959Z", 1),
        (";UNTIL=20260101T000000Z", 0),
        ("\nEXDATE:20260323T080000Z,20260330T070000Z", 1),
        ("\nEXDATE;VALUE=DATE:20260323", 2),
        ("\nRDATE:20260318T080000Z,20260323T080000Z", 4),
        ("\nSTATUS:CANCELLED", 0),
    ] {
        assert_eq!(shifts(&feed(&[&format!("{WEEKLY}{rest}")])).len(), count, "{rest}");
    }
}

#[test]
fn an_override_replaces_one_occurrence_of_its_own_series() {
    let swap = "UID:a\nSEQUENCE:3\nRECURRENCE-ID:20260323T080000Z\nSUMMARY:bo\nDTSTART:20260324T080000Z\nDURATION:P1D";
    let cancel = "UID:a\nRECURRENCE-ID;TZID=Europe/Berlin:20260330T090000\nSTATUS:CANCELLED";
    let stale = swap.replace("SEQUENCE:3", "SEQUENCE:2").replace(":bo", ":cy");
    assert_eq!(shifts(&feed(&[swap, WEEKLY, cancel, &stale])), ["16/08 23/08 ana", "24/08 25/08 bo"]);
    assert_eq!(shifts(&feed(&[WEEKLY, &swap.replace("UID:a", "UID:b")])).len(), 4);
    assert!(shifts(&feed(&[swap, &format!("{WEEKLY}\nSTATUS:CANCELLED")])).is_empty());
}

#[test]
fn floating_times_take_the_calendars_zone_or_else_the_callers() {
    let text = feed(&["DTSTART;VALUE=DATE:20260329", "DTSTART:20260401T090000\nDURATION:P1W"]);
    assert_eq!(shifts(&text), ["28/15 29/15 ", "01/00 08/00 "]);
    assert_eq!(shifts(&text.replace("VERSION:2.0", "X-WR-TIMEZONE:Europe/Berlin")), ["28/23 29/22 ", "01/07 08/07 "]);
}

#[test]
fn an_event_includes_its_start_and_excludes_its_end() {
    let text = feed(&["DTSTART:20260315T000000Z\nDURATION:P1D", "DTSTART:20260406T000000Z\nDURATION:P1D"]);
    assert!(shifts(&text).is_empty());
}

#[test]
fn reads_the_feeds_of_pagerduty_grafana_and_google() {
    let pagerduty = "DTEND;VALUE=DATE-TIME:20260318T080000Z\nDTSTART;VALUE=DATE-TIME:20260317T080000Z\n\
        ATTENDEE:ana@example.com\nUID:Q1\nSUMMARY:On Call - Ana Silva - Primary";
    let grafana = "SUMMARY:[L1] bo\nDTSTART:20260319T080000Z\nDTEND:20260319T200000Z\n\
        RRULE:FREQ=HOURLY;COUNT=2;INTERVAL=12;WKST=MO";
    let google = "SUMMARY:Primary\\, week 13\nDTSTART;VALUE=DATE:20260323\nDTEND;VALUE=DATE:20260330\nDESCRIPTION:\n\
        ATTENDEE;PARTSTAT=ACCEPTED;CN=\"Ana Silva\":MAILTO:a@example.com\n\
        ATTENDEE;PARTSTAT=DECLINED;CN=bo:mailto:bo@example.com\n\
        BEGIN:VALARM\nATTENDEE:mailto:bo@example.com\nEND:VALARM";
    let found = read(&feed(&[google, grafana, pagerduty])).unwrap();
    assert_eq!(found.iter().map(|it| who(&it.title, &it.attendees)).collect::<Vec<_>>(), ["ana", "bo", "bo", "ana"]);
    assert_eq!(found[3].title, "Primary, week 13");
    assert_eq!(found[3].attendees, ["a@example.com", "Ana Silva"]);
}

#[test]
fn whoever_made_an_event_for_others_is_not_on_call() {
    let event =
        "DTSTART:20260323T000000Z\nDURATION:P1D\nORGANIZER:mailto:cy@example.com\nATTENDEE:MAILTO:cy@example.com";
    let attendees = |event: &str| read(&feed(&[event])).unwrap().remove(0).attendees;
    assert_eq!(attendees(event), ["cy@example.com"]);
    assert_eq!(attendees(&format!("{event}\nATTENDEE:mailto:bo@example.com")), ["bo@example.com"]);
}

#[test]
fn line_ends_folds_and_a_byte_order_mark_change_nothing() {
    let text = feed(&[WEEKLY]);
    let folded = text.replace("Berlin", "Ber\n lin").replace("ana", "a\n\tna");
    for other in [format!("\u{feff}{text}"), folded.replace('\n', "\r\n"), folded] {
        assert_eq!(read(&other).unwrap(), read(&text).unwrap());
    }
}

#[test]
fn only_a_whole_calendar_is_read() {
    assert_eq!(read(&feed(&[])).unwrap(), []);
    let text = feed(&[WEEKLY]);
    for end in 0..text.trim_end().len() {
        assert!(read(&text[..end]).is_err(), "{end}");
    }
    let deep = feed(&[&"BEGIN:A\n".repeat(100_000)]);
    let long = feed(&[&format!("X{}\":a", ";a=b".repeat(20_000)), "END;a:b"]);
    for other in ["<html>Sign in</html>", &text.repeat(2), &text.replace("END:VEVENT\n", ""), &deep, &long] {
        assert!(read(other).is_err());
    }
}

#[test]
fn an_error_names_the_event_and_the_cause() {
    let error = read(&feed(&[&WEEKLY.replace("Europe/Berlin", "Mars")])).unwrap_err();
    assert_eq!(error.to_string(), r#"The event "ana" cannot be read, because the time zone "Mars" is unknown."#);
    for (rest, cause) in [
        ("RRULE:FREQ=SECONDLY", "more often"),
        ("RRULE:FREQ=YEARLY;BYMINUTE=1,2", "more often"),
        ("RRULE:FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", "no next date"),
        ("RRULE:FREQ=DAILY;INTERVAL=0", "its rule"),
        ("RRULE:FREQ=WEEKLY;BYDAY=€", "not valid"),
        ("RRULE:FREQ=OFTEN", "not valid"),
        ("EXDATE:soon", "not a date"),
        ("RDATE;VALUE=PERIOD:20260321T090000Z/PT1H", "not a date"),
        ("DTEND:20260101T000000Z", "ends before"),
        ("RECURRENCE-ID;RANGE=THISANDFUTURE:20260320T090000Z", "not supported"),
        ("STATUS CANCELLED", "malformed"),
    ] {
        let error = read(&feed(&[&format!("{HOUR}\n{rest}")])).unwrap_err().to_string();
        assert!(error.contains(cause), "{rest}: {error}");
    }
    for duration in ["-PT1H", "P1M", "PT1Hx", "P4000000000D", "PT4000000000H", "P99999999999999999999W"] {
        assert!(read(&feed(&[&HOUR.replace("PT1H", duration)])).is_err(), "{duration}");
    }
    let ancient = feed(&["DTSTART:00010101T000000Z\nRRULE:FREQ=YEARLY"; 2]);
    assert!(read(&ancient).unwrap_err().to_string().contains("too many"));
}

#[test]
fn a_damaged_calendar_never_panics() {
    let text = feed(&[&format!("{WEEKLY};INTERVAL=2;BYSETPOS=1\nEXDATE:20260323"), HOUR]);
    for at in 0..text.len() {
        for damage in ["", "€", "9", "0", "-", "\"", "\\", ";", ":", "\n", "99999"] {
            let _ = read(&format!("{}{damage}{}", &text[..at], &text[at + 1..]));
        }
    }
}

#[test]
fn an_accent_counts_the_same_whether_it_is_part_of_its_letter_or_follows_it() {
    assert_eq!(who("On call: Ana Branda\u{303}o", &[""; 0]), "ana");
    assert_eq!(who("On call: Ana Brandao", &[""; 0]), "");
}

#[test]
fn a_title_names_people_only_in_whole_parts() {
    let ana = ["ANA", "[L1] ana", "On call: Ana", "On Call - Ana Silva - Primary", "Days - ana@example.com", "ana, cy"];
    let opsgenie = ["Ana Silva (user) is on call for schedule: Primary."];
    let both = ["ana, bo", "ana & bo", "On call: bo and Ana Silva"];
    let strangers = ["", "Diana", "ana-maria", "ana.silva", "Ana Costa", "ana@other.example"];
    let sentences = ["bo covering for ana", "cy covering for bo & ana", "ana (covered by bo)"];
    let absences = ["ana out of office", "ana & bo out of office", "OOO: ana", "ana - vacation", "ana, sick"];
    for title in
        ["Annual leave: ana", "ana - day off", "ana - not on call", "ana: OOO until Friday", "Vacation (Spain) - ana"]
    {
        assert_eq!(who(title, &["ana"]), "", "{title}");
    }
    assert_eq!(who("On Call - ana - Out of hours", &[""; 0]), "ana");
    for (titles, expected) in
        [(&ana[..], "ana"), (&opsgenie, "ana"), (&both, "ana bo"), (&strangers, ""), (&sentences, ""), (&absences, "")]
    {
        for title in titles {
            assert_eq!(who(title, &[""]), expected, "{title}");
        }
    }
}

#[test]
fn a_mailbox_matches_only_a_person_with_no_address() {
    assert_eq!(who("", &["Ana@Example.com", "BO@other.example"]), "ana bo");
    assert_eq!(who("", &["ana@other.example", "bob@example.com", "bo.li@example.com"]), "");
}
