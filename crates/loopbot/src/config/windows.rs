//! `[windows.NAME]`.

use std::collections::BTreeSet;

use chrono::{Month, NaiveTime, Timelike, Weekday};
use chrono_tz::Tz;
use loopbot_model::{Timestamp, Window};
use toml::Spanned;

use super::keys::{name, timezone};
use super::table::Table;

pub(super) fn read(mut table: Table, usual_zone: Tz) -> Window {
    let weekday = |word: &str| word.parse::<Weekday>().ok().map(|day| day.number_from_monday());
    let month = |word: &str| {
        word.parse::<Month>()
            .map(|month| month.number_from_month())
            .or(word.parse())
            .ok()
            .filter(|n| (1..=12).contains(n))
    };
    let keys = ["times", "weekdays", "days_of_month", "months"];
    if !keys.iter().any(|key| table.has(key)) {
        table.error(
            table.span,
            "this window is always open",
            "Give it `times`, `weekdays`, `days_of_month` or `months`.",
        );
    }
    let window = Window {
        name: name(&table),
        times: list(&mut table, "times", "02:00-04:00", |text| times(text).map(|range| vec![range]))
            .into_iter()
            .collect(),
        weekdays: list(&mut table, "weekdays", "mon-thu", |text| cycle(text, 7, weekday)),
        days_of_month: list(&mut table, "days_of_month", "1-7", days),
        months: list(&mut table, "months", "jan-nov", |text| cycle(text, 12, month)),
        timezone: timezone(&mut table).unwrap_or(usual_zone),
    };
    if window.opens(Timestamp::from(std::time::SystemTime::now())).is_none() {
        table.error(
            table.span,
            "this window does not open in the next four years",
            "Check that its keys can match together.",
        );
    }
    table.finish();
    window
}

/// Reads a list whose entries each stand for one or more values. An entry may be text or a number.
fn list<T: Ord>(
    table: &mut Table,
    key: &'static str,
    example: &str,
    read: impl Fn(&str) -> Option<Vec<T>>,
) -> BTreeSet<T> {
    let Some(written) = table.take::<Vec<toml::Value>>(key, &format!("[\"{example}\"]")) else {
        return BTreeSet::new();
    };
    let span = written.span();
    let help = format!("Write it like `{key} = [\"{example}\"]`, or leave it out.");
    if written.get_ref().is_empty() {
        table.error(span.clone(), format!("`{key}` is empty"), &help);
    }
    let mut all = BTreeSet::new();
    for entry in Spanned::into_inner(written) {
        let text = entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
        match read(&text.replace(['–', '—'], "-").replace(' ', "")) {
            Some(values) => all.extend(values),
            None => table.error(span.clone(), format!("`{key}` cannot have `{text}`"), &help),
        }
    }
    all
}

fn times(text: &str) -> Option<(u32, u32)> {
    let minutes = |text: &str| match text {
        "24:00" => Some(24 * 60),
        _ => NaiveTime::parse_from_str(text, "%H:%M").ok().map(|time| time.num_seconds_from_midnight() / 60),
    };
    let (start, end) = text.split_once('-')?;
    Some((minutes(start)?, minutes(end)?)).filter(|(start, end)| start != end && *start < 24 * 60)
}

/// Reads one name or a range of names, which may wrap around, as in `fri-mon`.
fn cycle(text: &str, length: u32, number: impl Fn(&str) -> Option<u32>) -> Option<Vec<u32>> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    let first = number(first)?;
    let count = (number(last)? + length - first) % length + 1;
    Some((0..count).map(|at| (first - 1 + at) % length + 1).collect())
}

/// Reads a day, such as `-1` for the last, or a range of days with the same sign, such as `1-7` or `-7:-1`.
fn days(text: &str) -> Option<Vec<i32>> {
    let range = text.split_once(':').or(text.split_once('-').filter(|(first, _)| !first.is_empty()));
    let (first, last) = range.unwrap_or((text, text));
    let day = |text: &str| text.parse::<i32>().ok().filter(|day| (1..=31).contains(&day.unsigned_abs()));
    let (first, last) = day(first).zip(day(last))?;
    (first <= last && first.signum() == last.signum()).then(|| (first..=last).collect())
}
