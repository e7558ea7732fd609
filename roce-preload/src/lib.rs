//! Gives every RDMA connection of a process the ToS byte in `ROCEMARK_TOS`.
//!
//! It stands in front of three functions of librdmacm and libibverbs. It allocates nothing, keeps
//! no state and needs only the dynamic loader, so it is safe in any process.
#![cfg_attr(standalone, no_std)]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::ptr::{NonNull, null_mut};

const RTLD_NEXT: *mut c_void = -1isize as *mut c_void;
const RTLD_LAZY_NOLOAD: c_int = 0x1 | 0x4;
const ENOSYS: c_int = 38;
const VERBS: (&CStr, &CStr) = (c"libibverbs.so.1", c"IBVERBS_1.1");
const CM: (&CStr, &CStr) = (c"librdmacm.so.1", c"RDMACM_1.0");

/// `IBV_QP_AV`: the call sets the queue pair's path.
const SETS_PATH: c_int = 1 << 7;
/// Offsets in the ABI of libibverbs: `ibv_qp_attr.ah_attr`, and `ibv_ah_attr.grh.traffic_class`.
const PATH_IN_ATTRIBUTES: usize = 56;
const CLASS_IN_PATH: usize = 22;

type Object = *mut c_void;

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    fn dlopen(file: *const c_char, flags: c_int) -> Object;
    fn dlvsym(library: Object, name: *const c_char, version: *const c_char) -> Object;
}

fn tos() -> Option<u8> {
    // SAFETY: the name is a C string, and so is the result unless it is null.
    let value = unsafe {
        CStr::from_ptr(NonNull::new(getenv(c"ROCEMARK_TOS".as_ptr()).cast_mut())?.as_ptr())
    };
    let digit = |sum: u8, byte: &u8| {
        sum.checked_mul(10)?.checked_add(byte.checked_sub(b'0').filter(|digit| *digit < 10)?)
    };
    value.to_bytes().iter().try_fold(0, digit)
}

/// The real function, also where a plug-in loaded its library out of the global scope.
fn real(name: &CStr, (library, version): (&CStr, &CStr)) -> Option<NonNull<c_void>> {
    // SAFETY: the arguments are C strings and handles that the loader accepts.
    unsafe {
        let find = |handle| NonNull::new(dlvsym(handle, name.as_ptr(), version.as_ptr()));
        find(RTLD_NEXT)
            .or_else(|| find(NonNull::new(dlopen(library.as_ptr(), RTLD_LAZY_NOLOAD))?.as_ptr()))
    }
}

/// Runs `call` with the class in `path` replaced, and leaves the caller's structure as it was.
///
/// # Safety
/// `path` is null or points to an `ibv_ah_attr`.
unsafe fn with_class<T>(path: *mut u8, call: impl FnOnce() -> T) -> T {
    let Some(tos) = tos().filter(|_| !path.is_null()) else { return call() };
    // SAFETY: the field lies inside the structure.
    unsafe {
        let class = path.add(CLASS_IN_PATH);
        let own = class.replace(tos);
        let result = call();
        class.write(own);
        result
    }
}

/// The route carries the class into the connection request, so the peer answers in it too.
///
/// # Safety
/// As for librdmacm's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_resolve_route(id: Object, timeout_ms: c_int) -> c_int {
    type SetOption = unsafe extern "C" fn(Object, c_int, c_int, *const u8, usize) -> c_int;
    type Resolve = unsafe extern "C" fn(Object, c_int) -> c_int;
    const LEVEL_ID: c_int = 0;
    const OPTION_TOS: c_int = 0;
    // SAFETY: the types are those of <rdma/rdma_cma.h>, and the caller's arguments are passed on.
    unsafe {
        if let (Some(tos), Some(set)) = (tos(), real(c"rdma_set_option", CM)) {
            transmute::<NonNull<c_void>, SetOption>(set)(
                id,
                LEVEL_ID,
                OPTION_TOS,
                &raw const tos,
                1,
            );
        }
        real(c"rdma_resolve_route", CM)
            .map_or(-1, |resolve| transmute::<NonNull<c_void>, Resolve>(resolve)(id, timeout_ms))
    }
}

/// # Safety
/// As for libibverbs's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_modify_qp(qp: Object, attributes: *mut u8, mask: c_int) -> c_int {
    type Modify = unsafe extern "C" fn(Object, *mut u8, c_int) -> c_int;
    let Some(modify) = real(c"ibv_modify_qp", VERBS) else { return ENOSYS };
    let path = if mask & SETS_PATH == 0 {
        null_mut()
    } else {
        attributes.wrapping_add(PATH_IN_ATTRIBUTES)
    };
    // SAFETY: the type is that of <infiniband/verbs.h>, and the caller's arguments are passed on.
    unsafe {
        with_class(path, || transmute::<NonNull<c_void>, Modify>(modify)(qp, attributes, mask))
    }
}

/// Datagrams take their class from an address handle.
///
/// # Safety
/// As for libibverbs's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_ah(domain: Object, path: *mut u8) -> Object {
    type Create = unsafe extern "C" fn(Object, *mut u8) -> Object;
    let Some(create) = real(c"ibv_create_ah", VERBS) else { return null_mut() };
    // SAFETY: the type is that of <infiniband/verbs.h>, and the caller's arguments are passed on.
    unsafe { with_class(path, || transmute::<NonNull<c_void>, Create>(create)(domain, path)) }
}

#[cfg(standalone)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
