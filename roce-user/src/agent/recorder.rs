//! Takes each interval from the agent's loop, and has another thread write it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use roce_formats::history::file::InUse;
use roce_formats::history::{IntervalEntry, Writer};
use roce_linux::clock::moment;
use roce_model::Moment;
use roce_model::text::printable_path;

/// What SIGKILL can lose, beside the interval that is under way.
const COMMIT_EVERY: Duration = Duration::from_secs(2);
/// So many entries wait for a disk that is slow or full. The newest are kept.
const MOST_WAITING: usize = 60;
const LAST_WRITE: Duration = Duration::from_secs(5);

/// How recording goes.
#[derive(Default)]
pub struct Health {
    is_failing: AtomicBool,
    lost: AtomicU64,
}

impl Health {
    pub fn is_writing(&self) -> bool {
        !self.is_failing.load(Relaxed)
    }

    /// Intervals that were never written.
    pub fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }
}

pub struct Recorder {
    entries: SyncSender<IntervalEntry>,
    /// It closes when the thread ends.
    ended: Receiver<()>,
    pub health: Arc<Health>,
}

impl Recorder {
    pub fn start(path: PathBuf, cap: u64) -> Result<Self> {
        let (entries, received) = mpsc::sync_channel(MOST_WAITING);
        let (ending, ended) = mpsc::channel();
        let health = Arc::<Health>::default();
        let disk = Disk {
            path,
            cap,
            writer: None,
            rival: Rival::None,
            waiting: Vec::new(),
            health: health.clone(),
            complaint: None,
        };
        std::thread::Builder::new().name("history".into()).spawn(move || {
            disk.run(&received);
            drop(ending);
        })?;
        Ok(Self { entries, ended, health })
    }

    /// Never waits.
    pub fn record(&self, entry: IntervalEntry) {
        if self.entries.try_send(entry).is_err() {
            self.health.is_failing.store(true, Relaxed);
            self.health.lost.fetch_add(1, Relaxed);
        }
    }

    /// Writes what is left, unless the disk hangs.
    pub fn finish(self) {
        drop(self.entries);
        if self.ended.recv_timeout(LAST_WRITE) == Err(RecvTimeoutError::Timeout) {
            log::warn!("the history's disk does not answer, so its last seconds may be missing");
        }
    }
}

/// Another agent on the same file. It counts what we count, and only one may record that.
#[derive(Clone, Copy)]
enum Rival {
    None,
    Writing,
    WroteUntil(Moment),
}

struct Disk {
    path: PathBuf,
    cap: u64,
    writer: Option<Writer>,
    rival: Rival,
    waiting: Vec<IntervalEntry>,
    health: Arc<Health>,
    /// The last failure, which is logged only once.
    complaint: Option<String>,
}

impl Disk {
    fn run(mut self, entries: &Receiver<IntervalEntry>) {
        let mut due = Instant::now();
        let mut needs_room = false;
        loop {
            let wait = if needs_room {
                Duration::ZERO
            } else {
                due.saturating_duration_since(Instant::now())
            };
            match entries.recv_timeout(wait) {
                Ok(entry) => self.waiting.push(entry),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let is_due = Instant::now() >= due;
            if is_due {
                due = Instant::now() + COMMIT_EVERY;
            }
            if is_due || needs_room {
                let outcome = self.work(is_due);
                needs_room = *outcome.as_ref().unwrap_or(&false);
                self.note(outcome.map(drop));
            }
        }
        let outcome =
            self.work(true).and_then(|_| self.writer.take().map_or(Ok(()), Writer::close));
        self.note(outcome);
    }

    /// Returns whether more room has to be made.
    fn work(&mut self, writes: bool) -> Result<bool> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let writer = self.writer.insert(Writer::open(&self.path, self.cap)?);
                if matches!(self.rival, Rival::Writing) {
                    self.rival =
                        writer.recorded_until(moment()).map_or(Rival::None, Rival::WroteUntil);
                }
                // A file that is at its cap takes nothing until there is room.
                while writer.make_room()? {}
                writer
            }
        };
        if let Rival::WroteUntil(end) = self.rival {
            self.waiting = self.waiting.drain(..).filter_map(|entry| entry.after(end)).collect();
        }
        if writes && !self.waiting.is_empty() {
            writer.write(&self.waiting)?;
            self.waiting.clear();
            self.health.is_failing.store(false, Relaxed);
            if self.complaint.take().is_some() {
                log::info!("the history is being written again");
            }
        }
        writer.make_room()
    }

    fn note(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        self.writer = None;
        if error.is::<InUse>() {
            self.rival = Rival::Writing;
        }
        self.health.is_failing.store(true, Relaxed);
        let lost = self.waiting.len().saturating_sub(MOST_WAITING);
        self.waiting.drain(..lost);
        self.health.lost.fetch_add(lost as u64, Relaxed);
        let complaint =
            format!("cannot write the history {}: {error:#}", printable_path(&self.path));
        if self.complaint.as_ref() != Some(&complaint) {
            log::warn!("{complaint}. All else goes on, and it is tried again");
            self.complaint = Some(complaint);
        }
        if let Err(error) = Writer::set_aside_if_damaged(&self.path, &error) {
            log::debug!("cannot set the damaged history aside: {error:#}");
        }
    }
}
