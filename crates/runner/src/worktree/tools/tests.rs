use loopbot_model::Access;
use serde_json::{Value, json};

use crate::worktree::Tree;
use crate::worktree::fixture::{Project, sh};

async fn refused(tree: &Tree, tool: &str, arguments: Value, why: &str) {
    let said = tree.call(tool, &arguments).await.expect_err(&format!("{tool} {arguments}"));
    assert!(said.contains(why), "{tool} {arguments}: {said}");
}

#[test]
fn only_a_writer_is_offered_the_tools_that_write() {
    let names = |access| Tree::tools(access).into_iter().map(|tool| tool.name).collect::<Vec<_>>();
    assert_eq!(names(Access::Read), ["repo_list", "repo_read", "repo_search"]);
    assert_eq!(names(Access::Write)[3..], ["repo_write", "repo_edit", "repo_delete"]);
    assert!(Tree::tools(Access::Write).iter().all(|tool| jsonschema::validator_for(&tool.schema).is_ok()));
}

#[tokio::test]
async fn an_agent_looks_and_edits() {
    let project = Project::with(r"printf '\0' >blob");
    let tree = project.tree().await;
    let skipped = "[Not searched: 1 file, too large or not text.]\n";
    for (tool, arguments, said) in [
        ("repo_write", json!({ "path": "./b/c", "content": "aaa\nCode\n", "executable": true }), "Wrote `b/c`."),
        ("repo_edit", json!({ "path": "src/lib", "old": "de", "new": "de 2" }), "Edited `src/lib`."),
        ("repo_delete", json!({ "path": "a.txt" }), "Deleted `a.txt`."),
        ("repo_list", json!({}), ".gitignore\nb/c\nblob\nsrc/lib\n"),
        ("repo_list", json!({ "path": "b/" }), "b/c\n"),
        ("repo_read", json!({ "path": "b/c", "from": 2 }), "2\tCode\n"),
        ("repo_read", json!({ "path": "b/c", "lines": 1 }), "1\taaa\n[There is more: call again with from = 2.]\n"),
        ("repo_search", json!({ "text": "code" }), &format!("b/c:2:Code\nsrc/lib:1:code 2\n{skipped}")),
        ("repo_search", json!({ "text": "Code", "path": "src" }), "[Nothing.]\n"),
    ] {
        assert_eq!(tree.call(tool, &arguments).await.as_deref(), Ok(said));
    }
    refused(&tree, "repo_edit", json!({ "path": "b/c", "old": "aa", "new": "" }), "more than once").await;
    refused(&tree, "repo_edit", json!({ "path": "b/c", "old": "", "new": "" }), "is not in").await;
    refused(&tree, "repo_read", json!({ "path": "a.txt" }), "does not exist").await;
    let diff = tree.freeze("Fix it").await.unwrap().unwrap();
    assert!(diff.files == ["a.txt", "b/c", "src/lib"] && diff.patch.contains("new file mode 100755"));
}

#[tokio::test]
async fn no_tool_leaves_the_tree_or_opens_what_is_not_a_file() {
    let project = Project::new();
    let tree = project.tree().await;
    let outside = project.outside("outside");
    let links = format!("ln -s {0} folder; ln -s {0}/key file; mkfifo pipe", outside.display());
    sh(tree.path(), &format!("mkdir {0}; echo hush >{0}/key; {links}", outside.display()));
    for (path, why) in [
        ("../../../outside/key", "no `..`"),
        (outside.join("key").to_str().unwrap(), "no `..`"),
        ("file", "symbolic link"),
        ("folder/key", "symbolic link"),
        (".git", "off limits"),
        ("src/.GiT/config", "off limits"),
        (".g\u{200c}it", "hidden character"),
        ("a\0", "hidden character"),
        ("pipe", "not a regular file"),
        ("src", "not a regular file"),
        ("", "path of a file"),
    ] {
        for tool in ["repo_read", "repo_write", "repo_edit", "repo_delete"] {
            refused(&tree, tool, json!({ "path": path, "content": "x", "old": "hush", "new": "x" }), why).await;
        }
    }
    refused(&tree, "repo_list", json!({ "path": "folder/key" }), "no files").await;
    assert!(tree.call("repo_search", &json!({ "text": "hush" })).await.unwrap().starts_with("[Nothing.]"));
    assert_eq!(sh(&outside, "cat *"), "hush");
}

#[tokio::test]
async fn nothing_is_written_that_no_diff_would_show() {
    let submodule = "git update-index --add --cacheinfo 160000,$(printf %040d 1),sub; mkdir sub";
    let project = Project::with(&format!("mkdir build; touch build/tracked; git add -f build; {submodule}"));
    let tree = project.tree().await;
    sh(tree.path(), "echo old >build/out; : >.gitignore");
    for tool in ["repo_write", "repo_edit", "repo_delete"] {
        for (path, why) in [("build/out", "ignores"), (":x/build/new", "ignores"), ("sub/new", "submodule")] {
            refused(&tree, tool, json!({ "path": path, "content": "x", "old": "old", "new": "x" }), why).await;
        }
    }
    tree.call("repo_write", &json!({ "path": "build/tracked", "content": "x" })).await.unwrap();
}

#[tokio::test]
async fn sizes_are_bounded() {
    let project = Project::with("seq 9000 >long; seq 9000 | tr -d '\\n' >wide; seq 900000 >huge");
    let tree = project.tree().await;
    for (tool, arguments) in [("repo_read", json!({ "path": "long" })), ("repo_search", json!({ "text": "1" }))] {
        let page = tree.call(tool, &arguments).await.unwrap();
        assert!(page.len() < 13_000 && page.contains("call again with from"));
    }
    assert!(tree.call("repo_read", &json!({ "path": "wide" })).await.unwrap().ends_with("…\n"));
    assert!(tree.call("repo_read", &json!({ "path": "long", "from": 1e30 })).await.unwrap().starts_with("[Nothing"));
    refused(&tree, "repo_read", json!({ "path": "huge" }), "larger than").await;
    refused(&tree, "repo_write", json!({ "path": "new", "content": "x".repeat(300_000) }), "at most").await;
}
