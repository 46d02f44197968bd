mod freeze;

use std::fs;

use loopbot_model::Exit;

use super::fixture::{Project, sh};

const EVERY_FILE: &str = "find . -type f -exec cksum {} + | sort";

#[tokio::test]
async fn a_step_works_in_the_worktree_and_the_users_repository_gains_nothing() {
    let project = Project::new();
    let hooks = "cd .git/hooks; for h in post-checkout reference-transaction post-index-change; do
        printf '#!/bin/sh\\ntouch \"$0.ran\"' >$h; chmod +x $h; done";
    sh(&project.repo, &format!("echo unsaved >a.txt; {hooks}"));
    let before = sh(&project.repo, EVERY_FILE);
    let ran = project.run(r#"test "$PWD" = "$LOOP_WORKTREE" && cat a.txt && echo two >a.txt && git status -s"#).await;
    assert_eq!(ran.stdout.as_deref(), Some("one\n M a.txt"), "{ran:?}");
    assert!(project.tree().await.freeze("Fix it").await.unwrap().is_some());
    assert_eq!(sh(&project.repo, EVERY_FILE), before);
}

#[tokio::test]
async fn it_begins_at_the_ref_as_the_repository_resolves_it_and_stays_there() {
    for (start, text) in [("HEAD", "two"), ("v1", "one"), ("origin/main", "one"), ("main~1", "one")] {
        let mut project = Project::new();
        sh(&project.repo, "git tag -am v1 v1; git update-ref refs/remotes/origin/main HEAD");
        sh(&project.repo, "echo two >a.txt; git commit -qam second");
        project.checkout.worktree.start = start.into();
        assert_eq!(sh(project.tree().await.path(), "cat a.txt"), text);

        sh(&project.repo, "echo three >a.txt; git commit -qam third");
        project.world.runner.remove_worktree(project.world.run).await.unwrap();
        assert_eq!(sh(project.tree().await.path(), "cat a.txt"), text);
    }
}

#[tokio::test]
async fn every_kind_of_clone_serves() {
    for make in [
        "git clone -q --bare . ../other",
        "git clone -q --shared . ../other",
        "git worktree add -q --detach ../other",
        "git commit -q --allow-empty -m second; git clone -q --depth 1 --no-local . ../other",
        "git init -qb main --object-format=sha256 ../other; cd ../other; echo >a; git add a; git commit -qm first",
    ] {
        let mut project = Project::new();
        sh(&project.repo, make);
        project.checkout.worktree.repo = project.outside("other");
        let diff = project.freeze("git log; echo new >new").await.unwrap().unwrap();
        let fetch = format!("git -C ../other fetch {} {}:refs/heads/fix", diff.git_dir.display(), diff.commit);
        assert_eq!(sh(&project.repo, &format!("{fetch}; git -C ../other show fix:new")), "new", "{make}");
    }
}

#[tokio::test]
async fn what_cannot_be_checked_out_names_the_fix() {
    let mut project = Project::new();
    for (repo, start, fix) in [
        (project.outside("missing"), "main", "`worktree.repo`"),
        (project.outside(""), "main", "`worktree.repo`"),
        (project.repo.join("src"), "main", "to its top"),
        (project.repo.clone(), "mian", "`worktree.ref`"),
        (project.repo.clone(), "--all", "`worktree.ref`"),
        (project.repo.clone(), "^main", "`worktree.ref`"),
    ] {
        (project.checkout.worktree.repo, project.checkout.worktree.start) = (repo, start.into());
        let exit = project.run(":").await.exit;
        assert!(matches!(&exit, Exit::NotStarted(why) if why.contains(fix)), "{exit:?}");
    }
    assert_eq!(project.world.runner.worktrees().unwrap(), []);
}

#[tokio::test]
async fn jobs_that_race_share_one_tree() {
    let project = Project::new();
    let jobs: Vec<_> = (0..6).map(|n| project.world.start(project.step(&format!("cat a.txt >{n}.out")))).collect();
    for job in jobs {
        assert!(job.ran().await.passed());
    }
    assert_eq!(sh(project.tree().await.path(), "cat *.out"), ["one"; 6].join("\n"));
}

#[tokio::test]
async fn what_a_crash_left_half_made_is_made_again() {
    let project = Project::new();
    fs::create_dir_all(project.world.folder.path().join("repo.draft/HEAD")).unwrap();
    let tree = project.tree().await;
    fs::remove_file(tree.place.ready()).unwrap();
    fs::remove_file(tree.path().join("a.txt")).unwrap();
    fs::write(tree.place.git_dir.join("index.lock"), "").unwrap();
    assert_eq!(project.run("cat a.txt").await.stdout.as_deref(), Some("one"));
}

#[tokio::test]
async fn a_removed_tree_comes_back_with_its_change() {
    let mut project = Project::new();
    let runner = project.world.runner.clone();
    let run = project.world.run;
    runner.remove_worktree(run).await.unwrap();
    let diff = project.freeze("echo two >a.txt; echo new >new").await.unwrap().unwrap();
    let place = project.tree().await.place;
    let locked = "mkdir -p d/e; touch d/e/f; chmod 0 d/e; chmod 500 d .";
    sh(&place.root, &format!("({locked}); mkdir -p {0}; cd {0}; {locked}", place.scratch.display()));
    assert_eq!(runner.worktrees().unwrap(), [run]);

    runner.remove_worktree(run).await.unwrap();
    assert!(runner.worktrees().unwrap().is_empty() && !place.scratch.exists());
    project.checkout.commit = Some(diff.commit);
    assert_eq!(project.run("cat a.txt new").await.stdout.as_deref(), Some("two\nnew"));
}

#[tokio::test]
async fn a_reset_keeps_only_the_commit_and_what_the_base_ignores() {
    let mut project = Project::with("git update-index --add --cacheinfo 160000,$(printf %040d 1),sub; mkdir sub");
    project.checkout.commit = Some(project.freeze("echo new >new").await.unwrap().unwrap().commit);
    let tree = project.tree().await;
    let outside = project.outside("outside");
    let mess = "echo two >a.txt; rm new .git; git init -q; git init -q nested; mkdir build hid; touch build/kept sub/x
        echo '*' >hid/.gitignore; touch hid/x; chmod 0 hid; mkfifo .gitattributes";
    sh(tree.path(), &format!("{mess}; mv src {0}; ln -s {0} src", outside.display()));
    tree.reset().await.unwrap();
    let left = sh(tree.path(), "echo $(find . | sort); cat a.txt; git status -s");
    assert_eq!(left, ". ./.git ./.gitignore ./a.txt ./build ./build/kept ./new ./src ./src/lib ./sub\none\n?? new");
    assert!(outside.join("lib").exists());
}
