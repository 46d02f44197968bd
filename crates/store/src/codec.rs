//! Values as columns. Stored JSON carries its version, so that a later release can tell what it is reading.

use loopbot_model::{RunId, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const VERSION: u32 = 1;
/// serde_json writes any depth, and reads no more than this.
const DEEPEST: usize = 127;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    data: T,
}

pub fn encode(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(&Versioned { v: VERSION, data: value }).map_err(damaged)?;
    if depth_of(&json) > DEEPEST { Err(Error::TooDeep) } else { Ok(json) }
}

fn depth_of(json: &str) -> usize {
    let mut depth = 0;
    let mut deepest = 0;
    let mut is_in_a_string = false;
    let mut is_escaped = false;
    for byte in json.bytes() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_a_string = !is_in_a_string,
            _ if is_in_a_string => {}
            b'[' | b'{' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    deepest
}

pub fn decode<T: DeserializeOwned>(body: &str) -> Result<T> {
    match serde_json::from_str::<Versioned<T>>(body) {
        Ok(Versioned { v: VERSION, data }) => Ok(data),
        Ok(_) => Err(Error::Newer),
        Err(error) => match serde_json::from_str::<Versioned<serde::de::IgnoredAny>>(body) {
            Ok(Versioned { v, .. }) if v > VERSION => Err(Error::Newer),
            _ => Err(damaged(error)),
        },
    }
}

pub fn decode_all<T: DeserializeOwned>(bodies: Vec<String>) -> Result<Vec<T>> {
    bodies.iter().map(|body| decode(body)).collect()
}

/// Converts a time to milliseconds, rounding up so that a timer never fires early.
pub fn millis(at: Timestamp) -> i64 {
    at.timestamp_millis() + i64::from(!at.timestamp_subsec_nanos().is_multiple_of(1_000_000))
}

pub fn timestamp(millis: i64) -> Result<Timestamp> {
    Timestamp::from_timestamp_millis(millis).ok_or_else(|| damaged(format!("the time {millis}")))
}

pub fn run_id(id: &str) -> Result<RunId> {
    id.parse().map_err(damaged)
}

pub fn run_ids(ids: Vec<String>) -> Result<Vec<RunId>> {
    ids.iter().map(|id| run_id(id)).collect()
}

/// Every id that starts with `prefix` lies in this range, which an index can serve, unlike `LIKE`.
pub fn prefix_range(prefix: &str) -> (String, String) {
    (prefix.to_owned(), format!("{prefix}{}", "z".repeat(40)))
}

pub fn damaged(why: impl ToString) -> Error {
    Error::Damaged(why.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_what_can_be_read_back_is_stored() {
        use serde_json::{Value, json};
        let nested = |depth| (0..depth).fold(json!("\"[{\\"), |inner, _| json!([inner]));
        assert_eq!(decode::<Value>(&encode(&nested(DEEPEST - 1)).unwrap()).unwrap(), nested(DEEPEST - 1));
        assert!(matches!(encode(&nested(DEEPEST)), Err(Error::TooDeep)));
        assert!(decode::<Value>(&json!({"v": 1, "data": nested(DEEPEST)}).to_string()).is_err());
    }

    #[test]
    fn json_from_a_newer_release_is_named_as_that() {
        assert_eq!(decode::<u32>(&encode(&7).unwrap()).unwrap(), 7);
        assert!(matches!(decode::<u32>(r#"{"v":2,"data":7}"#), Err(Error::Newer)));
        assert!(matches!(decode::<u32>(r#"{"v":2,"data":"seven"}"#), Err(Error::Newer)));
        assert!(matches!(decode::<u32>(r#"{"v":1,"data":"seven"}"#), Err(Error::Damaged(_))));
    }
}
