//! An ssh link cut in mid-command, between the binary and a real sshd of `tests/hosts/fleet.sh`.

use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;

use crate::fakes::until;
use crate::terminal::desk::Desk;

struct Fleet {
    folder: TempDir,
    port: u16,
}

impl Fleet {
    fn up() -> Self {
        // Below the ephemeral range. A port may still be taken, hence the second try.
        let try_one = |_| {
            let fleet =
                Self { folder: tempfile::tempdir().expect("a scratch folder"), port: fastrand::u16(20_000..30_000) };
            fleet.script(&["up"]).map(|_| fleet)
        };
        try_one(String::new()).or_else(try_one).unwrap_or_else(|why| panic!("{why}"))
    }

    fn script(&self, arguments: &[&str]) -> Result<String, String> {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/hosts/fleet.sh"));
        script.args(arguments).env("FLEET_DIR", self.folder.path()).env("FLEET_PORT", self.port.to_string());
        let output = script.output().expect("fleet.sh");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Not through the relay.
    fn on_web1(&self, command: &str) -> String {
        self.script(&["ssh", "web1", command]).unwrap_or_else(|why| panic!("{why}"))
    }

    async fn ledger_is(&self, lines: &str) {
        until(lines, || (self.on_web1("touch ledger; cat ledger") == lines).then_some(())).await;
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        _ = self.script(&["down"]);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    /// Both ends hear of it.
    Closed,
    /// Nothing more gets through, as with a pulled cable.
    Silent,
}

/// Gives its port. A cut falls on the links that are open then.
async fn relay(to: u16, cuts: broadcast::Sender<Cut>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let port = listener.local_addr().expect("a bound address").port();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut cuts = cuts.subscribe();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(("127.0.0.1", to)).await.expect("web1's sshd");
                tokio::select! {
                    _ = copy_bidirectional(&mut near, &mut far) => {}
                    cut = cuts.recv() => if cut == Ok(Cut::Silent) { std::future::pending::<()>().await },
                }
            });
        }
    });
    port
}

async fn cut_in_mid_command(cut: Cut, has_a_precheck: bool) {
    let fleet = Fleet::up();
    let desk = Desk::new();
    let cuts = broadcast::Sender::new(1);
    let sshd = fleet.port + 1;
    let direct = std::fs::read_to_string(fleet.folder.path().join("ssh_config"));
    let detour = format!("Host web1\n  Port {}\n  HostKeyAlias [127.0.0.1]:{sshd}\n", relay(sshd, cuts.clone()).await);
    desk.write("ssh_config", &(detour + &direct.expect("the fleet's ssh config")));
    let config = desk.read("loopbot.toml").replace("local = true", "ssh = 'web1'");
    desk.write("loopbot.toml", &format!("ssh_config = 'ssh_config'\n{config}"));
    let slow = "echo $SSH_CLIENT >second; echo began >>ledger; until [ -e go ]; do echo working; sleep .1; done; echo ended >>ledger";
    desk.add_plan("slow", "low", &[slow, "echo second >>ledger"]);
    if has_a_precheck {
        desk.write("slow.json", &desk.read("slow.json").replacen('{', r#"{"precheck": "echo $SSH_CLIENT >first","#, 1));
    }
    desk.add_plan("next", "low", &["echo next >>ledger"]);
    let start_and_approve = async |name| {
        let run = desk.run(&format!("run {name} --detach")).exits(0).stdout.trim().to_owned();
        desk.run(&format!("approve {}", until("a gate", || desk.open_gate()).await)).exits(0);
        run
    };
    let bot = desk.start("serve");
    bot.says("serving").await;
    let run = start_and_approve("slow").await;
    fleet.ledger_is("began\n").await;
    if has_a_precheck {
        assert_eq!(fleet.on_web1("cat first"), fleet.on_web1("cat second"), "it has logged in again");
    }

    assert!(cuts.send(cut).is_ok(), "no link goes through the relay");
    until("the run to end", || (desk.ending() == "blocked-needs-human outcome_unknown").then_some(())).await;
    desk.run(&format!("show {run}")).exits(0).with("Outcome unknown").with("the link to the host closed");
    // The command itself is left to finish.
    fleet.on_web1("touch go");
    fleet.ledger_is("began\nended\n").await;

    // The host answers again. Neither that nor a restart lifts the lock, or repeats anything.
    start_and_approve("next").await;
    drop(bot);
    let bot = desk.start("serve");
    bot.says("serving").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!((desk.ending(), fleet.on_web1("cat ledger")), ("waiting".into(), "began\nended\n".into()));

    desk.run(&format!("ack {run}")).exits(0).with("here is unlocked");
    until("the next plan", || (desk.ending() == "completed steps_passed").then_some(())).await;
    assert_eq!(fleet.on_web1("cat ledger"), "began\nended\nnext\n");
}

/// One after the other, as the first fetches the fleet's packages.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs the ssh fleet"]
async fn a_cut_link_leaves_the_outcome_unknown_and_the_host_locked() {
    for has_a_precheck in [false, true] {
        cut_in_mid_command(Cut::Closed, has_a_precheck).await;
        cut_in_mid_command(Cut::Silent, has_a_precheck).await;
    }
}
