//! Expands a host pattern, such as `web[01:20].example.com:2222`.

use std::net::Ipv6Addr;

pub(super) const HELP: &str = "Write a name such as `web1`, `web1:2222`, `web[01:20]` or `db-[a:f]`.";
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const LONGEST: usize = 255;

/// Expands a pattern into at most `most` names, and their port. An error completes "this host ...".
pub(super) fn expand(written: &str, most: usize) -> Result<(Vec<String>, Option<u16>), String> {
    let is_ipv6 = |text: &str| text.parse::<Ipv6Addr>().is_ok();
    if is_ipv6(written) {
        return Ok((vec![written.into()], None));
    }
    let (mut rest, port) = match written.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
        Some((name, port)) => (name, Some(port.parse().map_err(|_| "has no port after its `:`")?)),
        None => (written, None),
    };
    if let Some(address) = rest.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|it| is_ipv6(it)) {
        return Ok((vec![address.into()], port));
    }
    if rest.is_empty() || rest.len() > LONGEST || rest.contains(|c: char| c.is_whitespace() || c == '=') {
        return Err("has no usable name".into());
    }
    let mut names = vec![String::new()];
    while let Some((head, tail)) = rest.split_once('[') {
        let (bounds, tail) = tail.split_once(']').ok_or("has a `[` that is never closed")?;
        let parts = range(bounds, most).ok_or_else(|| format!("has the range `[{bounds}]`, which is not one"))?;
        if names.len() * parts.len() > most {
            return Err(format!("would make more than {} hosts in all", super::MOST_HOSTS));
        }
        names = names.iter().flat_map(|name| parts.iter().map(move |part| format!("{name}{head}{part}"))).collect();
        rest = tail;
    }
    Ok((names.into_iter().map(|name| name + rest).collect(), port))
}

/// Expands one range, such as `01:20` or `a:f`. A range of numbers stops after `most + 1` items, which is enough to
/// show that it is too long.
fn range(bounds: &str, most: usize) -> Option<Vec<String>> {
    let (first, last, step) = match bounds.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0)?),
        _ => return None,
    };
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    let parts: Vec<_> = if let (Some(first), Some(last)) = (letter(first), letter(last)) {
        LETTERS.get(first..=last)?.chars().step_by(step).map(String::from).collect()
    } else {
        let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
        let numbers = if first.is_empty() { 0 } else { first.parse::<u64>().ok()? }..=last.parse().ok()?;
        let is_even = width == 0 || width == last.len();
        is_even.then_some(numbers)?.step_by(step).take(most + 1).map(|number| format!("{number:0width$}")).collect()
    };
    (!parts.is_empty()).then_some(parts)
}
