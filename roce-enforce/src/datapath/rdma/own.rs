//! A verbs kprobe for the calling process alone.
//!
//! It has rules and maps of its own, pins nothing and writes no notice. So it shares nothing with a
//! probe that is attached, and the kernel removes all of it when the process ends, however that is.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use roce_common::control::Control;
use roce_linux::pods::Locations;
use roce_linux::{Root, uverbs};
use roce_model::policy::{Compiled, Mode, Policy};

use super::{NO_MODULE, RdmaMaps, RdmaSettings, VerbsProbe};
use crate::datapath::DatapathSettings;
use crate::datapath::mapped::Mapped;

/// The one that a stamp of zero chooses.
const BANK: usize = 0;

/// The device and inode of a PID namespace, and an id in it. The id alone would be another
/// process's, seen from a container.
pub(super) type ProcessId = [u64; 3];

/// Gives the policy's class to this process's queue pairs that ask for none, until it is dropped.
pub struct OwnProbe {
    probe: VerbsProbe,
    control: Mapped<Control>,
    policy: Policy,
}

impl OwnProbe {
    /// It only observes until [`Self::fill`]. If it may not write, as [`RdmaMaps::power`] tells, no
    /// kprobe is put on. Rules by cgroup or tenant match nothing.
    pub fn attach(root: &Root, policy: &Policy) -> Result<Self> {
        let module = uverbs::module(root).context(NO_MODULE)?;
        let mut probe = VerbsProbe::with_own_rules(None, Some(&own_process()?))?;
        let control = Mapped::whole(probe.control()?)?;
        let policy = policy.clone();
        let mut rdma = RdmaSettings::default();
        rdma.look_up(&mut Locations::find(root))?;
        probe.maps().write_ports(BANK, &rdma, &compile(&policy), &policy, Mode::Fill)?;
        let settings =
            DatapathSettings { mode: Mode::Fill, rdma: Some(rdma), ..Default::default() };
        probe.arm(root, &settings)?;
        let mut own = Self { probe, control, policy };
        own.set_mode(Mode::Observe);
        if own.maps().power().can_write() {
            own.probe.attach(module)?;
        }
        Ok(own)
    }

    /// Starts to correct. No other thread may be connecting meanwhile.
    pub fn fill(&self) {
        self.set_mode(Mode::Fill);
    }

    /// Where it records the queue pairs.
    pub fn maps(&self) -> &RdmaMaps {
        self.probe.maps()
    }

    fn set_mode(&self, mode: Mode) {
        compile(&self.policy).write(mode, &self.control[0].banks[BANK].rules);
    }
}

fn compile(policy: &Policy) -> Compiled<'_> {
    Compiled::new(policy, |_| None).with_verbs_probe(true)
}

fn own_process() -> Result<ProcessId> {
    /// The kernel's own form of a device number (Linux 6.12, include/linux/kdev_t.h).
    const MINOR_BITS: u32 = 20;
    let namespace = std::fs::metadata("/proc/self/ns/pid")
        .context("cannot tell this process from others: mount /proc")?;
    let (major, minor) = (rustix::fs::major(namespace.dev()), rustix::fs::minor(namespace.dev()));
    let device = u64::from(major) << MINOR_BITS | u64::from(minor);
    Ok([device, namespace.ino(), std::process::id().into()])
}
