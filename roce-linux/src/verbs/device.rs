//! An open RDMA device, with memory that the NIC can reach.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use anyhow::{Context as _, Result};

use super::abi::{self, Opaque, Verbs};
use super::completions::{ClockSource, Completed, CompletionQueue};
use super::{done, made};

/// Calls `work` with the devices for which libibverbs has a provider, and their names.
fn with_devices<T>(verbs: &Verbs, work: impl FnOnce(Vec<(Opaque, String)>) -> T) -> Result<T> {
    let mut count = 0;
    // SAFETY: the list has `count` devices with names, and is freed only after `work`.
    unsafe {
        let list = made((verbs.get_device_list)(&raw mut count), "list the RDMA devices")?;
        let name =
            |device| CStr::from_ptr((verbs.get_device_name)(device)).to_string_lossy().into();
        let devices = std::slice::from_raw_parts(list, count as usize);
        let result = work(devices.iter().map(|&device| (device, name(device))).collect());
        (verbs.free_device_list)(list);
        Ok(result)
    }
}

/// It opens none of them.
pub fn device_names() -> Result<BTreeSet<String>> {
    with_devices(abi::verbs()?, |devices| devices.into_iter().map(|(_, name)| name).collect())
}

fn open_device(verbs: &Verbs, name: &str) -> Result<*mut abi::IbvContext> {
    let context = with_devices(verbs, |devices| {
        let (device, _) = devices.into_iter().find(|(_, listed)| listed == name)?;
        // SAFETY: the device is in a list that is not freed yet, and once open it outlives that.
        Some(made(unsafe { (verbs.open_device)(device) }, "open it"))
    })?;
    context.context(
        "libibverbs does not have it: install its provider, and give a container /dev/infiniband",
    )?
}

/// Its owner destroys all that it has made on it first.
pub(super) struct Device {
    pub verbs: &'static Verbs,
    pub context: *mut abi::IbvContext,
    pub domain: Opaque,
    /// The NIC writes to it, so no reference to it is ever made.
    memory: *mut [u8],
    region: *mut abi::Region,
}

impl Device {
    /// Locks so many `bytes`, for this `access`.
    pub fn open(name: &str, bytes: usize, access: c_int) -> Result<Self> {
        let verbs = abi::verbs()?;
        let mut device = Self {
            verbs,
            context: open_device(verbs, name)?,
            domain: null_mut(),
            memory: Box::into_raw(vec![0; bytes].into_boxed_slice()),
            region: null_mut(),
        };
        let lock = format!("lock {} MiB of memory: raise `ulimit -l`", bytes.div_ceil(1 << 20));
        // SAFETY: each call gets objects that the earlier ones made, and `drop` frees them.
        unsafe {
            device.domain = made((verbs.alloc_pd)(device.context), "make a protection domain")?;
            let region = (verbs.reg_mr)(device.domain, device.memory.cast(), bytes, access);
            device.region = made(region, &lock)?;
        }
        Ok(device)
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        self.memory.cast::<u8>().wrapping_add(offset)
    }

    pub fn entry(&self, offset: usize, length: usize) -> abi::ScatterEntry {
        // SAFETY: the region lives as long as `self`.
        let lkey = unsafe { (*self.region).lkey };
        abi::ScatterEntry { addr: self.at(offset) as u64, length: length as u32, lkey }
    }

    pub fn remote_key(&self) -> u32 {
        // SAFETY: the region lives as long as `self`.
        unsafe { (*self.region).rkey }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: each object is freed once, after all that refer to it. The memory goes last.
        unsafe {
            if !self.region.is_null() {
                (self.verbs.dereg_mr)(self.region);
            }
            if !self.domain.is_null() {
                (self.verbs.dealloc_pd)(self.domain);
            }
            (self.verbs.close_device)(self.context);
            drop(Box::from_raw(self.memory));
        }
    }
}

/// A device with one queue pair, whose completions are polled for.
pub(super) struct PolledQp {
    pub device: Device,
    pub qp: *mut abi::IbvQp,
    completions: CompletionQueue,
    depth: usize,
}

impl PolledQp {
    /// It has room for so many `sends` and `receives`, of one piece each.
    pub fn new(device: Device, qp_type: u32, sends: u32, receives: u32) -> Result<Self> {
        let (verbs, depth) = (device.verbs, (sends + receives) as usize);
        // SAFETY: the context is open, and a queue needs no channel.
        let completions = unsafe {
            CompletionQueue::new(verbs, device.context, null_mut(), depth, ClockSource::None)
        }?;
        let mut wanted = abi::InitAttributes {
            send_cq: completions.handle,
            recv_cq: completions.handle,
            cap: [sends, receives, sends.min(1), receives.min(1), 0],
            qp_type,
            sq_sig_all: (sends > 0).into(),
            ..Default::default()
        };
        let mut polled = Self { device, qp: null_mut(), completions, depth };
        // SAFETY: the domain and the completion queue are alive.
        let qp = unsafe { (verbs.create_qp)(polled.device.domain, &raw mut wanted) };
        polled.qp = made(qp, "make a queue pair")?;
        Ok(polled)
    }

    /// Takes it to the state in `attributes`.
    pub fn modify(
        &mut self,
        mut attributes: abi::QpAttributes,
        mask: c_int,
        what: &str,
    ) -> Result<()> {
        let modify = self.device.verbs.modify_qp;
        // SAFETY: the queue pair lives as long as `self`.
        done(unsafe { modify(self.qp, &raw mut attributes, abi::QP_STATE | mask) }, what)
    }

    pub fn poll(&mut self) -> Result<Vec<Completed>> {
        // SAFETY: the queue and its context live as long as `self`.
        unsafe { self.completions.poll(self.device.context, self.depth, |_| true) }
    }
}

impl Drop for PolledQp {
    fn drop(&mut self) {
        // SAFETY: each is freed once, and before the device.
        unsafe {
            if !self.qp.is_null() {
                (self.device.verbs.destroy_qp)(self.qp);
            }
            (self.device.verbs.destroy_cq)(self.completions.handle);
        }
    }
}
