//! Reads the RDMA drivers' messages from the kernel's log.

use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};

use crate::Root;
use crate::clock::monotonic_time;

/// Only messages that start with one of these are taken, so that nothing else of the host leaks.
const DRIVERS: [&str; 11] = [
    "mlx5",
    "bnxt",
    "irdma",
    "ice ",
    "ionic",
    "rdma",
    "infiniband",
    "ib_core",
    "ib_uverbs",
    "nvidia-peermem",
    "pcieport",
];
const MOST_MESSAGES: usize = 10_000;

/// The RDMA drivers' messages from `since` on, as `journalctl -k -o short-iso` prints them.
pub fn kernel_messages(root: &Root, host: &str, since: f64) -> Result<String> {
    let mut log = std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(root.path("/dev/kmsg"))
        .context("cannot read /dev/kmsg")?;
    let boot = UNIX_EPOCH.elapsed()?.saturating_sub(monotonic_time()).as_secs_f64();
    let mut text = String::new();
    let mut buffer = vec![0; 1 << 16];
    // Each read gives one record (Linux 6.12, Documentation/ABI/testing/dev-kmsg).
    for _ in 0..100 * MOST_MESSAGES {
        match log.read(&mut buffer) {
            Ok(length @ 1..) => text += &String::from_utf8_lossy(&buffer[..length]),
            // Records were overwritten meanwhile.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            Ok(0) | Err(_) => break,
        }
    }
    let line = |record: &str| {
        let (head, message) = record.split_once(';')?;
        let time = boot + head.split(',').nth(2)?.parse::<f64>().ok()? / 1e6;
        let is_wanted = time >= since && DRIVERS.iter().any(|driver| message.starts_with(driver));
        let time = jiff::Timestamp::from_second(time as i64).ok()?;
        is_wanted.then(|| format!("{time} {host} kernel: {message}\n"))
    };
    let lines: Vec<String> = text.lines().filter_map(line).collect();
    Ok(lines[lines.len().saturating_sub(MOST_MESSAGES)..].concat())
}
