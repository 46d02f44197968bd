//! Draws a host's measurements as a picture that reads well on a phone.
//!
//! Lengths are in the points of a screen that shows the picture 350 points wide.

mod axes;
mod canvas;

use chrono::{DateTime, Datelike, Utc};
use chrono_tz::Tz;

use axes::{TimeAxis, number, value_range};
use canvas::{BLUE, Canvas, GREEN, GREY, INK, Point, RED, RULE, fit, width};

const WIDTH: f64 = 350.0;
const MARGIN: f64 = 8.0;
/// The size of the smallest type.
const LABEL: f64 = 15.0;

/// One measurement over time.
#[derive(Debug, Clone)]
pub struct Panel {
    /// What was measured, such as `disk:/var`.
    pub title: String,
    /// The unit, which may be empty. A panel in `%` has an axis from 0 to 100.
    pub unit: String,
    /// The values, oldest first. NaN, infinity and times outside the years 1 to 9999 are left out.
    pub points: Vec<(DateTime<Utc>, f64)>,
    pub limit: Option<f64>,
    /// When fixes were made. One that is well before the first point or after the last is left out.
    pub fixes: Vec<DateTime<Utc>>,
}

#[derive(Debug, thiserror::Error)]
#[error("The chart cannot be drawn. {0}")]
pub struct Error(String);

/// Draws one to four panels above each other, on one time axis that is labelled in `zone`.
pub fn png(title: &str, panels: &[Panel], zone: Tz) -> Result<Vec<u8>, Error> {
    let plot_height = match panels.len() {
        1 => 150.0,
        2 => 100.0,
        3 | 4 => 68.0,
        count => return Err(Error(format!("It has {count} panels, and needs one to four."))),
    };
    let panels: Vec<Panel> = panels.iter().map(drawable).collect();
    let labels = panels.iter().flat_map(value_range).map(|value| width(&number(value), LABEL));
    let left = MARGIN + labels.fold(0.0, f64::max) + 6.0;
    // The limits are labelled beside the plots, where they hide no data.
    let limits = panels.iter().filter_map(|panel| Some(width(&with_unit(panel.limit?, &panel.unit), LABEL)));
    let right = WIDTH - MARGIN - 4.0 - limits.map(|value| value.max(width("limit", LABEL))).fold(0.0, f64::max);
    let time = TimeAxis::new(&panels, zone, left, right)
        .ok_or_else(|| Error("It has no points, and needs at least one.".into()))?;

    let panel_height = plot_height + 56.0;
    let bottom = 28.0 + panel_height * panels.len() as f64;
    canvas::render(WIDTH, bottom + 42.0, |canvas| {
        canvas.text(&fit(title, 19.0, WIDTH - 2.0 * MARGIN), (MARGIN, 15.0), 19.0, INK)?;
        for (index, panel) in panels.iter().enumerate() {
            let top = 28.0 + panel_height * index as f64;
            heading(canvas, panel, top + 17.5)?;
            plot(canvas, panel, &time, top + 50.0, top + 50.0 + plot_height)?;
        }
        let mut free = 0.0;
        for (x, label) in &time.ticks {
            let start = centred(label, *x);
            if start >= free {
                canvas.text(label, (start, bottom + 10.0), LABEL, INK)?;
                free = start + width(label, LABEL) + 4.0;
            }
        }
        let caption = fit(&time.caption, LABEL, WIDTH - 2.0 * MARGIN);
        canvas.text(&caption, (centred(&caption, WIDTH / 2.0), bottom + 30.0), LABEL, GREY)
    })
}

fn drawable(panel: &Panel) -> Panel {
    let mut panel = panel.clone();
    panel.points.retain(|(at, value)| value.is_finite() && (1..=9999).contains(&at.year()));
    panel.points.sort_by_key(|(at, _)| *at);
    panel.fixes.sort();
    panel.limit = panel.limit.filter(|limit| limit.is_finite());
    panel
}

/// Where a label starts if it is as near to centred on `x` as the picture's edges allow.
fn centred(label: &str, x: f64) -> f64 {
    let width = width(label, LABEL);
    (x - width / 2.0).min(WIDTH - 3.0 - width).max(3.0)
}

fn with_unit(value: f64, unit: &str) -> String {
    let space = if matches!(unit, "" | "%") { "" } else { " " };
    format!("{}{space}{}", number(value), fit(unit, LABEL, 45.0))
}

/// Writes the panel's title and its latest value, which is red if it has reached the limit.
fn heading(canvas: &Canvas, panel: &Panel, y: f64) -> Result<(), Error> {
    let (latest, colour) = match panel.points.last() {
        Some(&(_, value)) if panel.limit.is_some_and(|limit| value >= limit) => (with_unit(value, &panel.unit), RED),
        Some(&(_, value)) => (with_unit(value, &panel.unit), BLUE),
        None => ("no data".into(), GREY),
    };
    let start = WIDTH - MARGIN - width(&latest, 30.0);
    canvas.text(&latest, (start, y), 30.0, colour)?;
    canvas.text(&fit(&panel.title, 21.0, start - 2.0 * MARGIN), (MARGIN, y + 2.5), 21.0, INK)
}

fn plot(canvas: &Canvas, panel: &Panel, time: &TimeAxis, top: f64, bottom: f64) -> Result<(), Error> {
    let [low, middle, high] = value_range(panel);
    let y = |value: f64| bottom - (value.clamp(low, high) - low) / (high - low) * (bottom - top);
    for value in [low, middle, high] {
        canvas.rectangle((time.left, y(value) - 0.5), (time.right, y(value) + 0.5), RULE)?;
        let label = number(value);
        canvas.text(&label, (time.left - 6.0 - width(&label, LABEL), y(value)), LABEL, GREY)?;
    }
    for (x, _) in &time.ticks {
        canvas.rectangle((x - 0.5, top), (x + 0.5, bottom + 4.0), RULE)?;
    }
    fixes(canvas, panel, time, top, bottom)?;

    let points: Vec<Point> = panel.points.iter().map(|&(at, value)| (time.x(at), y(value))).collect();
    let intervals: Vec<f64> = points.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    let joined = |index: usize| index < intervals.len() && !is_gap(&intervals, index);
    for (index, &point) in points.iter().enumerate() {
        if joined(index) {
            canvas.line(point, points[index + 1], 2.7, BLUE)?;
        }
        let alone = !joined(index) && !index.checked_sub(1).is_some_and(joined);
        canvas.dot(point, if alone || points.len() <= 12 { 3.0 } else { 1.3 }, BLUE)?;
    }
    if let Some(limit) = panel.limit {
        for x in (time.left as u32..time.right as u32 - 6).step_by(11).map(f64::from) {
            canvas.rectangle((x, y(limit) - 1.0), (x + 7.0, y(limit) + 1.0), RED)?;
        }
        let middle = y(limit).clamp(top + 8.0, bottom - 8.0);
        canvas.text("limit", (time.right + 7.0, middle - 6.5), LABEL, RED)?;
        canvas.text(&with_unit(limit, &panel.unit), (time.right + 7.0, middle + 6.5), LABEL, RED)?;
    }
    points.last().map_or(Ok(()), |&last| canvas.dot(last, 4.3, BLUE))
}

/// Marks each fix. Fixes that are close together share a bracket and a label.
fn fixes(canvas: &Canvas, panel: &Panel, time: &TimeAxis, top: f64, bottom: f64) -> Result<(), Error> {
    let marks: Vec<f64> = panel.fixes.iter().filter(|at| time.contains(**at)).map(|at| time.x(*at)).collect();
    for group in marks.chunk_by(|a, b| b - a < 68.0) {
        // A crowd of full-height marks would hide the line.
        let end = if group.len() > 6 { top + 4.0 } else { bottom };
        for x in group {
            canvas.rectangle((x - 0.7, top - 4.0), (x + 0.7, end), GREEN)?;
        }
        let (first, last) = (group[0], group[group.len() - 1]);
        canvas.rectangle((first - 0.7, top - 4.0), (last + 0.7, top - 3.0), GREEN)?;
        let label = if group.len() == 1 { "fix".into() } else { format!("{} fixes", group.len()) };
        canvas.text(&label, (centred(&label, first.midpoint(last)), top - 11.0), LABEL, GREEN)?;
    }
    Ok(())
}

/// Whether an interval is more than five times as long as those around it. Given enough of them, the longest is
/// ignored, so that the two gaps around a lone point do not hide each other.
fn is_gap(intervals: &[f64], index: usize) -> bool {
    let before = intervals[..index].iter().rev().take(4);
    let mut around: Vec<f64> = before.chain(intervals[index + 1..].iter().take(4)).copied().collect();
    around.sort_by(|a, b| b.total_cmp(a));
    around.get(usize::from(around.len() > 4)).is_some_and(|&usual| usual > 0.0 && intervals[index] > 5.0 * usual)
}
