//! Holds a traced container against containerd's default AppArmor profile.
//!
//! The rules are those of contrib/apparmor/template.go in containerd 00ff42d, and where they differ
//! they deny more. AppArmor judges a file by its path inside the container.

use std::collections::BTreeSet;
use std::path::Path;

/// Calls that only look at a file. Any other call with a path counts as changing it.
const LOOKING_CALLS: [&str; 13] = [
    "access",
    "chdir",
    "chroot",
    "execve",
    "faccessat",
    "faccessat2",
    "getcwd",
    "newfstatat",
    "readlink",
    "readlinkat",
    "stat",
    "statfs",
    "statx",
];
const WRITE_FLAGS: [&str; 4] = ["O_WRONLY", "O_RDWR", "O_CREAT", "O_TRUNC"];
const MOUNT_CALLS: [&str; 4] = ["mount", "move_mount", "fsmount", "pivot_root"];
/// These may not even be read.
const HIDDEN: [&str; 5] = [
    "/proc/kcore",
    "/proc/sysrq-trigger",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
    "/sys/kernel/security",
];

/// Whether a path may be written, locked or linked: in /sys only cgroups may, and in /proc only a
/// process's own files and the settings of shared memory.
fn may_change(path: &str) -> bool {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    match parts[..] {
        ["sys", "fs", "cgroup", ..] => true,
        ["sys", ..] => false,
        ["proc", "sys", "kernel", setting] => setting.starts_with("shm"),
        ["proc", "self" | "thread-self", _, ..] => true,
        ["proc", pid, _, ..] => pid.parse::<u32>().is_ok(),
        ["proc", ..] => false,
        _ => true,
    }
}

/// What strace has logged of all processes of the container.
pub struct Trace {
    log: String,
    root: String,
}

/// One line of the log.
struct Call {
    name: String,
    changes: bool,
    paths: Vec<String>,
}

impl Trace {
    /// `root` is where the container's files are, as seen from outside.
    pub fn new(log: &str, root: &str) -> Self {
        Self { log: log.into(), root: root.into() }
    }

    /// The start of a command line. The traced program keeps its process id, and so its signals.
    pub fn tracer(&self) -> String {
        format!("strace -D -f -y -A -e trace=%file,flock,bpf -e signal=none -o {}", self.log)
    }

    /// The paths that were made, written, locked, pinned to or removed, or that this was tried on.
    pub fn changed(&self) -> BTreeSet<String> {
        self.calls().into_iter().filter(|call| call.changes).flat_map(|call| call.paths).collect()
    }

    /// The paths and calls that the profile would have refused.
    pub fn denied(&self) -> Vec<String> {
        let mut denied = BTreeSet::new();
        for call in self.calls() {
            for path in call.paths {
                let is_hidden = HIDDEN.iter().any(|hidden| Path::new(&path).starts_with(hidden));
                if is_hidden || (call.changes && !may_change(&path)) {
                    denied.insert(path);
                }
            }
            if MOUNT_CALLS.contains(&call.name.as_str()) {
                denied.insert(call.name);
            }
        }
        denied.into_iter().collect()
    }

    fn calls(&self) -> Vec<Call> {
        std::fs::read_to_string(&self.log)
            .unwrap()
            .lines()
            .filter_map(|line| self.call(line))
            .collect()
    }

    /// Reads a line such as `17 mkdir("/bpf/rocemark", 0700) = 0`.
    fn call(&self, line: &str) -> Option<Call> {
        let (start, arguments) = line.split_once('(')?;
        let name = start.split_whitespace().nth(1)?;
        let changes = match name {
            "bpf" => arguments.starts_with("BPF_OBJ_PIN"),
            "open" | "openat" | "openat2" => {
                WRITE_FLAGS.iter().any(|flag| arguments.contains(flag))
            }
            _ => !LOOKING_CALLS.contains(&name),
        };
        // Paths are in quotes, and those of descriptors in angle brackets.
        let texts = arguments.split(['"', '<', '>']).filter(|text| text.starts_with('/'));
        let paths = texts.map(|path| path.strip_prefix(&self.root).unwrap_or(path).into());
        Some(Call { name: name.into(), changes, paths: paths.collect() })
    }
}
