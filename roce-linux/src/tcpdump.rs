//! tcpdump as a child that writes a capture to us. It ends when we do, however that is.
#![expect(unsafe_code, reason = "only `pre_exec` can tie the child to our life")]

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use roce_model::text::printable;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

/// Enough for a connection manager's message behind IPv6 and a tunnel.
const SNAP_LENGTH: &str = "256";
const BUFFER_KIB: &str = "32768";
const START_PATIENCE: Duration = Duration::from_secs(30);
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Tcpdump {
    child: Child,
    lines: Receiver<String>,
    /// Its own count has 32 bits.
    last_count: u32,
    dropped: Option<u64>,
    last_words: String,
}

impl Tcpdump {
    /// Returns once it listens. The calling thread must live as long as the capture is wanted.
    pub fn start(device: &str) -> Result<(Self, ChildStdout)> {
        let mut command = Command::new("tcpdump");
        command.arg(format!("--interface={device}"));
        command.args(["--no-promiscuous-mode", "--immediate-mode", "--packet-buffered"]);
        // As another user it could not be signalled, and would outlive a killed parent.
        command.args(["-Z", "root", "-s", SNAP_LENGTH, "-B", BUFFER_KIB, "-w", "-"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C is for us: we end it, and read its last count.
        command.env_remove("NOTIFY_SOCKET").process_group(0);
        // SAFETY: this is one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        let mut child = command.spawn().context(
            "cannot run tcpdump: install it, or pipe another capture in with `--capture -`",
        )?;
        let output = child.stdout.take().context("tcpdump has no output")?;
        let errors = child.stderr.take().context("tcpdump has no output")?;
        let (sender, lines) = mpsc::channel();
        std::thread::Builder::new().name("tcpdump".into()).spawn(move || relay(errors, &sender))?;
        let mut tcpdump =
            Self { child, lines, last_count: 0, dropped: None, last_words: String::new() };
        tcpdump.wait_until_listening()?;
        Ok((tcpdump, output))
    }

    fn wait_until_listening(&mut self) -> Result<()> {
        let mut said = Vec::new();
        loop {
            match self.lines.recv_timeout(START_PATIENCE) {
                Ok(line) if line.contains("listening on ") => return Ok(()),
                Ok(line) => said.push(line),
                Err(RecvTimeoutError::Timeout) => bail!("tcpdump does not start listening"),
                Err(RecvTimeoutError::Disconnected) => bail!("{}", printable(&said.join(" "))),
            }
        }
    }

    /// What the kernel has dropped on the way to it, as of its answer to the last call.
    pub fn dropped(&mut self) -> Option<u64> {
        while let Ok(line) = self.lines.try_recv() {
            self.note(line);
        }
        // It then prints its counts, and goes on (tcpdump 4.99, `requestinfo` in tcpdump.c).
        self.signal(Signal::USR1);
        self.dropped
    }

    pub fn last_words(&self) -> &str {
        &self.last_words
    }

    /// Ends it, and takes its last counts.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let deadline = Instant::now() + STOP_PATIENCE;
        while let Ok(line) =
            self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.note(line);
        }
    }

    fn signal(&mut self, signal: Signal) {
        // Until it is reaped, the id is still its own.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    fn note(&mut self, line: String) {
        if let Some(count) = dropped_in(&line) {
            let more = count.wrapping_sub(std::mem::replace(&mut self.last_count, count));
            *self.dropped.get_or_insert(0) += u64::from(more);
        } else if !line.contains(" packet") {
            self.last_words = line;
        }
    }
}

impl Drop for Tcpdump {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn relay(errors: ChildStderr, lines: &Sender<String>) -> io::Result<()> {
    // It starts before the agent gives up its own.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    for line in BufReader::new(errors).split(b'\n') {
        // Nobody listens once it is being killed.
        let _ = lines.send(String::from_utf8_lossy(&line?).into_owned());
    }
    Ok(())
}

/// The number in "12 packets dropped by kernel", wherever in the line that is.
fn dropped_in(line: &str) -> Option<u32> {
    let (before, _) = line.split_once(" dropped by kernel")?;
    before.rsplit(' ').nth(1)?.parse().ok()
}
