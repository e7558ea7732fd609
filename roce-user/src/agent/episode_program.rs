//! Runs the site's program for each start and end of an episode.
//!
//! It runs on a thread of its own, one at a time, so that no program can hold up the daemon.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use roce_model::text::{count, printable_path};
use rustix::fs::{Access, MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

const RUNS_A_MINUTE: usize = 12;
const MINUTE: Duration = Duration::from_secs(60);
/// How long the programs that are running or waiting get when the daemon stops.
const LAST_CALL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

pub struct EpisodeProgram {
    records: Option<SyncSender<Vec<u8>>>,
    thread: Option<JoinHandle<()>>,
    /// When the daemon will have stopped.
    last_call: Arc<OnceLock<Instant>>,
    /// When records were passed on, within the last minute.
    passed: VecDeque<Instant>,
    skipped: u64,
}

impl EpisodeProgram {
    /// Fails unless `path` is a file that this user can run.
    pub fn check(path: &Path) -> Result<()> {
        ensure!(
            path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok(),
            "{} is not an executable file: give --on-episode the path of a program, with no \
             arguments",
            printable_path(path)
        );
        Ok(())
    }

    pub fn spawn(path: &Path, time_limit: Duration) -> Result<Self> {
        let (records, waiting) = mpsc::sync_channel(RUNS_A_MINUTE);
        let last_call = Arc::new(OnceLock::new());
        let runner =
            Runner { path: std::path::absolute(path)?, time_limit, last_call: last_call.clone() };
        let builder = std::thread::Builder::new().name("on-episode".into());
        let thread = builder.spawn(move || runner.serve(&waiting))?;
        Ok(Self {
            records: Some(records),
            thread: Some(thread),
            last_call,
            passed: VecDeque::new(),
            skipped: 0,
        })
    }

    /// Has the program run with `record` on its standard input, unless that would be too often.
    pub fn send(&mut self, record: Vec<u8>) {
        self.passed.retain(|time| time.elapsed() < MINUTE);
        if self.passed.len() < RUNS_A_MINUTE
            && self.records.as_ref().is_some_and(|records| records.try_send(record).is_ok())
        {
            self.passed.push_back(Instant::now());
            return;
        }
        self.skipped += 1;
        if self.skipped.is_power_of_two() {
            log::warn!(
                "--on-episode runs one at a time and {RUNS_A_MINUTE} times a minute at most, and \
                 has missed {}",
                count(self.skipped, "record")
            );
        }
    }
}

impl Drop for EpisodeProgram {
    fn drop(&mut self) {
        self.last_call.get_or_init(|| Instant::now() + LAST_CALL);
        self.records = None;
        if let Some(thread) = self.thread.take() {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

struct Runner {
    path: PathBuf,
    time_limit: Duration,
    last_call: Arc<OnceLock<Instant>>,
}

impl Runner {
    fn serve(&self, records: &Receiver<Vec<u8>>) {
        for record in records {
            if self.is_too_late() {
                return;
            }
            if let Err(error) = self.run(&record) {
                log::warn!("{}: {error:#}", printable_path(&self.path));
            }
        }
    }

    fn is_too_late(&self) -> bool {
        self.last_call.get().is_some_and(|last_call| Instant::now() >= *last_call)
    }

    fn run(&self, record: &[u8]) -> Result<()> {
        // A pipe would block on a program that does not read.
        let mut input = File::from(memfd_create("episode", MemfdFlags::CLOEXEC)?);
        input.write_all(record)?;
        input.rewind()?;
        let mut command = Command::new(&self.path);
        // Our standard output holds records only, and systemd takes notice of us alone.
        command.stdin(input).stdout(io::stderr()).env_remove("NOTIFY_SOCKET").process_group(0);
        let child = command.spawn();
        self.wait(child.context("cannot run it; a script needs a #! line and Unix line ends")?)
    }

    fn wait(&self, mut child: Child) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < self.time_limit && !self.is_too_late() {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "it ended with {status}");
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
        // The child is not reaped yet, so the group's id is still its own.
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        bail!("it was killed after {:.1?}: see --on-episode-timeout", start.elapsed())
    }
}
