//! Waiting for the next interval, or for the word to stop.
#![expect(unsafe_code, reason = "only `sigaction` can set a handler that runs once")]

use std::io;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Catches SIGINT and SIGTERM from the moment it is made, so that clean-up always runs.
pub struct Stop([Signal; 2]);

impl Stop {
    pub fn new(runtime: &Runtime) -> io::Result<Self> {
        let _inside = runtime.enter();
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn requested(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// False if a signal cut the wait short.
    pub fn sleep(&mut self, runtime: &Runtime, time: Duration) -> bool {
        runtime.block_on(async { tokio::time::timeout(time, self.requested()).await.is_err() })
    }
}

/// In `tcpdump -w - | rocemark read -`, Ctrl-C ends tcpdump, and the report must still follow.
pub fn survive_first_interrupt() {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: all zeros is a valid `sigaction`, and the handler does nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as *const () as usize;
        action.sa_flags = libc::SA_RESETHAND;
        libc::sigaction(libc::SIGINT, &raw const action, std::ptr::null_mut());
    }
}
