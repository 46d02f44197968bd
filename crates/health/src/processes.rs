//! Which processes use the most memory, swap, threads or processor time.

use std::cmp::Reverse;

use crate::facts::columns;
use crate::host::{Host, Result};
use crate::words;

const MOST_NAMED: usize = 4;

#[derive(Clone, Copy)]
pub enum Resource {
    Memory,
    Swap,
    Threads,
}

/// Returns a sentence such as "The most memory is used by java (4.0 GB in 2 processes) and nginx (12 MB).", or an empty
/// string if no process was seen.
pub fn largest(host: &Host, resource: Resource) -> Result<String> {
    let read = |line| {
        let [count, threads, memory, swap, name] = columns(line)?;
        let (amount, in_words): (&str, fn(u64) -> String) = match resource {
            Resource::Memory => (memory, words::size),
            Resource::Swap => (swap, words::size),
            Resource::Threads => (threads, words::number),
        };
        let amount = amount.parse().ok()?;
        let several = if count == "1" { String::new() } else { format!(" in {count} processes") };
        Some((amount, format!("{} ({}{several})", words::name(name), in_words(amount))))
    };
    let opening = match resource {
        Resource::Memory => "The most memory is used by",
        Resource::Swap => "The most swap is used by",
        Resource::Threads => "The most threads belong to",
    };
    Ok(top(opening, host.ask("process_sizes", &[])?.text.lines().filter_map(read).collect()))
}

/// Returns a sentence that names the busiest processes. Waiting for a disk adds to the load, so it counts as being
/// busy.
pub fn busiest(host: &Host) -> Result<String> {
    let read = |line| {
        let [ticks, waiting, name] = columns(line)?;
        let (ticks, waiting): (u64, u64) = (ticks.parse().ok()?, waiting.parse().ok()?);
        let waits = if waiting == 0 { String::new() } else { format!(", {waiting} waiting for a disk") };
        Some((
            ticks.saturating_add(waiting.saturating_mul(100)),
            format!("{} ({ticks}% of a core{waits})", words::name(name)),
        ))
    };
    Ok(top("The busiest processes are", host.ask("process_activity", &[])?.text.lines().filter_map(read).collect()))
}

fn top(opening: &str, mut all: Vec<(u64, String)>) -> String {
    all.retain(|(amount, _)| *amount > 0);
    all.sort_by_key(|(amount, _)| Reverse(*amount));
    let named = words::and(all.into_iter().take(MOST_NAMED).map(|(_, words)| words));
    if named.is_empty() { named } else { format!("{opening} {named}.") }
}
