//! Words that the kernel and user space use at the same time.

#[cfg(target_arch = "bpf")]
use core::intrinsics::{AtomicOrdering::SeqCst, atomic_and, atomic_cxchg, atomic_or, atomic_xadd};
#[cfg(not(target_arch = "bpf"))]
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Marks a type that can be laid over map memory.
///
/// # Safety
///
/// The type is `repr(C)`, has no padding, is valid for every bit pattern and is made of
/// [`Shared32`] and [`Shared64`] words only.
pub unsafe trait Mappable: Sync {}

macro_rules! shared_word {
    ($name:ident, $atomic:ident, $int:ty) => {
        /// An integer in map memory. `get` and `set` order nothing; `add`, `and`, `or` and
        /// `compare_and_swap` are atomic and return the value before.
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name(
            #[cfg(not(target_arch = "bpf"))] core::sync::atomic::$atomic,
            #[cfg(target_arch = "bpf")] core::cell::UnsafeCell<$int>,
        );

        // SAFETY: a transparent wrapper of one integer.
        unsafe impl Mappable for $name {}

        impl $name {
            /// Adds without locking the cache line. Exact only for a word that has one writer.
            #[inline(always)]
            pub fn add_exclusive(&self, amount: $int) {
                self.set(self.get().wrapping_add(amount));
            }
        }

        #[cfg(not(target_arch = "bpf"))]
        impl $name {
            #[inline(always)]
            pub fn get(&self) -> $int {
                self.0.load(Relaxed)
            }

            #[inline(always)]
            pub fn set(&self, value: $int) {
                self.0.store(value, Relaxed);
            }

            #[inline(always)]
            pub fn add(&self, amount: $int) -> $int {
                self.0.fetch_add(amount, SeqCst)
            }

            #[inline(always)]
            pub fn and(&self, bits: $int) -> $int {
                self.0.fetch_and(bits, SeqCst)
            }

            #[inline(always)]
            pub fn or(&self, bits: $int) -> $int {
                self.0.fetch_or(bits, SeqCst)
            }

            #[inline(always)]
            pub fn compare_and_swap(&self, old: $int, new: $int) -> $int {
                self.0.compare_exchange(old, new, SeqCst, SeqCst).unwrap_or_else(|held| held)
            }
        }

        // SAFETY: every access below is one aligned instruction, which the CPU does not tear.
        #[cfg(target_arch = "bpf")]
        unsafe impl Sync for $name {}

        // The BPF target's `core` lacks most atomics, though the instructions exist.
        #[cfg(target_arch = "bpf")]
        impl $name {
            #[inline(always)]
            pub fn get(&self) -> $int {
                // SAFETY: the pointer comes from a live, aligned cell.
                unsafe { self.0.get().read_volatile() }
            }

            #[inline(always)]
            pub fn set(&self, value: $int) {
                // SAFETY: the pointer comes from a live, aligned cell.
                unsafe { self.0.get().write_volatile(value) }
            }

            #[inline(always)]
            pub fn add(&self, amount: $int) -> $int {
                // SAFETY: the pointer comes from a live, aligned cell.
                unsafe { atomic_xadd::<$int, $int, { SeqCst }>(self.0.get(), amount) }
            }

            #[inline(always)]
            pub fn and(&self, bits: $int) -> $int {
                // SAFETY: the pointer comes from a live, aligned cell.
                unsafe { atomic_and::<$int, $int, { SeqCst }>(self.0.get(), bits) }
            }

            #[inline(always)]
            pub fn or(&self, bits: $int) -> $int {
                // SAFETY: the pointer comes from a live, aligned cell.
                unsafe { atomic_or::<$int, $int, { SeqCst }>(self.0.get(), bits) }
            }

            #[inline(always)]
            pub fn compare_and_swap(&self, old: $int, new: $int) -> $int {
                // SAFETY: the pointer comes from a live, aligned cell.
                unsafe { atomic_cxchg::<$int, { SeqCst }, { SeqCst }>(self.0.get(), old, new).0 }
            }
        }
    };
}

shared_word!(Shared32, AtomicU32, u32);
shared_word!(Shared64, AtomicU64, u64);

// SAFETY: an array adds no padding to its elements.
unsafe impl<T: Mappable, const N: usize> Mappable for [T; N] {}
