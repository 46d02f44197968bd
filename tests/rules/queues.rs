//! Jobs that go to workers.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

/// web1 is behind the queue `dc2`.
fn with_queues(yaml: &str) -> Stage {
    let mut s = Stage::empty();
    s.config.has_temporal = true;
    s.config.queues.insert("dc2".into(), vec!["web1".into()]);
    s.start(yaml);
    s
}

fn offering() -> Stage {
    let mut s = with_queues(FIX);
    s.finish("plan", planned(full_plan()));
    s
}

fn lose(s: &mut Stage, job: &str) {
    let job = s.job(job).id;
    s.end(job, JobResult::Lost("its worker stopped answering".into()));
}

#[test]
fn a_hosts_queue_comes_before_its_loops() {
    let steps = "steps: [{ id: all, run: x, each_host: true }, { id: own, run: x, needs: [] }]";
    for (keys, expected) in
        [("", [Some("dc2"), None, None]), ("queue: main\n", [Some("dc2"), Some("main"), Some("main")])]
    {
        let s = with_queues(&format!("{keys}{steps}"));
        assert_eq!(
            ["all@web1", "all@web2", "own"].map(|job| s.job(job).queue.as_ref().map(QueueName::as_str)),
            expected
        );
    }
}

#[test]
fn an_approval_is_for_one_queue() {
    let mut s = offering();
    assert_says(s.card(), "Runs on web1 (ops@web1.test:22, from the queue dc2)");
    assert_ne!(s.gate().sha256, Stage::offering(FIX, full_plan()).gate().sha256);
    s.config.queues = [("dc3".into(), vec!["web1".into()])].into();
    assert_eq!((s.approve("bo").state(), s.commands.len()), ("blocked-needs-human stale_plan".into(), 0));
}

#[test]
fn a_worker_can_tell_any_command_from_the_one_that_was_approved() {
    let mut s = offering();
    let Work::Command(command) = s.approve("bo").pass("web1$ before").job("web1$ one").work.clone() else { panic!() };
    assert!(command.is_approved_for(&"dc2".into()) && !command.is_approved_for(&"dc3".into()));
    let forgeries: [fn(&mut CommandWork); 5] = [
        |it| it.text = "two".into(),
        |it| it.destination = Destination::Local,
        |it| it.approval_proof = None,
        |it| it.approval_proof.as_mut().unwrap().position = 0,
        |it| {
            it.text = "rm -r /".into();
            it.approval_proof.as_mut().unwrap().subject.offer.as_mut().unwrap().plan.commands[0] = it.text.clone();
        },
    ];
    for forge in forgeries {
        let mut forged = command.clone();
        forge(&mut forged);
        assert!(!forged.is_approved_for(&"dc2".into()), "{forged:?}");
    }
}

#[test]
fn a_crash_of_the_bot_loses_only_what_it_ran_itself() {
    let mut s = offering();
    assert_eq!(s.approve("bo").crash("1m").pass_commands().state(), "verified-complete plan_verified");
    assert_eq!((s.commands.len(), s.run().dispatched.len()), (4, 0));

    let mut s = with_queues("steps: [{ id: look, run: x, each_host: true, idempotent: true }]");
    let before = ["look@web1", "look@web2"].map(|job| s.job(job).id);
    s.crash("1m");
    assert!(s.job("look@web1").id == before[0] && s.job("look@web2").id != before[1]);
}

#[test]
fn the_loss_of_a_worker_is_a_crash_of_that_one_job() {
    let mut s = with_queues("queue: main\nsteps: [{ id: look, run: x, idempotent: true }]");
    lose(&mut s, "look");
    assert_eq!((s.state(), s.run().jobs), ("running".into(), 2));

    let mut s = offering();
    lose(s.approve("bo").pass("web1$ before"), "web1$ one");
    assert_eq!((s.state(), s.commands.len()), ("blocked-needs-human outcome_unknown".into(), 2));
    assert_eq!(s.escalation().trouble.locked, [HostName::from("web1")]);
}

#[test]
fn a_queue_with_no_worker_rings_once_as_that() {
    let mut s = with_queues("queue: dc2\nsteps: [{ id: look, run: x, each_host: true }]");
    s.exit("look@web1", Exit::NoWorker("dc2".into())).exit("look@web2", Exit::NoWorker("dc2".into()));
    assert_eq!(
        (s.state(), s.escalations.len(), s.escalation().count),
        ("failed-unrecoverable step_failed".into(), 1, 1)
    );
    insta::assert_snapshot!(s.last_post().to_string());
}

#[test]
fn a_step_that_is_cut_off_on_its_worker_runs_again_only_if_it_can() {
    for (idempotent, state) in [(true, "running"), (false, "blocked-needs-human outcome_unknown")] {
        let mut s = with_queues(&format!("queue: main\nsteps: [{{ id: one, run: x, idempotent: {idempotent} }}]"));
        assert_eq!(s.exit("one", Exit::Cancelled).state(), state);
    }
}

#[test]
fn among_replicas_a_plan_for_the_bots_own_machine_runs_on_no_other() {
    for (approved_on, state) in [("a", "running"), ("b", "blocked-needs-human stale_plan")] {
        let mut s = Stage::empty();
        s.config.hosts.get_mut(&HostName::from("web1")).unwrap().reach = Reach::Local;
        s.config.machine = Some("a".into());
        s.start(FIX).finish("plan", planned(full_plan()));
        assert_says(s.card(), "Runs on web1 (the replica on a)");
        s.config.machine = Some(approved_on.into());
        assert_eq!(s.approve("bo").state(), state);
    }
}
