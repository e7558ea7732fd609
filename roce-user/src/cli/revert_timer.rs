//! The process that undoes `attach --revert-after` in time.

use std::io;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use roce_enforce::datapath::{PinDir, trial};
use roce_linux::program;
use roce_linux::signals::{Stop, runtime};

const POLL: Duration = Duration::from_millis(250);
/// After so many failures in a row it gives up. `status` then says that the change is overdue.
const MAX_FAILURES: u32 = 240;

/// Starts it in a session of its own, which no hang-up reaches. It begins to watch when the
/// returned pipe is closed, as it is however this process ends.
pub fn start(pins: &PinDir, root: &Path) -> Result<Option<ChildStdin>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["attach", "--revert-when-due", "--pin-dir"]);
    command.arg(std::path::absolute(pins.path())?).arg("--root").arg(std::path::absolute(root)?);
    command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    program::in_own_session(&mut command);
    let mut timer = command.spawn().context("cannot start the process that undoes the change")?;
    Ok(timer.stdin.take())
}

/// Ends once no change is left to undo. Told to stop, as when a login's processes are ended, it
/// undoes the change at once.
pub fn wait_and_revert(pins: &PinDir, root: &Path) -> Result<()> {
    let runtime = runtime()?;
    let mut stop = Stop::new(&runtime)?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let mut allowed = Duration::ZERO;
    let mut failures = 0;
    loop {
        let pause = match trial::revert(pins, root, allowed).and_then(|_| trial::pending(pins)) {
            Ok(None) => return Ok(()),
            Ok(Some(trial)) => trial.time_left().min(POLL),
            Err(error) if failures == MAX_FAILURES => return Err(error),
            Err(_) => {
                failures += 1;
                POLL
            }
        };
        if !stop.sleep(&runtime, pause) {
            allowed = Duration::MAX;
        }
    }
}
