//! The `bpf` calls that aya does not offer: links by interface index, and waiting out programs.
#![expect(unsafe_code, reason = "the `bpf` system call takes pointers")]

use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::{
    BPF_F_BEFORE, bpf_attach_type, bpf_attr, bpf_cmd, bpf_link_info, bpf_map_type, bpf_prog_info,
};

/// The kernel wants every byte that a command does not use to be zero.
fn zeroed() -> bpf_attr {
    // SAFETY: the union holds only integers.
    unsafe { std::mem::zeroed() }
}

fn raw(fd: &impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd() as u32
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// # Safety
///
/// Each address in `attributes` is valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    // SAFETY: the attributes are live and of the size given; the caller vouches for their content.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as u32,
            std::ptr::from_mut(attributes),
            size_of::<bpf_attr>(),
        )
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
///
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn bpf_fd(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: by the caller's promise, and nothing else owns a new descriptor.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// An attachment that lasts as long as a descriptor or a pin refers to it.
#[derive(Debug)]
pub struct BpfLink(OwnedFd);

impl BpfLink {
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
        let mut attributes = zeroed();
        attributes.link_create.__bindgen_anon_1.prog_fd = raw(&program);
        attributes.link_create.__bindgen_anon_2.target_ifindex = ifindex;
        attributes.link_create.attach_type = kind as u32;
        attributes.link_create.flags = flags;
        // SAFETY: no addresses, and the command returns a descriptor.
        unsafe { bpf_fd(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }.map(Self)
    }

    pub fn open(pin: &Path) -> io::Result<Self> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        let mut attributes = zeroed();
        attributes.__bindgen_anon_4.pathname = address(path.as_ptr());
        // SAFETY: the path outlives the call, and the command returns a descriptor.
        unsafe { bpf_fd(bpf_cmd::BPF_OBJ_GET, &mut attributes) }.map(Self)
    }

    /// Swaps the program in one step: each packet meets the old one or the new.
    pub fn update(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        let mut attributes = zeroed();
        attributes.link_update.link_fd = raw(self);
        attributes.link_update.__bindgen_anon_1.new_prog_fd = raw(&program);
        // SAFETY: no addresses.
        unsafe { bpf(bpf_cmd::BPF_LINK_UPDATE, &mut attributes) }.map(drop)
    }

    /// Detaches now, whoever else holds the link.
    pub fn detach(&self) -> io::Result<()> {
        let mut attributes = zeroed();
        attributes.link_detach.link_fd = raw(self);
        // SAFETY: no addresses.
        unsafe { bpf(bpf_cmd::BPF_LINK_DETACH, &mut attributes) }.map(drop)
    }

    /// False once it was detached or its interface is gone.
    pub fn is_attached(&self) -> io::Result<bool> {
        let of_kind = self.info()?.__bindgen_anon_1;
        // SAFETY: all of the union is initialised. tcx and XDP have `ifindex` in the same place.
        Ok(unsafe { of_kind.tcx.ifindex } != 0)
    }

    fn info(&self) -> io::Result<bpf_link_info> {
        // SAFETY: that structure is what the kernel tells of a link.
        unsafe { info(self.as_fd()) }
    }

    /// It takes CAP_SYS_ADMIN.
    pub fn program(&self) -> io::Result<OwnedFd> {
        let mut attributes = zeroed();
        attributes.__bindgen_anon_6.__bindgen_anon_1.prog_id = self.info()?.prog_id;
        // SAFETY: no addresses, and the command returns a descriptor.
        unsafe { bpf_fd(bpf_cmd::BPF_PROG_GET_FD_BY_ID, &mut attributes) }
    }
}

/// # Safety
///
/// `T` is the kernel's structure for this kind of object, which holds only integers.
unsafe fn info<T>(object: BorrowedFd<'_>) -> io::Result<T> {
    let mut info = MaybeUninit::<T>::zeroed();
    let mut attributes = zeroed();
    attributes.info.bpf_fd = raw(&object);
    attributes.info.info_len = size_of::<T>() as u32;
    attributes.info.info = address(info.as_mut_ptr());
    // SAFETY: the kernel writes no more than the size given, as zeros ask for none of its arrays.
    // Any bytes are a valid `T`.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes).map(|_| info.assume_init()) }
}

/// How often a kprobe's program was not run, as its CPU was in the middle of a BPF call. Linux
/// counts that since 6.7 (kernel/trace/bpf_trace.c, `trace_call_bpf`).
pub fn skipped_runs(program: BorrowedFd<'_>) -> io::Result<u64> {
    // SAFETY: that structure is what the kernel tells of a program.
    Ok(unsafe { info::<bpf_prog_info>(program) }?.recursion_misses)
}

impl AsFd for BpfLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn pin(object: impl AsFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attributes = zeroed();
    attributes.__bindgen_anon_4.pathname = address(path.as_ptr());
    attributes.__bindgen_anon_4.bpf_fd = raw(&object);
    // SAFETY: the path outlives the call.
    unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, &mut attributes) }.map(drop)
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
            let mut attributes = zeroed();
            attributes.__bindgen_anon_1.map_type = kind as u32;
            attributes.__bindgen_anon_1.key_size = size_of::<u32>() as u32;
            attributes.__bindgen_anon_1.value_size = size_of::<u32>() as u32;
            attributes.__bindgen_anon_1.max_entries = 1;
            attributes.__bindgen_anon_1.inner_map_fd = inner;
            // SAFETY: no addresses, and the command returns a descriptor.
            unsafe { bpf_fd(bpf_cmd::BPF_MAP_CREATE, &mut attributes) }
        };
        let inner = create(bpf_map_type::BPF_MAP_TYPE_ARRAY, 0)?;
        Ok(Self { outer: create(bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS, raw(&inner))?, inner })
    }

    pub fn wait(&self) -> io::Result<()> {
        let key = 0u32;
        let value = raw(&self.inner);
        let mut attributes = zeroed();
        attributes.__bindgen_anon_2.map_fd = raw(&self.outer);
        attributes.__bindgen_anon_2.key = address(&raw const key);
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = address(&raw const value);
        // SAFETY: key and value are as large as the map says, and outlive the call.
        unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attributes) }.map(drop)
    }
}
