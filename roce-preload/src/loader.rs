//! Finds the real functions, with as much of the dynamic loader's interface as the process has.
//!
//! Before 2.34, glibc keeps that interface in libdl, which many programs do not link. musl has no
//! `dlvsym`. A plain reference to a missing function stops a program before `main`, so these
//! references are weak.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::NonNull;

type Handle = *mut c_void;

const RTLD_NEXT: Handle = -1isize as Handle;
const RTLD_LAZY: c_int = 0x1;
const RTLD_NOLOAD: c_int = 0x4;

/// The loader fills this in, with null for a function that the process lacks.
#[repr(C)]
struct Interface {
    dlopen: Option<unsafe extern "C" fn(*const c_char, c_int) -> Handle>,
    dlsym: Option<unsafe extern "C" fn(Handle, *const c_char) -> *mut c_void>,
    dlvsym: Option<unsafe extern "C" fn(Handle, *const c_char, *const c_char) -> *mut c_void>,
}

// Stable Rust has no weak linkage, but the assembler does.
core::arch::global_asm!(
    ".weak dlopen, dlsym, dlvsym",
    ".pushsection .data.rel.ro.rocemark_loader, \"aw\"",
    ".balign 8",
    ".globl rocemark_loader",
    ".hidden rocemark_loader",
    "rocemark_loader: .dc.a dlopen, dlsym, dlvsym",
    ".popsection",
);

unsafe extern "C" {
    #[link_name = "rocemark_loader"]
    safe static LOADER: Interface;
}

/// One of rdma-core's libraries, and the version of its symbols whose ABI we speak.
pub struct Library {
    file: &'static CStr,
    version: &'static CStr,
}

/// libibverbs.
pub const VERBS: Library = Library { file: c"libibverbs.so.1", version: c"IBVERBS_1.1" };
/// librdmacm.
pub const CM: Library = Library { file: c"librdmacm.so.1", version: c"RDMACM_1.0" };

impl Library {
    /// The real function, also where a plug-in loaded the library out of the global scope.
    pub fn function(&self, name: &CStr) -> Option<NonNull<c_void>> {
        if let Some(function) = self.look_up(RTLD_NEXT, name) {
            return Some(function);
        }
        let dlopen = LOADER.dlopen?;
        // SAFETY: the name is a C string, and with these flags nothing new is loaded.
        let handle = NonNull::new(unsafe { dlopen(self.file.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) })?;
        self.look_up(handle.as_ptr(), name)
    }

    fn look_up(&self, handle: Handle, name: &CStr) -> Option<NonNull<c_void>> {
        if let Some(dlvsym) = LOADER.dlvsym {
            // SAFETY: the arguments are C strings and a handle that the loader accepts.
            let function = unsafe { dlvsym(handle, name.as_ptr(), self.version.as_ptr()) };
            if !function.is_null() {
                return NonNull::new(function);
            }
        }
        let dlsym = LOADER.dlsym?;
        // SAFETY: as above.
        NonNull::new(unsafe { dlsym(handle, name.as_ptr()) })
    }
}
