//! `loopbot demo`: the shipped host-health loop, through the real engine and store, on a scratch host.

pub mod scratch;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use loopbot_chat::command::Command;

use crate::config::ConfigFile;
use crate::terminal::{Options, Screen, Terminal};

/// Runs the demo, and returns true if the host ended up healthy.
pub async fn demo() -> Result<bool> {
    let folder = tempfile::Builder::new().prefix("loopbot-demo-").permissions(Permissions::from_mode(0o700)).tempdir();
    // The folder is kept, so that the report can be read afterwards.
    let folder =
        folder.context("cannot make a scratch folder; set TMPDIR to one that you can write")?.keep().canonicalize()?;
    let config = scratch::fill(&folder).with_context(|| format!("cannot fill {}", folder.display()))?;
    let screen = Screen::Stdout;
    screen.text(&format!("The host `scratch` is the folder {}. Nothing outside it is touched.", folder.display()))?;
    screen.text("Its log folder is over its limit, and its service is down. You are on call.\n")?;

    let terminal = Terminal::open(ConfigFile::find(Some(&config))?.setup()?, Options::default()).await?;
    let transcripts =
        terminal.run(Command::Run { hosts: None, name: "host-health".into(), params: Vec::new() }).await?;
    let run = &transcripts.first().context("the run has vanished")?.run;
    if !run.state.is_over() {
        screen.text("\nThe demo ends here, with its run unfinished. Nothing runs without an approval.")?;
    }
    screen.text(&format!("\nReport: {}", terminal.service().write_report(run.name.id).await?.display()))?;
    Ok(run.state.is_success())
}
