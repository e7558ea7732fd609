//! How much memory this process may still take, and its end when that runs out.
#![expect(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A cgroup is also charged for page tables, and for the code and files that are being read.
const KERNELS_SHARE: u64 = 16 << 20;

/// What to say if an allocation fails. It is made beforehand, as nothing can be made then.
static LAST_WORDS: Mutex<String> = Mutex::new(String::new());

/// The system's allocator, but running out is an error with exit status 2, not an abort.
pub struct Allocator;

// SAFETY: every call is passed on unchanged to `System`, and nothing here unwinds or allocates.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` asks for.
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// C's allocator with the same ending, for a C library that would abort when memory runs out.
pub mod c {
    use std::ffi::c_void;

    pub use libc::free;

    pub extern "C" fn malloc(size: usize) -> *mut c_void {
        // SAFETY: it has no conditions. With a size of 0 it could return null without failing.
        super::granted(unsafe { libc::malloc(size.max(1)) }.cast()).cast()
    }

    pub extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
        // SAFETY: as above.
        super::granted(unsafe { libc::calloc(count.max(1), size.max(1)) }.cast()).cast()
    }

    /// # Safety
    ///
    /// `block` is null, or came from this module and has not been freed.
    pub unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
        // SAFETY: the caller's promise is the one that `realloc` asks for.
        super::granted(unsafe { libc::realloc(block, size.max(1)) }.cast()).cast()
    }
}

#[inline]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() { give_up() } else { block }
}

#[cold]
fn give_up() -> ! {
    const PLAIN: &str =
        "out of memory: raise this process's limit on memory, or give it less to do";
    let words = LAST_WORDS.try_lock();
    let words = words.as_deref().ok().filter(|words| !words.is_empty());
    for part in ["rocemark: error: ", words.map_or(PLAIN, String::as_str), "\n"] {
        // SAFETY: it reads only the bytes of `part`.
        unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
    }
    // SAFETY: it has no conditions. Unlike `exit`, it runs nothing that could allocate.
    unsafe { libc::_exit(2) }
}

/// Has glibc give every large block back as it is freed. Left to itself, it raises this threshold to
/// 32 MiB, and then keeps tens of MiB that lists of flows have passed through (mallopt(3)).
pub fn give_back_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a parameter of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Sets the error with which the process ends if memory runs out.
pub fn if_exhausted(message: String) {
    *LAST_WORDS.lock().unwrap_or_else(PoisonError::into_inner) = message;
}

/// Lets this process take at most so many more bytes, and no more than its cgroups have left. A
/// cgroup would kill it without a word, whereas beyond `RLIMIT_DATA` an allocation fails.
/// Returns whether `most` is the tightest limit.
pub fn confine(most: Option<u64>) -> bool {
    let of_cgroups = room_in_cgroups();
    let others = room().into_iter().chain(of_cgroups).min();
    let limit = getrlimit(Resource::Data);
    if let Some((more, (_, data))) = most.into_iter().chain(of_cgroups).min().zip(taken()) {
        let current = Some(data.saturating_add(more).min(limit.current.unwrap_or(u64::MAX)));
        // Lowering a soft limit is always allowed.
        let _ = setrlimit(Resource::Data, Rlimit { current, ..limit });
    }
    // glibc reserves 64 MiB of addresses for each thread's own heap.
    #[cfg(target_env = "gnu")]
    if getrlimit(Resource::As).current.is_some() {
        // SAFETY: it only sets a parameter of the allocator.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    most.is_some_and(|most| others.is_none_or(|others| most < others))
}

/// The bytes that this process's own limits have left, if it has any.
pub fn room() -> Option<u64> {
    let (addresses, data) = taken().unwrap_or_default();
    let left = |resource, taken| Some(getrlimit(resource).current?.saturating_sub(taken));
    left(Resource::As, addresses).into_iter().chain(left(Resource::Data, data)).min()
}

/// In bytes: all addresses, and those of data. proc_pid_statm(5).
fn taken() -> Option<(u64, u64)> {
    let text = std::fs::read_to_string("/proc/self/statm").ok()?;
    let bytes = |at| {
        Some(text.split(' ').nth(at)?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
    };
    bytes(0).zip(bytes(5))
}

fn room_in_cgroups() -> Option<u64> {
    let own = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    room_under(Path::new("/sys/fs/cgroup"), &own)
}

/// Linux, Documentation/admin-guide/cgroup-v2.rst and cgroup-v1/memory.rst. Cached files give way,
/// and so do not count.
fn room_under(mount: &Path, own: &str) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (limit, held) = match controllers {
            "" => ("memory.max", ["anon", "shmem"]),
            "memory" => ("memory.limit_in_bytes", ["total_rss", "total_shmem"]),
            _ => return None,
        };
        let of_group = |group: &Path| {
            let read =
                |file| std::fs::read_to_string(mount.join(controllers).join(group).join(file));
            // Version 1 writes "no limit" as the largest number.
            let limit = read(limit).ok()?.trim().parse().ok().filter(|it: &u64| *it < 1 << 62)?;
            let stat = read("memory.stat").unwrap_or_default();
            let rows = stat.lines().filter_map(|row| row.split_once(' '));
            let sizes = rows.filter(|(name, _)| held.contains(name));
            let held: u64 = sizes.filter_map(|(_, size)| size.parse::<u64>().ok()).sum();
            Some(limit.saturating_sub(held + KERNELS_SHARE.min(limit / 4)))
        };
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(of_group).min()
    };
    own.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_counts_less_what_it_holds() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "536870912\n"),
            ("pod/memory.stat", "anon 104857600\nfile 400000000\nanon_thp 9\nshmem 1048576\n"),
            ("pod/own/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job/memory.limit_in_bytes", "134217728\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let mebibytes = |own| room_under(mount.path(), own).map(|room| room >> 20);
        assert_eq!(mebibytes("0::/pod/own\n"), Some(512 - 101 - 16));
        assert_eq!(mebibytes("4:memory:/job/step\n1:cpu:/pod\n0::/\n"), Some(128 - 16));
        assert_eq!(mebibytes("4:memory:/\n0::/\n"), None);
    }
}
