use crate::testing::SECRET;
use crate::worktree::fixture::{Project, sh};

#[tokio::test]
async fn each_freeze_is_one_commit_on_the_base_that_can_be_fetched_later() {
    let mut project = Project::new();
    assert_eq!(project.freeze("touch a.txt; mkdir build empty; touch build/out").await, Ok(None));
    let first = project.freeze("echo two >a.txt").await.unwrap().unwrap();
    project.checkout.commit = Some(first.commit.clone());
    let second = project.freeze("echo new >new").await.unwrap().unwrap();
    assert_eq!(second.files, ["a.txt", "new"]);
    project.world.runner.remove_worktree(project.world.run).await.unwrap();
    sh(&first.git_dir, "git --git-dir . gc -q --prune=now");

    for (diff, branch) in [(first, "first"), (second, "second")] {
        let repo = project.repo.display();
        let git_dir = diff.git_dir.display();
        sh(&project.outside(""), &format!("git -C '{repo}' fetch {git_dir} {}:refs/heads/{branch}", diff.commit));
        assert_eq!(sh(&project.repo, &format!("git log --format='%an: %s' {branch}")), "loopbot: Fix it\nAna: first");
        assert_eq!(sh(&project.repo, &format!("git diff --name-only main {branch}")), diff.files.join("\n"));
    }
}

#[tokio::test]
async fn a_patch_has_short_headers_and_shows_modes() {
    let project = Project::new();
    let change = r"printf '\tindex 2\r\n' >a.txt; mv src/lib moved; touch empty; echo x >run; chmod +x run .gitignore";
    let diff = project.freeze(change).await.unwrap().unwrap();
    assert_eq!(diff.files, [".gitignore", "a.txt", "empty", "moved", "run", "src/lib"]);
    let patch = "diff --git a/.gitignore b/.gitignore\nold mode 100644\nnew mode 100755\n\
        --- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+\tindex 2\r\n\
        diff --git a/empty b/empty\nnew file mode 100644\n\
        --- /dev/null\n+++ b/moved\n@@ -0,0 +1 @@\n+code\n\
        diff --git a/run b/run\nnew file mode 100755\n--- /dev/null\n+++ b/run\n@@ -0,0 +1 @@\n+x\n\
        --- a/src/lib\n+++ /dev/null\n@@ -1 +0,0 @@\n-code\n";
    assert_eq!(diff.patch, patch);
}

#[tokio::test]
async fn odd_names_and_swapped_kinds_are_listed_as_they_are() {
    let change = r#"touch -- -rf '*' ':(top)x' 'é "q"'; rm -r a.txt src; mkdir a.txt; touch a.txt/in src"#;
    let diff = Project::new().freeze(change).await.unwrap().unwrap();
    assert_eq!(diff.files, ["*", "-rf", ":(top)x", "a.txt", "a.txt/in", "src", "src/lib", "é \"q\""]);
}

#[tokio::test]
async fn what_a_card_cannot_show_is_refused() {
    let submodule = "git update-index --add --cacheinfo 160000,$(printf %040d 1),sub; mkdir sub";
    let project = Project::with(&format!("ln -s a.txt link; {submodule}"));
    for (change, why) in [
        (r"printf 'a\0b' >a.txt; echo '* diff' >.gitattributes", "`a.txt` is binary"),
        (r"{ seq 3000; printf '\0'; } >a.txt", "U+0000"),
        (r"printf 'caf\351\n' >a.txt", "not UTF-8"),
        (r"printf 'a\342\200\256b\n' >a.txt", "U+202E"),
        (r"printf 'a\rb\n' >a.txt", "U+000D"),
        ("touch 'a\nb'", "hidden character"),
        ("ln -s a.txt other", "symbolic link"),
        ("rm link", "symbolic link"),
        ("git init -q nested", "repository of its own"),
        ("touch sub/file", "submodule"),
        ("rmdir sub", "submodule"),
        ("touch git~1", "cannot store"),
        ("seq 20000 >a.txt", "40000 bytes"),
        ("seq 20000 >new", "40000 bytes"),
        ("head -c 17000000 /dev/zero >a.txt", "too large"),
        (&format!("echo {SECRET} >a.txt"), "a secret"),
        ("echo DB_PASSWORD=swordfish >a.txt", "a secret"),
    ] {
        let refused = project.freeze(change).await.expect_err(change);
        assert!(refused.contains(why), "{change}: {refused}");
    }
    assert_eq!(project.freeze(":").await, Ok(None));
}

#[tokio::test]
async fn only_the_bases_rules_say_what_is_ignored() {
    let rules =
        r"echo '*.log' >>.gitignore; mkdir 'w[1]'; printf '!keep.log\n/top\nany\n# c\nx/y\n' >'w[1]/.gitignore'";
    let project = Project::with(rules);
    let files = "cd 'w[1]'; mkdir -p x d/x; touch a.log keep.log top any x/y d/top d/any d/x/y ../any";
    let diff = project.freeze(files).await.unwrap().unwrap();
    assert_eq!(diff.files, ["any", "w[1]/d/top", "w[1]/d/x/y", "w[1]/keep.log"]);

    let hiding = "echo '*' >src/.gitignore; touch src/hidden conftest.py; echo conftest.py >>.gitignore";
    let diff = project.freeze(hiding).await.unwrap().unwrap();
    assert_eq!(diff.files, [".gitignore", "conftest.py", "src/.gitignore", "src/hidden"]);
}

#[tokio::test]
async fn attributes_neither_hide_nor_alter_content() {
    let attributes = "echo '* -diff text ident working-tree-encoding=UTF-16' >.gitattributes";
    let change = format!(r"{attributes}; printf '$Id: code $\r\n' >a.txt");
    let diff = Project::new().freeze(&change).await.unwrap().unwrap();
    assert!(diff.patch.contains("+$Id: code $\r\n"), "{}", diff.patch);
}

#[tokio::test]
async fn a_repository_put_in_place_of_the_trees_own_steers_nothing() {
    let project = Project::new();
    let mark = project.outside("ran");
    let change = format!(
        "rm .git; git init -q; echo '* filter=x diff=x' >.gitattributes; echo two >a.txt
        for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external; do
            git config $key 'touch {}; :'
        done",
        mark.display()
    );
    assert_eq!(project.freeze(&change).await.unwrap().unwrap().files, [".gitattributes", "a.txt"]);
    assert_eq!(project.freeze(":").await, Ok(None));
    assert!(!mark.exists());
}
