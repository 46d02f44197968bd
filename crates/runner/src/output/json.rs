//! Reads a step's `output` from its stdout, or says in plain words what is wrong with it.

use std::sync::LazyLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use loopbot_model::{Findings, NoPlan, Output, OutputKind, Plan, Severity, Sha256, mask_tokens, redact_value, text};
use schemars::JsonSchema;
use serde_json::Value;

use crate::secrets::mask::Secrets;

const MOST_MISTAKES: usize = 5;
/// An output's depth is limited because the store reads JSON only to a depth of 127, and nests the output inside a run.
const DEEPEST: usize = 64;

static FINDINGS: LazyLock<Result<Schema, String>> = LazyLock::new(Schema::of::<Findings>);
static PLAN: LazyLock<Result<Schema, String>> = LazyLock::new(Schema::of::<Plan>);
static NO_PLAN: LazyLock<Result<Schema, String>> = LazyLock::new(Schema::of::<NoPlan>);

/// Who wrote an output, and so has to mend it.
#[derive(Clone, Copy, Default)]
pub(crate) enum Writer {
    #[default]
    Script,
    Model,
}

impl Writer {
    fn advice(self) -> &'static str {
        match self {
            Self::Script => "print only the JSON to stdout, and all else to stderr",
            Self::Model => "answer with the JSON alone, with no words before or after it",
        }
    }
}

/// Reads what a script has printed as its step's `output`. An error completes "the step failed: ".
pub fn read_output(stdout: &str, kind: OutputKind, own_schema: Option<&Value>) -> Result<Output, String> {
    read(stdout.as_bytes(), kind, own_schema, &Secrets::new(&[]), Writer::Script)
}

pub(crate) fn read(
    stdout: &[u8],
    kind: OutputKind,
    own_schema: Option<&Value>,
    secrets: &Secrets,
    writer: Writer,
) -> Result<Output, String> {
    let stdout = text::decode_lossy(stdout);
    // The error comes from the redacted text, because it quotes part of a line, and half a secret cannot be masked.
    let mut value =
        parse(&stdout, writer).map_err(|why| parse(&secrets.redact(&stdout), writer).err().unwrap_or(why))?;
    if depth(&value) > DEEPEST {
        return Err(too_deep());
    }
    keep_keys_apart(&mut value);
    secrets.mask_json(&mut value);
    let typed = |schema: &Result<Schema, String>, what: &str| {
        let value = in_our_words(value.clone());
        let checked = schema.as_ref()?.check(&value);
        checked.map(|()| value).map_err(|mistakes| format!("its output is not {what}: {mistakes}"))
    };
    let output = match kind {
        OutputKind::Json => Ok(Output::Json(value.clone())),
        OutputKind::Findings => serde_json::from_value(typed(&FINDINGS, "a set of findings")?).map(Output::Findings),
        OutputKind::Plan if value.get("no_plan").is_some() => {
            serde_json::from_value(typed(&NO_PLAN, "a `no_plan`")?).map(Output::NoPlan)
        }
        OutputKind::Plan => serde_json::from_value(typed(&PLAN, "a plan")?).map(Output::Plan),
    };
    let output = output.map_err(|error| format!("its output cannot be read: {}", brief(&error)))?;
    if let Some(schema) = own_schema {
        let checked = Schema::new(schema.clone())?.check(&value);
        checked.map_err(|mistakes| format!("its output does not match its `schema`: {mistakes}"))?;
    }
    redacted(output, secrets)
}

/// Takes secrets out of the words that are meant for people. Keys stay, as they identify findings from run to run.
fn redacted(mut output: Output, secrets: &Secrets) -> Result<Output, String> {
    let redact = |words: &mut String| *words = secrets.redact(words);
    match &mut output {
        Output::Findings(found) => {
            for finding in &mut found.findings {
                let notes = finding.annotations.values_mut().chain(&mut finding.url);
                finding.detail.iter_mut().chain([&mut finding.title]).chain(notes).for_each(redact);
                finding.labels.iter_mut().for_each(|(name, value)| *value = redact_value(name, value));
            }
        }
        Output::Plan(plan) => {
            plan.refuse_secrets(|command| secrets.redact_code(command))?;
            let optional = [&mut plan.why, &mut plan.precheck_in_words, &mut plan.verify_in_words];
            let losses = plan.loses.iter_mut().flatten();
            optional.into_iter().flatten().chain(losses).chain([&mut plan.title]).for_each(redact);
        }
        Output::NoPlan(none) => redact(&mut none.no_plan),
        Output::Json(_) => {}
    }
    Ok(output)
}

/// Findings and an intake's items are known by their keys. Two keys that differ only in a token must still differ once
/// that is masked, so each gains a digest. A token is too long to be guessed from it.
fn keep_keys_apart(output: &mut Value) {
    let list = ["findings", "items"].into_iter().find(|name| output[name].is_array());
    let items = match list {
        Some(name) => &mut output[name],
        None => output,
    };
    for key in items.as_array_mut().into_iter().flatten().filter_map(|item| item.get_mut("key")) {
        if let Some(text) = key.as_str().filter(|text| mask_tokens(text) != *text) {
            *key = format!("{text} #{}", &Sha256::of(text).to_string()[..8]).into();
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn too_deep() -> String {
    format!(
        "its output is nested more than {DEEPEST} deep, which cannot be stored; flatten it, or make it an `artifact`"
    )
}

/// Normalises severities and risks, so that `HIGH` and `critical` become `high`. Any other word is left for the schema
/// to report.
fn in_our_words(mut output: Value) -> Value {
    let findings = output.get_mut("findings").and_then(Value::as_array_mut).into_iter().flatten();
    for severity in findings.filter_map(|finding| finding.get_mut("severity")) {
        if let Some(ours) = severity.as_str().and_then(Severity::from_any) {
            *severity = ours.as_str().into();
        }
    }
    if let Some(Value::String(risk)) = output.get_mut("risk") {
        risk.make_ascii_lowercase();
    }
    output
}

fn parse(stdout: &str, writer: Writer) -> Result<Value, String> {
    let advice = writer.advice();
    if stdout.starts_with(['{', '[']) && stdout[1..].starts_with('\0') {
        return Err("its output is UTF-16 with no byte-order mark; print UTF-8".into());
    }
    let mut values = serde_json::Deserializer::from_str(stdout).into_iter::<Value>();
    let first = values.next().ok_or("its output is empty: it printed nothing to stdout, where JSON was expected")?;
    let rest = stdout.get(values.byte_offset()..).unwrap_or_default().trim();
    match first {
        Ok(value) if rest.is_empty() => Ok(value),
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        Ok(Value::Object(_) | Value::Array(_)) => {
            Err(format!("its output has text after the JSON: {}; {advice}", first_line(rest)))
        }
        Err(error) if stdout.trim_start().starts_with('{') => Err(broken(stdout, &error)),
        _ if has_json_later(stdout) => {
            let guess = if matches!(writer, Writer::Script) { " (a login banner, or a log line)" } else { "" };
            Err(format!("its output has text before the JSON: {}{guess}; {advice}", first_line(stdout)))
        }
        Err(error) if stdout.trim_start().starts_with('[') => Err(broken(stdout, &error)),
        _ => Err(format!("its output is not JSON: {}; {advice}", first_line(stdout))),
    }
}

/// Whether the text is valid JSON from one of its first `{` or `[` characters to its end.
fn has_json_later(stdout: &str) -> bool {
    stdout.match_indices(['{', '[']).take(20).any(|(at, _)| serde_json::from_str::<Value>(&stdout[at..]).is_ok())
}

fn broken(stdout: &str, error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "its output ends in the middle of the JSON".into();
    }
    // Column 0 means that the error is at the previous line's line break.
    let index = error.line().saturating_sub(if error.column() == 0 { 2 } else { 1 });
    let line = stdout.lines().nth(index).unwrap_or_default();
    let column = if error.column() == 0 { line.len() } else { error.column() };
    let near = &line[line.floor_char_boundary(column.saturating_sub(60))..];
    format!("its output is not valid JSON: {error}: {}", first_line(near))
}

fn first_line(text: &str) -> String {
    format!("`{}`", text::one_line(text.trim_start().lines().next().unwrap_or_default(), 120))
}

fn brief(message: &impl ToString) -> String {
    text::one_line(&message.to_string(), 200)
}

pub(crate) struct Schema {
    source: Value,
    validator: Validator,
}

impl Schema {
    fn of<T: JsonSchema>() -> Result<Self, String> {
        Self::new(schemars::schema_for!(T).to_value())
    }

    pub fn new(source: Value) -> Result<Self, String> {
        match jsonschema::validator_for(&source) {
            Ok(validator) => Ok(Self { source, validator }),
            Err(error) => Err(format!("its `schema` is not a valid JSON Schema: {}", brief(&error))),
        }
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        let mut errors = self.validator.iter_errors(value);
        let mut said: Vec<_> = errors.by_ref().take(MOST_MISTAKES).map(|error| brief(&self.describe(&error))).collect();
        said.extend(Some(errors.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
        if said.is_empty() { Ok(()) } else { Err(said.join("; ")) }
    }

    fn describe(&self, error: &ValidationError) -> String {
        let path = dotted(error.instance_path().as_str());
        let field = |name: &str| if path.is_empty() { format!("`{name}`") } else { format!("`{path}.{name}`") };
        let subject = if path.is_empty() { "it".into() } else { format!("`{path}`") };
        let found = text::clip(&error.instance().to_string(), 40);
        match error.kind() {
            ValidationErrorKind::Required { property } => {
                format!("{} is missing", field(property.as_str().unwrap_or_default()))
            }
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                let known = self.fields_beside(error);
                let unknown = |name: &String| match text::closest(name, known.iter().copied()) {
                    Some(meant) => format!("{} is unknown (did you mean `{meant}`?)", field(name)),
                    None => format!("{} is unknown", field(name)),
                };
                text::list(unexpected.iter().map(unknown), 3)
            }
            ValidationErrorKind::Enum { options } => {
                let options = options.as_array().into_iter().flatten().map(Value::to_string);
                format!("{subject} is {found}, not one of {}", text::list(options, 8))
            }
            ValidationErrorKind::MinLength { limit: 1 } | ValidationErrorKind::MinItems { limit: 1 } => {
                format!("{subject} is empty")
            }
            _ if path.is_empty() => error.masked_with(found).to_string(),
            _ => format!("{subject}: {}", error.masked_with(found)),
        }
    }

    /// Returns the field names that the schema allows in the object with this error.
    fn fields_beside(&self, error: &ValidationError) -> Vec<&str> {
        let object = error.schema_path().as_str().rsplit_once('/').map_or("", |(object, _)| object);
        let fields = self.source.pointer(&format!("{object}/properties")).and_then(Value::as_object);
        fields.into_iter().flat_map(|fields| fields.keys().map(String::as_str)).collect()
    }
}

/// Converts a JSON pointer such as `/findings/0/key` to `findings[0].key`.
fn dotted(pointer: &str) -> String {
    let part = |part: &str| match part.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", part.replace("~1", "/").replace("~0", "~")),
    };
    pointer.split('/').skip(1).map(part).collect::<String>().trim_start_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn plain(kind: OutputKind, stdout: &str) -> Result<Output, String> {
        read(stdout.as_bytes(), kind, None, &Secrets::default(), Writer::Script)
    }

    #[test]
    fn keys_that_differ_only_in_a_token_stay_apart() {
        let listed = |last: char| json!([{"key": format!("iam:AKIA{}{last}", "A".repeat(15))}]).to_string();
        let [one, two] = ['1', '2'].map(|last| format!("{:?}", plain(OutputKind::Json, &listed(last)).unwrap()));
        assert!(one != two && one.contains("iam:[secret] #") && !one.contains("AKIA"), "{one}");
    }

    #[test]
    fn each_kind_gives_its_own_type() {
        let findings = "\u{feff}{\"findings\": [{\"key\": \"a\", \"severity\": \"low\", \"title\": \"A\"}]}\r\n";
        assert!(matches!(plain(OutputKind::Findings, findings), Ok(Output::Findings(set)) if set.findings.len() == 1));
        let plan = r#"{"title": "T", "host": "web1", "risk": "low", "commands": ["true"], "verify": null}"#;
        assert!(matches!(plain(OutputKind::Plan, plan), Ok(Output::Plan(_))));
        assert!(matches!(plain(OutputKind::Plan, r#"{"no_plan": "no rule"}"#), Ok(Output::NoPlan(_))));
        assert_eq!(plain(OutputKind::Json, "42\n"), Ok(Output::Json(json!(42))));
    }

    #[test]
    fn findings_are_read_however_they_were_saved_or_spelled() {
        let set = |severity| json!({"findings": [{"key": "a", "severity": severity, "title": "Größe"}]}).to_string();
        let clean = plain(OutputKind::Findings, &set("high"));
        assert!(clean.is_ok());
        for severity in ["HIGH", "critical", " Critical"] {
            let utf16: Vec<_> =
                format!("\u{feff}{}\r\n", set(severity)).encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert_eq!(read(&utf16, OutputKind::Findings, None, &Secrets::default(), Writer::Script), clean);
        }
        assert!(plain(OutputKind::Findings, &set("bad")).unwrap_err().contains("not one of"));
    }

    #[test]
    fn what_is_not_json_is_named_with_its_line() {
        for (stdout, cause) in [
            (" \n", "is empty"),
            ("\nWelcome to web1\n{\"a\": 1}", "text before the JSON: `Welcome to web1` (a login banner"),
            ("{\0}\0", "UTF-16"),
            ("[info] starting\n{\"a\": 1}", "text before the JSON: `[info] starting`"),
            ("3 hosts\n[1]", "text before the JSON: `3 hosts`"),
            ("{\"a\": 1}\nDone.\nBye.", "text after the JSON: `Done.`"),
            ("{\"a\": 1}\n{\"a\": 2}", "text after the JSON: `{\"a\": 2}`"),
            ("{\n\"a\": 93%,\n\"b\": []}", "at line 2 column 8: `\"a\": 93%,`"),
            ("{\"a\": \"one\ntwo\"}", "`{\"a\": \"one`"),
            ("{\"a\": [", "ends in the middle"),
            ("all fine", "is not JSON: `all fine`"),
        ] {
            let problem = plain(OutputKind::Json, stdout).unwrap_err();
            assert!(problem.contains(cause), "{stdout:?}: {problem}");
        }
    }

    #[test]
    fn mistakes_are_listed_by_path() {
        let plan = r#"{"title": 7, "risk": "tiny", "commands": [], "verfy": "true"}"#;
        let problem = plain(OutputKind::Plan, plan).unwrap_err();
        for mistake in [
            "its output is not a plan: ",
            "`title`: 7 is not of type \"string\"",
            "`host` is missing",
            "`risk` is \"tiny\", not one of \"low\", \"medium\", \"high\"",
            "`commands` is empty",
            "`verfy` is unknown (did you mean `verify`?)",
        ] {
            assert!(problem.contains(mistake), "{problem}");
        }
    }

    #[test]
    fn a_problem_is_short_however_much_is_wrong() {
        let finding = json!({"key": "k", "severity": "x".repeat(5000), "title": "t"});
        let problem = plain(OutputKind::Findings, &json!({"findings": vec![finding; 50]}).to_string()).unwrap_err();
        assert!(problem.contains("`findings[0].severity`") && problem.ends_with("and 45 more"), "{problem}");
        assert!(problem.len() < 1200);
    }

    #[test]
    fn a_steps_own_schema_applies_too() {
        let check = |schema| {
            read(br#"{"findings": []}"#, OutputKind::Findings, Some(&schema), &Secrets::default(), Writer::Script)
        };
        assert!(check(json!({"required": ["findings"]})).is_ok());
        let problem = check(json!({"required": ["site"]})).unwrap_err();
        assert_eq!(problem, "its output does not match its `schema`: `site` is missing");
        assert!(check(json!({"type": "thing"})).unwrap_err().contains("not a valid JSON Schema"));
    }

    #[test]
    fn output_that_is_too_deep_to_store_is_refused() {
        let nested = |depth| plain(OutputKind::Json, &("[".repeat(depth) + &"]".repeat(depth)));
        assert!(nested(DEEPEST).is_ok());
        for depth in [DEEPEST + 1, 125, 100_000] {
            assert!(nested(depth).unwrap_err().contains("nested more than 64 deep"), "{depth}");
        }
    }

    #[test]
    fn a_findings_words_are_redacted_and_its_key_stays() {
        let finding = |title, detail| json!({"findings": [{"key": "token=db-2026", "severity": "low", "title": title, "detail": detail}]});
        let read = plain(OutputKind::Findings, &finding("pg://app:hunter2@db", "DB_PASS=swordfish").to_string());
        let shown = serde_json::from_value(finding("pg://app:[secret]@db", "DB_PASS=[secret]")).unwrap();
        assert_eq!(read, Ok(Output::Findings(shown)));
    }

    #[test]
    fn a_plans_commands_are_kept_exactly_or_the_plan_is_refused() {
        let plan = |why, command| json!({"title": "T", "host": "a", "risk": "low", "why": why, "commands": [command]});
        let harmless = "PASSWORD_FILE=/x app token=$TOKEN max_tokens=100";
        let read = plain(OutputKind::Plan, &plan("saw password=hunter2", harmless).to_string());
        assert_eq!(read, Ok(Output::Plan(serde_json::from_value(plan("saw password=[secret]", harmless)).unwrap())));
        for command in ["psql postgres://app:hunter2@db", "PGPASSWORD=hunter2 psql", "login [secret]"] {
            let problem = plain(OutputKind::Plan, &plan("", command).to_string()).unwrap_err();
            assert!(problem.contains("holds a secret") && !problem.contains("hunter2"), "{problem}");
        }
    }

    #[test]
    fn a_plan_cannot_smuggle_a_secret_in_escapes() {
        let plan = br#"{"title": "T", "host": "web1", "risk": "low", "commands": ["echo \u0074oken"]}"#;
        let problem = read(plan, OutputKind::Plan, None, &Secrets::new(&["token".into()]), Writer::Script).unwrap_err();
        assert!(problem.contains("holds a secret"));
    }
}
