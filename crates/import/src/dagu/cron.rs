//! Rewrites Dagu's cron expressions so that loopbot fires them at the same times.
//!
//! Dagu reads them with the Go library robfig/cron. It takes `5/15` for `5-59/15`, `?` for `*`, and a step of any size,
//! and it has its own rule for combining the day with the weekday.

use super::value::parse_duration;

const DAY: usize = 2;
const WEEKDAY: usize = 4;

/// What one field of an expression may hold.
struct Range {
    noun: &'static str,
    least: u64,
    most: u64,
    /// The names of the values, from `least` on.
    names: &'static [&'static str],
}

const RANGES: [Range; 5] = [
    Range { noun: "minute", least: 0, most: 59, names: &[] },
    Range { noun: "hour", least: 0, most: 23, names: &[] },
    Range { noun: "day", least: 1, most: 31, names: &[] },
    Range {
        noun: "month",
        least: 1,
        most: 12,
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Range { noun: "weekday", least: 0, most: 6, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cron {
    /// A field is `*` only if Dagu takes it to allow any value.
    fields: [String; 5],
    pub zone: Option<String>,
}

/// A message and its help.
pub type Mistake = (String, &'static str);

impl Cron {
    pub fn parse(written: &str) -> Result<Self, Mistake> {
        let words: Vec<_> = written.split_whitespace().collect();
        let zone = words.first().and_then(|first| first.strip_prefix("CRON_TZ=").or(first.strip_prefix("TZ=")));
        let fields = match words[usize::from(zone.is_some())..] {
            ["@every", interval] => return Self::every(interval),
            ["@hourly"] => ["0", "*", "*", "*", "*"],
            ["@daily" | "@midnight"] => ["0", "0", "*", "*", "*"],
            ["@weekly"] => ["0", "0", "*", "*", "0"],
            ["@monthly"] => ["0", "0", "1", "*", "*"],
            ["@yearly" | "@annually"] => ["0", "0", "1", "1", "*"],
            [minute, hour, day, month, weekday] => [minute, hour, day, month, weekday],
            _ => {
                let help =
                    "Write minute, hour, day, month and weekday, as in `30 4 * * *`, or a name such as `@daily`.";
                return Err((format!("`{written}` is not a schedule that Dagu reads"), help));
            }
        };
        let mut cron = Self { fields: Default::default(), zone: zone.map(Into::into) };
        for ((rewritten, field), range) in cron.fields.iter_mut().zip(fields).zip(&RANGES) {
            *rewritten = range.field(field).ok_or_else(|| {
                let Range { noun, least, most, .. } = range;
                let help = "Write `*`, a value, a range such as `1-5` or a step such as `*/2`, or a list of those.";
                (format!("Dagu cannot read `{field}` as a {noun} from {least} to {most}"), help)
            })?;
        }
        Ok(cron)
    }

    /// Dagu counts an interval from the Unix epoch, so one that divides an hour or a day fires at fixed times in UTC.
    fn every(interval: &str) -> Result<Self, Mistake> {
        let fields = match parse_duration(interval).filter(|seconds| *seconds > 0 && seconds % 60 == 0) {
            Some(seconds) if 3600 % seconds == 0 => format!("*/{} *", seconds / 60),
            Some(seconds) if seconds % 3600 == 0 && 86_400 % seconds == 0 => format!("0 */{}", seconds / 3600),
            _ => {
                let help = "Choose minutes that divide an hour or hours that divide a day, or write the times out.";
                return Err((format!("no cron expression fires every `{interval}`"), help));
            }
        };
        Self::parse(&format!("TZ=UTC {fields} * * *"))
    }

    /// Returns one expression that fires whenever either of the two does, if they differ in one field at most.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let differing: Vec<_> = (0..5).filter(|at| self.fields[*at] != other.fields[*at]).collect();
        let mut both = Some(self.clone()).filter(|_| self.zone == other.zone && differing.len() <= 1)?;
        for at in differing {
            let fields = [&self.fields[at], &other.fields[at]].map(String::as_str);
            both.fields[at] = match (fields.contains(&"*"), at) {
                // A `*` for the day leaves the choice to the weekday, so it may select fewer days than a list does.
                (true, DAY) if self.fields[WEEKDAY] != "*" => return None,
                (true, WEEKDAY) if self.fields[DAY] != "*" => return None,
                (true, _) => "*".into(),
                (false, _) => sorted(fields.iter().flat_map(|field| field.split(',')).collect()),
            };
        }
        Some(both)
    }

    /// Writes the expression for a manifest. Dagu requires both the day and the weekday to match only if one of them is
    /// a plain `*`. loopbot also requires that if one begins with a step such as `*/2`, so that star is spelled out.
    pub fn expression(&self) -> String {
        let mut fields = self.fields.clone();
        if fields[DAY] != "*" && fields[WEEKDAY] != "*" {
            for at in [DAY, WEEKDAY] {
                fields[at] = fields[at].replace('*', &format!("{}-{}", RANGES[at].least, RANGES[at].most));
            }
        }
        fields.join(" ")
    }
}

/// Writes a list of terms in one order and with no repeats, so that equal fields are spelled alike.
fn sorted(mut terms: Vec<&str>) -> String {
    terms.sort_by_key(|term| (term.len(), *term));
    terms.dedup();
    terms.join(",")
}

impl Range {
    fn field(&self, written: &str) -> Option<String> {
        let terms = written.split(',').filter(|term| !term.is_empty()).map(|term| self.term(term));
        let terms = terms.collect::<Option<Vec<_>>>().filter(|terms| !terms.is_empty())?;
        Some(if terms.iter().any(|term| term == "*") {
            "*".into()
        } else {
            sorted(terms.iter().map(String::as_str).collect())
        })
    }

    fn term(&self, written: &str) -> Option<String> {
        let (span, step) = match written.split_once('/') {
            Some((span, step)) => (span, Some(step.parse::<u64>().ok().filter(|step| *step > 0)?)),
            None => (written, None),
        };
        let is_star = matches!(span, "*" | "?");
        let (first, last) = match span.split_once('-') {
            _ if is_star => (self.least, self.most),
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None => (self.value(span)?, if step.is_some() { self.most } else { self.value(span)? }),
        };
        let width = last.checked_sub(first)?;
        Some(match step.unwrap_or(1) {
            1 if is_star => "*".into(),
            step if step > width => first.to_string(),
            1 => format!("{first}-{last}"),
            step if is_star => format!("*/{step}"),
            step => format!("{first}-{last}/{step}"),
        })
    }

    fn value(&self, written: &str) -> Option<u64> {
        let named = (self.least..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(written));
        let value = named.map(|(value, _)| value).or_else(|| written.parse().ok())?;
        (self.least..=self.most).contains(&value).then_some(value)
    }
}
