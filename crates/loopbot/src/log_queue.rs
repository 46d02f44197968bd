//! A queue of log lines for a reader that may stall, such as a full pipe. Code that logs never waits for the reader.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

enum Entry {
    /// A line, and how many lines were dropped just before it.
    Line(String, usize),
    /// The sender gets an answer once every earlier entry has been written.
    End(mpsc::Sender<()>),
}

#[derive(Clone)]
pub struct LogQueue {
    entries: mpsc::Sender<Entry>,
    most_bytes: usize,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    waiting_bytes: AtomicUsize,
    dropped_lines: AtomicUsize,
}

impl LogQueue {
    /// Starts the writer thread. `gap` builds the line that says how many lines were dropped.
    pub fn start(
        mut out: impl Write + Send + 'static,
        most_bytes: usize,
        gap: impl Fn(usize) -> String + Send + 'static,
    ) -> Self {
        let ((entries, queue), counts) = (mpsc::channel(), Arc::new(Counts::default()));
        let shared = counts.clone();
        std::thread::spawn(move || {
            // A log that cannot be written must not take the bot down with it.
            let mut write = |line: &str| _ = out.write_all(line.as_bytes());
            let gap = |dropped| if dropped == 0 { String::new() } else { gap(dropped) };
            for entry in queue {
                match entry {
                    Entry::Line(line, dropped) => {
                        write(&(gap(dropped) + &line));
                        // Once the queue is empty, report dropped lines at once, as the next line may not come for a
                        // long time.
                        if shared.waiting_bytes.fetch_sub(line.len(), Relaxed) == line.len() {
                            write(&gap(shared.dropped_lines.swap(0, Relaxed)));
                        }
                    }
                    Entry::End(done) => {
                        write(&gap(shared.dropped_lines.swap(0, Relaxed)));
                        _ = done.send(());
                    }
                }
            }
        });
        Self { entries, most_bytes, counts }
    }

    /// Drops the line if too much is waiting.
    pub fn push(&self, line: String) {
        let Counts { waiting_bytes, dropped_lines } = &*self.counts;
        if waiting_bytes.load(Relaxed) >= self.most_bytes {
            dropped_lines.fetch_add(1, Relaxed);
            return;
        }
        waiting_bytes.fetch_add(line.len(), Relaxed);
        // The writer thread ends only with the process, so sending cannot fail.
        _ = self.entries.send(Entry::Line(line, dropped_lines.swap(0, Relaxed)));
    }

    /// Waits up to `patience` for the queued lines to be written, and returns whether they were.
    pub fn drain(&self, patience: Duration) -> bool {
        let (done, written) = mpsc::channel();
        self.entries.send(Entry::End(done)).is_ok() && written.recv_timeout(patience).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn lines_that_a_stalled_reader_misses_are_counted() {
        let (reader, writer) = std::io::pipe().unwrap();
        let queue = LogQueue::start(writer, 4096, |dropped| format!("dropped {dropped}\n"));
        // This is far more than a pipe holds.
        let sent = 5000;
        (0..sent).for_each(|_| queue.push("x".repeat(999) + "\n"));

        let mut lines = BufReader::new(reader).lines();
        let mut read = 0;
        let mut dropped = 0;
        while read + dropped < sent {
            match lines.next().unwrap().unwrap().strip_prefix("dropped ") {
                Some(count) => dropped += count.parse::<usize>().unwrap(),
                None => read += 1,
            }
        }
        assert!(read > 0 && dropped > 0 && read + dropped == sent, "{read} and {dropped}");
        assert!(queue.drain(Duration::from_secs(30)));
    }
}
