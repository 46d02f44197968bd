//! A job's log: stdout and stderr together, of a bounded size.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use loopbot_model::{HostName, JobId, StepId};

use crate::files::folder::make_private;

/// This path is relative to a run's folder.
const FOLDER: &str = "logs/";
/// A log that would pass `MOST` bytes is cut back to its first `HEAD` and its last `END`.
const MOST: usize = 2 * 1024 * 1024;
const HEAD: usize = MOST / 4;
const END: usize = MOST / 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Log {
    pub serial: u32,
    pub step: StepId,
    pub host: Option<HostName>,
    pub path: PathBuf,
}

impl Log {
    /// Reads the last `bytes` of the log. This also works while the job runs.
    pub fn tail(&self, bytes: u64) -> io::Result<String> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
        let mut end = Vec::new();
        file.take(bytes).read_to_end(&mut end)?;
        Ok(from_a_cut(&end))
    }

    /// Works like `tail`, for a log that is already in memory.
    pub fn end_of(whole: &[u8], bytes: u64) -> String {
        from_a_cut(&whole[whole.len().saturating_sub(bytes.try_into().unwrap_or(usize::MAX))..])
    }

    /// Returns a value that changes whenever the job prints something.
    pub fn progress(&self) -> Option<(u64, SystemTime)> {
        let log = self.path.metadata().ok().filter(|log| log.len() > 0)?;
        Some((log.len(), log.modified().ok()?))
    }

    /// Returns the log's last lines, which are empty if the job has printed nothing.
    pub fn last_output(&self) -> String {
        loopbot_model::text::last_lines(&self.tail(2000).unwrap_or_default(), 12, 1200)
    }

    /// Returns the log's path relative to its run's folder.
    pub fn name(&self) -> String {
        format!("{FOLDER}{}", self.path.file_name().unwrap_or_default().to_string_lossy())
    }

    /// Reads the log, and leaves out its middle if it is longer than `most`. Returns `None` if the log does not exist.
    pub fn read(&self, most: usize) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        if let Some(excess) = bytes.len().checked_sub(most).filter(|excess| *excess > 0) {
            bytes.splice(most / 2..most / 2 + excess, format!("\n[loopbot: {excess} bytes left out]\n").into_bytes());
        }
        Ok(Some(bytes))
    }

    /// Overwrites the log with the output of a job that runs on another machine.
    pub fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        open(&self.path, File::options().write(true).truncate(true))?.write_all(bytes)
    }

    /// Adds lines of the bot's own to the log, once the job has ended.
    pub fn add_notes(&self, notes: &[String]) -> io::Result<()> {
        for note in notes {
            writeln!(open(&self.path, File::options().append(true))?, "[loopbot: {note}]")?;
        }
        Ok(())
    }

    /// Builds a name such as `0007-inspect@web1.log`.
    pub(crate) fn file_name(job: JobId, step: &StepId, host: Option<&HostName>) -> String {
        let host = host.map(|host| format!("@{}", escape(host.as_str()))).unwrap_or_default();
        format!("{:04}-{}{host}.log", job.serial, escape(step.as_str()))
    }

    /// Parses a log's file name. Returns `None` for a file that is not a job's log.
    pub fn at(path: PathBuf) -> Option<Self> {
        let (serial, names) = path.file_name()?.to_str()?.strip_suffix(".log")?.split_once('-')?;
        let (step, host) = match names.split_once('@') {
            Some((step, host)) => (step, Some(unescape(host)?.into())),
            None => (names, None),
        };
        Some(Self { serial: serial.parse().ok()?, step: unescape(step)?.into(), host, path })
    }
}

/// Opens a log, and creates it and its folder if need be. Only the bot's user can read them.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    path.parent().map(make_private).transpose()?;
    options.create(true).mode(0o600).open(path)
}

fn escape(name: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    name.bytes().map(|byte| if plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

fn unescape(name: &str) -> Option<String> {
    let mut pieces = name.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (hex, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Decodes text that may start in the middle of a character.
fn from_a_cut(bytes: &[u8]) -> String {
    let cut = bytes.iter().take(3).take_while(|byte| **byte & 0xC0 == 0x80).count();
    String::from_utf8_lossy(&bytes[cut..]).into_owned()
}

/// Keeps at least the last `most` bytes of a stream, and at most twice that.
pub(crate) struct Recent {
    bytes: Vec<u8>,
    most: usize,
}

impl Recent {
    pub fn new(most: usize) -> Self {
        Self { bytes: Vec::new(), most }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 2 * self.most {
            self.bytes.drain(..self.bytes.len() - self.most);
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(self.most)..]
    }

    pub fn text(&self) -> String {
        from_a_cut(self.bytes())
    }
}

/// The end of a stream that cannot be redacted for good yet: a line or a private key that has not ended.
#[derive(Default)]
pub(crate) struct Unfinished(Vec<u8>);

impl Unfinished {
    /// This is longer than any private key.
    const MOST: usize = 16 * 1024;

    /// Takes more of the stream, and returns the part that is finished.
    pub fn finish(&mut self, more: &[u8], last: bool) -> Vec<u8> {
        self.0.extend_from_slice(more);
        let earliest = self.0.len().saturating_sub(Self::MOST);
        let end = &self.0[earliest..];
        let place_of = |mark: &[u8]| end.windows(mark.len()).rposition(|window| window == mark);
        let after = |mark: &[u8]| place_of(mark).map(|at| at + 1);
        let line = after(b"\n");
        let key = place_of(b"-----BEGIN")
            .filter(|begin| place_of(b"-----END").is_none_or(|at| at < *begin || Some(at) >= line));
        // A line that is too long to wait for is cut where that is least likely to split a secret.
        let cut = key.or(line).or((earliest == 0).then_some(0)).or_else(|| after(b",")).or_else(|| after(b" "));
        let cut = cut.or_else(|| end.iter().rposition(|byte| byte & 0xC0 != 0x80)).filter(|_| !last);
        let rest = self.0.split_off(earliest + cut.unwrap_or(end.len()));
        std::mem::replace(&mut self.0, rest)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub(crate) struct LogWriter {
    file: File,
    length: usize,
    printed: u64,
    recent: Recent,
    has_a_preview: bool,
}

impl LogWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = open(path, File::options().write(true).truncate(true))?;
        Ok(Self { file, length: 0, printed: 0, recent: Recent::new(END), has_a_preview: false })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if std::mem::take(&mut self.has_a_preview) {
            self.file.set_len(self.length as u64)?;
            self.file.seek(SeekFrom::Start(self.length as u64))?;
        }
        for piece in bytes.chunks(END) {
            self.recent.push(piece);
            self.printed += piece.len() as u64;
            self.length += piece.len();
            if self.length > MOST { self.cut_back()? } else { self.file.write_all(piece)? }
        }
        Ok(())
    }

    /// Appends an unfinished line, after a `write`. The next `write` replaces it.
    pub fn preview(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.has_a_preview = !bytes.is_empty();
        self.file.write_all(bytes)
    }

    /// Writes a line of the bot's own.
    pub fn note(&mut self, note: &str) -> io::Result<()> {
        let fresh_line = if self.recent.bytes().last().is_none_or(|byte| *byte == b'\n') { "" } else { "\n" };
        self.write(format!("{fresh_line}[loopbot: {note}]\n").as_bytes())
    }

    /// Drops the middle of the log. This happens while the job runs, so that the file always ends with the latest
    /// output, even after a crash.
    fn cut_back(&mut self) -> io::Result<()> {
        let gap = format!("\n[loopbot: {} bytes left out]\n", self.printed - (HEAD + END) as u64);
        self.file.seek(SeekFrom::Start(HEAD as u64))?;
        self.file.write_all(gap.as_bytes())?;
        self.file.write_all(self.recent.bytes())?;
        self.length = HEAD + gap.len() + END;
        self.file.set_len(self.length as u64)
    }
}

#[cfg(test)]
mod tests {
    use loopbot_model::Job;

    use super::*;
    use crate::testing::{World, step};

    #[test]
    fn a_long_log_keeps_its_head_and_its_end_and_counts_the_rest() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("logs/1-a.log");
        let printed: String = (0..700_000).map(|n| format!("line {n}\n")).collect();
        let mut writer = LogWriter::create(&path).unwrap();
        for chunk in printed.as_bytes().chunks(50_001) {
            writer.write(chunk).unwrap();
            assert!(path.metadata().unwrap().len() <= MOST as u64);
        }
        let log = std::fs::read_to_string(&path).unwrap();
        let (head, rest) = log.split_once("\n[loopbot: ").unwrap();
        let (left_out, end) = rest.split_once(" bytes left out]\n").unwrap();
        assert!(printed.starts_with(head) && printed.ends_with(end) && end.len() >= END);
        assert_eq!(head.len() + left_out.parse::<usize>().unwrap() + end.len(), printed.len());
    }

    #[test]
    fn a_log_is_redacted_wherever_its_stream_is_cut() {
        let marker = |word| format!("-----{word} RSA {} KEY-----", "PRIVATE");
        let key = format!("{}\n{}\nYQ==\n{}", marker("BEGIN"), "a1".repeat(32), marker("END"));
        let text = format!("got {key}\nand ghp_{} with password=hunter2", "a".repeat(36));
        for size in 1..=text.len() {
            let mut unfinished = Unfinished::default();
            let mut pieces: Vec<_> = text.as_bytes().chunks(size).map(|more| unfinished.finish(more, false)).collect();
            pieces.push(unfinished.finish(b"", true));
            let log: String =
                pieces.iter().map(|piece| loopbot_model::redact(str::from_utf8(piece).unwrap())).collect();
            assert_eq!(log, "got [secret]\nand [secret] with password=[secret]", "{size}");
        }
    }

    #[test]
    fn a_line_that_has_not_ended_is_shown_until_it_does() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("1-a.log");
        let mut seen = Vec::new();
        let mut writer = LogWriter::create(&path).unwrap();
        for (finished, rest) in [("one\n", "working..."), ("two\n", "")] {
            writer.write(finished.as_bytes()).and_then(|()| writer.preview(rest.as_bytes())).unwrap();
            seen.push(std::fs::read_to_string(&path).unwrap());
        }
        assert_eq!(seen, ["one\nworking...", "one\ntwo\n"]);
    }

    #[test]
    fn any_name_survives_as_a_file_name() {
        let job = Job { step: "a-b@c".into(), host: Some("../größe 100%".into()), ..World::new().job(step("")) };
        let log = Log::at(Path::new("logs").join(Log::file_name(job.id, &job.step, job.host.as_ref()))).unwrap();
        assert_eq!(log.path.parent(), Some(Path::new("logs")));
        assert_eq!((log.serial, log.step, log.host), (job.id.serial, job.step, job.host));
        assert_eq!(Log::at("logs/notes.txt".into()), None);
    }

    #[test]
    fn a_tail_starts_at_a_whole_character() {
        let dir = tempfile::tempdir().unwrap();
        let log = Log::at(dir.path().join("1-a.log")).unwrap();
        std::fs::write(&log.path, "日本語").unwrap();
        assert_eq!([log.tail(5).unwrap(), log.tail(99).unwrap()], ["語", "日本語"]);
    }
}
