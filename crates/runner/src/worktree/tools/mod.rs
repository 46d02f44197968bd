//! What an agent can do in a worktree.

mod change;
mod look;
mod path;
#[cfg(test)]
mod tests;

use std::path::Path;

use loopbot_model::Access;
use serde_json::{Value, json};

use self::path::TreePath;
use super::{ToolSpec, Tree};

impl Tree {
    pub fn tools(access: Access) -> Vec<ToolSpec> {
        let string = |description: &str| json!({ "type": "string", "description": description });
        let number = |description: &str| json!({ "type": "integer", "minimum": 1, "description": description });
        let file = string("A file, relative to the top of the repository.");
        let under = string("Only this folder or file. Default: the whole repository.");
        let from = number("The first result to show. Default: 1.");
        let mut tools = vec![
            spec(
                "repo_list",
                "Lists the repository's files, except those that git ignores.",
                json!({ "path": under, "from": from }),
                &[],
            ),
            spec(
                "repo_read",
                "Reads a text file. Each line comes after its number and a tab, which are not part of the file.",
                json!({
                    "path": file,
                    "from": number("The first line to show. Default: 1."),
                    "lines": number("How many lines to show. Default: as many as fit."),
                }),
                &["path"],
            ),
            spec(
                "repo_search",
                "Finds the lines that hold a text, in the files that git does not ignore.",
                json!({
                    "text": string("Plain text, not a pattern. Case matters only if it has a capital."),
                    "path": under,
                    "from": from,
                }),
                &["text"],
            ),
        ];
        if access == Access::Write {
            tools.extend([
                spec(
                    "repo_write",
                    "Makes a text file and its folders, or replaces all of one.",
                    json!({
                        "path": file,
                        "content": string("All of the file."),
                        "executable": { "type": "boolean", "description": "Default: as it was, or false." },
                    }),
                    &["path", "content"],
                ),
                spec(
                    "repo_edit",
                    "Replaces one passage of a text file.",
                    json!({
                        "path": file,
                        "old": string("The exact passage, which must occur just once."),
                        "new": string("What takes its place."),
                    }),
                    &["path", "old", "new"],
                ),
                spec("repo_delete", "Deletes a file.", json!({ "path": file }), &["path"]),
            ]);
        }
        tools
    }

    /// `arguments` have met the schema of one of [`Self::tools`].
    pub async fn call(&self, tool: &str, arguments: &Value) -> Result<String, String> {
        let text = |name: &str| arguments[name].as_str().map(str::to_owned).ok_or(format!("Give `{name}`."));
        // To JSON Schema, 2.0 is an integer too.
        let number = |name: &str| arguments[name].as_f64().map(|number| (number as usize).max(1));
        let path = TreePath::new(arguments["path"].as_str().unwrap_or_default())?;
        let from = number("from").unwrap_or(1);
        match tool {
            "repo_list" => self.list(path, from).await,
            "repo_read" => self.read(path, from, number("lines").unwrap_or(usize::MAX)).await,
            "repo_search" => self.search(path, text("text")?, from).await,
            "repo_write" => self.write(path, text("content")?, arguments["executable"].as_bool()).await,
            "repo_edit" => self.edit(path, text("old")?, text("new")?).await,
            "repo_delete" => self.delete(path).await,
            _ => Err(format!("There is no tool `{tool}`.")),
        }
    }

    async fn in_root<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        self.place.on_disk(|place| Ok(work(&place.root))).await?
    }
}

fn spec(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    let schema =
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
    ToolSpec { name: name.into(), description: description.into(), schema }
}
