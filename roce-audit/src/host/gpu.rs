//! Whether a NIC reaches a GPU's memory directly.

use roce_model::host::{GpuDirect, Port, Snapshot};
use roce_model::text::{quoted, some_of};
use roce_model::{Finding, Fix, Status, fix};

use super::Compared;
use super::port::subject;
use crate::kinds;

/// `None` on a host without NVIDIA GPUs.
pub fn gpudirect(host: &Snapshot) -> Option<Finding> {
    let found = host.gpudirect?;
    let compared = Compared {
        kind: kinds::GPUDIRECT,
        subject: "host",
        what: "the support for GPUDirect RDMA",
        origin: "/sys/module and /proc/driver/nvidia/version",
        severity: Status::Warn,
    };
    let is_missing = found == GpuDirect::Missing;
    let finding = compared
        .judge(found.name().map(|name| (name, !is_missing)), "nvidia_peermem or DMA-BUF")
        .fix("modprobe nvidia_peermem, or install NVIDIA's open kernel module");
    Some(if is_missing {
        finding.cause("every byte is copied through the host's memory")
    } else {
        finding
    })
}

/// `None` unless the port shares a PCIe switch with a GPU.
pub fn acs(port: &Port) -> Option<Finding> {
    let bridges = port.gpu_path.as_ref()?.redirecting.as_deref();
    let compared = Compared {
        kind: kinds::PCIE_ACS,
        subject: &subject(port),
        what: "ACS redirection on the way to its GPU",
        origin: "the bridges' PCI configuration",
        severity: Status::Warn,
    };
    let finding =
        compared.equal(bridges.map(|all| if all.is_empty() { "off" } else { "on" }), "off");
    let (bridges, command) = match bridges {
        Some([]) => return Some(finding),
        Some(all @ [first, ..]) => (all, format!("setpci -s {} ECAP_ACS+6.w=0", quoted(first))),
        None => return Some(finding.fix("turn ACS off in the BIOS")),
    };
    let cause = format!("at {}, its traffic is sent up to the CPU and back", some_of(bridges, 4));
    Some(finding.cause(cause).fix(fix![
        "unless VMs use these devices, turn ACS off in the BIOS, or: ",
        Fix::verbatim(command),
        " # and so for the others"
    ]))
}
