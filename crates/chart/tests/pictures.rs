//! Decodes the pictures and checks what is drawn where. `CHART_SAMPLES` names a folder to save the samples in.
#![cfg(test)]

use std::io::Cursor;
use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use loopbot_chart::{Panel, png};

const BLUE: [u8; 3] = [20, 90, 200];
const RED: [u8; 3] = [205, 35, 35];
const GREEN: [u8; 3] = [0, 125, 80];
const HOUR: i64 = 3600;
/// The rows of 100% and 0% in a picture with one panel.
const PLOT: Range<usize> = 234..684;

fn at(seconds: i64) -> DateTime<Utc> {
    "2026-03-03T02:07:01Z".parse::<DateTime<Utc>>().unwrap() + TimeDelta::seconds(seconds)
}

fn panel(title: &str, unit: &str, limit: Option<f64>, points: impl IntoIterator<Item = (i64, f64)>) -> Panel {
    let points = points.into_iter().map(|(seconds, value)| (at(seconds), value)).collect();
    Panel { title: title.into(), unit: unit.into(), points, limit, fixes: Vec::new() }
}

fn noise(seed: i64) -> f64 {
    ((seed as f64 * 12.9898).sin() * 43758.5453).fract().abs()
}

struct Picture(Vec<Vec<[u8; 3]>>);

impl Picture {
    fn of(panel: Panel) -> Self {
        let mut decoder = png::Decoder::new(Cursor::new(png("web1", &[panel], Tz::UTC).unwrap()));
        decoder.set_transformations(png::Transformations::EXPAND);
        let mut reader = decoder.read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        let frame = reader.next_frame(&mut pixels).unwrap();
        Self(pixels.chunks(frame.line_size).map(|row| row.as_chunks().0.to_vec()).collect())
    }

    /// The value in % at which a column of the plot has this colour.
    fn value(&self, x: usize, colour: [u8; 3]) -> Option<f64> {
        let rows: Vec<usize> = PLOT.filter(|&y| self.0[y][x] == colour).collect();
        Some((PLOT.end - rows.first()?.midpoint(*rows.last()?)) as f64 * 100.0 / PLOT.len() as f64)
    }

    /// How many separate stretches of this colour a row has.
    fn runs(&self, y: usize, colour: [u8; 3]) -> usize {
        self.0[y].chunk_by(|a, b| a == b).filter(|run| run[0] == colour).count()
    }

    fn has(&self, rows: Range<usize>, colour: [u8; 3]) -> bool {
        self.0[rows].iter().any(|row| row.contains(&colour))
    }
}

#[test]
fn the_line_and_the_dashed_limit_are_at_their_values() {
    let picture = Picture::of(panel("disk:/", "%", Some(90.0), [(0, 20.0), (HOUR, 60.0)]));
    for (x, value) in [(155, 22.0), (520, 40.0), (885, 58.0)] {
        assert!((picture.value(x, BLUE).unwrap() - value).abs() < 1.0, "The line is misplaced in column {x}.");
    }
    assert!(picture.runs(PLOT.start + PLOT.len() / 10, RED) > 20);
}

#[test]
fn the_latest_value_is_red_once_it_reaches_the_limit() {
    for (value, colour) in [(89.0, BLUE), (90.0, RED)] {
        assert!(Picture::of(panel("disk:/", "%", Some(90.0), [(0, 95.0), (9, value)])).has(100..180, colour));
    }
}

#[test]
fn only_a_long_gap_breaks_the_line() {
    let pieces = |hours: &[i64]| {
        let points = hours.iter().map(|hour| (hour * HOUR, 40.0));
        Picture::of(panel("memory", "%", None, points)).runs(PLOT.end - PLOT.len() * 2 / 5, BLUE)
    };
    assert_eq!(pieces(&[0, 1, 2, 3, 40, 41, 42]), 2);
    assert_eq!(pieces(&[0, 1, 2, 3, 20, 40, 41, 42]), 3);
    assert_eq!(pieces(&[0, 24, 48, 72, 96, 97, 98, 99, 102]), 1);
}

#[test]
fn close_fixes_each_have_a_mark_and_share_a_label() {
    let mut disk = panel("disk:/", "%", None, [(0, 10.0), (100, 10.0)]);
    disk.fixes = vec![at(48), at(50), at(52), at(9999)];
    let picture = Picture::of(disk);
    assert_eq!(picture.runs(400, GREEN), 3);
    assert_eq!(picture.runs(PLOT.start - 11, GREEN), 1);
    assert!(picture.has(185..215, GREEN));
}

#[test]
fn values_that_are_not_finite_are_left_out() {
    let draw = |limit, points: &[(i64, f64)]| png("web1", &[panel("load", "", limit, points.to_vec())], Tz::UTC);
    let dirty = [(0, 1.0), (1, f64::NAN), (2, 3.0), (3, f64::INFINITY)];
    assert!(draw(Some(f64::NAN), &dirty).unwrap() == draw(None, &[(0, 1.0), (2, 3.0)]).unwrap());
}

#[test]
fn it_needs_one_to_four_panels_and_a_point() {
    let (empty, full) = (panel("load", "", None, [(0, f64::NAN)]), panel("load", "", None, [(0, 1.0)]));
    let error = |panels: &[Panel]| png("web1", panels, Tz::UTC).unwrap_err().to_string();
    assert!(error(&[]).contains("0 panels"));
    assert!(error(&vec![full.clone(); 5]).contains("5 panels"));
    assert!(error(std::slice::from_ref(&empty)).contains("no points"));
    assert!(png("web1", &[empty, full], Tz::UTC).is_ok());
}

#[test]
fn odd_input_is_still_drawn() {
    let cases: [&[(i64, f64)]; 7] = [
        &[(0, 0.0)],
        &[(0, 5.0), (1, 5.0), (2, 5.0)],
        &[(0, 1.0), (0, 9.0), (0, 9.0)],
        &[(9, -4.0), (0, -70.0)],
        &[(0, f64::MIN), (1, f64::MAX)],
        &[(0, 5e-324), (1, 0.0)],
        &[(-60_000_000_000, 1.0), (200_000_000_000, 2.0)],
    ];
    for points in cases {
        for unit in ["%".into(), "磁\n".repeat(999)] {
            let mut odd = panel(&"磁盘🔥\0\u{301}".repeat(9999), &unit, Some(points[0].1), points.to_vec());
            odd.points.push((DateTime::<Utc>::MAX_UTC, 1.0));
            odd.fixes = vec![DateTime::<Utc>::MIN_UTC, at(0), DateTime::<Utc>::MAX_UTC];
            assert!(Picture::of(odd).has(PLOT.start..PLOT.end + 1, BLUE), "Nothing is drawn for {points:?}.");
        }
    }
}

#[test]
fn samples_are_under_60_kb() {
    let filling = |hour: i64| if hour < 130 { 58.0 + hour as f64 * 0.27 + noise(hour) } else { 47.0 + noise(hour) };
    let mut fixed = panel("disk:/var", "%", Some(90.0), (0..150).map(|hour| (hour * HOUR, filling(hour))));
    fixed.fixes = vec![at(129 * HOUR + 1800)];
    let teeth = (0..2870).map(|i| (i * 900, 52.0 + (i % 96) as f64 * 0.42 + noise(i / 96) * 4.0));
    let mut sawtooth = panel("disk:/var/log", "%", Some(90.0), teeth);
    sawtooth.fixes = (1..30).map(|day| at(day * 24 * HOUR)).collect();
    let day = |value: fn(i64) -> f64| (0..288).filter(|i| !(90..130).contains(i)).map(move |i| (i * 300, value(i)));
    let mut four = vec![
        panel("disk:/var/lib/postgresql/17/main", "%", Some(90.0), day(|i| 70.0 + i as f64 / 12.0)),
        panel("inodes:/var", "%", Some(90.0), day(|_| 12.0)),
        panel("memory", "%", Some(95.0), day(|i| 40.0 + (i % 220) as f64 / 4.2 + noise(i) * 3.0)),
        panel("load", "", Some(8.0), day(|i| noise(i) + if (200..220).contains(&i) { 9.0 } else { 1.0 })),
    ];
    four[2].fixes = vec![at(3 * HOUR), at(212 * 300), at(220 * 300)];
    let seconds = panel("disk:/", "%", Some(90.0), [(0, 93.0), (1, 94.0), (2, 61.0)]);
    let noisy = |count: i64| {
        let points = |seed: i64| (0..count).map(move |i| (i * 860, noise(i + seed * count) * 100.0));
        (0..4).map(|seed| panel("磁盘 noise", "%", Some(90.0), points(seed))).collect()
    };
    for (name, panels) in [
        ("fills-then-fixed", vec![fixed]),
        ("sawtooth", vec![sawtooth]),
        ("four-panels", four),
        ("three-seconds", vec![seconds]),
        ("noise-3000", noisy(3000)),
        ("noise-300", noisy(300)),
        ("noise-100", noisy(100)),
    ] {
        let file = png("web1.example.com", &panels, Tz::Europe__Berlin).unwrap();
        if let Ok(folder) = std::env::var("CHART_SAMPLES") {
            std::fs::write(format!("{folder}/{name}.png"), &file).unwrap();
        }
        assert!(file.len() < 60_000, "The sample {name} has {} bytes.", file.len());
    }
}
