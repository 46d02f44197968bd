//! Stands in for `linux` on other systems, where there is no sandbox.

use std::io;

use tokio::process::Command;

use super::SandboxPolicy;
use crate::exec::process::Process;

pub(super) enum Kernel {}

pub(super) enum Reaper {}

impl Kernel {
    pub fn adequate() -> Result<Self, String> {
        Err("loopbot has one only on Linux".into())
    }

    pub async fn spawn(self, _: &Command, _: SandboxPolicy) -> io::Result<(Process, Option<Reaper>)> {
        match self {}
    }
}

impl Reaper {
    pub async fn end_all(self) -> io::Result<()> {
        match self {}
    }
}
