//! Network namespaces.
#![expect(unsafe_code, reason = "some flags of `unshare` would break the sharing of descriptors")]

use std::io;

use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Moves this thread into a new network namespace.
pub fn unshare_network() -> io::Result<()> {
    // SAFETY: only this thread's network namespace changes; its descriptors stay shared.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?)
}
