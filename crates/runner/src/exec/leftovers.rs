//! Ends what a crashed loopbot left running.
//!
//! Processes are found by the job's id in their environment. A stored pid could have been reused since, and could
//! not be stored before the process started.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use loopbot_model::{JobId, text};
use nix::sys::signal::Signal;
use nix::unistd::getpgrp;

use crate::exec::environment::JOB_ID;
use crate::exec::process::{GRACE, Group, POLL};
use crate::exec::procfs;

const GIVE_UP_AFTER: Duration = Duration::from_secs(10);

pub(crate) fn end(job: JobId) -> io::Result<()> {
    if !cfg!(target_os = "linux") {
        let why = "loopbot can find the processes of an interrupted step only on Linux";
        return Err(io::Error::new(io::ErrorKind::Unsupported, why));
    }
    let began = Instant::now();
    let mut known = BTreeSet::new();
    loop {
        let groups = groups_of(job, &known)?;
        if groups.is_empty() {
            return Ok(());
        }
        if began.elapsed() > GIVE_UP_AFTER {
            let groups = text::list(groups.iter().map(i32::to_string), 5);
            return Err(io::Error::other(format!("these process groups of job {job} could not be ended: {groups}")));
        }
        for &group in &groups {
            if began.elapsed() > GRACE {
                Group::new(group).signal(Signal::SIGKILL);
            } else if !known.contains(&group) {
                Group::new(group).ask_to_end();
            }
        }
        known = groups;
        std::thread::sleep(POLL);
    }
}

/// Finds the job's process groups. A known group counts while anything in it lives, as some of its members may not
/// carry the id.
fn groups_of(job: JobId, known: &BTreeSet<i32>) -> io::Result<BTreeSet<i32>> {
    let id = job.to_string().into_bytes();
    let own = getpgrp().as_raw();
    let carries_id = |pid| procfs::variable(pid, JOB_ID).as_ref() == Some(&id);
    Ok(procfs::living()?
        .into_iter()
        // Groups 0 and 1 are skipped, because `kill` takes them to mean our own group and every process.
        .filter(|process| process.group > 1 && process.group != own)
        .filter(|process| known.contains(&process.group) || carries_id(process.pid))
        .map(|process| process.group)
        .collect())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::testing::{World, alive, step};

    #[tokio::test]
    async fn the_leftovers_of_one_job_are_ended_and_no_others() {
        let world = World::new();
        let other = world.start(step("echo $$ >other; sleep 60"));
        let crashed = world.start(step(r#"env -i /bin/sh -c 'trap "" TERM; echo $$ >stubborn; sleep 60' & sleep 60"#));
        let stubborn = world.pid("stubborn").await;
        let bystander = world.pid("other").await;
        let job = crashed.crash().await;
        assert!(alive(stubborn));

        world.runner.end_leftovers(job).await.unwrap();
        assert!(!alive(stubborn) && alive(bystander));
        world.runner.end_leftovers(job).await.unwrap();
        other.cancel().await;
    }

    #[tokio::test]
    async fn the_bots_own_group_is_spared() {
        let world = World::new();
        let job = world.job(step("")).id;
        let mut command = tokio::process::Command::new("sleep");
        let mut sibling = command.arg("60").env(JOB_ID, job.to_string()).kill_on_drop(true).spawn().unwrap();
        world.runner.end_leftovers(job).await.unwrap();
        assert!(sibling.try_wait().unwrap().is_none());
    }
}
