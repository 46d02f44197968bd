//! A step's `outputs`: the named values that it writes to the file `LOOP_OUTPUT`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use loopbot_model::{Output, Ran, text};
use serde_json::{Map, Value};

use crate::secrets::mask::Secrets;

/// Reads the values that a step has written. An error is worded to follow "Step x failed: ".
pub(crate) fn read(file: &Path, names: &[String], secrets: &Secrets) -> Result<Output, String> {
    let mut bytes = Vec::new();
    let length = File::open(file).and_then(|file| file.take(Ran::MOST_STDOUT as u64 + 1).read_to_end(&mut bytes));
    if length.map_err(|error| format!("its LOOP_OUTPUT cannot be read: {error}"))? > Ran::MOST_STDOUT {
        return Err(format!("it wrote more than {} KiB to LOOP_OUTPUT; use an `artifact`", Ran::MOST_STDOUT / 1024));
    }
    let written = secrets.mask(&text::decode_lossy(&bytes));
    // The error comes from the redacted text, because it quotes part of a line, and half a secret cannot be masked.
    let values = parse(&written, names).map_err(|why| parse(&secrets.redact(&written), names).err().unwrap_or(why))?;
    Ok(Output::Json(values.into()))
}

pub(crate) fn parse(written: &str, names: &[String]) -> Result<Map<String, Value>, String> {
    let mut values = Map::new();
    let mut lines = written.lines();
    while let Some(line) = lines.find(|line| !line.trim().is_empty()) {
        let (name, rest) = line.split_at(line.find(['=', '<']).unwrap_or(0));
        let value = match (rest.strip_prefix('='), rest.strip_prefix("<<")) {
            (Some(value), _) => value.to_owned(),
            (_, Some(mark)) if lines.clone().any(|line| line == mark) => {
                lines.by_ref().take_while(|line| *line != mark).collect::<Vec<_>>().join("\n")
            }
            _ => {
                let line = text::one_line(line, 80);
                return Err(format!(
                    "it wrote `{line}` to LOOP_OUTPUT; write NAME=VALUE, or NAME<<MARK, lines and MARK"
                ));
            }
        };
        if !names.iter().any(|known| known == name) {
            return Err(format!(
                "it wrote `{}` to LOOP_OUTPUT, which its `outputs` does not list",
                text::one_line(name, 80)
            ));
        }
        values.insert(name.to_owned(), value.into());
    }
    match names.iter().find(|name| !values.contains_key(*name)) {
        Some(name) => Err(format!("it did not write its output `{name}` to LOOP_OUTPUT")),
        None => Ok(values),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(written: &str) -> Result<Value, String> {
        parse(written, &["a".into(), "b".into()]).map(Value::from)
    }

    #[test]
    fn a_value_takes_a_line_or_several_and_the_last_one_counts() {
        assert_eq!(parsed("a=0\n\nb<<END\nx=1\n\ny\nEND\na=<1=1>\n"), Ok(json!({"a": "<1=1>", "b": "x=1\n\ny"})));
    }

    #[test]
    fn a_mistake_is_named() {
        for (written, cause) in
            [("a=1", "its output `b`"), ("c=1", "`c`"), ("hello", "`hello`"), ("a<<END\nx", "`a<<END`")]
        {
            assert!(parsed(written).unwrap_err().contains(cause), "{written}");
        }
    }
}
