//! A calendar's components and their properties.

use chrono_tz::Tz;
use icalendar::parser::Property;

use crate::time::Time;

#[derive(Default)]
pub struct Component<'a>(Vec<Property<'a>>);

/// Returns the calendar's own properties and its events. `icalendar` parses each line, but its parser for a whole
/// calendar recurses without a limit, so deep nesting would overflow the stack.
pub fn read(text: &str) -> Result<(Component<'_>, Vec<Component<'_>>), String> {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    if !lines.next().is_some_and(|line| line.eq_ignore_ascii_case("BEGIN:VCALENDAR")) {
        return Err("it does not start with BEGIN:VCALENDAR".into());
    }
    let mut open = vec![("VCALENDAR", Component::default())];
    let mut events = Vec::new();
    while let Some(line) = lines.next() {
        // The line may hold a secret address, so the error gives only its first word.
        let invalid = || {
            let word = line.split([':', ';', ' ']).next().unwrap_or_default();
            format!("a line that starts with {} is malformed or out of place", crate::quote(word))
        };
        let (key, name) = line.split_once(':').ok_or_else(invalid)?;
        if key.eq_ignore_ascii_case("BEGIN") {
            open.push((name, Component::default()));
        } else if key.eq_ignore_ascii_case("END") {
            let (_, component) = open.pop().filter(|open| open.0.eq_ignore_ascii_case(name)).ok_or_else(invalid)?;
            match (open.len(), name.eq_ignore_ascii_case("VEVENT")) {
                (0, _) if lines.next().is_some() => return Err("there is text after END:VCALENDAR".into()),
                (0, _) => return Ok((component, events)),
                (1, true) => events.push(component),
                (_, true) => return Err("an event is inside another component".into()),
                _ => {}
            }
        } else {
            // The parser reads a malformed line as a property with no value.
            let property = Property::try_from(line).ok().filter(|it| it.val != "" || line.ends_with(':'));
            open.last_mut().ok_or_else(invalid)?.1.0.push(property.ok_or_else(invalid)?);
        }
    }
    Err("it is cut off before END:VCALENDAR".into())
}

pub fn param<'a>(property: &'a Property, key: &str) -> Option<&'a str> {
    let param = property.params.iter().find(|param| param.key.as_str().eq_ignore_ascii_case(key))?;
    Some(param.val.as_ref()?.as_str())
}

impl Component<'_> {
    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &Property<'_>> {
        self.0.iter().filter(move |property| property.name.as_str().eq_ignore_ascii_case(name))
    }

    pub fn value(&self, name: &'static str) -> Option<&str> {
        self.all(name).next().map(|property| property.val.as_str())
    }

    pub fn time(&self, name: &'static str, zone: Tz) -> Result<Option<Time>, String> {
        let mut times =
            self.all(name).map(|property| Time::parse(property.val.as_str(), param(property, "TZID"), zone));
        let time = times.next().transpose()?;
        if times.next().is_some() { Err(format!("it has more than one {name}")) } else { Ok(time) }
    }

    /// The UID and the RECURRENCE-ID.
    pub fn id(&self) -> Option<(&str, Option<&str>)> {
        Some((self.value("UID")?, self.value("RECURRENCE-ID")))
    }

    pub fn sequence(&self) -> u64 {
        self.value("SEQUENCE").and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    pub fn is_cancelled(&self) -> bool {
        self.value("STATUS").is_some_and(|status| status.eq_ignore_ascii_case("CANCELLED"))
    }

    pub fn attendees(&self) -> Vec<String> {
        let declined = |it: &Property| param(it, "PARTSTAT").is_some_and(|it| it.eq_ignore_ascii_case("DECLINED"));
        let mut names = Vec::new();
        // Google Calendar lists whoever made an event among those whom they have invited.
        let organizer = self.value("ORGANIZER").filter(|_| self.all("ATTENDEE").count() > 1);
        let has_made_it = |it: &Property| organizer.is_some_and(|own| own.eq_ignore_ascii_case(it.val.as_str()));
        for attendee in self.all("ATTENDEE").filter(|attendee| !declined(attendee) && !has_made_it(attendee)) {
            let value = attendee.val.as_str();
            let address =
                value.split_once(':').filter(|it| it.0.eq_ignore_ascii_case("mailto")).map_or(value, |it| it.1);
            names.push(address.to_owned());
            names.extend(param(attendee, "CN").filter(|name| *name != address).map(str::to_owned));
        }
        names
    }
}
