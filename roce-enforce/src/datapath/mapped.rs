//! A BPF array in our own memory: reading it takes no system call.
#![expect(unsafe_code, reason = "the kernel shares this memory")]

use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use roce_common::shared::Mappable;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct Mapped<T: Mappable> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and `Mappable` types are `Sync`.
unsafe impl<T: Mappable> Send for Mapped<T> {}
// SAFETY: as above.
unsafe impl<T: Mappable> Sync for Mapped<T> {}

impl<T: Mappable> Mapped<T> {
    /// Maps every entry of an array of `T`.
    pub fn whole(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        let size = info.value_size() as usize;
        let wanted = size_of::<T>();
        ensure!(size == wanted, "a map has entries of {size} bytes where {wanted} were expected");
        Self::first(map, info.max_entries() as usize)
    }

    /// Maps the start of an array of any layout, as `len` values of `T`.
    pub fn first(map: &MapData, len: usize) -> Result<Self> {
        let bytes = len * size_of::<T>();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing. The kernel
        // refuses one that is longer than the map.
        let start = unsafe {
            mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, map.fd().as_fd(), 0)
        };
        let start = NonNull::new(start.context("cannot map a BPF array")?.cast());
        Ok(Self { start: start.context("a BPF array was mapped at address zero")?, len })
    }
}

impl<T: Mappable> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, holds `len` values and lives as long as `self`.
        // `Mappable` makes any content valid, and allows the kernel to change it meanwhile.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Mappable> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len * size_of::<T>()) };
    }
}
