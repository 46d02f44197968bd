//! `loopbot audit`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Command, value_parser};
use loopbot_model::{AuditCheck, AuditFault, AuditHead, Sha256, Verified, text};
use loopbot_store::Store;
use serde_json::json;

use crate::backup::existing_store;
use crate::terminal::Screen;

/// This limit is far above the size of any row. It keeps a file with no line ends from filling memory.
const LONGEST_LINE: u64 = 64 << 20;

pub fn definition() -> Command {
    let verify = Arg::new("verify").long("verify").value_name("FILE").num_args(0..=1);
    let head = Arg::new("head").long("head").value_name("HASH").requires("verify");
    Command::new("audit")
        .about("Print the audit log as hash-chained JSON Lines, or check it")
        .arg(verify.value_parser(value_parser!(PathBuf)).help("Check the store's log, or an export (- for stdin)"))
        .arg(
            head.value_parser(|hex: &str| Sha256::try_from(hex.to_owned()))
                .help("A hash from a digest, which must be in the chain"),
        )
}

pub async fn perform(config: Option<&Path>, json: bool, given: &ArgMatches) -> Result<bool> {
    if !given.contains_id("verify") {
        return export(&existing_store(config).await?.0).await.map(|()| true);
    }
    let outside = given.get_one::<Sha256>("head").copied();
    let verdict = match given.get_one::<PathBuf>("verify") {
        None => existing_store(config).await?.0.read().await?.verify_audit(outside).await?,
        Some(file) if file == Path::new("-") => verify(io::stdin().lock(), outside).context("cannot read stdin")?,
        Some(file) => File::open(file)
            .and_then(|export| verify(BufReader::new(export), outside))
            .with_context(|| format!("cannot read {}", file.display()))?,
    };
    match (&verdict, json) {
        (Ok(Verified { head, matched_row }), true) => {
            Screen::Stdout.json(&json!({"ok": true, "rows": head.rows, "hash": head.hash, "head_row": matched_row}))?
        }
        (Err(fault), true) => {
            Screen::Stdout.json(&json!({"ok": false, "row": fault.row(), "problem": fault.to_string()}))?
        }
        (Ok(verified), false) => Screen::Stdout.text(&in_words(verified))?,
        (Err(fault), false) => Screen::Stdout.text(&text::showable(&fault.to_string()))?,
    }
    Ok(verdict.is_ok())
}

fn in_words(Verified { head, matched_row }: &Verified) -> String {
    let outside = match matched_row {
        Some(row) => format!("Up to row {row}, it is the log that the given head came from."),
        None => {
            "That does not show that it was never rewritten as a whole: give `--head` the hash from a digest.".into()
        }
    };
    format!("The chain holds: {}, head {}.\n{outside}", text::count(head.rows as usize, "row"), head.hash)
}

/// Each page is read on its own, so that a slow reader does not keep the store from tidying its write-ahead log.
async fn export(store: &Store) -> Result<()> {
    let mut tx = store.read().await?;
    let head = tx.audit_head().await?;
    let end = tx.last_audit_row().await?;
    drop(tx);
    let mut out = BufWriter::new(io::stdout());
    let mut after = i64::MIN;
    loop {
        let mut page = store.read().await?.audit_lines(after).await?;
        page.retain(|(seq, _)| *seq <= end);
        let Some((last, _)) = page.last() else { break };
        after = *last;
        page.iter().try_for_each(|(_, line)| writeln!(out, "{}", text::escape_controls(line)))?;
    }
    writeln!(out, "{}", head.closing_line()?)?;
    Ok(out.flush()?)
}

fn verify(mut export: impl BufRead, outside: Option<Sha256>) -> io::Result<Result<Verified, AuditFault>> {
    let mut check = AuditCheck::new(outside);
    let mut read = Vec::new();
    while export.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut read)? > 0 {
        let line = read.strip_suffix(b"\n").unwrap_or(&read);
        let is_last = export.fill_buf()?.is_empty();
        match AuditHead::of_closing_line(line) {
            Some(head) if is_last => return Ok(check.finish(Some(head))),
            Some(head) => return Ok(check.finish(Some(head)).and(Err(AuditFault::Added { after: head.rows }))),
            // An unfinished last line means that the file was cut off, not that a row was edited.
            None if is_last && line.len() == read.len() => {}
            None => _ = check.line(line),
        }
        read.clear();
    }
    Ok(check.finish(None))
}
