//! Runs other programs.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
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

/// Has `command` start in a session of its own, which no hang-up of our terminal reaches.
#[expect(unsafe_code, reason = "only `pre_exec` runs code before the program does")]
pub fn in_own_session(command: &mut Command) {
    // SAFETY: `setsid` is one system call, and safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}
