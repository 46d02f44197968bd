//! Checks Block Kit against Slack's limits, and reads it as a person would.

use std::collections::HashSet;

use serde_json::Value;

use super::Seen;

/// Fills in what `call` shows. The error is the rule that it breaks.
pub fn show(seen: &mut Seen, call: &Value) -> Result<(), String> {
    let fallback = call["text"].as_str().unwrap_or_default();
    need(!fallback.is_empty() && fallback.chars().count() <= 4000, "text holds 1 to 4000 characters")?;
    need(!fallback.contains(['<', '>']), "text is not escaped, and could ping")?;
    *seen = Seen { call: call.clone(), ..read(&call["blocks"], 50, seen.clone())? };
    Ok(())
}

/// Gives what it shows.
pub fn check_modal(view: &Value) -> Result<String, String> {
    for part in ["title", "submit", "close"] {
        plain(&view[part], 24)?;
    }
    need(view["private_metadata"].as_str().is_some_and(|text| text.len() <= 3000), "private_metadata is too long")?;
    read(&view["blocks"], 100, Seen::default()).map(|seen| seen.text)
}

pub fn check_home(view: &Value) -> Result<Seen, String> {
    need(view["type"] == "home", "a Home tab has the type home")?;
    need(view.to_string().len() <= 250_000, "a view holds 250 kB")?;
    read(&view["blocks"], 100, Seen::default())
}

/// As `LABEL [KIND: OPTIONS = WHAT IT STARTS WITH] HINT`.
fn input(block: &Value) -> Result<String, String> {
    let element = &block["element"];
    let mut shown = element["type"].as_str().unwrap_or_default().to_owned();
    let start = match shown.as_str() {
        "plain_text_input" => element["initial_value"].as_str().map(String::from),
        "static_select" | "radio_buttons" => {
            let options = list(&element["options"], if shown == "static_select" { 100 } else { 10 })?;
            let fits = |option: &Value| option["value"].as_str().is_some_and(|value| (1..=150).contains(&value.len()));
            need(options.iter().all(fits), "an option's value holds 1 to 150 characters")?;
            let labels: Vec<_> = options.iter().map(|option| plain(&option["text"], 75)).collect::<Result<_, _>>()?;
            shown += &format!(": {}", labels.join(", "));
            let start = element.get("initial_option");
            need(start.is_none_or(|start| options.contains(start)), "initial_option is not one of the options")?;
            start.map(|start| plain(&start["text"], 75)).transpose()?
        }
        other => return Err(format!("unknown input {other:?}")),
    };
    let start = start.map(|start| format!(" = {start}")).unwrap_or_default();
    let optional = if block["optional"] == true { " (optional)" } else { "" };
    let hint = block.get("hint").map(|hint| plain(hint, 2000)).transpose()?.unwrap_or_default();
    Ok(format!("{}{optional} [{shown}{start}] {hint}", plain(&block["label"], 2000)?).trim_end().to_owned())
}

fn read(blocks: &Value, most: usize, seen: Seen) -> Result<Seen, String> {
    let mut lines = Vec::new();
    let mut buttons = Vec::new();
    let mut data = Vec::new();
    let mut links = Vec::new();
    for block in list(blocks, most)? {
        match block["type"].as_str() {
            Some("section") => lines.push(plain(&block["text"], 3000)?),
            Some("input") => lines.push(input(block)?),
            Some("context") => {
                for element in list(&block["elements"], 10)? {
                    lines.push(plain(element, 3000)?);
                }
            }
            Some("rich_text") => {
                for part in list(&block["elements"], usize::MAX)? {
                    let elements = list(&part["elements"], usize::MAX)?;
                    lines.push(elements.iter().map(rich).collect::<Result<_, _>>()?);
                    links.extend(elements.iter().filter_map(|element| element["url"].as_str().map(String::from)));
                }
            }
            Some("actions") => {
                let mut ids = HashSet::new();
                for button in list(&block["elements"], 25)? {
                    need(ids.insert(button["action_id"].as_str()), "an action_id is repeated")?;
                    if let Some(confirm) = button.get("confirm") {
                        for (part, most) in [("title", 100), ("text", 300), ("confirm", 30), ("deny", 30)] {
                            plain(&confirm[part], most)?;
                        }
                    }
                    buttons.push(plain(&button["text"], 75)?);
                    data.push(button["value"].as_str().ok_or("a button has no value")?.to_owned());
                }
            }
            other => return Err(format!("unknown block {other:?}")),
        }
    }
    Ok(Seen { text: lines.join("\n"), buttons, data, links, ..seen })
}

/// A mention reads as the id that it names. Only [`Seen::mentions`] tells it from text.
fn rich(element: &Value) -> Result<&str, String> {
    if let Some(id) = mentioned(element) {
        return Ok(id);
    }
    let leads_to_a_message = element["url"].as_str().is_some_and(|url| url.starts_with("https://slack.com/archives/"));
    let is_harmless = element["type"] == "text" || (element["type"] == "link" && leads_to_a_message);
    let text = element["text"].as_str().filter(|text| is_harmless && !text.is_empty());
    text.ok_or_else(|| format!("rich text that is empty, a link out of Slack or a ping: {element}"))
}

pub fn mentioned(element: &Value) -> Option<&str> {
    match element["type"].as_str()? {
        "user" => element["user_id"].as_str(),
        "usergroup" => element["usergroup_id"].as_str(),
        _ => None,
    }
}

fn plain(object: &Value, most: usize) -> Result<String, String> {
    let text = object["text"].as_str().unwrap_or_default();
    need(object["type"] == "plain_text", "text that is not plain_text could be markup")?;
    need((1..=most).contains(&text.chars().count()), &format!("{text:?} must hold 1 to {most} characters"))?;
    Ok(unescape(text))
}

fn list(value: &Value, most: usize) -> Result<&Vec<Value>, String> {
    value.as_array().filter(|items| (1..=most).contains(&items.len())).ok_or(format!("a list needs 1 to {most} items"))
}

fn need(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}
