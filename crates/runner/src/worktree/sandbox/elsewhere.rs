//! Stands in for `linux` on other systems, where there is no sandbox.

use std::io;

use tokio::process::Command;

use super::Cell;
use crate::process::Process;

pub(super) enum Kernel {}

pub(super) enum Warden {}

impl Kernel {
    pub fn adequate() -> Result<Self, String> {
        Err("loopbot has one only on Linux".into())
    }

    pub async fn spawn(self, _: &Command, _: Cell) -> io::Result<(Process, Option<Warden>)> {
        match self {}
    }
}

impl Warden {
    pub async fn end_all(self) -> io::Result<()> {
        match self {}
    }
}
