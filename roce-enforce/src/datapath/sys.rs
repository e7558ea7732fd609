//! The `bpf` calls that aya does not offer: links by interface index, and waiting out programs.
#![expect(unsafe_code, reason = "the `bpf` system call takes pointers")]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::{BPF_F_BEFORE, bpf_attach_type, bpf_cmd, bpf_map_type, bpf_prog_info};

/// `union bpf_attr` as 32-bit words. The kernel wants every unused one to be zero.
type Attributes = [u32; 16];

fn attributes(words: &[u32]) -> Attributes {
    std::array::from_fn(|at| words.get(at).copied().unwrap_or(0))
}

fn raw(fd: &impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd() as u32
}

/// A pointer as two words, for a little-endian machine.
fn address<T>(pointer: *const T) -> [u32; 2] {
    let address = pointer.expose_provenance() as u64;
    [address as u32, (address >> 32) as u32]
}

/// # Safety
///
/// Each address in `attributes` is valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, mut attributes: Attributes) -> io::Result<i32> {
    // SAFETY: the attributes are live and of the size given; the caller vouches for their content.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<Attributes>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
///
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn bpf_fd(command: bpf_cmd, attributes: Attributes) -> io::Result<OwnedFd> {
    // SAFETY: by the caller's promise, and nothing else owns a new descriptor.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// An attachment that lasts as long as a descriptor or a pin refers to it.
#[derive(Debug)]
pub struct Link(OwnedFd);

impl Link {
    /// Attaches ahead of every other tcx program.
    pub fn tcx(program: BorrowedFd<'_>, ifindex: u32, egress: bool) -> io::Result<Self> {
        let kind =
            if egress { bpf_attach_type::BPF_TCX_EGRESS } else { bpf_attach_type::BPF_TCX_INGRESS };
        Self::create(program, ifindex, kind, BPF_F_BEFORE)
    }

    /// Attaches in the driver. The kernel refuses if any XDP program is there.
    pub fn xdp(program: BorrowedFd<'_>, ifindex: u32) -> io::Result<Self> {
        Self::create(
            program,
            ifindex,
            bpf_attach_type::BPF_XDP,
            aya_obj::generated::XDP_FLAGS_DRV_MODE,
        )
    }

    fn create(
        program: BorrowedFd<'_>,
        ifindex: u32,
        kind: bpf_attach_type,
        flags: u32,
    ) -> io::Result<Self> {
        let request = attributes(&[raw(&program), ifindex, kind as u32, flags]);
        // SAFETY: no addresses, and the command returns a descriptor.
        unsafe { bpf_fd(bpf_cmd::BPF_LINK_CREATE, request) }.map(Self)
    }

    pub fn open(pin: &Path) -> io::Result<Self> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        // SAFETY: the path outlives the call, and the command returns a descriptor.
        unsafe { bpf_fd(bpf_cmd::BPF_OBJ_GET, attributes(&address(path.as_ptr()))) }.map(Self)
    }

    /// Swaps the program in one step: each packet meets the old one or the new.
    pub fn update(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: no addresses.
        unsafe { bpf(bpf_cmd::BPF_LINK_UPDATE, attributes(&[raw(self), raw(&program)])) }.map(drop)
    }

    /// Detaches now, whoever else holds the link.
    pub fn detach(&self) -> io::Result<()> {
        // SAFETY: no addresses.
        unsafe { bpf(bpf_cmd::BPF_LINK_DETACH, attributes(&[raw(self)])) }.map(drop)
    }

    /// False once it was detached or its interface is gone.
    pub fn is_attached(&self) -> io::Result<bool> {
        // `bpf_link_info`: type, id, program, padding, and then the interface for tcx and XDP alike.
        Ok(info::<6>(self.as_fd())?[4] != 0)
    }

    /// It takes CAP_SYS_ADMIN.
    pub fn program(&self) -> io::Result<OwnedFd> {
        let id = info::<6>(self.as_fd())?[2];
        // SAFETY: no addresses, and the command returns a descriptor.
        unsafe { bpf_fd(bpf_cmd::BPF_PROG_GET_FD_BY_ID, attributes(&[id])) }
    }
}

/// The first words of what the kernel tells of a link or a program.
fn info<const WORDS: usize>(object: BorrowedFd<'_>) -> io::Result<[u32; WORDS]> {
    let mut info = [0; WORDS];
    let [low, high] = address(info.as_mut_ptr());
    let request = attributes(&[raw(&object), size_of_val(&info) as u32, low, high]);
    // SAFETY: the kernel writes no more than the size given. Zeros ask for none of its arrays.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, request) }?;
    Ok(info)
}

/// How often a kprobe's program was not run, as its CPU was in the middle of a BPF call. Linux
/// counts that since 6.7 (kernel/trace/bpf_trace.c, `trace_call_bpf`).
pub fn skipped_runs(program: BorrowedFd<'_>) -> io::Result<u64> {
    const AT: usize = std::mem::offset_of!(bpf_prog_info, recursion_misses) / 4;
    let words = info::<{ AT + 2 }>(program)?;
    Ok(u64::from(words[AT + 1]) << 32 | u64::from(words[AT]))
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn pin(object: impl AsFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let [low, high] = address(path.as_ptr());
    // SAFETY: the path outlives the call.
    unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, attributes(&[low, high, raw(&object)])) }.map(drop)
}

/// Makes the descriptor `placeholder` stand for `map`. Programs refer to maps by descriptor until
/// they are loaded, so this gives them another object's map, as libbpf's `reuse_fd` does.
pub fn replace_map(placeholder: BorrowedFd<'_>, map: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: both are open, and `placeholder` stays an open map, which its owner closes as before.
    match unsafe { libc::dup3(map.as_raw_fd(), placeholder.as_raw_fd(), libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Waits until every BPF program that is running now has returned.
///
/// The kernel promises this of an update to a map of maps. `membarrier` would do as well, but is
/// refused on `nohz_full` machines, which many GPU nodes are.
#[derive(Debug)]
pub struct GracePeriod {
    outer: OwnedFd,
    inner: OwnedFd,
}

impl GracePeriod {
    pub fn new() -> io::Result<Self> {
        let create = |kind: bpf_map_type, inner: u32| {
            // SAFETY: no addresses, and the command returns a descriptor.
            unsafe {
                bpf_fd(bpf_cmd::BPF_MAP_CREATE, attributes(&[kind as u32, 4, 4, 1, 0, inner]))
            }
        };
        let inner = create(bpf_map_type::BPF_MAP_TYPE_ARRAY, 0)?;
        Ok(Self { outer: create(bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS, raw(&inner))?, inner })
    }

    pub fn wait(&self) -> io::Result<()> {
        let key = 0u32;
        let value = raw(&self.inner);
        let request =
            [[raw(&self.outer), 0], address(&raw const key), address(&raw const value)].concat();
        // SAFETY: key and value are as large as the map says, and outlive the call.
        unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, attributes(&request)) }.map(drop)
    }
}
