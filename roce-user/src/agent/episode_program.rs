//! Runs the site's program for each start and end of an episode.
//!
//! It runs on a thread of its own, one at a time, so that no program can hold up the agent.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use roce_model::Episode;
use roce_model::text::{count, printable_path};
use rustix::fs::{Access, MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::episode_queue::{EpisodeMessage, EpisodeQueue};

/// How long starts are still delivered, and their programs may run, once the agent stops.
const LAST_CALL: Duration = Duration::from_secs(2);
/// How often a start that waits for its turn is looked at.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

pub struct EpisodeProgram {
    notices: Option<Sender<EpisodeMessage>>,
    thread: Option<JoinHandle<()>>,
    /// When the agent will have stopped.
    last_call: Arc<OnceLock<Instant>>,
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
        let (notices, waiting) = mpsc::channel();
        let last_call = Arc::new(OnceLock::new());
        let runner =
            Runner { path: std::path::absolute(path)?, time_limit, last_call: last_call.clone() };
        let builder = std::thread::Builder::new().name("on-episode".into());
        let thread = builder.spawn(move || runner.serve(&waiting))?;
        Ok(Self { notices: Some(notices), thread: Some(thread), last_call })
    }

    /// Has the program run with `record`, which tells of `episode`, on its standard input.
    pub fn send(&self, episode: &Episode, record: Vec<u8>) {
        if let Some(notices) = &self.notices {
            // The thread ends early only by a panic, which has been reported.
            let _ = notices.send(EpisodeMessage::new(episode, record));
        }
    }
}

impl Drop for EpisodeProgram {
    fn drop(&mut self) {
        self.last_call.get_or_init(|| Instant::now() + LAST_CALL);
        self.notices = None;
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
    fn serve(mut self, notices: &Receiver<EpisodeMessage>) {
        let mut queue = EpisodeQueue::default();
        loop {
            notices.try_iter().for_each(|notice| queue.push(notice));
            match queue.pop(Instant::now(), !self.is_too_late()) {
                Some(notice) => {
                    if let Err(error) = self.run(&notice) {
                        log::warn!("{}: {error:#}", printable_path(&self.path));
                    }
                }
                None => match notices.recv_timeout(PATIENCE) {
                    Ok(notice) => queue.push(notice),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                },
            }
        }
        if queue.untold() > 0 {
            log::warn!("--on-episode was not told of {}", count(queue.untold(), "episode"));
        }
    }

    fn is_too_late(&self) -> bool {
        self.last_call.get().is_some_and(|last_call| Instant::now() >= *last_call)
    }

    fn run(&mut self, notice: &EpisodeMessage) -> Result<()> {
        // A pipe would block on a program that does not read.
        let mut input = File::from(memfd_create("episode", MemfdFlags::CLOEXEC)?);
        input.write_all(&notice.record)?;
        input.rewind()?;
        let mut command = Command::new(&self.path);
        // Our standard output holds records only, and systemd takes notice of us alone.
        command.stdin(input).stdout(io::stderr()).env_remove("NOTIFY_SOCKET").process_group(0);
        let child = command
            .spawn()
            .context("cannot run it; a script needs a #! line and Unix line ends")?;
        self.wait(child, notice.is_end)
    }

    /// An end undoes what the program did at the start, so it gets its time even as we stop.
    fn wait(&mut self, mut child: Child, is_end: bool) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < self.time_limit && (is_end || !self.is_too_late()) {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "it ended with {status}");
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
        // The child is not reaped yet, so the group's id is still its own.
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        // A program that hangs must not hold up the stop for that long with every end.
        if is_end && self.is_too_late() {
            self.time_limit = self.time_limit.min(LAST_CALL);
        }
        bail!("it was killed after {:.1?}: see --on-episode-timeout", start.elapsed())
    }
}
