//! `[retention]`.

use std::time::Duration;

use loopbot_model::{Retention, time};

use super::table::Table;

pub(super) fn read(mut table: Table) -> Retention {
    let usual = Retention::default();
    let runs = age(&mut table, "runs", Retention::SHORTEST_FOR_RUNS).unwrap_or(usual.runs);
    let history = age(&mut table, "history", Retention::SHORTEST_HISTORY).unwrap_or(usual.history);
    table.finish();
    Retention { runs, history }
}

/// Reads how long to keep something. `Some(None)` means for ever.
fn age(table: &mut Table, key: &'static str, shortest: Duration) -> Option<Option<Duration>> {
    let written = table.take::<String>(key, "\"90d\"")?;
    if written.get_ref() == "forever" {
        return Some(None);
    }
    let too_short = format!("`{key}` must be at least {}, as reports look back that far", time::in_words(shortest));
    let age =
        time::parse_duration(written.get_ref()).and_then(|age| if age < shortest { Err(too_short) } else { Ok(age) });
    let help = format!("Write it like `{key} = \"90d\"`, or `{key} = \"forever\"`.");
    age.inspect_err(|why| table.error(written.span(), why, help)).ok().map(Some)
}
