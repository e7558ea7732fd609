//! Names the process that has locked a file, for messages.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use roce_model::text::printable;

/// Such as "process 812 (rocemark)". One in another PID namespace is "another process".
pub fn holder(file: &File) -> String {
    let Some(pid) = holder_pid(file) else { return "another process".into() };
    match fs::read_to_string(format!("/proc/{pid}/comm")) {
        Ok(name) => format!("process {pid} ({})", printable(name.trim())),
        Err(_) => format!("process {pid}"),
    }
}

/// From lines such as "1: FLOCK ADVISORY WRITE 812 00:1a:1042 0 EOF"; see proc_locks(5).
fn holder_pid(locked: &File) -> Option<u32> {
    let found = locked.metadata().ok()?;
    let major = rustix::fs::major(found.dev());
    let minor = rustix::fs::minor(found.dev());
    let ours = format!("{major:02x}:{minor:02x}:{}", found.ino());
    let locks = fs::read_to_string("/proc/locks").ok()?;
    locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, "WRITE", pid, file, ..] if file == ours => pid.parse().ok(),
        _ => None,
    })
}
