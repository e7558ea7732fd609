//! Starts a job in a class of its own.

mod library;

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use roce_model::policy::{Dscp, Tos};

use crate::sources::host::job;
use crate::sys::Root;

/// Where NCCL, UCX and NVSHMEM take their ToS byte from.
pub const CLASS_VARIABLES: [&str; 3] =
    ["NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NVSHMEM_IB_TRAFFIC_CLASS"];
/// Read by the preloaded library.
pub const TOS_VARIABLE: &str = "ROCEMARK_TOS";
/// The class of NCCL's clear-to-send messages and ACKs. NCCL lets it follow `NCCL_IB_TC`, but
/// NVIDIA's net plugin defaults to 0 (nccl-rdma-sharp-plugins 2f5ac02, src/ib_plugin.c).
const CONTROL_VARIABLE: &str = "NCCL_IB_FIFO_TC";

/// libfabric's `FI_TC_` classes.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum FabricClass {
    BestEffort,
    LowLatency,
    DedicatedAccess,
    BulkData,
    Scavenger,
    NetworkCtrl,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum FabricMap {
    /// RFC 4594's code points, with ECT(0)
    #[default]
    Dscp,
    /// RFC 1349's type-of-service bits
    Legacy,
}

impl FabricClass {
    pub fn tos(self, map: FabricMap) -> Tos {
        let (dscp, legacy) = match self {
            Self::BestEffort => (0, 0),
            Self::LowLatency => (18, libc::IPTOS_LOWDELAY),
            Self::DedicatedAccess => (46, libc::IPTOS_RELIABILITY),
            Self::BulkData => (10, libc::IPTOS_THROUGHPUT),
            Self::Scavenger => (8, libc::IPTOS_MINCOST),
            Self::NetworkCtrl => (48, libc::IPTOS_PREC_INTERNETCONTROL),
        };
        match map {
            FabricMap::Dscp => Dscp::from_bits(dscp).with_ect(),
            FabricMap::Legacy => Tos(legacy),
        }
    }
}

/// Gives `command` the variables and the preload library that put its RDMA traffic in class `tos`.
pub fn set_class(command: &mut Command, tos: Tos, root: &Root) -> Result<()> {
    let mut preload = OsString::from(library::install()?);
    if let Some(others) = env::var_os("LD_PRELOAD")
        && !others.is_empty()
    {
        preload.push(":");
        preload.push(others);
    }
    command.env("LD_PRELOAD", preload);

    let value = tos.to_string();
    command.envs(CLASS_VARIABLES.map(|name| (name, &value)));
    // In UCX, a transport's own variable goes before the one for all of them.
    for (name, _) in env::vars_os() {
        let is_class = |name: &str| name.starts_with("UCX_") && name.ends_with("_TRAFFIC_CLASS");
        if name.to_str().is_some_and(is_class) {
            command.env(name, &value);
        }
    }
    command.env(TOS_VARIABLE, &value);
    match has_own_control_class(root) {
        Ok(true) => {}
        Ok(false) => {
            command.env(CONTROL_VARIABLE, &value);
        }
        Err(error) => log::warn!("{CONTROL_VARIABLE} is left as it is: {error:#}"),
    }
    Ok(())
}

/// Whether the user chose a class for NCCL's control traffic, in a place where NCCL will find it.
fn has_own_control_class(root: &Root) -> Result<bool> {
    // Even an empty variable hides the files.
    if let Some(value) = env::var_os(CONTROL_VARIABLE) {
        let is_from_outer_exec = env::var_os(TOS_VARIABLE).is_some_and(|tos| tos == value);
        return Ok(!value.is_empty() && !is_from_outer_exec);
    }
    // NCCL 2.30 (setEnvFile in src/misc/param.cc) trims nothing, and keeps the first value.
    let setting = format!("{CONTROL_VARIABLE}=");
    for file in job::nccl_files(job::Collectives::Nccl, |name| env::var(name).ok()) {
        let text = root.settings(&file)?.unwrap_or_default();
        if let Some(value) = text.lines().find_map(|line| line.strip_prefix(&setting)) {
            return Ok(!value.is_empty());
        }
    }
    Ok(false)
}
