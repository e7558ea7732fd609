//! Runs another program for its output.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

const MAX_BYTES: u64 = 16 << 20;

/// What `command` prints, if it succeeds within `patience`. Otherwise it is ended.
pub fn output(command: &mut Command, patience: Duration) -> io::Result<Vec<u8>> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, printed) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(stdout.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes))
    });
    let output = printed.recv_timeout(patience).unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    if output.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    if output.is_ok() && !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    output
}
