//! Tells by a file lease whether a file is being written.
#![expect(unsafe_code, reason = "rustix has no call for leases")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// `F_SETSIG` in include/uapi/asm-generic/fcntl.h, which the libc crate lacks.
const SET_SIGNAL: libc::c_int = 10;
/// File systems that also refuse a lease for want of a delegation from their server: NFS, CIFS and
/// SMB2 in include/uapi/linux/magic.h (Linux 6.12, `nfs4_add_lease` and `cifs_setlease`).
const REMOTE_FILE_SYSTEMS: [i128; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// Whether any process has the file open for writing. If not, none can open it so until `file` is
/// closed. Where the kernel gives no lease, as to another user than the owner, this cannot be told.
pub fn has_writer(file: &File) -> bool {
    // SAFETY: both commands take an integer, and the descriptor is open. A writer's arrival sends
    // the signal, and SIGURG is ignored where the default, SIGIO, would end the process.
    let is_leased = unsafe {
        libc::fcntl(file.as_raw_fd(), SET_SIGNAL, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
    };
    if is_leased || io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock {
        return false;
    }
    rustix::fs::fstatfs(file).is_ok_and(|found| !REMOTE_FILE_SYSTEMS.contains(&found.f_type.into()))
}
