//! What a process needs to use verbs at all: libibverbs, a provider, and memory that it may lock.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct VerbsStack {
    /// Whether the places of the job's libraries are in view. If not, a missing one says nothing.
    pub sees_libraries: bool,
    /// The path of its libibverbs.
    pub library: Option<String>,
    /// By RDMA device, where the driver is one that we know.
    pub providers: BTreeMap<String, Provider>,
    pub locked_memory: Option<LockedMemory>,
}

/// The best comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provider {
    Fits,
    /// The kernel's driver has this ABI, which only its vendor's provider may take.
    OfVendor {
        abi: u32,
    },
    /// It is there, and libibverbs does not list the device.
    Refuses,
    /// No file in this directory names it, so only a program that loads it itself has it.
    NotConfigured {
        directory: String,
        can_be_linked: bool,
    },
    /// The file that libibverbs looks for.
    Missing {
        file: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockedMemory {
    Unlimited,
    Bytes(u64),
}
