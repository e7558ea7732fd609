//! The limit on open files. A link that is not pinned takes one, and an interface has two links.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Enough for the links of every interface, and for all else.
const WANTED: u64 = 4 * roce_common::control::MAX_INTERFACES as u64;

/// How many files this process may have open.
pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Raises the soft limit as far as is needed and allowed.
pub(super) fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED);
    if descriptor_limit() < wanted {
        // If it fails, tc filters stand in for the links that do not fit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// How many links may be held open. The rest of the limit stays for sockets and files.
pub(super) fn room_for_links() -> usize {
    (descriptor_limit().min(WANTED) / 2) as usize
}
